"""An env and its wrappers as plain data, which sweeps and training configs share."""

from functools import partial
from typing import Any, Self

import gymnasium
import msgspec

from timed_envs.clock import parse_clock
from timed_envs.env import DEFAULT_REQUEST_TIMEOUT_SECONDS
from timed_envs.redaction import redact_text
from timed_envs.registry import Component, Registry
from timed_envs.validation import validate_number
from timed_envs.wrappers.base import AnyEnv, get_base_env
from timed_envs.wrappers.clocks import BudgetNotes
from timed_envs.wrappers.conditions import (
    Condition,
    Wrap,
    apply_condition,
    apply_wrappers,
    load_wrappers,
)
from timed_envs.wrappers.productive import Novelty, ProductiveTime
from timed_envs.wrappers.submission import VARIANTS, Improvement, SubmissionReward
from timed_envs.wrappers.time_reward import SHAPES, TimeReward
from timed_envs.wrappers.visibility import list_hidden_times

REWARDS = Registry[Wrap](
    "reward",
    {
        **{shape: partial(TimeReward, shape=shape) for shape in SHAPES},
        **{variant: partial(SubmissionReward, variant=variant) for variant in VARIANTS},
        "none": lambda env: env,
    },
)
"""The values of the setting `reward`."""


class Note(msgspec.Struct, kw_only=True, frozen=True):
    """A text that opens each episode with this budget, under any condition that states it."""

    budget: float
    text: str


class Setup(msgspec.Struct, kw_only=True, frozen=True, forbid_unknown_fields=True):
    """Everything about an env but its id, condition and budget.

    Making one imports nothing, so a stored config opens without the code that it names.
    """

    env_args: dict[str, Any] = {}
    clock: str | Component = "real"
    reference_pace: float | None = None
    cutoff: float | None = 2.0
    grace: float = 0.0
    interrupt_at_cutoff: bool | None = None  # true, or on resuming what the run had
    request_timeout: float = DEFAULT_REQUEST_TIMEOUT_SECONDS
    wrappers: tuple[str | Component, ...] = ()
    reward: str | Component | None = None
    novelty: bool = False
    productive: bool = False
    improvement: bool = False
    notes: tuple[Note, ...] = ()

    def __post_init__(self) -> None:
        validate_number("grace", self.grace, allow_zero=True)
        validate_number("request_timeout", self.request_timeout)
        if self.cutoff is not None:
            validate_number("cutoff", self.cutoff)
        if self.reference_pace is not None:
            validate_number("reference_pace", self.reference_pace, allow_zero=True)

    def validate_names(self) -> None:
        """Import each component that is named, or raise `ValueError`."""
        parse_clock(self.clock)
        load_wrappers(self.wrappers)
        REWARDS.bind(self.reward or "none", positional_count=1)

    def refuse_ignored_settings(self) -> None:
        """Raise `ValueError` for a setting that would have no effect.

        A stored config is not held to this, so that it still opens.
        """
        refuse_reserved_env_args(self.env_args)
        if self.grace and self.cutoff is None:
            raise ValueError(f"grace is {self.grace:g}, but there is no cutoff to add it to")

    def inherit_limits(self, stored: Self | None) -> Self:
        """Return this config with its unset limits as in `stored`, the run that it resumes."""
        if self.interrupt_at_cutoff is not None:
            return self
        interrupts = stored.interrupt_at_cutoff if stored else True
        return msgspec.structs.replace(self, interrupt_at_cutoff=interrupts)

    def get_reference_pace(self) -> float | None:
        """Return the pace that replaces the env's own, if any."""
        return self.reference_pace

    def make_env(self, id: str, condition: str | Condition, /, **env_args: Any) -> AnyEnv:
        """Return a new env under one condition, with its cutoff and rewards."""
        return self.load_stack(condition)(self.make_task(id, **env_args))

    def make_task(self, id: str, /, **env_args: Any) -> AnyEnv:
        """Return a new bare env."""
        arguments = {"clock": parse_clock(self.clock), **self.env_args, **env_args}
        try:
            env = gymnasium.make(id, **arguments)
        except (gymnasium.error.Error, TypeError) as error:
            message = str(error).partition(" was raised from the environment creator")[0]
            if "argument 'clock'" in message:
                advice = f"use the env OnTheClock-v0, with the argument env={id}"
                raise ValueError(f"{id} is not on the clock: {advice}") from error
            raise ValueError(f"{id} could not be made: {redact_text(message)}") from error
        task = get_base_env(env)
        task.interrupt_at_cutoff = self.interrupt_at_cutoff is not False
        task.request_timeout = self.request_timeout
        if (pace := self.get_reference_pace()) is not None:
            task.reference_pace = pace
        return env

    def load_stack(self, condition: str | Condition) -> Wrap:
        """Return a function that wraps a bare env: in `wrappers`, the condition, then the rewards.

        `wrappers` are innermost, so the condition's clock lines show any times that they rewrite.
        """
        inner_wraps = load_wrappers(self.wrappers)
        reward = self.reward and REWARDS.bind(self.reward, positional_count=1)
        flags = {Novelty: self.novelty, Improvement: self.improvement}
        flags[ProductiveTime] = self.productive
        flagged_wraps = [wrap for wrap, is_set in flags.items() if is_set]

        def wrap_env(env: AnyEnv) -> AnyEnv:
            wrap_reward = reward or REWARDS.resolve(get_base_env(env).default_reward)
            env = apply_wrappers(env, inner_wraps)
            env = apply_condition(env, condition, self.cutoff, self.grace)
            if self.notes and "budget" not in list_hidden_times(env):
                env = BudgetNotes(env, {note.budget: note.text for note in self.notes})
            return apply_wrappers(env, [wrap_reward, *flagged_wraps])

        return wrap_env


def refuse_reserved_env_args(env_args: dict[str, Any]) -> None:
    """Raise `ValueError` for an env argument that has a setting of its own."""
    for name in "budget", "clock", "reference_pace", "interrupt_at_cutoff", "request_timeout":
        if name in env_args:
            flag = f"--{name.replace('_', '-')}"
            raise ValueError(
                f"{name} is not an env argument here: use {flag}, or the setting {name}"
            )
