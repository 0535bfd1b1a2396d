"""Running a training config in an output directory."""

import os
from contextlib import nullcontext
from pathlib import Path

from msgspec.structs import asdict

from timed_envs.records import Episode, read_episodes
from timed_envs.run_directory import (
    has_results,
    lock_run_directory,
    mark_report_stale,
    read_stored_config,
)
from timed_envs.training.config import TrainConfig
from timed_envs.training.held_out import HELD_OUT_DIRECTORY, find_evaluations
from timed_envs.wrappers.base import get_base_env

_PPO_FILES = ["model.zip"], ["progress.csv", HELD_OUT_DIRECTORY]
_GRPO_FILES = (
    ["model", "warm-start", "checkpoint-*"],
    ["README.md", "trainer_state.json", "completions", HELD_OUT_DIRECTORY, ".model", ".warm-start"],
)


def train(config: TrainConfig, directory: Path) -> list[Episode]:
    """Train, or resume from the last complete checkpoint. Return the last evaluation's episodes.

    A run that has its model is finished, and is left as it is.
    """
    config = TrainConfig.from_settings(asdict(config))  # converts any dicts that it was given
    config.validate_names()
    result_patterns, other_patterns = _GRPO_FILES if config.ppo is None else _PPO_FILES
    if not (is_resumed := has_results(directory, result_patterns)):
        config.refuse_ignored_settings()
    stored = read_stored_config(directory, TrainConfig) if is_resumed else None
    config = config.inherit_limits(stored)
    unenforced_limits = []
    for env_config in (envs := config.list_envs()):  # fail now, not after loading a model
        config.make_evaluation_env(env_config).close()
        with config.make_training_env(env_config) as env:
            get_base_env(env).concurrency = (config.grpo or {}).get("num_generations", 1)
            unenforced_limits += get_base_env(env).list_unenforced_limits()
    lock = lock_run_directory(
        directory,
        config,
        env_ids=[env.id for env in envs],
        result_patterns=result_patterns,
        other_patterns=other_patterns,
        unenforced_limits=unenforced_limits,
    )
    is_main_process = os.environ.get("RANK", "0") == "0"
    with lock if is_main_process else nullcontext():
        if not (directory / result_patterns[0]).exists():
            if is_main_process:
                mark_report_stale(directory)
            _run_trainer(config, directory)
    logs = [*find_evaluations(directory).values()] if is_main_process else []
    return [*read_episodes(logs[-1])] if logs else []


def _run_trainer(config: TrainConfig, directory: Path) -> None:
    if config.ppo is not None:
        from timed_envs.training.ppo import train_ppo

        train_ppo(config, directory)
    else:
        from timed_envs.training.language_model import train_language_model

        train_language_model(config, directory)
