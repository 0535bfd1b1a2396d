"""A user's own components, named in a training config."""

import csv
import json
import sys
from random import Random

import gymnasium
import msgspec
import pytest
import yaml
from stable_baselines3 import PPO
from transformers import AutoTokenizer

from tests.helpers import ScriptedAgent, run_command
from tests.training import components
from tests.training.conftest import TINY_CONFIG
from timed_envs import Uniform, VirtualClock
from timed_envs.agents import Sampling, load_agent, play_episode
from timed_envs.agents.llm.hf import PretrainedModel
from timed_envs.configs import override_settings
from timed_envs.records import read_episodes
from timed_envs.run_directory import read_stored_config
from timed_envs.training.config import TrainConfig
from timed_envs.training.demonstrations import build_demonstrations
from timed_envs.training.hindsight import Hindsight
from timed_envs.training.ppo import LeadFeatures
from timed_envs.training.train import train
from timed_envs.wrappers import apply_condition

MODULE = "tests.training.components"
CLOCK_LABEL = f"{MODULE}:FixedClock(seconds=0.5)"
MATHS = {
    "env": "Addition-v0",
    "clock": {"id": f"{MODULE}:FixedClock", "args": {"seconds": 0.5}},
    "budget": {"id": f"{MODULE}:FixedBudget", "args": {"seconds": 3}},
    "condition": {"name": "mine", "wrappers": ["AutoClock"]},
    "reward": {"id": f"{MODULE}:TurnCost", "args": {"price": 0.125}},
    "evaluation": {"budgets": [3], "episodes": 8},
}
TEACHER = {"teacher": f"{MODULE}:MathsTeacher", "episodes": 150, "width": 32, "layers": 1}
PPO_SETTINGS = {"total_timesteps": 64, "n_envs": 2, "n_steps": 32}


def run_training(settings, directory):
    (path := directory / "config.yaml").write_text(yaml.safe_dump(settings))
    wrapper = f"--wrapper={MODULE}:TurnCounter"
    out = directory / "out"
    assert run_command("train", out, path, wrapper) == 0
    return out


def check_evaluation(directory):
    episodes = list(read_episodes(directory))
    assert len(episodes) == 8
    for episode in episodes:
        assert (episode.condition, episode.clock, episode.elapsed) == ("mine", CLOCK_LABEL, 0.5)
        assert episode.opening.startswith("[Turn 0, 0/1]")
        assert episode.reward_terms == {"score": episode.score, "turn_cost": -0.125}
    return episodes


def test_a_task_with_its_own_prompt_is_warm_started_trained_and_evaluated(tmp_path):
    settings = MATHS | {"model": TEACHER | {"learning_rate": 0.02}, "grpo": TINY_CONFIG["grpo"]}
    settings["evaluation"] = MATHS["evaluation"] | {"temperature": 0}
    out = run_training(settings | {"max_tokens": 7, "context_tokens": 300}, tmp_path)
    for episode in check_evaluation(out / "held-out/step-2"):
        assert episode.turns[0].raw == episode.turns[0].action in components.Maths.example_commands
    history = json.loads((out / "trainer_state.json").read_text())["log_history"]
    logged = {name: value for line in history for name, value in line.items()}
    for prefix in "episodes", "budget_3s", "held_out", "held_out_3s":
        assert logged[f"{prefix}/reward_terms/turn_cost"] == -0.125
        assert logged[f"{prefix}/metrics/term_count"] == 2
        assert f"{prefix}/metrics/undefined" not in logged
    tokenizer = AutoTokenizer.from_pretrained(out / "model")
    assert tokenizer.encode("1.5 s remaining]\nSolution?") == tokenizer.encode("1.5")

    assert PretrainedModel(str(out / "model")).sampling == Sampling(
        max_tokens=7, context_tokens=300
    )
    overridden = PretrainedModel(str(out / "model"), Sampling(max_tokens=2))
    assert (overridden.sampling.max_tokens, overridden.context_tokens) == (2, 300)


@pytest.mark.parametrize("hindsight", [None, {"tries": 1, "budgets": 1}])
def test_demonstrations_use_the_tasks_format_and_the_configs_wrappers(hindsight):
    settings = {"model": TEACHER | {"hindsight": hindsight}, "wrappers": [f"{MODULE}:TurnCounter"]}
    config = TrainConfig.from_settings(MATHS | settings | {"grpo": {}})
    ((message, reply),) = next(build_demonstrations(config, config.model)).exchanges
    assert message.startswith("Problem: [Turn 0, 0/1]\nAdd ")
    assert message.endswith("of 3 s, 3.0 s remaining]\nSolution?")
    assert reply in components.Maths.example_commands


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"env": "MismatchedMaths-v0"}, "reads 'ACTION: The sum .* define format_reply"),
        ({"model": {"goals": True}}, "parse_reply to skip a goal"),
    ],
)
def test_a_reply_that_the_task_cannot_parse_is_refused(changes, message, tmp_path):
    settings = override_settings(MATHS | {"model": TEACHER, "grpo": {}}, changes)
    with pytest.raises(ValueError, match=message):
        train(TrainConfig.from_settings(settings), tmp_path)


