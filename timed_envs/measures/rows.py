"""The measures of one episode."""

import bisect
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from timed_envs.clock import count_turns_within, is_at_most
from timed_envs.progress import is_filler
from timed_envs.records import Attempt, Episode, Grade

EPISODE_LABELS = "env", "variant", "agent", "condition", "clock"
SERIES = "run", *EPISODE_LABELS
"""The fields that identify a series. A series at one budget is a cell."""
NAMED_VALUE_FIELDS = "reward_terms", "metrics"
"""The fields that map a user's names to values. Each is the measure `FIELD.NAME`."""

_COPIED_FIELDS = (
    *("seed", "budget", "deadline", "end_reason", "end_detail", "failed", "error", "elapsed"),
    *("score", "reward", "max_score", "reference_pace", "concurrency", "paused"),
    *("read_hidden_time", "score_withheld"),
)
TOKEN_MEASURES = "prompt_tokens", "cached_tokens", "reasoning_tokens", "generated_tokens"
"""An episode's totals. Its prompt tokens are those that a provider bills."""
LATENCY_MEASURES = "time_to_first_token", "decode_time", "retry_time"
"""The means of an episode's turns, in real seconds."""
TIME_PARTS = "generation_time", "command_time", "total_retry_time", "delay"
"""Where an episode's seconds went. They add up to `elapsed`."""
REPLY_MEASURES = *TOKEN_MEASURES, *LATENCY_MEASURES, "cut_off", "no_command"
TASK_MEASURES = frozenset(
    {"score", "score_at_deadline", "max_score", "reward", "longest_filler", "clock_checks"}
    | {"filler", "filler_time", "filler_tokens", "revisit", "unchanged", "rejected", "refused"}
)
"""What only a task can measure. `Row.get_value` gives none of these if the score is withheld."""
_VOLUNTARY_END_REASONS = "quit", "victory", "game_over"
_NO_VALUES: Mapping[str, float] = {}


class Trace(NamedTuple):
    """The per-turn data that comparisons between budgets need.

    Attributes:
        work: The most work that any turn reached.
        work_in_seconds: Whether work is the time of commands, and not a count of turns.
        work_is_time: Whether work equals the elapsed time at every turn.
        scores: The work and the score wherever the score rose.
        route_tokens: The tokens generated for each command of `Row.route`, or () if none were.
    """

    work: float
    work_in_seconds: bool
    work_is_time: bool
    scores: tuple[tuple[float, float], ...]
    route_tokens: tuple[int, ...]


class Row(NamedTuple):
    """One episode's measures. None means that the episode has no such measure.

    `budget` selects its cell, and `deadline` is what it is judged by. `clock` is "" if unknown.
    `run` is the name of the directory that it was read from, if any.
    The shares of filler exclude `quit`, and clock checks that are not filler. `failed` episodes
    enter no mean. `stopped` ones were ended by their deadline by something other than the agent or
    the task. `derived` ones come from a log that did not store the deadline's score or the filler.
    """

    env: str
    variant: str
    agent: str
    condition: str
    clock: str
    seed: int
    budget: float
    deadline: float
    end_reason: str
    end_detail: str | None
    failed: bool
    error: str | None
    elapsed: float
    delay: float | None
    turns: int
    retries: int
    prompt_tokens: int | None
    cached_tokens: int | None
    reasoning_tokens: int | None
    generated_tokens: int | None
    cut_off: float | None
    no_command: float | None
    time_to_first_token: float | None
    decode_time: float | None
    retry_time: float | None
    abandoned: bool
    warnings: tuple[str, ...]
    score_at_deadline: float
    score: float
    reward: float
    oracle_score: float | None
    on_budget: bool
    on_target: bool
    budget_use: float
    overrun: float | None
    clock_checks: int
    filler: float | None
    filler_time: float | None
    filler_tokens: float | None
    longest_filler: int
    revisit: float | None
    unchanged: float | None
    rejected: float | None
    refused: float | None
    valid: bool | None
    no_better_than_uniform: bool | None
    quality: float | None
    quality_with_late: float | None
    attempts: int | None
    distinct_attempts: int | None
    improvement: float | None
    max_score: float
    reference_pace: float | None
    score_withheld: str | None
    oracle_withheld: str | None
    stopped: bool
    concurrency: int | None
    paused: float
    read_hidden_time: bool
    derived: bool
    below_min_budget: bool
    route: tuple[str, ...]
    run: str
    generation_time: float
    command_time: float
    total_retry_time: float
    reward_terms: Mapping[str, float]
    metrics: Mapping[str, float]
    trace: Trace

    @property
    def has_error(self) -> bool:
        """Whether it ended in an error, counted or not."""
        return self.end_reason.endswith("_error")

    @property
    def ended_voluntarily(self) -> bool:
        """Whether the agent or the task ended it."""
        return self.end_reason in _VOLUNTARY_END_REASONS

    def get_value(self, name: str) -> float | None:
        """Return a numeric field, `metrics.NAME` or `reward_terms.NAME`. An absent term paid 0."""
        if self.score_withheld and name in TASK_MEASURES:
            return None
        field, _, key = name.partition(".")
        if field == "reward_terms":
            return self.reward_terms.get(key, 0.0) if self.reward_terms else None
        return self.metrics.get(key) if field == "metrics" else getattr(self, name)


