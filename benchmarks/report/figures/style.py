"""The look that all figures share, and each series' colour and marker."""

import itertools
import math
import textwrap
from collections import defaultdict
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from matplotlib.figure import Figure

from timed_envs.measures import Row
from timed_envs.redaction import replace_controls

STYLE: Any = {
    "font.size": 9,
    "text.parse_math": False,  # labels are the user's text
    "pdf.fonttype": 42,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 9,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "lines.markersize": 4,
}
WIDTH_INCHES = 5.2  # every figure's, so that each is legible on a phone
LINE_HEIGHT_INCHES = 0.16
_COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"),
    *("#6a3d9a", "#8c564b", "#9a9a00", "#555555"),
)
LINES = ("o", "-"), ("s", "--"), ("^", "-."), ("D", ":"), ("v", "-"), ("x", "--"), ("*", "-.")
_get_line_key = attrgetter("run", "agent", "condition")


class Palette:
    """One colour for each agent, or if there is one agent, for each condition or run.

    Series that share a colour differ in their marker and line.
    """

    def __init__(self, rows: Sequence[Row]) -> None:
        fields = "agent", "condition", "run"
        field = next((f for f in fields if len({getattr(row, f) for row in rows}) > 1), "agent")
        keys_by_value: dict[str, dict[object, None]] = defaultdict(dict)
        for row in rows:
            keys_by_value[getattr(row, field)][_get_line_key(row)] = None
        lines = {colour: itertools.cycle(LINES) for colour in _COLOURS}
        self._styles = {
            key: (colour, *next(lines[colour]))
            for keys, colour in zip(keys_by_value.values(), itertools.cycle(_COLOURS))
            for key in keys
        }

    def get_style(self, row: Row) -> dict[str, str]:
        """Return the arguments with which Matplotlib draws the series of `row`."""
        names = "color", "marker", "linestyle"
        return dict(zip(names, self._styles[_get_line_key(row)], strict=True))


def create_panels(titles: Sequence[str], legend_lines: int = 0, **options: Any) -> list[Any]:
    """Return the titled axes of a new figure, two to a row. `options` are for `subplots`."""
    column_count = min(len(titles), 2)
    row_count = math.ceil(len(titles) / column_count)
    titles = [wrap_label(title, 70 // column_count) for title in titles]
    title_lines = max(title.count("\n") for title in titles) + 1
    panel_height = (3.0 if column_count == 1 else 1.8) + LINE_HEIGHT_INCHES * title_lines
    height = row_count * panel_height + LINE_HEIGHT_INCHES * legend_lines + 0.2
    figure = Figure((WIDTH_INCHES, height), layout="constrained")
    panels = list(figure.subplots(row_count, column_count, squeeze=False, **options).flat)
    if len(panels) > len(titles):
        panels.pop().remove()
    for axes, title in zip(panels, titles, strict=True):
        axes.set_title(title)
    return panels


def add_legend(panels: Sequence[Any], column_count: int = 1) -> Figure:
    """Return the figure of `panels`, with each of their labels once in a legend below them."""
    handles = {
        wrap_label(label, 80): handle
        for axes in panels
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure: Figure = panels[0].figure
    if handles:
        figure.legend(handles.values(), handles, loc="outside lower center", ncols=column_count)
    return figure


def wrap_label(text: str, width: int) -> str:
    """Return a user's text in a few lines of at most `width` characters."""
    return textwrap.fill(replace_controls(text), width, max_lines=4)
