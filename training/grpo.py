"""Any timed env in TRL's own `GRPOTrainer`, through its `rollout_func`."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from timed_envs.agents import Sampling
from timed_envs.agents.loading import HARNESSES
from timed_envs.extras import require_extra
from timed_envs.records import Episode
from timed_envs.registry import Component
from timed_envs.training.config import get_training_seeds
from timed_envs.training.rows import EnvFactory, MakeEnv

with require_extra("train"):
    from datasets import Dataset
    from trl.trainer.grpo_config import GRPOConfig
    from trl.trainer.grpo_trainer import GRPOTrainer

    from timed_envs.agents.llm.hf.adapters import has_adapter, validate_adapter
    from timed_envs.agents.llm.hf.model import get_stored_limits, load_pretrained, store_limits
    from timed_envs.training.episode_trainer import Curriculum, EpisodeRollouts, EpisodeTrainer
    from timed_envs.training.grpo_settings import validate_grpo_settings
    from timed_envs.training.trainer_base import build_trl_config

_MIN_GROUPS_PER_EPOCH = 512
_DEFAULTS = {
    "per_device_train_batch_size": 1,
    "gradient_accumulation_steps": 8,
    "max_completion_length": None,
    "log_completions": True,
    "num_completions_to_print": 0,
    "vllm_mode": "server",
    # One ratio for a whole episode's tokens would be close to 0.
    "vllm_importance_sampling_mode": "token_truncate",
}


def grpo_config(output_dir: str, **settings: Any) -> GRPOConfig:
    """Return a `GRPOConfig` whose defaults suit whole episodes, and the hardware."""
    settings = {"output_dir": output_dir, **_DEFAULTS, **settings}
    validate_grpo_settings(settings)
    return build_trl_config(GRPOConfig, "grpo", settings)


def episode_reward(episode: Sequence[Episode], **_: Any) -> list[float]:
    """Return the env's own rewards. This is the default for `reward_funcs`."""
    return [record.reward for record in episode]


def grpo_trainer(
    model: Any,
    make_env: MakeEnv | Mapping[str, MakeEnv] | None = None,
    args: GRPOConfig | None = None,
    *,
    train_dataset: Any = None,
    eval_dataset: Any = None,
    reward_funcs: Any = episode_reward,
    curriculum: Curriculum | None = None,
    agent: str | Component | None = None,
    max_tokens: int | None = None,
    thinking_tokens: int | None = None,
    context_tokens: int | None = None,
    **kwargs: Any,
) -> GRPOTrainer:
    """Return a `GRPOTrainer` whose completions are whole episodes. A group plays one row.

    Args:
        model: A model or an adapter, or the name of either.
        make_env: Makes one episode's env, with its wrappers. For rows that name an `env`, it is a
            dict of such functions, or None if the names are registered ids.
        args: From `grpo_config`.
        train_dataset: Its rows may have `env`, `seed`, `budget`, `clock` and reset `options`. A
            column that is named after a reset option is one too. By default a row is a seed, and
            without `max_steps` an epoch is 512 of them.
        eval_dataset: Rows of the same kind, for `eval_strategy`.
        reward_funcs: As in TRL. Each also gets `episode`, the list of records. They replace the
            env's reward, unless `episode_reward` is among them.
        curriculum: Given a training row and the step, returns the row to play.
        agent: A harness, such as `opencode`, that plays each episode with the policy as its model.
        max_tokens: The most tokens in one reply, as in `Sampling`.
        thinking_tokens: The allowance for thinking, as in `Sampling`.
        context_tokens: The longest transcript, where that should be less than the model's limit.
        **kwargs: For `GRPOTrainer`, such as `processing_class`, `peft_config` and `callbacks`.
    """
    args = args or grpo_config("trainer_output")
    validate_grpo_settings(vars(args))
    if names := kwargs.keys() & {"tools", "environment_factory", "rollout_func"}:
        raise ValueError(f"{min(names)} is refused: a completion is an episode of make_env's env")
    if args.eval_strategy != "no" and eval_dataset is None:
        raise ValueError("eval_strategy needs an eval_dataset")
    if agent:
        HARNESSES.bind(agent, positional_count=1)
    if peft_config := kwargs.get("peft_config"):
        validate_adapter(peft_config)
    sampling = build_sampling(args, max_tokens, thinking_tokens, context_tokens)
    if train_dataset is None:
        train_dataset = _build_seed_dataset(args, make_env)
    group_count = (args.generation_batch_size or 0) // args.num_generations
    if isinstance(train_dataset, Dataset) and (row_count := len(train_dataset)) < group_count:
        raise ValueError(
            f"train_dataset has {row_count} rows, but one batch has {group_count} groups"
        )
    envs = EnvFactory(make_env)
    _validate_rows(train_dataset, envs, curriculum)
    for dataset in eval_dataset.values() if isinstance(eval_dataset, dict) else [eval_dataset]:
        _validate_rows(dataset, envs)
    model = _load_model(model, args, kwargs)
    trainer = EpisodeTrainer(
        EpisodeRollouts(envs, sampling, agent),
        curriculum,
        model=model,
        args=args,
        train_dataset=train_dataset,
        eval_dataset=eval_dataset,
        reward_funcs=reward_funcs,
        **kwargs,
    )
    store_limits(trainer.model, max_tokens=max_tokens, context_tokens=context_tokens)
    return trainer


