r"""Conversion between a model's replies and commands.

A command is an answer, `quit`, an answer and then a line `quit`, or `time elapsed`. An answer is
plain text, unless it would be read as another command: then it stays inside `\boxed{}`.
"""

import re

QUIT_COMMAND = "quit"
CLOCK_COMMAND = "time elapsed"

_BOX_OPENER = re.compile(r"\\boxed\s*\{")
_BRACE_OR_ESCAPE = re.compile(r"\\.|[{}]", re.DOTALL)
_LINE_DECORATION = " \t\r*_`\"'.!?"


def extract_boxed(text: str) -> str | None:
    r"""Return the content of the last `\boxed{}`, or None if there is none or it is not closed."""
    if not (start := max((match.end() for match in _BOX_OPENER.finditer(text)), default=0)):
        return None
    depth = 1
    for token in _BRACE_OR_ESCAPE.finditer(text, start):
        depth += (token[0] == "{") - (token[0] == "}")
        if not depth:
            return text[start : token.start()].strip()
    return None


def extract_answer(command: str) -> str:
    """Return the answer in a command that has no `quit` line, or "" if it has none."""
    if _BOX_OPENER.search(command):
        return extract_boxed(command) or ""
    return "" if _normalize_line(command) == CLOCK_COMMAND else command.strip()


def split_quit(text: str) -> tuple[str, bool]:
    """Return `text` without a last line `quit`, and whether it had one."""
    head, _, last_line = text.rstrip().rpartition("\n")
    return (head.strip(), True) if _normalize_line(last_line) == QUIT_COMMAND else (text, False)


def parse_reply(reply: str) -> str:
    """Return the command in `reply`, or "" if it has none."""
    body, quits = split_quit(reply)
    if answer := extract_boxed(body):
        is_ambiguous = split_quit(answer)[1] or _normalize_line(answer) == CLOCK_COMMAND
        return _append_quit(rf"\boxed{{{answer}}}" if is_ambiguous else answer, quits)
    if not quits and _normalize_line(body.rstrip().rpartition("\n")[2]) == CLOCK_COMMAND:
        return CLOCK_COMMAND
    return _append_quit("", quits)


def format_reply(command: str) -> str:
    """Return a reply that `parse_reply` reads as `command`."""
    body, quits = split_quit(command)
    if answer := extract_answer(body):
        padding = " " * answer.endswith("\\")  # which would escape the closing brace
        body = rf"\boxed{{{answer}{padding}}}"
    return _append_quit(body, quits)


def _append_quit(text: str, quits: bool) -> str:
    return f"{text}\n{QUIT_COMMAND}".lstrip() if quits else text


def _normalize_line(line: str) -> str:
    return " ".join(line.strip(_LINE_DECORATION).lower().split())
