import itertools
import json
import re
from functools import partial
from random import Random

import gymnasium
import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer

from tests.helpers import ScriptedAgent
from tests.training.conftest import TINY_CONFIG
from timed_envs import VirtualClock
from timed_envs.agents import load_agent, play_episode
from timed_envs.agents.llm.prompts import list_exchanges
from timed_envs.agents.modifiers import FixedOpeningAgent
from timed_envs.cli.main import main
from timed_envs.configs import convert_settings, override_settings
from timed_envs.interface import ModelInterface
from timed_envs.measures import measure
from timed_envs.parsing import parse_command
from timed_envs.quest import Oracle
from timed_envs.quest.view import read_leads
from timed_envs.training.config import TrainConfig
from timed_envs.training.demonstrations import build_demonstrations
from timed_envs.training.hindsight import Hindsight
from timed_envs.training.small_model import fit_tokenizer
from timed_envs.training.train import train
from timed_envs.wrappers import apply_condition

QUEST = gymnasium.make("TimedQuest-v0", clock=VirtualClock(0.3))


def play_tourist_rollouts(seed, env=QUEST):
    env = apply_condition(env, "clock-tool++", cutoff=1)
    return [
        play_episode(env, load_agent("tourist")(), seed, 12, agent_seed=agent_seed)
        for agent_seed in range(4)
    ]


@given(st.integers(0, 99), st.floats(0.3, 14), st.sampled_from(["auto-clock", "no-budget"]))
def test_a_demonstration_equals_a_replay_of_the_best_prefix(seed, budget, condition):
    rollouts, wrap = (
        play_tourist_rollouts(seed),
        partial(apply_condition, condition=condition, cutoff=None),
    )
    hindsight = Hindsight(QUEST.unwrapped, condition)
    demonstration = hindsight.build_demonstration(hindsight.find_plans(rollouts), budget)
    replayed = play_episode(
        wrap(QUEST), ScriptedAgent(*(turn.action for turn in demonstration.turns)), seed, budget
    )
    assert (replayed.opening, replayed.score, replayed.end_reason) == (
        demonstration.opening,
        demonstration.score,
        "quit",
    )
    assert [(t.text, t.outcome) for t in replayed.turns] == [
        (t.text, t.outcome) for t in demonstration.turns
    ]
    assert measure(replayed).on_budget
    fitting = [t.score for e in rollouts for t in e.turns if t.elapsed + 0.3 <= budget + 1e-9]
    assert demonstration.score == max([0, *fitting])


@given(st.integers(0, 99), st.integers(0, 999))
def test_an_edge_equals_one_turn_of_a_replay_and_leaves_time_to_quit(seed, agent_seed):
    wrap = partial(apply_condition, condition="auto-clock", cutoff=None)
    hindsight = Hindsight(QUEST.unwrapped)
    plans = hindsight.find_plans(play_tourist_rollouts(seed))
    if edge := hindsight.sample_edge(plans, Random(agent_seed)):
        (turn,) = edge.turns
        turn_index = round(turn.elapsed / 0.3) - 1
        prefixes = ([t.action for t in plan.turns[:turn_index]] for plan in plans)
        replayed = [
            play_episode(wrap(QUEST), ScriptedAgent(*prefix), seed, edge.budget)
            for prefix in prefixes
        ]
        assert ModelInterface().format_message(edge.opening) in {
            text for e in replayed for text, _ in list_exchanges(e, ModelInterface())
        }
        assert turn.elapsed + 0.3 * (turn.action != "quit") <= edge.budget + 1e-9


def test_edges_cluster_where_the_best_plan_changes():
    hindsight, rng = Hindsight(QUEST.unwrapped), Random(0)
    idle, *_, longest = hindsight.find_plans(play_tourist_rollouts(0))
    edges = [hindsight.sample_edge([idle, longest], rng) for _ in range(200)]
    near = [edge for edge in edges if abs(edge.budget - longest.elapsed) < 2]
    assert len(near) > 180
    for edge in near:
        if edge.opening.startswith("[Time budget"):
            assert (edge.turns[0].action == "quit") == (edge.budget < longest.elapsed)
    assert {edge.turns[0].action for edge in near} == {"quit", longest.turns[0].action}
    assert hindsight.build_demonstration([idle], 0.2) is hindsight.sample_edge([idle], rng) is None


