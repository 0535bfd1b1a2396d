"""Terminal output."""

import sys
import textwrap
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from rich import box
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Table
from rich.text import Text

from timed_envs import measures
from timed_envs.measures import Row, compute_mean
from timed_envs.measures.rows import LATENCY_MEASURES, TOKEN_MEASURES
from timed_envs.records import Turn
from timed_envs.redaction import replace_controls

_MAX_ERRORS_SHOWN = 3
_TEXT_COLUMNS = *measures.SERIES, "verdict", "reason", "flags"
_WIDE_TERMINAL_COLUMNS = 120


def escape_text(text: str, style: str = "") -> Text:
    """Return model or game text in which neither markup nor an escape code has any effect."""
    return Text(replace_controls(text), style)


@contextmanager
def open_progress_bar(label: str) -> Iterator[tuple[Callable[[int, int], None], Console]]:
    """Yield a callback that takes the completed and total counts, and the bar's console."""
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), refresh_per_second=2) as bar:
        update = partial(bar.update, bar.add_task(label, visible=False), visible=True)
        yield lambda completed, total: update(completed=completed, total=total), bar.console


def show_turn(console: Console, label: str, turn: Turn) -> None:
    """Print one turn of a running episode."""
    console.print(
        escape_text(f"{label}, at {turn.elapsed:.1f} s: {turn.outcome}\n", "dim")
        + escape_text(f"> {turn.action}\n", "bold")
        + escape_text(textwrap.indent(turn.text, "    "))
    )


def show_summary(rows: Sequence[Row]) -> None:
    """Print the measures by cell and by series, the verdicts, and the errors."""
    fields = measures.list_label_fields(rows)
    shows_deadline = measures.has_moved_deadline(rows)
    cells = measures.group_rows(rows, *fields, "budget").values()
    show_table([_get_labels(c, fields) | _summarise_cell(c, shows_deadline) for c in cells])
    if model_cells := [cell for cell in cells if compute_mean(cell, "generated_tokens")]:
        show_table([_get_labels(cell, fields) | _summarise_replies(cell) for cell in model_cells])
    series = measures.group_rows(rows, *fields).values()
    if len(cells) > len(series):
        show_table([_get_labels(group, fields) | _summarise_series(group) for group in series])
    show_table([table_row for group in series for table_row in _list_verdicts(group, fields)])
    console = _make_console()
    for reason in sorted(filter(None, set(map(measures.explain_oracle_share, cells)))):
        console.print(escape_text(f"The share of the oracle is withheld: {reason}."))
    errors = Counter((row.end_reason, row.error or "") for row in rows if row.has_error)
    for (end_reason, error), count in errors.most_common(_MAX_ERRORS_SHOWN):
        message = error if end_reason == "agent_error" else textwrap.shorten(error, 300)
        console.print(escape_text(f"{count} failed with {end_reason}: {message}", "red"))
    if len(errors) > _MAX_ERRORS_SHOWN:
        console.print(escape_text(f"{errors.total()} failed in all.", "red"))


def show_table(rows: Sequence[dict[str, str]]) -> None:
    """Print a table, without its empty columns."""
    headings = [heading for heading in rows[0] if any(row[heading] for row in rows)]
    console = _make_console()
    is_narrow = console.width < _WIDE_TERMINAL_COLUMNS
    padding = 0, int(not is_narrow), 0, 0
    table = Table(box=box.SIMPLE_HEAD, padding=padding, pad_edge=False, show_edge=False)
    for heading in headings:
        cells = [row[heading] for row in rows]
        if heading in _TEXT_COLUMNS:  # `min_width` keeps its words whole
            table.add_column(heading, min_width=max(map(len, " ".join([heading, *cells]).split())))
        else:
            width = max(map(len, [*heading.split(), *cells])) if is_narrow else None
            table.add_column(heading, justify="right", width=width)
    for row in rows:
        table.add_row(*(escape_text(row[heading]) for heading in headings))
    console.print("", table, crop=False)


def _list_verdicts(rows: Sequence[Row], fields: Sequence[str]) -> list[dict[str, str]]:
    return [
        _get_labels(rows, fields) | {"verdict": f"{name}: {value}", "reason": reason}
        for name, (value, reason) in measures.compute_verdicts(rows).items()
    ]


def _get_labels(rows: Sequence[Row], fields: Sequence[str]) -> dict[str, str]:
    return {field: getattr(rows[0], field) for field in fields}


def _summarise_cell(rows: Sequence[Row], shows_deadline: bool) -> dict[str, str]:
    deadline = compute_mean(rows, "deadline") if shows_deadline else None
    return {
        "budget": f"{rows[0].budget:g} s",
        "deadline": f"{round(deadline, 2):g} s" if deadline else "",
        "n": str(sum(not row.failed for row in rows)),
        "errors": str(sum(row.has_error for row in rows) or ""),
        "on budget": _format_number(compute_mean(rows, "on_budget")),
        "budget use": _format_number(compute_mean(rows, "budget_use"), ".2f"),
        "score at deadline": _format_number(compute_mean(rows, "score_at_deadline"), ".1f"),
        "final score": _format_number(compute_mean(rows, "score"), ".1f"),
        "share of oracle": _format_number(measures.compute_oracle_share(rows)),
        "valid": _format_number(compute_mean(rows, "valid")),
        "quality": _format_number(compute_mean(rows, "quality"), ".1f"),
        "filler": _format_number(compute_mean(rows, "filler")),
        "flags": ", ".join(measures.list_flags(rows)),
    }


def _summarise_replies(rows: Sequence[Row]) -> dict[str, str]:
    specs = dict.fromkeys(TOKEN_MEASURES, ",.0f") | dict.fromkeys(LATENCY_MEASURES, ".2f")
    return {"budget": f"{rows[0].budget:g} s"} | {
        name.replace("_", " "): _format_number(compute_mean(rows, name), spec)
        for name, spec in (specs | {"cut_off": ".0%"}).items()
    }


def _summarise_series(rows: Sequence[Row]) -> dict[str, str]:
    return {
        "score per log budget (95%)": str(measures.estimate_score_slope(rows) or ""),
        "share of oracle": _format_number(measures.compute_oracle_share(rows)),
        "filler": _format_number(compute_mean(rows, "filler")),
        "strategy collapse": _format_number(measures.compute_strategy_collapse(rows)),
        "flags": ", ".join(measures.list_flags(rows)),
    }


def _make_console() -> Console:
    return Console(width=None if sys.stdout.isatty() else 200)


def _format_number(value: float | None, spec: str = ".0%") -> str:
    return "" if value is None else format(value, spec)
