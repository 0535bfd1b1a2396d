"""Tables as CSV and Markdown. User text is escaped in both."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from timed_envs.benchmarks.report.results import Results, tabulate_episodes
from timed_envs.benchmarks.report.tables.table import Statistic, Table, TableRow, format_value
from timed_envs.redaction import replace_controls

_MAX_CSV_VALUE_LENGTH = 32_000  # a spreadsheet's limit
_ALWAYS_EXPORTED = "score_at_deadline", "reference_pace"


def write_tables(tables: Sequence[Table], results: Results, directory: Path) -> None:
    """Write `episodes.csv`, a CSV file for each table, and `tables.md` with them all."""
    _write_csv(directory / "episodes.csv", *tabulate_episodes(results.rows))
    for table in tables:
        columns = table.list_columns(keep=_ALWAYS_EXPORTED)
        rows = [dict(_expand_statistics(row, columns)) for row in table.rows]
        _write_csv(directory / f"{table.name}.csv", [*rows[0]], (row.values() for row in rows))
    parts = [f"{_escape_markdown(run.notice)}\n" for run in results.runs if run.notice]
    parts += (_format_markdown(t) for table in tables for t in (table, *table.published))
    (directory / "tables.md").write_text("\n".join(parts), "utf-8")


def _expand_statistics(row: TableRow, columns: Sequence[str]) -> Iterator[tuple[str, object]]:
    for name in columns:
        if isinstance(cell := row[name], Statistic):
            yield from ((name, cell.value), (f"{name} error", cell.error), (f"{name} n", cell.n))
        else:
            yield name, cell


def _write_csv(path: Path, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(_escape_csv, header))
        writer.writerows(
            [_escape_csv(v) if isinstance(v, str | tuple) else v for v in row] for row in rows
        )


def _escape_csv(value: str | tuple[str, ...]) -> str:
    """Return text or a route, prefixed with `'` if a spreadsheet would evaluate it as a formula."""
    text = value if isinstance(value, str) else " | ".join(value)
    text = replace_controls(text[:_MAX_CSV_VALUE_LENGTH])
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&]", r"\\\g<0>", " ".join(replace_controls(text).split()))


def _format_markdown(table: Table) -> str:
    columns = table.list_columns()
    rows = [columns, ["---"] * len(columns)]
    rows += ([format_value(row[name]) for name in columns] for row in table.rows)
    grid = "".join(f"| {' | '.join(map(_escape_markdown, row))} |\n" for row in rows)
    return f"## {_escape_markdown(table.title)}\n\n{_escape_markdown(table.note)}\n\n{grid}"
