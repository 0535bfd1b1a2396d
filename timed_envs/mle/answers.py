"""A competition's answers, and the validation of predictions against them."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from timed_envs.mle.competition import Competition
from timed_envs.mle.metrics import Table
from timed_envs.mle.tables import CsvReader, TableError, format_names

SUM_TOLERANCE = 1.1e-5


class Answers:
    """The private answers.

    Attributes:
        targets: The columns that are scored.
        table: A row for each id, and a column for each target.
        max_bytes: The maximum size of a submission, which allows every number at full precision.
    """

    def __init__(self, competition: Competition, path: Path) -> None:
        self._competition, self._value_kind = competition, competition.resolve_metric().values
        try:
            with path.open("rb") as file:
                reader = CsvReader(file)
                self.targets = list(competition.targets or reader.header)
                with suppress(ValueError):
                    self.targets.remove(competition.id)
                self._row_indices: dict[tuple[str, int], int] = {}
                id_counts: Counter[str] = Counter()
                values: list[Any] = []
                for row_id, row in self._iter_rows(reader):
                    self._row_indices[row_id, id_counts[row_id]] = len(values)
                    id_counts[row_id] += 1
                    values.append(row)
            if not values or not self.targets:
                raise TableError("There are none.")
        except TableError as error:
            raise ValueError(f"The answers in {path} cannot be read. {error}") from None
        self.table = np.array(values, object if self._value_kind == "text" else float)
        self.max_bytes = (1 << 24) + 4 * path.stat().st_size + 64 * self.table.size

    def align_predictions(self, file: BinaryIO) -> Table:
        """Return a submission's predictions in the order of the answers, or raise `TableError`."""
        if (size := os.fstat(file.fileno()).st_size) > self.max_bytes:
            raise TableError(f"The file has {size} bytes, and may have at most {self.max_bytes}.")
        reader = CsvReader(file)
        reader.find_columns(expected := [self._competition.id, *self.targets])
        extra = sorted(set(reader.header) - set(expected))
        if extra and not self._competition.extra_columns:
            hint = " A column with no name is often pandas's index." if "" in extra else ""
            raise TableError(f"Columns that do not belong: {format_names(extra)}.{hint}")
        table = np.empty_like(self.table)
        lines = np.zeros(len(table), int)
        for row_id, values in self._iter_rows(reader):
            row = self._find_row(row_id, lines, reader.line_number)
            table[row], lines[row] = values, reader.line_number
        if not lines.all():
            missing = [row_id for (row_id, _), row in self._row_indices.items() if not lines[row]]
            examples = format_names(missing)
            raise TableError(f"{len(missing)} of {len(lines)} ids have no row: {examples}.")
        self._validate_values(table, lines)
        return table

    def _iter_rows(self, reader: CsvReader) -> Iterator[tuple[str, Any]]:
        id_index, *targets = reader.find_columns([self._competition.id, *self.targets])
        is_text = self._value_kind == "text"
        for row in reader.iter_rows():
            cells = [row[target] for target in targets]
            yield row[id_index].strip(), cells if is_text else reader.parse_numbers(cells)

    def _find_row(self, row_id: str, lines: Table, line: int) -> int:
        """Return the row index of `row_id`. An id that the answers repeat is matched in order."""
        if (row_id, 0) not in self._row_indices:
            row_id = row_id.removesuffix(".0")  # as when pandas has made floats of whole ids
        occurrence = 0
        while (row := self._row_indices.get((row_id, occurrence))) is not None:
            if not lines[row]:
                return row
            occurrence += 1
        problem = "repeats the id" if occurrence else "has an id that is not in the test set:"
        raise TableError(f"Line {line} {problem} {format_names([row_id])}.")

    def _validate_values(self, table: Table, lines: Table) -> None:
        def reject_values(is_invalid: Table, rule: str) -> None:
            if is_invalid.any():
                row, column = np.argwhere(is_invalid)[0]
                cell = f"{table[row, column]:g} for {self.targets[column]!r}"
                raise TableError(f"Line {lines[row]} has {cell}, and values must be {rule}.")

        kind = self._value_kind
        if kind != "text":
            reject_values(~np.isfinite(table), "finite numbers")
            reject_values(abs(table) > 1e100, "below 1e100")
        if kind == "above -1":
            reject_values(table <= -1, "above -1")
        if kind == "integers":
            reject_values((table % 1 != 0) | (abs(table) > 1000), "whole numbers up to 1000")
        if kind in ("probabilities", "distribution"):
            reject_values((table < 0) | (table > 1), "from 0 to 1")
        if kind == "distribution":
            sums = table.sum(axis=1)
            row = abs(sums - 1).argmax()
            if (deviation := abs(sums[row] - 1)) > SUM_TOLERANCE:
                hint = " Rounding does this: write more decimals." if deviation < 0.02 else ""
                raise TableError(
                    f"Line {lines[row]} sums to {sums[row]:.7f}, and each row must sum to 1 "
                    f"within {SUM_TOLERANCE}.{hint}"
                )
