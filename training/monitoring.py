"""What is logged about each batch of episodes, and what is checked."""

import math
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import batched
from typing import NamedTuple

from timed_envs import measures
from timed_envs.records import Episode
from timed_envs.training.held_out import flatten_named_values
from timed_envs.training.rows import EpisodeSpec

LOGGED_MEASURES = (
    *("score_at_deadline", "reference_pace"),
    *("failed", "on_budget", "on_target", "budget_use", "overrun", "score", "turns"),
    *("filler", "filler_time", "filler_tokens", "longest_filler", "valid", "quality"),
    *("no_better_than_uniform", "distinct_attempts", "improvement", "clock_checks"),
    *("generated_tokens", "reasoning_tokens", "cut_off"),
)
_FIRST_WARNING_STREAK, _LATER_WARNING_STREAKS = 3, (30, 300)
_EQUAL_REWARDS = (
    "every group's rewards were equal, so nothing is being learnt. If every episode is late, or "
    "none scores, start from SFT, or change the budgets or the reward"
)
_CUT_OFF_REPLIES = (
    "every reply was cut off, so little is being learnt. Raise max_tokens, "
    "max_completion_length or the budget, or start from SFT"
)


def iter_logged_values(episode: Episode, spec: EpisodeSpec) -> Iterator[tuple[str, float]]:
    """Yield each measure, reward term and metric under the prefix of each set that it is in."""
    values: dict[str, float | None] = {"failed": True}
    if not (row := measures.measure(episode)).failed:
        values = {name: getattr(row, name) for name in LOGGED_MEASURES}
        values |= flatten_named_values(episode.reward_terms, episode.metrics)
    budget, env = format_budget_label(episode.budget), f"env_{spec.env or episode.env}"
    prefixes = ["episodes", budget, env, f"{env}/{budget}"]
    prefixes += [f"clock_{spec.clock}"] * (spec.clock is not None)
    for name, value in values.items():
        if value is not None:
            yield from ((f"{prefix}/{name}", float(value)) for prefix in prefixes)


def format_budget_label(budget: float) -> str:
    """Return a log prefix: a round budget's own, or that of its interval between powers of 2."""
    if budget == round(budget, 2):
        return f"budget_{budget:g}s"
    high = 2 ** max(math.ceil(math.log2(budget)), 1)
    return f"budget_{high // 2 if high > 2 else 0}-{high}s"


class EpisodeSummary(NamedTuple):
    """What the checks need of an episode, which may be another process's.

    `shared` is what it must have in common with its group, or None if it never started.
    """

    shared: dict[str, object] | None
    failed: bool
    cut_off_flags: frozenset[bool]


def summarise_episode(episode: Episode) -> EpisodeSummary:
    """Return the summary of `episode`. An abandoned reply counts as cut off."""
    shared: dict[str, object] = {"env": episode.env, "budget": episode.budget}
    shared |= {"clock": episode.clock, "task": episode.task_texts[0]}
    flags = [turn.cut_off for turn in episode.turns] + [True] * bool(episode.abandoned_turn)
    return EpisodeSummary(shared if episode.clock else None, episode.failed, frozenset(flags))


def validate_groups(summaries: Sequence[EpisodeSummary], group_size: int) -> None:
    """Raise `ValueError` if a group's rewards would be compared across different problems."""
    for group in batched(summaries, group_size, strict=False):
        started = [summary.shared for summary in group if summary.shared]
        for shared in started[1:]:
            for name in (name for name in shared if shared[name] != started[0][name]):
                raise ValueError(
                    f"A group's episodes must share their {name}, but it has "
                    f"{started[0][name]!r:.200} and {shared[name]!r:.200}. make_env must always "
                    "make the same env, whose task depends on its seed alone. To mix envs, "
                    "budgets or clocks, name them in the rows of train_dataset"
                )


class StallDetector:
    """Warns when consecutive batches teach nothing: after 3 of them, or all of a shorter run."""

    def __init__(self) -> None:
        self._streaks = Counter[str]()

    def add_batch(
        self, summaries: Sequence[EpisodeSummary], has_advantage: bool, max_steps: int
    ) -> None:
        """Count one batch of a run that has `max_steps`."""
        flags = frozenset[bool]().union(*(summary.cut_off_flags for summary in summaries))
        findings = {_EQUAL_REWARDS: not has_advantage, _CUT_OFF_REPLIES: flags == {True}}
        for message, holds in findings.items():
            self._streaks[message] = streak = self._streaks[message] + 1 if holds else 0
            if holds and streak in (min(_FIRST_WARNING_STREAK, max_steps), *_LATER_WARNING_STREAKS):
                text = f"In {streak} consecutive batch{'es' * (streak > 1)}, {message}."
                warnings.warn(text, RuntimeWarning, stacklevel=1)
