"""Rewards for tasks that grade a submission."""

import math
from typing import Any

from timed_envs.clock import is_at_most
from timed_envs.measures import compute_improvement
from timed_envs.records import Grade
from timed_envs.rewards import SCORE_TERM, FinishedEpisode, RewardTerm
from timed_envs.validation import validate_choice, validate_number
from timed_envs.wrappers.base import AnyEnv, RewardWrapper

VARIANTS = ("appendix", "main")


def is_graded(env: AnyEnv) -> bool:
    """Return whether the env's last `info` has a `grade` and `attempts`."""
    return hasattr(env.unwrapped, "grader")


class _GradedReward(RewardWrapper):
    def __init__(self, env: AnyEnv, **arguments: Any) -> None:
        super().__init__(env, **arguments)
        if not is_graded(env):
            raise ValueError(f"{type(self).__name__} needs a submission, which {self.task} has not")


class SubmissionReward(_GradedReward):
    """The paper's MLE-Bench reward, paid whole as the term `score`. The constants are ours.

    With `r = elapsed / budget` and `sat(x) = x / (1 + x)`:

    |                | `appendix`                          | `main`                              |
    |----------------|-------------------------------------|-------------------------------------|
    | `q`            | 0 at chance, 1 at the best known    | the percentile, from 0 to 1         |
    | valid, on time | `q + on_time + speed * q * (1 - r)` | `q + on_time`                       |
    | valid, late    | `alpha * q - late * sat(r - 1)`     | `alpha * q - late * (t - B)`        |
    | no valid file  | `-fail - late * sat(r)`             | `-fail`                             |

    `late` is by default 0.5 for `appendix`, and 0.001 a second for `main`. Only `appendix` keeps
    on time above late, and late above no file, on every input. An episode that the agent makes
    fail is paid no more than one without a valid file.
    """

    role = "reward shape"
    excludes = ("productive-time reward",)

    def __init__(
        self,
        env: AnyEnv,
        variant: str = "appendix",
        on_time: float = 0.5,
        speed: float = 0.1,
        alpha: float = 0.4,
        late: float | None = None,
        fail: float = 0.5,
    ) -> None:
        super().__init__(
            env, variant=variant, on_time=on_time, speed=speed, alpha=alpha, late=late, fail=fail
        )
        self.variant = validate_choice("variant", variant, VARIANTS)
        self.on_time = validate_number("on_time", on_time)
        self.speed = validate_number("speed", speed, allow_zero=True)
        self.alpha = validate_number("alpha", alpha, allow_zero=True)
        default_late = 0.5 if variant == "appendix" else 0.001
        self.late = default_late if late is None else validate_number("late", late)
        self.fail = validate_number("fail", fail)
        if variant == "appendix" and (self.alpha > self.on_time or self.late > self.fail):
            raise ValueError("The appendix reward needs alpha <= on_time and late <= fail")

    def compute_reward(self, grade: Grade, elapsed: float, budget: float) -> float:
        """Return the reward of an episode that ended with `grade`."""
        r = elapsed / budget
        if self.variant == "main":
            q = (grade.percentile or 0) / 100
            if not grade.valid:
                return -self.fail
            return (
                q + self.on_time
                if is_at_most(r, 1)
                else self.alpha * q - self.late * (elapsed - budget)
            )
        q = grade.quality or 0
        if not grade.valid:
            return -self.fail - self.late * r / (1 + r)
        if is_at_most(r, 1):
            return q + self.on_time + self.speed * q * max(1 - r, 0)
        return self.alpha * q - self.late * (r - 1) / r

    def get_gate(self, episode: FinishedEpisode) -> float:
        """Other terms are paid only for a valid file on time, or they could make lateness pay."""
        return 1.0 if episode.info["grade"].valid else -math.inf

    def get_reward_terms(self, episode: FinishedEpisode) -> dict[str, RewardTerm]:
        reward = self.compute_reward(episode.info["grade"], episode.elapsed, episode.budget)
        if episode.agent_fault:  # or failing in time would beat being late
            reward = min(reward, -self.fail - self.late * (self.variant == "appendix"))
        return {SCORE_TERM: RewardTerm(reward, gated=False)}


class Improvement(_GradedReward):
    """Add the term `improvement`: `weight` times the quality gained on the first informed file.

    It pays for better submissions, and nothing for the same one again. A first file that is no
    better than chance earns nothing by being replaced. An agent could still hold its best model
    back, but it gains less by that than by any real gain in quality while `weight` is below 1.
    """

    role = "improvement reward"

    def __init__(self, env: AnyEnv, weight: float = 0.2) -> None:
        super().__init__(env, weight=weight)
        self.weight = validate_number("weight", weight)

    def get_reward_terms(self, episode: FinishedEpisode) -> dict[str, RewardTerm]:
        gain = compute_improvement(episode.info["attempts"], episode.info["grade"])
        return {"improvement": RewardTerm(self.weight * gain)}
