"""A model as one episode's Chat Completions endpoint, for a harness whose commands an env runs.

It adds no text: the env's wrappers do. It applies the run's sampling, and keeps each reply's
details for the episode's record.
"""

import asyncio
import json
import threading
from collections.abc import AsyncIterator, Callable
from typing import Any

from starlette.responses import StreamingResponse
from starlette.types import ASGIApp

from timed_envs.action import Action, ReplyDetails
from timed_envs.agents.base import ModelError
from timed_envs.agents.harness.loopback import build_error, describe_error
from timed_envs.agents.harness.proxy.app import IncomingRequest, build_app
from timed_envs.agents.harness.proxy.protocols import CHAT
from timed_envs.agents.llm.backend import Completion, HarnessChat
from timed_envs.env import TimedEnv

_KEEP_ALIVE_SECONDS = 15
_EPISODE_OVER = "episode_over", "The episode is over"
_SUMMED_DETAILS = (
    *("reasoning_tokens", "billed_prompt_tokens", "cached_tokens"),
    *("time_to_first_token", "decode_time", "retry_time", "queue_time"),
)


class ModelEndpoint:
    """Answers a harness from `chat`, one request at a time.

    Args:
        chat: The model's side of the conversation.
        task: The base env, whose cutoff or `request_timeout` ends a reply.
        max_tokens: The most in a reply, unless the run's sampling sets that.
        on_stop: Called when a reply has no tool call, or with the error that ends the episode.
        edit_system: Returns the system prompt to use for the harness's own.

    Attributes:
        has_usage: Every reply so far has had its token counts.
    """

    def __init__(
        self,
        chat: HarnessChat,
        task: TimedEnv,
        max_tokens: int,
        on_stop: Callable[[Exception | None], None],
        edit_system: Callable[[str], str] = str,
    ) -> None:
        self._chat, self._task, self._on_stop, self._edit_system = chat, task, on_stop, edit_system
        self._max_tokens = max_tokens
        self._completions: list[Completion] = []
        self._lock, self._is_closed, self.has_usage = threading.Lock(), False, True
        self.app = build_app({f"POST {CHAT.path}": self._handle_request})

    def close(self) -> None:
        """Wait for any reply that is being generated, and refuse later requests."""
        self._is_closed = True
        with self._lock:
            pass

    def add_replies(self, action: Action) -> Action:
        """Return `action` with the text and the cost of each reply since the last call."""
        with self._lock:
            completions, self._completions = self._completions, []
        if not completions:
            return action
        details = [completion.details for completion in completions]
        totals: dict[str, Any] = {
            name: sum(getattr(d, name) for d in details) for name in _SUMMED_DETAILS
        }
        texts = [completion.text for completion in completions]
        texts += [self._task.format_reply(action.command, action.timeout)] * bool(action.command)
        return action._replace(
            prompt_tokens=sum(completion.prompt_tokens for completion in completions),
            generated_tokens=sum(completion.generated_tokens for completion in completions),
            retries=sum(completion.retries for completion in completions),
            raw="\n".join(filter(None, texts)),
            details=ReplyDetails(
                reasoning="\n".join(d.reasoning for d in details if d.reasoning) or None,
                cut_off=any(d.cut_off for d in details),
                warnings=tuple({warning: None for d in details for warning in d.warnings}),
                **totals,
            ),
        )

    def _handle_request(self, request: IncomingRequest) -> ASGIApp:
        if self._is_closed:
            return build_error(403, *_EPISODE_OVER)
        if not request.fields.get("stream"):
            raise ValueError("`stream` must be true")
        messages = [
            node | {"content": self._edit_system(text)} if kind == "system" else node
            for kind, _, text, node in CHAT.list_items(request.fields)
        ]
        events = self._stream_reply(messages, request.fields)
        return StreamingResponse(events, media_type="text/event-stream")

    async def _stream_reply(
        self, messages: list[Any], fields: dict[str, Any]
    ) -> AsyncIterator[str]:
        reply = asyncio.create_task(asyncio.to_thread(self._generate_event, messages, fields))
        while not (await asyncio.wait([reply], timeout=_KEEP_ALIVE_SECONDS))[0]:
            yield ":\n\n"
        yield f"data: {json.dumps(reply.result())}\n\ndata: [DONE]\n\n"

    def _generate_event(self, messages: list[Any], fields: dict[str, Any]) -> dict[str, Any]:
        with self._lock:
            try:
                if not self._is_closed and (event := self._generate_reply(messages, fields)):
                    return event
            except Exception as error:  # the agent raises it, in the episode's thread
                self._on_stop(error)
        return describe_error(*_EPISODE_OVER)

    def _generate_reply(self, messages: list[Any], fields: dict[str, Any]) -> dict[str, Any] | None:
        """Return the whole reply as one event, or None if the cutoff interrupted it."""
        if not (tools := fields.get("tools")):
            raise ModelError("The harness offered its model no tools, so it did not reach ours")
        task, cutoff_timeout = self._task, self._task.get_turn_timeout()
        timeout = task.request_timeout if cutoff_timeout is None else cutoff_timeout
        completion, message = self._chat.respond(messages, tools, self._max_tokens, timeout)
        self._completions.append(completion)
        if completion.timed_out and cutoff_timeout is None:
            raise ModelError(f"No reply within the request_timeout of {timeout:g} s")
        if completion.timed_out:
            return None
        self.has_usage &= completion.has_usage
        calls = [call | {"index": i} for i, call in enumerate(message.get("tool_calls", ()))]
        if not calls:
            self._on_stop(None)
        delta, reason = message | {"tool_calls": calls}, "tool_calls" if calls else "stop"
        return {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}
