"""Properties of the MLE-Bench wrappers, on a task whose commands take the time that they name."""

import functools
from unittest import mock

import gymnasium
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from timed_envs import Action, CommandTask, Reply, VirtualClock, commands
from timed_envs.measures import compute_improvement
from timed_envs.records import Attempt, Grade
from timed_envs.wrappers import (
    AutoClock,
    ClampTimeout,
    Cutoff,
    GenerationTime,
    Heartbeat,
    Improvement,
    ProductiveTime,
    RefuseOverrun,
    SubmissionReward,
    TimeReward,
)


class FakeSleepTask(CommandTask):
    grader = None
    instant_commands = ("validate",)

    def __init__(self, budget=10, per_turn=0.5):
        super().__init__(budget, VirtualClock(per_turn))
        self.fake_time = 0.0

    def begin(self, options):
        self.played_commands, self.grade_info = [], {}
        return Reply("Ready.")

    def step(self, action):
        with mock.patch.object(commands, "time", mock.Mock(perf_counter=lambda: self.fake_time)):
            return super().step(action)

    def play(self, command):
        self.played_commands.append(command)
        self.fake_time += 0 if command == "validate" else min(float(command), self.limit)
        return Reply("Done.")

    def finish(self):
        self.score = 50
        self.grade_info = {
            "grade": build_valid_grade(0.5),
            "attempts": [build_attempt(0.25), build_attempt(0.5)],
        }

    def get_task_info(self):
        return super().get_task_info() | self.grade_info


def build_valid_grade(quality):
    return Grade(valid=True, metric=0, percentile=100 * quality, quality=quality)


def build_attempt(quality):
    return Attempt(elapsed=1, metric=0, percentile=100 * quality, quality=quality, distinct=True)


def iter_steps(env, actions):
    env.reset(seed=0)
    for action in [*actions, "quit"]:
        observation, reward, terminated, _, info = env.step(action)
        yield action, observation, reward, info
        if terminated:
            return


DURATIONS = st.floats(0.01, 30)
SCRIPTS = st.lists(
    st.tuples(DURATIONS.map(str), st.none() | DURATIONS).map(lambda pair: Action(*pair)), max_size=8
)
RESERVES = st.none() | st.floats(0, 3)
FRACTIONS = st.floats(0, 1)
BUDGETS = st.floats(0.1, 1e5)
LATE_RATIOS = st.floats(1.000001, 1e6)


@given(SCRIPTS, RESERVES)
def test_a_clamped_command_never_runs_past_the_deadline(script, reserve):
    env = ClampTimeout(FakeSleepTask(), reserve)
    for action, observation, _, info in iter_steps(env, script):
        if info["outcome"] not in ("refused", "quit"):
            assert observation["elapsed"] <= env.deadline
            was_lowered = env.task.limit < (action.timeout or 2.5)
            assert ("Time limit lowered" in observation["text"]) == was_lowered


@given(SCRIPTS, RESERVES)
def test_a_refused_command_never_runs_and_any_other_ends_in_time(script, reserve):
    env, allowed = RefuseOverrun(FakeSleepTask(), reserve), []
    for action, observation, _, info in iter_steps(env, script):
        if info["outcome"] == "refused":
            assert observation["elapsed"] + (action.timeout or 2.5) > env.deadline
            assert "would pass the deadline" in observation["text"]
        elif action != "quit":
            assert observation["elapsed"] <= env.deadline + 1e-6
            allowed.append(action.command)
    assert env.task.played_commands == allowed


@pytest.mark.parametrize("enforcer", [ClampTimeout, RefuseOverrun])
def test_quit_and_validate_are_instant_commands(enforcer):
    env = enforcer(FakeSleepTask(budget=1, per_turn=5))
    outcomes = [info["outcome"] for *_, info in iter_steps(env, ["1", "validate"])]
    assert outcomes == ["refused", "unchanged", "quit"]


