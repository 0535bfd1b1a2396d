"""A table as data, and the means that fill it."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from timed_envs import measures
from timed_envs.benchmarks.report.results import get_labels
from timed_envs.measures import Row
from timed_envs.measures.aggregates import FloatArray
from timed_envs.measures.task_report import Spread
from timed_envs.redaction import replace_controls

SHARE_MEASURES = (
    *("on_budget", "on_target", "valid", "no_better_than_uniform", "filler", "filler_time"),
    *("filler_tokens", "revisit", "unchanged", "rejected", "refused", "cut_off", "no_command"),
    "abandoned",
)


class Statistic(NamedTuple):
    """A number, with its error and sample size where it has them."""

    value: float | None
    error: float | None = None
    n: int | None = None
    is_share: bool = False

    def __str__(self) -> str:
        return f"{self.text} (n={self.n})" if self.n else self.text

    @property
    def text(self) -> str:
        """The number and its error, to about three significant digits."""
        if self.value is None:
            return ""
        scale, unit = (100, "%") if self.is_share else (1, "")
        size = max(abs(self.value), self.error or 0)
        digits = 0 if self.is_share or size >= 100 else 1 if size >= 10 else 2
        error = "" if self.error is None else f" ± {self.error * scale:.{digits}f}"
        return f"{self.value * scale:z.{digits}f}{unit}{error}"


type TableRow = dict[str, Statistic | str | float]


class Table(NamedTuple):
    """One table of the report.

    Attributes:
        name: The name of its CSV file.
        episodes: The episodes that it summarises.
        measures: The measure under each heading, in a table whose headings are a task's own.
        published: The tables that are shown beside it.
    """

    name: str
    title: str
    note: str
    rows: list[TableRow]
    episodes: Sequence[Row] = ()
    measures: Mapping[str, str] | None = None
    published: Sequence[Table] = ()

    def list_columns(self, keep: Collection[str] = ()) -> list[str]:
        """Return the columns that are not empty throughout, or are in `keep`."""
        return [n for n in self.rows[0] if n in keep or any(str(row[n]) for row in self.rows)]


def format_value(value: Statistic | str | float) -> str:
    """Return a table's value as text."""
    return f"{value:g}" if isinstance(value, float) else replace_controls(str(value))


def iter_groups(rows: Sequence[Row], fields: Sequence[str]) -> Iterator[tuple[TableRow, list[Row]]]:
    """Yield the label columns and the rows of each group."""
    shows_deadline = "budget" in fields and measures.has_moved_deadline(rows)
    for group in measures.group_rows(rows, *fields).values():
        labels = get_labels(group[0], fields)
        if shows_deadline:
            labels["deadline"] = round(measures.compute_mean(group, "deadline") or 0, 6) or ""
        yield labels, group


def tabulate_groups(
    rows: Sequence[Row], fields: Sequence[str], summarise: Callable[[list[Row]], TableRow]
) -> list[TableRow]:
    """Return a table row for each group of `rows`."""
    return [labels | summarise(group) for labels, group in iter_groups(rows, fields)]


def compute_statistic(
    values: Sequence[float] | FloatArray, spread: Spread = "sem", measure: str = ""
) -> Statistic:
    """Return the mean of `values`, with its standard error or their standard deviation."""
    if not (n := len(values)):
        return Statistic(None)
    divisor = math.sqrt(n) if spread == "sem" else 1
    error = float(np.std(values, ddof=1)) / divisor if n > 1 else None
    return Statistic(float(np.mean(values)), error, n, measure in SHARE_MEASURES)


def summarise_measure(
    rows: Sequence[Row], name: str, spread: Spread = "sem", divisor: float = 1
) -> Statistic:
    """Return the mean of a measure. One seed of one task gives no error, at any budgets."""
    values = measures.list_values(rows, name)
    statistic = compute_statistic(np.divide(values, divisor), spread, name)
    has_samples = any((row.seed, row.variant) != (rows[0].seed, rows[0].variant) for row in rows)
    return statistic if has_samples else statistic._replace(error=None)


def tabulate_means(rows: Sequence[Row], *names: str, spread: Spread = "sem") -> TableRow:
    """Return the mean of each of the measures `names`, by its heading."""
    return {get_heading(name): summarise_measure(rows, name, spread) for name in names}


def get_heading(name: str) -> str:
    """Return the CSV column of a measure."""
    return name if name == "score_at_deadline" else name.replace("_", " ")