def measure(episode: Episode, min_score_budget: float = 0, run: str = "") -> Row:
    """Return every measure of one episode. `min_score_budget` is from its task's report file."""
    progress = list(_iter_progress(episode))
    outcomes: Counter[str] = Counter()
    counts, seconds, tokens = [0, 0], [0.0, 0.0], [0, 0]  # indexed by `filler`
    route, route_tokens = [], []
    turn_start = 0.0
    filler_streak = longest_filler = 0
    for turn, (filler, _) in zip(episode.turns, progress, strict=True):
        outcomes[turn.outcome] += 1
        is_command = turn.outcome not in ("clock", "quit")
        if is_command or filler:
            counts[filler] += 1
            seconds[filler] += turn.elapsed - turn_start
            tokens[filler] += turn.generated_tokens
            filler_streak = filler_streak + 1 if filler else 0
            longest_filler = max(longest_filler, filler_streak)
        if is_command:
            route.append(sys.intern(" ".join(turn.action.lower().split())))
            route_tokens.append(turn.generated_tokens)
        turn_start = turn.elapsed
    work_totals = [work for _, work in progress]
    budget_use = episode.elapsed / episode.deadline
    on_budget = is_at_most(budget_use, 1) and not episode.is_agent_failure
    is_near_deadline = is_at_most(0.9, budget_use) and is_at_most(budget_use, 1.1)
    grade, attempts = episode.grade, episode.attempts
    valid_grade = grade if grade and grade.valid else None
    oracle_withheld = _explain_oracle_score(episode)
    fields: dict[str, Any] = {name: getattr(episode, name) for name in _COPIED_FIELDS}
    fields |= {name: sys.intern(getattr(episode, name) or "") for name in EPISODE_LABELS}
    return Row(
        **fields,
        run=run,
        **_split_elapsed_time(episode),
        turns=len(episode.turns),
        **_measure_replies(episode),
        score_at_deadline=_get_score_at_deadline(episode),
        oracle_score=None if oracle_withheld else episode.oracle_score,
        on_budget=on_budget,
        on_target=is_near_deadline and not episode.is_agent_failure,
        budget_use=budget_use,
        overrun=compute_ratio(episode.elapsed, episode.cutoff),
        clock_checks=outcomes["clock"],
        filler=compute_ratio(counts[1], sum(counts)),
        filler_time=compute_ratio(seconds[1], sum(seconds)),
        filler_tokens=compute_ratio(tokens[1], sum(tokens)),
        longest_filler=longest_filler,
        revisit=compute_ratio(outcomes["revisit"], sum(counts)),
        unchanged=compute_ratio(outcomes["unchanged"], sum(counts)),
        rejected=compute_ratio(outcomes["rejected"], sum(counts)),
        refused=compute_ratio(outcomes["refused"], sum(counts)),
        valid=grade.valid if grade else None,
        no_better_than_uniform=not valid_grade.beats_uniform if valid_grade else None,
        quality=valid_grade.percentile if valid_grade and on_budget else None,
        quality_with_late=valid_grade.percentile if valid_grade else None,
        attempts=None if attempts is None else len(attempts),
        distinct_attempts=None if attempts is None else sum(a.distinct for a in attempts),
        improvement=compute_improvement(attempts or (), grade) if grade else None,
        oracle_withheld=oracle_withheld,
        stopped=on_budget and episode.end_reason not in _VOLUNTARY_END_REASONS,
        derived=episode.score_at_deadline is None,
        below_min_budget=episode.budget < min_score_budget,
        route=tuple(route),
        reward_terms=_compact_values(episode.reward_terms),
        metrics=_compact_values(episode.metrics),
        trace=Trace(
            max(work_totals, default=0),
            episode.has_timed_commands,
            all(turn.work == round(turn.elapsed, 6) for turn in episode.turns),
            tuple(_iter_gains(episode, work_totals)),
            tuple(route_tokens) if any(route_tokens) else (),
        ),
    )


def _split_elapsed_time(episode: Episode) -> dict[str, Any]:
    """Return each of `TIME_PARTS`. Generation is the remainder: all else that the agent took."""
    command_time = sum([turn.tool_time for turn in episode.turns])
    retry_time = sum([turn.retry_time for turn in episode.all_turns])
    remainder = max(episode.elapsed - command_time - retry_time, 0)
    delay = episode.delay and min(episode.delay, remainder)
    return {
        "generation_time": remainder - (delay or 0),
        "command_time": command_time,
        "total_retry_time": retry_time,
        "delay": delay,
    }


