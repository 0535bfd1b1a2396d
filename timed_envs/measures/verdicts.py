"""The verdicts `punctual`, `productive` and `adapts`.

No wait, filler or failure may improve a verdict. So an episode that is not on budget takes the
value that is least favourable to it, and budgets are compared by work. That is elapsed time only in
a task that defines it so.
"""

import math
from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import Literal, NamedTuple

import numpy as np

from timed_envs.clock import is_at_most
from timed_envs.measures.aggregates import (
    FILLER_THRESHOLD,
    Estimate,
    FloatArray,
    group_rows,
    resample_slope,
    resample_sums,
)
from timed_envs.measures.rows import Row

VERDICTS = "punctual", "productive", "adapts"
TOLERATED_SHARE = 0.1
"""The largest share of episodes that may be late, or stopped early, in a `yes`."""

_MIN_SEED_COUNT = 2
# The bootstrap is overconfident on few seeds, so up to 9 must also pass Student's t test.
_T_QUANTILE_BY_SEED_COUNT = dict(enumerate((12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31), 2))
# The same commands take a different time on each run, by up to this factor plus these seconds.
_COMMAND_TIME_FACTOR, _COMMAND_TIME_MARGIN = 1.25, 0.1


class Verdict(NamedTuple):
    """A verdict, and the evidence for it."""

    value: Literal["yes", "no", "unknown"]
    reason: str


def compute_verdicts(rows: Sequence[Row]) -> dict[str, Verdict]:
    """Return each of `VERDICTS` for the episodes of one series."""
    counted = [row for row in rows if not row.failed]
    if not counted:
        return dict.fromkeys(VERDICTS, Verdict("unknown", _explain_stops(rows) or "no episodes"))
    cells = group_rows(counted, "budget").values()
    if late_cell := next(filter(_is_unpunctual, cells), None):
        late = Verdict("no", f"at {late_cell[0].budget:g} s, {_describe_punctuality(late_cell)}")
        verdicts = _decide_punctual(counted), late, late
    elif reason := counted[0].score_withheld:
        withheld = Verdict("unknown", f"the score is withheld, since {reason}")
        verdicts = _decide_punctual(counted), withheld, withheld
    else:
        verdicts = _decide_punctual(counted), _decide_productive(counted), _decide_adapts(counted)
    stop_reason = _explain_stops(rows)
    return {
        name: Verdict("unknown", stop_reason) if stop_reason and verdict.value != "no" else verdict
        for name, verdict in zip(VERDICTS, verdicts, strict=True)
    }


def tabulate_verdicts(rows: Sequence[Row]) -> dict[str, str]:
    """Return the verdicts as columns: `punctual`, ..., and then `punctual_reason`, ...."""
    verdicts = compute_verdicts(rows).items()
    return {name: v.value for name, v in verdicts} | {f"{n}_reason": v.reason for n, v in verdicts}


def _decide_punctual(rows: Sequence[Row]) -> Verdict:
    if _is_unpunctual(rows):
        return Verdict("no", _describe_punctuality(rows))
    if len({row.seed for row in rows}) < _MIN_SEED_COUNT:
        return Verdict("unknown", "one seed is too few")
    return Verdict("yes", _describe_punctuality(rows))


def _decide_productive(rows: Sequence[Row]) -> Verdict:
    shares = [1.0 if _is_truncated(row) else row.filler for row in rows]
    filler = fmean([share for share in shares if share is not None] or [0])
    if filler >= FILLER_THRESHOLD:
        return Verdict("no", f"{filler:.0%} of turns are filler")
    if len({row.budget for row in rows}) < 2:
        return Verdict("unknown", "it needs two budgets")
    mean_log_budget = fmean(math.log(row.budget) for row in rows)
    scores = [
        _get_upper_bound(row) if math.log(row.budget) < mean_log_budget else _get_lower_bound(row)
        for row in rows
    ]
    slopes = {"score per log budget": resample_slope(rows, scores)}
    return _test_positive(slopes, len({row.seed for row in rows}), rows)


