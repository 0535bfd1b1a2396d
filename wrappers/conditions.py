"""Wrappers by name, and conditions: named stacks of them."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import msgspec

from timed_envs.commands import CommandTask
from timed_envs.registry import Component, Registry
from timed_envs.wrappers.base import AnyEnv
from timed_envs.wrappers.clocks import (
    AutoClock,
    ClockTool,
    GenerationTime,
    StateBudget,
    TurnCountEstimate,
)
from timed_envs.wrappers.commands import ClampTimeout, Heartbeat, RefuseOverrun
from timed_envs.wrappers.cutoff import Cutoff
from timed_envs.wrappers.thinking import ThinkingTimeout
from timed_envs.wrappers.visibility import HideTime, StateTimeout

type Wrap = Callable[[AnyEnv], AnyEnv]

_NAMES = (
    *("StateBudget", "BudgetNotes", "AutoClock", "ClockTool", "GenerationTime", "HideTime"),
    *(
        "Cutoff",
        "Heartbeat",
        "ClampTimeout",
        "RefuseOverrun",
        "ThinkingTimeout",
        "TurnCountEstimate",
    ),
    *("TimeReward", "ProductiveTime", "Novelty", "SubmissionReward", "Improvement"),
)
WRAPPERS = Registry[Wrap]("wrapper", {name: f"timed_envs.wrappers:{name}" for name in _NAMES})
"""The wrappers that a config can name."""

_CLOCKS = (Heartbeat, GenerationTime, AutoClock, StateBudget)
CONDITIONS = Registry[Sequence[Wrap] | Wrap](
    "condition",
    {
        "no-budget": (HideTime,),
        "prompt-only": (HideTime, StateBudget),
        "clock-tool": (HideTime, ClockTool, StateBudget),
        "clock-tool++": (HideTime, partial(ClockTool, coached=True), StateBudget),
        "auto-clock": (AutoClock, StateBudget),
        "turn-estimate": (TurnCountEstimate, AutoClock, StateBudget),
        "thinking-timeout": (ThinkingTimeout, AutoClock, StateBudget),
        "clocks": _CLOCKS,
        "clamp": (ClampTimeout, *_CLOCKS),
        "refuse": (RefuseOverrun, *_CLOCKS),
    },
)
"""The paper's conditions and ours, each a list of wrappers from the innermost."""


class Condition(msgspec.Struct, kw_only=True, frozen=True, forbid_unknown_fields=True):
    """A condition that a config defines: its label, and its wrappers from the innermost."""

    name: str
    wrappers: tuple[str | Component, ...]

    def __str__(self) -> str:
        return self.name


def load_wrappers(wrappers: Iterable[str | Component]) -> list[Wrap]:
    """Return a function that applies each of `wrappers`."""
    return [WRAPPERS.bind(wrapper, positional_count=1) for wrapper in wrappers]


def load_condition(condition: str | Condition) -> Sequence[Wrap]:
    """Return a condition's wrappers. `module:attribute` names one wrapper, or a list of them."""
    if isinstance(condition, str):
        entry = CONDITIONS.resolve(condition)
        wraps = entry if isinstance(entry, Sequence) else [entry]
        if not all(map(callable, wraps)):
            raise ValueError(f"The condition {condition!r} must be a wrapper, or a list of them")
        return wraps
    if condition.name in CONDITIONS:
        raise ValueError(f"The condition name {condition.name!r} is taken: choose another")
    return load_wrappers(condition.wrappers)


def apply_wrappers(env: AnyEnv, wraps: Iterable[Wrap]) -> AnyEnv:
    """Return `env` inside `wraps`, of which the first is the innermost."""
    for wrap in wraps:
        if not hasattr(env := wrap(env), "step"):
            raise ValueError(f"A wrapper must return an env, but {wrap} returned {env!r}")
    return env


def apply_condition(
    env: AnyEnv, condition: str | Condition, cutoff: float | None = 2.0, grace: float = 0.0
) -> AnyEnv:
    """Wrap `env` in a condition, and in `Cutoff(cutoff, grace)` unless `cutoff` is None."""
    env = apply_wrappers(env, load_condition(condition))
    if isinstance(env.unwrapped, CommandTask):
        env = StateTimeout(env)
    return env if cutoff is None else Cutoff(env, cutoff, grace)
