"""One game, as a seed and a history of input, from which any new worker can restore it."""

from contextlib import suppress
from typing import NamedTuple

from timed_envs.action import EndReason
from timed_envs.zork.idle_workers import release_worker, take_idle_worker
from timed_envs.zork.process import EmulatorError, Worker
from timed_envs.zork.stories import Story

_STEP_TIMEOUT_MS = 1_500
_START_TIMEOUT_MS = 60_000  # a loaded machine may be starting many workers at once


class GameStatus(NamedTuple):
    """The worker's reply. The fields from `score` on are those of `Tracker.get_status`."""

    text: bytes
    end_reason: EndReason | None
    max_score: int
    score: int
    moves: int
    state_hash: int
    discovery: bool
    room: int
    changes: list[int]


class Emulator:
    """Runs one story. A copy has no worker until it is used, and then replays the episode."""

    def __init__(self, story: Story) -> None:
        self._story = story
        self._worker: Worker | None = None
        self._requests: list[int | bytes] = []

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_worker": None}

    def reset(self, seed: int) -> GameStatus:
        self._requests = [seed]
        self._worker = self._worker or take_idle_worker(self._story)
        if self._worker and self._worker.kill.alive:
            with suppress(EmulatorError):  # it died after its last reply
                return GameStatus._make(self._worker.send_requests([seed], _STEP_TIMEOUT_MS))
        return self._replay_in_new_worker()

    def step(self, line: bytes) -> GameStatus:
        if not (self._worker and self._worker.kill.alive):
            self._replay_in_new_worker()
        assert self._worker
        reply = self._worker.send_requests([line], _STEP_TIMEOUT_MS)
        self._requests.append(line)
        return GameStatus._make(reply)

    def close(self) -> None:
        if self._worker:
            release_worker(self._story, self._worker)
            self._worker = None

    def _replay_in_new_worker(self) -> GameStatus:
        self._worker = Worker(self._story)
        try:
            return GameStatus._make(self._worker.send_requests(self._requests, _START_TIMEOUT_MS))
        except EmulatorError as error:
            raise EmulatorError(f"The emulator could not start {self._story.path}") from error
