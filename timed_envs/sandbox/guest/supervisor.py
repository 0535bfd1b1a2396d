"""Process 1 of a sandbox: it runs commands in a shell, and enforces their timeouts.

Requests and replies are lines of JSON on its standard streams. When its input closes it exits, and
the kernel then kills everything else in the sandbox. Nothing inside can signal or trace it.
"""

from __future__ import annotations

import ctypes
import json
import os
import resource
import select
import signal
import socket
import sys
import time
from contextlib import suppress
from typing import Any

from . import processes
from .bash import Bash, read_available
from .host_command import ADDRESS_PREFIX
from .terminal import Terminal
from .watchdog import Watchdog

_PR_SET_DUMPABLE = 4
_MAX_BEATS = 100


class Supervisor:
    """Answers the env's requests.

    Args:
        keep_bytes: How many bytes at each end of a command's output to keep.
        suspends_jobs: Whether to stop background jobs between commands.
        host_commands: The names of the commands that the host answers.
        watchdog: Enforces the limits.
    """

    def __init__(
        self, keep_bytes: int, suspends_jobs: bool, host_commands: list[str], watchdog: Watchdog
    ) -> None:
        self._keep_bytes, self._suspends_jobs, self._watchdog = keep_bytes, suspends_jobs, watchdog
        self._terminal = Terminal(keep_bytes)
        self._bash = Bash(watchdog.apply_kernel_limits)
        self._sigchld_fd, wake_fd = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wake_fd, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # process 1 receives only signals it handles
        self._listeners = {}
        for name in host_commands:
            listener = socket.socket(socket.AF_UNIX)
            listener.bind(ADDRESS_PREFIX + name)
            listener.listen()
            self._listeners[listener.fileno()] = name, listener
        self._client: socket.socket | None = None
        self._buffer = b""
        self._request: dict[str, Any] | None = None
        self._next_poll = 0.0

    def serve(self) -> None:
        """Run each requested command, until the input closes."""
        _send_message({})
        while True:
            while self._request is None:  # background jobs go on writing between commands
                has_jobs = processes.list_pids() not in ([], [self._bash.pid])
                if self._suspends_jobs and has_jobs:
                    processes.send_signal(-1, signal.SIGSTOP)
                self._handle_events(self._watchdog.poll_interval if has_jobs else None)
            request, self._request = self._request, None
            _send_message(self._run_command(**request))

    def _run_command(self, command: str, timeout: float, beat_interval: float) -> dict[str, Any]:
        start, bash = time.monotonic(), self._bash
        bash.ensure_running()
        earlier_processes = processes.read_statuses()
        cpu_time = processes.sum_cpu_time(earlier_processes)
        if self._suspends_jobs:
            processes.send_signal(-1, signal.SIGCONT)
        self._next_poll = start + self._watchdog.poll_interval
        bash.run(command)
        beats: list[tuple[int, float]] = []
        next_beat, status = beat_interval, None
        while status is None and (now := time.monotonic() - start) < timeout:
            if now >= next_beat:
                beats.append((self._terminal.get_offset(), now))
                next_beat += beat_interval
            delay = max(min(timeout - now, next_beat - now, self._watchdog.poll_interval), 0)
            listener_fds = [] if self._client else list(self._listeners)
            if bash.status_fd in self._handle_events(delay, bash.status_fd, *listener_fds):
                with suppress(ValueError):
                    status = int(read_available(bash.status_fd))
            elif not bash.pid:
                status = bash.exit_status
        cpu_time = processes.sum_cpu_time(processes.read_statuses()) - cpu_time
        if status is None:
            processes.kill_all_except(earlier_processes.keys() - {bash.pid})
            bash.kill()
        self._terminal.write(read_available(bash.output_fd))
        self._enforce_limits()
        terminal, self._terminal = self._terminal, Terminal(self._keep_bytes)
        terminal.flush()
        return {
            "head": terminal.head.decode("latin-1"),
            "tail": terminal.tail.decode("latin-1"),
            "size": terminal.size,
            "status": status,
            "beats": beats[-_MAX_BEATS:],
            "cpu_time": cpu_time,
            "is_disk_full": self._watchdog.is_disk_full,
        }

    def _handle_events(self, timeout: float | None, *extra_fds: int) -> list[int]:
        """Wait for and handle the next events, and return the descriptors that were ready."""
        fds = [0, self._bash.output_fd, self._sigchld_fd, *extra_fds]
        ready = select.select(fds, [], [], timeout)[0]
        if self._bash.output_fd in ready:
            self._terminal.write(read_available(self._bash.output_fd))
        if self._sigchld_fd in ready:
            read_available(self._sigchld_fd)
            self._bash.reap_children()
        if ready_listeners := self._listeners.keys() & ready:
            name, listener = self._listeners[ready_listeners.pop()]
            self._client = listener.accept()[0]
            _send_message({"host_command": name})
        if 0 in ready:
            self._receive_messages()
        if timeout is not None and time.monotonic() >= self._next_poll:
            self._enforce_limits()
        return ready

    def _enforce_limits(self) -> None:
        for notice in self._watchdog.enforce_limits():
            self._terminal.write(notice.encode())
        self._next_poll = time.monotonic() + self._watchdog.poll_interval

    def _receive_messages(self) -> None:
        *lines, self._buffer = (self._buffer + (os.read(0, 1 << 20) or sys.exit())).split(b"\n")
        for line in lines:
            if "command" in (message := json.loads(line)):
                self._request = message
            elif self._client:
                with self._client as client, suppress(OSError):
                    client.sendall(line)
                self._client = None


def _send_message(message: dict[str, Any]) -> None:
    print(json.dumps(message), flush=True)


def main() -> None:
    """Serve, given the settings as JSON and a limit on processes for the kernel, or 0."""
    settings, process_limit = json.loads(sys.argv[1]), int(sys.argv[2])
    ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0)  # denies access to our memory and streams
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if process_limit:
        with suppress(ValueError):  # the limit is lower already
            resource.setrlimit(resource.RLIMIT_NPROC, (process_limit, process_limit))
    os.environ.update(settings.pop("environment"))
    os.environ["PATH"] += f":{settings.pop('program_directory')}"
    watchdog = Watchdog(**settings.pop("limits"))
    Supervisor(**settings, watchdog=watchdog).serve()
