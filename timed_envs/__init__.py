"""Gymnasium environments in which agents work against a wall-clock budget.

Importing this package registers the environments.
"""

from timed_envs.action import Action, EnvError, Reply
from timed_envs.budget import Mixture, Uniform
from timed_envs.clock import RealClock, VirtualClock
from timed_envs.commands import CommandTask
from timed_envs.env import TimedEnv
from timed_envs.interface import Tool
from timed_envs.on_the_clock import OnTheClock
from timed_envs.tasks import register
from timed_envs.text_game import TextGame

__all__ = [
    "Action",
    "CommandTask",
    "EnvError",
    "Mixture",
    "OnTheClock",
    "RealClock",
    "Reply",
    "TextGame",
    "TimedEnv",
    "Tool",
    "Uniform",
    "VirtualClock",
    "register",
]
