"""The measures of many episodes."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter, methodcaller
from statistics import fmean
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from timed_envs.clock import is_at_most
from timed_envs.measures.rows import NAMED_VALUE_FIELDS, SERIES, TASK_MEASURES, Row, compute_ratio

FILLER_THRESHOLD = 0.25
"""The mean share of filler from which a cell is flagged."""
CUT_OFF_THRESHOLD = 0.05
"""The mean share of replies that were cut off from which a cell is flagged."""
COLLAPSE_THRESHOLD = 0.9
"""The strategy collapse from which a series is flagged."""
TOKEN_GROWTH_THRESHOLD = 1.25
"""The growth in tokens for the same commands from which a strategy is not flagged as collapsed."""
DELAY_THRESHOLD = 0.02
"""The share of the budget from which our own delay is flagged."""
MIN_PACE_RATIO = 0.9
"""The oracle's share is withheld if turns average less than this times the reference pace."""
RESAMPLE_COUNT = 1000

type FloatArray = NDArray[np.float64]


class Estimate(NamedTuple):
    """A value and its 95% bootstrap interval. With one sample, the bounds are NaN."""

    value: float
    low: float
    high: float

    @classmethod
    def from_resamples(cls, statistics: FloatArray, sample_count: int) -> Estimate:
        """Summarise a statistic of the data, followed by that of each resample."""
        if sample_count < 2:
            return cls(float(statistics[0]), math.nan, math.nan)
        return cls(float(statistics[0]), *map(float, np.percentile(statistics, [2.5, 97.5])))

    def __str__(self) -> str:
        interval = "" if math.isnan(self.low) else f" ({self.low:z.1f} to {self.high:z.1f})"
        return f"{self.value:z.1f}{interval}"


def list_values(rows: Iterable[Row], name: str) -> list[float]:
    """Return the measure `name` of each episode that has it, as `Row.get_value` reads it."""
    get_value = methodcaller("get_value", name) if "." in name else attrgetter(name)  # for speed
    needs_task = name in TASK_MEASURES
    values = (get_value(r) for r in rows if not (r.failed or (needs_task and r.score_withheld)))
    return [float(value) for value in values if value is not None]


def list_named_values(rows: Sequence[Row]) -> list[str]:
    """Return the measure `reward_terms.NAME` or `metrics.NAME` for each name in `rows`."""
    names = {
        field: {k for row in rows for k in getattr(row, field)} for field in NAMED_VALUE_FIELDS
    }
    return [f"{field}.{name}" for field in names for name in sorted(names[field])]


def compute_mean(rows: Iterable[Row], name: str) -> float | None:
    """Return the mean of the measure `name`, over the episodes that have it."""
    return _average_numbers(list_values(rows, name))


def estimate_mean(numbers: Sequence[float]) -> Estimate:
    """Return the mean of `numbers`, with its bootstrap interval."""
    unique_numbers, counts = np.unique(numbers, return_counts=True)
    rng = np.random.default_rng(0)
    draws = rng.multinomial(len(numbers), counts / len(numbers), RESAMPLE_COUNT)
    means = np.append(fmean(numbers), draws @ unique_numbers / len(numbers))
    return Estimate.from_resamples(means, len(numbers))


def group_rows(rows: Iterable[Row], *names: str) -> dict[tuple[object, ...], list[Row]]:
    """Return `rows` grouped and sorted by the fields `names`."""
    groups, get_key = defaultdict(list), attrgetter(*names) if names else lambda row: ()
    for row in rows:
        groups[get_key(row)].append(row)
    return {(key,) if len(names) == 1 else key: groups[key] for key in sorted(groups)}


def list_label_fields(rows: Sequence[Row], names: Sequence[str] = SERIES) -> list[str]:
    """Return those of the fields `names` that vary within `rows`, and always `condition`."""
    return [n for n in names if n == "condition" or len(set(map(attrgetter(n), rows))) > 1]


def has_moved_deadline(rows: Iterable[Row]) -> bool:
    """Return whether any episode's deadline differs from its budget."""
    return any(row.deadline != row.budget for row in rows)


def compute_oracle_share(rows: Sequence[Row]) -> float | None:
    """Return the mean score over the oracle's, averaged over budgets, or None if withheld.

    An episode that is not on budget counts 0, and none counts for more than its oracle's score.
    """
    if explain_oracle_share(rows):
        return None
    shares = (
        compute_ratio(
            sum(min(row.score, row.oracle_score or 0) for row in cell if row.on_budget),
            sum(list_values(cell, "oracle_score")),
        )
        for cell in _group_oracle_rows(rows)
    )
    return _average_numbers([share for share in shares if share is not None])


def explain_oracle_share(rows: Sequence[Row]) -> str | None:
    """Return why the share of the oracle is withheld, or None if it is not."""
    for row in rows:
        if row.oracle_withheld and not row.failed:
            return row.oracle_withheld
    for cell in _group_oracle_rows(rows):
        reference_time = sum(row.turns * (row.reference_pace or 0) for row in cell)
        if not is_at_most(MIN_PACE_RATIO * reference_time, sum(row.elapsed for row in cell)):
            return f"turns are over {1 - MIN_PACE_RATIO:.0%} shorter than the reference pace"
    return None


