"""What each task adds to a report: its own tables, and published figures to compare with."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from timed_envs import measures
from timed_envs.benchmarks.report.results import Results
from timed_envs.benchmarks.report.tables.table import (
    Table,
    TableRow,
    summarise_measure,
    tabulate_groups,
)
from timed_envs.measures import Row
from timed_envs.measures.task_report import TaskReport, TaskTable


def iter_task_tables(results: Results) -> Iterator[Table]:
    """Yield the tables that the tasks define."""
    for report, rows in _group_by_task_report(results, results.rows):
        for name, definition in report.tables.items():
            headings = {heading: column.measure for heading, column in definition.columns.items()}
            known = *Row._fields, *measures.list_named_values(rows)
            for unknown in set(headings.values()).difference(known):
                logging.getLogger(__name__).warning("%s: no episode has %r", name, unknown)
            unpooled = "run", "clock", *measures.list_label_fields(rows, ["env"])
            fields = [
                field
                for field in (*results.label_fields, "budget")
                if field in (*unpooled, *definition.group_by)
            ]
            table_rows = tabulate_groups(rows, fields, partial(_tabulate_columns, definition))
            yield Table(name, definition.title, definition.note, table_rows, rows, headings)


def add_published(table: Table, results: Results) -> Table:
    """Return `table` with the published figures of the tasks that it has episodes of."""
    published = []
    for report, episodes in _group_by_task_report(results, table.episodes):
        if figures := report.published.get(table.name):
            header, *values = figures.rows
            rows: list[TableRow] = [dict(zip(map(str, header), v, strict=True)) for v in values]
            note = f"{figures.note} {_describe_comparability(episodes)}".strip()
            published.append(Table(table.name, figures.title, note, rows))
    return table._replace(published=published)


def deduplicate_names(tables: Iterable[Table]) -> list[Table]:
    """Return `tables`, in which a repeated name has the suffix `_2`, `_3` and so on."""
    name_counts: Counter[str] = Counter()
    renamed = []
    for table in tables:
        name_counts[name := table.name] += 1
        renamed.append(table._replace(name=f"{name}_{name_counts[name]}".removesuffix("_1")))
    return renamed


def _group_by_task_report(
    results: Results, rows: Sequence[Row]
) -> Iterable[tuple[TaskReport, list[Row]]]:
    """Return each distinct report description, with those of `rows` whose env has it."""
    reports_by_run = {run.name: run.task_reports for run in results.runs}
    groups: dict[str, tuple[TaskReport, list[Row]]] = {}
    for env_rows in measures.group_rows(rows, "run", "env").values():
        report = reports_by_run[env_rows[0].run][env_rows[0].env]
        groups.setdefault(repr(report), (report, []))[1].extend(env_rows)
    return groups.values()


def _tabulate_columns(definition: TaskTable, rows: Sequence[Row]) -> TableRow:
    return {
        heading: summarise_measure(rows, column.measure, column.spread, column.divisor)
        for heading, column in definition.columns.items()
    }


def _describe_comparability(rows: Sequence[Row]) -> str:
    """Return the clocks, paces and lateness of `rows`, on which any comparison depends."""
    counted = [row for row in rows if not row.failed]
    sentences = []
    for group in measures.group_rows(counted, "clock").values():
        pace = sum(row.elapsed for row in group) / max(sum(row.turns for row in group), 1)
        clock = group[0].clock or "unknown"
        sentences.append(f"Ours with the clock {clock} take {pace:.2g} s a turn.")
    if any(row.clock not in ("real", "") for row in counted):
        sentences.append("Simulated time compares with real time only at the same pace.")
    if late_count := sum(row.budget_use > 1 and not row.on_budget for row in counted):
        sentences.append(
            f"{late_count:,} of our {len(counted):,} episodes are late, and only the score at "
            "the deadline leaves out their late points."
        )
    return " ".join(sentences)
