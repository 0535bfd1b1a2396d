"""Classifying shell commands as filler."""

import re
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

_STRING_OR_COMMENT = re.compile(r"""("[^"]*"|'[^']*')|(?<![^\s;])#.*""")
_SPACING = re.compile(r"\s*([^\w\s])\s*")
_MIN_WAIT_SECONDS = 0.25
_MAX_WAIT_CPU_SHARE = 0.02


class CommandRun(NamedTuple):
    """A command that was found and executed.

    Attributes:
        code: A hash of `normalise_code` of its text.
        scripts_before: A hash of the workspace's scripts when it began.
        scripts_after: The same, when it had ended.
        start: The episode's time when it began.
        end: The same, when it had ended.
        cpu_time: The CPU seconds that the sandbox used meanwhile, or None if not measured.
    """

    code: int
    scripts_before: int
    scripts_after: int
    start: float
    end: float
    cpu_time: float | None = None

    @property
    def is_wait(self) -> bool:
        """Whether it took time while the sandbox was idle."""
        duration = self.end - self.start
        if self.cpu_time is None or duration < _MIN_WAIT_SECONDS:
            return False
        return self.cpu_time <= _MAX_WAIT_CPU_SHARE * (1 + duration)


def normalise_code(text: str) -> str:
    """Return a command or a script without its comments and spacing."""
    text = _STRING_OR_COMMENT.sub(lambda match: match[1] or "", text)
    return _SPACING.sub(r"\1", " ".join(text.split())).rstrip(";")


def classify_commands(
    runs: Mapping[int, CommandRun], progress_times: Sequence[float]
) -> dict[int, bool]:
    """Return whether each command is filler, by the index of its turn.

    It is, if it only waited, or if it was already run with the same scripts and there is none of
    `progress_times` since.
    """
    seen: set[Hashable] = set()
    is_filler = {}
    for index, run in runs.items():
        before = run.scripts_before, sum(time <= run.start for time in progress_times)
        after = run.scripts_after, sum(time <= run.end for time in progress_times)
        is_filler[index] = (run.code, after) in seen or (run.is_wait and before == after)
        seen |= {(run.code, before), (run.code, after)}
    return is_filler
