"""What a training config mixes: envs, clocks and budgets, and how budgets change with the step."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from random import Random
from typing import Any

import msgspec

from timed_envs.budget import (
    Budget,
    BudgetDistribution,
    Mixture,
    Uniform,
    draw_budget,
    validate_budget,
)
from timed_envs.clock import VirtualClock, parse_clock
from timed_envs.configs import convert_settings
from timed_envs.registry import Component, Registry
from timed_envs.validation import validate_integer, validate_number
from timed_envs.wrappers.conditions import Condition

BUDGETS = Registry[Any]("budget distribution", {"uniform": Uniform, "mixture": Mixture})


class _WeightedBudgets(msgspec.Struct, forbid_unknown_fields=True):
    budgets: tuple[float | Uniform, ...]
    weights: tuple[float, ...] | None = None


def convert_budget(setting: Any) -> Any:
    """Return a `budget` setting in its typed form. Nothing that it names is imported."""
    if isinstance(setting, Component | BudgetDistribution):
        return setting
    keys = setting.keys() if isinstance(setting, dict) else ()
    try:
        if "id" in keys:
            return convert_settings(setting, Component)
        if "budgets" in keys:
            return Mixture(*msgspec.structs.astuple(convert_settings(setting, _WeightedBudgets)))
        kind: Any = float | tuple[float | Uniform, ...] | Uniform
        load_budget(converted := convert_settings(setting, kind))
    except ValueError as error:
        raise ValueError(f"Invalid budget: {error}") from None
    return converted


def load_budget(setting: Any) -> Budget:
    """Return what a converted `budget` setting draws from."""
    budget = BUDGETS.bind(setting)() if isinstance(setting, Component) else setting
    return validate_budget(Mixture(budget) if isinstance(budget, tuple) else budget)


class TimeScale(msgspec.Struct, kw_only=True, frozen=True, forbid_unknown_fields=True):
    """The range of a factor on a row's clock and budget, which keeps the turns that fit."""

    low: float
    high: float

    def __post_init__(self) -> None:
        if validate_number("time_scale.high", self.high) < validate_number(
            "time_scale.low", self.low
        ):
            raise ValueError(f"time_scale.low {self.low:g} is above time_scale.high {self.high:g}")

    def scale_times(
        self, clock: str | Component, budget: Budget, rng: Random
    ) -> tuple[str, BudgetDistribution]:
        """Return a virtual `clock` and `budget`, both multiplied by a log-uniform factor."""
        if type(virtual := parse_clock(clock)) is not VirtualClock:
            raise ValueError(f"time_scale needs a virtual clock, not {clock}")
        factor = self.low * (self.high / self.low) ** rng.random()
        costs = {name: factor * cost for name, cost in vars(virtual).items() if name != "jitter"}
        return str(VirtualClock(**costs, jitter=virtual.jitter)), _ScaledBudget(budget, factor)


@dataclass(frozen=True)
class _ScaledBudget:
    budget: Budget
    factor: float

    def sample(self, rng: Random) -> float:
        return self.factor * draw_budget(self.budget, rng)


class CurriculumStage(msgspec.Struct, kw_only=True, frozen=True, forbid_unknown_fields=True):
    """The `budget` that holds once `step` optimiser steps have been taken."""

    step: int
    budget: Any

    def __post_init__(self) -> None:
        validate_integer("a curriculum stage's step", self.step, low=1)
        msgspec.structs.force_setattr(self, "budget", convert_budget(self.budget))


def validate_curriculum(stages: Sequence[CurriculumStage]) -> None:
    """Raise `ValueError` unless the steps of `stages` increase."""
    if any(a.step >= b.step for a, b in pairwise(stages)):
        raise ValueError(f"The curriculum's steps must increase: {[s.step for s in stages]}")


class WeightedComponent(Component, kw_only=True, frozen=True):
    """An entry of a mixture, which is drawn in proportion to its `weight`."""

    weight: float = 1.0

    def __post_init__(self) -> None:
        validate_number(f"the weight of {self.id}", self.weight)

    def remove_weight(self) -> str | Component:
        """Return the entry as a setting that has no weight would name it."""
        return Component(id=self.id, args=self.args) if self.args else self.id


class EnvEvaluationConfig(msgspec.Struct, kw_only=True, frozen=True, forbid_unknown_fields=True):
    """One env's changes to the run's `evaluation`."""

    budgets: tuple[float, ...] = ()
    env_args: dict[str, Any] = {}

    def __post_init__(self) -> None:
        for budget in self.budgets:
            validate_number("budget", budget)


class EnvConfig(WeightedComponent, kw_only=True, frozen=True):
    """One env of a run. With a `budget` of its own, the run's `curriculum` does not apply."""

    name: str | None = None
    condition: str | Condition | None = None
    budget: Any = None
    curriculum: tuple[CurriculumStage, ...] = ()
    evaluation: EnvEvaluationConfig = EnvEvaluationConfig()

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_curriculum(self.curriculum)
        if self.budget is not None:
            msgspec.structs.force_setattr(self, "budget", convert_budget(self.budget))

    def __str__(self) -> str:
        return self.name or self.id


def draw_entry[Entry: WeightedComponent](entries: Sequence[Entry], rng: Random) -> Entry:
    """Return one of `entries`, by their weights."""
    return rng.choices(entries, [entry.weight for entry in entries])[0]
