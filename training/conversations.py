"""Demonstrations as a plain SFT data set: JSON Lines, each with its chat `messages`."""

import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from timed_envs.agents.llm.prompts import Exchange, Prompt, add_thinking, build_messages
from timed_envs.jsonl import iter_numbered_lines


class Conversation(NamedTuple):
    """A prompt, and the exchanges whose replies a model should learn."""

    prompt: Prompt
    exchanges: list[Exchange]


class _Message(msgspec.Struct):
    role: Literal["system", "user", "assistant"]
    content: str
    reasoning_content: str | None = None
    thinking: str | None = None
    tool_calls: list[object] | None = None


class _Line(msgspec.Struct):
    messages: list[_Message]


def write_conversations(path: Path, conversations: Iterable[Conversation]) -> int:
    """Write a new file, and return how many lines it has."""
    lines = [json.dumps({"messages": build_messages(*c)}) + "\n" for c in conversations]
    if not lines:
        raise ValueError(f"No episode qualifies, so {path} was not written")
    with path.open("x") as file:
        file.writelines(lines)
    return len(lines)


def read_conversations(path: Path, prompts: Sequence[Prompt]) -> Iterator[Conversation]:
    """Read a file. A conversation that opens with one of `prompts` has its examples recognised."""
    for number, line in iter_numbered_lines(path):
        try:
            yield _parse_conversation(msgspec.convert(json.loads(line), _Line), prompts)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{path}, line {number}, is not a conversation: {error}") from None


def _parse_conversation(line: _Line, prompts: Sequence[Prompt]) -> Conversation:
    messages = line.messages
    system = messages.pop(0).content if messages and messages[0].role == "system" else ""
    roles = [message.role for message in messages]
    if not roles or roles != ["user", "assistant"] * (len(roles) // 2):
        raise ValueError("user and assistant must alternate, from user to assistant")
    if any(message.tool_calls for message in messages):
        raise ValueError("it has tool_calls, and a reply must be text")
    exchanges = [
        (user.content, add_thinking(reply.content, reply.reasoning_content or reply.thinking))
        for user, reply in zip(messages[::2], messages[1::2], strict=True)
    ]
    for prompt in prompts:
        count = len(prompt.examples)
        if (system, tuple(exchanges[:count])) == (prompt.system, prompt.examples):
            return Conversation(prompt, exchanges[count:])
    return Conversation(Prompt(system), exchanges)
