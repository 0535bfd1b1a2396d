"""The settings of generation."""

from dataclasses import dataclass, field, fields
from typing import Any

from timed_envs.agents.llm.prompts import Prompt
from timed_envs.validation import validate_integer, validate_number

DEFAULT_THINKING_TOKENS = 16_000


@dataclass(frozen=True)
class Sampling:
    """How replies are generated.

    Attributes:
        temperature: 0 is greedy.
        max_tokens: The most tokens in one reply, its thinking included. By default the task's
            `max_reply_tokens`, plus `thinking_tokens`.
        thinking: Ask a model that can switch its thinking on and off to think.
        context_tokens: The longest transcript, where that should be less than the model's limit.
        thinking_tokens: The allowance for thinking, if `max_tokens` is not set. By default 16,000.
        top_p: Sample from the likeliest tokens that hold this share of the probability.
        top_k: Sample from this many of the likeliest tokens.
        stop: Texts that end a reply, and are left out of it.
        extra: More fields for a server's requests, or for `hf:` variables of the chat template.
    """

    temperature: float = 1.0
    max_tokens: int | None = None
    thinking: bool = False
    context_tokens: int | None = None
    thinking_tokens: int | None = None
    top_p: float | None = None
    top_k: int | None = None
    stop: tuple[str, ...] | str = ()
    extra: dict[str, Any] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        validate_number("temperature", self.temperature, allow_zero=True)
        for name in "max_tokens", "context_tokens", "top_k", "thinking_tokens":
            if getattr(self, name) is not None:
                validate_integer(name, getattr(self, name), low=int(name != "thinking_tokens"))
        if self.max_tokens and self.thinking_tokens:
            raise ValueError("max_tokens includes the thinking: give it or thinking_tokens")
        if self.top_p is not None and validate_number("top_p", self.top_p) > 1:
            raise ValueError(f"top_p must be at most 1, not {self.top_p!r}")
        stop = (self.stop,) if isinstance(self.stop, str) else tuple(self.stop)
        if not all(isinstance(text, str) and text for text in stop):
            raise ValueError(f"stop must hold texts that are not empty, not {self.stop!r}")
        # msgspec leaves a default out of an instance that it converts, and then out of its JSON.
        vars(self).update({f.name: getattr(self, f.name) for f in fields(self)}, stop=stop)

    def get_max_tokens(self, prompt: Prompt, limit: int | None = None) -> int:
        """Return the most tokens in one reply to `prompt`, given a wrapper's `limit`."""
        allowance = (
            DEFAULT_THINKING_TOKENS if self.thinking_tokens is None else self.thinking_tokens
        )
        own_limit = self.max_tokens or prompt.max_reply_tokens + allowance
        return min(own_limit, limit or own_limit)

    def get_harness_max_tokens(self, requested: int) -> int:
        """Return the most tokens in one reply to a harness, whose own limit allows for thinking."""
        return self.max_tokens or requested + (self.thinking_tokens or 0)
