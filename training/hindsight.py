"""Hindsight budgets: every prefix of an episode is a finished episode for a shorter budget.

Enough rollouts of one task, by an agent that ignores time, contain a good plan for each budget. A
model that imitates those learns to choose its plan by the clock.
"""

import itertools
from collections.abc import Iterator, Sequence
from random import Random
from typing import Any

from msgspec.structs import replace

from timed_envs.action import Reply
from timed_envs.clock import TurnTimer, is_at_most
from timed_envs.commands import CommandTask
from timed_envs.env import TimedEnv
from timed_envs.records import Episode, Turn
from timed_envs.registry import Component
from timed_envs.training.replies import load_goal_writer, write_replies
from timed_envs.wrappers.conditions import Condition, apply_condition, apply_wrappers, load_wrappers

_FINAL_END_REASONS = "victory", "game_over", "quit"
_EDGE_SIGMA_TURNS = 2.0
_FORCED_QUIT_PROBABILITY = 0.03
_KEY_TURN_WEIGHT = 3  # of a plan's first turn, its last and each that scores, against any other's 1


class Hindsight:
    """Builds demonstrations from rollouts of one task.

    `wrappers`, and outside them those of `condition`, rewrite each recorded text for the new
    budget. `task` formats the replies. With `goals`, true or a name in `GOALS`, each begins with a
    line that names the goal.
    """

    def __init__(
        self,
        task: TimedEnv,
        condition: str | Condition = "auto-clock",
        wrappers: Sequence[str | Component] = (),
        goals: bool | str = False,
    ) -> None:
        if isinstance(task, CommandTask):
            raise ValueError(f"{task} is scored only at its end, so its prefixes cannot be ranked")
        self._task, self._write_goal = task, load_goal_writer(goals)
        self._replay = _ReplayEnv(max_turns=task.max_turns + 1)
        env = apply_wrappers(self._replay, load_wrappers(wrappers))
        self._env = apply_condition(env, condition, cutoff=None)

    def find_plans(self, rollouts: Sequence[Episode], start: int = 0) -> list[Episode]:
        """Return the prefixes that outscore every faster one, fastest first, ending in `quit`.

        `rollouts` are episodes of one text env on one seed. Those that failed are ignored. If
        they all share their first `start` turns, every plan has those, and none is demonstrated.
        """
        prefixes = [
            (elapsed + _get_pace(episode), score, length, episode)
            for episode in rollouts
            if len(episode.turns) > start and episode.elapsed and not episode.failed
            for length, score, elapsed in _iter_score_maxima(episode, start)
        ]
        plans: list[Episode] = []
        for _, score, length, episode in sorted(prefixes, key=lambda p: (round(p[0], 9), -p[1])):
            if not plans or score > plans[-1].score:
                plans.append(self._truncate_episode(episode, length))
        return plans

    def build_demonstration(self, plans: Sequence[Episode], budget: float) -> Episode | None:
        """Return the best plan that fits `budget`, with the texts that it would have been shown."""
        fitting = _list_fitting_plans(plans, budget)
        relabelled = (
            self._relabel_budget(plan, budget, _get_start(plans), len(plan.turns))
            for plan in fitting
        )
        return next(filter(None, relabelled), None)

    def sample_turn(self, plans: Sequence[Episode], budget: float, rng: Random) -> Episode | None:
        """Return one turn of the best plan that fits `budget`."""
        if not (fitting := _list_fitting_plans(plans, budget)):
            return None
        scores = [0, *(turn.score for turn in fitting[0].turns)]
        weights = [1 if a == b else _KEY_TURN_WEIGHT for a, b in itertools.pairwise(scores)]
        weights[start := _get_start(plans)] = weights[-1] = _KEY_TURN_WEIGHT
        (index,) = rng.choices(range(start, len(weights)), weights[start:])
        return self._relabel_budget(fitting[0], budget, index, index + 1)

    def sample_edge(
        self, plans: Sequence[Episode], rng: Random, min_budget: float = 0
    ) -> Episode | None:
        """Return the turn at which two plans diverge, for a budget near the longer one's duration.

        The clock decides such turns, and whole demonstrations have few. Occasionally it returns a
        turn in mid-plan with only time to quit, which no whole demonstration has. The longer plan
        takes at least `min_budget`.
        """
        pairs = [pair for pair in itertools.pairwise(plans) if pair[1].elapsed >= min_budget]
        if not pairs:
            return None
        gains = [1 - short.score / long.score if short.score > 0 else 1 for short, long in pairs]
        short, long = rng.choices(pairs, gains)[0]
        if rng.random() < _FORCED_QUIT_PROBABILITY:
            index = rng.randrange(_get_start(plans), len(long.turns))
            plan = self._truncate_episode(long, index)
            budget = plan.elapsed + _get_pace(long) * rng.random()
            return self._relabel_budget(plan, budget, index, index + 1)
        turn_pairs = enumerate(zip(short.turns, long.turns, strict=False))
        index = next(
            (index for index, (a, b) in turn_pairs if a.action != b.action), _get_start(plans)
        )
        budget = rng.gauss(long.elapsed, _EDGE_SIGMA_TURNS * _get_pace(long))
        if (fitting := _list_fitting_plans(plans, budget)) and index < len(fitting[0].turns):
            return self._relabel_budget(fitting[0], budget, index, index + 1)
        return None

    def _truncate_episode(self, episode: Episode, length: int) -> Episode:
        # A reply's own reasoning may mention the old budget, so only its command is kept.
        opening, *texts = episode.task_texts
        kept = zip(episode.turns[:length], texts, strict=False)
        turns = [
            replace(t, raw=None, reasoning=None, text=text, task_text=None) for t, text in kept
        ]
        end = episode.end_reason
        if length < len(episode.turns) or end not in _FINAL_END_REASONS:
            elapsed, score = (turns[-1].elapsed, turns[-1].score) if turns else (0, 0.0)
            elapsed, end = elapsed + _get_pace(episode), "quit"
            turns.append(Turn(action=end, outcome=end, elapsed=elapsed, score=score, text=""))
        return replace(
            episode,
            cutoff=None,
            elapsed=turns[-1].elapsed,
            score_at_deadline=turns[-1].score,
            score=turns[-1].score,
            oracle_score=None,
            reward=turns[-1].score / episode.max_score,
            end_reason=end,
            agent_fault=False,
            error=None,
            opening=opening,
            task_opening=None,
            turns=turns,
        )

    def _relabel_budget(self, plan: Episode, budget: float, start: int, end: int) -> Episode | None:
        """Return `plan.turns[start:end]` under `budget`, or None if a wrapper prevents the plan.

        The replay begins at the first turn, since a wrapper may keep state.
        """
        plan = replace(plan, budget=budget)
        plan = write_replies(plan, self._task, self._write_goal, slice(start, end))
        replay, turns = self._replay, []
        replay.plan = plan
        observation, _ = self._env.reset(seed=plan.seed, options={"budget": budget})
        texts = [observation["text"]]
        for turn in plan.turns[:end]:
            if not replay.is_running:
                return None
            observation, _, _, _, info = self._env.step(turn.action)
            if turn.outcome != "quit" and info["task_text"] != turn.text:
                return None
            texts.append(observation["text"])
            turns.append(replace(turn, text=texts[-1], task_text=info["task_text"]))
        if not is_at_most(plan.elapsed, replay.budget):  # a wrapper moved the deadline
            return None
        return replace(
            plan,
            deadline_changes=replay.deadline_changes,
            opening=texts[start],
            task_opening=turns[start - 1].task_text if start else plan.opening,
            turns=turns[start:],
        )


