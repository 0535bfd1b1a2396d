"""How late this process's threads wake: slightly on a loaded machine, and greatly after a pause."""

import os
import threading
import time
from typing import NamedTuple

_POLL_INTERVAL_SECONDS = 0.05
_TIMER_SLACK_SECONDS = 0.0005  # an idle machine's own lateness
_MIN_PAUSE_SECONDS = 0.25


class _Totals(NamedTuple):
    """The sums so far, and the wall-clock and CPU time at which the current sleep began."""

    wake_count: int
    lateness: float
    paused: float
    wall_time: float
    cpu_time: float

    def add_wake_up(self) -> _Totals:
        """Return the totals if the sleep ended now."""
        now, cpu_time = time.perf_counter(), time.process_time()
        lateness = max(now - self.wall_time - _POLL_INTERVAL_SECONDS - _TIMER_SLACK_SECONDS, 0)
        # A thread that holds the GIL also delays a wake-up, but it uses CPU time meanwhile.
        is_pause = lateness - (cpu_time - self.cpu_time) >= _MIN_PAUSE_SECONDS
        return _Totals(
            self.wake_count + 1,
            self.lateness + lateness * (not is_pause),
            self.paused + lateness * is_pause,
            now,
            cpu_time,
        )


class _Monitor:
    def __init__(self) -> None:
        self.totals = _Totals(0, 0.0, 0.0, time.perf_counter(), time.process_time())
        threading.Thread(target=self._poll, daemon=True, name="timed-envs-lag").start()

    def _poll(self) -> None:
        while True:
            time.sleep(_POLL_INTERVAL_SECONDS)
            self.totals = self.totals.add_wake_up()


_monitors: dict[int, _Monitor] = {}  # by process, since a fork inherits no threads
_lock = threading.Lock()


class LagMeter:
    """Measures the calling thread from the moment that it is made."""

    def __init__(self) -> None:
        with _lock:
            if os.getpid() not in _monitors:
                _monitors[os.getpid()] = _Monitor()
        self._monitor = _monitors[os.getpid()]
        self._start = self._monitor.totals.add_wake_up()
        self._thread_time = time.thread_time()

    def measure(self, turn_count: int) -> tuple[float, float]:
        """Return the seconds lost to late wake-ups in so many turns, and to pauses."""
        start, end = self._start, self._monitor.totals.add_wake_up()
        mean_lateness = (end.lateness - start.lateness) / max(end.wake_count - start.wake_count, 1)
        paused = max(end.paused - start.paused, 0)
        # A thread that never slept was never woken late.
        busy_time = time.thread_time() - self._thread_time
        sleep_time = end.wall_time - start.wall_time - busy_time - paused
        lag = max(min(mean_lateness * turn_count, sleep_time), 0)
        return lag, paused if paused >= _MIN_PAUSE_SECONDS else 0.0
