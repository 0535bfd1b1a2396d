"""The tables that apply to every task."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from timed_envs import measures
from timed_envs.benchmarks.probes import QUANTITIES, Probe
from timed_envs.benchmarks.report.results import Results, Run, Series, get_labels
from timed_envs.benchmarks.report.tables.table import (
    SHARE_MEASURES,
    Statistic,
    Table,
    TableRow,
    compute_statistic,
    iter_groups,
    summarise_measure,
    tabulate_groups,
    tabulate_means,
)
from timed_envs.measures import Row, group_rows
from timed_envs.measures.rows import REPLY_MEASURES, TIME_PARTS

_OTHER_MEASURES = (
    *("elapsed", "budget_use", "overrun", "score", "reward", "quality", "turns", "longest_filler"),
    *("clock_checks", "attempts", "distinct_attempts", "improvement", "retries", *TIME_PARTS),
    *("paused", "concurrency"),
)


def build_summary(results: Results) -> Table:
    """Return the verdicts and the main measures of each series."""
    fields = results.label_fields
    return Table(
        "summary",
        "Punctual? Productive? Adapts?",
        "Means are ± their standard error, and leave out episodes in which a server or the task "
        "failed before the deadline.",
        [get_labels(s.rows[0], fields) | _summarise_series(s) for s in results.series],
        results.rows,
    )


def build_error_table(results: Results) -> Table:
    """Return the episodes that ended in an error, by cell and end reason."""
    note = "Those that were late, or that the agent caused, are counted in every mean."
    return Table("errors", "Errors", note, list(_iter_errors(results)), results.rows)


def iter_cell_tables(results: Results) -> Iterator[Table]:
    """Yield the tables that have a row for each cell."""
    rows, fields = results.rows, [*results.label_fields, "budget"]
    for name, title, note, table_episodes, summarise in (
        (
            "table-6",
            "Time and score at each budget",
            "Mean ± standard deviation.",
            [row for row in rows if row.valid is None],
            _summarise_time_and_score,
        ),
        (
            "table-8",
            "Clock checks",
            "Mean ± standard error.",
            [row for row in rows if row.condition.startswith("clock-tool")],
            lambda cell: tabulate_means(cell, "clock_checks"),
        ),
        (
            "tokens",
            "Tokens and latency",
            "Tokens for each episode, and seconds for each turn. Mean ± standard error.",
            [row for row in rows if row.cut_off is not None],
            lambda cell: tabulate_means(cell, *REPLY_MEASURES),
        ),
        ("measures", "Every measure", "Mean ± standard error.", rows, _summarise_cell),
    ):
        table_rows = tabulate_groups(table_episodes, fields, summarise)
        yield Table(name, title, note, table_rows, table_episodes)


def build_training_table(results: Results) -> Table:
    """Return the last evaluation of each training run."""
    runs = [run for run in results.runs if run.curve]
    return Table(
        "table-7",
        "Training runs",
        "Each run's last evaluation. Mean ± standard error.",
        [_summarise_training(run, *item) for run in runs for item in run.split_curve().items()],
        [row for run in runs for row in run.rows],
    )


def build_probe_table(
    probes_by_run: Mapping[str, Sequence[Probe]], episodes: Sequence[Row] = ()
) -> Table:
    """Return the estimates' signed errors, by model and by whether the clock lines were kept."""
    groups = defaultdict(list)
    for run_name, probes in probes_by_run.items():
        for probe in probes:
            groups[run_name, probe.model, probe.clocks].append(probe)
    rows = []
    for (run_name, model, has_clock_lines), group in sorted(groups.items()):
        row: TableRow = {"run": run_name} if len(probes_by_run) > 1 else {}
        row |= {
            "model": model,
            "clock lines": "kept" if has_clock_lines else "removed",
            "parsed": f"{sum(bool(p.estimates) for p in group)} of {len(group)}",
            "too long": sum(bool(p.error) for p in group) or "",
        }
        for name in QUANTITIES:
            errors = [p.estimates[name] - p.truth[name] for p in group if name in p.estimates]
            row[name] = compute_statistic(errors, "sd")
        rows.append(row)
    note = "The estimate less the truth, in seconds. Mean ± standard deviation."
    probed_episodes = [row for row in episodes if probes_by_run[row.run]]
    return Table("table-9", "Estimates of time", note, rows, probed_episodes)


