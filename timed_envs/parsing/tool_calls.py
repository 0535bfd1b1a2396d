"""Reading a tool call that a model wrote as text, in any family's syntax."""

import json
import re
from contextlib import suppress
from typing import Any

from timed_envs.parsing.markup import LABELS

_START = re.compile(r'<tool_call>|<function=|\[TOOL_CALLS\]|\A\s*(?=\{\s*"name"\s*:)')
_EACH_START = re.compile(rf"<tool_call>\s*<function=|{_START.pattern}")  # those two open one call
_XML_CALL = re.compile(
    r"(?:<function=([^>\s]+)>|([\w.-]+)\s*(?=<arg_key>))(.*?)</(?:function|tool_call)>", re.S
)
_XML_ARGUMENT = re.compile(
    r"<parameter=([^>\s]+)>\n?(.*?)\n?</parameter>"
    r"|<arg_key>([^<]+)</arg_key>\s*<arg_value>(.*?)</arg_value>",
    re.S,
)
_NAME_BEFORE_JSON = re.compile(r"([\w.-]+)(?:\[ARGS\])?\s*(?=\{)")

type ToolCall = tuple[str, dict[str, Any]]


def parse_tool_call_text(reply: str) -> ToolCall | None:
    """Return the name and arguments of the first call, or None if the reply has none.

    Raises `ValueError`, with a message for the model, if the call is malformed.
    """
    if not (start := _START.search(reply)) or "```" in (before := reply[: start.start()]):
        return None
    if (label := LABELS[0].search(before)) and before[label.end() :].strip():
        return None  # it is part of a labelled command
    rest = reply[start.start() :].lstrip()
    rest = rest.removeprefix("<tool_call>").removeprefix("[TOOL_CALLS]").lstrip().removeprefix("[")
    if call := _XML_CALL.match(rest):
        pairs = _XML_ARGUMENT.findall(call[3])
        return call[1] or call[2], {a or c: b or d for a, b, c, d in pairs}
    if name := _NAME_BEFORE_JSON.match(rest):
        return name[1], parse_arguments(rest[name.end() :])
    fields = parse_arguments(rest)
    arguments = fields.get("arguments", fields.get("parameters", {}))
    return str(fields.get("name")), parse_arguments(arguments)


def split_tool_calls(reply: str) -> tuple[str, list[ToolCall]]:
    """Return the text before a reply's calls, and each call up to any that is malformed."""
    starts = [match.start() for match in _EACH_START.finditer(reply)]
    calls = list[ToolCall]()
    with suppress(ValueError):
        for start in starts:
            calls += filter(None, [parse_tool_call_text(reply[start:])])
    return reply[: starts[0]].strip() if calls else reply, calls


def parse_arguments(arguments: object) -> dict[str, Any]:
    """Return a call's arguments, which are an object or its JSON, or raise `ValueError`."""
    if isinstance(arguments, str):
        try:
            arguments, _ = json.JSONDecoder(strict=False).raw_decode(arguments.strip() or "{}")
        except ValueError, RecursionError:
            raise ValueError("the tool call is not complete, valid JSON") from None
    if not isinstance(arguments, dict):
        raise ValueError("the tool call's arguments are not a JSON object")
    return arguments
