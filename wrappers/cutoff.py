"""The hard stop that follows the deadline."""

from timed_envs.validation import validate_number
from timed_envs.wrappers.base import AnyEnv, TimedWrapper


class Cutoff(TimedWrapper):
    """End the episode once a step ends at or past `factor * budget + grace` seconds.

    A command that takes time is killed at the cutoff, and on the real clock the rollout loop
    abandons a turn there. The episode is `terminated`, with the end reason `cutoff`. Of several
    cutoffs, the earliest holds.
    """

    def __init__(self, env: AnyEnv, factor: float = 2.0, grace: float = 0.0) -> None:
        super().__init__(env, factor=factor, grace=grace)
        self.factor = validate_number("factor", factor)
        self.grace = validate_number("grace", grace, allow_zero=True)

    def get_cutoff(self) -> float:
        return self.factor * self.task.budget + self.grace
