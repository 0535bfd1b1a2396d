"""Distributing a sweep over processes. A clock starts on the worker, so queueing costs nothing."""

import itertools
import multiprocessing
import os
import pickle
import signal
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager, suppress
from multiprocessing.connection import Connection

from timed_envs import machine
from timed_envs.benchmarks.config import RunConfig
from timed_envs.benchmarks.sweep.runner import EpisodeResult, EpisodeRunner

BATCH_SECONDS = 0.05
"""The work in one batch of quick episodes. A slow episode is a batch of its own."""

Batch = tuple[list[EpisodeResult], float]
SubmitBatch = Callable[[list[int]], Future[Batch]]
"""Takes one batch of indices at a time."""


class Worker:
    """What runs in each process. A machine has at most `worker_count`, and on Ray one a core."""

    def __init__(self, config: RunConfig, worker_count: int) -> None:
        self._config = config
        if config.address:
            worker_count = min(worker_count, machine.count_cores())
        self._machine_concurrency = worker_count * config.concurrency
        self._runner: EpisodeRunner | None = None
        self._load_lock = threading.Lock()

    def play(self, indices: list[int]) -> Batch:
        """Return the episodes, and the seconds that they took."""
        with self._load_lock:  # here, so that a model that cannot load fails a batch by name
            self._runner = self._runner or EpisodeRunner(self._config, self._machine_concurrency)
        start = time.perf_counter()
        return list(self._runner.play(indices)), time.perf_counter() - start

    def close(self) -> None:
        """Close the pooled envs."""
        if self._runner:
            self._runner.close()


def distribute_batches(
    indices: Iterator[int], submitters: Sequence[SubmitBatch]
) -> Iterator[EpisodeResult]:
    """Keep one batch in flight for each of `submitters`, and yield the episodes as they finish."""
    running: dict[Future[Batch], SubmitBatch] = {}

    def submit_next(submit: SubmitBatch, size: int) -> None:
        if batch := list(itertools.islice(indices, size)):
            running[submit(batch)] = submit

    for submit in submitters:
        submit_next(submit, 1)
    while running:
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            results, seconds = future.result()
            target_size = int(len(results) * BATCH_SECONDS / seconds)
            submit_next(running.pop(future), min(max(target_size, 1), 2 * len(results)))
            yield from results


@contextmanager
def start_local_workers(config: RunConfig, workers: int) -> Iterator[list[SubmitBatch]]:
    """Start processes on this machine. Each is listed twice, so that its next batch is queued."""
    with ExitStack() as stack:
        processes = [stack.enter_context(_start_process(config, workers)) for _ in range(workers)]
        yield processes * 2


@contextmanager
def _start_process(config: RunConfig, worker_count: int) -> Iterator[SubmitBatch]:
    """Start a worker with a pipe of its own, whose reader sees the end of file when it dies.

    `ProcessPoolExecutor` shares one pipe, and waits for ever on a message that a kill cut short.
    """
    context = multiprocessing.get_context("spawn")
    connection, child_connection = context.Pipe()
    process = context.Process(target=_serve_batches, args=(config, worker_count, child_connection))
    with child_connection:
        process.start()

    def play(indices: list[int]) -> Batch:
        try:
            _send_message(connection, indices)
            result: Batch | Exception = connection.recv()
        except (EOFError, OSError) as error:
            raise OSError("A worker died. Run the same command to resume.") from error
        if isinstance(result, Exception):
            raise result
        return result

    try:
        with connection, ThreadPoolExecutor(1) as thread:
            try:
                yield lambda indices: thread.submit(play, indices)
            except BaseException:
                process.kill()
                raise
    finally:
        process.join()


def _send_message(connection: Connection, message: object) -> None:
    """A `Connection.send` that fails leaves a buffer whose collection prints a `BufferError`."""
    connection.send_bytes(pickle.dumps(message))


def _serve_batches(config: RunConfig, worker_count: int, connection: Connection) -> None:
    def exit_with_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()
    with closing(Worker(config, worker_count)) as worker, suppress(EOFError, ConnectionError):
        while True:
            indices = connection.recv()
            try:
                result: Batch | Exception = worker.play(indices)
            except Exception as error:
                error.add_note(f"In a worker:\n{traceback.format_exc()}")
                result = error
            _send_message(connection, result)
