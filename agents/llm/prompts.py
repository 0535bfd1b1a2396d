"""What a language model is told around the env's text. It follows from the task and wrappers."""

from collections.abc import Sequence
from typing import NamedTuple

from timed_envs.interface import ModelInterface, Tool
from timed_envs.parsing.thinking import THINK_TAGS
from timed_envs.records import Episode
from timed_envs.wrappers.base import AnyEnv, get_base_env, iter_timed_wrappers

type Exchange = tuple[str, str]
"""A user's message and the reply."""


class Prompt(NamedTuple):
    """What a conversation is opened with.

    Attributes:
        system: The system prompt.
        examples: The exchanges that come before an episode's first text.
        tools: What a back end that has native tool calls offers.
        max_reply_tokens: The most tokens in a reply, unless the agent sets `max_tokens`.
    """

    system: str
    examples: tuple[Exchange, ...] = ()
    tools: Sequence[Tool] = ()
    max_reply_tokens: int = ModelInterface.max_reply_tokens


def collect_guidance(env: AnyEnv) -> str:
    """Return the wrappers' guidance. Neither the budget nor their order changes it."""
    texts = (wrapper.guidance for wrapper in iter_timed_wrappers(env) if wrapper.guidance)
    return " ".join(sorted(texts, reverse=True))


def build_prompt(env: AnyEnv) -> Prompt:
    """Return the prompt that introduces the task, the condition and the form of a reply."""
    task = get_base_env(env)
    examples: tuple[Exchange, ...] = ()
    if task.practice_turn is not None:
        text, reasoning, command = task.practice_turn
        reply = f"REASONING: {reasoning}\n{task.format_reply(command)}"
        examples = ((task.format_message(f"A practice turn: {text}"), reply),)
    system = task.format_system_prompt(collect_guidance(env))
    return Prompt(system, examples, task.tools, task.max_reply_tokens)


def list_exchanges(episode: Episode, task: ModelInterface) -> list[Exchange]:
    """Return each message of an episode as a model is sent it, with the reply and its thinking."""
    texts = [episode.opening, *(turn.text for turn in episode.turns)]
    replies = (
        task.format_reply(turn.action, turn.timeout)
        if turn.raw is None
        else add_thinking(turn.raw, turn.reasoning)
        for turn in episode.turns
    )
    return list(zip(map(task.format_message, texts), replies, strict=False))


def add_thinking(reply: str, thinking: str | None) -> str:
    """Return `reply` after any `thinking`, which is in `<think>` tags."""
    return f"{THINK_TAGS.opener}\n{thinking}\n{THINK_TAGS.closer}\n\n{reply}" if thinking else reply


def build_messages(prompt: Prompt, exchanges: Sequence[Exchange] = ()) -> list[dict[str, str]]:
    """Return a prompt and the exchanges after it as chat messages."""
    messages = [{"role": "system", "content": prompt.system}]
    for text, reply in (*prompt.examples, *exchanges):
        messages += {"role": "user", "content": text}, {"role": "assistant", "content": reply}
    return messages
