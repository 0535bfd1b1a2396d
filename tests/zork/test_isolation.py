import os
import signal

import gymnasium
import psutil
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.helpers import (
    HANG_COMMANDS,
    has_exited,
    play_commands,
    play_outcomes,
    start_python,
    wait_until,
)
from timed_envs.zork import idle_workers

TO_THE_KITCHEN = ["north", "east", "open window", "west"]


def find_worker(env):
    return psutil.Process(env.unwrapped.emulator._worker._process.pid)


@pytest.mark.parametrize(
    "command",
    ["look\0 around", "\\h", "\\help", "\\", "go \\U north", "go \\R north", "\\X", "\x0e\x12\x1b"],
)
def test_controls_and_backslashes_are_plain_text(zork_env, command):
    assert "North of House" in play_commands(zork_env, command, "north")[0]


def test_a_backslash_reaches_the_game(zork_env):
    assert 'the word "\\u"' in play_commands(zork_env, "go \\U north")[0]


@pytest.mark.parametrize("command", ["a" + "é" * 104, "北", "\ud800", "\\" * 150, "n" + " " * 190])
def test_unreadable_input_is_rejected(zork_env, command):
    info = play_commands(zork_env, command)[1]
    assert (info["outcome"], info["moves"]) == ("rejected", 0)


def test_typographic_spaces_and_quotes_are_read(zork_env):
    assert play_outcomes(zork_env, "open\u00a0mailbox", "say \u201chello\u201d") == [
        "new",
        "unchanged",
    ]


def test_the_longest_command_does_not_corrupt_the_game(zork_env):
    zork_env.reset(options={"emulator_seed": 12})
    assert play_outcomes(zork_env, "x" * 190, "zz " * 63) == ["rejected"] * 2
    assert play_commands(zork_env, *zork_env.story.walkthrough)[1]["score"] == 350


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r", "\u2028"])
def test_lines_are_a_chain_and_nothing_is_left_queued(zork_env, newline):
    assert "Behind House" in play_commands(zork_env, f"north{newline}east{newline}")[0]
    assert play_commands(zork_env, "inventory")[0].startswith("You are empty-handed.")


def test_a_save_belongs_to_its_episode(zork_env):
    play_commands(zork_env, *TO_THE_KITCHEN, "save", "east")
    assert play_outcomes(zork_env, "restore") == ["revisit"]
    assert "Kitchen" in play_commands(zork_env, "look")[0]
    with gymnasium.make("TimedZork-v0") as other:
        for env in other, zork_env:
            env.reset()
            text, info = play_commands(env, "restore")
            assert (text.splitlines()[0], info["score"]) == ("Failed.", 0)


