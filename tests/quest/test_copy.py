import copy
import pickle

import gymnasium
import pytest

from tests.helpers import play_commands
from timed_envs import VirtualClock
from timed_envs.quest import Oracle
from timed_envs.wrappers import ProductiveTime, TimeReward, apply_condition

pytestmark = pytest.mark.parametrize(
    "copy_env", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))]
)


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_a_copy_continues_identically_and_independently(copy_env, is_wrapped):
    env = gymnasium.make("TimedQuest-v0", clock=VirtualClock(jitter=0.3), fog=True, doors=2)
    if is_wrapped:
        env = ProductiveTime(TimeReward(apply_condition(env, "auto-clock")))
    env.reset(seed=1)
    route = Oracle(env.unwrapped.world).plan(45).commands
    play_commands(env, *route[:15], "look")
    duplicate, discarded = copy_env(env), copy_env(env)
    play_commands(discarded, *route[15:-1], "drop it", "north", "west")
    discarded.close()
    commands = ["forward", "look", *route[15:]]
    steps = [env.step(command) for command in commands]
    assert [duplicate.step(command) for command in commands] == steps
    assert duplicate.unwrapped.get_progress() == env.unwrapped.get_progress()
    assert steps[-1][4]["score"] == env.unwrapped.compute_best_score(45)
    assert duplicate.reset() == env.reset()


def test_a_copy_of_an_env_that_was_never_reset(copy_env):
    env = gymnasium.make("TimedQuest-v0")
    assert copy_env(env).reset(seed=3) == env.reset(seed=3)
