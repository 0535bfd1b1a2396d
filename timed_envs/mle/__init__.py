"""Machine-learning competitions, worked on in a sandbox and graded against a leaderboard."""

from timed_envs.extras import require_extra

with require_extra("mle"):
    import sklearn  # noqa: F401

from timed_envs.mle.catalogue import COMPETITIONS, register_competition
from timed_envs.mle.competition import Competition
from timed_envs.mle.env import TimedMLEBench
from timed_envs.mle.grading import Grader
from timed_envs.mle.metrics import Metric
from timed_envs.sandbox import Bubblewrap, Docker, SandboxError

__all__ = [
    "COMPETITIONS",
    "Bubblewrap",
    "Competition",
    "Docker",
    "Grader",
    "Metric",
    "SandboxError",
    "TimedMLEBench",
    "register_competition",
]