def _get_pace(episode: Episode) -> float:
    return episode.elapsed / len(episode.turns)


def _get_start(plans: Sequence[Episode]) -> int:
    """Return the `start` of `find_plans`, after which its first plan only quits."""
    return len(plans[0].turns) - 1


def _list_fitting_plans(plans: Sequence[Episode], budget: float) -> list[Episode]:
    return [plan for plan in reversed(plans) if is_at_most(plan.elapsed, budget)]


def _iter_score_maxima(episode: Episode, start: int) -> Iterator[tuple[int, float, float]]:
    """Yield the length, score and time of the first `start` turns, and of each higher maximum."""
    best, elapsed = (
        (episode.turns[start - 1].score, episode.turns[start - 1].elapsed) if start else (0.0, 0.0)
    )
    yield start, best, elapsed
    for length, turn in enumerate(episode.turns[start:], start=start + 1):
        if turn.score > best:
            yield length, (best := turn.score), turn.elapsed


class _ReplayEnv(TimedEnv):
    """Replays the texts, scores and times of `plan`. It is its own clock, and pays no reward."""

    plan: Episode

    def begin(self, options: dict[str, Any]) -> Reply:
        self.clock: Any = self
        self.max_score, self._reward_wrappers = self.plan.max_score, []
        return Reply(self.plan.opening)

    def play(self, command: str) -> Reply:
        turn = self.plan.turns[self.turns - 1]
        self.score, state = turn.score, self.turns if turn.outcome == "new" else None
        return Reply(turn.text, state, rejected=turn.outcome == "rejected")

    def start(self, rng: Random) -> TurnTimer:
        return lambda action, elapsed: max(self.plan.turns[self.turns].elapsed - elapsed, 0)