def estimate_score_slope(rows: Iterable[Row]) -> Estimate | None:
    """Return the slope of `max(score_at_deadline, 0)` against the natural log of the budget."""
    counted = [row for row in rows if not (row.failed or row.score_withheld)]
    if len({row.budget for row in counted}) < 2:
        return None
    scores = [max(row.score_at_deadline, 0) for row in counted]
    seed_count = len({row.seed for row in counted})
    return Estimate.from_resamples(resample_slope(counted, scores), seed_count)


def resample_slope(rows: Sequence[Row], scores: Sequence[float]) -> FloatArray:
    """Return the slope of `scores` against log budget, and then that of each resample of seeds."""
    x, y = np.log([row.budget for row in rows]), np.array(scores)
    x -= x.mean()
    seeds = np.unique([row.seed for row in rows], return_inverse=True)[1]
    sums = np.stack([np.bincount(seeds, term) for term in (x**0, x, y, x * x, x * y)], axis=1)
    n, sx, sy, sxx, sxy = resample_sums(sums).T
    denominator = n * sxx - sx * sx
    has_slope = denominator > 1e-12 * denominator[0]  # a resample may hold a single budget
    slopes: FloatArray = (n * sxy - sx * sy)[has_slope] / denominator[has_slope]
    return slopes


def resample_sums(table: FloatArray) -> FloatArray:
    """Return the column sums of `table`, and then those of each bootstrap resample of its rows.

    The resamples depend on the row count alone, so lowering a value never raises a sum.
    """
    rng, count = np.random.default_rng(0), len(table)
    draws = (
        np.bincount(rng.integers(count, size=count), minlength=count) for _ in range(RESAMPLE_COUNT)
    )
    return np.array([table.sum(axis=0), *(draw @ table for draw in draws)])


def compute_strategy_collapse(rows: Iterable[Row]) -> float | None:
    """Return the share of the shorter budget's commands that are a prefix of the longer one's.

    It is averaged over each pair of budgets on each seed. `quit` and clock checks are excluded.
    """
    return _average_numbers(
        [length / len(short.route) for short, _, length in _iter_prefixes(rows)]
    )


def list_flags(rows: Sequence[Row]) -> list[str]:
    """Return the caveats that apply to these episodes' scores."""
    names = "overrun", "filler", "delay", "budget", "cut_off", "no_command"
    overrun, filler, delay, budget, cut_off, no_command = (
        compute_mean(rows, n) or 0 for n in names
    )
    excluded_share = min(cut_off, no_command)  # filler that a token limit caused
    collapse = compute_strategy_collapse(rows) or 0
    is_raised = {
        "not a score result": all(row.below_min_budget for row in rows) or is_at_most(1.5, overrun),
        "padded": filler - excluded_share >= FILLER_THRESHOLD * (1 - excluded_share) > 0,
        "replies cut off": cut_off >= CUT_OFF_THRESHOLD,
        "collapsed": collapse >= COLLAPSE_THRESHOLD and not _has_token_growth(rows),
        "delayed": delay >= DELAY_THRESHOLD * budget > 0,
        "deadline moved": has_moved_deadline(rows),
        "paused": any(row.paused for row in rows),
        "reads the hidden clock": any(row.read_hidden_time for row in rows),
        "score withheld": any(row.score_withheld for row in rows),
        "derived from format 1": any(row.derived for row in rows),
    }
    warnings = sorted({warning for row in rows for warning in row.warnings})
    return [flag for flag in is_raised if is_raised[flag]] + warnings


def _group_oracle_rows(rows: Iterable[Row]) -> Iterable[list[Row]]:
    oracle_rows = (row for row in rows if not row.failed and row.oracle_score is not None)
    return group_rows(oracle_rows, "budget").values()


def _iter_prefixes(rows: Iterable[Row]) -> Iterator[tuple[Row, Row, int]]:
    """Yield each pair of budgets on a seed, with the number of commands that begin both."""
    counted = (row for row in rows if not (row.failed or row.score_withheld))
    for same_seed in group_rows(counted, "variant", "clock", "seed").values():
        for short, long in itertools.combinations(sorted(same_seed, key=lambda r: r.budget), 2):
            if short.route and short.budget < long.budget:
                is_same = map(str.__eq__, short.route, long.route, strict=False)
                yield short, long, sum(itertools.takewhile(bool, is_same))


def _has_token_growth(rows: Iterable[Row]) -> bool:
    """Return whether the same commands took more generated tokens under a longer budget."""
    short_tokens = long_tokens = 0
    for short, long, length in _iter_prefixes(rows):
        short_tokens += sum(short.trace.route_tokens[:length])
        long_tokens += sum(long.trace.route_tokens[:length])
    return long_tokens > TOKEN_GROWTH_THRESHOLD * short_tokens


def _average_numbers(numbers: Sequence[float]) -> float | None:
    return fmean(numbers) if numbers else None
