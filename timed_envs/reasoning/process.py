"""The handle on the worker process, which all episodes of this process share."""

import os
import pickle
import subprocess
import sys
import threading
import weakref
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from timed_envs.action import EnvError
from timed_envs.extras import require_extra

_WORKER_PATH = Path(__file__).with_name("worker.py")
_ATTEMPT_COUNT = 2
# Some reasoning-gym tasks iterate over sets of strings, so their questions depend on the hash seed.
_WORKER_ENVIRONMENT = {"PYTHONHASHSEED": "0", "OPENBLAS_NUM_THREADS": "1"}


class _Worker:
    """One process. It ends when `kill` is called, at exit, or when its standard input closes."""

    def __init__(self) -> None:
        import_path = os.pathsep.join(map(os.path.abspath, sys.path))
        # Not multiprocessing, which would run the user's script again and is unavailable in
        # vector envs' workers.
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-W", "ignore", _WORKER_PATH],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd="/",
            env=os.environ | _WORKER_ENVIRONMENT | {"PYTHONPATH": import_path},
            start_new_session=True,  # the caller handles Ctrl-C
        )
        self.kill = weakref.finalize(self, _kill_process, self.process)

    def send_request(self, request: bytes) -> Any:
        """Return the response. Any failure kills the process."""
        assert self.process.stdin and self.process.stdout  # noqa: PT018
        try:
            while request:  # unbuffered, so that a forked child has nothing to flush
                request = request[os.write(self.process.stdin.fileno(), request) :]
            return pickle.load(self.process.stdout)
        except BaseException:
            self.kill()  # after Ctrl-C too, or the unread response would answer the next request
            raise


_lock = threading.Lock()
_worker: _Worker | None = None


def call_worker(function_name: str, *arguments: object) -> Any:
    """Return the result of one of `worker.FUNCTIONS`.

    Raises:
        ValueError: The function raised an exception.
        EnvError: The process exited on every attempt. No answer can cause either.
    """
    global _worker
    request = pickle.dumps((function_name, arguments))
    with _lock:
        for _ in range(_ATTEMPT_COUNT):
            if not (_worker and _worker.kill.alive):
                _worker = _Worker()
            try:
                result, error = _worker.send_request(request)
            except BrokenPipeError, EOFError, pickle.UnpicklingError:
                continue
            if error:
                raise ValueError(error)
            return result
    raise EnvError("The reasoning worker process exited. Its standard error has the cause.")


@cache
def require_module(name: str) -> None:
    """Raise `ModuleNotFoundError` if the worker could not import `name`."""
    with require_extra("reasoning"):
        if find_spec(name) is None:
            raise ModuleNotFoundError(name=name)


def _kill_process(process: subprocess.Popen[bytes]) -> None:
    with process:
        process.kill()


def _detach_worker() -> None:
    """Make a forked child start its own worker, since it would corrupt the parent's requests."""
    global _worker, _lock
    if _worker:
        _worker.kill.detach()
        _worker.process.returncode = 0  # it is not this process's child
    _worker, _lock = None, threading.Lock()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_detach_worker)
