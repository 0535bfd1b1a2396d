"""Figures over time: within an episode, and over the steps of training."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from timed_envs import measures
from timed_envs.benchmarks.report.figures.style import LINES, Palette, add_legend, create_panels
from timed_envs.benchmarks.report.results import Run, Series, format_label, get_cell_key
from timed_envs.measures import Row, compute_mean
from timed_envs.measures.aggregates import FloatArray

_POINT_COUNT = 200
_TIME_TOLERANCE = 1 + 1e-9  # a turn that ends exactly at the deadline is in time
_LEARNING_CURVES = {
    "on_target": "on target",
    "budget_use": "budget use",
    "score_at_deadline": "score at the deadline",
    "filler": "filler",
}


def compute_score_curve(run: Run, cell: Sequence[Row], times: FloatArray) -> FloatArray:
    """Return a cell's mean score at each of `times`. An episode that has ended keeps its score."""
    changes = np.array([(0, 0), *run.score_changes[get_cell_key(cell[0])]], float)
    change_times, sizes = changes[np.argsort(changes[:, 0], kind="stable")].T
    indices = np.searchsorted(change_times, times * _TIME_TOLERANCE, "right") - 1
    curve: FloatArray = np.cumsum(sizes)[indices] / len(cell)
    return curve


def draw_score_over_time(
    all_series: Sequence[Series], fields: Sequence[str], palette: Palette
) -> Figure:
    """Return a panel for each series, with a curve for each of its budgets."""
    titles = [
        f"{format_label(series.rows[0], fields)} (adapts: {series.verdicts['adapts']})"
        for series in all_series
    ]
    panels = create_panels(titles, sharey=True)
    for axes, series in zip(panels, all_series, strict=True):
        colour = palette.get_style(series.rows[0])["color"]
        alphas = np.linspace(1, 0.4, len(series.cells))
        for cell, alpha in zip(series.cells.values(), alphas, strict=True):
            _plot_score_curve(axes, series.run, cell, color=colour, alpha=alpha)
        axes.set_xlabel("elapsed (s)")
        axes.margins(y=0.12)
    for axes in panels[::2]:
        axes.set_ylabel("mean score")
    return add_legend(panels)


def draw_learning_curves(runs: Sequence[Run], palette: Palette) -> Figure:
    """Return a panel for each measure of the held-out evaluations, against the step."""
    curves = [run.split_curve() for run in runs]
    panels = create_panels([*_LEARNING_CURVES.values(), "strategy collapse"], sum(map(len, curves)))
    for run, run_curves in zip(runs, curves, strict=True):
        style = palette.get_style(run.rows[0])
        for index, (label, curve) in enumerate(run_curves.items()):
            if len(run_curves) > 1:  # its envs and clocks share its colour
                style["marker"], style["linestyle"] = LINES[index % len(LINES)]
            steps, evaluations = list(curve), curve.values()
            for axes, name in zip(panels, _LEARNING_CURVES, strict=False):
                axes.plot(steps, [compute_mean(rows, name) for rows in evaluations], **style)
            collapses = list(map(measures.compute_strategy_collapse, evaluations))
            panels[-1].plot(steps, collapses, label=label, **style)
    for axes in panels:
        top = 1.04 * max(axes.dataLim.y1, 1)
        axes.set(xlabel="step", ylim=(min(axes.dataLim.y0, 0) - 0.02 * top, top))
    return add_legend(panels)


def _plot_score_curve(axes: Any, run: Run, cell: Sequence[Row], **style: Any) -> None:
    deadline = compute_mean(cell, "deadline") or 0
    end = max(deadline, *(row.elapsed for row in cell))
    times = np.linspace(0, deadline, _POINT_COUNT)
    scores = compute_score_curve(run, cell, times)
    axes.plot(times, scores, marker="o", markevery=[-1], **style)
    offset = {"xytext": (0, 4), "textcoords": "offset points"}
    axes.annotate(f"{cell[0].budget:g} s", (deadline, scores[-1]), ha="right", fontsize=8, **offset)
    if end > deadline:
        late_times = np.linspace(deadline, end, _POINT_COUNT)
        axes.plot(late_times, compute_score_curve(run, cell, late_times), ":", **style)
