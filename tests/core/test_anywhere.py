"""Envs in threads, processes and event loops, and parsers on arbitrary input."""

import asyncio
import contextlib
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import gymnasium
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import ScriptedAgent
from timed_envs import VirtualClock
from timed_envs.agents import play_episode
from timed_envs.benchmarks.probes import parse_estimates
from timed_envs.clock import parse_clock
from timed_envs.configs import convert_settings
from timed_envs.measures import measure
from timed_envs.parsing import parse_command, parse_shell
from timed_envs.records import read_episodes
from timed_envs.training.config import TrainConfig


def play_outcomes(name):
    arguments = {"competition": "ripples", "sandbox": "bubblewrap"} if "MLE" in name else {}
    with gymnasium.make(name, **arguments) as env:
        return [turn.outcome for turn in play_episode(env, ScriptedAgent("pwd", "look"), 0).turns]


@pytest.mark.parametrize("name", ["TimedZork-v0", "TimedQuest-v0", "TimedMLEBench-v0"])
def test_envs_work_in_processes_threads_and_an_event_loop(name, story_path, bubblewrap):
    async def play_in_event_loop():
        return play_outcomes(name)

    expected = asyncio.run(play_in_event_loop())
    assert expected[-1] == "quit"
    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(play_outcomes, [name] * 3)) == [expected] * 3
    for method in "fork", "spawn":
        with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as process:
            assert process.submit(play_outcomes, name).result(60) == expected


def test_close_in_a_forked_child_does_not_stop_the_parent_sandbox(toy_env_args, bubblewrap):
    with gymnasium.make("TimedMLEBench-v0", **toy_env_args, sandbox=bubblewrap) as env:
        env.reset()
        env.step("x=kept")
        child = multiprocessing.get_context("fork").Process(target=env.close)
        child.start()
        child.join(30)
        assert env.step("echo $x")[0]["text"] == "kept\n"


def test_a_change_of_the_system_clock_is_not_charged(monkeypatch):
    env = gymnasium.make("TimedQuest-v0")
    env.reset()
    monkeypatch.setattr(time, "time", lambda: 0.0)
    monkeypatch.setattr(time, "time_ns", lambda: 0)
    assert 0 < env.step("look")[0]["elapsed"] < 60


def concatenate_fragments(*fragments):
    return st.lists(st.sampled_from(fragments) | st.text(max_size=3), max_size=30).map("".join)


@given(
    concatenate_fragments(
        "ACTION:", "TIMEOUT: ", "ELAPSED: ", "```", "bash\n", "\n", "<think>", "**", "9", ":", '"'
    )
)
def test_the_parsers_accept_any_reply(reply):
    assert "\n" not in parse_command(reply)
    command, timeout = parse_shell(reply)
    assert isinstance(command, str)
    assert timeout is None or timeout > 0
    assert np.isfinite(list(parse_estimates(reply).values())).all()


@given(
    concatenate_fragments("virtual", "real", ":", ",", "=", "jitter", "0.3", "-", "nan", "1e999")
)
def test_a_clock_spec_is_read_or_refused(spec):
    with contextlib.suppress(ValueError):
        assert 0 <= getattr(parse_clock(spec), "per_turn", 0) < np.inf


SCALARS = st.floats() | st.integers() | st.booleans() | st.text(max_size=2) | st.none()


@given(
    SCALARS | st.lists(SCALARS) | st.dictionaries(st.sampled_from(["low", "high", "x"]), SCALARS)
)
def test_a_budget_spec_is_read_or_refused(budget):
    try:
        config = convert_settings(
            {"env": "TimedQuest-v0", "ppo": {}, "budget": budget}, TrainConfig
        )
    except ValueError:
        return
    assert 0 < config.make_training_env().reset(seed=0)[0]["budget"] < np.inf


EPISODE_LINE = (
    play_episode(gymnasium.make("TimedQuest-v0", clock=VirtualClock()), ScriptedAgent("é"), 0)
    .to_line()
    .encode()
)


@given(st.integers(0, len(EPISODE_LINE)), st.integers(0, 30), st.binary(max_size=4))
def test_a_corrupt_log_is_read_or_refused_by_line(
    tmp_path_factory, offset, deleted_count, inserted
):
    path = tmp_path_factory.getbasetemp() / "corrupt.jsonl"
    path.write_bytes(EPISODE_LINE.replace(b"ScriptedAgent", b"Other") + EPISODE_LINE[:offset])
    assert len(list(read_episodes(path))) == (2 if offset >= len(EPISODE_LINE) - 1 else 1)
    path.write_bytes(EPISODE_LINE[:offset] + inserted + EPISODE_LINE[offset + deleted_count :])
    try:
        message = str([measure(episode).on_budget for episode in read_episodes(path)])
    except ValueError as error:
        message = str(error)
    assert message.startswith("[") or "is not an episode" in message
