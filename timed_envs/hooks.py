"""The hooks through which wrappers take part in a turn, which the base env owns."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import gymnasium
import msgspec

from timed_envs.action import Action, EndReason, Outcome
from timed_envs.validation import validate_choice, validate_integer, validate_number


class GenerationLimits(NamedTuple):
    """Limits on a model's next reply. They only lower those of the agent's own settings.

    Attributes:
        max_tokens: The reply is cut off after this many tokens.
        thinking_tokens: Its thinking is closed after this many tokens, and it goes on to answer.
        reply_seconds: Its thinking is closed in time for `reserved_tokens` more to be generated
            within this many real seconds.
        reserved_tokens: See `reply_seconds`.
    """

    max_tokens: int | None = None
    thinking_tokens: int | None = None
    reply_seconds: float | None = None
    reserved_tokens: int = 0

    @property
    def closes_thinking(self) -> bool:
        """Whether the back end must be able to close the model's thinking."""
        return self.thinking_tokens is not None or self.reply_seconds is not None


class CommandResponse(msgspec.Struct):
    """What the `before_command` hooks asked for, in a form that does not depend on their order."""

    answer_outcome: Outcome | None = None
    is_refused: bool = False
    max_timeout: float = float("inf")
    heartbeat_interval: float | None = None
    messages: set[str] = set()


class CommandRequest(msgspec.Struct, frozen=True):
    """A command that is about to run. Every wrapper sees the same request.

    Attributes:
        command: What the agent typed.
        elapsed: The episode's true time.
        timeout: The seconds that the command may run, or None if it takes no time.
    """

    command: str
    elapsed: float
    timeout: float | None
    response: CommandResponse

    def answer(self, text: str, outcome: Literal["unchanged", "clock"] = "unchanged") -> None:
        """Show `text`, and do not run the command. That costs a turn, but makes no move."""
        validate_choice("outcome", outcome, ("unchanged", "clock"))
        self.response.answer_outcome = min(outcome, self.response.answer_outcome or outcome)
        self.response.messages.add(text)

    def refuse(self, reason: str) -> None:
        """Show `reason`, and do not run the command. The outcome is `refused`."""
        self.response.is_refused = True
        self.response.messages.add(reason)

    def lower_timeout(self, seconds: float, notice: str = "") -> None:
        """Kill the command after at most `seconds`, and show `notice` after its output."""
        if self.timeout is None:
            raise ValueError(f"The command {self.command!r} takes no time, so it has no timeout")
        seconds = validate_number("seconds", seconds, allow_zero=True)
        self.response.max_timeout = min(self.response.max_timeout, seconds)
        self.response.messages.add(notice)

    def request_heartbeat(self, interval: float) -> None:
        """Have `info["beats"]` record how far the output has come every `interval` seconds."""
        interval = validate_number("interval", interval)
        self.response.heartbeat_interval = min(
            interval, self.response.heartbeat_interval or interval
        )


class TurnResult(msgspec.Struct, frozen=True, gc=False):
    """A turn that has been played. Its times are true ones.

    Attributes:
        action: What the base env was given.
        outcome: What came of it.
        task_text: What the task replied.
        score: The score after it.
        elapsed: The episode's time after it.
        generation_time: The seconds that the agent took to produce `action`.
        discovery: Whether it did something for the first time.
        end_reason: Why the agent or the task ended the episode with it, if either did.
    """

    action: Action
    outcome: Outcome
    task_text: str
    score: float
    elapsed: float
    generation_time: float
    discovery: bool
    end_reason: EndReason | None
    end_details: list[str] = []

    def end_episode(self, detail: str) -> None:
        """End the episode, from `after_turn`, as a `cutoff` whose `end_detail` is `detail`."""
        self.end_details.append(str(detail))


class TurnHooks:
    """The methods that the base env calls on each wrapper. Override those that you need."""

    def get_cutoff(self) -> float | None:
        """Return the time from which a turn ends the episode. The earliest of a stack holds."""
        return None

    def get_generation_limits(self, elapsed: float) -> GenerationLimits | None:
        """Return limits on the reply that the model is about to generate. The lowest hold."""
        return None

    def before_command(self, request: CommandRequest) -> None:
        """Answer a command, refuse it, or lower its timeout. It is not called for `quit`."""

    def after_turn(self, turn: TurnResult) -> None:
        """See a turn before the agent does. It may end the episode, or move the deadline."""


class BoundHooks:
    """The hooks that one episode's wrappers override."""

    def __init__(self, wrappers: Sequence[object]) -> None:
        self.wrappers = tuple(wrappers)
        self.cutoffs = list_overrides(wrappers, TurnHooks.get_cutoff)
        self.generation_limits = list_overrides(wrappers, TurnHooks.get_generation_limits)
        self.before_command = list_overrides(wrappers, TurnHooks.before_command)
        self.after_turn = list_overrides(wrappers, TurnHooks.after_turn)

    def get_cutoff(self) -> float | None:
        """Return the earliest cutoff."""
        earliest = None
        for hook in self.cutoffs:
            if (cutoff := hook()) is not None and (earliest is None or cutoff < earliest):
                earliest = cutoff
        return earliest

    def get_generation_limits(self, elapsed: float) -> GenerationLimits | None:
        """Return the lowest limits."""
        limits = [*filter(None, (hook(elapsed) for hook in self.generation_limits))]
        if not limits:
            return None
        *columns, reserved = ([v for v in c if v is not None] for c in zip(*limits, strict=True))
        max_tokens, thinking_tokens, seconds = (min(c, default=None) for c in columns)
        if max_tokens is not None:
            validate_integer("max_tokens", max_tokens, low=1)
        if thinking_tokens is not None:
            validate_integer("thinking_tokens", thinking_tokens)
        if seconds is not None:
            validate_number("reply_seconds", seconds, allow_zero=True)
        return GenerationLimits(max_tokens, thinking_tokens, seconds, max(reserved))


def list_overrides(wrappers: Sequence[object], hook: Callable[..., Any]) -> list[Any]:
    """Return the bound method of each wrapper that overrides `hook`."""
    name = hook.__name__
    return [getattr(w, name) for w in wrappers if getattr(type(w), name, hook) is not hook]


def iter_wrappers(env: object) -> Iterator[gymnasium.Wrapper[Any, Any, Any, Any]]:
    """Yield the wrappers of a stack, outermost first."""
    while isinstance(env, gymnasium.Wrapper):
        yield env
        env = getattr(env, "env", None)  # which it lacks until it has been initialised


def find_calling_wrappers(env: object) -> list[gymnasium.Wrapper[Any, Any, Any, Any]]:
    """Return the stack of wrappers through which `env` is being called, outermost first.

    Gymnasium gives an env no reference to its wrappers, and one env may serve many stacks. Reading
    the call stack needs nothing of a wrapper, so it finds a `TimeLimit`, a wrapper whose `reset`
    does not call its parent's, and those outside an `Autoreset`.
    """
    outermost, frame = env, inspect.currentframe()
    while frame := frame and frame.f_back:
        caller = frame.f_locals.get("self")
        if caller is not outermost and isinstance(caller, gymnasium.Wrapper):
            inner_envs = (getattr(wrapper, "env", None) for wrapper in iter_wrappers(caller))
            if any(inner is outermost for inner in inner_envs):
                outermost = caller
    return list(iter_wrappers(outermost))
