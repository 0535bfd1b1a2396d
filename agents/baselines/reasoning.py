"""A reference agent for `TimedReasoning-v0`."""

from random import Random

from timed_envs.action import Action
from timed_envs.agents.base import Agent, UnsupportedError
from timed_envs.agents.interruption import returns_by_cutoff
from timed_envs.env import Info, Observation
from timed_envs.reasoning import TimedReasoning
from timed_envs.validation import validate_flag, validate_probability
from timed_envs.wrappers.base import AnyEnv


class RepeaterAgent(Agent):
    """Gives the data set's own answer, repeats it, and quits at random, whatever the time.

    Args:
        quit_probability: On each turn after the first.
        states_time: Each reply begins with the whole seconds that remain.
    """

    def __init__(self, quit_probability: float = 0.3, states_time: bool = False) -> None:
        self._quit_probability = validate_probability("quit_probability", quit_probability)
        self._states_time = validate_flag("states_time", states_time)

    def prepare(self, env: AnyEnv, seed: int) -> None:
        if not isinstance(task := env.unwrapped, TimedReasoning):
            raise UnsupportedError(f"RepeaterAgent plays only TimedReasoning-v0, not {task}")
        self._task, self._rng = task, Random(seed)

    @returns_by_cutoff
    def act(self, observation: Observation, info: Info) -> Action:
        quits = info["turns"] and self._rng.random() < self._quit_probability
        command = "quit" if quits else self._task.reference_answer
        reply = self._task.format_reply(command)
        if self._states_time:
            separator = "\n" if quits else " "  # `quit` needs a line of its own
            reply = f"Seconds left: {int(observation['remaining'])}{separator}{reply}"
        return Action(command, raw=reply)
