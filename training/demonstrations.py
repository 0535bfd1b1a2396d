"""The demonstrations on which a model is warm-started: a teacher's episodes, and files."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import batched, count, cycle, islice
from pathlib import Path
from random import Random
from typing import Any

from timed_envs.agents import load_agent, play_episode
from timed_envs.agents.base import Agent, MakeAgent
from timed_envs.agents.llm.prompts import Exchange, build_prompt, list_exchanges
from timed_envs.agents.modifiers import FixedOpeningAgent
from timed_envs.budget import Budget, draw_budget
from timed_envs.clock import parse_clock
from timed_envs.records import Episode, Turn
from timed_envs.registry import Component, convert_component
from timed_envs.training.config import TrainConfig
from timed_envs.training.conversations import Conversation, read_conversations
from timed_envs.training.hindsight import Hindsight
from timed_envs.training.mixture import EnvConfig, load_budget
from timed_envs.training.replies import load_goal_writer, write_replies
from timed_envs.training.rows import Row
from timed_envs.training.stages import HindsightConfig, ModelConfig
from timed_envs.wrappers import Cutoff
from timed_envs.wrappers.base import AnyEnv, get_base_env
from timed_envs.wrappers.conditions import apply_wrappers, load_wrappers

_SHUFFLE_BUFFER_SIZE, _TURNS_PER_SEQUENCE = 4096, 32
_UNSHARED_PROBABILITY = 0.1  # with which a seed demonstrates from the first turn

type _SeedsAndBudgets = Iterable[tuple[int, Budget | None]]


def build_demonstrations(config: TrainConfig, model: ModelConfig) -> Iterator[Conversation]:
    """Yield the files' conversations, and then each teacher's, on the run's envs and clocks."""
    prompts = {}
    for env_config in config.list_envs():
        with config.make_training_env(env_config) as env:
            prompts[str(env_config)] = build_prompt(env)
    for path in model.list_files():
        yield from read_conversations(Path(path), [*prompts.values()])
    rows = defaultdict(list)
    for seed in config.warm_start_seeds[: model.episodes or 0]:
        row = config.draw_row({"seed": seed}, 0)
        rows[row["env"]].append(row)
    for env_config in config.list_envs():
        if teacher := model.teachers.get(name := str(env_config), model.teacher):
            teacher = convert_component(teacher, Component)
            make_agent = load_agent(teacher.id, **teacher.args)
            with config.make_training_env(env_config) as env:
                play = partial(_play_teacher, model)
                if model.hindsight:
                    play = partial(_select_in_hindsight, config, env_config, model)
                for exchanges in play(env, make_agent, _apply_rows(env, rows[name])):
                    yield Conversation(prompts[name], exchanges)


def _apply_rows(env: AnyEnv, rows: Iterable[Row]) -> Iterator[tuple[int, Budget | None]]:
    """Yield each row's seed and any budget of its own, with `env` set to the row's clock."""
    for row in rows:
        if "clock" in row:
            get_base_env(env).clock = parse_clock(row["clock"])
        yield row["seed"], row.get("budget")


def _play_episode(env: AnyEnv, teacher: Agent, *args: Any, **kwargs: Any) -> Episode:
    episode = play_episode(env, teacher, *args, oracle=False, **kwargs)
    if episode.end_reason == "agent_error" and not episode.turns:
        raise ValueError(f"The teacher failed before its first turn: {episode.error}")
    return episode


def _play_teacher(
    model: ModelConfig, env: AnyEnv, make_agent: MakeAgent, rows: _SeedsAndBudgets
) -> Iterator[list[Exchange]]:
    task, write_goal = get_base_env(env), load_goal_writer(model.goals)
    for seed, budget in rows:
        seconds = budget and draw_budget(budget, Random(seed))
        if not (episode := _play_episode(env, make_agent(), seed, seconds)).failed:
            yield list_exchanges(write_replies(episode, task, write_goal), task)


