"""Episodes that are still running, saved turn by turn so that a crash loses none of their turns.

Each has a file, whose lines hold the episode as it then stood, with its turns from `first_turn` on.
"""

import json
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from timed_envs.jsonl import read_records

PATTERN = "open-episodes/*.jsonl"
_OPENING_FIELDS = "opening", "task_opening"  # only a line with the first turn has these


def get_path(directory: Path, seed: int) -> Path:
    """Return the journal of the episode with `seed`, in a run's `directory`."""
    return directory / PATTERN.replace("*", str(seed))


def append_entry(directory: Path, seed: int, format: int, first_turn: int, line: str) -> None:
    """Add an episode's `line`, which holds its turns from `first_turn` on."""
    path = get_path(directory, seed)
    if not first_turn:
        path.parent.mkdir(exist_ok=True)
    with path.open("ab", buffering=0) as file:
        file.write(
            f'{{"format":{format},"first_turn":{first_turn},"episode":{line[:-1]}}}\n'.encode()
        )


def read_unlogged_lines(directory: Path, logged_seeds: Collection[int]) -> Iterator[bytes]:
    """Yield the whole line of each episode that is not in the run's log."""
    for path in sorted(directory.glob(PATTERN), key=lambda path: (len(path.name), path.name)):
        episode: dict[str, Any] = {}
        for _, (first_turn, latest) in read_records(path, _parse_entry, "a journal's entry"):
            kept = {name: episode.get(name) for name in _OPENING_FIELDS} if first_turn else {}
            turns = [*episode.get("turns", [])[:first_turn], *latest["turns"]]
            episode = latest | kept | {"turns": turns}
        if episode and episode["seed"] not in logged_seeds:
            yield json.dumps(episode, separators=(",", ":")).encode()


def clear_journals(directory: Path) -> None:
    """Delete every journal of a run."""
    for path in directory.glob(PATTERN):
        path.unlink()


def _parse_entry(line: bytes) -> tuple[int, dict[str, Any]]:
    match json.loads(line):
        case {
            "first_turn": int(first_turn),
            "episode": {"turns": list(), "seed": int()} as episode,
        }:
            return first_turn, episode
    raise ValueError("it lacks `first_turn` or `episode`")
