"""A sweep's `episodes.jsonl`, written so that a killed run can resume."""

import os
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from timed_envs.benchmarks.config import EXECUTION_SETTINGS, CellTable, RunConfig, list_conflicts
from timed_envs.jsonl import open_log
from timed_envs.records import EPISODES_FILE, read_episodes, read_lines
from timed_envs.run_directory import TEMPORARY_FILE, lock_run_directory

RETRIED_FILE = "retried.jsonl"


@contextmanager
def open_run(
    directory: Path, config: RunConfig, retry_failed: bool, unenforced_limits: Collection[str]
) -> Iterator[Callable[[str], None]]:
    """Lock `directory` for `config`, and yield a function that stores an episode's line there."""
    with lock_run_directory(
        directory,
        config.remove_addresses(),
        env_ids=[env.id for env in config.list_envs()],
        result_patterns=[EPISODES_FILE],
        other_patterns=[RETRIED_FILE],
        unstored_settings=EXECUTION_SETTINGS,
        list_conflicts=list_conflicts,
        unenforced_limits=unenforced_limits,
    ):
        if retry_failed and (directory / EPISODES_FILE).exists():
            _move_failures(directory)
        with open_log(directory / EPISODES_FILE, read_episodes) as append_line:
            yield append_line


def find_finished(directory: Path, config: RunConfig) -> bytearray:
    """Return, for each index of `CellTable`, whether the directory holds that episode."""
    cells_per_seed = config.size // config.episodes
    cells, first_clock, offsets = CellTable(config), str(config.list_clocks()[0]), {}
    for index in range(cells_per_seed):
        _, env, agent, condition, budget, clock = cells[index]
        for redact in True, False:  # format 1 stored a secret argument as it was
            variant = config.get_variant(env, redact)
            offsets[env.id, variant, str(agent), str(condition), budget, str(clock)] = index
    is_finished = bytearray(config.size)
    for e in read_episodes(directory):
        key = e.env, e.variant, e.agent, e.condition, e.budget, e.clock or first_clock
        offset = offsets.get(key)
        if offset is None or not 0 <= e.seed - config.seed < config.episodes:
            raise ValueError(
                f"{directory} holds an episode of another run: {e.agent}, seed {e.seed}"
            )
        is_finished[(e.seed - config.seed) * cells_per_seed + offset] = 1
    return is_finished


def _move_failures(directory: Path) -> None:
    """Move to `retried.jsonl` the episodes that failed through no fault of the agent's."""
    temporary_path = directory / TEMPORARY_FILE
    with (
        temporary_path.open("wb") as kept,
        open_log(directory / RETRIED_FILE, read_episodes) as append_line,
    ):
        for line, episode in read_lines(directory):
            if episode.is_external_failure:
                append_line(f"{line.decode()}\n")
            else:
                kept.write(line + b"\n")
        kept.flush()
        os.fsync(kept.fileno())
    temporary_path.replace(directory / EPISODES_FILE)
