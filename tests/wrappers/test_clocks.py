import re

import gymnasium
import pytest

from tests.helpers import play_commands
from timed_envs import VirtualClock
from timed_envs.agents.llm.prompts import build_prompt
from timed_envs.wrappers import (
    CONDITIONS,
    AutoClock,
    ClockTool,
    Cutoff,
    StateBudget,
    TimeReward,
    TurnCountEstimate,
    apply_condition,
)
from timed_envs.wrappers.testing import ScriptedTask


def make_task(per_turn=0.5):
    return ScriptedTask(4, VirtualClock(per_turn))


def test_the_budget_is_stated_once():
    env = StateBudget(make_task())
    assert env.reset(options={"budget": 2.5})[0]["text"] == "[Time budget: 2.5 s]\nReady."
    assert play_commands(env, "wait")[0] == "Time passes."


def test_the_tool_returns_the_line_that_auto_clock_adds():
    line = "[Time: 0.5 s elapsed of 4 s, 3.5 s remaining]"
    for env in (
        ClockTool(make_task()),
        ClockTool(AutoClock(make_task())),
        AutoClock(ClockTool(make_task())),
    ):
        env.reset()
        assert play_commands(env, " Time Elapsed? ")[0] == line
    env.reset()
    assert play_commands(env, "wait")[0] == f"Time passes.\n{line}"


def test_coaching_adds_advice():
    plain, coached = (ClockTool(make_task(), c).reset()[0]["text"] for c in (False, True))
    assert "time elapsed" in plain
    assert ("For example" in plain, "For example" in coached) == (False, True)


def test_clock_checks_do_not_advance_zork(zork_env):
    def play_walkthrough(*prefix_commands):
        env = ClockTool(zork_env)
        env.reset(options={"emulator_seed": 12})
        return [
            play_commands(env, *prefix_commands, command)[0]
            for command in zork_env.story.walkthrough
        ]

    assert play_walkthrough() == play_walkthrough("time elapsed")


@pytest.mark.parametrize(
    ("wrap", "turn_count"),
    [
        (Cutoff, 80),
        (lambda env: Cutoff(env, factor=1, grace=0.25), 43),
        (lambda env: Cutoff(Cutoff(env, factor=1.1)), 44),
        (lambda env: Cutoff(Cutoff(env), factor=1.1), 44),
    ],
)
def test_the_cutoff_is_inclusive_and_the_last_command_counts(wrap, turn_count):
    env = wrap(make_task(0.1))
    env.reset()
    assert "end_reason" not in play_commands(env, *["wait"] * (turn_count - 1))[1]
    info = play_commands(env, "gain 5")[1]
    assert (info["end_reason"], info["score"]) == ("cutoff", 5)


@pytest.mark.parametrize(
    ("construct", "message"),
    [
        (lambda: TimeReward(AutoClock(TimeReward(make_task(), "linear"))), "only one reward shape"),
        (lambda: AutoClock(gymnasium.Wrapper(AutoClock(make_task()))), "only one"),
        (lambda: AutoClock(gymnasium.make("CartPole-v1")), "not on the clock"),
        (lambda: Cutoff(make_task(), factor=0), "factor"),
        (lambda: TimeReward(make_task(), shape="gausian"), "Did you mean 'gaussian'"),
        (lambda: apply_condition(make_task(), "autoclock"), "Did you mean 'auto-clock'"),
    ],
)
def test_an_invalid_stack_is_refused(construct, message):
    with pytest.raises(ValueError, match=message):
        construct()


@pytest.mark.parametrize(
    ("condition", "shows_budget", "shows_clock", "has_tool"),
    [
        ("no-budget", False, False, False),
        ("prompt-only", True, False, False),
        ("clock-tool", True, False, True),
        ("clock-tool++", True, False, True),
        ("auto-clock", True, True, False),
    ],
)
def test_each_condition_shows_only_its_own_time_information(
    zork_env, condition, shows_budget, shows_clock, has_tool
):
    env = apply_condition(zork_env, condition)
    shown_text = str(build_prompt(env)) + env.reset(options={"budget": 0.45})[0]["text"]
    assert ("0.45 s" in shown_text, "time" in shown_text.lower()) == (shows_budget, shows_budget)
    assert ("[Time: " in play_commands(env, "look")[0]) == shows_clock
    assert (play_commands(env, "time elapsed")[1]["outcome"] == "clock") == has_tool
    assert play_commands(env, "look")[1]["end_reason"] == "cutoff"
    assert condition in CONDITIONS


class DoublingClock:
    def start(self, rng):
        return lambda action, elapsed: 0.1 if elapsed < 0.4 else 0.2


def test_the_turn_estimate_follows_the_recent_pace_of_its_own_episode():
    env = apply_condition(ScriptedTask(2, DoublingClock()), "turn-estimate", cutoff=None)
    for _ in range(2):
        assert "Turns left" not in env.reset()[0]["text"]
        texts = [play_commands(env, "wait")[0] for _ in range(13)]
        counts = [int(re.search(r"including quit: (\d+)]\n\[Time: ", text)[1]) for text in texts]
        assert counts == [19, 18, 17, 16, 11, 8, 5, 4, 3, 2, 1, 0, 0]


def test_the_turn_estimate_uses_shown_times_and_needs_turns_that_take_time():
    halved = gymnasium.wrappers.TransformObservation(
        make_task(), lambda observation: observation | {"budget": observation["budget"] / 2}, None
    )
    for task, ending in (halved, "including quit: 3]"), (make_task(0), "Time passes."):
        (env := TurnCountEstimate(task)).reset()
        assert play_commands(env, "wait")[0].endswith(ending)
