"""Resource limits: an episode's share of the host."""

import itertools
import math
import os
import shutil
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from timed_envs import machine
from timed_envs.extras import require_extra
from timed_envs.validation import validate_integer, validate_number

with require_extra("mle"):
    from docker.errors import DockerException
    from docker.utils import parse_bytes

type Size = int | str
"""Bytes, or a string such as `8g` or `512m`."""

_DISK_SHARE = 0.9  # of the free space. The rest is for the log, and for a limit's overshoot
_MIN_BYTES = 8 << 20
_CORE_LOCK_PREFIX = "timed-envs-cores"
_THREAD_VARIABLES = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"


class Limits(NamedTuple):
    """The resolved limits of one episode. It is pinned to `cores`, unless that is empty."""

    cpus: float
    cores: list[int]
    memory: int
    disk: int
    processes: int

    def build_thread_variables(self) -> dict[str, str]:
        """Return the size of libraries' thread pools: `cpus`, or the host's variable if lower."""
        count = _read_thread_count(_THREAD_VARIABLES[0], max(int(self.cpus), 1))
        return {name: str(_read_thread_count(name, count)) for name in _THREAD_VARIABLES}


@dataclass(frozen=True, kw_only=True)
class LimitSettings:
    """The resource limits of each episode in a sandbox.

    Attributes:
        cpus: The maximum CPU time, in cores. By default the host's cores over the concurrency.
        memory: The maximum memory, such as `8g`. By default the host's over the concurrency.
        disk: The maximum disk usage. By default 90% of the free space over the concurrency.
        processes: The maximum number of processes and threads.
    """

    cpus: float | None = None
    memory: Size | None = None
    disk: Size | None = None
    processes: int = 4096

    def __post_init__(self) -> None:
        validate_integer("processes", self.processes, low=8)
        if self.cpus is not None:
            validate_number("cpus", self.cpus)
        _parse_size("memory", self.memory)
        _parse_size("disk", self.disk)

    def compute_cpu_share(self, concurrency: int) -> float:
        """Return an episode's CPU time in cores. The default is whole if there are enough cores."""
        core_count = machine.count_cores()
        return min(self.cpus or core_count // concurrency or core_count / concurrency, core_count)

    @contextmanager
    def reserve_limits(self, concurrency: int, directory: Path) -> Iterator[Limits]:
        """Yield the limits of one of `concurrency` episodes, whose workspace is in `directory`."""
        cpus = self.compute_cpu_share(concurrency)
        memory = _parse_size("memory", self.memory) or machine.get_memory_bytes() // concurrency
        usable_disk = int(shutil.disk_usage(directory).free * _DISK_SHARE)
        disk = min(_parse_size("disk", self.disk) or usable_disk // concurrency, usable_disk)
        with _reserve_cores(math.ceil(cpus)) as cores:
            yield Limits(cpus, cores, memory, max(disk, _MIN_BYTES), self.processes)


@contextmanager
def _reserve_cores(count: int) -> Iterator[list[int]]:
    """Yield the least used cores, among the episodes of every process on this machine."""
    if sys.platform != "linux" or count >= machine.count_cores():
        yield []
        return
    cores = sorted(os.sched_getaffinity(0))
    # A bound abstract socket is a lock that needs no file, and is released even by a crash.
    with socket.socket(socket.AF_UNIX) as lock:
        for slot in itertools.count():
            with suppress(OSError):
                lock.bind(f"\0{_CORE_LOCK_PREFIX}-{slot}")
                break
        yield [cores[(slot * count + index) % len(cores)] for index in range(count)]


def _parse_size(name: str, size: Size | None) -> int | None:
    if size is None:
        return None
    with suppress(DockerException, TypeError, ValueError, OverflowError):
        if (byte_count := int(parse_bytes(size))) >= _MIN_BYTES:
            return byte_count
    raise ValueError(f"{name} must be a size of at least 8m, such as 8g, not {size!r}")


def _read_thread_count(variable: str, maximum: int) -> int:
    value = os.environ.get(variable, "")
    return min(int(value) or maximum, maximum) if value.isdecimal() else maximum
