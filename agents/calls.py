"""Calls that can time out: coroutines on an event loop, and blocking functions in a thread."""

import contextvars
import ctypes
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from types import CoroutineType
from typing import Any

type MaybeAsync[T] = T | Coroutine[Any, Any, T]

_UNWIND_SECONDS = 0.1


class CallTimeoutError(Exception):
    """A call was abandoned. Unlike `TimeoutError`, it never comes from the code that was called."""


class _Interrupt(BaseException):
    """Raised inside a call that was abandoned."""


def wait_for_future[T](future: Future[T], timeout: float | None) -> T:
    """Return the result of `future`, or raise `CallTimeoutError` after `timeout` seconds."""
    try:
        future.exception(timeout and min(timeout, threading.TIMEOUT_MAX))
    except TimeoutError:
        raise CallTimeoutError from None
    return future.result()


def wait_for_result(
    result: MaybeAsync[Any], timeout: float | None = None, loop: EventLoop | None = None
) -> Any:
    """Return `result`, or what it returns if it is a coroutine, which a timeout cancels."""
    if not isinstance(result, CoroutineType):
        return result
    future = (loop or _agents_loop).submit(result)
    try:
        return wait_for_future(future, timeout)
    finally:
        future.cancel()


class EventLoop:
    """An event loop in a thread of its own, which is started when it is first used.

    Coroutines share it, so that they may share a client. It is not the caller's own loop, which in
    a notebook is blocked until the episodes are over.
    """

    def __init__(self, make_loop: Callable[[], Any] | None = None) -> None:
        self._make_loop, self._lock = make_loop, threading.RLock()
        self._loops: dict[int, Any] = {}  # by process, since a fork inherits no threads

    def submit[T](self, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
        """Schedule `coroutine`. Cancelling the future cancels it."""
        import asyncio  # slow to import

        with self._lock:
            if (loop := self._loops.get(process_id := os.getpid())) is None:
                loop = self._loops[process_id] = (self._make_loop or asyncio.new_event_loop)()
                threading.Thread(target=loop.run_forever, daemon=True).start()
        return asyncio.run_coroutine_threadsafe(coroutine, loop)


_agents_loop = EventLoop()


class WorkerThread:
    """Runs blocking calls in one daemon thread, so that the caller can abandon them."""

    def __init__(self) -> None:
        self._thread: threading.Thread | None = None

    def call(self, function: Callable[..., Any], *args: Any, timeout: float | None = None) -> Any:
        """Return `function(*args)`, or raise `CallTimeoutError` after `timeout` seconds."""
        if self._thread is None or not self._interrupt_last_call(self._thread):
            self._calls: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
            self._thread = threading.Thread(
                target=_run_calls,
                args=[self._calls],
                daemon=True,
                context=contextvars.copy_context(),
            )
            self._thread.start()
        self._future: Future[Any] = Future()
        self._calls.put((self._future, partial(function, *args)))
        return wait_for_future(self._future, timeout)

    def close(self) -> None:
        """End the thread."""
        if self._thread is not None and self._interrupt_last_call(self._thread):
            self._calls.put(None)
        self._thread = None

    def _interrupt_last_call(self, thread: threading.Thread) -> bool:
        """Return True if the last call has returned. If not, end it and its thread.

        Left running, a busy loop would take the GIL from every later episode. A call that is
        blocked in C ends when it returns to Python.
        """
        with suppress(TimeoutError):
            self._future.exception(_UNWIND_SECONDS)
            return True
        thread_id = ctypes.c_ulong(thread.ident or 0)
        ctypes.pythonapi.PyThreadState_SetAsyncExc(thread_id, ctypes.py_object(_Interrupt))
        self._calls.put(None)
        return False


def _run_calls(calls: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None]) -> None:
    with suppress(_Interrupt):
        for future, function in iter(calls.get, None):
            try:
                future.set_result(function())
            except BaseException as error:
                future.set_exception(error)
