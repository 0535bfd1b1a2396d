"""Reading an agent's files from the host, without following links or blocking on pipes."""

import itertools
import os
import stat
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from timed_envs.sandbox.filler import normalise_code

_MAX_ENTRIES = 2000
_MAX_DEPTH = 8
_MAX_HASHED_BYTES = 1 << 23
_MAX_SCRIPT_BYTES = 1 << 17
_SCRIPT_SUFFIXES = (
    *(".py", ".sh", ".r", ".jl", ".js", ".c", ".cc", ".cpp", ".cu", ".sql"),
    *(".yaml", ".yml", ".toml", ".cfg", ".ini"),
)


class Digest(NamedTuple):
    """Hashes of the names and contents of the workspace's files, and of every script's code."""

    files: int
    scripts: int


class FileHasher:
    """Hashes the files under `directory`, and the scripts under it and under `tmp`."""

    def __init__(self, directory: Path, tmp: Path) -> None:
        self._directory, self._tmp = directory, tmp
        self._cache: dict[tuple[int, ...], tuple[int, int | None]] = {}

    def compute_digest(self) -> Digest:
        """Return the current hashes. The cost is bounded, since the agent is charged for it.

        Past `_MAX_HASHED_BYTES` a file is hashed by its size and timestamp, and past
        `_MAX_ENTRIES` only its directory's timestamp is.
        """
        previous_cache, self._cache = self._cache, {}
        self._remaining_bytes = _MAX_HASHED_BYTES
        files, scripts = [], []
        for root in self._directory, self._tmp:
            for path, parent_fd, name, status in _walk_directory(root):
                version = get_file_version(status)
                hashes = previous_cache.get(version) or self._hash_file(parent_fd, name, status)
                content_hash, code_hash = self._cache[version] = hashes
                if root == self._directory:
                    timestamp = status.st_mtime_ns * (name == ".")
                    files.append((path, status.st_mode, content_hash, timestamp))
                if code_hash is not None:
                    scripts.append(code_hash)
        return Digest(hash(frozenset(files)), hash(frozenset(scripts)))

    def _hash_file(
        self, parent_fd: int, name: str, status: os.stat_result
    ) -> tuple[int, int | None]:
        """Return a hash of a file's content, and one of its code if it is a script."""
        if stat.S_ISDIR(status.st_mode):
            return 0, None
        if status.st_size <= self._remaining_bytes:
            self._remaining_bytes -= status.st_size
            with suppress(OSError), open_regular_file(name, parent_fd) as file:
                data = file.read(status.st_size)
                is_script = name.lower().endswith(_SCRIPT_SUFFIXES) or data.startswith(b"#!")
                is_script &= len(data) <= _MAX_SCRIPT_BYTES
                code = normalise_code(data.decode(errors="replace")) if is_script else ""
                return zlib.crc32(data), hash(code) if code else None
        return hash(get_file_version(status)), None


def _walk_directory(root: Path) -> Iterator[tuple[tuple[str, ...], int, str, os.stat_result]]:
    """Yield each entry's relative path, parent descriptor, name and status, breadth first."""
    remaining_count = _MAX_ENTRIES
    queue: list[tuple[str, ...]] = [()]
    while queue and remaining_count > 0:
        path, fd = queue.pop(0), None
        with suppress(OSError), ExitStack() as cleanup:
            for name in str(root), *path:  # one at a time, since any may become a link meanwhile
                fd = os.open(name, os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=fd)
                cleanup.callback(os.close, fd)
            assert fd is not None
            with os.scandir(fd) as listing:
                entries = list(itertools.islice(listing, remaining_count + 1))
            if len(entries) > remaining_count:
                yield path, fd, ".", os.fstat(fd)
                continue
            remaining_count -= len(entries)
            for entry in sorted(entries, key=lambda entry: entry.name):
                status = entry.stat(follow_symlinks=False)
                if stat.S_ISDIR(status.st_mode) and len(path) < _MAX_DEPTH:
                    queue.append((*path, entry.name))
                yield (*path, entry.name), fd, entry.name, status


def get_file_version(status: os.stat_result) -> tuple[int, ...]:
    """Return a key that changes when the file is written to or replaced."""
    return status.st_ino, status.st_size, status.st_ctime_ns


def open_regular_file(path: str | Path, parent_fd: int | None = None) -> BinaryIO:
    """Open a regular file for reading. Raise `OSError` for a link or any other type of file."""
    error = OSError("it must be a regular file, not a link, folder, pipe or device")
    if not stat.S_ISREG(os.lstat(path, dir_fd=parent_fd).st_mode):
        raise error
    fd = os.open(path, os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent_fd)
    if not stat.S_ISREG(os.fstat(fd).st_mode):  # it was replaced after the `lstat`
        os.close(fd)
        raise error
    return open(fd, "rb")
