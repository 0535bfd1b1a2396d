"""An agent that spends real time on searching a private copy of the game."""

import json
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from random import Random

from timed_envs.agents.base import Agent, UnsupportedError
from timed_envs.clock import RealClock, count_turns_within
from timed_envs.env import Info, Observation
from timed_envs.wrappers.base import AnyEnv
from timed_envs.zork import TimedJericho

_MIN_RESTART_SECONDS = 1.0  # a search that crashes with less time left is not restarted
_PROBE_COMMAND = "look"
_MAX_COMMANDS = 1000
_MAX_PLAY_SHARE = 0.55  # of the remaining time, for which the route is planned


class ExploreAgent(Agent):
    """Times one turn, searches on the next, then plays a route that fits at that pace and quits.

    It has no walkthrough and no game-specific knowledge. Unlike a language model, it may restore
    its copy, and read that copy's dictionary, objects and random numbers.
    """

    steady = False
    _process: subprocess.Popen[str] | None = None
    _route: Iterator[str] | None = None

    def prepare(self, env: AnyEnv, seed: int) -> None:
        if not isinstance(task := env.unwrapped, TimedJericho):
            raise UnsupportedError(f"explore plays only Jericho's games, not {task}")
        if not isinstance(task.clock, RealClock):
            raise UnsupportedError("explore needs the real clock: no other charges for its search")
        self._task, self._rng = task, Random(seed)
        self._start_process()  # it only imports, and has not seen the game yet

    def act(self, observation: Observation, info: Info) -> str:
        seconds = float(observation["remaining"])
        if not self._task.turns:
            return _PROBE_COMMAND
        if self._route is None:
            self._pace = float(observation["elapsed"]) / self._task.turns
            turn_count = count_turns_within(seconds * _MAX_PLAY_SHARE, self._pace)
            max_commands = min(turn_count, _MAX_COMMANDS)
            reserve = min(0.15 + seconds / 100, seconds / 4) + max_commands * self._pace
            self._route = iter(self._search_route(seconds - reserve, max_commands))
        is_late = seconds < 2 * self._pace + min(0.01, observation["budget"] / 10)
        return "quit" if is_late else next(self._route, "quit")

    def finish(self, observation: Observation | None) -> None:
        if self._process is not None:
            with self._process as process:
                process.kill()

    def _start_process(self) -> None:
        self.finish(None)
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )
        if not (self._process.stdout and self._process.stdout.readline()):
            raise OSError("The search process could not start")

    def _search_route(self, seconds: float, max_commands: int) -> list[str]:
        deadline = time.monotonic() + seconds
        story, best_score, best_route = self._task.story, 0, list[str]()
        while True:
            process, timeout = self._process, deadline - time.monotonic()
            assert process and process.stdin and process.stdout  # noqa: PT018
            game = str(story.path), story.name, self._task.emulator_seed
            request = game, _PROBE_COMMAND, self._rng.random(), timeout, max_commands, self.steady
            print(json.dumps(request), file=process.stdin, flush=True)
            timer = threading.Timer(timeout, process.kill)
            timer.daemon = True
            timer.start()
            while (line := process.stdout.readline()).endswith("]]\n"):  # a complete route
                score, route = json.loads(line)
                if score >= best_score or self.steady:
                    best_score, best_route = score, route
            timer.cancel()
            if line == "done\n" or deadline - time.monotonic() < _MIN_RESTART_SECONDS:
                return best_route
            self._start_process()


class SteadyExploreAgent(ExploreAgent):
    """Maximises the mean score over emulator seeds, so its route can serve as a demonstration."""

    steady = True
