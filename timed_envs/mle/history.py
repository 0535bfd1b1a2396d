"""Copies of an episode's submissions. The agent never sees their scores."""

import os
import threading
import time
from contextlib import suppress
from pathlib import Path

import numpy as np

from timed_envs.action import EnvError
from timed_envs.mle.grading import Grader
from timed_envs.mle.metrics import Table
from timed_envs.mle.tables import TableError
from timed_envs.records import Attempt
from timed_envs.sandbox.files import get_file_version, open_regular_file

MAX_COPIES = 100
MAX_BYTES = 1 << 30
SIMILARITY_TOLERANCE = 0.05
"""Predictions that differ by less than this share of their standard deviation are not distinct."""


class SubmissionHistory:
    """Copies the file at `path` into `directory` whenever it changes, and at the deadline."""

    def __init__(self, grader: Grader, path: Path, directory: Path) -> None:
        self._grader, self._path, self._directory = grader, path, directory
        self._deadline_path = directory / "deadline.csv"
        self._copies: list[tuple[float, Path]] = []
        self._byte_count = 0
        self._copied_version: object = None
        self._polled_version: object = None
        self._timer: threading.Timer | None = None
        self._write_error: OSError | None = None

    def poll(self, elapsed: float) -> None:
        """Call `record` if the file has not changed since the previous `poll`."""
        with suppress(OSError):
            version = get_file_version(self._path.lstat())
            if version == self._polled_version:
                self.record(elapsed)
            self._polled_version = version

    def record(self, elapsed: float) -> None:
        """Copy the file if it changed. Past `MAX_COPIES` or `MAX_BYTES`, replace the last copy."""
        with suppress(OSError), open_regular_file(self._path) as file:
            version = get_file_version(status := os.fstat(file.fileno()))
            if version == self._copied_version or status.st_size > self._grader.answers.max_bytes:
                return
            self._copied_version = version
            self._byte_count += status.st_size
            if self._copies and (len(self._copies) == MAX_COPIES or self._byte_count > MAX_BYTES):
                self._copies.pop()
            path = self._directory / f"attempt-{len(self._copies)}.csv"
            self._write_copy(path, file.read(status.st_size))
            self._copies.append((elapsed, path))

    def schedule_deadline_copy(self, delay: float) -> None:
        """Take the deadline's copy in `delay` real seconds, unless it has been taken."""
        self.cancel_timer()
        if delay > 0:
            self._timer = threading.Timer(min(delay, threading.TIMEOUT_MAX), self._copy_at_deadline)
            self._timer.daemon = True
            self._timer.start()
        else:
            self._copy_at_deadline(-delay)

    def cancel_timer(self) -> None:
        """Cancel `schedule_deadline_copy`, or wait for a copy that is in progress."""
        timer, self._timer = self._timer, None
        if timer:
            timer.cancel()
            timer.join()

    def discard_deadline_copy(self) -> None:
        """Delete or cancel the deadline's copy, so that another can be taken."""
        self.cancel_timer()
        self._deadline_path.unlink(missing_ok=True)

    def grade_deadline_copy(self) -> float:
        """Return the percentile of the file at the deadline, or 0 if it was not valid."""
        self.schedule_deadline_copy(0)  # on a virtual clock, no command may have run since
        return self._grader.grade(self._deadline_path).percentile or 0

    def grade_attempts(self) -> list[Attempt]:
        """Return an `Attempt` for each valid copy, in order."""
        attempts: list[Attempt] = []
        distinct_samples: list[Table] = []
        for elapsed, path in self._copies:
            with suppress(TableError):
                predictions = self._grader.read_predictions(path)
                grade = self._grader.grade_predictions(predictions)
                # A few thousand rows distinguish two models, and bound the time of a comparison.
                sample = predictions[:: len(predictions) // 5000 + 1].copy()
                is_distinct = not any(_are_similar(sample, other) for other in distinct_samples)
                distinct_samples += [sample] * is_distinct
                attempt = Attempt(
                    elapsed=elapsed,
                    metric=grade.metric or 0.0,
                    percentile=grade.percentile or 0.0,
                    quality=grade.quality or 0.0,
                    distinct=is_distinct,
                )
                attempts.append(attempt)
        return attempts

    def check_copies(self) -> None:
        """Raise `EnvError` if a copy could not be written."""
        if self._write_error:
            raise EnvError(f"The host could not copy a submission: {self._write_error.strerror}.")

    def _copy_at_deadline(self, seconds_ago: float = 0) -> None:
        """Copy the file. If it changed in the last `seconds_ago`, use the previous copy instead."""
        if not self._deadline_path.exists():
            data = b""  # which is graded as invalid
            with suppress(OSError), open_regular_file(self._path) as file:
                if not seconds_ago or os.fstat(file.fileno()).st_ctime <= time.time() - seconds_ago:
                    data = file.read(self._grader.answers.max_bytes + 1)
                elif self._copies:
                    data = self._copies[-1][1].read_bytes()
            self._write_copy(self._deadline_path, data)

    def _write_copy(self, path: Path, data: bytes) -> None:
        try:
            path.write_bytes(data)
        except OSError as error:
            self._write_error = error


def _are_similar(a: Table, b: Table) -> bool:
    if a.dtype == object:
        return bool((a != b).mean() <= SIMILARITY_TOLERANCE**2)
    variance = max(a.var(axis=0).mean(), b.var(axis=0).mean())
    return bool(np.square(a - b).mean() <= SIMILARITY_TOLERANCE**2 * variance + 1e-12)
