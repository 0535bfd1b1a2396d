"""A command's output as a terminal would show it: redrawn lines in their last state, no colours."""

from __future__ import annotations

import codecs
import re

_SCREEN_ROWS = 24  # the rows that the cursor can still reach
_MAX_SCREEN_CHARS = 1 << 16
_COLOUR = re.compile(r"\x1b\[[0-9;:]*m")
_CONTROL = re.compile(
    r"[\r\n\b]|\x1b(?:\[([0-?]*)[ -/]*([@-~])|\][^\x07\x1b]*(?:\x07|\x1b\\)|[ -/]*[0-~])"
)
_INCOMPLETE_ESCAPE = re.compile(r"\x1b(?:\[[0-?]{0,32}|\][^\x07\x1b]{0,512}\x1b?)?\Z")


class Terminal:
    """Renders a stream, and keeps the first and the last `keep_bytes` of the result."""

    def __init__(self, keep_bytes: int) -> None:
        self.head = self.tail = b""
        self.size = 0
        self._keep_bytes = keep_bytes
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._pending = ""
        self._lines = [""]
        self._row = self._column = 0
        self._is_redrawn = False

    def write(self, data: bytes) -> None:
        """Render the next bytes of the stream."""
        text, self._pending = self._pending + self._decoder.decode(data), ""
        if "\x1b" in text:
            text = _COLOUR.sub("", text)
            if incomplete := _INCOMPLETE_ESCAPE.search(text):
                text, self._pending = text[: incomplete.start()], incomplete[0]
        is_at_end = self._row == len(self._lines) - 1 and self._column == len(self._lines[-1])
        if is_at_end and not any(control in text for control in "\r\b\x1b"):
            self._lines[-1:] = (self._lines[-1] + text).rsplit("\n", _SCREEN_ROWS)
            self._row, self._column = len(self._lines) - 1, len(self._lines[-1])
            self._is_redrawn &= "\n" not in text
        else:
            self._render_controls(text)
        if sum(map(len, self._lines)) > _MAX_SCREEN_CHARS:
            self.flush()
        elif (row_count := min(len(self._lines) - _SCREEN_ROWS, self._row)) > 0:
            self._store_output("\n".join([*self._lines[:row_count], ""]))
            del self._lines[:row_count]
            self._row -= row_count

    def flush(self) -> None:
        """Store the screen, so that it can no longer be redrawn."""
        self._store_output("\n".join(self._lines))
        self._lines, self._row, self._column = [""], 0, 0

    def get_offset(self) -> int:
        """Return the cursor's offset in the result, or its line's if that is being redrawn."""
        current_line = "" if self._is_redrawn else self._lines[self._row]
        return self.size + len("\n".join([*self._lines[: self._row], current_line]).encode())

    def _render_controls(self, text: str) -> None:
        start = 0
        for control in _CONTROL.finditer(text):
            self._insert_text(text[start : control.start()])
            start = control.end()
            self._is_redrawn = control[0] != "\n"
            if control[0] == "\n":
                self._row, self._column = self._row + 1, 0
                self._lines += [""] * (self._row == len(self._lines))
            elif control[0] == "\r":
                self._column = 0
            elif control[0] == "\b":
                self._column = max(self._column - 1, 0)
            elif control[2]:
                self._apply_csi(control[2], int(control[1][:4]) if control[1].isdigit() else 0)
        self._insert_text(text[start:])

    def _insert_text(self, text: str) -> None:
        if text:
            line, end = self._lines[self._row], self._column + len(text)
            self._lines[self._row] = line[: self._column].ljust(self._column) + text + line[end:]
            self._column = end

    def _apply_csi(self, code: str, argument: int) -> None:
        """Move the cursor or erase a line. Other codes are dropped: none may clear the output."""
        count = max(argument, 1)
        if code in "AF":
            self._row = max(self._row - count, 0)
        elif code in "BE":
            self._row = min(self._row + count, len(self._lines) - 1)
        elif code in "CDG":
            columns = {"C": self._column + count, "D": self._column - count, "G": count - 1}
            self._column = min(max(columns[code], 0), len(self._lines[self._row]) + 200)
        elif code == "K":
            line = self._lines[self._row]
            erased = [line[: self._column], line[self._column :].rjust(len(line)), ""]
            self._lines[self._row] = erased[min(argument, 2)]
        if code in "EF":
            self._column = 0

    def _store_output(self, text: str) -> None:
        data = text.encode()
        self.size += len(data)
        capacity = self._keep_bytes - len(self.head)
        self.head += data[:capacity]
        self.tail = (self.tail + data[capacity:][-self._keep_bytes :])[-self._keep_bytes :]
