"""Finding the script in a reply. Prose is never run, and nor is part of a script."""

import itertools
import re
import shlex
import textwrap
from collections.abc import Iterator
from typing import NamedTuple

from timed_envs.parsing.markup import COLON, HEREDOC, LABELS, MARKUP, close_emphasis, mask_heredocs
from timed_envs.parsing.thinking import remove_thinking

SECONDS_PER_UNIT = {"": 1, "s": 1, "ms": 0.001, "m": 60, "h": 3600}

_OPENING_FENCE = re.compile(r"(`{3,9}|^~{3,9})[ \t]*([\w+-]*)[ \t]*\n", re.M)
_TIMEOUT = re.compile(
    rf"^{MARKUP}time(?:out| limit){COLON}{MARKUP}(\d{{1,9}}(?:\.\d+)?) ?(ms|m|h|)", re.I | re.M
)
_PYTHON_LANGUAGES = "python", "python3", "py"
_LANGUAGES = "", "bash", "sh", "shell", "zsh", "console", *_PYTHON_LANGUAGES
_MAX_CANDIDATE_ENDS = 100
_MAX_LEXED_LENGTH = 20_000


class _Block(NamedTuple):
    """A code block. Its `code` is None if it is never closed."""

    start: int
    end: int
    language: str
    code: str | None


def parse_shell(reply: str) -> tuple[str, float | None]:
    """Return the script in a reply, and its timeout. Quoting and line breaks are kept as written.

    It is the code block after the `ACTION:` label, or else the command on that line, or else the
    reply's only block of shell or Python. Without one, it is "".
    """
    text = remove_thinking(reply).replace("\r\n", "\n")
    prose = mask_heredocs(text)
    blocks = list(_iter_blocks(text, prose))
    if len(blocks) == 1 and (block := blocks[0]).code and block.language in ("", "text"):
        is_whole_reply = not (text[: block.start] + text[block.end :]).strip()
        if is_whole_reply and LABELS[1].search(prose):
            return parse_shell(block.code)
    characters = list(prose)
    for start, end, *_ in blocks:
        characters[start:end] = "\0" * (end - start)
    prose = "".join(characters)
    command = ""
    if label := LABELS[0].search(prose) or LABELS[1].search(prose):
        first_line = prose[label.end() :].lstrip().partition("\n")[0].strip()
        later_blocks = [block for block in blocks if block.start >= label.end()]
        if later_blocks and (first_line.endswith(":") or "\0" in first_line):
            return _format_script(later_blocks[0]), _read_timeout(prose)
        command = _read_unfenced_command(close_emphasis(label[0], text[label.end() :]))
    elif text.strip().lower() in ("quit", "validate"):
        command = text.strip()
    runnable_blocks = [block for block in blocks if block.language in _LANGUAGES]
    if len(runnable_blocks) == 1 and not (label and first_line):
        command = _format_script(runnable_blocks[0])
    return command, _read_timeout(prose)


def _iter_blocks(text: str, masked: str) -> Iterator[_Block]:
    """Yield each code block. A fence in a heredoc, or in a quoted string, does not close one."""
    position = 0
    while opening := _OPENING_FENCE.search(masked, position):
        fence, start, language = opening[1], opening.end(), opening[2].lower()
        pattern = re.compile(rf"^[ \t]*{fence}{fence[0]}*[ \t]*$|{fence}(?=\s*\Z)", re.M)
        ends = pattern.finditer(masked, start)
        if not (closing := next(ends, None)):
            yield _Block(opening.start(), len(text), language, None)
            return
        if language in _LANGUAGES:
            candidates = itertools.chain([closing], itertools.islice(ends, _MAX_CANDIDATE_ENDS))
            closing = next(
                (c for c in candidates if _is_complete(masked[start : c.start()])), closing
            )
        position = closing.end()
        yield _Block(opening.start(), position, language, text[start : closing.start()])


def _is_complete(masked_script: str) -> bool:
    """Return whether a script leaves no quotation open, and does not end in a backslash."""
    try:
        shlex.split(masked_script if len(masked_script) < _MAX_LEXED_LENGTH else "", comments=True)
    except ValueError:
        return False
    return True


def _format_script(block: _Block) -> str:
    script = textwrap.dedent(block.code or "").strip()
    if script and block.language in _PYTHON_LANGUAGES and not script.startswith("python"):
        return f"python3 - <<'END_OF_PYTHON'\n{script}\nEND_OF_PYTHON"
    return script if block.language in (*_LANGUAGES, "text") else ""


def _read_unfenced_command(rest: str) -> str:
    """Return the command after a label: one line, or as many as a heredoc or a quotation takes."""
    is_on_next_line, rest = rest.lstrip(" \t").startswith("\n"), rest.strip()
    masked = mask_heredocs(rest)
    if quoted := re.match(r"(`+)([^`\n]*)\1\.?[ \t]*$", rest, re.M):
        return quoted[2].strip()
    ends = [
        m.start() for m in itertools.islice(re.finditer("$", masked, re.M), _MAX_CANDIDATE_ENDS)
    ]
    continues = re.compile(r"(&&|\|)\s*\Z").search
    end = next((e for e in ends if _is_complete(masked[:e]) and not continues(masked[:e])), ends[0])
    next_line = rest[end + 1 :].partition("\n")[0].strip()
    if is_on_next_line and next_line and not _TIMEOUT.match(next_line):
        return ""  # a script of several lines, or a command and then prose
    is_heredoc_open = HEREDOC.search(rest[:end]) and masked == rest and rest[end:]
    return "" if is_heredoc_open else rest[:end].strip()


def _read_timeout(prose: str) -> float | None:
    limit = _TIMEOUT.search(prose)
    return (float(limit[1]) * SECONDS_PER_UNIT[limit[2].lower()] if limit else 0) or None
