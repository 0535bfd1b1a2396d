"""A mock upstream for all three protocols, and a proxy in front of it."""

import itertools
import json
from contextlib import contextmanager
from types import SimpleNamespace

import anthropic
import openai

from tests.agents.servers.mock import build_delta, serve_stream
from timed_envs.agents.harness.proxy.config import ProxyConfig
from timed_envs.agents.harness.proxy.relay import serve_proxy

_reply_numbers = itertools.count()


def answer_request(request, text=None):
    """Return a reply in the request's protocol: a tool call if it has tools, and a new text."""
    number = next(_reply_numbers)
    text = text or f"This is reply number {number} of the mock server."
    call_id = f"call_{number}" if request.get("tools") else None
    build = _build_response if "input" in request else _build_chat_completion
    body, events = (_build_message if request["model"] == "claude" else build)(text, call_id)
    return events if request.get("stream") else (200, body)


def _build_chat_completion(text, call_id):
    function = {"name": "bash", "arguments": '{"command": "ls"}'}
    calls = call_id and [{"index": 0, "id": call_id, "type": "function", "function": function}]
    usage = {"prompt_tokens": 30, "completion_tokens": 5}
    message = {"role": "assistant", "content": text, "tool_calls": calls}
    body = {"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage}
    deltas = build_delta(role="assistant", content=text[:4]), build_delta(content=text[4:])
    events = [*deltas, build_delta("stop", tool_calls=calls), {"choices": [], "usage": usage}]
    return body, [*events, b"data: [DONE]\n\n"]


def _build_response(text, call_id):
    part = {"type": "output_text", "text": text, "annotations": []}
    output = [{"type": "message", "id": f"msg_{call_id}", "role": "assistant", "content": [part]}]
    if call_id:
        call = {"type": "function_call", "name": "bash", "arguments": '{"command": "ls"}'}
        output.append(call | {"call_id": call_id})
    usage = {"input_tokens": 30, "output_tokens": 5}
    body = {"id": f"resp_{hash(text)}", "status": "completed", "output": output, "usage": usage}
    delta = {"type": "response.output_text.delta", "delta": text}
    return body, [delta, {"type": "response.completed", "response": body}]


def _build_message(text, call_id):
    blocks = [{"type": "text", "text": text}]
    if call_id:
        blocks.append(
            {"type": "tool_use", "id": call_id, "name": "bash", "input": {"command": "ls"}}
        )
    usage = {"input_tokens": 10, "cache_read_input_tokens": 20, "output_tokens": 5}
    body = {"type": "message", "role": "assistant", "content": blocks, "usage": usage}
    events = [{"type": "message_start", "message": body | {"content": []}}]
    for index, block in enumerate(blocks):
        empty, delta = {"text": ""}, {"type": "text_delta", "text": text}
        if index:
            empty = {"input": {}}
            delta = {"type": "input_json_delta", "partial_json": '{"command": "ls"}'}
        events += [
            {"type": "content_block_start", "index": index, "content_block": block | empty},
            {"type": "content_block_delta", "index": index, "delta": delta},
            {"type": "content_block_stop", "index": index},
        ]
    events += [
        {
            "type": "message_delta",
            "delta": {"stop_reason": "end_turn"},
            "usage": {"output_tokens": 5},
        },
        {"type": "message_stop"},
    ]
    named = [f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode() for event in events]
    return body | {"stop_reason": "end_turn"}, named


@contextmanager
def run_proxy(directory, respond=answer_request, **settings):
    """Yield the official clients of a proxy, and the `upstream` behind it."""
    config = ProxyConfig(**{"budget": 60, **settings})
    with (
        serve_stream(respond) as upstream,
        serve_proxy(config, directory, upstream.url) as (url, key),
    ):
        yield SimpleNamespace(
            url=url,
            key=key,
            upstream=upstream,
            openai=openai.OpenAI(base_url=url, api_key=key),
            anthropic=anthropic.Anthropic(base_url=url.removesuffix("/v1"), api_key=key),
        )


class ChatHarness:
    """Keeps a history of Chat Completions, as a harness does."""

    def __init__(self, client, task="Fix the bug.", has_tools=False, system="You are an agent."):
        self.client, self.fields = client, {"tools": [BASH_TOOL]} if has_tools else {}
        self.messages = [{"role": "system", "content": system}, {"role": "user", "content": task}]

    def send(self, **fields):
        """Request a reply, and append it with the result of its command."""
        create = self.client.chat.completions.create
        reply = create(model="m", messages=self.messages, **self.fields | fields).choices[0].message
        result = {"role": "user", "content": "Output."}
        if reply.tool_calls:
            result = {"role": "tool", "tool_call_id": reply.tool_calls[0].id, "content": "Output."}
        self.messages = [*self.messages, reply.model_dump(exclude_none=True), result]
        return reply


BASH_TOOL = {"type": "function", "function": {"name": "bash", "parameters": {"type": "object"}}}
