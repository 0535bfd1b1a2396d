"""The host's client of the shell in a sandbox."""

import json
import os
import re
import select
import time
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from timed_envs import cache
from timed_envs.sandbox.base import Sandbox, SandboxError
from timed_envs.sandbox.workspace import PROGRAM_DIRECTORY, Workspace

type HostCommand = Callable[[], tuple[str, int]]
"""Runs on the host, and returns the output and the exit status of a command without arguments."""

_RESPONSE_TIMEOUT_SECONDS = 20.0  # in addition to the command's own timeout
_POLL_INTERVAL_MILLISECONDS = 250
_CONTROL_CHARS = dict.fromkeys({*range(32), *range(127, 160)} - {ord("\n"), ord("\t")}, "\ufffd")


class SupervisorCrashError(SandboxError):
    """A command crashed the supervisor."""


class CommandResult(NamedTuple):
    """The result of a command.

    Attributes:
        text: Its standard output and error, interleaved. The middle is omitted if it is too long.
        status: Its exit status, or None if it was killed at its timeout.
        beats: Indices in `text`, each with the seconds that the command had run by then.
        cpu_time: The CPU seconds that the whole sandbox used meanwhile, if they were measured.
    """

    text: str
    status: int | None
    beats: Sequence[tuple[int, float]] = ()
    cpu_time: float | None = None

    def format_output(self) -> str:
        """Return `text` for the agent, with a last line that reports any failure."""
        if self.status == 0:
            return self.text or "[No output]"
        notice = "Killed at its limit" if self.status is None else f"Exit status {self.status}"
        return self.text + "\n" * (self.text[-1:] not in ("", "\n")) + f"[{notice}]"


class Shell:
    """A bash in a new sandbox and workspace. Its directory and variables persist across commands.

    Args:
        sandbox: Where it runs.
        inputs: Host directories to mount read-only, by their names in the workspace.
        hidden_directories: Host directories to mask, even inside the sandbox's `mounts`. This
            package and its cache are always masked. `inputs` may contain none of them.
        host_commands: Programs that the host answers, by name.
        concurrency: How many episodes share the host.
        max_bytes: The maximum output of one command.
        suspends_jobs: Whether to stop background jobs between commands.

    Attributes:
        close: Kills it and deletes `workspace`. Garbage collection does so too.
    """

    def __init__(
        self,
        sandbox: Sandbox,
        *,
        inputs: Mapping[str, str | Path] = {},
        hidden_directories: Collection[str | Path] = (),
        host_commands: Mapping[str, HostCommand] = {},
        concurrency: int = 1,
        max_bytes: int = 30_000,
        suspends_jobs: bool = False,
    ) -> None:
        for name in (*inputs, *host_commands):
            if not re.fullmatch(r"\w[\w.-]*", name):
                raise ValueError(f"A key of inputs or host_commands must be a file name: {name!r}")
        hidden = *hidden_directories, cache.get_cache_directory(), Path(__file__).parents[1]
        sources = {name: Path(path).resolve() for name, path in inputs.items()}
        self.host_commands, self._buffer = host_commands, b""
        with ExitStack() as cleanup:
            self.workspace = workspace = Workspace(sources, [Path(p).resolve() for p in hidden])
            cleanup.callback(workspace.remove)
            workspace.create_files(host_commands)
            limits = cleanup.enter_context(sandbox.reserve_limits(concurrency, workspace.root))
            settings = {
                "keep_bytes": max_bytes // 2,
                "suspends_jobs": suspends_jobs,
                "host_commands": list(host_commands),
                "limits": {key: value for key, value in limits._asdict().items() if key != "cpus"},
                "environment": limits.build_thread_variables(),
                "program_directory": PROGRAM_DIRECTORY,
            }
            self._process = sandbox.start(json.dumps(settings), workspace, limits)
            cleanup.callback(self._process.kill)
            self._poller = select.poll()
            self._poller.register(self._process.fd, select.POLLIN)
            self._receive_message(time.monotonic() + _RESPONSE_TIMEOUT_SECONDS, lambda: None)
            self.run("", _RESPONSE_TIMEOUT_SECONDS)  # so that bash starts before the clock does
            self.close = weakref.finalize(self, _close_if_owner, os.getpid(), cleanup.pop_all())

    def run(
        self,
        command: str,
        timeout: float,
        beat_interval: float | None = None,
        on_poll: Callable[[], object] = lambda: None,
    ) -> CommandResult:
        """Run a bash script, and kill every process that it started after `timeout` seconds.

        The output's length is recorded every `beat_interval` seconds, and `on_poll` is called four
        times a second.
        """
        timeout = min(timeout, 1e8)
        deadline = time.monotonic() + timeout + _RESPONSE_TIMEOUT_SECONDS
        self._send_message(command=command, timeout=timeout, beat_interval=beat_interval or timeout)
        while name := (response := self._receive_message(deadline, on_poll)).get("host_command"):
            text, status = self.host_commands[name]()
            self._send_message(text=text, status=status)
        if response.pop("is_disk_full"):
            raise SandboxError("The host's disk is full, though this episode is within its limit.")
        return _build_result(**response)

    def kill(self) -> None:
        """Kill every process in the sandbox, and wait for them to exit. `workspace` is kept."""
        self._process.kill()

    def _send_message(self, **message: Any) -> None:
        try:
            self._process.send(json.dumps(message).encode() + b"\n")
        except OSError as error:
            raise SandboxError(f"The sandbox has died: {error}") from error

    def _receive_message(self, deadline: float, on_poll: Callable[[], object]) -> Any:
        while not (self._buffer.startswith(b"{") and b"}\n" in self._buffer):
            if self._poller.poll(_POLL_INTERVAL_MILLISECONDS):
                if not (data := self._process.receive()):
                    kind = SupervisorCrashError if b"Traceback" in self._buffer else SandboxError
                    output = self._buffer.decode(errors="replace").strip()[-500:]
                    raise kind(f"The sandbox has died. {output}".strip())
                self._buffer += data
            elif time.monotonic() > deadline:
                raise SandboxError("The sandbox does not answer.")
            else:
                on_poll()
        line, _, self._buffer = self._buffer.partition(b"\n")
        return json.loads(line)


def _close_if_owner(owner_pid: int, cleanup: ExitStack) -> None:
    if os.getpid() == owner_pid:  # a forked child must not end its parent's episode
        cleanup.close()


def _build_result(
    head: str, tail: str, size: int, beats: list[tuple[int, float]], **fields: Any
) -> CommandResult:
    omitted_count = size - len(head) - len(tail)
    notice = f"\n[... {omitted_count} bytes left out ...]\n" if omitted_count else ""
    data = (head + notice + tail).encode("latin-1")

    def get_index(offset: int) -> int:
        if offset > len(head):
            offset = max(offset - omitted_count, len(head)) + len(notice)
        return len(data[:offset].decode(errors="replace"))

    text = data.decode(errors="replace").translate(_CONTROL_CHARS)
    return CommandResult(text, beats=[(get_index(offset), t) for offset, t in beats], **fields)
