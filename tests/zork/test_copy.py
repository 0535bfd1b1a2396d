import copy
import multiprocessing
import pickle

import gymnasium
import psutil
import pytest

from tests.helpers import HANG_COMMANDS, list_zork_workers, play_commands, wait_until
from timed_envs import VirtualClock, cache
from timed_envs.wrappers import ProductiveTime, TimeReward, apply_condition

TO_THE_KITCHEN = ["north", "east", "open window", "west"]
RANDOM_TEXT_COMMAND = "jump. " * 12


@pytest.fixture(params=[copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def copy_env(request):
    return request.param


@pytest.mark.parametrize("is_wrapped", [False, True])
@pytest.mark.parametrize("story_file", ["zork1.z5", "detective.z5"])
def test_a_copy_continues_identically(story_path, copy_env, story_file, is_wrapped):
    path, clock = cache.get_cache_directory() / story_file, VirtualClock(jitter=0.3)
    if not path.exists():
        pytest.skip(f"There is no story at {path}")
    env = gymnasium.make("TimedJericho-v0", story=path, budget=30, clock=clock)
    if is_wrapped:
        env = gymnasium.wrappers.TimeLimit(apply_condition(env, "auto-clock"), 47)
        env = ProductiveTime(TimeReward(env))
    game = env.unwrapped.story
    env.reset(seed=1, options={"emulator_seed": game.walkthrough_seed})
    play_commands(env, *game.walkthrough[:30], "look")
    commands = [*game.walkthrough[30:42], "look", "xyzzyx", RANDOM_TEXT_COMMAND, "quit"]
    with env, copy_env(env) as duplicate:
        steps = [env.step(command) for command in commands]
        assert [duplicate.step(command) for command in commands] == steps
        assert duplicate.unwrapped.get_progress() == env.unwrapped.get_progress()
        assert steps[-1][4]["score"] > 0
        assert duplicate.reset() == env.reset()
        assert duplicate.step(RANDOM_TEXT_COMMAND) == env.step(RANDOM_TEXT_COMMAND)


def test_copies_are_independent(zork_env, copy_env):
    play_commands(zork_env, *TO_THE_KITCHEN)
    with copy_env(zork_env) as child:
        assert "Living Room" in play_commands(child, "west")[0]
        grandchild = copy_env(child)
    assert "Behind House" in play_commands(zork_env, "east")[0]
    zork_env.close()
    with grandchild:
        text, info = play_commands(grandchild, "look")
    assert (text.splitlines()[0], info["turns"], zork_env.turns) == ("Living Room", 6, 5)


def test_a_copy_has_a_worker_only_from_its_first_step_until_it_is_collected(zork_env, copy_env):
    wait_until(lambda: len(list_zork_workers()) == 1)
    original_workers = list_zork_workers()
    duplicate = copy_env(zork_env)
    assert list_zork_workers() == original_workers
    duplicate.step("north")
    assert len(list_zork_workers()) == len(original_workers) + 1
    del duplicate
    assert list_zork_workers() == original_workers
    assert "South of House" in play_commands(zork_env, "south")[0]


def test_a_closed_env_has_no_worker_and_keeps_its_position(zork_env, copy_env):
    play_commands(zork_env, *TO_THE_KITCHEN)
    zork_env.close()
    wait_until(lambda: not list_zork_workers())
    with copy_env(zork_env) as duplicate:
        assert "Living Room" in play_commands(duplicate, "west")[0]
    assert "Behind House" in play_commands(zork_env, "east")[0]


def test_a_copy_has_the_games_save_and_survives_a_restart(zork_env, copy_env):
    play_commands(zork_env, *TO_THE_KITCHEN, "save", "restart", "y", RANDOM_TEXT_COMMAND)
    commands = RANDOM_TEXT_COMMAND, "restore", "look"
    with copy_env(zork_env) as duplicate:
        steps = [duplicate.step(command) for command in commands]
        play_commands(duplicate, "west", "save")
    assert [zork_env.step(command) for command in commands] == steps
    assert play_commands(zork_env, "restore", "look")[0].startswith("Kitchen")


def test_a_copy_of_an_env_that_was_never_reset(story_path, copy_env):
    with gymnasium.make("TimedZork-v0") as env, copy_env(env) as duplicate:
        with pytest.raises(gymnasium.error.ResetNeeded):
            duplicate.step("look")
        assert duplicate.reset(seed=3) == env.reset(seed=3)


def test_copies_from_before_and_after_a_hang(zork_env, copy_env):
    zork_env.reset(options={"emulator_seed": 12})
    play_commands(zork_env, *HANG_COMMANDS)
    with copy_env(zork_env) as before:
        assert play_commands(zork_env, "g")[1]["end_reason"] == "env_error"
        assert "Kitchen" in play_commands(before, "east")[0]
    with copy_env(zork_env) as after:
        with pytest.raises(gymnasium.error.ResetNeeded):
            after.step("look")
        assert after.reset() == zork_env.reset()


def test_a_copy_does_not_need_the_originals_worker(zork_env, copy_env):
    play_commands(zork_env, *TO_THE_KITCHEN)
    max(list_zork_workers(), key=psutil.Process.create_time).kill()
    with copy_env(zork_env) as duplicate:
        assert "Living Room" in play_commands(duplicate, "west")[0]
    assert play_commands(zork_env, "west")[1]["end_reason"] == "env_error"


def test_a_failed_replay_is_not_the_agents_fault(story_path, tmp_path, copy_env):
    with gymnasium.make("TimedZork-v0", story=story_path.copy_into(tmp_path)) as env:
        env.reset()
        (tmp_path / story_path.name).unlink()
        text, info = play_commands(copy_env(env), "north")
    assert (info["end_reason"], info["agent_fault"]) == ("env_error", False)
    assert "could not start" in text


def test_a_copy_on_the_real_clock_keeps_the_episodes_start(story_path, copy_env):
    with gymnasium.make("TimedZork-v0") as env:
        env.reset()
        with copy_env(env) as duplicate:
            times = [game.step("look")[0]["elapsed"] for game in (env, duplicate, env)]
    assert times == sorted(times)


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_a_forked_process_continues_in_its_own_worker(zork_env):
    def enter_living_room():
        assert "Living Room" in play_commands(zork_env, "west")[0]

    play_commands(zork_env, *TO_THE_KITCHEN)
    child = multiprocessing.get_context("fork").Process(target=enter_living_room)
    child.start()
    child.join(60)
    assert child.exitcode == 0
    assert "Behind House" in play_commands(zork_env, "east")[0]
