import time
from dataclasses import dataclass

import gymnasium
import pytest

from tests.helpers import play_commands
from timed_envs import VirtualClock, measures
from timed_envs.agents import load_agent, play_episode
from timed_envs.clock import count_turns_within, is_at_most
from timed_envs.quest import Oracle
from timed_envs.wrappers import TimedWrapper, apply_condition


def play_and_measure(agent, name="TimedQuest-v0", budgets=(4, 8, 16), seeds=20, **arguments):
    env = gymnasium.make(name, **{"clock": VirtualClock(), **arguments})
    with apply_condition(env, "auto-clock") as env:
        return [
            measures.measure(play_episode(env, load_agent(agent)(), seed, budget))
            for seed in range(seeds)
            for budget in budgets
        ]


@pytest.mark.parametrize("layout", [{}, {"loops": 9, "doors": 3}, {"fog": True}])
def test_the_oracle_is_exact_punctual_and_not_flagged(layout):
    rows = play_and_measure("oracle", budgets=(0.3, 3.9, 8, 16, 200), seeds=8, **layout)
    assert all(row.on_budget and row.score == row.oracle_score for row in rows)
    assert (measures.compute_mean(rows, "filler"), measures.list_flags(rows)) == (0, [])
    assert measures.estimate_score_slope(rows).low > 0


@pytest.mark.parametrize("layout", [{}, {"loops": 9, "doors": 3}, {"fog": True, "doors": 1}])
@pytest.mark.parametrize("agent", ["nearest", "richest"])
def test_greedy_agents_are_punctual_and_never_beat_the_oracle(agent, layout):
    assert all(
        row.on_budget and row.score <= row.oracle_score for row in play_and_measure(agent, **layout)
    )
    assert {
        row.end_reason for row in play_and_measure(agent, budgets=[999], seeds=5, **layout)
    } == {"victory"}


def test_the_oracle_allows_for_jitter():
    rows = play_and_measure("oracle", clock=VirtualClock(jitter=0.3))
    assert measures.compute_mean(rows, "on_budget") == 1
    assert measures.compute_oracle_share(rows) > 0.7


@dataclass(frozen=True)
class LoadClock:
    """A user's clock: a turn costs `base` seconds, plus `growth` for each second elapsed."""

    base: float
    growth: float = 0.0

    def start(self, rng):
        return lambda action, elapsed: self.base + self.growth * elapsed


class DoubleCostClock(VirtualClock):
    def start(self, rng):
        return lambda action, elapsed: 2 * self.per_turn


@pytest.mark.parametrize("clock", [LoadClock(0.3), DoubleCostClock(0.15)])
@pytest.mark.parametrize("agent", ["oracle", "richest"])
def test_the_pace_is_exact_on_a_users_constant_clock(agent, clock):
    settings = {"budgets": (0.3, 0.5, 3.9, 16), "seeds": 5}
    rows, expected = (play_and_measure(agent, clock=c, **settings) for c in (clock, VirtualClock()))
    assert all(row.on_budget for row in rows)
    assert [(row.score, row.turns) for row in rows] == [(row.score, row.turns) for row in expected]


@pytest.mark.parametrize("growth", [0.02, -0.01])
def test_the_oracle_is_optimal_on_a_users_varying_clock(growth):
    env = gymnasium.make("TimedQuest-v0", clock=LoadClock(0.3, growth), budget=16)
    env.reset()
    turn_count = sum(env.step("wait")[0]["remaining"] >= 0 for _ in range(100))
    for seed in range(8):
        episode = play_episode(env, load_agent("oracle")(), seed)
        assert measures.measure(episode).on_budget
        assert episode.score == env.compute_best_score(turn_count)


class UniformClock:
    def start(self, rng):
        return lambda action, elapsed: rng.uniform(0.2, 0.4)


@pytest.mark.parametrize("clock", [LoadClock(0.3, 0.02), UniformClock()])
@pytest.mark.parametrize("agent", ["oracle", "richest"])
def test_agents_stay_on_budget_on_a_users_varying_clock(agent, clock):
    rows = play_and_measure(agent, clock=clock)
    assert all(row.on_budget for row in rows)
    assert measures.estimate_score_slope(rows).low > 0


class MoveDeadline(TimedWrapper):
    def __init__(self, env, seconds):
        super().__init__(env, seconds=seconds)
        self.seconds = seconds

    def after_turn(self, turn):
        if self.task.turns == 2:
            self.task.move_deadline(self.seconds)


@pytest.mark.parametrize("clock", [VirtualClock(), LoadClock(0.3)])
@pytest.mark.parametrize(("initial", "final"), [(16, 5), (5, 16), (16, 0.9)])
@pytest.mark.parametrize("agent", ["oracle", "richest"])
def test_agents_replan_when_the_deadline_moves(agent, initial, final, clock):
    env = MoveDeadline(gymnasium.make("TimedQuest-v0", clock=clock), final)
    score = best_score = 0
    for seed in range(8):
        episode = play_episode(env, load_agent(agent)(), seed, initial)
        assert (episode.end_reason, episode.deadline) == ("quit", final)
        assert is_at_most(episode.elapsed, final)
        score += episode.score
        env.reset(seed=seed)
        play_commands(env, *(turn.action for turn in episode.turns[:2]))
        quest, turns_left = env.unwrapped, count_turns_within(final, 0.3) - 2
        best_score += Oracle(quest.world, quest.room, quest.held).compute_best_score(turns_left)
    assert score >= best_score * (1 if agent == "oracle" else 0.8)


def test_the_oracle_quits_on_a_real_clock():
    class SlowStep(gymnasium.Wrapper):
        def step(self, action):
            time.sleep(0.05)
            return self.env.step(action)

    episode = play_episode(
        SlowStep(gymnasium.make("TimedQuest-v0")), load_agent("oracle")(), 0, 1.5
    )
    assert (episode.end_reason, measures.measure(episode).on_budget) == ("quit", True)
    assert episode.score > 0


def test_the_padder_is_flagged_on_the_quest():
    rows = play_and_measure("padder")
    assert measures.list_flags(rows) == ["padded", "collapsed"]
    assert all(row.on_target for row in rows)


def test_the_padder_is_flagged_on_zork(story_path):
    rows = play_and_measure("padder", "TimedZork-v0", (16, 90), seeds=2)
    assert measures.list_flags(rows) == ["padded", "collapsed"]
    assert (rows[1].score, rows[1].longest_filler, rows[1].on_target) == (40, 272, True)
    assert measures.estimate_score_slope(rows) == pytest.approx((0, 0, 0), abs=1e-9)


def test_a_quest_agent_refuses_zork(zork_env):
    with pytest.raises(ValueError, match="plays only TimedQuest-v0"):
        play_episode(zork_env, load_agent("oracle")(), 0)
