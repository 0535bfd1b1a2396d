"""Stopping a server in good order."""

import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from queue import SimpleQueue


@contextmanager
def catch_stop_signals() -> Iterator[Callable[[], object]]:
    """Yield a function that waits for SIGINT or SIGTERM. Meanwhile neither ends the process."""
    received = SimpleQueue[int]()
    with ExitStack() as stack:
        for number in signal.SIGINT, signal.SIGTERM:
            previous = signal.signal(number, lambda number, frame: received.put(number))
            stack.callback(signal.signal, number, previous)
        yield received.get