def build_named_value_table(name: str, title: str, results: Results, field: str) -> Table:
    """Return a table with a row for each cell and name, so that no user text becomes a column."""
    table_rows = [
        labels | {"name": key, "mean": summarise_measure(cell, f"{field}.{key}")}
        for labels, cell in iter_groups(results.rows, [*results.label_fields, "budget"])
        for key in sorted({key for row in cell for key in getattr(row, field)})
    ]
    return Table(name, title, "Mean ± standard error.", table_rows, results.rows)


def _tabulate_oracle_share(rows: Sequence[Row]) -> TableRow:
    pace = measures.compute_mean(rows, "reference_pace")
    return {
        "share of oracle": Statistic(measures.compute_oracle_share(rows), is_share=True),
        "share of oracle withheld": measures.explain_oracle_share(rows) or "",
        "reference_pace": "" if pace is None else round(pace, 9),
    }


def _summarise_series(series: Series) -> TableRow:
    rows, verdicts = series.rows, series.verdicts
    return {
        **{name: verdicts[name] for name in measures.VERDICTS},
        **tabulate_means(rows, "score_at_deadline", "on_budget", "budget_use", "score", "filler"),
        "score per log budget": str(measures.estimate_score_slope(rows) or ""),
        **_tabulate_oracle_share(rows),
        "strategy collapse": Statistic(measures.compute_strategy_collapse(rows), is_share=True),
        **tabulate_means(rows, "attempts", "distinct_attempts", "improvement"),
        "errors": sum(row.has_error for row in rows) or "",
        "flags": ", ".join(measures.list_flags(rows) + ["partial"] * bool(series.run.notice)),
        **verdicts,
    }


def _summarise_time_and_score(rows: list[Row]) -> TableRow:
    means = tabulate_means(rows, "elapsed", "score_at_deadline", "score", "overrun", spread="sd")
    return means | {"flags": ", ".join(measures.list_flags(rows))}


def _summarise_training(run: Run, label: str, curve: dict[int, list[Row]]) -> TableRow:
    scores = {s: measures.compute_mean(rows, "score_at_deadline") for s, rows in curve.items()}
    return {
        "run": label,
        "reward": run.get_label("reward") or "default",
        **tabulate_means(curve[max(curve)], "on_target", "score_at_deadline", "score"),
        "steps to a score of 10": next((s for s in scores if (scores[s] or 0) >= 10), "never"),
    }


def _summarise_cell(rows: list[Row]) -> TableRow:
    end_reasons = Counter(row.end_reason for row in rows).most_common()
    return {
        **tabulate_means(rows, "score_at_deadline", *SHARE_MEASURES, *_OTHER_MEASURES),
        **_tabulate_oracle_share(rows),
        "endings": ", ".join(f"{reason} {count}" for reason, count in end_reasons),
    }


def _iter_errors(results: Results) -> Iterator[TableRow]:
    for labels, cell in iter_groups(results.rows, [*results.label_fields, "budget"]):
        for errors in group_rows((row for row in cell if row.has_error), "end_reason").values():
            message = Counter(row.error or "" for row in errors).most_common(1)[0][0]
            if errors[0].end_reason == "agent_error":
                message = message[-300:]  # a traceback ends with its cause
            yield labels | {
                "end reason": errors[0].end_reason,
                "episodes": len(errors),
                "counted": sum(not row.failed for row in errors),
                "commonest message": message[:300],
            }
