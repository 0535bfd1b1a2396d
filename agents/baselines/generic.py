"""The agent that plays any env."""

from copy import deepcopy
from random import Random

from timed_envs.action import ActionLike
from timed_envs.agents.base import Agent
from timed_envs.agents.interruption import returns_by_cutoff
from timed_envs.env import Info, Observation
from timed_envs.validation import validate_probability
from timed_envs.wrappers.base import AnyEnv


class RandomAgent(Agent):
    """Samples the env's action space. On each turn it quits with `quit_probability`."""

    def __init__(self, quit_probability: float = 0.0) -> None:
        self._quit_probability = validate_probability("quit_probability", quit_probability)

    def prepare(self, env: AnyEnv, seed: int) -> None:
        self._space = deepcopy(env.action_space)
        self._space.seed(seed)
        self._rng = Random(seed)

    @returns_by_cutoff
    def act(self, observation: Observation, info: Info) -> ActionLike:
        if self._rng.random() < self._quit_probability:
            return "quit"
        action: ActionLike = self._space.sample()
        return action
