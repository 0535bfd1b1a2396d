"""The parent's handle on a worker process, which may hang or crash at any request."""

import os
import signal
import subprocess
import sys
import weakref
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from jericho.jericho import FROTZ_LIB_PATH

from timed_envs.action import EnvError
from timed_envs.zork.stories import Story
from timed_envs.zork.worker.channel import Channel

# Not multiprocessing, which would run the user's script again and is unavailable in vector envs'
# workers. With -I -S, Python starts in milliseconds and loads only the worker's own package.
_BOOT_CODE = "import sys; sys.path.append(sys.argv[1]); from worker.serve import main; main()"
_workers: weakref.WeakSet[Worker] = weakref.WeakSet()


class EmulatorError(EnvError):
    """The emulator could not start, or was killed."""


class EmulatorCrashError(EmulatorError):
    """A command made the emulator hang or crash."""


class Worker:
    """One process. It ends when `kill` is called, when this object is collected, or at exit."""

    def __init__(self, story: Story) -> None:
        arguments = [str(Path(__file__).parent), FROTZ_LIB_PATH, str(story.path), story.name]
        self._process = process = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _BOOT_CODE, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            cwd="/",
            start_new_session=True,  # the caller handles Ctrl-C
        )
        assert process.stdout and process.stdin  # noqa: PT018
        self.pipes = process.stdout, process.stdin
        self._channel = Channel(process.stdout.fileno(), process.stdin.fileno())
        self.kill = weakref.finalize(self, _kill_process, process)
        _workers.add(self)

    def send_requests(self, requests: Sequence[int | bytes], timeout_ms: int) -> Any:
        """Return the reply to the last of `requests`. Any failure kills the process."""
        try:
            for request in requests:
                self._channel.send(request)
                reply = self._channel.receive(timeout_ms)
        except BaseException as error:
            is_external = isinstance(error, OSError) and self._was_killed_externally()
            self.kill()  # after Ctrl-C too, or the unread reply would answer the next request
            if is_external:
                raise EmulatorError("The emulator's process was killed.") from error
            if isinstance(error, OSError):
                raise EmulatorCrashError("The emulator hung or crashed.") from error
            raise
        return reply

    def _was_killed_externally(self) -> bool:
        """Return whether it ended by a signal that no command causes. A hang ends in SIGPROF."""
        with suppress(subprocess.TimeoutExpired):
            return -self._process.wait(0.1) in (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP)
        return False


def _kill_process(process: subprocess.Popen[bytes]) -> None:
    with process:
        process.kill()


def _detach_workers() -> None:
    """Close inherited pipes, which would corrupt the parent's requests and keep workers alive."""
    for worker in _workers:
        worker.kill.detach()
        for pipe in worker.pipes:
            pipe.close()


os.register_at_fork(after_in_child=_detach_workers)
