"""A user's components, named in a sweep."""

import asyncio
import json
import shutil
import threading

import gymnasium
import pytest
import yaml

from examples.plugins.daily_load import DailyLoad
from tests.helpers import FORMAT_1, ScriptedAgent, run_command
from timed_envs import Mixture, VirtualClock
from timed_envs.agents import Agent, Completion, Job, play_episode, play_episodes
from timed_envs.benchmarks.config import RunConfig
from timed_envs.benchmarks.sweep import run_sweep
from timed_envs.records import read_episodes
from timed_envs.registry import Registry
from timed_envs.run_directory import read_stored_config
from timed_envs.wrappers import AutoClock, StateBudget, TextWrapper
from timed_envs.wrappers.testing import ScriptedTask

HERE = "tests.extending.test_sweeps"
QUEST = {"env": "TimedQuest-v0", "agent": "richest", "clock": "virtual", "budget": 4, "episodes": 1}
BARE_CLOCK = [AutoClock, StateBudget]


class Reminder(TextWrapper):
    def __init__(self, env, text="Hurry."):
        super().__init__(env, text=text)
        self.text = text

    def rewrite_text(self, observation, info):
        return f"{observation['text']}\n{self.text}"


class CalculatorModel:
    """A back end that thinks, and then answers the maths task."""

    def __init__(self, name, sampling):
        self.prefix = f"<think>{name} at {sampling.temperature}</think>"

    def chat(self, prompt, seed):
        assert prompt.system.startswith("Answer the sum with a number and nothing else. You have")
        return self

    def send(self, text, max_tokens=None):
        assert "What do you do next" not in text
        a, b = text.partition("What is ")[2].partition("?")[0].split(" + ")
        return Completion(f"{self.prefix}\n{int(a) + int(b)}\n", 1, 7)


class AsyncAgent(Agent):
    def __init__(self, barrier=None):
        self.barrier, self.calls = barrier, []

    async def prepare(self, env, seed):
        self.calls.append("prepare")
        return {"budget": 5}

    async def act(self, observation, info):
        await (self.barrier.wait() if self.barrier else asyncio.sleep(0))
        return "quit" if info["turns"] else "look"

    async def finish(self, observation):
        self.calls.append("finish")


def run(directory, **settings):
    run_sweep(RunConfig.from_settings(QUEST, settings), directory)
    return list(read_episodes(directory))


