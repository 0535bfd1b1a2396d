import math
from functools import partial

import gymnasium
import pytest
from gymnasium.wrappers import TimeLimit

from timed_envs import VirtualClock
from timed_envs.wrappers import SHAPES, AutoClock, Cutoff, StateBudget, TimeReward, testing
from timed_envs.wrappers.testing import TICKS, Script


@pytest.mark.parametrize("shape", [*SHAPES, lambda ratio: min(ratio, 1) ** 2])
def test_every_shape_passes_check_reward(shape):
    testing.check_reward(partial(TimeReward, shape=shape), gate=1 if shape == "cutoff" else 1.1)


def test_the_step_shape_has_its_plateau_and_deciles():
    testing.check_plateau(TimeReward)
    testing.check_deciles(TimeReward)


@pytest.mark.parametrize(
    ("shape", "ratio", "points", "expected"),
    [
        ("cutoff", 1, 35, 0.1),
        ("cutoff", 1.0001, 35, 0),
        ("linear", 0.25, 35, 0.125),
        ("linear", 1.1, 35, 0.19),
        ("gaussian", 0.9, 35, 0.1 + 0.1 * math.exp(-0.5)),
        ("step", 0.0999, 35, 0.1),
        ("step", 0.3, 35, 0.1 + 0.1 / 3),
        ("step", 1.1, 35, 0.2),
        ("step", 1.1001, 35, 0),
        ("step", 1, -10, 0.1),
    ],
)
def test_the_whole_reward_is_paid_on_the_last_step(shape, ratio, points, expected):
    script = Script(0.7, ((f"gain {points}", 0), ("quit", round(ratio * TICKS))))
    rewards = [reward for reward, _ in script.play(partial(TimeReward, shape=shape))]
    assert rewards == [0, pytest.approx(expected)]


class UnroundedDeciles(TimeReward):
    def compute_bonus(self, ratio):
        return min(math.floor(10 * ratio), 9) / 9


class InsertsExtraStep(gymnasium.Wrapper):
    def step(self, action):
        step = self.env.step("wait")
        return step if "end_reason" in step[4] else self.env.step(action)


@pytest.mark.parametrize(
    ("check", "broken"),
    [
        (testing.check_gate, partial(TimeReward, gate=1.101)),
        (testing.check_more_score_never_pays_less, partial(TimeReward, gate=1.099)),
        (testing.check_plateau, partial(TimeReward, shape="linear")),
        (testing.check_deciles, UnroundedDeciles),
        (testing.check_clock_checks_make_no_move, InsertsExtraStep),
    ],
)
def test_the_checks_catch_broken_wrappers(check, broken):
    with pytest.raises(AssertionError):
        check(broken)


def test_a_zork_episode_is_paid_on_the_last_step(story_path):
    env = gymnasium.make("TimedZork-v0", budget=1600)
    with TimeReward(Cutoff(AutoClock(StateBudget(env))), shape="step") as env:
        env.reset(seed=0, options={"budget": 800})
        assert env.step("n. e. open window. w")[1] == 0
        assert env.step("quit")[1] == 10 / 350


def test_a_time_limit_pays_the_same_inside_and_outside():
    def play_to_the_limit(wrap):
        env = wrap(gymnasium.make("TimedQuest-v0", budget=4, clock=VirtualClock()))
        env.reset(seed=0)
        *_, (_, reward, _, truncated, info) = (env.step("look") for _ in range(10))
        return reward, truncated, info["end_reason"]

    outside = play_to_the_limit(lambda env: TimeLimit(TimeReward(env), 10))
    inside = play_to_the_limit(lambda env: TimeReward(TimeLimit(env, 10)))
    assert outside == inside == (pytest.approx(0.1 * 7 / 9), True, "max_turns")
