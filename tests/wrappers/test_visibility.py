import gymnasium
import numpy as np
import pytest

from tests.helpers import ScriptedAgent, read_table, run_command
from timed_envs import Action, VirtualClock
from timed_envs.agents import play_episode
from timed_envs.benchmarks.report import write_report
from timed_envs.wrappers import AutoClock, NumericObservations, apply_condition


def make_quest(condition, pace=0.3):
    env = gymnasium.make("TimedQuest-v0", clock=VirtualClock(pace))
    return apply_condition(env, condition) if condition else env


def encode_observation(env, budget=8, command="look"):
    env = NumericObservations(env)
    env.reset(seed=0, options={"budget": budget})
    return np.concatenate(list(env.step(command)[0].values())).tolist()


@pytest.mark.parametrize(
    ("condition", "shows_budget", "shows_clock"),
    [
        ("no-budget", False, False),
        ("prompt-only", True, False),
        ("clock-tool", True, False),
        ("auto-clock", True, True),
        (None, True, True),
    ],
)
def test_numbers_depend_only_on_the_times_that_the_condition_shows(
    condition, shows_budget, shows_clock
):
    baseline = encode_observation(make_quest(condition))
    assert (encode_observation(make_quest(condition), budget=4) != baseline) == shows_budget
    assert (encode_observation(make_quest(condition, pace=1)) != baseline) == shows_clock


def test_a_clock_check_or_an_added_clock_shows_the_time():
    all_times_shown = encode_observation(make_quest(None))
    assert encode_observation(AutoClock(make_quest("no-budget"))) == all_times_shown
    assert (
        encode_observation(make_quest("clock-tool"), command="time elapsed")[:5]
        == all_times_shown[:5]
    )


def test_tables_mark_an_agent_that_reads_hidden_times(tmp_path):
    command = "run --env TimedQuest-v0 --agent padder --agent tourist --episodes 1 --clock virtual"
    conditions = (f"--condition={name}" for name in ("no-budget", "prompt-only", "auto-clock"))
    run_command(command, tmp_path, *conditions)
    write_report(tmp_path)
    marked = [row for row in read_table(tmp_path, "summary") if "hidden clock" in row["flags"]]
    assert [(row["agent"], row["condition"], row["on budget"]) for row in marked] == [
        ("padder", "no-budget", "1.0"),
        ("padder", "prompt-only", "1.0"),
    ]


@pytest.mark.parametrize(
    ("read", "is_hidden"),
    [
        (lambda observation, info: (observation["text"], observation["budget"]), False),
        (lambda observation, info: observation.get("remaining"), True),
        (lambda observation, info: {**observation}, True),
        (lambda observation, info: observation.copy(), True),
        (lambda observation, info: list(observation.values()), True),
        (lambda observation, info: info.get("generation_time"), True),
    ],
)
def test_each_access_to_a_hidden_time_is_recorded(read, is_hidden):
    class ReadingAgent(ScriptedAgent):
        def act(self, observation, info):
            read(observation, info)
            return super().act(observation, info)

    assert (
        play_episode(make_quest("prompt-only"), ReadingAgent("look"), 0).read_hidden_time
        == is_hidden
    )


@pytest.mark.parametrize(
    ("condition", "budget", "timeout"),
    [("no-budget", 4, 120), ("no-budget", 8, 120), ("prompt-only", 4, 1), ("clocks", 900, 120)],
)
def test_the_stated_timeout_does_not_reveal_a_hidden_budget(
    toy_env_args, bubblewrap, condition, budget, timeout
):
    with gymnasium.make("TimedMLEBench-v0", **toy_env_args, sandbox=bubblewrap) as task:
        env = apply_condition(task, condition)
        assert f"killed after {timeout} s" in env.reset(options={"budget": budget})[0]["text"]
        env.step("true")
        assert task.limit == pytest.approx(min(timeout, 2 * budget), abs=1)
        env.step(Action("true", timeout=3))
        assert task.limit == 3
