"""Closing a reasoning model's thinking in time for it to answer."""

from random import Random

from timed_envs.action import Action
from timed_envs.clock import Clock, RealClock
from timed_envs.hooks import GenerationLimits
from timed_envs.validation import validate_integer
from timed_envs.wrappers.base import AnyEnv, TimedWrapper

_FIRST_PROMPT_TOKENS = 1024  # an estimate, for the turn before any has been counted
_CLOCK_SAMPLE_COUNT = 20
_RECENT_TURN_COUNT = 32


class ThinkingTimeout(TimedWrapper):
    """Close a model's thinking while there is still time for two answers: this one, and `quit`.

    On the real clock the back end measures its token rate as it generates. On any other, the time
    is converted to tokens at what the clock charges for them.

    Args:
        env: A timed env.
        answer_tokens: The length of an answer, until the model has written a longer one.
    """

    role = "limit on thinking"

    def __init__(self, env: AnyEnv, answer_tokens: int = 64) -> None:
        super().__init__(env, answer_tokens=answer_tokens)
        self.answer_tokens = validate_integer("answer_tokens", answer_tokens, low=1)

    def get_generation_limits(self, elapsed: float) -> GenerationLimits | None:
        actions = [turn.action for turn in self.task.history[-_RECENT_TURN_COUNT:]]
        lengths = (a.generated_tokens - a.details.reasoning_tokens for a in actions)
        reserved_tokens = 2 * max([self.answer_tokens, *lengths])
        seconds, clock = max(self.task.budget - elapsed, 0), self.task.clock
        if isinstance(clock, RealClock):
            return GenerationLimits(reply_seconds=seconds, reserved_tokens=reserved_tokens)
        prompt_tokens = max((a.prompt_tokens for a in actions), default=_FIRST_PROMPT_TOKENS)
        turn_cost, longer_turn_cost = (
            _compute_worst_cost(clock, Action("", None, prompt_tokens, count), elapsed)
            for count in (0, reserved_tokens)
        )
        if (token_cost := (longer_turn_cost - turn_cost) / reserved_tokens) <= 0:
            return None  # thinking takes no time
        token_count = int((seconds - 2 * turn_cost) / token_cost) - reserved_tokens
        return GenerationLimits(thinking_tokens=max(token_count, 0))


def _compute_worst_cost(clock: Clock, action: Action, elapsed: float) -> float:
    return max(clock.start(Random(seed))(action, elapsed) for seed in range(_CLOCK_SAMPLE_COUNT))
