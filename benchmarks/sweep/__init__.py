"""Playing every episode of a run that its directory does not hold yet."""

import itertools
import logging
import os
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from pathlib import Path

from timed_envs.benchmarks.config import RunConfig
from timed_envs.benchmarks.sweep.cluster import import_ray, start_ray_workers
from timed_envs.benchmarks.sweep.episode_log import find_finished, open_run
from timed_envs.benchmarks.sweep.runner import EpisodeResult, EpisodeRunner, Watch
from timed_envs.benchmarks.sweep.workers import distribute_batches, start_local_workers
from timed_envs.clock import parse_clock
from timed_envs.measures import DELAY_THRESHOLD
from timed_envs.records import EPISODES_FILE, Episode, parse_episode
from timed_envs.run_directory import has_results, mark_report_stale, read_stored_config
from timed_envs.wrappers.base import get_base_env

_MIN_AGENT_ERRORS_TO_STOP = 10


class AgentFailureError(RuntimeError):
    """Most of a sweep's episodes ended as `agent_error`."""


def run_sweep(
    config: RunConfig,
    directory: str | os.PathLike[str],
    *,
    retry_failed: bool = False,
    progress: Callable[[int, int], None] = lambda done, total: None,
    watch: Watch | None = None,
    on_episode: Callable[[Episode], None] | None = None,
) -> None:
    """Run `config` into `directory`, or resume it there. It may gain seeds, and items in its lists.

    With `workers`, a script that calls this needs an `if __name__ == "__main__"` guard.

    Args:
        config: The run.
        directory: The output directory.
        retry_failed: Play again the episodes in which the task or the model's server failed. They
            move to `retried.jsonl`.
        progress: Told how many episodes are finished, and of how many.
        watch: Shown each turn with its episode's label, on that episode's time.
        on_episode: Given each episode that this call plays, once it is stored.

    Raises:
        AgentFailureError: Most episodes, and at least 10, have ended as `agent_error`.
    """
    if watch and (config.address or (config.workers or 1) > 1):
        raise ValueError("Turns can be watched only in one process")
    config, directory = config.normalise(), Path(directory)
    config.validate_names()
    if not (is_resumed := has_results(directory, [EPISODES_FILE])):
        config.refuse_ignored_settings()
    config = config.inherit_limits(read_stored_config(directory, RunConfig) if is_resumed else None)
    with open_run(directory, config, retry_failed, _validate_envs(config)) as append_line:
        is_finished = find_finished(directory, config)
        finished_count, total = sum(is_finished), config.size
        progress(finished_count, total)
        if finished_count == total:
            return
        missing = (index for index in range(total) if not is_finished[index])
        mark_report_stale(directory)
        try:
            with closing(_play_cells(config, missing, watch)) as episodes:
                for result in _monitor_episodes(episodes):
                    append_line(result.line)
                    if on_episode:
                        on_episode(parse_episode(result.line.encode()))
                    progress(finished_count := finished_count + 1, total)
        finally:
            mark_report_stale(directory)  # one may have been written meanwhile


def _validate_envs(config: RunConfig) -> set[str]:
    """Fail now, and not after loading a model. Return the limits that cannot be enforced."""
    if config.address:  # the envs are made on other machines
        import_ray(config.address)
        return set()
    unenforced_limits: set[str] = set()
    for env, condition in itertools.product(config.list_envs(), config.conditions):
        clock = parse_clock(config.list_clocks()[0])
        with config.make_env(env.id, condition, clock=clock, **env.args) as made:
            get_base_env(made).concurrency = config.concurrency * (config.workers or 1)
            unenforced_limits.update(get_base_env(made).list_unenforced_limits())
    return unenforced_limits


def _monitor_episodes(episodes: Iterator[EpisodeResult]) -> Iterator[EpisodeResult]:
    """Yield each episode. Warn once of a delay and of a pause, and stop if most agents raise."""
    logger = logging.getLogger(__name__)
    warned_of_delay = warned_of_pause = False
    error_count = 0
    for count, result in enumerate(episodes, start=1):
        yield result
        if result.delay >= DELAY_THRESHOLD and not warned_of_delay:
            warned_of_delay = True
            logger.warning(
                "Our own delay took %.0f%% of an episode's budget, which distorts it. "
                "Lower the concurrency or the machine's load, or use a virtual clock.",
                100 * result.delay,
            )
        if result.paused and not warned_of_pause:
            warned_of_pause = True
            logger.warning("This process was paused for %.1f s of an episode.", result.paused)
        if result.agent_error:
            error_count += 1
            if error_count >= _MIN_AGENT_ERRORS_TO_STOP and error_count > count / 2:
                raise AgentFailureError(
                    f"The agent raised an exception in {error_count} of {count} episodes. They "
                    f"count against it, so use a new directory once it is fixed.\n"
                    f"{result.agent_error}"
                )


def _play_cells(
    config: RunConfig, indices: Iterator[int], watch: Watch | None
) -> Generator[EpisodeResult]:
    if config.address:
        with start_ray_workers(config) as submitters:
            yield from distribute_batches(indices, submitters)
    elif (workers := config.workers or 1) > 1:
        with start_local_workers(config, workers) as submitters:
            yield from distribute_batches(indices, submitters)
    else:
        with closing(EpisodeRunner(config, config.concurrency, watch)) as runner:
            yield from runner.play(indices, config.concurrency)
