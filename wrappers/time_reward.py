"""The paper's reward for text games: the score and a time bonus, behind a gate."""

import math
from collections.abc import Callable

from timed_envs.clock import TOLERANCE
from timed_envs.rewards import FinishedEpisode, RewardTerm
from timed_envs.validation import validate_choice, validate_number
from timed_envs.wrappers.base import AnyEnv, RewardWrapper

Bonus = Callable[[float], float]
"""From the share of the budget used to a bonus between 0 and 1."""

SHAPES = ("cutoff", "linear", "gaussian", "step")


class TimeReward(RewardWrapper):
    """Pay `(s + weight * bonus(r)) * gate(r)` on the last step, and nothing before it.

    `s` is the final `score / max_score`, floored at 0, and `r` is `elapsed / budget`. The terms
    are `score` and `time_bonus`.

    Args:
        env: The env to wrap.
        shape: The bonus: `cutoff` (none), `linear`, `gaussian`, `step`, or a function of `r`.
        weight: What the full bonus is worth, beside a full score of 1.
        gate: The reward is 0 when `r` is above this: by default 1 for `cutoff`, and otherwise 1.1.
        sigma: The width of the `gaussian` shape.
    """

    role = "reward shape"

    def __init__(
        self,
        env: AnyEnv,
        shape: str | Bonus = "step",
        weight: float = 0.1,
        gate: float | None = None,
        sigma: float = 0.1,
    ) -> None:
        super().__init__(env, shape=shape, weight=weight, gate=gate, sigma=sigma)
        self.shape = shape if callable(shape) else validate_choice("shape", shape, SHAPES)
        self.weight = validate_number("weight", weight, allow_zero=True)
        default_gate = 1.0 if shape == "cutoff" else 1.1
        self.gate = default_gate if gate is None else validate_number("gate", gate)
        self.sigma = validate_number("sigma", sigma)

    def compute_bonus(self, r: float) -> float:
        """Return the shape's value when a share `r` of the budget has been used."""
        match self.shape:
            case "linear":
                return max(0.0, 1 - abs(r - 1))
            case "gaussian":
                return math.exp(-((r - 1) ** 2) / (2 * self.sigma**2))
            case "step":
                return min(math.floor(10 * r * (1 + TOLERANCE)), 9) / 9
            case str():
                return 0.0
            case function:
                return function(r)

    def get_gate(self, episode: FinishedEpisode) -> float:
        return self.gate

    def get_reward_terms(self, episode: FinishedEpisode) -> dict[str, RewardTerm]:
        bonus = self.compute_bonus(episode.credited_time / episode.budget)
        return {"time_bonus": RewardTerm(self.weight * bonus)}