def build_sampling(
    args: GRPOConfig,
    max_tokens: int | None,
    thinking_tokens: int | None,
    context_tokens: int | None,
) -> Sampling:
    """Return the sampling of rollouts under `args`."""
    variables = dict[str, Any](args.chat_template_kwargs or {})  # type: ignore[arg-type]
    thinking = variables.pop("enable_thinking", False)
    limits = max_tokens, thinking, context_tokens, thinking_tokens
    return Sampling(args.temperature, *limits, extra=variables)


def get_model_settings(args: GRPOConfig) -> dict[str, Any]:
    """Return the arguments with which `args` asks for its model to be loaded."""
    given = dict[str, Any](args.model_init_kwargs or {})  # type: ignore[arg-type]
    return {"dtype": "float32", "trust_remote_code": args.trust_remote_code} | given


def _load_model(model: Any, args: GRPOConfig, trainer_kwargs: dict[str, Any]) -> Any:
    """Load a named model here, since TRL would load a multimodal one's processor too."""
    if isinstance(model, str):
        settings = get_model_settings(args)
        if quantization_config := trainer_kwargs.pop("quantization_config", None):
            settings["quantization_config"] = quantization_config
        model, tokenizer = load_pretrained(model, **settings)
        trainer_kwargs.setdefault("processing_class", tokenizer)
    elif args.model_init_kwargs:
        raise ValueError("model_init_kwargs has no effect on a loaded model: pass its name")
    if (count := get_stored_limits(model).get("history_turns")) is not None:
        raise ValueError(f"The model was trained with history_turns {count}, which GRPO refuses")
    if has_adapter(model):
        validate_adapter(model.active_peft_config)
    return model


def _build_seed_dataset(args: GRPOConfig, make_env: object) -> Dataset:
    """Return a row for each group of the run. Several envs take turns."""
    groups_per_batch = args.per_device_train_batch_size * args.world_size / args.num_generations
    group_count = math.ceil(args.max_steps * args.gradient_accumulation_steps * groups_per_batch)
    seeds = get_training_seeds(args.seed)[: max(group_count, _MIN_GROUPS_PER_EPOCH)]
    columns: dict[str, list[Any]] = {"seed": [*seeds]}
    if isinstance(make_env, Mapping) and (names := [*make_env]):
        columns["env"] = [names[seed % len(names)] for seed in seeds]
    return Dataset.from_dict(columns)


def _validate_rows(dataset: Any, envs: EnvFactory, curriculum: Curriculum | None = None) -> None:
    """Raise `ValueError` for a row that could not be played. A stream is checked as it is read."""
    for index, row in enumerate(dataset if isinstance(dataset, Dataset) else ()):
        row["seed"] = index if row.get("seed") is None else row["seed"]
        try:
            envs.parse_row(curriculum(row, 0) if curriculum else row)
        except ValueError as error:
            raise ValueError(f"Row {index} of the data set: {error}") from error
