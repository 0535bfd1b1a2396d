"""Figures with a stacked bar for each cell."""

import itertools
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from timed_envs import measures
from timed_envs.benchmarks.report.figures import style
from timed_envs.benchmarks.report.results import format_label
from timed_envs.measures import Row

# Greys and hatching, since a colour always stands for an agent.
_FILLS = (
    *(("#c9d0d9", ""), ("#5b6675", ""), ("#ffffff", "////"), ("#1c2430", "")),
    *(("#ffffff", "...."), ("#9aa5b1", "xxxx"), ("#ffffff", "")),
)
_TIME_LABELS = "generation", "commands", "retries", "our own delay"

type Parts = Mapping[str, float]


def split_time(cell: Sequence[Row]) -> Parts:
    """Return the mean seconds of each part of an episode."""
    means = (_compute_mean(cell, name) for name in measures.TIME_PARTS)
    return dict(zip(_TIME_LABELS, means, strict=True))


def split_generated_tokens(cell: Sequence[Row]) -> Parts:
    """Return an episode's mean number of generated tokens, by kind."""
    total, thinking = (_compute_mean(cell, f"{kind}_tokens") for kind in ("generated", "reasoning"))
    return {"replies": total - thinking, "thinking": thinking} if total else {}


def split_prompt_tokens(cell: Sequence[Row]) -> Parts:
    """Return an episode's mean number of prompt tokens, by whether they were cached."""
    total, cached = (_compute_mean(cell, f"{kind}_tokens") for kind in ("prompt", "cached"))
    return {"not cached": total - cached, "cached": cached} if total else {}


def split_reward(cell: Sequence[Row]) -> Parts:
    """Return the mean of each reward term."""
    names = sorted({name for row in cell for name in row.reward_terms})
    return {name: _compute_mean(cell, f"reward_terms.{name}") for name in names}


def draw_stacked_bars(
    cells: Sequence[Sequence[Row]],
    fields: Sequence[str],
    palette: style.Palette,
    split: Callable[[Sequence[Row]], Parts],
    unit: str,
) -> Figure | None:
    """Return a bar for each cell that has parts, if any has. Negative parts go left."""
    bars = [(cell[0], parts) for cell in cells if (parts := split(cell))]
    if not bars:
        return None
    names = list(dict.fromkeys(name for _, parts in bars for name in parts))
    labels = [
        style.wrap_label(f"{format_label(r, fields)}, {r.budget:g}\xa0s", 40) for r, _ in bars
    ]
    line_count = len(bars) * (1.2 + max(label.count("\n") for label in labels)) + len(names) / 4
    figure = Figure(
        (style.WIDTH_INCHES, 1 + style.LINE_HEIGHT_INCHES * line_count), layout="constrained"
    )
    axes = figure.subplots()
    positions, left_ends, right_ends = np.arange(len(bars)), *np.zeros((2, len(bars)))
    for name, (colour, hatch) in zip(names, itertools.cycle(_FILLS)):
        widths = np.array([parts.get(name, 0) for _, parts in bars])
        starts = np.where(widths < 0, left_ends, right_ends)
        if widths.any():
            axes.barh(
                positions,
                widths,
                left=starts,
                label=name,
                color=colour,
                hatch=hatch,
                edgecolor="#1c2430",
                linewidth=0.4,
            )
        left_ends, right_ends = left_ends + widths.clip(max=0), right_ends + widths.clip(min=0)
    axes.set_yticks(positions, labels, fontsize=8)
    for tick_label, (row, _) in zip(axes.get_yticklabels(), bars, strict=True):
        tick_label.set_color(palette.get_style(row)["color"])
    axes.set(xlabel=unit, ylim=(len(bars) - 0.4, -0.6))
    return style.add_legend([axes], column_count=4)


def _compute_mean(cell: Sequence[Row], name: str) -> float:
    return measures.compute_mean(cell, name) or 0
