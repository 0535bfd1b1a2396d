"""A generated treasure hunt that knows its own optimum."""

from timed_envs.quest.env import TimedQuest
from timed_envs.quest.generate import SPLITS, Layout, generate_world
from timed_envs.quest.oracle import Oracle, Plan, blind_ceiling
from timed_envs.quest.world import World

__all__ = [
    "SPLITS",
    "Layout",
    "Oracle",
    "Plan",
    "TimedQuest",
    "World",
    "blind_ceiling",
    "generate_world",
]
