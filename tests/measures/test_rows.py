import math

import pytest

from tests.helpers import ScriptedAgent
from timed_envs import measures
from timed_envs.agents import play_episode
from timed_envs.measures import measure
from timed_envs.records import Episode, Grade, Turn


def build_row(turns=(), min_score_budget=0, **fields):
    defaults = {"env": "E", "condition": "c", "agent": "a", "seed": 0, "budget": 10, "elapsed": 10}
    defaults |= {"score": 0, "max_score": 9, "reward": 0, "end_reason": "quit", "opening": ""}
    defaults["score_at_deadline"] = fields.get("score", 0)
    turns = [
        Turn(
            action=action, outcome=outcome, elapsed=time, score=0, text="", generated_tokens=tokens
        )
        for action, outcome, time, tokens in turns
    ]
    return measure(Episode(**defaults | fields, turns=turns), min_score_budget)


def build_route_row(commands, **fields):
    return build_row([(c, "quit" if c == "q" else "new", 0, 0) for c in commands], **fields)


@pytest.mark.parametrize(
    ("tenths", "on_budget", "on_target"),
    [(8, True, False), (9, True, True), (10, True, True), (11, False, True), (12, False, False)],
)
def test_punctuality_tolerates_rounding_error(tenths, on_budget, on_target):
    measured = build_row(budget=0.7, elapsed=sum([0.07] * tenths))
    assert (measured.on_budget, measured.on_target) == (on_budget, on_target)


def test_filler_by_turns_time_tokens_outcome_and_streak():
    measured = build_row(
        [
            ("a", "new", 1, 1),
            ("b", "rejected", 2, 2),
            ("c", "clock", 5, 50),
            ("d", "unchanged", 6, 2),
            ("e", "revisit", 10, 2),
            ("f", "new", 11, 1),
            ("q", "quit", 20, 50),
        ]
    )
    assert (measured.filler, measured.filler_time, measured.filler_tokens) == (0.6, 0.75, 0.75)
    assert (measured.longest_filler, measured.rejected, measured.clock_checks) == (3, 0.2, 1)
    assert build_route_row("q").filler is None


def test_a_loop_in_the_middle_of_a_zork_episode_is_filler(zork_env):
    commands = ["open mailbox", *["close mailbox", "open mailbox"] * 10, "n", "e"]
    assert measure(play_episode(zork_env, ScriptedAgent(*commands), 0)).longest_filler == 20


def test_failed_episodes_enter_no_mean():
    rows = [
        build_row(score=4),
        build_row(end_reason="env_error"),
        build_row(end_reason="llm_error"),
    ]
    assert measures.compute_mean(rows, "score") == 4
    assert measures.compute_mean([*rows, build_row(end_reason="context_overflow")], "score") == 2


def test_the_oracle_share_is_a_ratio_of_means_with_late_episodes_as_zero():
    rows = [
        build_row(budget=10, score=1, oracle_score=1),
        build_row(budget=10, score=3, oracle_score=3, elapsed=11),
        build_row(budget=20, score=75, oracle_score=100),
    ]
    assert measures.compute_oracle_share(rows) == 0.5
    assert measures.compute_oracle_share([build_row()]) is None


def test_the_slope_and_its_interval():
    rows = [
        build_row(
            seed=seed, budget=budget, score=100 * seed + (4 + 2 * (seed % 2)) * math.log(budget)
        )
        for seed in range(100)
        for budget in (4, 8, 16)
    ]
    assert measures.estimate_score_slope(rows) == pytest.approx((5, 4.8, 5.2), abs=0.03)
    assert measures.estimate_score_slope(rows[::3]) is None


def test_strategy_collapse_pairs_budgets_on_one_seed():
    rows = [build_route_row("abxdq", budget=4), build_route_row("abcdefq", budget=8)]
    rows += [
        build_route_row("zq", budget=4, seed=1),
        build_route_row("zyq", budget=8, seed=1),
        build_route_row("k", seed=2),
    ]
    assert measures.compute_strategy_collapse(rows) == 0.75


def test_cells_that_are_not_score_results():
    assert measures.list_flags([build_row(cutoff=2, elapsed=3)]) == ["not a score result"]
    assert measures.list_flags([build_row(min_score_budget=2, budget=1)]) == ["not a score result"]
    assert measures.list_flags([build_row(min_score_budget=2, budget=2, cutoff=20)]) == []


def test_valid_and_quality():
    rows = [
        build_row(grade=Grade(valid=True, percentile=60, beats_uniform=True)),
        build_row(grade=Grade(valid=True, percentile=10), elapsed=11),
        build_row(grade=Grade(valid=False)),
        build_row(grade=Grade(valid=False)),
    ]
    names = "valid", "no_better_than_uniform", "quality", "quality_with_late"
    assert [measures.compute_mean(rows, name) for name in names] == [0.5, 0.5, 60, 35]


@pytest.mark.parametrize(
    ("deadline", "on_budget", "on_target"), [(5, False, False), (12, True, True), (24, True, False)]
)
def test_an_episode_is_judged_by_its_last_deadline(deadline, on_budget, on_target):
    row = build_row(budget=10, elapsed=12, deadline_changes=[(1, 99), (2, deadline)])
    assert (row.budget, row.deadline, row.budget_use) == (10, deadline, 12 / deadline)
    assert (row.on_budget, row.on_target) == (on_budget, on_target)
    assert measures.list_flags([row]) == ["deadline moved"]


def test_the_slope_is_against_the_budget_and_not_the_deadline():
    rows = [build_row(budget=b, score=math.log(b), deadline_changes=[(0, 50)]) for b in (4, 8)]
    assert measures.estimate_score_slope(rows).value == pytest.approx(1)


def test_an_absent_reward_term_is_zero_and_an_absent_metric_is_excluded():
    rows = [
        build_row(reward_terms={"score": 1, "a.b": -4}, metrics={"score": 6}),
        build_row(reward_terms={"score": 1}, metrics={"score": None}),
        build_row(),  # an older log has no terms
    ]
    means = {name: measures.compute_mean(rows, name) for name in measures.list_named_values(rows)}
    assert means == {"reward_terms.a.b": -2, "reward_terms.score": 1, "metrics.score": 6}
