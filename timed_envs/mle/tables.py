"""Reading a CSV file in any common encoding and dialect."""

import codecs
import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import BinaryIO

_SEPARATORS = ",;\t|"
_THOUSANDS_PATTERN = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


class TableError(ValueError):
    """A CSV file is invalid. The message names the line and the cause."""


class CsvReader:
    """A header, and rows that are read one at a time.

    Commas, semicolons, tabs and bars are separators. With the last three, a comma is a decimal one.
    It is in a file of one column too, unless it could be a thousands separator.
    """

    def __init__(self, file: BinaryIO) -> None:
        is_utf16 = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        file.seek(0)
        # A byte that is not UTF-8 matters only in an id or a value, where it fails to match.
        text = io.TextIOWrapper(file, "utf-16" if is_utf16 else "utf-8-sig", "replace", newline="")
        self._skipped_count = 0
        while (line := text.readline()) and (
            not line.strip(f"{_SEPARATORS} \r\n") or line[:4] == "sep="
        ):
            self._skipped_count += 1
        if not line:
            raise TableError("The file is empty.")
        self._is_one_column = not any(separator in line for separator in _SEPARATORS)
        self.separator = ";" if self._is_one_column else max(_SEPARATORS, key=line.count)
        lines = itertools.chain([line], text)
        self._reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True)
        self.header = [name.strip() for name in next(self._iter_records())]
        self._max_field_count = len(self.header)
        while self.header and not self.header[-1]:
            self.header.pop()

    @property
    def line_number(self) -> int:
        """The number of the line that was read last."""
        return self._skipped_count + self._reader.line_num

    def find_columns(self, names: Sequence[str]) -> list[int]:
        """Return the index of each of `names` in the header."""
        counts = Counter(self.header)
        if missing := format_names([name for name in names if not counts[name]]):
            header = format_names(self.header)
            raise TableError(f"Missing columns: {missing}. The header has {header}.")
        if repeated := format_names([name for name in names if counts[name] > 1]):
            raise TableError(f"It is unclear which column to use: the header repeats {repeated}.")
        return [self.header.index(name) for name in names]

    def iter_rows(self) -> Iterator[list[str]]:
        """Yield each row that is not blank."""
        width = len(self.header)
        for row in self._iter_records():
            is_blank = not ((row and row[0].strip()) or "".join(row).strip())
            is_short = len(row) < width and not is_blank
            if is_short or len(row) > self._max_field_count or "".join(row[width:]).strip():
                raise self._build_error(f"has {len(row)} fields, and the header {width}.")
            if not is_blank:
                yield row

    def parse_numbers(self, cells: Sequence[str]) -> list[float]:
        """Return `cells` of the current row as numbers."""
        if self._is_one_column and _THOUSANDS_PATTERN.fullmatch(cell := cells[0].strip()):
            raise self._build_error(f"has {cell}: use a decimal point, and no comma.")
        if self.separator != ",":
            cells = [cell.replace(",", ".") for cell in cells]
        try:
            return list(map(float, cells))
        except ValueError as error:
            cell = str(error).partition(": ")[2][:40]
            raise self._build_error(f"has {cell} where a number should be.") from None

    def _build_error(self, problem: str) -> TableError:
        return TableError(f"Line {self.line_number} {problem}")

    def _iter_records(self) -> Iterator[list[str]]:
        try:
            yield from self._reader
        except csv.Error as error:
            raise self._build_error(f"is not CSV: {error}.") from None


def format_names(names: Sequence[object]) -> str:
    """Return the first three of `names`, and a count of the rest."""
    text = ", ".join(repr(str(name)[:60]) for name in names[:3])
    return text + (f" and {len(names) - 3} more" if len(names) > 3 else "")
