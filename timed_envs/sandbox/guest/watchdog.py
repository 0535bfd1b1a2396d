"""Enforces an episode's limits by polling, which needs no privilege and works in any sandbox."""

from __future__ import annotations

import os
import resource
import signal
import stat
from collections.abc import Iterator
from contextlib import suppress

from . import WORKSPACE, processes

_WRITABLE_DIRECTORIES = WORKSPACE, "/tmp", "/dev/shm"
_MIN_FILE_BYTES = 4096  # so that empty files count too
_MIN_FREE_BYTES = 1 << 16
_MAX_BYTES_PER_SECOND = 8e9


class Watchdog:
    """Limits the agent's processes to `cores`, bytes of `memory` and `disk`, and `processes`.

    Attributes:
        poll_interval: The seconds between calls of `enforce_limits` that keep an overshoot small.
        is_disk_full: Whether the host's disk was full while the agent was within its limit.
    """

    def __init__(self, cores: list[int], memory: int, disk: int, processes: int) -> None:
        self.poll_interval = min(max(min(memory, disk) / _MAX_BYTES_PER_SECOND, 0.005), 0.05)
        self.is_disk_full = False
        self._cores, self._memory, self._disk = set(cores), memory, disk
        self._thread_limit = processes
        self._free_bytes = _measure_free_bytes()
        self._max_disk_usage = 0

    def apply_kernel_limits(self, pid: int) -> None:
        """Set the limits that the kernel enforces on the new shell `pid`."""
        with suppress(PermissionError):  # the hard limit is lower already
            resource.prlimit(pid, resource.RLIMIT_FSIZE, (self._disk, self._disk))
        # The OOM killer then selects the agent's processes before the supervisor.
        with suppress(OSError), open(f"/proc/{pid}/oom_score_adj", "w") as file:
            file.write("1000")
        self._pin_to_cores(pid)

    def enforce_limits(self) -> list[str]:
        """Kill and delete what is over a limit, and return a notice of each such action."""
        notices = self._enforce_processes(), self._enforce_disk()
        return [f"\n[{notice}]\n" for notice in notices if notice]

    def _enforce_processes(self) -> str | None:
        is_over = len(processes.list_pids()) > self._thread_limit  # fast, even in a fork bomb
        statuses = {} if is_over else processes.read_statuses()
        if is_over or sum(s.thread_count for s in statuses.values()) > self._thread_limit:
            processes.send_signal(-1, signal.SIGKILL)
            return f"Killed: over the limit of {self._thread_limit} processes and threads"
        for pid in statuses:
            self._pin_to_cores(pid)
        if sum(status.resident_bytes for status in statuses.values()) > self._memory:
            sizes = {pid: processes.measure_memory(pid) for pid in statuses}
            if sum(sizes.values()) > self._memory:
                processes.send_signal(max(sizes, key=sizes.__getitem__), signal.SIGKILL)
                return f"Killed the largest process: over {self._memory >> 20} MiB of memory"
        return None

    def _enforce_disk(self) -> str | None:
        # Listing files is slow, so it is deferred until the free space has changed enough. Another
        # process's deletions can offset the agent's writes, hence the absolute value and the 2.
        free_bytes = _measure_free_bytes()
        self._max_disk_usage += 2 * abs(self._free_bytes - free_bytes)
        self._free_bytes = free_bytes
        if self._max_disk_usage >= self._disk or free_bytes < _MIN_FREE_BYTES:
            self._max_disk_usage = sum(size for size, _ in _list_files())
        if self._max_disk_usage < self._disk:
            self.is_disk_full |= free_bytes < _MIN_FREE_BYTES
            return None
        processes.send_signal(-1, signal.SIGKILL)
        files = sorted(_list_files())
        self._max_disk_usage, deleted_count = sum(size for size, _ in files), 0
        while files and self._max_disk_usage > self._disk * 0.9:
            size, path = files.pop()
            with suppress(OSError):
                os.unlink(path)
                deleted_count += 1
            self._max_disk_usage -= size
        return (
            f"Killed every process, and deleted the {deleted_count} largest files: over "
            f"{self._disk >> 20} MiB of disk"
        )

    def _pin_to_cores(self, pid: int) -> None:
        with suppress(OSError):
            if self._cores and not os.sched_getaffinity(pid) <= self._cores:
                for thread in os.listdir(f"/proc/{pid}/task"):
                    os.sched_setaffinity(int(thread), self._cores)


def _measure_free_bytes() -> int:
    status = os.statvfs(WORKSPACE)
    return status.f_bavail * status.f_frsize if status.f_favail or not status.f_files else 0


def _list_files() -> Iterator[tuple[int, str]]:
    """Yield the size on disk and the path of each file, even one that is deleted but open.

    Read-only mounts are skipped: they hold the host's files, and may be anywhere under `/tmp`.
    """
    device, inodes = os.stat(WORKSPACE).st_dev, set()
    pending = list(_WRITABLE_DIRECTORIES)
    open_files = []
    for pid in processes.list_pids():
        with suppress(OSError):
            open_files += [f"/proc/{pid}/fd/{name}" for name in os.listdir(f"/proc/{pid}/fd")]
    while pending or open_files:
        is_open_file = not pending
        path = (pending or open_files).pop()
        with suppress(OSError):
            status = os.stat(path, follow_symlinks=is_open_file)
            if is_open_file and (status.st_nlink or status.st_dev != device):
                continue
            if not stat.S_ISLNK(status.st_mode) and os.statvfs(path).f_flag & os.ST_RDONLY:
                continue
            if status.st_ino not in inodes:
                inodes.add(status.st_ino)
                yield max(status.st_blocks * 512, _MIN_FILE_BYTES), path
            if stat.S_ISDIR(status.st_mode):
                if status.st_mode & stat.S_IRWXU != stat.S_IRWXU:
                    os.chmod(path, status.st_mode | stat.S_IRWXU)
                pending += [f"{path}/{name}" for name in os.listdir(path)]
