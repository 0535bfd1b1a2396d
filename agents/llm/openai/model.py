"""The `openai:` back end."""

import json
import threading
import time
from functools import partial
from random import Random
from typing import Any

from msgspec.structs import replace

from timed_envs.agents.base import ContextOverflowError, UnsupportedError
from timed_envs.agents.calls import CallTimeoutError, wait_for_result
from timed_envs.agents.llm.backend import UNREQUESTED_THINKING_WARNING, Completion, ThinkingTimer
from timed_envs.agents.llm.openai import continuation
from timed_envs.agents.llm.openai.client import Client, Request
from timed_envs.agents.llm.openai.completion import NewTokenCounter, build_completion
from timed_envs.agents.llm.openai.dialect import Dialect
from timed_envs.agents.llm.openai.history import History, Message
from timed_envs.agents.llm.openai.response import NativeCall, Response
from timed_envs.agents.llm.openai.transport import REQUEST_LOOP, Transport
from timed_envs.agents.llm.prompts import Prompt
from timed_envs.agents.llm.sampling import Sampling
from timed_envs.agents.llm.servers import get_credentials
from timed_envs.env import DEFAULT_REQUEST_TIMEOUT_SECONDS
from timed_envs.hooks import GenerationLimits
from timed_envs.parsing.thinking import ThinkingMarkers
from timed_envs.redaction import sanitize_text
from timed_envs.validation import validate_integer, validate_number

_PROBE_TIMEOUT_SECONDS = 120
_EMPTY_REPLY = "(no reply)"  # some servers refuse a history that has an empty message


class OpenAIModel:
    """A chat model on a server.

    Args:
        name: The model's name on the server.
        sampling: How replies are generated.
        base_url: The server, such as `http://localhost:8000/v1`. By default `OPENAI_BASE_URL`, or
            else OpenAI's.
        timeout: The seconds after which a request is retried. By default it is not.
        retries: How often a failed request is tried again. The episode is charged for the wait.
        key_variable: The environment variable with the server's key, if not `OPENAI_API_KEY`.
    """

    def __init__(
        self,
        name: str,
        sampling: Sampling | None = None,
        base_url: str | None = None,
        timeout: float | None = None,
        retries: int = 2,
        key_variable: str | None = None,
    ) -> None:
        self.name, self.sampling = name, sampling or Sampling()
        timeout = None if timeout is None else validate_number("timeout", timeout)
        transport = Transport(*get_credentials(base_url, key_variable), timeout)
        dialect = Dialect.for_host(transport.host, self.sampling)
        self.client = Client(transport, dialect, validate_integer("retries", retries))
        self.prefill_markers: ThinkingMarkers | None = None
        self._probe_lock, self._is_probed = threading.Lock(), False

    def chat(self, prompt: Prompt, seed: int) -> OpenAIChat:
        """Open a conversation."""
        return OpenAIChat(self, prompt, seed)

    def open_harness_chat(self, seed: int) -> OpenAIChat:
        """Open a conversation whose history a harness keeps."""
        return OpenAIChat(self, Prompt(""), seed)

    def check_can_close_thinking(self) -> None:
        """Raise `UnsupportedError` unless the server can continue a partial reply."""
        with self._probe_lock:
            if not self._is_probed:
                probe = continuation.find_prefill_markers(self.client, {"model": self.name})
                try:
                    self.prefill_markers = wait_for_result(
                        probe, _PROBE_TIMEOUT_SECONDS, REQUEST_LOOP
                    )
                except CallTimeoutError:
                    reason = f"it did not answer one in {_PROBE_TIMEOUT_SECONDS} s"
                    raise UnsupportedError(
                        f"{continuation.CANNOT_CONTINUE}, but {reason}"
                    ) from None
                self._is_probed = True


