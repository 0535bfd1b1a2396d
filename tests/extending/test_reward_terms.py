import itertools
import math
from functools import partial

import gymnasium
import pytest

from examples.plugins.token_cost import TokenCost
from tests.helpers import ScriptedAgent
from timed_envs import Action, VirtualClock
from timed_envs.agents import play_episode
from timed_envs.wrappers import Novelty, ProductiveTime, RewardTerm, RewardWrapper, TimeReward
from timed_envs.wrappers.conditions import apply_wrappers
from timed_envs.wrappers.testing import PROPERTIES, ScriptedTask, check_reward


class FixedTerm(RewardWrapper):
    def __init__(self, env, name="bonus", term=RewardTerm(0.5), gate=None, credit=None):  # noqa: B008
        super().__init__(env)
        self.name, self.term, self.gate, self.credit = name, term, gate, credit

    def get_reward_terms(self, episode):
        return {self.name: self.term}

    def get_gate(self, episode):
        return self.gate

    def get_credited_time(self, episode):
        return self.credit


class GatedCost(TokenCost):
    def get_reward_terms(self, episode):
        return {k: RewardTerm(v.value) for k, v in super().get_reward_terms(episode).items()}


class ScorePenalty(RewardWrapper):
    def get_reward_terms(self, episode):
        return {"penalty": RewardTerm(-2 * episode.score / episode.max_score, gated=False)}


class Doubled(gymnasium.RewardWrapper):
    def reward(self, reward):
        return 2 * reward


class StepCost(gymnasium.RewardWrapper):
    def reward(self, reward):
        return reward - 0.01


def play_stack(wraps, budget, *commands):
    env = apply_wrappers(ScriptedTask(budget, VirtualClock(1)), wraps)
    return play_episode(env, ScriptedAgent(Action("gain 35", generated_tokens=500), *commands), 0)


@pytest.mark.parametrize("wraps", list(itertools.permutations([TimeReward, TokenCost, FixedTerm])))
def test_terms_combine_in_any_order_and_lateness_does_not_cancel_a_cost(wraps):
    on_time, late = play_stack(wraps, 2), play_stack(wraps, 1)
    assert on_time.reward_terms == {
        "score": 0.1,
        "time_bonus": 0.1,
        "token_cost": -0.5,
        "bonus": 0.5,
    }
    assert late.reward_terms == {"score": 0, "time_bonus": 0, "token_cost": -0.5, "bonus": 0}
    assert (on_time.reward, late.reward) == (pytest.approx(0.2), -0.5)


@pytest.mark.parametrize("step", [1, -1])
def test_the_lowest_gate_and_credited_time_hold(step):
    limits = [partial(FixedTerm, name=str(x), gate=x / 2, credit=x) for x in (1, 3)]
    wraps = [*limits[::step], partial(TimeReward, shape="linear")]
    assert play_stack(wraps, 4).reward_terms["time_bonus"] == pytest.approx(0.025)
    assert play_stack(wraps, 3).reward == 0


def test_an_agent_that_fails_pays_its_costs_and_gains_nothing():
    ungated = partial(FixedTerm, term=RewardTerm(9, gated=False))
    assert play_stack([TimeReward, TokenCost, ungated], 9, RuntimeError()).reward == -0.5


def test_a_cost_alone_is_added_to_the_tasks_own_reward():
    assert play_stack([TokenCost], 1, "gain -70").reward_terms == {
        "score": -0.1,
        "token_cost": -0.5,
    }


@pytest.mark.parametrize("wraps", list(itertools.permutations([TimeReward, Novelty, StepCost])))
def test_a_plain_reward_wrapper_works_anywhere(wraps):
    episode, without = play_stack(wraps, 2), play_stack([TimeReward, Novelty], 2)
    assert episode.reward == pytest.approx(without.reward - 0.02)
    assert episode.reward_terms == without.reward_terms | {"other": pytest.approx(-0.02)}


@pytest.mark.parametrize(
    ("wraps", "message"),
    [
        ([FixedTerm, FixedTerm], "'bonus' of FixedTerm has the name of another"),
        ([partial(FixedTerm, term=0.5)], "must be a RewardTerm"),
        ([partial(FixedTerm, term=RewardTerm(math.nan))], "finite"),
    ],
)
def test_a_bad_term_is_named(wraps, message):
    with pytest.raises(ValueError, match=message):
        play_stack(wraps, 2)


def test_a_reward_with_a_cost_and_several_terms_passes_the_checks():
    check_reward([TimeReward, ProductiveTime, FixedTerm, TokenCost], properties=PROPERTIES)


@pytest.mark.parametrize(
    ("wraps", "broken", "message"),
    [
        ([TimeReward, GatedCost], "gating", "lateness raised"),
        ([TimeReward, partial(FixedTerm, term=RewardTerm(1, False))], "gating", "past the gate"),
        ([TimeReward, Doubled, StepCost], "order", "order of the wrappers"),
        ([TimeReward, ScorePenalty], "monotone", "more points"),
        ([TimeReward], "filler", "filler took"),
    ],
)
def test_the_checks_catch_a_broken_property(wraps, broken, message):
    with pytest.raises(AssertionError, match=message):
        check_reward(wraps, properties=[broken])


def test_a_misspelt_property_is_named():
    with pytest.raises(ValueError, match="Did you mean 'monotone'"):
        check_reward(TimeReward, properties=["monotonic"])
