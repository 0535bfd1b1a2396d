"""The report as one self-contained HTML file."""

import base64
import json
import zlib
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import jinja2

from timed_envs.benchmarks.report.figures.style import Palette
from timed_envs.benchmarks.report.results import Results, format_label
from timed_envs.benchmarks.report.tables.table import Table, format_value
from timed_envs.configs import read_yaml
from timed_envs.measures import VERDICTS
from timed_envs.redaction import redact_settings

_DIRECTORY = Path(__file__).parent
_EPISODES_PER_CHUNK = 20


class Transcripts:
    """Episodes, compressed in chunks so that the page decompresses only those that it shows."""

    def __init__(self) -> None:
        self._chunks: list[str] = []
        self._lines: list[bytes] = []

    def add_line(self, line: bytes) -> None:
        """Add the next episode's log line."""
        if b"NaN" in line or b"Infinity" in line:  # a browser's JSON has no such numbers
            line = json.dumps(json.loads(line, parse_constant=lambda _: None)).encode()
        self._lines.append(line)
        if len(self._lines) == _EPISODES_PER_CHUNK:
            self.flush_chunks()

    def flush_chunks(self) -> list[str]:
        """Compress the pending lines, and return every chunk: a JSON array, deflated, in base64."""
        if self._lines:
            compressed = zlib.compress(b"[%b]" % b",".join(self._lines), 3)
            self._chunks.append(base64.b64encode(compressed).decode())
            self._lines.clear()
        return self._chunks


def write_page(
    path: Path,
    results: Results,
    tables: Sequence[Table],
    captions: Mapping[Path, str],
    transcripts: Transcripts,
    palette: Palette,
) -> None:
    """Render the template to `path`. `captions` has an entry for each PNG file to embed."""
    environment = jinja2.Environment(loader=jinja2.FileSystemLoader(_DIRECTORY), autoescape=True)
    first_rows = [series.rows[0] for series in results.series]
    stream = environment.get_template("page.html").stream(
        results=results,
        names={name: sorted({getattr(r, name) for r in first_rows}) for name in ("env", "agent")},
        written_at=datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC"),
        verdicts=VERDICTS,
        reason_columns=[f"{name}_reason" for name in VERDICTS],
        tables=tables,
        terms=read_yaml(_DIRECTORY / "terms.yaml"),
        format_value=format_value,
        format_settings=lambda settings: json.dumps(redact_settings(settings), indent=2),
        figures=[(base64.b64encode(p.read_bytes()).decode(), captions[p]) for p in captions],
        index=_build_index(results, palette),
        chunks=transcripts.flush_chunks(),
    )
    stream.dump(str(path), "utf-8", "replace")


def _build_index(results: Results, palette: Palette) -> dict[str, Any]:
    """Return what the viewer filters and sorts by. An episode's id is its index in `episodes`."""
    series_indices = {id(row): i for i, series in enumerate(results.series) for row in series.rows}
    episodes = [
        (
            *(series_indices[id(row)], row.budget, str(row.seed), row.end_reason),
            *(row.get_value("score_at_deadline"), round(row.filler or 0, 3)),
            round(row.elapsed - row.deadline, 6),
        )
        for row in results.rows
    ]
    series = [
        {
            "label": format_label(row, results.label_fields),
            "colour": palette.get_style(row)["color"],
        }
        for row in (series.rows[0] for series in results.series)
    ]
    return {"series": series, "episodes": episodes, "chunkSize": _EPISODES_PER_CHUNK}
