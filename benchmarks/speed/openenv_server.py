"""Zork sessions on our OpenEnv server, against Jericho in OpenEnv's own `Environment`."""

import subprocess
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any

import jericho
from openenv.core import GenericEnvClient, env_server

from timed_envs.agents.harness.loopback import serve_app
from timed_envs.agents.harness.openenv import MAX_SESSIONS, TimedAction, TimedObservation
from timed_envs.benchmarks.speed.timing import print_timing, time_medians
from timed_envs.zork import ZORK1

_TURN_COUNT = 50


def run_suite() -> None:
    arguments = "timed_envs", "serve", "TimedZork-v0", "--protocol=openenv", "--budget=3600"
    with _start_server(*arguments) as url, _start_server(__name__) as baseline_url:
        for count in 2, 20:
            trials = (partial(_play_sessions, target, count) for target in (url, baseline_url))
            seconds, baseline = time_medians(*trials, rounds=5)
            label = f"{count} OpenEnv sessions at once, each of {_TURN_COUNT} Zork turns"
            print_timing(label, seconds, ("Jericho on the same library", baseline))


@contextmanager
def _start_server(*module_arguments: str) -> Iterator[str]:
    command = sys.executable, "-m", *module_arguments
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr
            yield process.stderr.readline().strip()
        finally:
            process.terminate()


def _play_sessions(url: str, count: int) -> None:
    def play_session(seed: int) -> None:
        with GenericEnvClient(base_url=url).sync() as client:
            client.reset(seed=seed)
            for _ in range(_TURN_COUNT):
                client.step({"command": "look"})

    with ThreadPoolExecutor(count) as threads:
        list(threads.map(play_session, range(count)))


class _JerichoEnvironment(env_server.Environment):  # type: ignore[misc]
    SUPPORTS_CONCURRENT_SESSIONS = True
    state = env_server.State()

    def __init__(self) -> None:
        super().__init__()
        self._game = jericho.FrotzEnv(str(ZORK1.fetch()))

    def reset(self, **_: Any) -> Any:
        return TimedObservation(text=self._game.reset()[0], score=0)

    def step(self, action: TimedAction, **_: Any) -> Any:
        text, reward, is_done, info = self._game.step(action.command)
        return TimedObservation(text=text, score=info["score"], reward=reward, done=is_done)


if __name__ == "__main__":
    types = TimedAction, TimedObservation
    with serve_app(
        env_server.create_fastapi_app(_JerichoEnvironment, *types, MAX_SESSIONS), 0
    ) as url:
        print(url, file=sys.stderr, flush=True)
        threading.Event().wait()
