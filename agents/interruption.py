"""Abandoning any agent's turn at the cutoff."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

from timed_envs.action import ActionLike
from timed_envs.agents.base import Agent
from timed_envs.agents.calls import CallTimeoutError, WorkerThread, wait_for_result
from timed_envs.clock import RealClock
from timed_envs.env import Info, Observation
from timed_envs.hooks import TurnHooks, iter_wrappers, list_overrides
from timed_envs.wrappers.base import AnyEnv, get_base_env

_FINISH_TIMEOUT_SECONDS = 5.0


def returns_by_cutoff[Act: Callable[..., Any]](act: Act) -> Act:
    """Mark an `act` that never blocks past the cutoff, to save two thread switches a turn."""
    act.__dict__["returns_by_cutoff"] = True
    return act


class InterruptibleAgent(Agent):
    """Makes another agent synchronous, and its `act` return an empty command at the cutoff.

    An `async` turn is cancelled. A blocking agent's methods run in a thread of their own.
    """

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._thread: WorkerThread | None = None
        self._finish_timeout: float | None = None

    def prepare(self, env: AnyEnv, seed: int) -> dict[str, Any] | None:
        self._task, act = get_base_env(env), self._agent.act
        can_block = not (hasattr(act, "returns_by_cutoff") or inspect.iscoroutinefunction(act))
        if can_block and self._task.interrupt_at_cutoff and _has_real_cutoff(env):
            self._thread = WorkerThread()
        options: dict[str, Any] | None = wait_for_result(self._call(self._agent.prepare, env, seed))
        return options

    @returns_by_cutoff
    def act(self, observation: Observation, info: Info) -> ActionLike:
        get_timeout = self._task.get_turn_timeout
        try:
            if self._thread is None:
                result: Any = self._agent.act(observation, info)
            else:
                result = self._call(self._agent.act, observation, info, timeout=get_timeout())
            action: Any = (
                wait_for_result(result, get_timeout()) if inspect.iscoroutine(result) else result
            )
        except CallTimeoutError:
            # The abandoned turn may hold a lock, or the event loop, that `finish` needs.
            self._finish_timeout = _FINISH_TIMEOUT_SECONDS
            return ""
        return cast("ActionLike", action)

    def finish(self, observation: Observation | None) -> None:
        timeout = self._finish_timeout
        try:
            with suppress(CallTimeoutError):
                result = self._call(self._agent.finish, observation, timeout=timeout)
                wait_for_result(result, timeout)
        finally:
            if self._thread is not None:
                self._thread.close()

    def _call(self, method: Callable[..., Any], *args: Any, timeout: float | None = None) -> Any:
        return self._thread.call(method, *args, timeout=timeout) if self._thread else method(*args)


def _has_real_cutoff(env: AnyEnv) -> bool:
    cutoff_hooks = list_overrides([*iter_wrappers(env)], TurnHooks.get_cutoff)
    return bool(cutoff_hooks) and isinstance(get_base_env(env).clock, RealClock)
