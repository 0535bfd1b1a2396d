"""A policy that stable-baselines3 saved, as an agent."""

import pickle
import threading
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from timed_envs.agents.base import Agent, MakeAgent, UnsupportedError
from timed_envs.env import Info, Observation
from timed_envs.extras import require_extra
from timed_envs.wrappers.base import AnyEnv
from timed_envs.wrappers.numeric import Encoder, get_default_commands

with require_extra("sb3"):
    from stable_baselines3.common.save_util import load_from_zip_file

_predict_lock = threading.Lock()  # a policy stores its action distribution on itself
_UNSUPPORTED = "Frame stacking and other wrappers outside NumericObservations are not supported"


class SB3Agent(Agent):
    """Plays a policy's likeliest action, with the commands and encoding that its spaces record."""

    def __init__(self, policy: Any, normalizer: Any = None) -> None:
        self._policy, self._normalizer = policy, normalizer

    def prepare(self, env: AnyEnv, seed: int) -> None:
        observations, actions = self._policy.observation_space, self._policy.action_space
        self._encode = Encoder(env, **getattr(observations, "encoder_args", {}))
        self._commands: list[str] = list(getattr(actions, "commands", get_default_commands(env)))
        self._state = None
        if (observations, getattr(actions, "n", 0)) != (self._encode.space, len(self._commands)):
            raise UnsupportedError(
                f"The policy was trained on other observations or commands than {env.unwrapped} "
                f"has under NumericObservations and DiscreteCommands. {_UNSUPPORTED}"
            )

    def act(self, observation: Observation, info: Info) -> str:
        features = self._encode(observation, info)
        if self._normalizer is not None:
            features = self._normalizer.normalize_obs(features)
        with _predict_lock:
            action, self._state = self._policy.predict(features, self._state, deterministic=True)
        return self._commands[int(action)]


def load_policy(file: str, normalization: str | None = None) -> MakeAgent:
    """Load what `model.save` and `VecNormalize.save` wrote. Both are pickles: they can run code."""
    if not Path(file).is_file():
        raise FileNotFoundError(f"There is no saved policy at {file}")
    data: Any
    data, parameters, _ = load_from_zip_file(file, device="cpu")
    if not data or "policy_class" not in data:
        raise ValueError(f"{file} is not a model that stable-baselines3 saved")
    observations, actions = data["observation_space"], data["action_space"]
    if hasattr(actions, "commands") and not hasattr(observations, "encoder_args"):
        raise ValueError(f"{file} was trained on other observations. {_UNSUPPORTED}")
    if normalization is None and _used_vec_normalize(data):
        advice = "give the agent `args: {normalization: FILE}`, with the file of VecNormalize.save"
        raise ValueError(f"{file} was trained under VecNormalize: {advice}")
    if "commands" in data:  # format 1 stored them on the model
        actions.commands = data["commands"]
    policy = data["policy_class"](observations, actions, lambda _: 0.0, **data["policy_kwargs"])
    policy.load_state_dict(parameters["policy"])
    normalizer = None if normalization is None else pickle.loads(Path(normalization).read_bytes())
    return partial(SB3Agent, policy, normalizer)


def _used_vec_normalize(data: dict[str, Any]) -> bool:
    """Infer it from the last observations of training, since a saved model has no flag for it."""
    last, original = data.get("_last_obs"), data.get("_last_original_obs")
    if original is None or "buffer_size" not in data:  # on-policy algorithms set it only then
        return original is not None
    if not isinstance(last, dict) or last["time"].shape[1:] != (5,):
        return False  # `prepare` refuses these observations
    _, used, coarse_turns, fine_turns, _ = last["time"].clip(-0.999, 0.999).T
    return bool(
        {key: rows[0] for key, rows in last.items()} not in data["observation_space"]
        or not np.allclose(np.tanh(np.arctanh(coarse_turns) * 50 / 3), fine_turns, atol=0.01)
        or (used.any() and np.array_equal(last["time"], original["time"]))  # else a step apart
    )
