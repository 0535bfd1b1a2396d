"""A bash whose directory, variables and functions persist, while its options and traps reset."""

from __future__ import annotations

import ctypes
import os
import re
import signal
from collections.abc import Callable
from contextlib import suppress

from . import WORKSPACE, processes

OUTPUT, STATUS, COMMAND, STATE, TRAP = range(250, 255)  # descriptors that the shell inherits

# The shell saves its state after each command, so that a restarted shell can restore it.
_PRELUDE = f"""
__path=$PATH
source /dev/fd/{STATE}
shopt -s expand_aliases
__flags=$SHELLOPTS:$BASHOPTS
__options=$(set +o; shopt -p)
__save() {{
  IFS=$' \\t\\n'
  [[ :$PATH: == *:"$__path":* ]] || builtin export PATH=${{PATH:+$PATH:}}$__path
  [[ . -ef $PWD ]] || builtin cd "$PWD" || builtin cd {WORKSPACE}
  {{ builtin declare -p; builtin declare -f; builtin alias
    builtin printf 'builtin cd %q\\n' "$PWD"
  }} >|/dev/fd/{STATE}
}}
__run_exit_trap() {{ [[ $3 == __save ]] || {{ (builtin exit $__status); builtin eval "$3"; }}; }}
trap __save EXIT
""".encode()
# After a script, its options and traps are undone, and its EXIT trap is run.
_RUN_SCRIPT = f"""
builtin source /dev/fd/{COMMAND} </dev/null >&{OUTPUT} 2>&{OUTPUT}
__status=$?; builtin trap - DEBUG ERR RETURN
[[ $SHELLOPTS:$BASHOPTS == "$__flags" ]] || builtin eval "$__options"
builtin trap -p EXIT >|/dev/fd/{TRAP}; builtin read -rd '' __trap </dev/fd/{TRAP}
builtin trap - {{1..31}}; builtin trap __save EXIT; builtin umask 022
builtin eval "__run_exit_trap $__trap" </dev/null >&{OUTPUT} 2>&{OUTPUT}
__save; builtin echo $__status >&{STATUS}
""".encode()
_READONLY_VARIABLE = re.compile(
    rb"^(declare -\w*)r(\w* )(?!(?:BASHOPTS|BASH_VERSINFO|E?UID|PPID|SHELLOPTS)\b)", re.MULTILINE
)


class Bash:
    """The shell, which is restarted whenever it has exited.

    Attributes:
        pid: Its process id, or 0 if it has exited.
        exit_status: Its most recent exit status.
        output_fd: The pipe of the commands' output.
        status_fd: The pipe of each command's exit status.
    """

    def __init__(self, on_start: Callable[[int], None]) -> None:
        self.pid = self.exit_status = 0
        self.output_fd, self.status_fd = _open_pipe(OUTPUT), _open_pipe(STATUS)
        self._on_start = on_start
        for fd in COMMAND, STATE, TRAP:
            os.dup2(ctypes.CDLL(None).memfd_create(b"shell", 1), fd)  # conda's `os` lacks it

    def ensure_running(self) -> None:
        """Start the shell if it has exited. Restart it after `readonly` or `ulimit`."""
        self.reap_children()
        state = os.pread(STATE, min(os.fstat(STATE).st_size, 1 << 26), 0)
        state, readonly_count = _READONLY_VARIABLE.subn(rb"\1\2", state)
        if self.pid and (readonly_count or self._read_limits() != self._limits):
            self.kill()
        if not self.pid:
            _overwrite_file(STATE, state.replace(b"\ndeclare - ", b"\ndeclare -- "))
            self._start()

    def run(self, command: str) -> None:
        """Start a script. It has ended once `status_fd` is readable, or `pid` is 0."""
        _overwrite_file(COMMAND, command.encode(errors="replace") + b"\n")
        read_available(self.status_fd)
        with suppress(BrokenPipeError):  # it has just exited, and will be reaped
            os.write(self._input_fd, _RUN_SCRIPT)

    def kill(self) -> None:
        """Kill the shell, and wait for it to exit."""
        if self.pid:
            processes.send_signal(self.pid, signal.SIGKILL)
            self.reap_children(self.pid, 0)

    def reap_children(self, pid: int = -1, flags: int = os.WNOHANG) -> None:
        """Reap the children that have exited, of which the shell may be one."""
        with suppress(ChildProcessError):
            while (child := os.waitpid(pid, flags))[0]:
                if child[0] == self.pid:
                    os.close(self._input_fd)
                    code = os.waitstatus_to_exitcode(child[1])
                    self.pid, self.exit_status = 0, code if code >= 0 else 128 - code

    def _start(self) -> None:
        read_fd, self._input_fd = os.pipe()
        streams = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_WRONLY, 0) for fd in (1, 2)]
        self.pid = os.posix_spawnp(
            "bash",
            ["bash", "--norc"],
            os.environ,
            file_actions=[(os.POSIX_SPAWN_DUP2, read_fd, 0), *streams],
            setpgroup=0,
            setsigdef=[signal.SIGPIPE],  # SIGXFSZ stays ignored, so too large a write is an error
        )
        os.close(read_fd)
        self._on_start(self.pid)
        self._limits = self._read_limits()
        os.write(self._input_fd, _PRELUDE)

    def _read_limits(self) -> bytes:
        return processes.read_proc_file(self.pid, "limits")


def read_available(fd: int) -> bytes:
    """Return what a non-blocking pipe holds now."""
    try:
        return os.read(fd, 1 << 20)
    except BlockingIOError:
        return b""


def _open_pipe(write_fd: int) -> int:
    read_fd, original_write_fd = os.pipe()
    os.dup2(original_write_fd, write_fd)
    os.set_blocking(read_fd, False)
    return read_fd


def _overwrite_file(fd: int, data: bytes) -> None:
    os.ftruncate(fd, 0)
    os.pwrite(fd, data, 0)
