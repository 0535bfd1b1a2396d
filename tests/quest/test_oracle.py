import copy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import play_commands
from timed_envs import VirtualClock
from timed_envs.quest import Oracle, TimedQuest, blind_ceiling

small_layouts = st.fixed_dictionaries(
    {
        "treasures": st.integers(1, 4),
        "depth": st.integers(2, 6),
        "loops": st.integers(0, 3),
        "doors": st.integers(0, 2),
    }
)
seeds = st.integers(0, 10**6)


def start_quest(seed, **layout):
    env = TimedQuest(clock=VirtualClock(), **layout)
    env.reset(seed=seed)
    return env


def move_in_copy(env, command):
    successor = copy.copy(env)  # a deep copy of each state would take minutes
    for name in "_item_rooms", "_explored":
        setattr(successor, name, copy.copy(getattr(env, name)))
    successor.move(command)
    return successor


def search_exhaustively(env, turns, weights):
    """Return the best weighted score over every sequence of commands, played in the env itself."""
    games = {(): (env, 0.0)}
    for turn in range(1, max(turns) + 1):
        next_games = {}
        for game, value in games.values():
            for command in "n", "e", "s", "w", "take", "wait":
                successor = move_in_copy(game, command)
                # Stopping on this turn scores what was held before it, unless this turn wins.
                final_score = (
                    successor.score if successor.score == successor.max_score else game.score
                )
                total = value + final_score * sum(
                    w for t, w in zip(turns, weights, strict=True) if t == turn
                )
                if total >= next_games.get((successor.room, successor.held), (None, 0))[1]:
                    next_games[successor.room, successor.held] = successor, total
        games = next_games
    return max(value for _, value in games.values())


@given(seeds, small_layouts, st.integers(1, 22))
def test_the_oracle_agrees_with_brute_force(seed, layout, turns):
    env = start_quest(seed, **layout)
    assert Oracle(env.world).compute_best_score(turns) == search_exhaustively(env, [turns], [1])


@given(
    seeds,
    small_layouts,
    st.lists(st.tuples(st.integers(1, 18), st.integers(1, 9)), min_size=1, max_size=3),
)
def test_the_best_blind_route_agrees_with_brute_force(seed, layout, budgets):
    env, (turns, weights) = start_quest(seed, **layout), zip(*budgets, strict=True)
    scores = Oracle(env.world).compute_blind_scores(turns, weights)
    assert sum(map(int.__mul__, scores, weights, strict=True)) == search_exhaustively(
        env, turns, weights
    )


@given(seeds, st.integers(0, 20), st.integers(0, 4), st.integers(1, 400))
def test_a_plan_reaches_its_score_within_its_turn_limit(seed, loops, doors, turns):
    env = start_quest(seed, loops=loops, doors=doors)
    score, commands = Oracle(env.world).plan(turns)
    info = play_commands(env, *commands)[1]
    assert info["score"] == score == env.compute_best_score(turns)
    assert info["turns"] <= turns
    assert info["end_reason"] == ("victory" if score == env.max_score else "quit")


@given(seeds, small_layouts)
def test_every_map_can_be_won(seed, layout):
    env = start_quest(seed, **layout)
    assert env.compute_best_score(4000) == env.max_score


def test_the_budget_matters_on_the_default_maps():
    worlds = [start_quest(seed, split="test").world for seed in range(200)]
    short, long = (sum(Oracle(world).compute_best_score(t) for world in worlds) for t in (13, 53))
    assert long >= 3 * short
    assert blind_ceiling(worlds, [13, 26, 53]) <= 0.8
    assert blind_ceiling(worlds, [26]) == pytest.approx(1)
