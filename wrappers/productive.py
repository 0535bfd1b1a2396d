"""Rewards that price productive time."""

import itertools

from timed_envs.rewards import FinishedEpisode, RewardTerm
from timed_envs.validation import validate_number
from timed_envs.wrappers.base import AnyEnv, RewardWrapper
from timed_envs.wrappers.time_reward import TimeReward


class Novelty(RewardWrapper):
    """Add the term `novelty`: `points * n / (n + half)` points, for `n` discoveries.

    A discovery is a `new` turn that does something for the first time: enters a room, or moves or
    changes an object. Another arrangement of things already handled is not one, so it pays nothing.
    Stack it with `TimeReward` or `ProductiveTime`, whose gate then covers it.

    Args:
        env: The env to wrap.
        points: What novelty approaches and never reaches. At 1, it never outweighs a point.
        half: The discoveries that earn half of that.
    """

    role = "novelty reward"

    def __init__(self, env: AnyEnv, points: float = 1.0, half: float = 20.0) -> None:
        super().__init__(env, points=points, half=half)
        self.points = validate_number("points", points)
        self.half = validate_number("half", half)

    def get_reward_terms(self, episode: FinishedEpisode) -> dict[str, RewardTerm]:
        count = sum(turn.discovery for turn in episode.turns)
        points = self.points * count / (count + self.half)
        return {"novelty": RewardTerm(points / episode.max_score)}


class ProductiveTime(RewardWrapper):
    """Pay the time bonus only for turns that make progress. The gate still sees all of the time.

    Each is credited with the env's reference pace and its command's time, so waiting earns
    nothing. Without a reference pace it is credited in full. Filler, clock checks and `quit` earn
    nothing, so an agent with nothing left to do loses nothing by stopping. The shape, weight and
    gate are those of the stack's reward shape, or `TimeReward`'s defaults if it has none.
    """

    role = "productive-time reward"

    def get_credited_time(self, episode: FinishedEpisode) -> float:
        pace = self.task.reference_pace
        stamps = itertools.pairwise([0, *(turn.elapsed for turn in episode.turns)])
        turns = zip(episode.turns, self.task.get_progress(), stamps, strict=True)
        seconds = sum(
            end - start if pace is None else pace + progress.command_time
            for turn, progress, (start, end) in turns
            if not progress.filler and turn.outcome not in ("clock", "quit")
        )
        return min(seconds, episode.budget)

    def get_gate(self, episode: FinishedEpisode) -> float | None:
        return None if self._has_shape() else TimeReward(self.task).get_gate(episode)

    def get_reward_terms(self, episode: FinishedEpisode) -> dict[str, RewardTerm]:
        return {} if self._has_shape() else TimeReward(self.task).get_reward_terms(episode)

    def _has_shape(self) -> bool:
        return any(getattr(w, "role", None) == TimeReward.role for w in self.task.hooks.wrappers)
