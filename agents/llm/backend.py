"""What a back end offers the agent."""

import time
from typing import Any, NamedTuple, Protocol, runtime_checkable

from timed_envs.action import NO_DETAILS, ReplyDetails
from timed_envs.agents.llm.prompts import Prompt
from timed_envs.agents.llm.sampling import Sampling
from timed_envs.hooks import GenerationLimits
from timed_envs.parsing.tool_calls import ToolCall

UNREQUESTED_THINKING_WARNING = "thought without --thinking"

_LATENCY_COUNT = 3  # that of closing the thinking, that of the turn that quits, and a margin
_MARGIN_SECONDS = 0.05
_MIN_MEASURED_TOKENS = 4


class Completion(NamedTuple):
    """A model's reply.

    Attributes:
        text: The reply. Any thinking that is marked in it is removed before it is parsed.
        prompt_tokens: The tokens that the model read, beyond those that it had seen.
        generated_tokens: The tokens that it wrote, its thinking included.
        tool_call: The name and arguments of a native tool call.
        retries: How often the request was repeated.
        has_usage: False if the token counts are unknown.
        details: More about the reply, for the log.
        parse_error: Why no command can be read from it.
        may_be_thinking: It was cut off, and may be thinking that its prompt had opened.
        timed_out: It was abandoned at the `timeout`, and this is what had been generated.
    """

    text: str
    prompt_tokens: int
    generated_tokens: int
    tool_call: ToolCall | None = None
    retries: int = 0
    has_usage: bool = True
    details: ReplyDetails = NO_DETAILS
    parse_error: str | None = None
    may_be_thinking: bool = False
    timed_out: bool = False


class Chat(Protocol):
    """One episode's conversation.

    `send` may take more keyword arguments, and is given those that it has parameters for:

    - `timeout`, the seconds after which it cancels its request and returns. Without this parameter
      it runs in a thread, which is abandoned.
    - `limits`, the wrappers' `GenerationLimits`. Without it, `ThinkingTimeout` is refused.
    - `history_turns`, how many past turns the model sees. Without it, that setting is refused.
    """

    def send(self, text: str, max_tokens: int | None = None) -> Completion:
        """Add a user message and generate the reply, within any `max_tokens` for this one.

        Raises `ContextOverflowError` or `ModelError` when there is none.
        """


@runtime_checkable
class Model(Protocol):
    """A back end, which all episodes share across their threads.

    If it has a method `check_can_close_thinking`, that is called off the clock, before an episode
    under `ThinkingTimeout`, and may raise `UnsupportedError`.
    """

    def chat(self, prompt: Prompt, seed: int) -> Chat:
        """Open a conversation. This is off the clock."""


class ThinkingTimer:
    """Decides when one reply's thinking must be closed, from the rate of its tokens so far."""

    def __init__(self, limits: GenerationLimits) -> None:
        self._limits, self._start = limits, time.perf_counter()

    def is_expired(self, token_count: int, latency: float, decode_time: float) -> bool:
        """Return whether to close it, given the seconds before its first token and since."""
        _, max_count, seconds, reserved_tokens = self._limits
        if max_count is not None and token_count >= max_count:
            return True
        if seconds is None:
            return False
        reserved_seconds = _LATENCY_COUNT * latency + _MARGIN_SECONDS
        if token_count >= _MIN_MEASURED_TOKENS:
            reserved_seconds += reserved_tokens * decode_time / (token_count - 1)
        return time.perf_counter() - self._start + reserved_seconds >= seconds


class HarnessChat(Protocol):
    """One episode's conversation, whose history a harness keeps in Chat Completions' form."""

    def respond(
        self, messages: list[Any], tools: list[Any], max_tokens: int, timeout: float
    ) -> tuple[Completion, dict[str, Any]]:
        """Return the reply to `messages`, and the assistant's message for the harness."""


class HarnessModel(Protocol):
    """A back end that can serve a harness."""

    sampling: Sampling

    def open_harness_chat(self, seed: int) -> HarnessChat:
        """Open a conversation."""
