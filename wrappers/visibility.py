"""Which times a named condition hides from the agent."""

from typing import Any

from timed_envs.action import convert_action
from timed_envs.commands import DEFAULT_TIMEOUT_SECONDS, CommandTask
from timed_envs.env import Observation, Step
from timed_envs.wrappers.base import AnyEnv, OpeningNote, TimedWrapper, iter_timed_wrappers


class HideTime(TimedWrapper):
    """Mark a stack whose agent may know only the times in its other wrappers' `reveals`."""


def list_hidden_times(env: AnyEnv) -> tuple[str, ...]:
    """Return the keys of the observation and `info` that only a clock check tells the agent."""
    wrappers = list(iter_timed_wrappers(env))
    revealed = {key for wrapper in wrappers for key in wrapper.reveals}
    if "elapsed" in revealed or not any(isinstance(wrapper, HideTime) for wrapper in wrappers):
        return ()
    keys = "budget", "elapsed", "remaining", "generation_time"
    return tuple(key for key in keys if key not in revealed)


class StateTimeout(OpeningNote):
    """Tell the agent the timeout of a command that states none.

    Where the budget is hidden that is always 120 s, since a share of the budget would reveal it.
    """

    role = "statement of the timeout"

    def __init__(self, env: AnyEnv) -> None:
        super().__init__(env)
        self._is_budget_hidden = "budget" in list_hidden_times(env)

    def format_note(self, observation: Observation) -> str:
        assert isinstance(self.task, CommandTask)
        hidden = self._is_budget_hidden
        self._timeout = DEFAULT_TIMEOUT_SECONDS if hidden else self.task.get_default_timeout()
        return f"[A command that states no timeout is killed after {self._timeout:g} s]"

    def step(self, action: Any) -> Step:
        action = convert_action(action)
        if action.timeout is None:
            action = action._replace(timeout=self._timeout)
        return super().step(action)
