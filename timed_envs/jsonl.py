"""JSON Lines: users' files, and our logs, in which every line starts with its `format`."""

import codecs
import io
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

MAX_LINE_BYTES = 1 << 28
_MAX_FORMAT_1_LINE_BYTES = 1 << 30
_BLOCK_BYTES = 1 << 18
_LINE_START = b'{"format":'


def read_records[Record](
    path: Path, parse: Callable[[bytes], Record], noun: str
) -> Iterator[tuple[bytes, Record]]:
    """Yield each distinct line with its record. A last line that a crash cut short is skipped.

    Any line ending, a byte-order mark and blank lines make no difference.

    Args:
        path: The log.
        parse: Returns a line's record, or raises `ValueError`.
        noun: What a line holds, for error messages: `an episode`.
    """
    line_hashes = set()
    with path.open("rb") as file:
        for number, raw_line in enumerate(_split_lines(file), start=1):
            line = raw_line.removeprefix(codecs.BOM_UTF8).strip()
            if not line or hash(line) in line_hashes or _is_partial_line(raw_line):
                continue
            line_hashes.add(hash(line))
            try:
                record = parse(line)
            except (ValueError, RecursionError) as error:
                raise ValueError(f"{path}, line {number}, is not {noun}: {error}") from None
            yield line, record


def iter_numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield each line of a user's JSON Lines file that is not blank, in any Unicode encoding."""
    data = path.read_bytes()
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line_number = data.count(b"\n", 0, error.start) + 1
        raise ValueError(
            f"{path}, line {line_number}, is not valid {error.encoding}: save the file as UTF-8"
        ) from None
    for line_number, line in enumerate(io.StringIO(text, newline=None), start=1):
        if line := line.removeprefix("\ufeff").strip():
            yield line_number, line


@contextmanager
def open_log(
    path: Path, read: Callable[[Path], Iterator[object]]
) -> Iterator[Callable[[str], None]]:
    """Yield a function that appends one line to a log.

    Args:
        path: The log, which is created if it is missing.
        read: Reads this kind of log. A file on which it raises is left unchanged.
    """
    with path.open("ab", buffering=0) as log:
        for _ in read(path):
            pass
        _terminate_last_line(path)

        def append_line(line: str) -> None:
            data = line.encode()
            try:
                while data:
                    data = data[log.write(data) :]
            except OSError as error:
                advice = "Make room, and run the same command to resume."
                raise OSError(f"{path} cannot be written: {error.strerror}. {advice}") from error

        yield append_line


def _terminate_last_line(path: Path) -> None:
    """Truncate a line that a crash cut short, or end one that lacks only its newline."""
    with path.open("r+b") as file:
        last_line = b"\n"
        for line in _split_lines(file):
            last_line = line
        if _is_partial_line(last_line):
            file.truncate(file.seek(-len(last_line), os.SEEK_END))
        elif not last_line.endswith((b"\n", b"\r")):
            file.write(b"\n")


def _is_partial_line(line: bytes) -> bool:
    """Return whether `line` is the beginning of one that we write."""
    if line.endswith((b"\n", b"\r")) or not _LINE_START.startswith(line[: len(_LINE_START)]):
        return False
    try:
        json.loads(line)
    except ValueError as error:
        return isinstance(error, json.JSONDecodeError) and error.msg != "Extra data"
    except RecursionError:
        pass
    return False


def _split_lines(file: BinaryIO) -> Iterator[bytes]:
    """Yield each line with its ending, which may be LF, CRLF or CR."""
    while block := file.read(_BLOCK_BYTES):
        *lines, last_line = block.splitlines(keepends=True)
        if lines:
            file.seek(-len(last_line), os.SEEK_CUR)
            yield from lines
        else:
            start = file.seek(-len(block), os.SEEK_CUR)
            length = _measure_line(file, block)
            file.seek(start)
            yield file.read(length)


def _measure_line(file: BinaryIO, first_block: bytes) -> int:
    """Return the length of the next line. It is not kept, so a line over the limit costs little."""
    is_format_1 = first_block.removeprefix(codecs.BOM_UTF8).startswith(_LINE_START + b"1,")
    limit = _MAX_FORMAT_1_LINE_BYTES if is_format_1 else MAX_LINE_BYTES
    length = 0
    while block := file.read(_BLOCK_BYTES):
        if endings := [index for index in map(block.find, b"\n\r") if index >= 0]:
            return length + min(endings) + 1
        if (length := length + len(block)) > limit:
            raise ValueError(f"{file.name} has a line of over {limit} bytes")
    return length
