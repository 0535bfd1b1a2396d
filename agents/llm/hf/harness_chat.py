"""A harness's conversation with an `hf:` model, kept as the token ids that were sampled."""

import json
from dataclasses import dataclass, field
from random import Random
from typing import TYPE_CHECKING, Any

from jinja2 import TemplateError

from timed_envs.agents.base import ContextOverflowError, UnsupportedError
from timed_envs.agents.llm.backend import Completion
from timed_envs.agents.llm.hf.cache import Context
from timed_envs.agents.llm.hf.reply import ReplyGenerator
from timed_envs.parsing.tool_calls import parse_arguments, split_tool_calls

if TYPE_CHECKING:
    from timed_envs.agents.llm.hf.model import HFModel

type Message = dict[str, Any]

_REPLY_PLACEHOLDER = "\ue002reply\ue002"


@dataclass
class TokenSequence:
    """One context's ids, and by position the log-probability of each that was sampled."""

    context: Context
    logprobs: dict[int, float] = field(default_factory=dict)


class HarnessTokenChat:
    """While a harness only appends to its history, this only appends ids.

    Attributes:
        sequences: A request whose earlier messages or tools have changed starts a new one.
        messages: The last request's, and then its reply.
    """

    def __init__(self, model: HFModel, seed: int) -> None:
        self._model, self._rng = model, Random(seed)
        self.sequences: list[TokenSequence] = []
        self.messages: list[Message] = []
        self._tools: list[Message] = []
        self._call_count = self._reply_start = 0

    def respond(
        self, messages: list[Message], tools: list[Message], max_tokens: int, timeout: float
    ) -> tuple[Completion, Message]:
        """Return the reply to `messages`, and the assistant's message for the harness."""
        model, reply = self._model, ReplyGenerator(self._model, self._rng, None, timeout)
        seen_count = self._add_messages(messages, tools)
        sequence = self.sequences[-1]
        self._reply_start = start = len(sequence.context.ids)
        if (remaining_count := self._count_free_tokens()) <= 0:
            raise ContextOverflowError(f"The transcript has reached its limit at {start} tokens")
        max_tokens = min(model.sampling.get_harness_max_tokens(max_tokens), remaining_count)
        reply.generate(sequence.context, max_tokens, max_tokens)
        sequence.logprobs |= reply.logprobs
        completion = reply.build_completion(start - seen_count, start, seen_count)
        text, calls = split_tool_calls(model.format.restore_markup(sequence.context.ids[start:]))
        message: Message = {"role": "assistant", "content": text if calls else completion.text}
        message["tool_calls"] = [self._build_call(*call) for call in calls]
        if completion.details.reasoning:
            message["reasoning_content"] = completion.details.reasoning
        self.messages, self._tools = [*messages, message], tools
        return completion._replace(text=message["content"]), message

    def _count_free_tokens(self) -> int:
        """Return how many more fit the context, and the limit on all that follows the prompt."""
        model, lengths = self._model, [len(sequence.context.ids) for sequence in self.sequences]
        count = model.context_tokens - lengths[-1]
        if model.completion_tokens:
            prompt_length = min(self.sequences[0].logprobs, default=lengths[0])
            count = min(count, model.completion_tokens + prompt_length - sum(lengths))
        return count

    def _add_messages(self, messages: list[Message], tools: list[Message]) -> int:
        """Extend the last sequence or start one, and return how many of its ids are not new."""
        chat_format, count = self._model.format, len(self.messages)
        if count and tools == self._tools and _is_continuation(self.messages, messages):
            placeholder = {"role": "assistant", "content": _REPLY_PLACEHOLDER}
            text = self._render([*messages[: count - 1], placeholder, *messages[count:]], tools)
            ids = self.sequences[-1].context.ids
            seen_count, rest = len(ids), text.rpartition(_REPLY_PLACEHOLDER)[2]
            ids += chat_format.encode_after_reply(rest, ids[self._reply_start :])
            return seen_count
        probe = self._render([{"role": "user", "content": "?"}], tools)
        if tools[0]["function"]["name"] not in probe:
            raise UnsupportedError("A harness needs a model whose chat template takes tools")
        ids = chat_format.encode_rendered(self._render(messages, tools))
        if self.sequences:
            self.sequences[-1].context = Context(self.sequences[-1].context.ids)  # frees its cache
            context = Context(ids)
        else:  # other episodes share this prompt
            context = self._model.sampler.open_context(ids[:-1])
            context.ids.append(ids[-1])
        self.sequences.append(TokenSequence(context))
        return 0

    def _render(self, messages: list[Message], tools: list[Message]) -> str:
        try:
            return self._model.format.render([*map(_normalise, messages)], tools)
        except TemplateError as error:
            message = f"The chat template refuses a harness's messages: {error}"
            raise UnsupportedError(message) from error

    def _build_call(self, name: str, arguments: dict[str, Any]) -> Message:
        self._call_count += 1
        function = {"name": name, "arguments": json.dumps(arguments)}
        return {"id": f"call{self._call_count:05}", "type": "function", "function": function}


def _is_continuation(known: list[Message], messages: list[Message]) -> bool:
    """Return whether `messages` only append inputs to `known`, which ends with our reply."""
    *earlier, reply = known
    if len(messages) <= len(known) or messages[: len(earlier)] != earlier:
        return False
    echo = messages[len(earlier)]
    is_same_reply = echo.get("role") == "assistant" and _summarise_reply(echo) == _summarise_reply(
        reply
    )
    return is_same_reply and all(m.get("role") != "assistant" for m in messages[len(known) :])


def _summarise_reply(message: Message) -> object:
    """Return what a harness leaves equal when it only reformats a reply."""
    normalised = _normalise(message)
    calls = [call["function"] for call in normalised.get("tool_calls", ())]
    return normalised["content"].strip(), calls


def _normalise(message: Message) -> Message:
    """Return `message` as chat templates take it: plain text, and arguments that are objects."""
    content = message.get("content") or ""
    if isinstance(content, list):
        content = "\n".join(part.get("text", "") for part in content)
    calls = [
        call
        | {
            "function": call["function"]
            | {"arguments": parse_arguments(call["function"]["arguments"])}
        }
        for call in message.get("tool_calls") or ()
    ]
    fields = {name: value for name, value in message.items() if name != "tool_calls"}
    return fields | {"content": content} | ({"tool_calls": calls} if calls else {})
