"""The settings of a proxy run, which its `run.json` stores."""

from collections.abc import Callable

import msgspec

from timed_envs.agents.harness.proxy.task import ConversationTask, validate_stack
from timed_envs.registry import Component
from timed_envs.validation import validate_number
from timed_envs.wrappers.base import AnyEnv
from timed_envs.wrappers.conditions import Condition, apply_condition, apply_wrappers, load_wrappers


class ProxyConfig(msgspec.Struct, kw_only=True, frozen=True, forbid_unknown_fields=True):
    """What the proxy does to each conversation. The other fields are as in a sweep.

    Attributes:
        idle_timeout: A conversation is closed after this many seconds with no request or reply.
    """

    budget: float
    condition: str | Condition = "auto-clock"
    wrappers: tuple[str | Component, ...] = ()
    cutoff: float | None = 2.0
    grace: float = 0.0
    idle_timeout: float = 300.0

    def __post_init__(self) -> None:
        validate_number("budget", self.budget)
        validate_number("idle_timeout", self.idle_timeout)
        if self.grace and self.cutoff is None:
            raise ValueError(f"grace is {self.grace:g}, but there is no cutoff to add it to")

    def load_stack(self) -> Callable[[], AnyEnv]:
        """Return a function that makes a conversation's env, or refuse one of its wrappers."""
        wraps = load_wrappers(self.wrappers)

        def make_env() -> AnyEnv:
            env = apply_wrappers(ConversationTask(self.budget), wraps)
            return apply_condition(env, self.condition, self.cutoff, self.grace)

        try:
            validate_stack(make_env())
        except ValueError as error:
            raise ValueError(f"The proxy cannot apply {self.condition}: {error}") from None
        return make_env