def test_no_file_is_written(story_path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with gymnasium.make("TimedZork-v0") as env:
        env.reset()
        directories = tmp_path, story_path.parent, find_worker(env).cwd()
        before = [os.listdir(directory) for directory in directories]
        play_commands(
            env, "script", "look. " * 11 + "script", "save", "go \\R north", "#record", "#command"
        )
        assert "North of House" in play_commands(env, "north")[0]
        assert find_worker(env).open_files() == []
    assert [os.listdir(directory) for directory in directories] == before


@pytest.mark.parametrize("command", ["quit", "q", "QUIT", "quit.", " Q\n", "quit. north"])
def test_quit_ends_without_a_move(zork_env, command):
    info = play_commands(zork_env, command)[1]
    assert (info["end_reason"], info["outcome"], info["moves"]) == ("quit", "quit", 0)


@pytest.mark.parametrize("separator", [". ", ".", ", ", " then ", " and then ", "\n"])
def test_quit_in_a_chain_comes_after_the_moves_before_it(zork_env, separator):
    info = play_commands(zork_env, f"n. e. open window. w{separator}quit. e")[1]
    assert (info["end_reason"], info["score"], info["moves"]) == ("quit", 10, 4)


def test_a_quit_that_only_the_game_understands_ends_it_too(zork_env):
    assert play_commands(zork_env, "quit quit", "the quit", "y")[1]["end_reason"] == "quit"


@pytest.mark.parametrize("command", ['say "stop. quit"', "quitter", "examine quartz"])
def test_not_every_q_is_a_quit(zork_env, command):
    assert "end_reason" not in play_commands(zork_env, command)[1]


def test_a_restart_keeps_the_time_and_reverses_the_reward(zork_env):
    steps = [zork_env.step(command) for command in [*TO_THE_KITCHEN, "restart", "y"]]
    observation, _, _, _, info = steps[-1]
    assert (observation["elapsed"], info["score"], info["outcome"]) == (1.8, 0, "revisit")
    assert [step[1] * 350 for step in steps] == [0, 0, 0, 10, 0, -10]


def test_a_hang_ends_only_its_own_episode(zork_env):
    with gymnasium.make("TimedZork-v0") as env:
        env.reset(options={"emulator_seed": 12})
        before = [env.step(command) for command in HANG_COMMANDS][-1][0]["elapsed"]
        observation, _, _, truncated, info = env.step("g")
        assert (truncated, info["end_reason"], info["score"]) == (True, "env_error", 15)
        assert observation["elapsed"] - before < 2
        env.reset()
        assert play_outcomes(env, "north") == play_outcomes(zork_env, "north") == ["new"]


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGSTOP])
def test_a_killed_or_stopped_worker_ends_the_episode(zork_env, signal_number):
    play_commands(zork_env, *TO_THE_KITCHEN)
    worker = find_worker(zork_env)
    worker.send_signal(signal_number)
    info = play_commands(zork_env, "look")[1]
    assert (info["end_reason"], info["score"]) == ("env_error", 10)
    assert not worker.is_running()
    assert signal_number == signal.SIGSTOP or not info["agent_fault"]
    zork_env.reset()
    find_worker(zork_env).kill()
    assert "West of House" in zork_env.reset()[0]["text"]


@pytest.mark.parametrize("last_command", ["look", "g"], ids=["idle", "hung"])
def test_no_worker_outlives_its_parent(story_path, last_command):
    with start_python(f"""
import gymnasium, time, timed_envs
env = gymnasium.make("TimedZork-v0")
env.reset(options={{"emulator_seed": 12}})
[env.step(command) for command in {HANG_COMMANDS}]
print(flush=True)
env.step({last_command!r})
time.sleep(60)
""") as parent:
        parent.stdout.readline()
        (worker,) = psutil.Process(parent.pid).children()
        wait_until(lambda: (worker.status() == psutil.STATUS_RUNNING) == (last_command == "g"))
        parent.kill()
    wait_until(lambda: has_exited(worker), 20)


def test_close_and_garbage_collection_both_end_the_worker(story_path):
    for is_collected in False, True:
        env = gymnasium.make("TimedZork-v0")
        env.reset()
        worker = find_worker(env)
        if not is_collected:
            env.close()
            wait_until(lambda worker=worker: not worker.is_running())
        del env
        assert not worker.is_running()


@pytest.mark.parametrize("is_killed", [False, True])
def test_the_next_env_takes_over_a_closed_ones_worker_and_nothing_else(
    story_path, is_killed, monkeypatch
):
    monkeypatch.setattr(idle_workers, "_IDLE_TIMEOUT_SECONDS", 600)
    with gymnasium.make("TimedZork-v0") as first:
        opening = first.reset(seed=0)[0]["text"]
        play_commands(first, *TO_THE_KITCHEN, "save")
        worker = find_worker(first)
    if is_killed:
        worker.kill()
    monkeypatch.undo()
    with gymnasium.make("TimedZork-v0") as second, first:
        assert second.reset(seed=0)[0]["text"] == opening
        assert (find_worker(second) == worker) != is_killed
        assert "Kitchen" not in play_commands(second, "restore", "look")[0]
        assert "Living Room" in play_commands(first, "west")[0]
        assert "North of House" in play_commands(second, "north")[0]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.text(max_size=200) | st.text("\\nsew. \"\0\n#$'hRU", max_size=200), max_size=8))
def test_no_text_breaks_the_game(zork_env, commands):
    zork_env.reset(seed=0)
    for command in commands:
        if reason := play_commands(zork_env, command)[1].get("end_reason"):
            assert reason != "env_error"
            return
    assert play_commands(zork_env, "zzyzx")[0].startswith('I don\'t know the word "zzyzx"')
