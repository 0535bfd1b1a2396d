"""How the terms of a reward combine, in whatever order their wrappers are stacked."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from timed_envs.action import EndReason
from timed_envs.clock import is_at_most
from timed_envs.hooks import TurnResult

SCORE_TERM = "score"


class RewardTerm(NamedTuple):
    """One part of a reward. A gated one is paid only while the gate is open.

    A cost must have `gated=False`, or lateness would cancel it.
    """

    value: float
    gated: bool = True


class FinishedEpisode(NamedTuple):
    """What a reward is computed from. Its times are true ones, in seconds.

    Attributes:
        turns: Every turn, with its action and token counts.
        elapsed: The time that it took.
        credited_time: The time that a bonus is paid for: `elapsed`, unless a wrapper sets it.
        budget: The deadline, as it stood at the end.
        score: The final score.
        max_score: A full score.
        end_reason: Why it ended.
        agent_fault: Whether the agent made it fail.
        info: The last step's `info`, with the task's own entries.
    """

    turns: Sequence[TurnResult]
    elapsed: float
    credited_time: float
    budget: float
    score: float
    max_score: float
    end_reason: EndReason
    agent_fault: bool
    info: Mapping[str, Any]


class RewardHooks:
    """The methods that the base env calls on each reward wrapper, once an episode is over."""

    def get_reward_terms(self, episode: FinishedEpisode) -> Mapping[str, RewardTerm]:
        """Return this wrapper's terms by name. One named `score` replaces the task's own."""
        raise NotImplementedError

    def get_gate(self, episode: FinishedEpisode) -> float | None:
        """Return the largest `elapsed / budget` at which gated terms are paid. The lowest holds."""
        return None

    def get_credited_time(self, episode: FinishedEpisode) -> float | None:
        """Return the seconds for which a time bonus is paid. The lowest holds."""
        return None


def compute_reward_terms(
    episode: FinishedEpisode, wrappers: Sequence[RewardHooks]
) -> dict[str, float]:
    """Return what each term pays. An episode that the agent made fail is paid only its costs."""
    credited_times = [t for w in wrappers if (t := w.get_credited_time(episode)) is not None]
    episode = episode._replace(credited_time=min(credited_times, default=episode.elapsed))
    gates = [gate for wrapper in wrappers if (gate := wrapper.get_gate(episode)) is not None]
    terms: dict[str, RewardTerm] = {}
    for wrapper in wrappers:
        for name, term in wrapper.get_reward_terms(episode).items():
            where = f"The reward term {name!r} of {type(wrapper).__name__}"
            if name in terms:
                raise ValueError(f"{where} has the name of another term")
            if not (isinstance(term, RewardTerm) and math.isfinite(term.value)):
                raise ValueError(f"{where} must be a RewardTerm with a finite value, not {term!r}")
            terms[name] = term
    score = episode.score / episode.max_score
    if gates:  # a closed gate would otherwise cancel a negative score
        score = max(score, 0.0)
    terms.setdefault(SCORE_TERM, RewardTerm(score, gated=score > 0))
    is_open = all(is_at_most(episode.elapsed / episode.budget, gate) for gate in gates)
    paid = {}
    for name, (value, gated) in sorted(terms.items()):
        if episode.agent_fault:
            value = min(value, 0)
        paid[name] = float(value) if is_open or not gated else 0.0
    return paid