def _select_in_hindsight(
    config: TrainConfig,
    env_config: EnvConfig,
    model: ModelConfig,
    env: AnyEnv,
    make_agent: MakeAgent,
    rows: _SeedsAndBudgets,
) -> Iterator[list[Exchange]]:
    """Yield the best prefixes of the teacher's rollouts.

    Those of one turn are shuffled and concatenated to share a system prompt. If the model sees no
    past turn, they stay apart, and are sorted so that those with a common prefix are adjacent.
    """
    settings = model.hindsight
    assert settings
    task, condition = get_base_env(env), config.get_condition(env_config)
    hindsight = Hindsight(task, condition, config.wrappers, model.goals or False)
    rollout_env = Cutoff(apply_wrappers(task, load_wrappers(config.wrappers)), 1)
    play, buffer = partial(_play_episode, rollout_env), list[Exchange]()
    for seed, own_budget in rows:
        rng, distribution = Random(seed), own_budget or load_budget(env_config.budget)
        shared = _play_shared_turns(partial(play, make_agent(), seed), distribution, settings, rng)
        offset, commands = shared[-1].elapsed if shared else 0, [turn.action for turn in shared]
        draws = (offset + draw_budget(distribution, rng) for _ in count())
        budgets = [*islice(draws, settings.tries)]
        min_budget, max_budget = min(budgets), max(budgets)
        make_teacher = partial(FixedOpeningAgent, make_agent, commands) if shared else make_agent
        rollouts = [
            play(
                make_teacher(),
                seed,
                budget if settings.spread else max_budget,
                agent_seed=agent_seed,
            )
            for agent_seed, budget in enumerate(budgets, start=rng.getrandbits(61))
        ]
        groups = _group_rollouts(rollouts, settings)
        plan_sets = cycle(hindsight.find_plans(group, len(shared)) for group in groups)
        capped_budgets = map(partial(min, max_budget), draws)
        for budget in islice(capped_budgets, settings.budgets):
            if demonstration := hindsight.build_demonstration(next(plan_sets), budget):
                yield list_exchanges(demonstration, task)
        singles = [
            hindsight.sample_edge(next(plan_sets), rng, min_budget) for _ in range(settings.edges)
        ]
        for budget in islice(capped_budgets, settings.turns):
            singles.append(hindsight.sample_turn(next(plan_sets), budget, rng))
        exchanges = [list_exchanges(single, task)[0] for single in singles if single]
        if config.history_turns == 0:
            yield from ([exchange] for exchange in sorted(exchanges))
        elif len(buffer := buffer + exchanges) >= _SHUFFLE_BUFFER_SIZE:
            yield from _drain_shuffled(buffer, rng)
    yield from _drain_shuffled(buffer, Random(config.seed))


def _play_shared_turns(
    play: Callable[..., Episode], distribution: Budget, settings: HindsightConfig, rng: Random
) -> list[Turn]:
    """Return the first turns of one more rollout. Their number is 0, or else log-uniform."""
    if not settings.shared_turns or rng.random() < _UNSHARED_PROBABILITY:
        return []
    turn_count = int((settings.shared_turns + 1) ** rng.random())
    episode = play(draw_budget(distribution, rng), agent_seed=rng.getrandbits(61))
    return episode.turns[:-1][:turn_count]


def _group_rollouts(rollouts: list[Episode], settings: HindsightConfig) -> list[list[Episode]]:
    """Return the groups from which demonstrations are selected in turn."""
    match settings.selection:
        case "none":
            return [[rollout] for rollout in rollouts]
        case "longest-budget":
            return [[max(rollouts, key=lambda rollout: (not rollout.failed, rollout.score))]]
    return [rollouts]


def _drain_shuffled(buffer: list[Exchange], rng: Random) -> Iterator[list[Exchange]]:
    rng.shuffle(buffer)
    yield from map(list, batched(buffer, _TURNS_PER_SEQUENCE, strict=False))
    buffer.clear()
