"""Write a reward shape, and hold it to the properties that ours are tested for."""

from functools import partial

from timed_envs.wrappers import TimeReward
from timed_envs.wrappers.testing import check_plateau, check_reward


def ramp(r):
    """The bonus when a share `r` of the budget has been used: it rises until 0.9, and stays."""
    return min(r / 0.9, 1)


RampReward = partial(TimeReward, shape=ramp)

check_reward(RampReward)  # 0 past the gate, more score never pays less, any stacking order
check_plateau(RampReward)
print("The ramp holds every property.")
