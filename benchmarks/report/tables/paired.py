"""Differences on the same seeds, between series that differ in at most one setting."""

import itertools
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from timed_envs import measures
from timed_envs.benchmarks.config import AXES, EXECUTION_SETTINGS
from timed_envs.benchmarks.report.results import Results, Run, Series, get_labels
from timed_envs.benchmarks.report.tables.table import (
    Table,
    TableRow,
    compute_statistic,
    get_heading,
)
from timed_envs.measures import Row
from timed_envs.measures.rows import EPISODE_LABELS
from timed_envs.redaction import redact_settings

_PAIRED_MEASURES = "on_budget", "budget_use", "score_at_deadline", "score", "filler"
_TABLE_NAMES = {
    "condition": "paired",
    "clock": "paired-clocks",
    "agent": "paired-agents",
    "run": "paired-runs",
}
_SWEEP_EXTENT = *AXES, *EXECUTION_SETTINGS, "clock", "seed", "episodes"


class _Setup(NamedTuple):
    """All that is known of how a series was played. `hardware` is empty on simulated time."""

    series: Series
    settings: dict[str, Any]
    hardware: dict[str, Any]

    def list_differences(self, other: _Setup) -> list[str]:
        """Return the settings that differ. Hardware counts only if both are on real time."""
        names = _list_differing_keys([self.settings, other.settings])
        if self.hardware and other.hardware:
            names += _list_differing_keys([self.hardware, other.hardware])
        return names


def iter_paired_tables(results: Results) -> Iterator[Table]:
    """Yield the differences between conditions, clocks, agents and runs."""
    table_rows = defaultdict(list)
    shows_deadline = measures.has_moved_deadline(results.rows)
    for first, second in itertools.combinations(map(_describe_setup, results.series), 2):
        differences = first.list_differences(second)
        if len(differences) > 1 or {"env", "variant"} & {*differences}:
            continue
        (setting,) = differences or ["none"]
        field = setting if setting in _TABLE_NAMES else "run"
        for pairs in _iter_paired_cells(first.series, second.series):
            row = _label_pair(*pairs[0], results.label_fields, field)
            if field == "run":
                row["setting"] = setting
            if shows_deadline:
                means = (measures.compute_mean(s, "deadline") for s in zip(*pairs, strict=True))
                row["deadline"] = " and ".join(f"{mean:.4g}" for mean in means)
            table_rows[field].append(row | _tabulate_differences(pairs))
    note = (
        "With every other setting equal, on the seeds that both finished. Mean ± standard error. "
        "Shares differ in percentage points."
    )
    for field, name in _TABLE_NAMES.items():
        yield Table(name, f"Differences between {field}s", note, table_rows[field], results.rows)


def build_settings_table(results: Results) -> Table:
    """Return each run's value of each setting in which runs of one kind differ."""
    runs_by_kind = defaultdict(list)
    for run in results.runs:
        runs_by_kind[bool(run.sweep), bool(run.curve)].append(run)
    rows: list[TableRow] = []
    for runs in runs_by_kind.values():
        all_settings = [redact_settings(_get_run_settings(run)) for run in runs]
        rows += (
            {"setting": name, "run": run.name, "value": json.dumps(settings.get(name))}
            for name in _list_differing_keys(all_settings)
            for run, settings in zip(runs, all_settings, strict=True)
        )
    note = (
        "Series are paired only if they differ in at most one of these, their labels, and on real "
        "time their machine and concurrency."
    )
    return Table("run-settings", "Settings that differ between runs", note, rows)


def _get_run_settings(run: Run) -> dict[str, Any]:
    """Return the settings that all of a run's episodes share."""
    if not run.sweep:
        return {k: v for k, v in run.stored.get("config", {}).items() if k != "budget"}
    settings = json.loads(msgspec.json.encode(run.sweep))  # with defaults that an older file lacks
    return {name: value for name, value in settings.items() if name not in _SWEEP_EXTENT}


def _describe_setup(series: Series) -> _Setup:
    run, row = series.run, series.rows[0]
    settings = _get_run_settings(run) | get_labels(row, EPISODE_LABELS)
    if run.sweep:  # two runs may give one label to different things
        settings["agent"] = {str(a): a for a in run.sweep.list_agents()}.get(row.agent, row.agent)
        settings["condition"] = run.sweep.find_condition(row.condition)
    elif run.curve:  # the label is the run's name, and the other settings define the model
        del settings["agent"]
    if row.clock != "real":
        return _Setup(series, settings, {})
    machine = run.stored.get("machine", {})
    hardware = {
        "machine": [machine.get(name) for name in ("cpu", "cores", "gpus")],
        "concurrency": {row.concurrency for row in series.rows},
    }
    return _Setup(series, settings, hardware)


def _list_differing_keys(mappings: Sequence[dict[str, Any]]) -> list[str]:
    keys = {key for mapping in mappings for key in mapping}
    return sorted(k for k in keys if any(m.get(k) != mappings[0].get(k) for m in mappings))


def _iter_paired_cells(first: Series, second: Series) -> Iterator[list[tuple[Row, Row]]]:
    """Yield the pairs of episodes with the same seed, for each budget that has any."""
    for budget, cell in first.cells.items():
        others = {row.seed: row for row in second.cells.get(budget, ())}
        rows = {row.seed: row for row in cell if row.seed in others}
        if rows:
            yield [(row, others[seed]) for seed, row in rows.items()]


def _label_pair(first: Row, second: Row, fields: Sequence[str], field: str) -> TableRow:
    """Return the label columns of a difference in `field`. Another that differs has both values."""
    labels: TableRow = {
        name: " and ".join(dict.fromkeys([getattr(first, name), getattr(second, name)]))
        for name in fields
        if name != field
    }
    values = {field: getattr(first, field), "less": getattr(second, field)}
    return labels | {"budget": first.budget} | values


def _tabulate_differences(pairs: Sequence[tuple[Row, Row]]) -> TableRow:
    row: TableRow = {}
    for name in _PAIRED_MEASURES:
        values = ((first.get_value(name), second.get_value(name)) for first, second in pairs)
        differences = [a - b for a, b in values if a is not None and b is not None]
        row[get_heading(name)] = compute_statistic(differences, "sem", name)
    return row
