"""A run's report: one HTML page, tables, figures, and a pandas frame."""

import os
from pathlib import Path
from typing import Any

from timed_envs.benchmarks.report.results import Results, get_labels, tabulate_episodes
from timed_envs.extras import require_extra
from timed_envs.measures import SERIES
from timed_envs.run_directory import REPORT_FILE

__all__ = ["load_frame", "write_report"]


def write_report(*directories: str | os.PathLike[str]) -> Path:
    """Write `report.html`, and `report/` with tables and figures, into the first directory."""
    with require_extra("report"):
        from timed_envs.benchmarks.report import export, figures, files, page, tables
        from timed_envs.benchmarks.report.figures.style import Palette

    transcripts = page.Transcripts()
    results = Results.load(directories, transcripts.add_line)
    report_tables = tables.build_tables(results)
    with files.stage_report(Path(directories[0])) as staging:
        asset_directory = staging / files.ASSET_DIRECTORY
        export.write_tables(report_tables, results, asset_directory)
        palette = Palette([series.rows[0] for series in results.series])
        captions = figures.write_figures(results, palette, asset_directory)
        page.write_page(
            staging / REPORT_FILE, results, report_tables, captions, transcripts, palette
        )
    return Path(directories[0], REPORT_FILE)


def load_frame(*directories: str | os.PathLike[str]) -> Any:
    """Return a pandas frame with a row for each episode, and a column for each measure.

    Each row also has the verdicts on its series, and their reasons.
    """
    with require_extra("report"):
        import pandas

    results = Results.load(directories)
    verdicts = pandas.DataFrame(get_labels(s.rows[0], SERIES) | s.verdicts for s in results.series)
    columns, records = tabulate_episodes(results.rows)
    return pandas.DataFrame(records, columns=columns).merge(verdicts, "left", list(SERIES))
