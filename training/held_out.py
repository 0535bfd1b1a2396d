"""What GRPO and PPO runs record alike: held-out evaluations, and named values in the log."""

import math
from collections.abc import Iterable, Mapping
from pathlib import Path

from timed_envs.records import EPISODES_FILE, Episode
from timed_envs.run_directory import write_atomically

HELD_OUT_DIRECTORY = "held-out"


def flatten_named_values(
    reward_terms: Mapping[str, float], metrics: Mapping[str, float | None]
) -> dict[str, float]:
    """Return an episode's finite values under the keys `reward_terms/NAME` and `metrics/NAME`."""
    finite = {f"metrics/{k}": v for k, v in metrics.items() if v is not None and math.isfinite(v)}
    return {f"reward_terms/{name}": value for name, value in reward_terms.items()} | finite


def write_evaluation(directory: Path, step: int, episodes: Iterable[Episode]) -> None:
    """Store the episodes that were played after `step` training steps."""
    path = directory / HELD_OUT_DIRECTORY / f"step-{step}" / EPISODES_FILE
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, "".join(episode.to_line() for episode in episodes).encode())


def find_evaluations(directory: Path) -> dict[int, Path]:
    """Return the log of each evaluation, in the order of their steps."""
    logs = directory.glob(f"{HELD_OUT_DIRECTORY}/step-*/{EPISODES_FILE}")
    return dict(sorted((int(log.parent.name.removeprefix("step-")), log) for log in logs))
