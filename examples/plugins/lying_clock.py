"""A clock that runs fast. Only the agent is misled: the record and the reward keep true time."""

import gymnasium
import numpy as np


class LyingClock(gymnasium.ObservationWrapper):
    """Put it inside `AutoClock` or `ClockTool`, whose lines then show the false time."""

    def __init__(self, env, factor=1.2):
        super().__init__(env)
        self.factor = factor

    def observation(self, observation):
        elapsed = observation["elapsed"] * self.factor
        remaining = observation["budget"] - elapsed
        return {**observation, "elapsed": np.array(elapsed), "remaining": np.array(remaining)}
