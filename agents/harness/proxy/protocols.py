"""Where each protocol keeps a request's history, and how text is added to it."""

import itertools
import json
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from timed_envs.agents.harness.proxy.replies import MessagesResponse, ResponsesResponse
from timed_envs.agents.llm.openai.response import Response
from timed_envs.parsing.thinking import split_thinking

type Node = dict[str, Any]

_TEXT_TYPES = "text", "input_text", "output_text"
_NO_TOOLS = "none", {"type": "none"}


class Item(NamedTuple):
    """One entry of a request's history.

    Attributes:
        kind: A `reply` is the model's, and an `input` is the harness's text or a tool's result.
        identity: What stays equal when a harness reformats it: a tool call's id, or else its text.
        text: Its text, or a tool call's arguments.
        node: Its JSON.
    """

    kind: Literal["system", "reply", "input"]
    identity: str
    text: str
    node: Node


@dataclass(frozen=True)
class Protocol:
    """An API for conversations.

    Attributes:
        path: Of its requests.
        history_field: The list of messages.
        system_field: The system prompt, where that is not a message.
        text_type: The type of a part of a message that holds text.
        make_response: Assembles a reply.
    """

    path: str
    history_field: str
    system_field: str | None
    text_type: str
    make_response: type[Response]

    def list_items(self, fields: Node) -> list[Item]:
        """Return the request's history, or raise `ValueError` if it has none."""
        nodes = fields.get(self.history_field)
        if isinstance(nodes, str) and self is RESPONSES:
            nodes = [{"role": "user", "content": nodes}]
        if not (nodes and isinstance(nodes, list) and all(isinstance(n, dict) for n in nodes)):
            raise ValueError(f"`{self.history_field}` must be a list of objects")
        return [*map(_read_item, nodes)]

    def add_text(self, node: Node, before: str, after: str) -> list[Node]:
        """Return what replaces `node`, with text around its own."""
        if (field := _find_text_field(node)) is None:
            return [node, {"role": "user", "content": f"{before}{after}".strip()}]
        return [node | {field: self._surround_content(node.get(field) or "", before, after)}]

    def _surround_content(self, content: Any, before: str, after: str) -> Any:
        """Edit the outermost texts, so that a string and a list of one part render alike."""
        if not isinstance(content, list):
            return f"{before}{content}{after}"
        parts = list(content)
        for index, head, tail in (0, before, ""), (-1, "", after):
            if not (head or tail):
                continue
            match parts[index]:
                case {"type": "tool_result"} as part:
                    inner = self._surround_content(part.get("content") or "", head, tail)
                    parts[index] = part | {"content": inner}
                case {"text": str(text)} as part:
                    parts[index] = part | {"text": f"{head}{text}{tail}"}
                case _:
                    part = {"type": self.text_type, "text": f"{head}{tail}".strip()}
                    parts.insert(len(parts) if tail else 0, part)
        return parts


CHAT = Protocol("/chat/completions", "messages", None, "text", Response)
RESPONSES = Protocol("/responses", "input", "instructions", "input_text", ResponsesResponse)
MESSAGES = Protocol("/messages", "messages", "system", "text", MessagesResponse)
PROTOCOLS = CHAT, RESPONSES, MESSAGES


class ChatRequest:
    """A request of any protocol, with what tells its conversation from others.

    Attributes:
        prefix_hashes: For each item, a hash of the history up to it.
        input_index: That of the last input, to which a new clock line is added.
        stored_history_id: What names the history that the server keeps, if it keeps it.
    """

    def __init__(self, protocol: Protocol, fields: Node) -> None:
        self.protocol, self.fields, self.items = protocol, fields, protocol.list_items(fields)
        input_indices = (i for i, item in enumerate(self.items) if item.kind == "input")
        self.input_index = max(input_indices, default=-1)
        if self.input_index < 0:
            raise ValueError("it has no user message or tool result")
        prompts = (item.text for item in self.items if item.kind == "system")
        self.system = join_texts(fields.get(protocol.system_field or "")) + "".join(prompts)
        self.has_tools = bool(fields.get("tools")) and fields.get("tool_choice") not in _NO_TOOLS
        match fields:
            case {"previous_response_id": str(id)} | {"conversation": str(id) | {"id": str(id)}}:
                self.stored_history_id: str | None = id
            case _:
                self.stored_history_id = None
        hashes = itertools.accumulate(
            (item[:3] for item in self.items),
            lambda *pair: hash(pair),
            initial=hash((self.system, self.stored_history_id)),
        )
        self.prefix_hashes: list[int] = [*hashes][1:]

    def get_new_text(self, known_count: int) -> str:
        """Return the text of the last run of inputs, less any of the first `known_count` items."""
        end = start = self.input_index + 1
        while start > min(known_count, end - 1) and self.items[start - 1].kind == "input":
            start -= 1
        return "\n".join(item.text for item in self.items[start:end])


def list_reply_identities(response: Response) -> set[str]:
    """Return each `Item.identity` with which a harness may send this reply back."""
    ids = *(call.id for call in response.calls), *response.ids
    return {*ids, _identify_text(response.content)} - {""}


def join_texts(content: Any) -> str:
    """Return the text in a message's content, which is a string or a list of parts."""
    match content:
        case str():
            return content
        case list():
            return "\n".join(filter(None, map(join_texts, content)))
        case {"type": "tool_result", "content": result}:
            return join_texts(result)
        case {"text": str(text)} if content.get("type", "text") in _TEXT_TYPES:
            return text
    return ""


def _read_item(node: Node) -> Item:
    role, content = node.get("role"), node.get("content", node.get("output"))
    text, kind = join_texts(content), str(node.get("type") or "")
    if role in ("system", "developer"):
        return Item("system", text, text, node)
    parts = [node, *content] if isinstance(content, list) else [node]
    if role == "assistant" or (role is None and not kind.endswith(("_output", "_response"))):
        for part in *parts, *(node.get("tool_calls") or ()):
            match part:
                case {"function": {"arguments": arguments}, "id": str(id)} | (
                    {"type": "tool_use", "input": arguments, "id": str(id)}
                    | {"arguments": arguments, "call_id": str(id)}
                ) if id:
                    is_text = isinstance(arguments, str)
                    return Item("reply", id, arguments if is_text else json.dumps(arguments), node)
        return Item("reply", _identify_text(text) or str(node.get("id") or ""), text, node)
    for part in parts:
        match part:
            case {"tool_call_id": str(id)} | {"tool_use_id": str(id)} | {"call_id": str(id)}:
                return Item("input", f"result of {id}", text, node)
    return Item("input", text, text, node)


def _identify_text(reply: str) -> str:
    return (split_thinking(reply).answer if ">" in reply else reply).strip()


def _find_text_field(node: Node) -> str | None:
    if "role" in node:
        return "content"
    takes_text = node.get("type") in ("function_call_output", "custom_tool_call_output")
    return "output" if takes_text else None
