"""Numeric observations and discrete actions, for stable-baselines3 and its like."""

from collections.abc import Sequence
from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.utils import RecordConstructorArgs

from timed_envs.env import Info, Observation
from timed_envs.interface import Features
from timed_envs.wrappers.base import AnyEnv, end_base_episode, get_base_env
from timed_envs.wrappers.visibility import list_hidden_times


class Encoder:
    """Encodes an observation as flat arrays: `time`, and the task's own features.

    `time` has the budget, the share of it used, the turns left at the pace so far (on a coarse and
    a fine scale), and the score, each from -1 to 1. What follows from `hidden_times` is 0. `pace`
    is the seconds a turn that are assumed before the first turn, by default the clock's.
    """

    def __init__(self, env: AnyEnv, hidden_times: Sequence[str] = (), pace: float = 0) -> None:
        self._task = task = get_base_env(env)
        self._pace = pace or getattr(task.clock, "per_turn", 0) or 1.0
        self._hidden_times = hidden_times
        if "time" in (task_spaces := task.get_feature_spaces()):
            raise ValueError(f"{type(task).__name__}.get_feature_spaces uses the reserved key time")
        self.space: Any = spaces.Dict({"time": spaces.Box(-1, 1, (5,)), **task_spaces})
        vars(self.space)["encoder_args"] = {"hidden_times": hidden_times, "pace": self._pace}

    def __call__(self, observation: Observation, info: Info) -> Features:
        hidden_times = () if info.get("outcome") == "clock" else self._hidden_times
        budget = 0.0 if "budget" in hidden_times else float(observation["budget"])
        used = turns = 0.0
        if shows_clock := "elapsed" not in hidden_times:
            elapsed = float(observation["elapsed"])
            pace = elapsed / info["turns"] if elapsed and info["turns"] else self._pace
            used, turns = elapsed / budget, (budget - elapsed) / pace
        time = [budget / 30, used, turns / 50, turns / 3, info["score"] / info["max_score"]]
        features = self._task.encode_features(observation, info, turns if shows_clock else None)
        return {"time": np.tanh(np.array(time, np.float32)), **features}


def get_default_commands(env: AnyEnv) -> tuple[str, ...]:
    """Return the task's example commands, and `quit`."""
    return (*get_base_env(env).example_commands, "quit")


class NumericObservations(
    gymnasium.Wrapper[Features, Any, Observation, Any], RecordConstructorArgs
):
    """Observe through `Encoder`. It goes outside our other wrappers, which read the text.

    Every ending becomes `terminated`. A learner would otherwise add its estimate of further
    rewards to a truncated episode, which has already been paid in full. The space has the attribute
    `encoder_args`, so that a policy which is saved with its spaces can repeat the encoding.
    """

    def __init__(self, env: AnyEnv) -> None:
        RecordConstructorArgs.__init__(self)
        gymnasium.Wrapper.__init__(self, env)
        self._encode = Encoder(env, list_hidden_times(env))
        self.observation_space = self._encode.space

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Features, Info]:
        observation, info = self.env.reset(seed=seed, options=options)
        return self._encode(observation, info), info

    def step(self, action: Any) -> tuple[Features, SupportsFloat, bool, bool, Info]:
        step: Any = self.env.step(action)
        if is_over := step[2] or step[3]:
            step = end_base_episode(get_base_env(self), step)
        observation, reward, _, _, info = step
        return self._encode(observation, info), reward, is_over, False, info


class DiscreteCommands(gymnasium.ActionWrapper[Any, Any, str], RecordConstructorArgs):
    """Act by index into `commands`, which the space records. It goes outside our other wrappers."""

    def __init__(self, env: AnyEnv, commands: Sequence[str] | None = None) -> None:
        RecordConstructorArgs.__init__(self, commands=commands)
        gymnasium.ActionWrapper.__init__(self, env)
        if isinstance(commands, str) or (commands is not None and not commands):
            raise ValueError(f"commands must be a list of at least one command, not {commands!r}")
        self.commands = tuple(commands or get_default_commands(env))
        self.action_space = spaces.Discrete(len(self.commands))
        vars(self.action_space)["commands"] = self.commands

    def action(self, action: Any) -> str:
        if not 0 <= action < len(self.commands):
            raise ValueError(f"The action {action!r} is not in {self.action_space}")
        return self.commands[int(action)]