def test_a_task_with_its_own_features_trains_with_ppo(tmp_path):
    policy_kwargs = {"features_extractor_class": f"{MODULE}:Extractor"}
    settings = MATHS | {"commands": list(components.Maths.example_commands)}
    out = run_training(
        settings | {"ppo": PPO_SETTINGS | {"policy_kwargs": policy_kwargs}}, tmp_path
    )
    check_evaluation(out / "held-out/step-64")
    with (out / "progress.csv").open() as file:
        (row,) = csv.DictReader(file)
    assert float(row["episodes/reward_terms/turn_cost"]) == pytest.approx(-0.125)
    assert float(row["episodes/metrics/term_count"]) == pytest.approx(2)
    model = PPO.load(out / "model.zip")
    assert type(model.policy.features_extractor).__name__ == "Extractor"
    assert model.observation_space.keys() == {"terms", "time"}


def test_python_objects_in_a_config_train_and_are_stored(tmp_path):
    condition = {"name": "mine", "wrappers": ["AutoClock"]}
    settings = {"clock": "virtual", "budget": Uniform(1, 2), "condition": condition}
    train(TrainConfig(env="TimedQuest-v0", ppo=PPO_SETTINGS, **settings), tmp_path)
    assert read_stored_config(tmp_path, TrainConfig).budget == Uniform(1, 2)
    assert isinstance(PPO.load(tmp_path / "model.zip").policy.features_extractor, LeadFeatures)


def test_a_stored_config_opens_without_importing_what_it_names():
    names = {"clock": "this:Clock", "budget": {"id": "this:Budget"}, "reward": "this:Reward"}
    names |= {"condition": "this:CONDITION", "wrappers": ["this:Wrapper"]}
    config = TrainConfig.from_settings({"env": "this:Env-v0", "ppo": {}} | names)
    assert TrainConfig.from_settings(json.loads(msgspec.json.encode(config))) == config
    assert "this" not in sys.modules


@pytest.fixture
def quest():
    return gymnasium.make("TimedQuest-v0", clock=VirtualClock(0.3), max_turns=40).unwrapped


def find_plans(hindsight, quest):
    agents = (load_agent("tourist")() for _ in range(4))
    return hindsight.find_plans(
        [play_episode(quest, agent, 3, agent_seed=seed) for seed, agent in enumerate(agents)]
    )


def test_an_edge_shows_the_state_that_a_wrapper_has_by_that_turn(quest):
    hindsight, rng = Hindsight(quest, wrappers=[f"{MODULE}:TurnCounter"]), Random(0)
    plans = find_plans(hindsight, quest)
    edges = list(filter(None, (hindsight.sample_edge(plans, rng) for _ in range(200))))
    indices = [round(edge.turns[0].elapsed / 0.3) - 1 for edge in edges]
    assert max(indices) > 1
    assert all(f"[Turn {i}, " in edge.opening for i, edge in zip(indices, edges, strict=True))


def test_a_demonstration_meets_a_deadline_that_a_wrapper_moves(quest):
    hindsight = Hindsight(quest, wrappers=[f"{MODULE}:HalveDeadline", f"{MODULE}:TurnCounter"])
    plans = find_plans(hindsight, quest)
    demonstration = hindsight.build_demonstration(plans, budget := plans[-1].elapsed)
    assert demonstration.elapsed <= demonstration.deadline == budget / 2
    env = apply_condition(components.TurnCounter(components.HalveDeadline(quest)), "auto-clock")
    agent = ScriptedAgent(*(turn.action for turn in demonstration.turns))
    replayed = play_episode(env, agent, 3, budget)
    assert [turn.text for turn in demonstration.turns] == [turn.text for turn in replayed.turns]


def test_the_hindsight_command_uses_the_runs_wrappers_and_condition(tmp_path):
    settings = {
        "env": "Addition-v0",
        "agent": TEACHER["teacher"],
        "clock": "virtual",
        "episodes": 1,
    }
    settings |= {"conditions": [MATHS["condition"]], "wrappers": [f"{MODULE}:TurnCounter"]}
    (path := tmp_path / "sweep.yaml").write_text(yaml.safe_dump(settings))
    assert run_command("run", tmp_path / "run", path) == 0
    arguments = tmp_path / "run", "--budget=5", "--condition=mine"
    assert run_command("hindsight", tmp_path / "sft.jsonl", *arguments) == 0
    system, user, reply = json.loads((tmp_path / "sft.jsonl").read_text())["messages"]
    assert system["content"].startswith("Add the numbers.")
    assert user["content"].startswith("Problem: [Turn 0, 0/1]")
    assert "of 5 s" in user["content"]
    assert reply["content"] in components.Maths.example_commands
