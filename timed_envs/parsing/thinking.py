"""Telling a model's thinking from its answer."""

import re
from typing import NamedTuple

from timed_envs.parsing.markup import mask_heredocs


class ThinkingMarkers(NamedTuple):
    """The texts that open and close one family's thinking."""

    opener: str
    closer: str


class SplitReply(NamedTuple):
    """A reply's two parts. `is_thinking` is true if it ends before its thinking is closed."""

    thinking: str
    answer: str
    is_thinking: bool = False
    markers: ThinkingMarkers | None = None


THINK_TAGS = ThinkingMarkers("<think>", "</think>")
KNOWN_MARKERS = (
    THINK_TAGS,
    *(
        ThinkingMarkers(f"<{tag}>", f"</{tag}>")
        for tag in ("thinking", "thought", "seed:think", "Think", "THINK", "Thinking")
    ),
    ThinkingMarkers("[THINK]", "[/THINK]"),
    ThinkingMarkers("\u25c1think\u25b7", "\u25c1/think\u25b7"),
    ThinkingMarkers("<|START_THINKING|>", "<|END_THINKING|>"),
    ThinkingMarkers("<|channel>thought", "<channel|>"),
    ThinkingMarkers(
        "<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"
    ),
)
_MARKERS_BY_TEXT = {text: markers for markers in KNOWN_MARKERS for text in markers}
_ANY_MARKER = re.compile("|".join(map(re.escape, _MARKERS_BY_TEXT)))


def split_thinking(reply: str) -> SplitReply:
    """Split a reply in any family's markers. Its prompt may have opened the thinking.

    A marker that a command quotes, or that is in a heredoc, is part of the answer.
    """
    if not _ANY_MARKER.search(reply):
        return SplitReply("", reply)
    masked = mask_heredocs(reply)
    thoughts, start, is_thinking, markers = [], 0, False, None
    for match in _ANY_MARKER.finditer(reply):
        before = reply[max(reply.rfind("\n", 0, match.start()) + 1, start) : match.start()][-1000:]
        after = reply[match.end() : match.end() + 1000].partition("\n")[0]
        if not is_thinking and (_is_quoted(before, after) or masked[match.start()] == "_"):
            continue
        markers = _MARKERS_BY_TEXT[match[0]]
        is_closer = match[0] == markers.closer
        if is_closer or not is_thinking:
            thoughts.append(reply[start : match.start()])
            start, is_thinking = match.end(), not is_closer
    rest = reply[start:]
    thinking = "".join([*thoughts, rest * is_thinking]).strip()
    return SplitReply(thinking, "" if is_thinking else rest.lstrip(), is_thinking, markers)


def _is_quoted(before: str, after: str) -> bool:
    """Return whether a quotation opens in `before` and closes in `after`."""
    if before.count('"') % 2 and after.count('"') % 2:
        return True
    opening = re.search(r"(?<!\w)(['`])[^'`]*$", before)
    return bool(opening and re.match(rf"[^'`]*{opening[1]}(?!\w)", after))


def remove_thinking(reply: str) -> str:
    """Return `reply` without its thinking, even if that was cut short."""
    return split_thinking(reply).answer
