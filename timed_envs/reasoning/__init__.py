"""One question and a deadline: a task in which the time goes into thinking."""

from timed_envs.reasoning.env import TimedReasoning

__all__ = ["TimedReasoning"]
