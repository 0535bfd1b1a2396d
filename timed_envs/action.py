"""What an agent passes to `step`, and what a task replies."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from timed_envs.validation import validate_choice, validate_integer, validate_number

Outcome = Literal["new", "revisit", "unchanged", "rejected", "clock", "refused", "quit"]
EndReason = Literal[
    "quit",
    "victory",
    "game_over",
    "cutoff",
    "max_turns",
    "env_error",
    "context_overflow",
    "llm_error",
    "agent_error",
]


class EnvError(OSError):
    """A task failed in `begin` or `finish`. The episode ends as `env_error`."""


class Reply(NamedTuple):
    """A task's reply to a command.

    Attributes:
        text: What the agent is shown. It does not mention time.
        state: A hashable summary of what the agent's own actions have done so far, from which the
            turn's outcome follows. `None` means the same as before.
        rejected: The command was not understood or not allowed, and the task made no move.
        end: `victory`, `game_over` or `env_error`, if the task is over.
        discovery: Whether a `new` state is more than another arrangement of things already done.
        location: Where the agent is, in a task that has locations.
        changes: The things that this turn changed. Without a discovery or a gain, a turn that only
            changes the same things again, or enters the same location again, is filler.
        agent_fault: The command caused the `env_error`, so the episode counts against the agent.
    """

    text: str
    state: Hashable = None
    rejected: bool = False
    end: EndReason | None = None
    discovery: bool = True
    location: Hashable = None
    changes: Collection[Hashable] = ()
    agent_fault: bool = False


class ReplyDetails(msgspec.Struct, kw_only=True, frozen=True, gc=False):
    """What a back end knows of a model's reply, for the log. Its times are real seconds.

    A stored `Turn` has these fields too, so they are part of the log's format.

    Attributes:
        reasoning: The model's thinking, which is never played.
        reasoning_tokens: How many of the generated tokens were thinking.
        billed_prompt_tokens: The tokens of the whole transcript, as a provider bills them.
        cached_tokens: How many of those came from a cache.
        cut_off: The reply was stopped before its end, by a limit or a content filter.
        inserted_text: What was inserted into the reply to close its thinking.
        time_to_first_token: From the start of the request that succeeded.
        decode_time: From the first token to the last.
        retry_time: The time of the requests that failed, and of the waits after them.
        queue_time: The time lost to this process's other episodes, which counts as our `delay`.
        warnings: Where the request or the reply differed from the settings.
    """

    reasoning: str | None = None
    reasoning_tokens: int = 0
    billed_prompt_tokens: int = 0
    cached_tokens: int = 0
    cut_off: bool = False
    inserted_text: str | None = None
    time_to_first_token: float = 0.0
    decode_time: float = 0.0
    retry_time: float = 0.0
    queue_time: float = 0.0
    warnings: tuple[str, ...] = ()


NO_DETAILS = ReplyDetails()


class Action(NamedTuple):
    """A command, and what it cost to produce.

    Attributes:
        command: What the agent typed.
        timeout: The most seconds that the command may run, in tasks whose commands take time.
        prompt_tokens: The tokens that the model read for this turn, beyond those it had seen.
        generated_tokens: The tokens that it wrote, its thinking included.
        raw: The model's reply, for the log.
        retries: How often the request for it was repeated, for the log.
        value: The action itself, for an env whose actions are not text.
        parse_error: Why the reply has no command. The agent is shown this, and nothing is run.
        details: More about the reply, for the log.
    """

    command: str
    timeout: float | None = None
    prompt_tokens: int = 0
    generated_tokens: int = 0
    raw: str | None = None
    retries: int = 0
    value: Any = None
    parse_error: str | None = None
    details: ReplyDetails = NO_DETAILS


ActionLike = str | Action | Mapping[str, Any] | float | Sequence[Any] | np.generic | NDArray[Any]


def convert_action(action: ActionLike, takes_values: bool = False) -> Action:
    """Return a command string, a dict of fields, or an env's own numbers, as a valid `Action`.

    Numbers are refused unless `takes_values`.
    """
    if isinstance(action, str):
        return Action(action)
    if isinstance(action, Action):
        return _validate_action(action, takes_values)
    if isinstance(action, Mapping):
        for field in action:
            validate_choice("action field", field, Action._fields)
        return _validate_action(Action(**action), takes_values)
    if takes_values and isinstance(action, np.generic | np.ndarray):
        return Action(str(action.tolist()), value=action)
    if takes_values and isinstance(action, int | float | list | tuple):
        return Action(str(action), value=action)
    raise TypeError(f"An action is a str, an Action or a dict of its fields, not {action!r}")


def _validate_action(action: Action, takes_values: bool) -> Action:
    if not isinstance(action.command, str):
        raise TypeError(f"command must be a str, not {action.command!r}")
    if action.value is not None and not takes_values:
        raise TypeError(f"This env takes only text, not the value {action.value!r}")
    for name in "raw", "parse_error":
        if not isinstance(text := getattr(action, name), str | None):
            raise TypeError(f"{name} must be a str, not {text!r}")
    if not isinstance(action.details, ReplyDetails):
        raise TypeError(f"details must be a ReplyDetails, not {action.details!r}")
    if action.timeout is not None:
        validate_number("timeout", action.timeout)
    for name in "prompt_tokens", "generated_tokens", "retries":
        if (count := getattr(action, name)) != 0:
            validate_integer(name, count)
    return action
