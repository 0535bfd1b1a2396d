"""TRL's `GRPOTrainer`, with a row's episode as its completion."""

import dataclasses
import logging
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
import torch
from accelerate.utils import gather_object
from torch import Tensor
from trl.trainer.grpo_config import GRPOConfig
from trl.trainer.grpo_trainer import GRPOTrainer

from timed_envs.agents import Sampling
from timed_envs.registry import Component
from timed_envs.training import monitoring
from timed_envs.training.config import get_training_seeds
from timed_envs.training.head import SparseHead
from timed_envs.training.rollouts import Rollout, get_rng_key, open_policy, play_rollouts
from timed_envs.training.rows import EnvFactory, EpisodeSpec, Row
from timed_envs.training.sequences import SequenceBoundaries
from timed_envs.training.trainer_base import TrainerSafeguards

type Curriculum = Callable[[Row, int], Row]


@dataclasses.dataclass
class EpisodeRollouts:
    """The `rollout_func`. Only prompts reach it, so each has an `EpisodeSpec`'s fields."""

    envs: EnvFactory
    sampling: Sampling
    harness: str | Component | None = None

    def __call__(self, prompts: Sequence[Any], trainer: EpisodeTrainer) -> dict[str, Any]:
        specs = [msgspec.convert(prompt[0], EpisodeSpec) for prompt in prompts]
        with open_policy(trainer, self.sampling) as policy:
            rollouts = play_rollouts(
                policy, self.envs, specs, get_rng_key(trainer), harness=self.harness
            )
        rows = [_build_trl_row(rollout, trainer.eos_token_ids[0]) for rollout in rollouts]
        trainer.boundaries[trainer.model.training] = SequenceBoundaries(
            (row["prompt_ids"] + row["completion_ids"], row.pop("sequence_starts")) for row in rows
        )
        return {name: [row[name] for row in rows] for name in rows[0]}


def _build_trl_row(rollout: Rollout, eos_id: int) -> dict[str, Any]:
    """Return an episode's sequences end to end, each up to its last sampled token."""
    ids, logprobs, starts = list[int](), dict[int, float](), []
    for index, sequence in enumerate(rollout.sequences):
        sampled = {} if rollout.episode.failed else sequence.logprobs
        if sampled or not index:
            starts.append(len(ids))
            logprobs |= {len(ids) + position: value for position, value in sampled.items()}
            ids += sequence.context.ids[: max(sampled, default=rollout.prompt_length - 1) + 1]
    start = rollout.prompt_length
    completion_ids = ids[start:] or [eos_id]  # TRL needs a token, even if none was sampled
    positions = range(start, start + len(completion_ids))
    return {
        "prompt_ids": ids[:start],
        "completion_ids": completion_ids,
        "logprobs": [logprobs.get(position, 0.0) for position in positions],
        "env_mask": [int(position in logprobs) for position in positions],
        "sequence_starts": starts,
        "episode": rollout.episode,
        "episode_messages": rollout.messages,
    }


def _is_relevant_record(record: logging.LogRecord) -> bool:
    """Return False for TRL's warning that it did not load the model, since `grpo_trainer` did."""
    return "You passed `model_init_kwargs`" not in record.getMessage()