class OpenAIChat:
    """A conversation, which is sent whole with each request."""

    def __init__(self, model: OpenAIModel, prompt: Prompt, seed: int) -> None:
        self._model, self._prompt, self._history = model, prompt, History(prompt)
        self._rng = Random(seed)  # one seed for every turn would repeat its draws in each reply
        self._fields: dict[str, Any] = {"model": model.name}
        if prompt.tools:
            tools = [{"type": "function", "function": tool._asdict()} for tool in prompt.tools]
            self._fields["tools"] = tools
        self._call_count = 0
        self._token_counter = NewTokenCounter()

    def send(
        self,
        text: str,
        max_tokens: int | None = None,
        *,
        timeout: float = DEFAULT_REQUEST_TIMEOUT_SECONDS,
        limits: GenerationLimits | None = None,
        history_turns: int | None = None,
    ) -> Completion:
        """Add a user message, or the last tool call's result, and return the reply."""
        sampling = self._model.sampling
        self._history.add_observation(text)
        if history_turns is not None and self._history.keep_last_turns(history_turns):
            self._token_counter = NewTokenCounter()
        limit = sampling.get_max_tokens(self._prompt, max_tokens)
        completion, response = self._complete(limit, max_tokens is not None, timeout, limits)
        if not completion.timed_out:
            self._history.add_reply(self._build_message(response, completion))
        return completion

    def respond(
        self, messages: list[Message], tools: list[Message], max_tokens: int, timeout: float
    ) -> tuple[Completion, Message]:
        """Return the reply to a harness's request, and the message that the harness gets."""
        self._history, self._fields["tools"] = History.from_messages(messages), tools
        limit = self._model.sampling.get_harness_max_tokens(max_tokens)
        completion, response = self._complete(limit, False, timeout, None)
        if not self._offers_tools:
            raise UnsupportedError("The server refuses tools, which a harness needs")
        message = self._build_reasoning(response) | {
            "role": "assistant",
            "content": completion.text,
        }
        message["tool_calls"] = [self._build_call(call, call.arguments) for call in response.calls]
        return completion, message

    def _complete(
        self,
        max_tokens: int,
        has_wrapper_limit: bool,
        timeout: float,
        limits: GenerationLimits | None,
    ) -> tuple[Completion, Response]:
        sampling = self._model.sampling
        fields = self._fields | {"max_tokens": max_tokens, "seed": self._rng.getrandbits(31)}
        has_own_limit = sampling.max_tokens is not None or sampling.thinking_tokens is not None
        has_explicit_limit = has_wrapper_limit or has_own_limit
        requests = [Request(self._history, fields, has_explicit_limit)]
        if limits and limits.closes_thinking:
            self._model.check_can_close_thinking()
            requests[0].should_stop = partial(
                continuation.should_close_thinking, ThinkingTimer(limits)
            )
        try:
            start_time, end_time = wait_for_result(
                self._request_reply(requests), timeout, REQUEST_LOOP
            )
        except CallTimeoutError:
            completion = self._finish_completion(build_completion(requests))
            return completion._replace(timed_out=True), requests[-1].response
        # The reply waited in the loop's queue too, unseen, for about as long as the request did.
        queue_time = 2 * (start_time - requests[0].start_time) + time.perf_counter() - end_time
        completion = build_completion(requests)
        self._check_context_tokens(completion.prompt_tokens)
        if limits and limits.closes_thinking:
            continuation.refuse_unmarked_thinking(requests[0].response)
        return self._finish_completion(completion, queue_time), requests[-1].response

    async def _request_reply(self, requests: list[Request]) -> tuple[float, float]:
        """Complete the request, and if that is stopped in its thinking, add one for the answer.

        Return when this began and ended.
        """
        start_time, client = time.perf_counter(), self._model.client
        await client.complete(request := requests[0])
        if not request.response.is_finished:
            requests.append(continuation.build_request(request, self._model.prefill_markers))
            await client.complete(requests[1])
        return start_time, time.perf_counter()

    def _finish_completion(self, completion: Completion, queue_time: float = 0) -> Completion:
        """Add what depends on the settings and on earlier turns, and remove the key."""
        details, call, model = completion.details, completion.tool_call, self._model
        is_unrequested = (
            details.reasoning or details.reasoning_tokens
        ) and not model.sampling.thinking
        warnings = (
            *details.warnings,
            *model.client.dialect.warnings,
            *[UNREQUESTED_THINKING_WARNING] * bool(is_unrequested),
        )
        return completion._replace(
            text=self._sanitize_text(completion.text),
            tool_call=call and (call[0], json.loads(self._sanitize_text(json.dumps(call[1])))),
            prompt_tokens=self._token_counter.count_new_tokens(completion, self._offers_tools),
            details=replace(
                details,
                reasoning=details.reasoning and self._sanitize_text(details.reasoning),
                queue_time=queue_time,
                warnings=warnings,
            ),
        )

    @property
    def _offers_tools(self) -> bool:
        return "tools" in self._fields and "tools" not in self._model.client.dialect.refused

    def _check_context_tokens(self, prompt_tokens: int) -> None:
        limit = self._model.sampling.context_tokens
        if limit and not prompt_tokens:
            raise UnsupportedError("context_tokens is set, but the server's reply has no `usage`")
        if limit and prompt_tokens >= limit:
            raise ContextOverflowError(f"The transcript has {prompt_tokens} tokens of {limit}")

    def _build_message(self, response: Response, completion: Completion) -> Message:
        """Return the reply for the history. A malformed call stays text, which servers accept."""
        message = {"content": completion.text or _EMPTY_REPLY} | self._build_reasoning(response)
        if completion.tool_call and (call := response.call):
            arguments = json.dumps(completion.tool_call[1], ensure_ascii=False)
            message |= {
                "content": completion.text,
                "tool_calls": [self._build_call(call, arguments)],
            }
        return message

    def _build_reasoning(self, response: Response) -> Message:
        """Return the fields of a past reply's reasoning, which servers need between tool calls."""
        fields: Message = {}
        if self._offers_tools and response.reasoning_field:
            fields[response.reasoning_field] = response.reasoning
        if self._offers_tools and response.reasoning_details:
            fields["reasoning_details"] = response.reasoning_details
        return fields

    def _build_call(self, call: NativeCall, arguments: str) -> Message:
        self._call_count += 1
        entry = {
            "id": call.id or f"call{self._call_count:05}",  # Mistral needs nine characters
            "type": "function",
            "function": {"name": call.name, "arguments": arguments},
        }
        return entry | {"extra_content": call.extra_content} if call.extra_content else entry

    def _sanitize_text(self, text: str) -> str:
        return sanitize_text(text, self._model.client.transport.secrets[0])
