"""The interface of a sandbox: it starts one isolated process, and guarantees its termination."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from timed_envs.action import EnvError
from timed_envs.sandbox.limits import Limits, LimitSettings
from timed_envs.sandbox.workspace import Workspace
from timed_envs.validation import validate_flag


class SandboxError(EnvError):
    """A sandbox cannot start, or has terminated."""


class Process(NamedTuple):
    """A connection to process 1 of a sandbox.

    Attributes:
        fd: A file descriptor that is readable when `receive` would not block.
        send: Writes to its standard input.
        receive: Reads from its standard output and error. Returns `b""` once it has exited.
        kill: Returns once every process has exited and the sandbox is removed. It is idempotent.
    """

    fd: int
    send: Callable[[bytes], object]
    receive: Callable[[], bytes]
    kill: Callable[[], object]


@dataclass(frozen=True, kw_only=True)
class Sandbox(LimitSettings, ABC):
    """The immutable settings of a sandbox without a network. Envs may share one.

    Attributes:
        gpu: Whether to expose the host's NVIDIA GPUs.
        mounts: Additional host paths to mount read-only, such as pretrained weights.
    """

    gpu: bool = False
    mounts: Sequence[str] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_flag("gpu", self.gpu)
        if not isinstance(self.mounts, list | tuple):
            raise ValueError(f"mounts must be a list of paths, not {self.mounts!r}")
        if missing := next((path for path in self.list_mount_paths() if not path.exists()), None):
            raise ValueError(f"mounts has {missing}, which does not exist")

    @abstractmethod
    def check_available(self) -> None:
        """Raise `SandboxError`, naming what to install, unless it can run on this host."""

    @abstractmethod
    def start(self, settings: str, workspace: Workspace, limits: Limits) -> Process:
        """Run the supervisor as process 1, with the JSON `settings`. The sandbox exits with it."""

    def has_cpu_quota(self) -> bool:
        """Return whether it can enforce a fractional `cpus`, which pinning to cores cannot."""
        return False

    def list_mount_paths(self) -> list[Path]:
        """Return `mounts` as absolute paths."""
        return [Path(os.path.abspath(os.path.expanduser(mount))) for mount in self.mounts]

    def list_unenforced_limits(self, concurrency: int) -> list[str]:
        """Return the limits that it cannot enforce on each of `concurrency` episodes."""
        is_unenforced = not self.has_cpu_quota() and self.compute_cpu_share(concurrency) % 1 > 0
        return ["cpus"] * is_unenforced + ["gpu"] * self.gpu