class EpisodeTrainer(TrainerSafeguards, GRPOTrainer):
    """Turns rows into episodes, and logs and checks them. The loss is TRL's."""

    model: Any

    def __init__(
        self, rollouts: EpisodeRollouts, curriculum: Curriculum | None, **kwargs: Any
    ) -> None:
        logging.getLogger(GRPOTrainer.__module__).addFilter(_is_relevant_record)
        with warnings.catch_warnings():  # the one release of TRL that we allow is tested
            warnings.filterwarnings("ignore", "You are using `rollout_func`")
            super().__init__(rollout_func=rollouts, **kwargs)
        # The `dr_grpo` loss divides by it, as a constant.
        self.max_completion_length = self.max_completion_length or GRPOConfig.max_completion_length
        self.rollouts, self._curriculum = rollouts, curriculum
        self._head, self._stall_detector = SparseHead(self.model), monitoring.StallDetector()
        self._evaluated_count = 0
        self.boundaries: dict[bool, SequenceBoundaries] = {}  # of the last batch, by `training`

    def evaluation_loop(self, *args: Any, **kwargs: Any) -> Any:
        self._evaluated_count = 0
        return super().evaluation_loop(*args, **kwargs)

    def compute_loss(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        self._head.mask = mask = inputs["tool_mask"]
        for name in inputs.keys() & {"old_per_token_logps", "ref_per_token_logps"}:
            inputs[name] = inputs[name] * mask  # or the ratio at an unscored token could overflow
        try:
            return super().compute_loss(model, inputs, *args, **kwargs)
        finally:
            self._head.mask = None

    def _get_per_token_logps_and_entropies(
        self,
        model: Any,
        input_ids: Tensor,
        attention_mask: Tensor,
        logits_to_keep: int,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        """Score each of an episode's sequences in a row of its own, as it was sampled."""
        score_rows = super()._get_per_token_logps_and_entropies
        boundaries = self.boundaries.get(self.model.training)
        if not (split := boundaries and boundaries.split_rows(input_ids, attention_mask)):
            return score_rows(model, input_ids, attention_mask, logits_to_keep, *args, **kwargs)
        mask = self._head.mask
        self._head.mask = None if mask is None else split.split_values(mask)
        try:
            *values, aux_loss = score_rows(
                model,
                split.input_ids,
                split.attention_mask,
                split.input_ids.shape[1] - 1,
                *args,
                **kwargs,
            )
        finally:
            self._head.mask = mask
        return *(v if v is None else split.join_values(v, logits_to_keep) for v in values), aux_loss

    @property
    def _group_size(self) -> int:
        return self.num_generations if self.model.training else self.num_generations_eval

    def _generate_and_score_completions(self, inputs: list[dict[str, Any]]) -> dict[str, Any]:
        rows: list[Row] = [
            row if row.get("seed") is not None else row | {"seed": seed}
            for row, seed in zip(inputs, self._allocate_seeds(len(inputs)), strict=True)
        ]
        if self._curriculum and self.model.training:
            rows = [self._curriculum(dict(row), self.state.global_step) for row in rows]
        self._specs = [*map(self.rollouts.envs.parse_row, rows)]
        columns = dict.fromkeys(name for row in rows for name in row)
        inputs = []
        for row, spec in zip(rows, self._specs, strict=True):
            message = {"role": "user", "content": "", **msgspec.structs.asdict(spec)}
            drawn = {"budget": spec.budget} if "budget" in columns else {}
            inputs.append({**columns, **row, **drawn, "prompt": [message]})
        batch: dict[str, Any] = super()._generate_and_score_completions(inputs)
        if self.model.training:
            has_advantage = bool(self.accelerator.gather(batch["advantages"]).any())
            if self.is_world_process_zero():
                self._stall_detector.add_batch(self._summaries, has_advantage, self.state.max_steps)
        return batch

    def _allocate_seeds(self, count: int) -> list[int]:
        """Return a seed for each of this process's rows. A group may span processes.

        A training group gets a new one, and an evaluation always starts from 0.
        """
        args, total = self.args, count * self.args.world_size
        if self.model.training:
            batch_index = self._step // (args.steps_per_generation * args.num_iterations)
            first_seed, start = get_training_seeds(args.seed).start, batch_index * total
        else:
            first_seed, start = 0, self._evaluated_count
            self._evaluated_count += total
        start += count * args.process_index
        return [first_seed + index // self._group_size for index in range(start, start + count)]

    def _calculate_rewards(
        self, inputs: Any, prompts: Any, completions: Any, completion_ids_list: Any
    ) -> torch.Tensor:
        # In place, so that TRL's table of completions has the same messages.
        prompts[:], completions[:] = zip(*(r.pop("episode_messages") for r in inputs), strict=True)
        episodes = [row["episode"] for row in inputs]
        self._summaries = gather_object([*map(monitoring.summarise_episode, episodes)])
        monitoring.validate_groups(self._summaries, self._group_size)
        for episode, spec in zip(episodes, self._specs, strict=True):
            for name, value in monitoring.iter_logged_values(episode, spec):
                self._log_metric(name, value)
        rewards: torch.Tensor = super()._calculate_rewards(
            inputs, prompts, completions, completion_ids_list
        )
        # A reward that is not a number stays out of its group's baseline.
        rewards[torch.tensor([summary.failed for summary in self._summaries])] = torch.nan
        return rewards
