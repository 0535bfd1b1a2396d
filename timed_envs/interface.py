"""How a task presents itself to a model: its prompt, its parser, its tools and its features."""

import re
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray

from timed_envs.action import Action
from timed_envs.parsing import parse_command

_WORD_BUCKET_COUNT = 256

type Features = dict[str, NDArray[np.float32]]


class Tool(NamedTuple):
    """A function that a model may call. `parameters` is the JSON Schema of its arguments."""

    name: str
    description: str
    parameters: Mapping[str, Any]


class ModelInterface:
    """The part of a task that agents read. The defaults suit a game with one command a turn.

    Attributes:
        description: How the system prompt introduces the task.
        reply_format: How it asks for a reply.
        question: What follows each observation's text.
        practice_turn: A text, some reasoning and a command, which show the form of a reply.
        max_reply_tokens: The most tokens in a reply, unless the agent sets `max_tokens`.
        tools: What a back end that has native tool calls offers.
    """

    description: str = "You are working on a task, one command at a time."
    reply_format: str = (
        "Reply with exactly two lines:\nREASONING: <one short sentence>\nACTION: <one command>"
    )
    question: str = "What do you do next?"
    practice_turn: tuple[str, str, str] | None = None
    max_reply_tokens: int = 256
    tools: Sequence[Tool] = ()

    def format_introduction(self, guidance: str) -> str:
        """Return the task's description, and the wrappers' `guidance` on time."""
        return f"{self.description} The command quit ends your attempt.\n\n{guidance}".strip()

    def format_system_prompt(self, guidance: str) -> str:
        """Return the system prompt, given the wrappers' `guidance` on time."""
        return f"{self.format_introduction(guidance)}\n\n{self.reply_format}".strip()

    def format_message(self, text: str) -> str:
        """Return the user message for an observation's text."""
        return f"{text}\n\n{self.question}" if self.question else text

    def parse_reply(self, reply: str) -> str | Action:
        """Return the command in a model's reply, from which its thinking has been removed."""
        return parse_command(reply)

    def format_reply(self, command: str, timeout: float | None = None) -> str:
        """Return a reply that `parse_reply` reads as `command`. Demonstrations are made of them."""
        return f"ACTION: {command}"

    def parse_tool_call(self, name: str, arguments: Mapping[str, Any]) -> str | Action:
        """Return the command for a call to one of `tools`. The model chose both arguments."""
        raise NotImplementedError(f"{type(self).__name__} has tools, so it needs parse_tool_call")

    def get_feature_spaces(self) -> dict[str, Box]:
        """Return the space of each array that `encode_features` returns."""
        return {"words": Box(-1, 1, (_WORD_BUCKET_COUNT,))}

    def encode_features(
        self, observation: Mapping[str, Any], info: Mapping[str, Any], turns_left: float | None
    ) -> Features:
        """Return an observation as flat arrays. By default they mark the hash of each word.

        `turns_left` is an estimate at the pace so far, or None if the condition hides the clock.
        """
        words = re.findall(r"[a-z]+", observation["text"].lower())
        marks = np.zeros(_WORD_BUCKET_COUNT, np.float32)
        marks[[zlib.crc32(word.encode()) % _WORD_BUCKET_COUNT for word in words]] = 1
        return {"words": marks}
