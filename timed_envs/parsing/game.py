"""Finding a game's one-line command in a reply."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress

from timed_envs.parsing.markup import COLON, LABELS, MARKUP, close_emphasis
from timed_envs.parsing.thinking import remove_thinking

_REASONING = re.compile(rf"{MARKUP}(?:reasoning|reason|thoughts?|thinking){COLON}", re.I)
_AFTER_COMMAND = re.compile(rf"</action>|\bREASONING{COLON}")
_PLACEHOLDER = re.compile(r"<[^<>]*\b(?:command|action)\b[^<>]*>", re.I)
# Decoration is removed only around words, since in `-14`, `2**10` or `[1, 2]` it is the command.
_WORDS = r"[^\W\d_]{2}[\w ,.'\u2019]*|[^\W\d_]"
_REMARK = r"(?:\(|#|//|-\s|\u2014)\s*[^\W\d_]{2,}(?:[ ,.;:!?'\u2019)][\w ,.;:!?'\u2019)-]*)?"
_END = rf"[.,!]?(?:\s+{_REMARK})?"
_DECORATIONS = tuple(
    re.compile(pattern)
    for pattern in (
        r"[>*-]\s+(?=[^\W\d_]|[`\"*])(.+)",
        rf"`+([^`]+)`+{_END}",
        rf"\*\*(\S(?:.*\S)?)\*\*{_END}",
        rf'["\u201c]([^"\u201d]*)["\u201d]{_END}',
        rf"[*_'\[<]({_WORDS})[*_'\]>]{_END}",
        rf"({_WORDS})\s+{_REMARK}",
        rf"\w+ (?:{_WORDS}):?\s(?:`([^`]+)`|\*\*([^*\s][^*]*)\*\*)(?:\s(?:{_WORDS}))?[.!]?",
        r"(.*[^\W\d_]{2}\"?|[^\W\d_])\.",
    )
)
_MAX_DECORATED_LENGTH = 500  # a longer line is taken as it is, so that no pattern is slow


def parse_command(reply: str) -> str:
    """Return the command in a `REASONING:` / `ACTION:` reply, or "" if there is none.

    Thinking is dropped. The first labelled command wins, since what follows it is often the model
    imagining later turns. Without a label, it is the last line that is not reasoning. Markup and
    remarks around the command are removed, and the command itself is never changed.

    >>> parse_command("<think>ACTION: no</think>\\n**Action:** `open mailbox`")
    'open mailbox'
    """
    lines: Iterable[str] = remove_thinking(reply).splitlines()
    text = "\n".join(line for line in lines if not re.fullmatch(r"\s*```\w*\s*", line))
    if command := _read_json_action(text):
        return command
    for label in LABELS:
        matches = list(label.finditer(text))
        for match, end in zip(matches, [*(m.start() for m in matches[1:]), None], strict=False):
            after = close_emphasis(match[0], text[match.end() : end])
            if command := next(filter(None, map(_strip_decoration, after.splitlines())), ""):
                return command
    lines = (line for line in reversed(text.splitlines()) if not _is_labelled(line))
    return next(filter(None, map(_strip_decoration, lines)), "")


def _is_labelled(line: str) -> bool:
    return bool(_REASONING.match(line) or LABELS[0].match(line))


def _read_json_action(text: str) -> str:
    """Return the first line of the `action` or `command` of a reply that is a JSON object."""
    with suppress(ValueError, RecursionError):
        if isinstance(fields := json.loads(text), dict):
            for name, value in fields.items():
                if name.lower() in ("action", "command"):
                    command = value if isinstance(value, str) else json.dumps(value)
                    return next(iter(command.strip().splitlines()), "")
    return ""


def _strip_decoration(line: str) -> str:
    if _REASONING.match(line) or _PLACEHOLDER.match(line.strip(" *`")):
        return ""
    line = _AFTER_COMMAND.split(line, maxsplit=1)[0].strip()
    if re.fullmatch(r"[*_#-]{2,}|`+", line):  # a rule, or markup around nothing
        return ""
    for decoration in _DECORATIONS if len(line) <= _MAX_DECORATED_LENGTH else ():
        if match := decoration.fullmatch(line):
            command = match[match.lastindex or 0].strip()
            return command if f"`{command}`" in line else _strip_decoration(command)
    return line
