"""Any Gymnasium env, on the clock."""

import json
import pickle
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete, flatdim, flatten

from timed_envs.action import Action, EndReason, Reply
from timed_envs.env import Info, Observation, TimedEnv
from timed_envs.hooks import CommandResponse
from timed_envs.interface import Features
from timed_envs.spaces import ARRAYS, is_numeric
from timed_envs.validation import validate_number

_MAX_SHOWN_SIZE = 1000


class OnTheClock(TimedEnv):
    """Puts an env's episodes on the clock, so that our wrappers, agents and measures work on it.

    The env's own observation is under `task`, and as a string under `text`. Its own `info` is under
    `task_info`. Its actions pass through, and so does `quit`. Numbers may also be given as text,
    such as `1` or `[0.5, -1]`. A dict must be given as `Action("", value=...)`. The
    score is the sum of its rewards, and a turn is `new` when its observation is.

    Args:
        env: The env, or its id.
        max_score: A full score. By default the env's `reward_threshold`, or else 1.
        **kwargs: As for `TimedEnv`.

    Reset options:
        task_options: The options for the env's own `reset`.
    """

    reset_options = ("task_options",)
    takes_values = True

    def __init__(
        self, env: gymnasium.Env[Any, Any] | str, max_score: float | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        if not isinstance(env, gymnasium.Env | str):
            raise ValueError(f"env must be a Gymnasium env or its id, not {env!r}")
        self.env = env = gymnasium.make(env) if isinstance(env, str) else env
        threshold = max((env.spec and env.spec.reward_threshold) or 0, 0) or 1
        self.max_score = validate_number("max_score", threshold if max_score is None else max_score)
        self.action_space = actions = env.action_space
        timed_space: Any = self.observation_space
        self.observation_space = gymnasium.spaces.Dict(
            {**timed_space, "task": env.observation_space}
        )
        if isinstance(actions, ARRAYS):
            self.description += f" A command is a number, or a list of them, in {actions}."
        if isinstance(actions, Discrete):
            self.example_commands = [str(actions.start + n) for n in range(actions.n)]
        self._renders_task = self.render_mode is None and env.render_mode not in (None, "human")
        if self._renders_task:
            self.render_mode, self.metadata = env.render_mode, env.metadata

    def begin(self, options: dict[str, Any]) -> Reply:
        seed = int(self.np_random.integers(1 << 31))
        return self._build_reply(*self.env.reset(seed=seed, options=options.get("task_options")))

    def play(self, command: Any) -> Reply:
        space = self.env.action_space
        if isinstance(command, str) and isinstance(space, ARRAYS):
            command = _parse_action(command, space)
            if command is None:
                return Reply(f"That is not in {space}.", rejected=True)
        observation, reward, terminated, truncated, info = self.env.step(command)
        self.score += float(reward)
        end: EndReason | None = "game_over" if terminated else "max_turns" if truncated else None
        return self._build_reply(observation, info, end)

    def get_task_info(self) -> Info:
        return {"task_info": self._info}

    def get_feature_spaces(self) -> dict[str, Box]:
        if not is_numeric(space := self.env.observation_space):
            return super().get_feature_spaces()
        return {"task": Box(-np.inf, np.inf, (flatdim(space),))}

    def encode_features(
        self, observation: Mapping[str, Any], info: Mapping[str, Any], turns_left: float | None
    ) -> Features:
        """Return the env's own observation, flattened, if it is made of numbers."""
        if not is_numeric(space := self.env.observation_space):
            return super().encode_features(observation, info, turns_left)
        return {"task": np.asarray(flatten(space, observation["task"]), np.float32)}

    def render(self) -> Any:
        """Return the env's own rendering, unless this one was given a `render_mode`."""
        return self.env.render() if self._renders_task else super().render()

    def close(self) -> None:
        self.env.close()

    def _run(self, command: str, action: Action, now: float, response: CommandResponse) -> Reply:
        return self.play(command if action.value is None else action.value)

    def _build_reply(self, observation: Any, info: Info, end: EndReason | None = None) -> Reply:
        self._observation, self._info = observation, info
        return Reply(str(_convert_arrays(observation)), hash(pickle.dumps(observation)), end=end)

    def _observe(self, text: str, task_text: str) -> tuple[Observation, Info]:
        observation, info = super()._observe(text, task_text)
        observation["task"] = self._observation
        return observation, info


def _parse_action(text: str, space: Any) -> Any:
    """Return the member of an array space that `text` spells out, or None."""
    with suppress(ValueError, TypeError, OverflowError, RecursionError), np.errstate(all="ignore"):
        numbers = np.reshape(np.asarray(json.loads(text), float), space.shape)
        action = numbers.astype(space.dtype)[()]
        if (space.dtype.kind == "f" or np.all(action == numbers)) and action in space:
            return action
    return None


def _convert_arrays(value: Any) -> Any:
    """Return `value` with lists in place of arrays, which NumPy is slow to print."""
    if isinstance(value, dict):
        return {name: _convert_arrays(part) for name, part in value.items()}
    if isinstance(value, tuple):
        return tuple(map(_convert_arrays, value))
    if not isinstance(value, np.ndarray | np.generic):
        return value
    if value.size > _MAX_SHOWN_SIZE:
        return f"{' x '.join(map(str, value.shape))} numbers"
    return (value.astype(float).round(6) if value.dtype.kind == "f" else value).tolist()
