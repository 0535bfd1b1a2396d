"""The report's figures, each saved as PDF and PNG."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from timed_envs.benchmarks.report.figures import bars, budgets, curves
from timed_envs.benchmarks.report.figures.style import STYLE, Palette
from timed_envs.benchmarks.report.results import Results, Series, format_label
from timed_envs.measures import Row, group_rows, has_moved_deadline, list_label_fields

_TASK_FIELDS = "env", "variant"
_BAR_FIGURES = (
    (
        *("time", bars.split_time, "seconds an episode"),
        "where the time went. Generation is all of the agent's own time, retries are failed "
        "requests and the waits after them, and delay is this program's overhead.",
    ),
    (
        *("reward-terms", bars.split_reward, "mean reward"),
        "the terms that add up to the reward. Those left of 0 are costs.",
    ),
    (
        *("generated-tokens", bars.split_generated_tokens, "generated tokens an episode"),
        "the tokens that the model wrote.",
    ),
    (
        *("prompt-tokens", bars.split_prompt_tokens, "prompt tokens an episode"),
        "the tokens that the model was sent, with the whole transcript counted in each request.",
    ),
)

type NamedFigure = tuple[str, str, Figure]
"""A figure's name, its caption, and the figure."""


def write_figures(results: Results, palette: Palette, directory: Path) -> dict[Path, str]:
    """Write every figure that `results` has data for, and return each PNG file's caption."""
    captions: dict[Path, str] = {}
    with matplotlib.rc_context(STYLE):
        for name, caption, figure in iter_figures(results, palette):
            path = directory / f"{re.sub(r'[^A-Za-z0-9]+', '-', name).strip('-')[:120]}.png"
            if path in captions:  # two tasks' names differ only in punctuation, or past the limit
                path = path.with_stem(f"{path.stem}-{len(captions)}")
            figure.get_layout_engine().execute(figure)  # type: ignore[union-attr]
            figure.set_layout_engine(None)  # or each `savefig` lays it out and draws it twice
            figure.savefig(path, dpi=160)
            figure.savefig(path.with_suffix(".pdf"))
            captions[path] = caption
    return captions


def iter_figures(results: Results, palette: Palette) -> Iterator[NamedFigure]:
    """Yield the figures of each task, and then the learning curves."""
    tasks: dict[str, list[Series]] = {}
    for series in results.series:
        if series.cells:
            title = format_label(_pool_competitions(series.rows[0]), _TASK_FIELDS)
            tasks.setdefault(title, []).append(series)
    for title, task_series in tasks.items():
        suffix = f" {title}" if len(tasks) > 1 else ""
        for name, caption, figure in _iter_task_figures(task_series, results, palette):
            yield f"{name}{suffix}", f"{title}: {caption}", figure
    if training_runs := [run for run in results.runs if run.curve]:
        caption = "Held-out budgets and seeds, as training goes."
        yield "learning", caption, curves.draw_learning_curves(training_runs, palette)


def _iter_task_figures(
    all_series: Sequence[Series], results: Results, palette: Palette
) -> Iterator[NamedFigure]:
    rows = [_pool_competitions(row) for s in all_series for row in s.rows if not row.failed]
    fields = [field for field in results.label_fields if field not in _TASK_FIELDS]
    caption = "episodes and their means. Above the diagonal is late"
    caption += ", or above the bar of a mean moved deadline" * has_moved_deadline(rows)
    figure = budgets.draw_against_budget(rows, fields, palette, budgets.plot_elapsed)
    yield "elapsed", f"{caption}.", figure
    if not any(row.score_withheld for row in rows):
        caption = "mean score at the deadline, with 95% bootstrap intervals. One episode has none."
        figure = budgets.draw_against_budget(rows, fields, palette, budgets.plot_score)
        yield "score", caption, figure
        caption = (
            "mean score over time, for each budget. The dot is the deadline, and a dotted line is "
            "late. An agent adapts if a short budget's dot lies above a long budget's curve, and "
            "that curve ends higher."
        )
        variants = list_label_fields([series.rows[0] for series in all_series], ["variant"])
        figure = curves.draw_score_over_time(all_series, variants + fields, palette)
        yield "score-over-time", caption, figure
    cells = list(group_rows(rows, *fields, "budget").values())
    for name, split, unit, caption in _BAR_FIGURES:
        if bar_figure := bars.draw_stacked_bars(cells, fields, palette, split, unit):
            yield name, caption, bar_figure


def _pool_competitions(row: Row) -> Row:
    """Return a competition's row without its variant, since all of their scores are percentiles."""
    return row if row.valid is None else row._replace(variant="")
