"""One worker for each story outlives its env briefly, so that the next env need not start one."""

import threading

from timed_envs.zork.process import Worker
from timed_envs.zork.stories import Story

_IDLE_TIMEOUT_SECONDS = 0.5

# Each access is one atomic operation on this dict, so there is no lock for a fork to inherit.
_idle_workers: dict[Story, tuple[Worker, threading.Timer]] = {}


def take_idle_worker(story: Story) -> Worker | None:
    """Return the story's idle worker, if it has one. The caller then owns it."""
    if not (entry := _idle_workers.pop(story, None)):
        return None
    worker, timer = entry
    timer.cancel()
    return worker


def release_worker(story: Story, worker: Worker) -> None:
    """Keep `worker` until the idle timeout, or kill it now if the story already has an idle one."""
    timer = threading.Timer(_IDLE_TIMEOUT_SECONDS, _kill_idle_worker, [story])
    timer.daemon = True
    if worker.kill.alive and _idle_workers.setdefault(story, (worker, timer))[0] is worker:
        timer.start()
    else:
        worker.kill()


def _kill_idle_worker(story: Story) -> None:
    if worker := take_idle_worker(story):
        worker.kill()
