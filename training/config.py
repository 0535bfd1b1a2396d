"""The config of `timed-envs train`."""

from collections.abc import Mapping
from random import Random
from typing import Any, Self

import msgspec

from timed_envs.agents.loading import HARNESSES
from timed_envs.budget import Uniform
from timed_envs.clock import parse_clock
from timed_envs.configs import convert_settings
from timed_envs.registry import Component, convert_component
from timed_envs.training.mixture import (
    CurriculumStage,
    EnvConfig,
    EnvEvaluationConfig,
    TimeScale,
    WeightedComponent,
    convert_budget,
    draw_entry,
    load_budget,
    validate_curriculum,
)
from timed_envs.training.replies import load_goal_writer
from timed_envs.training.stages import MAX_TEACHER_EPISODES, ModelConfig
from timed_envs.validation import validate_choice, validate_integer, validate_number
from timed_envs.wrappers.base import AnyEnv
from timed_envs.wrappers.conditions import Condition, load_condition
from timed_envs.wrappers.setup import Setup, refuse_reserved_env_args

_SEEDS_PER_RUN = 2 * MAX_TEACHER_EPISODES
_DEFAULT_EVERY = 50
_REPLACED_TRL_SETTINGS = {
    "seed": "would override `seed` and --seed: set one of those",
    "output_dir": "is set by --out",
    "resume_from_checkpoint": "has no effect: the same command resumes a run",
    "eval_strategy": "needs a data set: use `evaluation`",
}


def get_training_seeds(seed: int) -> range:
    """Return the episode seeds of the run with `seed`. Those below a million are held out."""
    return range(_SEEDS_PER_RUN * (seed + 1), _SEEDS_PER_RUN * (seed + 2))


class EvaluationConfig(msgspec.Struct, kw_only=True, frozen=True):
    """Held-out budgets and seeds, played before training, after it, and every `every` steps."""

    budgets: tuple[float, ...]
    clocks: tuple[str | Component, ...] = ()
    episodes: int = 16
    every: int = _DEFAULT_EVERY
    temperature: float | None = None
    concurrency: int | None = None
    env_args: dict[str, Any] = {}

    def __post_init__(self) -> None:
        for budget in self.budgets:
            validate_number("budget", budget)
        validate_integer("episodes", self.episodes, low=1)
        validate_integer("every", self.every, low=1)
        if self.concurrency is not None:
            validate_integer("concurrency", self.concurrency, low=1)


