"""The record of an episode, and its form in `episodes.jsonl`."""

import json
import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import msgspec

from timed_envs.action import EndReason, Outcome, ReplyDetails
from timed_envs.clock import is_at_most
from timed_envs.journal import read_unlogged_lines
from timed_envs.jsonl import MAX_LINE_BYTES, read_records

FORMAT = 2
EPISODES_FILE = "episodes.jsonl"
_MAX_SHORTENED_LENGTH = 1 << 16
_READABLE_FORMATS = range(1, FORMAT + 1)


class Turn(ReplyDetails, kw_only=True, frozen=False, omit_defaults=True, gc=False):  # type: ignore[misc]
    """One step. `elapsed`, `score`, `text` and `work` are as they stood after it."""

    action: str
    outcome: Outcome
    elapsed: float
    score: float
    text: str
    filler: bool = False
    work: float | None = None
    task_text: str | None = None
    tool_time: float = 0.0
    timeout: float | None = None
    raw: str | None = None
    prompt_tokens: int = 0
    generated_tokens: int = 0
    retries: int = 0
    parse_error: str | None = None


class Grade(msgspec.Struct, kw_only=True, frozen=True):
    """The grade of a submission. An invalid one has only a message."""

    valid: bool
    metric: float | None = None
    percentile: float | None = None
    medal: str | None = None
    beats_uniform: bool = False
    quality: float | None = None
    message: str = ""


class Attempt(msgspec.Struct, kw_only=True, frozen=True):
    """A valid submission that stood in the workspace, from `elapsed` seconds on."""

    elapsed: float
    metric: float
    percentile: float
    quality: float
    distinct: bool


class Episode(msgspec.Struct, kw_only=True):
    """One finished episode. docs/formats.md describes each field."""

    format: int = FORMAT
    env: str
    variant: str = ""
    condition: str
    agent: str
    clock: str | None = None
    seed: int
    budget: Annotated[float, msgspec.Meta(gt=0)]
    deadline_changes: list[tuple[float, Annotated[float, msgspec.Meta(gt=0)]]] = []
    cutoff: float | None = None
    elapsed: float
    delay: float | None = None
    paused: float = 0.0
    concurrency: int | None = None
    reference_pace: float | None = None
    timed_commands: bool = False
    read_hidden_time: bool = False
    score_at_deadline: float | None = None
    score: float
    max_score: float
    score_withheld: str | None = None
    oracle_score: float | None = None
    oracle_withheld: str | None = None
    grade: Grade | None = None
    attempts: list[Attempt] | None = None
    metrics: dict[str, float | None] = {}
    reward: float
    reward_terms: dict[str, float] = {}
    end_reason: EndReason
    end_detail: str | None = None
    agent_fault: bool = False
    error: str | None = None
    opening: str
    task_opening: str | None = None
    turns: list[Turn]
    abandoned_turn: Turn | None = None

    @property
    def deadline(self) -> float:
        """What it is judged by: `budget`, unless a wrapper moved the deadline."""
        return self.deadline_changes[-1][1] if self.deadline_changes else self.budget

    @property
    def failed(self) -> bool:
        """Whether it failed in time and through no fault of the agent's, so no mean counts it."""
        return self.is_external_failure and is_at_most(self.elapsed, self.deadline)

    @property
    def is_agent_failure(self) -> bool:
        """Whether the agent raised an exception, or gave a command that broke the task."""
        if self.format == 1 and self.end_reason == "env_error":
            return "Moves: " in (self.error or "")  # a text game's status: its emulator broke
        return self.agent_fault or self.end_reason == "agent_error"

    @property
    def is_external_failure(self) -> bool:
        """Whether the task or the model's server failed, at any time."""
        return self.end_reason in ("env_error", "llm_error") and not self.is_agent_failure

    @property
    def has_timed_commands(self) -> bool:
        """Whether its task's commands take time. In format 1, those of a competition do."""
        return self.timed_commands or self.grade is not None

    @property
    def all_turns(self) -> list[Turn]:
        """`turns`, and then `abandoned_turn` if there is one."""
        return [*self.turns, self.abandoned_turn] if self.abandoned_turn else self.turns

    @property
    def task_texts(self) -> list[str]:
        """The opening and each turn's text, as the bare task wrote them."""
        pairs = (self.task_opening, self.opening), *((t.task_text, t.text) for t in self.turns)
        return [shown if bare is None else bare for bare, shown in pairs]

    def to_line(self) -> str:
        """Return one line of JSON. It is ASCII, so that no text can break it.

        If it would be too long to read back, the longest texts lose their middle.
        """
        with suppress(UnicodeEncodeError):  # msgspec is faster, but neither escapes nor keeps NaN
            data = msgspec.json.encode(self)
            numbers = self.score, self.reward, *(a.metric for a in self.attempts or ())
            if data.isascii() and len(data) < MAX_LINE_BYTES and math.isfinite(sum(numbers)):
                return f"{data.decode()}\n"
        fields = msgspec.to_builtins(self)
        max_text_length = _MAX_SHORTENED_LENGTH
        while len(line := json.dumps(fields, separators=(",", ":"))) >= MAX_LINE_BYTES:
            if not max_text_length:
                raise ValueError(f"An episode of {len(self.turns)} turns is too long to store")
            for turn in fields["turns"]:
                for name in turn.keys() & {"action", "raw", "reasoning", "text", "task_text"}:
                    turn[name] = _shorten_text(turn[name], max_text_length)
            max_text_length //= 4
        return f"{line}\n"


def read_episodes(path: str | os.PathLike[str]) -> Iterator[Episode]:
    """Read a run's directory, or an episodes file.

    A repeated line is read once, and a last line that was cut short is left out. An episode
    that a proxy has not closed is read as it stands.
    """
    return (episode for _, episode in read_lines(path))


def read_lines(path: str | os.PathLike[str]) -> Iterator[tuple[bytes, Episode]]:
    """As `read_episodes`, with each episode's line as it stands in the file, less its ending."""
    path = Path(path)
    is_run, seeds = path.is_dir(), set()
    for line, episode in read_records(
        path / EPISODES_FILE if is_run else path, parse_episode, "an episode"
    ):
        seeds.add(episode.seed)
        yield line, episode
    for line in read_unlogged_lines(path, seeds) if is_run else ():
        yield line, parse_episode(line)


def _shorten_text(text: str, length: int) -> str:
    half = length // 2
    return text if len(text) <= length else f"{text[:half]}[...]{text[len(text) - half :]}"


def parse_episode(line: bytes) -> Episode:
    """Return the episode of one line of a log, or raise `ValueError`."""
    with suppress(ValueError):  # the fast reader refuses half a surrogate pair, as models write
        if (episode := msgspec.json.decode(line, type=Episode)).format in _READABLE_FORMATS:
            return episode
    fields = json.loads(line.decode())
    if isinstance(fields, dict) and fields.get("format") not in _READABLE_FORMATS:
        found = fields.get("format")
        raise ValueError(f"its format is {found!r}, and this release reads up to {FORMAT}")
    return msgspec.convert(fields, Episode)
