"""Assembling a reply from a stream's events, or from one JSON body."""

import json
import time
from collections.abc import Callable
from typing import Any

import msgspec

from timed_envs.agents.llm.openai.errors import ServerError

_REASONING_FIELDS = "reasoning_content", "reasoning"  # vLLM sends both, with the same text
_CUT_OFF_REASONS = "length", "model_length", "max_tokens", "content_filter"


class _TokenDetails(msgspec.Struct):
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None


class _Usage(msgspec.Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    prompt_tokens_details: _TokenDetails | None = None
    completion_tokens_details: _TokenDetails | None = None
    reasoning_tokens: int | None = None  # SGLang
    prompt_cache_hit_tokens: int | None = None  # DeepSeek
    num_cached_tokens: int | None = None  # Mistral


class _Timings(msgspec.Struct):  # llama.cpp
    cache_n: int | None = None


class _Function(msgspec.Struct):
    name: str | None = None
    arguments: str | dict[str, Any] | None = None


class _ToolCall(msgspec.Struct):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None
    extra_content: Any = None  # Gemini's thought signature


class _Part(msgspec.Struct):  # Mistral's content is a list of these
    text: str | None = None
    thinking: str | list[_Part] | None = None


class _Message(msgspec.Struct):
    content: str | list[_Part] | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    reasoning_details: list[dict[str, Any]] | None = None  # OpenRouter
    tool_calls: list[_ToolCall] | None = None


class _Choice(msgspec.Struct):
    delta: _Message | None = None
    message: _Message | None = None
    finish_reason: str | None = None
    error: Any = None


class _Event(msgspec.Struct):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    timings: _Timings | None = None
    error: Any = None


_decoder = msgspec.json.Decoder(_Event)


class NativeCall(msgspec.Struct):
    """A tool call, whose `arguments` may be incomplete."""

    id: str = ""
    name: str = ""
    arguments: str = ""
    extra_content: Any = None


class Response(msgspec.Struct):
    """One request's reply so far. Its times are from `time.perf_counter`.

    Attributes:
        calls: Its tool calls.
        ids: Those of the reply and its parts, where a later request may refer to them.
        is_last_event: The stream has said that it is complete.
        reasoning_field: The field in which the reasoning came, and in which it is sent back.
        is_finished: It was read to its end, and neither stopped nor abandoned.
        event_count: The events that held text. Most servers send one for each token.
        reasoning_event_count: How many of those held reasoning.
    """

    start_time: float = msgspec.field(default_factory=time.perf_counter)
    first_token_time: float = 0.0
    last_token_time: float = 0.0
    content: str = ""
    reasoning: str = ""
    reasoning_field: str | None = None
    reasoning_details: list[dict[str, Any]] = []
    calls: list[NativeCall] = []
    ids: list[str] = []
    finish_reason: str | None = None
    is_finished: bool = False
    is_last_event: bool = False
    has_choice: bool = False
    event_count: int = 0
    reasoning_event_count: int = 0
    prompt_tokens: int = 0
    generated_tokens: int = 0
    reasoning_tokens: int = 0
    cached_tokens: int = 0
    _calls_by_index: dict[int | None, NativeCall] = {}

    @property
    def call(self) -> NativeCall | None:
        """The first tool call, which is all that our own agent plays."""
        return self.calls[0] if self.calls else None

    @property
    def is_cut_off(self) -> bool:
        """Whether the server stopped the reply before its end."""
        return (self.finish_reason or "").lower() in _CUT_OFF_REASONS

    def add_event(self, data: bytes) -> None:
        """Add an event of a stream, or a whole body. Raise `ServerError` if it holds an error."""
        event = _decode_event(data)
        if event.error:
            raise ServerError.from_object(event.error)
        if event.choices:  # Azure's first event has none, and nor has one that reports usage
            choice, self.has_choice = event.choices[0], True
            if choice.error or choice.finish_reason in ("error", "abort"):
                raise ServerError.from_object(choice.error or "The server aborted the reply")
            self.finish_reason = choice.finish_reason or self.finish_reason
            if message := choice.delta or choice.message:
                self._add_message(message)
        if event.usage:
            self._set_usage(event.usage)
        if event.timings:
            self.cached_tokens = self.cached_tokens or event.timings.cache_n or 0

    def add_text(self, content: str = "", reasoning: str = "") -> None:
        """Add the text of an event that held tokens."""
        self.last_token_time = time.perf_counter()
        self.first_token_time = self.first_token_time or self.last_token_time
        self.event_count += 1
        self.reasoning_event_count += bool(reasoning)
        self.content += content
        self.reasoning += reasoning

    def _add_message(self, message: _Message) -> None:
        content, reasoning = message.content or message.refusal or "", ""
        if isinstance(content, list):
            reasoning = "".join(_join_parts(part.thinking) for part in content)
            content = _join_parts(content)
        for name in _REASONING_FIELDS:
            if (text := getattr(message, name)) is not None:
                self.reasoning_field, reasoning = self.reasoning_field or name, reasoning or text
        for detail in message.reasoning_details or ():
            self._add_reasoning_detail(detail)
            reasoning = reasoning or str(detail.get("text") or detail.get("summary") or "")
        for call in message.tool_calls or ():
            self._add_call(call)
        if content or reasoning or message.tool_calls:
            self.add_text(content, reasoning)

    def _add_reasoning_detail(self, detail: dict[str, Any]) -> None:
        """Join the pieces of one block, since its signature covers the whole text."""
        last = self.reasoning_details[-1] if self.reasoning_details else {"data": ""}
        if "data" in last or any(last.get(k) != detail.get(k) for k in ("type", "index")):
            self.reasoning_details.append(detail)
            return
        for key, value in detail.items():
            if value:
                last[key] = f"{last.get(key) or ''}{value}" if key in ("text", "summary") else value

    def _add_call(self, delta: _ToolCall) -> None:
        call, function = self._calls_by_index.get(delta.index), delta.function or _Function()
        # Gemini gives no index, and Ollama gives each call the index 0.
        if not call or (function.name and call.arguments and (not delta.id or delta.id != call.id)):
            call = self._calls_by_index[delta.index] = NativeCall()
            self.calls.append(call)
        arguments = function.arguments or ""
        call.arguments += arguments if isinstance(arguments, str) else json.dumps(arguments)
        call.id, call.name = call.id or delta.id or "", call.name or function.name or ""
        call.extra_content = delta.extra_content or call.extra_content

    def _set_usage(self, usage: _Usage) -> None:
        self.prompt_tokens = max(usage.prompt_tokens or 0, 0)
        completion_tokens = max(usage.completion_tokens or 0, 0)
        # Gemini counts its thinking in the total alone.
        uncounted = max((usage.total_tokens or 0) - self.prompt_tokens - completion_tokens, 0)
        self.generated_tokens = completion_tokens + uncounted
        prompt = usage.prompt_tokens_details or _TokenDetails()
        completion = usage.completion_tokens_details or _TokenDetails()
        reasoning_tokens = completion.reasoning_tokens or usage.reasoning_tokens or uncounted
        self.reasoning_tokens = min(max(reasoning_tokens, 0), self.generated_tokens)
        self.cached_tokens = (
            prompt.cached_tokens or usage.prompt_cache_hit_tokens or usage.num_cached_tokens or 0
        )


class BodyReader:
    """Reads server-sent events into a `Response`. A server that does not stream sends one body."""

    def __init__(self, response: Response, should_stop: Callable[[], bool] = bool) -> None:
        self._response, self._should_stop = response, should_stop
        self._partial_line, self._other_lines, self._is_stream = b"", list[bytes](), False

    def add_chunk(self, chunk: bytes) -> bool:
        """Read `chunk`, which is empty at the end, and return whether more should be read.

        Raises `ServerError` for an error in the reply, or if it is incomplete at the end.
        """
        response = self._response
        *lines, self._partial_line = (self._partial_line + (chunk or b"\n")).split(b"\n")
        for line in lines:
            if line.startswith((b"data:", b"error:")):
                name, _, data = line.partition(b":")
                self._is_stream, data = True, data.strip()
                if data == b"[DONE]":
                    response.is_last_event = True
                elif data:
                    response.add_event(b'{"error": %b}' % data if name == b"error" else data)
                    if self._should_stop():
                        return False
            elif not (self._is_stream or line.startswith(b":")):
                self._other_lines.append(line)
        if not chunk:
            self._finish_body()
        return bool(chunk)

    def _finish_body(self) -> None:
        response = self._response
        if not self._is_stream:
            response.add_event(b"\n".join(self._other_lines))
        elif not (response.is_last_event or response.finish_reason):
            raise ServerError(None, "The server's stream ended before its reply did")
        if not response.has_choice:
            raise ServerError(200, "The server's reply has no choices")
        response.is_finished = True


def _decode_event(data: bytes) -> _Event:
    try:
        try:
            return _decoder.decode(data)
        except ValueError:  # `json` also takes half a surrogate pair, and Gemini's list of errors
            fields = json.loads(data.decode(errors="replace"))
            return msgspec.convert(
                fields[0] if isinstance(fields, list) and fields else fields, _Event, strict=False
            )
    except (ValueError, RecursionError) as error:
        raise ServerError(200, f"The server's reply is malformed: {error}") from error


def _join_parts(parts: str | list[_Part] | None) -> str:
    return parts if isinstance(parts, str) else "".join(part.text or "" for part in parts or ())
