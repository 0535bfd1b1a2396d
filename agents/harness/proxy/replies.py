"""Assembling replies of OpenAI's Responses and Anthropic's Messages, as `Response` does chat's."""

import json
from typing import Any

from timed_envs.agents.llm.openai.errors import ServerError
from timed_envs.agents.llm.openai.response import NativeCall, Response


class _TypedEventResponse(Response):
    """The reply of a protocol whose events each have a `type`."""

    def add_event(self, data: bytes) -> None:
        try:
            event = json.loads(data)
            if event.get("error") or event.get("type") == "error":
                raise ServerError.from_object(event.get("error") or event)
            self._apply_event(event)
        except (ValueError, TypeError, AttributeError, LookupError, RecursionError) as error:
            raise ServerError(200, f"The server's reply is malformed: {error!r}") from error

    def _apply_event(self, event: dict[str, Any]) -> None:
        raise NotImplementedError


class ResponsesResponse(_TypedEventResponse):
    """A stream's deltas matter only if it is cut off, since its last event has the whole reply."""

    def _apply_event(self, event: dict[str, Any]) -> None:
        match event:
            case {"type": "response.output_text.delta", "delta": str(text)}:
                self.add_text(content=text)
            case {"type": str(kind), "delta": str(text)}:
                self.add_text(reasoning=text if "reasoning" in kind else "")
            case {"type": "response.failed", "response": reply}:
                raise ServerError.from_object(reply.get("error") or "The response failed")
            case {"type": "response.completed" | "response.incomplete", "response": reply}:
                self._set_reply(reply)
            case {"output": list()}:
                self.add_text()
                self._set_reply(event)

    def _set_reply(self, reply: dict[str, Any]) -> None:
        self.content, self.reasoning, self.ids = "", "", [reply.get("id") or ""]
        for item in reply.get("output") or ():
            self.ids.append(item.get("id") or "")
            parts = item.get("content") or item.get("summary") or ()
            text = "\n".join(part.get("text") or part.get("refusal") or "" for part in parts)
            if item.get("type") == "reasoning":
                self.reasoning += text
            elif "call_id" in item:
                arguments = (
                    item.get("arguments") or item.get("input") or json.dumps(item.get("action"))
                )
                self.calls.append(
                    NativeCall(item["call_id"], item.get("name") or item["type"], arguments)
                )
            else:
                self.content += text
        usage = reply.get("usage") or {}
        self.prompt_tokens = usage.get("input_tokens") or 0
        self.generated_tokens = usage.get("output_tokens") or 0
        self.cached_tokens = (usage.get("input_tokens_details") or {}).get("cached_tokens") or 0
        self.reasoning_tokens = (usage.get("output_tokens_details") or {}).get(
            "reasoning_tokens"
        ) or 0
        self.finish_reason = "length" if reply.get("status") == "incomplete" else "stop"
        self.has_choice = self.is_last_event = True


class MessagesResponse(_TypedEventResponse):
    """Its `prompt_tokens` include the cached ones, which Anthropic counts apart."""

    def _apply_event(self, event: dict[str, Any]) -> None:
        match event:
            case {"type": "message_start", "message": message} | ({"content": list()} as message):
                self.has_choice = True
                for block in message.get("content") or ():
                    self._add_block(block)
                self._set_ending(message, message.get("usage") or {})
            case {"type": "content_block_start", "content_block": block}:
                self._add_block(block)
            case {"type": "content_block_delta", "delta": delta}:
                self.add_text(delta.get("text", ""), delta.get("thinking", ""))
                if self.calls and (arguments := delta.get("partial_json")):
                    self.calls[-1].arguments += arguments
            case {"type": "message_delta", "delta": delta}:
                self._set_ending(delta, event.get("usage") or {})
            case {"type": "message_stop"}:
                self.is_last_event = True

    def _add_block(self, block: dict[str, Any]) -> None:
        separator = "\n" if self.content and block["type"] == "text" else ""
        self.add_text(separator + block.get("text", ""), block.get("thinking", ""))
        if block["type"].endswith("tool_use"):
            arguments = json.dumps(block["input"]) if block.get("input") else ""
            self.calls.append(NativeCall(block["id"], block["name"], arguments))

    def _set_ending(self, fields: dict[str, Any], usage: dict[str, Any]) -> None:
        self.finish_reason = fields.get("stop_reason")
        self.cached_tokens = usage.get("cache_read_input_tokens") or self.cached_tokens
        names = "input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"
        self.prompt_tokens = max(self.prompt_tokens, sum(usage.get(name) or 0 for name in names))
        self.generated_tokens = usage.get("output_tokens") or self.generated_tokens
