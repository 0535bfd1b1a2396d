"""A conversation's messages, each encoded once."""

import json
from typing import Any, Self

import msgspec

from timed_envs.agents.llm.prompts import Prompt, build_messages

type Message = dict[str, Any]

_REASONING_FIELDS = "reasoning_content", "reasoning", "reasoning_details"


class History:
    """The prompt's messages, and then two for each turn."""

    def __init__(self, prompt: Prompt) -> None:
        self._messages: list[Message] = [*build_messages(prompt)]
        self._prompt_length = len(self._messages)
        self._encoded: list[msgspec.Raw] = []
        self._refused: frozenset[str] = frozenset()

    @classmethod
    def from_messages(cls, messages: list[Message]) -> Self:
        """Return a history that someone else has kept, which opens with a system message."""
        history = cls(Prompt(""))
        history._messages = messages
        return history

    def add_observation(self, text: str) -> None:
        """Add a user message, or the result of the last tool call."""
        role = {"role": "user"}
        if calls := self._messages[-1].get("tool_calls"):
            role = {"role": "tool", "tool_call_id": calls[0]["id"]}
        self._messages.append(role | {"content": text})

    def add_reply(self, message: Message) -> None:
        """Add the model's reply."""
        self._messages.append({"role": "assistant", **message})

    def keep_last_turns(self, count: int) -> bool:
        """Drop the turns before the last `count`, and return whether there were any."""
        start, end = self._prompt_length, len(self._messages) - 1 - 2 * count
        if end <= start:
            return False
        # A tool's result cannot stand without its call.
        self._messages[start : end + 1] = [
            {"role": "user", "content": self._messages[end]["content"]}
        ]
        del self._encoded[start - 1 :]
        return True

    def encode(self, refused: frozenset[str]) -> list[msgspec.Raw]:
        """Return the messages, without what the server has refused."""
        if refused != self._refused:
            self._refused, self._encoded = refused, []
        has_system = "system" not in refused
        for index in range(len(self._encoded) + (not has_system), len(self._messages)):
            message = self._messages[index]
            if "reasoning" in refused:
                message = {k: v for k, v in message.items() if k not in _REASONING_FIELDS}
            if index == 1 and not has_system:
                system = self._messages[0]["content"]
                message = message | {"content": f"{system}\n\n{message['content']}"}
            self._encoded.append(msgspec.Raw(json.dumps(message)))  # which escapes any surrogate
        return self._encoded
