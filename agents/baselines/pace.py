"""Estimates of how many turns a scripted agent has left."""

import math
import re
from random import Random

from timed_envs.action import Action
from timed_envs.clock import TOLERANCE, Clock, RealClock, VirtualClock, count_turns_within
from timed_envs.env import Observation
from timed_envs.wrappers.base import AnyEnv, get_base_env

_SCHEDULING_MARGIN_SECONDS = 0.02  # the delay that a loaded machine may add to any real turn
_MIN_SPAN_TURNS, _MIN_SPAN_SECONDS = 4, 2.0
_TURN_ESTIMATE = re.compile(r"^\[Turns left .*: (\d+)\]$", re.MULTILINE)
_CLOCK_LINE = re.compile(r"\[Time: (\S+) s elapsed of \S+ s, (\S+) s remaining\]")


class Pace:
    """Exact on a deterministic clock. On any other, it keeps a reserve for slow turns."""

    def __init__(self, env: AnyEnv) -> None:
        self._task, self._rng = get_base_env(env), Random(0)
        self._elapsed = self._max_turn = self._max_error = 0.0
        self._expected_elapsed = math.inf

    def count_turns_left(self, observation: Observation) -> int:
        """Return the turns that fit in the shown budget, this one included. Call it every turn."""
        elapsed, clock = float(observation["elapsed"]), self._task.clock
        budget = float(observation["budget"]) * (1 + TOLERANCE)
        if isinstance(clock, RealClock):
            self._max_turn, self._elapsed = max(self._max_turn, elapsed - self._elapsed), elapsed
            mean_turn = elapsed / max(self._task.turns, 1)
            reserve = min(_SCHEDULING_MARGIN_SECONDS, budget / 2) + 2 * (self._max_turn - mean_turn)
        elif type(clock) is VirtualClock:  # a subclass may charge by another model
            mean_turn = clock.per_turn
            reserve = 2 * mean_turn * math.expm1(3 * clock.jitter)  # three sigmas, for two turns
        else:
            return self._simulate_turns(clock, elapsed, budget)
        return count_turns_within(budget - elapsed - reserve, mean_turn)

    def _simulate_turns(self, clock: Clock, elapsed: float, budget: float) -> int:
        """Run a private timer to `budget`, less three times the largest underestimate so far."""
        self._max_error = max(self._max_error, elapsed - self._expected_elapsed)
        timer, action, count = clock.start(self._rng), Action(""), 0
        self._expected_elapsed = elapsed = elapsed + timer(action, elapsed)
        while elapsed + 3 * self._max_error <= budget and count < self._task.max_turns:
            elapsed, count = elapsed + timer(action, elapsed), count + 1
        return count


class TextPace:
    """Reads the turns left from the text alone, as a model must.

    It takes `TurnCountEstimate`'s count, or else infers the pace from the latest clock lines.
    """

    def __init__(self) -> None:
        self._times = list[float]()

    def count_turns_left(self, observation: Observation) -> int | None:
        """Return the turns that fit, this one included, or None until a turn has been timed."""
        if estimate := _TURN_ESTIMATE.search(text := observation["text"]):
            return int(estimate[1])
        if not (clock_line := _CLOCK_LINE.search(text)):
            return None
        elapsed, remaining = map(float, clock_line.groups())
        self._times.append(elapsed)
        # The span is long enough that rounding to a tenth of a second matters little.
        older = self._times[:-_MIN_SPAN_TURNS]
        start = max((i for i, t in enumerate(older) if elapsed - t >= _MIN_SPAN_SECONDS), default=0)
        if (seconds := elapsed - self._times[start]) <= 0:
            return None
        return count_turns_within(remaining, seconds / (len(self._times) - 1 - start))