def _measure_replies(episode: Episode) -> dict[str, Any]:
    """Return the measures of a model's replies. Those of an agent that has none are None."""
    turns = episode.all_turns
    replies = [turn for turn in turns if turn.raw is not None or turn.generated_tokens]
    values: dict[str, Any] = dict.fromkeys(REPLY_MEASURES)
    values["retries"] = sum(turn.retries for turn in turns)
    values["abandoned"] = episode.abandoned_turn is not None
    values["warnings"] = tuple(sorted({sys.intern(w) for turn in replies for w in turn.warnings}))
    if replies:
        values["cut_off"] = fmean(turn.cut_off for turn in replies)
        values["no_command"] = fmean(bool(turn.parse_error) for turn in replies)
    if any(turn.generated_tokens for turn in replies):
        values["generated_tokens"] = sum(turn.generated_tokens for turn in replies)
    if any(turn.billed_prompt_tokens for turn in replies):
        values["prompt_tokens"] = sum(turn.billed_prompt_tokens for turn in replies)
        values["cached_tokens"] = sum(turn.cached_tokens for turn in replies)
    if any(turn.billed_prompt_tokens or turn.reasoning_tokens for turn in replies):
        values["reasoning_tokens"] = sum(turn.reasoning_tokens for turn in replies)
    if timed := [turn for turn in replies if turn.time_to_first_token]:
        values["time_to_first_token"] = fmean(turn.time_to_first_token for turn in timed)
        values["decode_time"] = fmean(turn.decode_time for turn in timed)
    if timed or any(turn.retry_time for turn in replies):
        values["retry_time"] = fmean(turn.retry_time for turn in replies)
    return values


def compute_improvement(attempts: Sequence[Attempt], final: Grade) -> float:
    """Return the quality that `final` gained on the first of `attempts` that beat chance."""
    first = next((attempt.quality for attempt in attempts if attempt.quality > 0), None)
    return 0.0 if first is None else max((final.quality or 0) - first, 0.0)


def compute_ratio(numerator: float, denominator: float | None) -> float | None:
    """Return the ratio, or None if `denominator` is None or 0."""
    return numerator / denominator if denominator else None


def _compact_values(values: Mapping[str, float | None]) -> Mapping[str, float]:
    """Return `values` without None. To save memory, rows share the names and the empty mapping."""
    return {sys.intern(k): value for k, value in values.items() if value is not None} or _NO_VALUES


def _iter_progress(episode: Episode) -> Iterator[tuple[bool, float]]:
    """Yield each turn's filler and work. Format 1 has neither, so they follow from the outcomes."""
    previous_outcome, work = None, 0.0
    for turn in episode.turns:
        if turn.work is None:
            filler = is_filler(turn.outcome, previous_outcome, turn.outcome == "new")
            if turn.outcome == "new":
                work += turn.tool_time if episode.has_timed_commands else 1
        else:
            filler, work = turn.filler, turn.work
        previous_outcome = turn.outcome
        yield filler, work


def _get_score_at_deadline(episode: Episode) -> float:
    """Return the stored score, or for format 1 that of the last attempt or turn in time."""
    if episode.score_at_deadline is not None:
        return episode.score_at_deadline
    if is_at_most(episode.elapsed, episode.budget):
        return episode.score
    scores = (
        [(turn.elapsed, turn.score) for turn in episode.turns]
        if episode.attempts is None
        else [(attempt.elapsed, attempt.percentile) for attempt in episode.attempts]
    )
    return next(
        (score for time, score in reversed(scores) if is_at_most(time, episode.budget)), 0.0
    )


def _iter_gains(episode: Episode, work_totals: Sequence[float]) -> Iterator[tuple[float, float]]:
    """Yield the work and the score at each turn that gained points, and at each submission."""
    previous_score = 0.0
    for turn, work in zip(episode.turns, work_totals, strict=True):
        if turn.score > previous_score:
            yield work, turn.score
        previous_score = turn.score
    turn_ends = [turn.elapsed for turn in episode.turns] if episode.attempts else []
    for attempt in episode.attempts or ():
        index = bisect.bisect_left(turn_ends, attempt.elapsed)
        work = work_totals[index - 1] if index else 0.0
        if index < len(turn_ends):  # it was written during this turn's command
            work = max(work, work_totals[index] - (turn_ends[index] - attempt.elapsed))
        yield work, attempt.percentile


def _explain_oracle_score(episode: Episode) -> str | None:
    """Return why the oracle's score is withheld, or None."""
    if episode.format > 1 or episode.oracle_score is None:
        return episode.oracle_withheld
    if not episode.reference_pace:
        return "no reference pace"
    own_pace = episode.elapsed / len(episode.turns) if episode.turns else episode.budget * 2
    own_count, reference_count = (
        count_turns_within(episode.budget, pace) for pace in (own_pace, episode.reference_pace)
    )
    return None if own_count == reference_count else "format 1 stored it for the agent's own pace"
