"""Closing a model's thinking on a server, by having it continue a partial reply."""

import time
from typing import Any

from timed_envs.agents.base import ModelError, UnsupportedError
from timed_envs.agents.llm.backend import ThinkingTimer
from timed_envs.agents.llm.openai.client import Client, Request
from timed_envs.agents.llm.openai.history import History, Message
from timed_envs.agents.llm.openai.response import Response
from timed_envs.agents.llm.prompts import Prompt
from timed_envs.parsing.thinking import THINK_TAGS, SplitReply, ThinkingMarkers, split_thinking

CONTINUATION_FIELDS = {"continue_final_message": True, "add_generation_prompt": False}
CANNOT_CONTINUE = "Closing a model's thinking needs a server that can continue a partial reply"
_PROBE_WORD_COUNT = 200
_PROBE_THINKING = " ".join(map(str, range(_PROBE_WORD_COUNT)))


def should_close_thinking(timer: ThinkingTimer, response: Response) -> bool:
    """Return whether a reply is still thinking, and has no more time to."""
    if not (first_time := response.first_token_time) or response.finish_reason or response.call:
        return False
    latency, decode_time = first_time - response.start_time, time.perf_counter() - first_time
    if not timer.is_expired(response.event_count, latency, decode_time):
        return False
    if response.reasoning:
        return not response.content.strip()
    return split_thinking(response.content).is_thinking


def refuse_unmarked_thinking(response: Response) -> None:
    """Raise `UnsupportedError` if a reply's thinking could not have been recognised as it came."""
    split = split_thinking(response.content)
    if split.thinking and split.markers and split.markers.opener not in response.content:
        raise UnsupportedError(
            "The model's thinking cannot be closed in time, since nothing marks its start: "
            "start the server with a reasoning parser"
        )


def format_closer(markers: ThinkingMarkers | None) -> str:
    """Return the text that ends a model's thinking."""
    return f"\n{(markers or THINK_TAGS).closer}\n\n"


def build_prefill(thinking: str, markers: ThinkingMarkers | None) -> Message:
    """Return a reply whose thinking is closed: by `markers`, or else by the server's template."""
    if markers:
        content = f"{markers.opener}\n{thinking}{format_closer(markers)}"
        return {"role": "assistant", "content": content}
    return {
        "role": "assistant",
        "reasoning_content": thinking,
        "reasoning": thinking,
        "content": "\n",
    }


def build_request(stopped: Request, markers: ThinkingMarkers | None) -> Request:
    """Return the request for the answer to one that was stopped in its thinking."""
    response = stopped.response
    inline = split_thinking(response.content)
    prefill = build_prefill(response.reasoning or inline.thinking, inline.markers or markers)
    limit = max(stopped.fields["max_tokens"] - response.event_count, 1)
    fields = stopped.fields | CONTINUATION_FIELDS | {"max_tokens": limit}
    return Request(stopped.history, fields, stopped.has_explicit_limit, [prefill])


def read_continuation(response: Response, thinking: str) -> SplitReply:
    """Return what a server added to a reply that began with `thinking`, which it may repeat."""
    split = split_thinking(response.content)
    new_thinking = f"{response.reasoning}{split.thinking}".strip().removeprefix(thinking.strip())
    return split._replace(thinking=new_thinking.strip())


async def find_prefill_markers(client: Client, fields: dict[str, Any]) -> ThinkingMarkers | None:
    """Return the `markers` with which `build_prefill` works here, or raise `UnsupportedError`.

    A server that ignores the request starts a new reply, and so thinks again. A template that has
    no field for reasoning drops it, which shows in the count of prompt tokens.
    """
    history, reason = History(Prompt("Be brief.")), ""
    history.add_observation("Say yes.")
    for markers in None, THINK_TAGS:
        prefill = [build_prefill(_PROBE_THINKING, markers)]
        request = Request(history, fields | CONTINUATION_FIELDS | {"max_tokens": 16}, True, prefill)
        try:
            await client.complete(request)
        except ModelError as error:
            reason = f"its answer to one was: {error}"
            continue
        response = request.response
        if read_continuation(response, _PROBE_THINKING).thinking or (
            response.reasoning_tokens and not response.reasoning
        ):
            reason = "given one, it began to think again"
        elif markers or response.prompt_tokens >= _PROBE_WORD_COUNT:
            return markers
    raise UnsupportedError(f"{CANNOT_CONTINUE}, but {reason}")