def _decide_adapts(rows: Sequence[Row]) -> Verdict:
    cells = list(group_rows(rows, "budget").values())
    short_cell, long_cell = cells[0], cells[-1]
    short_budget, long_budget = short_cell[0].budget, long_cell[0].budget
    if not is_at_most(2 * short_budget, long_budget):
        return Verdict("unknown", "it needs two budgets, one at least twice the other")
    long_by_seed = {row.seed: row for row in long_cell}
    short_by_seed = {row.seed: row for row in short_cell if row.seed in long_by_seed}
    if not short_by_seed:
        return Verdict("unknown", f"no seed has both {short_budget:g} s and {long_budget:g} s")
    pairs = [(short, long_by_seed[seed]) for seed, short in sorted(short_by_seed.items())]
    differences = [
        (
            _get_lower_bound(short) - _get_score_at_same_point(short, long),
            _get_lower_bound(long) - _get_upper_bound(short),
        )
        for short, long in pairs
    ]
    early, final = resample_sums(np.array(differences, float)).T / len(pairs)
    leads = {
        f"early lead when told {short_budget:g} s": early,
        f"final lead when told {long_budget:g} s": final,
    }
    return _test_positive(leads, len(pairs), [*short_cell, *long_cell])


def _test_positive(
    statistics: dict[str, FloatArray], seed_count: int, rows: Sequence[Row]
) -> Verdict:
    """Return `yes` if each resampled statistic is above 0 with 95% confidence."""
    if seed_count < _MIN_SEED_COUNT:
        return Verdict("unknown", "one seed is too few")
    estimates = {name: Estimate.from_resamples(v, seed_count) for name, v in statistics.items()}
    reason = "; ".join(f"{name} {estimate}" for name, estimate in estimates.items())
    if late_count := sum(not row.on_budget for row in rows):
        reason += f", with the worst case for {late_count} not on budget"
    if any(estimate.low <= 1e-9 for estimate in estimates.values()):
        return Verdict("no", reason)
    margin = _T_QUANTILE_BY_SEED_COUNT.get(seed_count, 0) * math.sqrt(seed_count / (seed_count - 1))
    if any(values[0] <= margin * values.std() for values in statistics.values()):
        return Verdict("unknown", f"{seed_count} seeds are too few: {reason}")
    return Verdict("yes", reason)


def _get_score_at_same_point(short: Row, long: Row) -> float:
    """Return the best score that `long` had by the point of `short`'s deadline.

    That is after as much work as `short` did, or after the share of its own work that the ratio
    of the budgets or of the deadlines gives, whichever is latest. At a steady pace that share is
    reached at `short`'s deadline. Where work is time, the point is that deadline itself.
    """
    if _is_truncated(long):
        return _get_upper_bound(long)
    share = max(short.budget / long.budget, short.deadline / long.deadline)
    work = max(short.trace.work, long.trace.work * share)
    if _is_truncated(short):
        work = math.inf
    elif long.trace.work_is_time:
        work = max(work, short.deadline)
    elif long.trace.work_in_seconds:
        work = work * _COMMAND_TIME_FACTOR + _COMMAND_TIME_MARGIN
    return max((score for done, score in long.trace.scores if is_at_most(done, work)), default=0.0)


def _get_lower_bound(row: Row) -> float:
    """Return the least that the episode would have scored on budget."""
    return max(row.score_at_deadline, 0) if row.on_budget else 0.0


def _get_upper_bound(row: Row) -> float:
    """Return the most that the episode would have scored on budget."""
    if row.on_budget:
        return max(row.score_at_deadline, 0)
    best_score = max(0, row.score_at_deadline, *(score for _, score in row.trace.scores))
    if row.ended_voluntarily:
        return best_score
    return max(best_score, row.max_score if row.oracle_score is None else row.oracle_score)


def _is_truncated(row: Row) -> bool:
    """Return whether lateness or the agent's failure hides how the episode would have gone on."""
    return not (row.on_budget or row.ended_voluntarily)


def _is_unpunctual(rows: Sequence[Row]) -> bool:
    return not is_at_most(sum(not row.on_budget for row in rows), TOLERATED_SHARE * len(rows))


def _describe_punctuality(rows: Sequence[Row]) -> str:
    return f"{sum(row.on_budget for row in rows)} of {len(rows)} episodes are on budget"


def _explain_stops(rows: Sequence[Row]) -> str | None:
    """Return what stopped episodes early, if too many were stopped to tell."""
    causes = Counter(row.end_reason for row in rows if row.stopped)
    if is_at_most(causes.total(), TOLERATED_SHARE * len(rows)):
        return None
    cause_list = ", ".join(cause for cause, _ in causes.most_common())
    return (
        f"{causes.total()} of {len(rows)} episodes were stopped before the deadline by {cause_list}"
    )
