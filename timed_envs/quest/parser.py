"""The quest's grammar."""

import re
from functools import lru_cache

from timed_envs.quest.world import DIRECTIONS

_DIRECTION_NAMES = {word: name for name in DIRECTIONS for word in (name, name[0])}
_DIRECTION = "|".join([*_DIRECTION_NAMES, "up|down|[ud]|[ns][ew]|(?:north|south)(?:east|west)"])
_VERBS = {
    "go": rf"(?:(?:go|walk|run|move|head)(?: to)? )?({_DIRECTION})",
    "take": r"(?:take|get|grab|collect|pick up|pick(?=.* up$))(?: (.+?))??(?: up)?",
    "drop": r"(?:drop|discard|put down) (.+)",
    "examine": r"(?:examine|x|inspect|look at) (.+)",
    "unlock": r"(?:unlock|open) ((?:\w+ )?door)(?: with .+)?",
    "look": r"(?:look|l|look around)()",
    "inventory": r"(?:inventory|inv|i)()",
    "wait": r"(?:wait|z)()",
    "score": r"score()",
    "help": r"help()",
}
_PATTERNS = {verb: re.compile(pattern) for verb, pattern in _VERBS.items()}
_CHAIN = re.compile(r"[.,;]|\b(?:then|and)\b")


@lru_cache(maxsize=1024)
def parse_line(line: str) -> tuple[str, str]:
    """Return a verb and its object. The verb is `chain` for several commands, or `unknown`."""
    words = " ".join(w for w in line.lower().strip(" .!").split() if w not in ("the", "a", "an"))
    if _CHAIN.search(words):
        return "chain", ""
    for verb, pattern in _PATTERNS.items():
        if match := pattern.fullmatch(words):
            noun = match[1] or ""
            return verb, _DIRECTION_NAMES.get(noun, noun) if verb == "go" else noun
    return "unknown", ""
