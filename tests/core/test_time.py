import pickle
import time
from random import Random
from statistics import fmean

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from timed_envs import Action, Mixture, RealClock, Uniform, VirtualClock
from timed_envs.clock import format_clock_line, parse_clock
from timed_envs.wrappers.testing import ScriptedTask


def collect_timestamps(env, seed, *actions):
    env.reset(seed=seed)
    return [float(env.step(action)[0]["elapsed"]) for action in actions]


def test_real_time_runs_from_reset_and_includes_thinking():
    class SlowResetTask(ScriptedTask):
        def begin(self, options):
            time.sleep(0.05)
            self.begin_time = time.perf_counter()
            return super().begin(options)

    env = SlowResetTask()
    assert env.reset()[0]["elapsed"] == 0
    time.sleep(0.02)
    elapsed = env.step("wait")[0]["elapsed"]
    assert 0.02 <= elapsed <= time.perf_counter() - env.begin_time


def test_virtual_time_is_exact():
    assert collect_timestamps(ScriptedTask(1, VirtualClock(0.1)), 0, *["wait"] * 9)[-1] == 0.9
    assert collect_timestamps(ScriptedTask(1, VirtualClock(0.3)), 0, *["wait"] * 4000)[-1] == 1200


def test_tokens_are_charged():
    env = ScriptedTask(clock=VirtualClock(0.1, per_prompt_token=0.001, per_generated_token=0.02))
    fields = {"command": "wait", "prompt_tokens": 100, "generated_tokens": 5}
    assert collect_timestamps(env, 0, Action(**fields), fields, "wait") == [0.3, 0.6, 0.7]


def test_jitter_is_seeded_unbiased_and_not_shared():
    clock = VirtualClock(1, jitter=0.5)
    env, unpickled_env = (
        ScriptedTask(clock=clock),
        ScriptedTask(clock=pickle.loads(pickle.dumps(clock))),
    )
    turns = ["wait"] * 3000
    assert (
        collect_timestamps(env, 1, *turns)
        == collect_timestamps(unpickled_env, 1, *turns)
        != collect_timestamps(env, 2, *turns)
    )
    assert collect_timestamps(env, 1, *turns)[-1] == pytest.approx(3000, rel=0.03)


@pytest.mark.parametrize(
    "budget_value", [0, -1, float("nan"), float("inf"), "16", True, None, [4, 8]]
)
def test_an_invalid_budget_is_refused_by_name(budget_value):
    for construct in (
        lambda: ScriptedTask(budget_value),
        lambda: ScriptedTask().reset(options={"budget": budget_value}),
        lambda: Mixture([4, budget_value]),
    ):
        with pytest.raises(ValueError, match="budget") as error:
            construct()
        assert repr(budget_value) in str(error.value)


def test_a_reset_option_lasts_one_episode():
    env = ScriptedTask(16)
    assert env.reset(options={"budget": np.array(8.0)})[0]["budget"] == 8
    assert env.reset()[0]["budget"] == 16


def test_distributions_are_seeded():
    env = ScriptedTask(Uniform(0, 16))
    budgets = [float(env.reset(seed=seed)[0]["budget"]) for seed in range(500)]
    assert budgets[7] == env.reset(seed=7)[0]["budget"]
    assert 0 < min(budgets) < max(budgets) <= 16
    assert fmean(budgets) == pytest.approx(8, abs=0.6)
    rng, mixture = Random(0), Mixture([15, Uniform(90, 90)], weights=[3, 1])
    assert fmean(mixture.sample(rng) == 15 for _ in range(2000)) == pytest.approx(0.75, abs=0.03)


@pytest.mark.parametrize(
    ("construct", "message"),
    [
        (lambda: Uniform(5, 4), "low must not be above"),
        (lambda: Mixture([]), "at least one"),
        (lambda: Mixture([1, 2], [1]), "one weight for each"),
        (lambda: VirtualClock(-1), "per_turn"),
        (lambda: ScriptedTask(clock="virtual"), "clock must be"),
        (lambda: parse_clock("virtul:1"), "Did you mean 'virtual'"),
        (lambda: parse_clock("virtual:0.3s"), "per_turn must be a number"),
        (lambda: parse_clock("virtual:fast"), "Unknown clock preset 'fast'"),
    ],
)
def test_invalid_arguments_are_refused_by_name(construct, message):
    with pytest.raises(ValueError, match=message):
        construct()


def test_parse_clock_reads_real_and_virtual_specs():
    assert parse_clock("real") == RealClock()
    assert parse_clock("virtual:0.5, jitter=0.1") == VirtualClock(0.5, jitter=0.1)


@given(st.sampled_from(["virtual:", "real", ""]), st.text("0.1e-,=:jiternaf_ "))
def test_a_clock_spec_parses_or_is_refused(kind, suffix):
    try:
        clock = parse_clock(kind + suffix)
    except ValueError:
        return
    assert isinstance(clock, RealClock | VirtualClock)


def test_the_clock_line_rounds_and_shows_no_negative_zero():
    assert format_clock_line(3.24, 16) == "[Time: 3.2 s elapsed of 16 s, 12.8 s remaining]"
    assert format_clock_line(1.01, 1).endswith(" 0.0 s remaining]")