@given(SCRIPTS, st.sampled_from([ClampTimeout, RefuseOverrun, AutoClock]), st.data())
def test_wrapper_order_changes_neither_the_end_nor_the_grade_nor_the_reward(script, enforcer, data):
    stack = [enforcer, Cutoff, Heartbeat, GenerationTime, SubmissionReward, Improvement]
    results = []
    for order in stack, data.draw(st.permutations(stack)):
        env = functools.reduce(lambda env, wrap: wrap(env), order, FakeSleepTask(budget=4))
        *_, (_, observation, reward, info) = iter_steps(env, script)
        assert info["score"] == 50
        assert observation["elapsed"] <= 8.5 + 1e-6  # a generation is never interrupted
        results.append((info["end_reason"], float(observation["elapsed"]), reward))
    assert results[0] == results[1]


def test_the_default_timeout_is_120_s_or_a_quarter_of_the_budget():
    for budget, limit in (900, 120), (60, 15):
        _, observation, *_ = next(iter_steps(FakeSleepTask(budget, per_turn=0), ["1000"]))
        assert observation["elapsed"] == limit


def test_generation_time_excludes_the_command_time():
    _, observation, *_ = list(iter_steps(GenerationTime(FakeSleepTask()), ["2", "2"]))[1]
    assert observation["text"] == "Done.\n[Your reply took 0.5 s to write]"


compute_reward = SubmissionReward(FakeSleepTask()).compute_reward


@given(FRACTIONS, FRACTIONS, FRACTIONS, LATE_RATIOS, BUDGETS)
def test_any_on_time_submission_is_paid_more_than_any_late_one(
    quality, late_quality, ratio, late_ratio, budget
):
    assert compute_reward(build_valid_grade(quality), ratio * budget, budget) > compute_reward(
        build_valid_grade(late_quality), late_ratio * budget, budget
    )


@given(FRACTIONS, LATE_RATIOS, LATE_RATIOS, BUDGETS)
def test_the_reward_strictly_decreases_with_lateness(quality, ratio, later_ratio, budget):
    assume(later_ratio > ratio * 1.000001)
    assert compute_reward(
        build_valid_grade(quality), later_ratio * budget, budget
    ) < compute_reward(build_valid_grade(quality), ratio * budget, budget)


@given(FRACTIONS, FRACTIONS | LATE_RATIOS, FRACTIONS | LATE_RATIOS, BUDGETS)
def test_a_valid_submission_is_paid_more_than_an_invalid_one(quality, ratio, other_ratio, budget):
    assert compute_reward(build_valid_grade(quality), ratio * budget, budget) > compute_reward(
        Grade(valid=False), other_ratio * budget, budget
    )


def test_the_main_variant_follows_its_formula():
    compute_main_reward = SubmissionReward(FakeSleepTask(), "main").compute_reward
    assert compute_main_reward(build_valid_grade(0.5), 10, 10) == 1
    assert compute_main_reward(build_valid_grade(0.5), 110, 10) == pytest.approx(0.4 * 0.5 - 0.1)
    assert compute_main_reward(Grade(valid=False), 5, 10) == -0.5


@given(st.lists(FRACTIONS, min_size=1), st.data())
def test_only_a_better_submission_is_an_improvement(qualities, data):
    def compute_gain(history):
        return compute_improvement(
            [build_attempt(quality) for quality in history], build_valid_grade(history[-1])
        )

    last = qualities[-1]
    assert compute_gain([*qualities, last, last]) == compute_gain(qualities) <= last
    assert compute_gain([last] * 3) == compute_gain([0, last]) == 0
    assume(0 < last < 1)
    better = data.draw(st.floats(last, 1, exclude_min=True))
    assert compute_gain([last, better]) > 0
    assert compute_gain([*qualities, better]) >= compute_gain(qualities)


@pytest.mark.parametrize(
    "pair",
    [
        (ClampTimeout, RefuseOverrun),
        (TimeReward, SubmissionReward),
        (ProductiveTime, SubmissionReward),
    ],
)
def test_incompatible_wrappers_are_refused_in_either_order(pair):
    for inner, outer in pair, reversed(pair):
        with pytest.raises(ValueError, match=inner.__name__):
            outer(inner(FakeSleepTask()))


@pytest.mark.parametrize("wrapper", [ClampTimeout, Heartbeat, SubmissionReward])
def test_command_wrappers_refuse_a_task_without_timed_commands(wrapper):
    with pytest.raises(ValueError, match="has not"):
        wrapper(gymnasium.make("TimedQuest-v0"))