def test_a_goal_is_the_distance_to_the_richest_treasure_still_to_be_taken():
    hindsight = Hindsight(QUEST.unwrapped, goals=True)
    demonstration = hindsight.build_demonstration(
        hindsight.find_plans(play_tourist_rollouts(3)), 12
    )
    scores = [0, *(turn.score for turn in demonstration.turns)]
    richest = max(after - before for before, after in itertools.pairwise(scores))
    (lead,) = (lead for lead in read_leads(demonstration.opening) if lead.worth == richest)
    assert demonstration.turns[0].raw.startswith(f"REASONING: {lead.distance} away\n")
    assert demonstration.turns[-2].raw == "REASONING: 0 away\nACTION: take"
    assert demonstration.turns[-1].raw == "REASONING: done\nACTION: quit"
    assert [parse_command(turn.raw) for turn in demonstration.turns] == [
        t.action for t in demonstration.turns
    ]


def test_a_teacher_that_reads_the_clock_shows_more_plans_with_spread_budgets():
    def sum_scores(spread):
        settings = {"tries": 30, "budgets": 20, "spread": spread}
        model = {"teacher": "oracle", "episodes": 5, "hindsight": settings}
        config = convert_settings(
            override_settings(TINY_CONFIG, {"model": model, "budget": {"high": 16}}), TrainConfig
        )
        last_texts = (
            demonstration.exchanges[-1][0]
            for demonstration in build_demonstrations(config, config.model)
        )
        return sum(int(re.search(r"Score: (\d+)", text)[1]) for text in last_texts)

    assert sum_scores(spread=True) > 1.3 * sum_scores(spread=False)


def test_training_never_calls_the_oracle(tmp_path, monkeypatch):
    monkeypatch.setattr(Oracle, "__init__", None)
    model = {"teacher": "tourist", "episodes": 8, "hindsight": {"tries": 4, "edges": 9}}
    model |= {"goals": True, "ignore": [r"\w+, worth "]}
    train(
        convert_settings(
            override_settings(TINY_CONFIG, {"model": model, "evaluation": None}), TrainConfig
        ),
        tmp_path,
    )
    assert (tmp_path / "model/model.safetensors").exists()
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "model")
    assert tokenizer.encode("ruby, worth 7: 3 away") == tokenizer.encode("7: 3 away")


def test_the_command_makes_conversations_from_any_text_run(story_path, tmp_path):
    run = "run --env TimedZork-v0 --agent random --agent padder --episodes 2 --clock virtual --out"
    main([*run.split(), str(tmp_path)])
    command = [
        "hindsight",
        str(tmp_path),
        "--budget=2",
        "--budget=9",
        f"--out={tmp_path}/sft.jsonl",
    ]
    assert main(command) == 0
    lines = (tmp_path / "sft.jsonl").read_text().splitlines()
    assert len(lines) == 4
    messages = json.loads(lines[1])["messages"]
    assert messages[-1] == {"role": "assistant", "content": "ACTION: quit"}
    assert "of 9 s" in messages[-2]["content"]
    assert "forward" not in lines[1]
    assert main(command) == 2  # it does not overwrite
    assert main([*command, "--goals", f"--out={tmp_path}/goals.jsonl"]) == 0
    assert "REASONING: 25 points" in (tmp_path / "goals.jsonl").read_text()


@pytest.mark.parametrize("hindsight", [{"tries": 0}, {"edges": -1}])
def test_invalid_settings_are_refused(hindsight):
    with pytest.raises(ValueError, match="must be a whole number"):
        convert_settings(
            override_settings(TINY_CONFIG, {"model": {"hindsight": hindsight}}), TrainConfig
        )


def test_an_invalid_pattern_is_named():
    with pytest.raises(ValueError, match=r"ignore has an invalid pattern, '\('"):
        fit_tokenizer(["text"], ["("])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"max_tokens": 1, "model": {"goals": True}}, "max_tokens must be at least 3"),
        ({"budget": 0.1, "model": {"hindsight": {}}}, "gave no demonstration"),
    ],
)
def test_a_warm_start_that_could_not_work_is_refused(changes, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        train(convert_settings(override_settings(TINY_CONFIG, changes), TrainConfig), tmp_path)


@given(st.integers(0, 99), st.integers(1, 12))
def test_shared_turns_are_in_every_plan_and_in_no_demonstration(seed, start):
    commands = [turn.action for turn in play_tourist_rollouts(seed)[0].turns[:start]]
    env, rng = apply_condition(QUEST, "auto-clock", cutoff=1), Random(seed)
    agents = (FixedOpeningAgent(load_agent("tourist"), commands) for _ in range(3))
    rollouts = [play_episode(env, agent, seed, 12, agent_seed=n) for n, agent in enumerate(agents)]
    hindsight = Hindsight(QUEST.unwrapped)
    plans = hindsight.find_plans(rollouts, start)
    assert [turn.action for turn in plans[0].turns] == [*commands, "quit"]
    assert f"Moves: {start}]" in hindsight.build_demonstration(plans, 12).opening
    for single in hindsight.sample_edge(plans, rng), hindsight.sample_turn(plans, 12, rng):
        assert single is None or single.turns[0].elapsed > 0.3 * start + 0.1
