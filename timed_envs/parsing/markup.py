"""Labels and heredocs, which every parser must recognise."""

import bisect
import re
from collections import defaultdict

MARKUP = r"""[ \t*_`#>"'\[\]-]{0,16}"""
COLON = rf"{MARKUP}[:\uff1a=]"
_NAME = r"(?:(?:next|final|my) )?(?:action|command)"
LABELS = (  # the most reliable first
    re.compile(rf"^{MARKUP}(?:\d\.{MARKUP})?{_NAME}(?:{COLON}|{MARKUP}$)", re.I | re.M),
    re.compile(rf"\bACTION{COLON}|<action>"),
    re.compile(rf"\baction{COLON}", re.I),
)
HEREDOC = re.compile(r"""(?<!<)<<-?[ \t]*['"\\]?([^\W\d][\w.-]*)""")


def close_emphasis(label: str, rest: str) -> str:
    """Return `rest` without the end of an emphasis or a quotation that `label` left open."""
    if label.count('"') == 2 and (value := re.match(r' *("[^"\n]*")', rest)):  # a JSON fragment
        return value[1]
    for mark in "**", "__", "*", "_", "`":
        if label.count(mark) % 2:
            return re.sub(
                rf"\A{re.escape(mark)}|{re.escape(mark)}(?=[ .]*$)", "", rest, count=1, flags=re.M
            )
    return re.sub(r"\A\*\*(?=\s)", "", rest)


def mask_heredocs(text: str) -> str:
    """Return `text` with `_` for each character of a closed heredoc's body, newlines included."""
    if "<<" not in text:
        return text
    lines, indices_by_content = text.splitlines(keepends=True), defaultdict(list)
    for index, line in enumerate(lines):
        indices_by_content[line.strip()].append(index)
    for index, line in enumerate(lines):
        ends = indices_by_content[match[1]] if (match := HEREDOC.search(line)) else []
        if (position := bisect.bisect(ends, index)) < len(ends):
            lines[index] = f"{line[:-1]} "
            for body_index in range(index + 1, ends[position]):
                lines[body_index] = "_" * len(lines[body_index])
    return "".join(lines)
