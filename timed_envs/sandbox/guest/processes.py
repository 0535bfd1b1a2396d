"""The agent's processes, which are all in the sandbox except process 1."""

from __future__ import annotations

import os
import re
import signal
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")


class ProcessStatus(NamedTuple):
    """A process's line in `/proc`. `cpu_time` includes the children that it has waited for."""

    parent_pid: int
    cpu_time: float
    thread_count: int
    resident_bytes: int


def list_pids() -> list[int]:
    """Return the id of each process."""
    return [int(name) for name in os.listdir("/proc") if name.isdigit() and name != "1"]


def read_statuses() -> dict[int, ProcessStatus]:
    """Return the status of each process."""
    statuses = {}
    for pid in list_pids():
        if fields := read_proc_file(pid, "stat").rpartition(b")")[2].split():
            cpu_time = sum(map(int, fields[11:15])) / _TICKS_PER_SECOND
            resident_bytes = int(fields[21]) * _PAGE_BYTES
            statuses[pid] = ProcessStatus(int(fields[1]), cpu_time, int(fields[17]), resident_bytes)
    return statuses


def sum_cpu_time(statuses: dict[int, ProcessStatus]) -> float:
    """Return the CPU seconds that these processes, and all that have ended, have used."""
    times = os.times()
    return times.children_user + times.children_system + sum(s.cpu_time for s in statuses.values())


def measure_memory(pid: int) -> int:
    """Return a process's share of the anonymous and shared memory, in bytes."""
    sizes = re.findall(
        rb"(?:Pss_Anon|Pss_Shmem|SwapPss):\s*(\d+)", read_proc_file(pid, "smaps_rollup")
    )
    sizes = sizes or re.findall(
        rb"(?:RssAnon|RssShmem|VmSwap):\s*(\d+)", read_proc_file(pid, "status")
    )
    return 1024 * sum(map(int, sizes))


def read_proc_file(pid: int, name: str) -> bytes:
    """Return `/proc/<pid>/<name>`, or `b""` if it has exited or the file is unreadable."""
    with suppress(OSError), open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
        return file.readall()
    return b""


def send_signal(pid: int, signal_number: int) -> None:
    """Signal a process, or all of them if `pid` is -1. It is no error if there is none."""
    with suppress(ProcessLookupError):
        os.kill(pid, signal_number)


def kill_all_except(kept_pids: Collection[int]) -> None:
    """Kill every process except `kept_pids` and their descendants."""
    send_signal(-1, signal.SIGSTOP)  # so that nothing can fork meanwhile
    statuses = read_statuses()
    for pid in statuses:
        ancestor = pid
        while ancestor in statuses and ancestor not in kept_pids:
            ancestor = statuses[ancestor].parent_pid
        if ancestor not in kept_pids:
            send_signal(pid, signal.SIGKILL)
    send_signal(-1, signal.SIGCONT)
