"""The report's tables, as data."""

from timed_envs.benchmarks.report.results import Results
from timed_envs.benchmarks.report.tables import general, paired, tasks
from timed_envs.benchmarks.report.tables.table import Table


def build_tables(results: Results) -> list[Table]:
    """Return every table that these results have rows for, with its published figures."""
    *cell_tables, every_measure = general.iter_cell_tables(results)
    leading_tables = general.build_summary(results), general.build_error_table(results)
    other_tables = (
        *cell_tables,
        general.build_training_table(results),
        general.build_probe_table(results.probes, results.rows),
        *paired.iter_paired_tables(results),
        general.build_named_value_table("reward-terms", "Reward terms", results, "reward_terms"),
        general.build_named_value_table("metrics", "The task's metrics", results, "metrics"),
        every_measure,
        paired.build_settings_table(results),
    )
    tables = *leading_tables, *tasks.iter_task_tables(results), *other_tables
    return tasks.deduplicate_names(tasks.add_published(t, results) for t in tables if t.rows)
