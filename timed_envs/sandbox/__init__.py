"""Isolated shells for any task that runs commands. Subclass `SandboxTask` to write one."""

from timed_envs.sandbox.base import Process, Sandbox, SandboxError
from timed_envs.sandbox.bubblewrap import Bubblewrap
from timed_envs.sandbox.docker import Docker
from timed_envs.sandbox.files import open_regular_file
from timed_envs.sandbox.registry import SANDBOXES, resolve_sandbox
from timed_envs.sandbox.shell import CommandResult, Shell
from timed_envs.sandbox.task import SandboxTask

__all__ = [
    "SANDBOXES",
    "Bubblewrap",
    "CommandResult",
    "Docker",
    "Process",
    "Sandbox",
    "SandboxError",
    "SandboxTask",
    "Shell",
    "open_regular_file",
    "resolve_sandbox",
]
