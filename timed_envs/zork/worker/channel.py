"""The connection between an env and its worker."""

import marshal
import os
import select
import time
from typing import Any

_SPIN_SECONDS = 200e-6
_MAX_BACKOFF_READS = 512


class Channel:
    """A pair of pipes that carry marshalled values. Requests and replies strictly alternate."""

    def __init__(self, read_fd: int, write_fd: int) -> None:
        self._read_fd, self._write_fd = read_fd, write_fd
        self._poller = select.poll()
        self._poller.register(read_fd, select.POLLIN)
        self._backoff_reads = self._reads_until_spin = 0

    def send(self, message: Any) -> None:
        os.write(self._write_fd, marshal.dumps(message))

    def receive(self, timeout_ms: int | None = None) -> Any:
        """Return the next message, or raise `TimeoutError` or `BrokenPipeError`."""
        data, is_readable = b"", self._spin_until_readable()
        while is_readable or timeout_ms is None or self._poller.poll(timeout_ms):
            if not (chunk := os.read(self._read_fd, 1 << 15)):
                raise BrokenPipeError
            try:
                return marshal.loads(data + chunk)
            except EOFError:  # the message is incomplete
                data, is_readable = data + chunk, False
        raise TimeoutError

    def _spin_until_readable(self) -> bool:
        """Return whether a message came in a short busy wait, which is quicker than a wake-up.

        That fails if the peer is slow or needs this core, so failures back off exponentially.
        """
        if self._reads_until_spin:
            self._reads_until_spin -= 1
            return False
        deadline = time.monotonic() + _SPIN_SECONDS
        while time.monotonic() < deadline:
            if self._poller.poll(0) and time.monotonic() < deadline:
                self._backoff_reads //= 2
                return True
        self._backoff_reads = min(2 * self._backoff_reads + 1, _MAX_BACKOFF_READS)
        self._reads_until_spin = self._backoff_reads
        return False
