"""A harness's conversation as a timed env, so that the ordinary wrappers write its clock lines."""

import sys
from random import Random
from typing import Any, NamedTuple

from timed_envs.action import Action, Reply
from timed_envs.clock import RealClock, Stopwatch
from timed_envs.env import TimedEnv
from timed_envs.hooks import BoundHooks, iter_wrappers
from timed_envs.wrappers.base import AnyEnv

_START, _END = "\ue000", "\ue001"  # private-use characters, which delimit the harness's own text


class AddedText(NamedTuple):
    """What the wrappers put around a text."""

    before: str
    after: str


class _GivenTimes(Stopwatch):
    """Reports when the last reply ended and the next request arrived, which are both past."""

    def __init__(self) -> None:
        super().__init__(RealClock(), Random(0))
        self.reply_end = self.arrival = 0.0

    def charge_action(self, action: Action) -> float:
        return self.reply_end

    def charge_command(self, seconds: float) -> float:
        return self.arrival


class ConversationTask(TimedEnv):
    """A turn is a model's reply and whatever the harness then does, up to its next request."""

    def __init__(self, budget: float) -> None:
        super().__init__(budget, max_turns=sys.maxsize)
        self._times, self._next_text = _GivenTimes(), ""

    def begin(self, options: dict[str, Any]) -> Reply:
        return Reply(self._next_text)

    def play(self, command: str) -> Reply:
        return Reply(self._next_text, state=self.turns)

    def split_quit(self, command: str) -> tuple[str, bool]:
        return command, False

    def add_opening(self, env: AnyEnv, text: str, seed: int) -> AddedText:
        """Start the episode through `env`, a stack of wrappers around this task."""
        self._next_text = f"{_START}{text}{_END}"
        observation, _ = env.reset(seed=seed)
        self._stopwatch = self._times
        return self._find_added_text(observation["text"])

    def add_turn(
        self, env: AnyEnv, action: Action, text: str, reply_end: float, arrival: float
    ) -> AddedText:
        """Step `env` with a reply, the harness's next `text`, and the times of both."""
        self._next_text = f"{_START}{text}{_END}"
        self._times.arrival = max(arrival, self.elapsed)
        self._times.reply_end = min(max(reply_end, self.elapsed), self._times.arrival)
        return self._find_added_text(env.step(action)[0]["text"])

    def _find_added_text(self, shown_text: str) -> AddedText:
        before, found, after = shown_text.partition(self._next_text)
        if not found:
            raise ValueError("a wrapper changed the harness's text, and it may only add to it")
        return AddedText(before, after)


def validate_stack(env: AnyEnv) -> None:
    """Raise `ValueError` if a wrapper needs what the harness itself controls."""
    hooks = BoundHooks(list(iter_wrappers(env)))
    for subject, methods in (
        ("commands", hooks.before_command),
        ("generation", hooks.generation_limits),
    ):
        for method in methods:
            name = type(method.__self__).__name__
            raise ValueError(f"{name} acts on {subject}, which the proxy leaves to the harness")
