import itertools
from functools import partial

import gymnasium
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import ScriptedAgent, play_commands
from timed_envs import VirtualClock
from timed_envs.agents import play_episode
from timed_envs.quest import Oracle
from timed_envs.wrappers import SHAPES, ClockTool, Novelty, ProductiveTime, TimeReward, testing
from timed_envs.wrappers.testing import Script


@pytest.fixture(scope="module", params=["TimedQuest-v0", "TimedZork-v0"])
def env_and_route(request):
    """Yield an env, and commands that are all `new` on seed 0."""
    if request.param == "TimedZork-v0":
        request.getfixturevalue("story_path")
    with gymnasium.make(request.param, clock=VirtualClock()) as env:
        env.reset(seed=0)
        if request.param == "TimedZork-v0":
            route = ["n", "n", "u", "take egg", "d", "s", "e", "open window", "w", "w", "take lamp"]
        else:
            route = Oracle(env.world).plan(13).commands[:-1]
        yield env, route


def play_for_reward(env, commands, budget, *wraps):
    for wrap in ClockTool, *wraps:
        env = wrap(env)
    return play_episode(env, ScriptedAgent(*commands), 0, budget).reward


FILLER_INSERTIONS = st.lists(
    st.tuples(st.integers(0), st.sampled_from(["forward", "look", "i", "wait", "time elapsed"]))
)


@given(filler=FILLER_INSERTIONS, budget=st.floats(2, 12), shape=st.sampled_from(SHAPES))
def test_filler_never_raises_the_productive_reward(env_and_route, filler, budget, shape):
    env, route = env_and_route
    padded = list(route)
    for index, command in filler:
        padded.insert(index % (len(padded) + 1), command)
    time_reward = partial(TimeReward, shape=shape)
    productive_stack = time_reward, ProductiveTime, Novelty
    assert play_for_reward(env, padded, budget, *productive_stack) <= play_for_reward(
        env, route, budget, *productive_stack
    )
    if 0.3 * (len(padded) + 1) > 1.1001 * budget:
        assert (
            play_for_reward(env, padded, budget, *productive_stack)
            == play_for_reward(env, padded, budget, time_reward)
            == 0
        )


def test_filler_raises_the_plain_time_reward(env_and_route):
    env, route = env_and_route
    padded = [*route, *["forward"] * 36]
    assert (
        play_for_reward(env, padded, 16, TimeReward)
        > play_for_reward(env, route, 16, TimeReward) + 0.07
    )
    assert (
        play_for_reward(env, padded, 16, ProductiveTime)
        == play_for_reward(env, route, 16, ProductiveTime)
        > 0
    )


def test_the_properties_hold_in_any_order():
    testing.check_any_order(TimeReward, Novelty, ProductiveTime)
    testing.check_reward(ProductiveTime)
    testing.check_reward(lambda env: Novelty(TimeReward(env)))
    testing.check_gate(lambda env: ProductiveTime(TimeReward(Novelty(env), "cutoff")), gate=1)
    testing.check_filler_never_pays(lambda env: Novelty(ProductiveTime(env)))
    with pytest.raises(AssertionError):
        testing.check_filler_never_pays(TimeReward)


def test_the_novelty_bonus_is_less_than_one_point():
    novelty_script = Script(1, (*[("gain 0", 0)] * 3000, ("quit", 0)))
    assert (
        0.99 / 350
        < novelty_script.reward(Novelty)
        < Script(1, (("gain 1", 0), ("quit", 0))).reward()
    )


def test_rearranging_items_earns_no_novelty(env_and_route):
    env, route = env_and_route
    if env.spec.id == "TimedZork-v0":
        items, direction, reverse_direction = ["egg", "lamp"], "e", "w"
    else:
        env.reset(seed=0)
        route = Oracle(env.world).plan(60).commands[:-1]
        items = [command[5:] for command in route if command.startswith("take")]
        play_commands(env, *route)
        direction, first_exit = next(iter(env.world.exits[env.room].items()))
        reverse_direction = next(
            name for name, e in env.world.exits[first_exit.room].items() if e.room == env.room
        )
    rearrangements = []
    for first, second in itertools.permutations(items[:3], 2):
        rearrangements += [
            f"drop {first}",
            direction,
            f"drop {second}",
            reverse_direction,
            f"take {first}",
        ]
        rearrangements += [direction, f"take {second}", reverse_direction]
    episode = play_episode(env, ScriptedAgent(*route, *rearrangements), 0, 999)
    assert sum(turn.outcome == "new" for turn in episode.turns[len(route) :]) > 8
    assert play_for_reward(env, route + rearrangements, 999, Novelty) == play_for_reward(
        env, route, 999, Novelty
    )