def test_a_registry_is_lazy_and_takes_new_names():
    registry = Registry("thing", {"absent": "no_such_module:thing"})
    registry.register("dumps", "json:dumps")
    assert (list(registry), registry.resolve("dumps")) == (["absent", "dumps"], json.dumps)
    with pytest.raises(ValueError, match="'dumps' is taken"):
        registry.register("dumps", json.loads)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"wrappers": ["AutoClok"]}, "Unknown wrapper 'AutoClok'. Did you mean 'AutoClock'"),
        ({"wrappers": [{"id": "Cutoff", "args": {"facter": 1}}]}, "Did you mean 'factor'"),
        ({"wrappers": [{"id": "Cutoff", "arg": {}}]}, "Did you mean 'args'"),
        ({"wrappers": ["BudgetNotes"]}, "missing a required argument: 'notes'"),
        ({"wrappers": ["absent:Wrapper"]}, "wrapper 'absent:Wrapper' could not be loaded"),
        ({"wrappers": ["builtins:id"]}, "must return an env"),
        ({"wrappers": ["math:pi"]}, "must be a class or a function"),
        ({"reward": "stepp"}, "Did you mean 'step'"),
        ({"condition": "clock-tol"}, "Did you mean 'clock-tool' or 'clock-tool\\+\\+'"),
        ({"condition": {"name": "auto-clock", "wrappers": []}}, "'auto-clock' is taken"),
        ({"condition": "math:pi"}, "must be a wrapper"),
        ({"clock": "virtul:0.3"}, "Did you mean 'virtual'"),
        ({"clock": "builtins:object"}, "clock must be"),
        ({"clocks": ["virtual", "virtual"]}, "no repeats"),
        ({"clocks": ["real", "virtual"], "min_turn": 1}, "min_turn needs the real clock"),
        ({"agent": "opnai:gpt-5"}, "Did you mean 'openai'"),
        ({"agent": {"id": "random", "args": {"speed": 1}}}, "argument 'speed'"),
        ({"agent": {"id": "random", "sampling": {"temperature": 0}}}, "random takes no sampling"),
        ({"agent": {"id": "random", "base_url": "http://localhost"}}, "random takes no base_url"),
        ({"agent": {"id": "openai:m", "sampling": {"tempreature": 0}}}, "mean 'temperature'"),
        ({"agents": ["openai:m", {"id": "openai:m", "sampling": {"thinking": True}}]}, "`name`"),
    ],
)
def test_a_bad_name_or_argument_is_refused_before_any_episode(settings, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        run(tmp_path, **settings)
    assert not list(tmp_path.glob("episodes.jsonl")) or not list(read_episodes(tmp_path))


def test_wrappers_apply_under_every_condition_beneath_its_clock_line(tmp_path):
    conditions = ["auto-clock", f"{HERE}:BARE_CLOCK", {"name": "mine", "wrappers": ["AutoClock"]}]
    episodes = run(tmp_path, conditions=conditions, wrappers=[f"{HERE}:Reminder"], cutoff=1.5)
    assert [e.condition for e in episodes] == [*conditions[:2], "mine"]
    assert all("\nHurry.\n[Time: " in e.turns[0].text and e.cutoff == 6 for e in episodes)


def test_each_flag_takes_a_name_or_a_mapping(tmp_path):
    status = run_command(
        "run --env TimedQuest-v0 --episodes 1 --clock virtual:1 --reward none",
        tmp_path,
        *("--agent", "{id: richest, name: greedy}", "--wrapper", "Novelty"),
        *("--wrapper", f"{{id: '{HERE}:Reminder', args: {{text: Faster.}}}}"),
        *("--clock", "examples.plugins.daily_load:DailyLoad"),
    )
    episodes = list(read_episodes(tmp_path))
    assert (status, len(episodes)) == (0, 2)
    for episode in episodes:
        assert (episode.agent, list(episode.reward_terms)) == ("greedy", ["novelty", "score"])
        assert "Faster." in episode.opening


@pytest.mark.parametrize(
    ("reward", "bonus"), [("none", None), ({"id": "step", "args": {"weight": 0.2}}, 0.2)]
)
def test_a_reward_takes_arguments_or_is_the_tasks_own(reward, bonus, tmp_path):
    (episode,) = run(tmp_path, reward=reward, agent="padder")
    assert episode.reward_terms.get("time_bonus") == bonus
    assert episode.reward == pytest.approx(episode.score / episode.max_score + (bonus or 0))


def test_a_task_and_a_back_end_of_the_users_own(tmp_path):
    model = f"{HERE}:CalculatorModel:large"
    agents = [model, {"id": model, "name": "greedy", "sampling": {"temperature": 0}}]
    settings = {"env": "examples.plugins.maths:Maths-v0", "sampling": {"temperature": 0.5}}
    episodes = run(tmp_path, agents=agents, **settings)
    assert [(e.agent, e.score, e.metrics) for e in episodes] == [
        (name, 1, {"wrong_answers": 0}) for name in (model, "greedy")
    ]
    assert [e.turns[0].reasoning[:12] for e in episodes] == [
        "large at 0.5",
        "large at 0.0",
    ]


def test_clocks_are_an_axis_that_a_stored_run_may_gain(tmp_path):
    shutil.copytree(FORMAT_1 / "quest", tmp_path, dirs_exist_ok=True)
    stored = json.loads((tmp_path / "run.json").read_text())["config"]
    old_count, clock = len(list(read_episodes(tmp_path))), stored["clock"]
    with pytest.raises(ValueError, match="holds another run"):
        run_sweep(RunConfig.from_settings(stored, {"clocks": ["virtual:1", clock]}), tmp_path)
    for _ in range(2):
        run_sweep(RunConfig.from_settings(stored, {"clocks": [clock, "virtual:1"]}), tmp_path)
    added = list(read_episodes(tmp_path))[old_count:]
    assert [(e.clock, e.turns[0].elapsed, e.reference_pace) for e in added] == [
        ("virtual:1", 1, 1)
    ] * old_count


def test_a_stored_config_opens_without_the_code_that_it_names(tmp_path):
    run(tmp_path, wrappers=[f"{HERE}:Reminder"], condition=f"{HERE}:BARE_CLOCK")
    path = tmp_path / "run.json"
    path.write_text(path.read_text().replace(HERE, "absent"))
    assert read_stored_config(tmp_path, RunConfig).wrappers == ("absent:Reminder",)


def test_a_config_takes_dicts_in_python_too(tmp_path):
    config = RunConfig(
        envs=({"id": "TimedQuest-v0", "args": {"depth": 20}},),
        agents=({"id": "richest", "name": "greedy"},),
        conditions=({"name": "mine", "wrappers": ["AutoClock"]},),
        clock={"id": "virtual", "args": {"per_turn": 1}},
        episodes=1,
    )
    run_sweep(config, tmp_path)
    (e,) = read_episodes(tmp_path)
    assert (e.variant, e.agent, e.condition) == ("depth=20", "greedy", "mine")
    assert e.clock == "virtual(per_turn=1)"


def test_extending_with_another_component_drops_the_old_arguments(tmp_path):
    base = QUEST | {"reward": {"id": "step", "args": {"weight": 0.2}}}
    (tmp_path / "base.yaml").write_text(yaml.dump(base))
    (tmp_path / "new.yaml").write_text("extends: base.yaml\nreward: {id: none}")
    assert run_command("run", tmp_path / "out", tmp_path / "new.yaml") == 0


def test_a_clock_and_a_budget_distribution_are_protocols():
    class TwoOrThree:
        def sample(self, rng):
            return rng.choice([2, 3])

    env = gymnasium.make("TimedQuest-v0", budget=Mixture([TwoOrThree()]), clock=DailyLoad())
    episodes = [play_episode(env, ScriptedAgent(), seed) for seed in [*range(8), 0]]
    assert {e.budget for e in episodes} == {2, 3}
    assert len({e.elapsed for e in episodes}) == 8
    assert all(0.3 <= e.elapsed <= 0.9 and e.reference_pace == 0.3 for e in episodes)


def test_a_clock_that_runs_backwards_is_refused():
    (env := ScriptedTask(clock=DailyLoad(per_turn=-1))).reset()
    with pytest.raises(ValueError, match="finite time of 0 or more"):
        env.step("wait")


def test_async_agents_share_one_loop_even_from_a_running_one(tmp_path):
    async def run_notebook_cell():
        barrier = asyncio.Barrier(3)
        agents = [AsyncAgent(barrier) for _ in range(3)]
        jobs = [Job(ScriptedTask, agents[seed:].__iter__().__next__, seed) for seed in range(3)]
        episodes = [episode for _, episode in play_episodes(jobs, concurrency=3)]
        assert [(e.budget, e.end_reason, len(e.turns)) for e in episodes] == [(5, "quit", 2)] * 3
        assert [agent.calls for agent in agents] == [["prepare", "finish"]] * 3
        settings = {
            "agent": f"{HERE}:AsyncAgent",
            "episodes": 2,
            "clock": "real",
            "min_turn": 0.001,
        }
        return run(tmp_path, workers=2, **settings)

    assert [e.end_reason for e in asyncio.run(run_notebook_cell())] == ["quit"] * 2


@pytest.mark.parametrize("error", [KeyError("lost"), asyncio.CancelledError("lost")])
def test_an_async_agents_exception_ends_only_its_episode(error):
    class Failing(Agent):
        async def act(self, observation, info):
            assert threading.current_thread() is not threading.main_thread()
            raise error

    episode = play_episode(ScriptedTask(clock=VirtualClock()), Failing(), seed=0)
    assert episode.end_reason == "agent_error"
    assert type(error).__name__ in episode.error