class TrainConfig(Setup, kw_only=True, frozen=True):
    """One training run: a language model's stages, or `ppo` for stable-baselines3."""

    env: str | None = None
    envs: tuple[str | EnvConfig, ...] = ()
    clocks: tuple[str | WeightedComponent, ...] = ()
    condition: str | Condition = "auto-clock"
    budget: Any = Uniform(0, 16)  # msgspec cannot convert to a union of two object types
    curriculum: tuple[CurriculumStage, ...] = ()
    time_scale: TimeScale | None = None
    seed: int = 0
    evaluation: EvaluationConfig | None = None

    model: str | ModelConfig | None = None
    agent: str | Component | None = None
    max_tokens: int | None = None
    thinking_tokens: int | None = None
    context_tokens: int | None = None
    history_turns: int | None = None
    grpo: dict[str, Any] | None = None
    lora: dict[str, Any] | None = None

    ppo: dict[str, Any] | None = None
    commands: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_integer("seed", self.seed)
        msgspec.structs.force_setattr(self, "budget", convert_budget(self.budget))
        validate_curriculum(self.curriculum)
        validate_integer("history_turns", self.history_turns or 0)
        if bool(self.env) == bool(self.envs):
            raise ValueError("A training config needs either `env` or `envs`")
        if self.clocks and self.clock != "real":
            raise ValueError("Give clocks or clock, not both")
        if len(set(names := [*map(str, self.list_envs())])) < len(names):
            raise ValueError(f"envs has repeats: {names}. Give each a `name`")
        trains_language_model = self.grpo is not None or isinstance(self.model, ModelConfig | dict)
        if trains_language_model == (self.ppo is not None):
            raise ValueError("A training config needs either `grpo` or `ppo` settings")
        if trains_language_model == (self.model is None):
            raise ValueError("`model` goes with `grpo`, and `grpo` needs one")

    @classmethod
    def from_settings(cls, settings: dict[str, Any]) -> Self:
        """Return the config for plain settings."""
        if "conditions" in settings or isinstance(settings.get("condition"), list | tuple):
            raise ValueError("A training run takes one `condition`, not a list of them")
        for name in "env", "clock":
            if isinstance(settings.get(name), list | tuple):
                raise ValueError(f"`{name}` takes one value: a list goes under `{name}s`")
        return convert_settings(settings, cls)

    def validate_names(self) -> None:
        super().validate_names()
        for clock in *self.list_clocks(), *self.list_evaluation_clocks():
            parse_clock(clock)
        envs = {str(env): env for env in self.list_envs()}
        for env in envs.values():
            load_condition(self.get_condition(env))
            for budget in env.budget, *(stage.budget for stage in env.curriculum):
                load_budget(budget)
        if self.agent:
            HARNESSES.bind(self.agent, positional_count=1)
        if self.time_scale:
            for clock in self.list_clocks():
                self.time_scale.scale_times(clock, 1, Random(0))
        if isinstance(self.model, ModelConfig):
            load_goal_writer(self.model.goals)
            for name in self.model.teachers:
                validate_choice("env in model.teachers", name, envs)

    def refuse_ignored_settings(self) -> None:
        super().refuse_ignored_settings()
        evaluation = self.evaluation
        refuse_reserved_env_args(evaluation.env_args if evaluation else {})
        max_steps = (self.grpo or {}).get("max_steps", -1)
        for env in (envs := self.list_envs()):
            refuse_reserved_env_args(env.args | env.evaluation.env_args)
            if env.evaluation != EnvEvaluationConfig() and not evaluation:
                raise ValueError(f"The evaluation of {env} has no effect without the run's own")
            if env.curriculum and 0 < max_steps <= (step := env.curriculum[-1].step):
                raise ValueError(f"The curriculum's step {step} is not below max_steps {max_steps}")
        if self.curriculum and all(env.curriculum != self.curriculum for env in envs):
            raise ValueError("curriculum has no effect, since each env has budgets of its own")
        sft = self.model.sft if isinstance(self.model, ModelConfig) else {}
        if "learning_rate" in sft:
            raise ValueError("model.sft.learning_rate would be overridden: set model.learning_rate")
        if self.history_turns is not None and self.grpo is not None:
            raise ValueError(
                "history_turns is refused with `grpo`, whose loss covers whole episodes"
            )
        if self.agent and (self.history_turns is not None or isinstance(self.model, ModelConfig)):
            raise ValueError(
                f"{self.agent} writes its own prompt and history, so it takes neither a warm start "
                "nor history_turns: `model` must be a name"
            )
        if self.time_scale and self.reference_pace is not None:
            raise ValueError("reference_pace is fixed, so it would not follow time_scale")
        for name, reason in _REPLACED_TRL_SETTINGS.items():
            if name in (self.grpo or {}):
                raise ValueError(f"grpo.{name} {reason}")
        if "seed" in (self.ppo or {}):
            raise ValueError(f"ppo.seed {_REPLACED_TRL_SETTINGS['seed']}")
        if unused_settings := self._list_unused_settings():
            name, situation = next(iter(unused_settings.items()))
            raise ValueError(f"{name} has no effect {situation}")

    def _list_unused_settings(self) -> dict[str, str]:
        evaluation = self.evaluation or EvaluationConfig(budgets=())
        is_periodic = evaluation.every != _DEFAULT_EVERY
        has_curriculum = any(env.curriculum for env in self.list_envs())
        values: dict[str, object] = {"curriculum": has_curriculum, "evaluation.every": is_periodic}
        if self.ppo is not None:
            names = "envs", "clocks", "max_tokens", "thinking_tokens", "context_tokens", "lora"
            for name in *names, "time_scale", "history_turns", "agent":
                values[name] = getattr(self, name) not in (None, ())
            names_in_evaluation = "clocks", "temperature", "concurrency"  # PPO's is greedy
            values |= {f"evaluation.{n}": getattr(evaluation, n) for n in names_in_evaluation}
            return {name: "with `ppo`" for name, value in values.items() if value}
        unused = {"commands": "with `grpo`"} if self.commands is not None else {}
        if isinstance(self.model, ModelConfig) and self.grpo is None:
            values["lora"] = self.lora is not None and not self.model.pretrained
            unused |= {name: "without `grpo`" for name, value in values.items() if value}
        return unused

    def inherit_limits(self, stored: Self | None) -> Self:
        config = super().inherit_limits(stored)
        if stored and stored.thinking_tokens == 0 and self.thinking_tokens is None:
            return msgspec.structs.replace(config, thinking_tokens=0)
        return config

    def list_envs(self) -> list[EnvConfig]:
        """Return `envs`, or the one `env`, each with the budget and curriculum that it follows."""
        return [
            msgspec.structs.replace(
                env, budget=self.budget, curriculum=env.curriculum or self.curriculum
            )
            if (env := convert_component(entry, EnvConfig)).budget is None
            else env
            for entry in self.envs or [self.env]
        ]

    def get_condition(self, env: EnvConfig) -> str | Condition:
        """Return the condition of one of `list_envs`: its own, or else the run's."""
        return env.condition or self.condition

    def list_clocks(self) -> list[str | Component]:
        """Return `clocks` without their weights, or the one `clock`."""
        return [convert_component(c, WeightedComponent).remove_weight() for c in self.clocks] or [
            self.clock
        ]

    def list_evaluation_clocks(self) -> list[str | Component]:
        """Return the evaluation's own clocks, or else those of training."""
        return [*(self.evaluation.clocks if self.evaluation else ())] or self.list_clocks()

    def draw_row(self, row: Mapping[str, Any], step: int) -> dict[str, Any]:
        """Return a row that has a `seed`, with the env, clock and budget that it has at `step`."""
        rng = Random(f"mixture {row['seed']}")
        env = draw_entry(self.list_envs(), rng)
        drawn: dict[str, Any] = {**row, "env": str(env)}
        if self.clocks:
            clocks = [convert_component(clock, WeightedComponent) for clock in self.clocks]
            drawn["clock"] = draw_entry(clocks, rng).remove_weight()
        if reached_stages := [stage for stage in env.curriculum if stage.step <= step]:
            drawn["budget"] = load_budget(reached_stages[-1].budget)
        if self.time_scale:
            clock, budget = drawn.get("clock", self.clock), drawn.get("budget", env.budget)
            drawn["clock"], drawn["budget"] = self.time_scale.scale_times(
                clock, load_budget(budget), rng
            )
        return drawn

    @property
    def warm_start_seeds(self) -> range:
        """The second half of this run's seeds, which is for the warm start."""
        return get_training_seeds(self.seed)[MAX_TEACHER_EPISODES:]

    def make_training_env(self, env: EnvConfig | None = None) -> AnyEnv:
        """Return a new env to train on: one of `list_envs` or the first, on the first clock."""
        env = env or self.list_envs()[0]
        times = {"budget": load_budget(env.budget), "clock": parse_clock(self.list_clocks()[0])}
        return self.make_env(env.id, self.get_condition(env), **env.args | times)

    def make_evaluation_env(self, env: EnvConfig | None = None) -> AnyEnv:
        """Return a new env to evaluate on: one of `list_envs`, by default the first."""
        env = env or self.list_envs()[0]
        shared_args = self.evaluation.env_args if self.evaluation else {}
        arguments = env.args | shared_args | env.evaluation.env_args
        return self.make_env(env.id, self.get_condition(env), **arguments)
