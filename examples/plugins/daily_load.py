"""A clock for a server that is slower in the afternoon than at night."""

import math
from dataclasses import dataclass

DAY_SECONDS = 24 * 3600
PEAK_SECONDS = 15 * 3600


@dataclass(frozen=True)
class DailyLoad:
    per_turn: float = 0.3  # at night. It is also the reference pace, at which the oracle plays
    peak_factor: float = 3.0

    def start(self, rng):
        start_time = rng.uniform(0, DAY_SECONDS)

        def get_turn_seconds(action, elapsed):
            phase = 2 * math.pi * (start_time + elapsed - PEAK_SECONDS) / DAY_SECONDS
            load = (1 + math.cos(phase)) / 2
            return self.per_turn * (1 + (self.peak_factor - 1) * load)

        return get_turn_seconds
