"""Agents that change how another agent plays."""

import time
from collections.abc import Callable, Iterable
from random import Random
from typing import Any

from timed_envs.action import ActionLike
from timed_envs.agents.base import MakeAgent
from timed_envs.agents.interruption import InterruptibleAgent, returns_by_cutoff
from timed_envs.env import Info, Observation
from timed_envs.wrappers.base import AnyEnv, get_base_env

_SAMPLES_PER_MOVE = 50


class MinTurnAgent(InterruptibleAgent):
    """Delays each of another agent's actions until it has taken `seconds` of real time."""

    def __init__(self, make_agent: MakeAgent, seconds: float) -> None:
        super().__init__(make_agent())
        self._seconds = seconds

    @returns_by_cutoff
    def act(self, observation: Observation, info: Info) -> ActionLike:
        due_time = time.perf_counter() + self._seconds
        action = super().act(observation, info)
        delay, timeout = max(due_time - time.perf_counter(), 0), self._task.get_turn_timeout()
        time.sleep(delay if timeout is None else min(delay, timeout))
        return action


class FixedOpeningAgent(InterruptibleAgent):
    """Plays `commands`, and then another agent takes over."""

    def __init__(self, make_agent: MakeAgent, commands: Iterable[str] = ()) -> None:
        super().__init__(make_agent())
        self._moves = list(commands)

    @returns_by_cutoff
    def act(self, observation: Observation, info: Info) -> ActionLike:
        return self._moves.pop(0) if self._moves else super().act(observation, info)


class TakeoverAgent(FixedOpeningAgent):
    """The paper's check for a memorised opening: random first moves, and then another agent.

    The moves are legal: they are those that changed something in a second copy of the env.
    """

    def __init__(self, make_agent: MakeAgent, make_env: Callable[[], AnyEnv], moves: int) -> None:
        super().__init__(make_agent)
        self._make_env, self._move_count = make_env, moves

    def prepare(self, env: AnyEnv, seed: int) -> dict[str, Any] | None:
        options, sample_count = super().prepare(env, seed), _SAMPLES_PER_MOVE * self._move_count
        self._moves = []
        with get_base_env(self._make_env()) as copy:
            copy.reset(seed=seed, options=options)
            for command in Random(seed).choices(copy.example_commands, k=sample_count):
                info = copy.step(command)[4]
                self._moves += [command] * (info["outcome"] in ("new", "revisit"))
                if len(self._moves) == self._move_count or "end_reason" in info:
                    break
        return options
