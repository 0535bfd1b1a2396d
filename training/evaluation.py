"""Held-out budgets and seeds, evaluated during a language model's training."""

import dataclasses
from collections import defaultdict
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from accelerate import PartialState
from accelerate.utils import gather_object
from msgspec.structs import replace
from transformers import Trainer, TrainerCallback

from timed_envs import measures
from timed_envs.agents import Sampling
from timed_envs.agents.llm.hf import HFModel
from timed_envs.records import Episode
from timed_envs.training.config import TrainConfig
from timed_envs.training.held_out import flatten_named_values, write_evaluation
from timed_envs.training.monitoring import LOGGED_MEASURES
from timed_envs.training.rollouts import get_rng_key, open_policy, play_rollouts
from timed_envs.training.rows import EnvFactory, EpisodeSpec


class Evaluation:
    """A config's `evaluation`: seeds from 0, on each env and clock, at each budget."""

    def __init__(self, config: TrainConfig, sampling: Sampling) -> None:
        assert config.evaluation is not None
        self.settings = settings = config.evaluation
        self._config, self._envs = config, {str(e): e for e in config.list_envs()}
        self._factory = EnvFactory(
            {name: partial(config.make_evaluation_env, env) for name, env in self._envs.items()}
        )
        self._specs = [
            EpisodeSpec(seed, name, budget, clock)
            for seed in range(settings.episodes)
            for name, env in self._envs.items()
            for clock in config.list_evaluation_clocks()
            for budget in env.evaluation.budgets or settings.budgets
        ]
        self.sampling = sampling
        if settings.temperature is not None:
            self.sampling = dataclasses.replace(sampling, temperature=settings.temperature)

    def play_shard(self, policy: HFModel, rng_key: object, concurrency: int) -> list[Episode]:
        """Play this process's shard, and return the episodes of all processes."""
        processes = PartialState()
        shard = self._specs[processes.process_index :: processes.num_processes]
        concurrency = self.settings.concurrency or concurrency
        rollouts = play_rollouts(
            policy, self._factory, shard, rng_key, concurrency, True, self._config.agent
        )
        episodes = [
            replace(
                rollout.episode,
                variant=self._envs[str(spec.env)].name or "",
                condition=str(self._config.get_condition(self._envs[str(spec.env)])),
                clock=str(spec.clock),
            )
            for rollout, spec in zip(rollouts, shard, strict=True)
        ]
        return list(gather_object(episodes))


class EvaluationCallback(TrainerCallback):
    """Evaluates before GRPO, every so many steps, and at the end.

    The measures go to the trainer's loggers as `held_out_8s/on_target` and so on, the verdicts as
    `held_out/punctual`, and the episodes to `held-out/step-N/episodes.jsonl`.
    """

    def __init__(self, trainer: Any, config: TrainConfig) -> None:
        self._trainer, self._evaluation = trainer, Evaluation(config, trainer.rollouts.sampling)

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step in (0, state.max_steps):
            self._evaluate_policy()

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        step = state.global_step
        if step % self._evaluation.settings.every == 0 or step == state.max_steps:
            self._evaluate_policy()

    def _evaluate_policy(self) -> None:
        trainer, args = self._trainer, self._trainer.args
        if args.use_vllm:  # TRL synchronises the weights only before its own rollouts
            trainer.vllm_generation.sync_weights()
        with open_policy(trainer, self._evaluation.sampling) as policy:
            concurrency = args.generation_batch_size // args.world_size
            episodes = self._evaluation.play_shard(policy, get_rng_key(trainer), concurrency)
        should_log = trainer.control.should_log  # which logging here would clear
        # Not TRL's `log`, which would mix in the training measures that it is still averaging.
        Trainer.log(trainer, _summarise_series(episodes))
        trainer.control.should_log = should_log
        if trainer.is_world_process_zero():
            write_evaluation(Path(args.output_dir), trainer.state.global_step, episodes)


def _summarise_series(episodes: list[Episode]) -> dict[str, Any]:
    """Return the logs of an evaluation. Scores on different envs or clocks are never pooled."""
    has_envs = len({(episode.env, episode.variant) for episode in episodes}) > 1
    has_clocks = len({episode.clock for episode in episodes}) > 1
    series = defaultdict(list)
    for episode in episodes:
        prefix = f"env_{episode.variant or episode.env}/" * has_envs
        series[prefix + f"clock_{episode.clock}/" * has_clocks].append(episode)
    return {
        prefix + name: value
        for prefix, members in series.items()
        for name, value in _summarise_episodes(members).items()
    }


def _summarise_episodes(episodes: list[Episode]) -> dict[str, Any]:
    rows = [measures.measure(episode) for episode in episodes]
    slope = measures.estimate_score_slope(rows)
    logs: dict[str, Any] = {
        **{f"held_out/{name}": text for name, text in measures.tabulate_verdicts(rows).items()},
        "held_out/strategy_collapse": measures.compute_strategy_collapse(rows),
        "held_out/score_slope": slope and slope.value,
    }
    cells = {f"held_out_{c[0].budget:g}s": c for c in measures.group_rows(rows, "budget").values()}
    for label, cell in {"held_out": rows, **cells}.items():
        logs |= {f"{label}/{name}": measures.compute_mean(cell, name) for name in LOGGED_MEASURES}
        logs[f"{label}/failed"] = sum(row.failed for row in cell) / len(cell)
        logs[f"{label}/oracle_share"] = measures.compute_oracle_share(cell)
    samples = defaultdict(list)
    for episode in (episode for episode in episodes if not episode.failed):
        for name, value in flatten_named_values(episode.reward_terms, episode.metrics).items():
            samples[f"held_out/{name}"].append(value)
            samples[f"held_out_{episode.budget:g}s/{name}"].append(value)
    logs |= {name: fmean(values) for name, values in samples.items()}
    return {name: value for name, value in logs.items() if value is not None}
