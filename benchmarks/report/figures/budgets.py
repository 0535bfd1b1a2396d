"""Figures of a measure against the budget, with a panel for each clock."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from timed_envs import measures
from timed_envs.benchmarks.report.figures.style import Palette, add_legend, create_panels
from timed_envs.benchmarks.report.results import format_label
from timed_envs.measures import Row, compute_mean, group_rows

_MAX_POINTS_PER_CELL = 50
_MAX_TICK_COUNT = 12

type Line = tuple[list[float], list[list[Row]], dict[str, str]]
"""A series' x values, its cell at each, and its label and style."""


def draw_against_budget(
    rows: Sequence[Row],
    fields: Sequence[str],
    palette: Palette,
    plot: Callable[[Any, list[Line]], None],
) -> Figure:
    """Return the figure in which `plot` draws each clock's series. `fields` are their labels."""
    fields = [field for field in fields if field != "clock"]
    rows_by_clock = list(group_rows(rows, "clock").values())
    titles = [
        clock_rows[0].clock and f"clock: {clock_rows[0].clock}" for clock_rows in rows_by_clock
    ]
    panels = create_panels(titles, len(group_rows(rows, *fields)) + 1)
    for axes, clock_rows in zip(panels, rows_by_clock, strict=True):
        budgets = sorted({row.budget for row in clock_rows})
        axes.set_xlabel("budget (s)")
        if budgets[-1] > 10 * budgets[0]:
            axes.set_xscale("log")
        plot(axes, list(_iter_lines(clock_rows, fields, palette)))
        axes.minorticks_off()
        if len(budgets) <= _MAX_TICK_COUNT:
            axes.set_xticks(budgets, [f"{budget:g}" for budget in budgets])
    limits = [limit for axes in panels for limit in axes.get_ylim()]
    for axes in panels:
        axes.set_ylim(min(limits), max(limits))
    return add_legend(panels)


def plot_elapsed(axes: Any, lines: list[Line]) -> None:
    """Plot the elapsed time of episodes, their means, and the diagonal."""
    for xs, cells, style in lines:
        axes.plot(xs, [compute_mean(cell, "elapsed") for cell in cells], **style)
        points = [
            (x, row.elapsed)
            for x, cell in zip(xs, cells, strict=True)
            for row in cell[:_MAX_POINTS_PER_CELL]
        ]
        axes.scatter(*np.transpose(points), s=6, color=style["color"], alpha=0.3, linewidths=0)
        if any(map(measures.has_moved_deadline, cells)):
            deadlines = [compute_mean(cell, "deadline") for cell in cells]
            axes.plot(xs, deadlines, "_", color=style["color"], markersize=16)
    budgets = [cell[0].budget for _, cells, _ in lines for cell in cells]
    diagonal = np.geomspace(min(budgets) * 0.9, max(budgets) * 1.1)
    axes.plot(diagonal, diagonal, "k--", linewidth=0.8, label="elapsed = budget")
    axes.set(ylabel="elapsed (s)", yscale=axes.get_xscale())
    axes.yaxis.set_major_formatter("{x:g}")


def plot_score(axes: Any, lines: list[Line]) -> None:
    """Plot the mean score at the deadline with its interval, and the oracle's."""
    best: dict[float, float] = {}  # the maximum over series, whose deadlines may differ
    for xs, cells, style in lines:
        scores = (measures.list_values(cell, "score_at_deadline") for cell in cells)
        means, low, high = np.transpose([*map(measures.estimate_mean, scores)])
        axes.errorbar(xs, means, np.maximum([means - low, high - means], 0), capsize=2, **style)
        for cell in cells:
            if (score := compute_mean(cell, "oracle_score")) is not None:
                best[cell[0].budget] = max(score, best.get(cell[0].budget, score))
    if best:
        axes.plot(*np.transpose(sorted(best.items())), "k_:", label="best possible")
    axes.set_ylabel("score at the deadline")


def _iter_lines(rows: Sequence[Row], fields: Sequence[str], palette: Palette) -> Iterator[Line]:
    """Yield each series. Its x values are offset, to separate equal results."""
    groups = group_rows(rows, *fields).values()
    for index, group in enumerate(groups):
        factor = 1 + 0.04 * (index - (len(groups) - 1) / 2) / len(groups)
        cells = list(group_rows(group, "budget").values())
        style = palette.get_style(group[0]) | {"label": format_label(group[0], fields)}
        yield [cell[0].budget * factor for cell in cells], cells, style
