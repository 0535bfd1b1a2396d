"""A sweep's episodes as conversations for SFT: as they were played, or in hindsight."""

import functools
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from timed_envs import measures
from timed_envs.agents.llm.prompts import Prompt, build_prompt, list_exchanges
from timed_envs.benchmarks.config import RunConfig
from timed_envs.env import TimedEnv
from timed_envs.records import read_episodes
from timed_envs.run_directory import read_stored_config
from timed_envs.training.conversations import Conversation
from timed_envs.training.hindsight import Hindsight
from timed_envs.validation import (
    validate_choice,
    validate_integer,
    validate_number,
    validate_probability,
)
from timed_envs.wrappers.base import get_base_env


@dataclass(frozen=True)
class EpisodeFilter:
    """Which episodes to export. One that ended in an error never is.

    Attributes:
        labels: For some fields of an episode, the values that it may have.
        min_score: The lowest score at the deadline.
        max_filler: The largest share of filler turns.
        on_target: It must end near its deadline.
        include_late: It need not be on budget.
        complete_replies: None of its replies may be cut off.
        best: Only this many of the highest scores, of each task, condition, clock and budget.
    """

    labels: Mapping[str, Collection[object]]
    min_score: float | None = None
    max_filler: float | None = None
    on_target: bool = False
    include_late: bool = False
    complete_replies: bool = False
    best: int | None = None

    def __post_init__(self) -> None:
        if self.best is not None:
            validate_integer("best", self.best, low=1)
        if self.max_filler is not None:
            validate_probability("max_filler", self.max_filler)

    def accepts_row(self, row: measures.Row) -> bool:
        """Return whether an episode with these measures passes, apart from `best`."""
        return (
            all(getattr(row, name) in values for name, values in self.labels.items())
            and not row.end_reason.endswith("_error")
            and (row.on_budget or self.include_late)
            and not (self.complete_replies and row.cut_off)
            and (row.on_target or not self.on_target)
            and (self.min_score is None or row.score_at_deadline >= self.min_score)
            and (self.max_filler is None or (row.filler or 0) <= self.max_filler)
        )


def list_conversations(directories: Sequence[Path], selection: EpisodeFilter) -> list[Conversation]:
    """Return the selected episodes of some runs, with the prompts that their agents had."""
    groups, seen_labels = defaultdict(list), defaultdict(set)
    for directory in dict.fromkeys(directory.resolve() for directory in directories):
        load_task = functools.cache(
            functools.partial(_load_task, read_stored_config(directory, RunConfig))
        )
        for episode in read_episodes(directory):
            row = measures.measure(episode)
            for name in selection.labels:
                seen_labels[name].add(str(getattr(row, name)))
            if episode.turns and selection.accepts_row(row):
                task, prompt = load_task(row.env, row.variant, row.condition)
                key = row.env, row.variant, row.condition, row.clock, row.budget, row.seed
                conversation = Conversation(prompt, list_exchanges(episode, task))
                groups[key].append((row.score_at_deadline, conversation))
    for name, values in selection.labels.items():
        for value in values:
            validate_choice(name, str(value), sorted(seen_labels[name]))
    ranked = (sorted(groups[key], key=lambda pair: -pair[0]) for key in sorted(groups))
    return [conversation for group in ranked for _, conversation in group[: selection.best]]


def iter_hindsight_conversations(
    directory: Path, budgets: Sequence[float], condition: str, goals: bool
) -> Iterator[Conversation]:
    """Yield each seed's best prefix for each of `budgets`, as it would read under `condition`."""
    budgets = [validate_number("budget", budget) for budget in budgets]
    config, groups = read_stored_config(directory, RunConfig), defaultdict(list)
    for episode in read_episodes(directory):
        clock = episode.clock or str(config.list_clocks()[0])
        groups[episode.env, episode.variant].append((clock, episode))
    for (env_id, variant), members in groups.items():
        task, prompt = _load_task(config, env_id, variant, condition)
        hindsight = Hindsight(task, config.find_condition(condition), config.wrappers, goals)
        rollouts = defaultdict(list)
        for clock, episode in members:
            rollouts[clock, episode.seed].append(episode)
        for plans in map(hindsight.find_plans, rollouts.values()):
            for budget in budgets:
                if demonstration := hindsight.build_demonstration(plans, budget):
                    yield Conversation(prompt, list_exchanges(demonstration, task))


def _load_task(
    config: RunConfig, env_id: str, variant: str, condition: str
) -> tuple[TimedEnv, Prompt]:
    """Return a closed env of the run, which can still format messages, and its prompt."""
    envs = {(env.id, config.get_variant(env)): env for env in config.list_envs()}
    arguments = envs[env_id, variant].args
    with config.make_env(env_id, config.find_condition(condition), **arguments) as env:
        task, prompt = get_base_env(env), build_prompt(env)
    return task, prompt
