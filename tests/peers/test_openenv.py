"""OpenEnv's own client, on our server."""

import subprocess
import sys
import urllib.error
import urllib.request
from functools import partial

import gymnasium
import pytest
from openenv.core import GenericEnvClient
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from tests.helpers import LifecycleEnv, wait_until
from timed_envs import VirtualClock
from timed_envs.agents.harness.openenv import serve_openenv
from timed_envs.cli.main import main
from timed_envs.records import read_episodes
from timed_envs.wrappers import apply_condition


def open_client(url):
    return GenericEnvClient(base_url=url).sync()


def test_each_session_plays_zork_on_its_own_clock(story_path, tmp_path):
    command = sys.executable, "-m", "timed_envs", "serve", "TimedZork-v0", "--protocol=openenv"
    flags = "--clock=virtual:1", "--budget=20", f"--out={tmp_path / 'episodes.jsonl'}"
    with subprocess.Popen([*command, *flags], stderr=subprocess.PIPE, text=True) as server:
        try:
            url = server.stderr.readline().strip()
            with open_client(url) as first, open_client(url) as second:
                opening = first.reset(seed=3).observation
                assert opening["text"].startswith("[Time budget: 20 s]")
                assert "type quit before it runs out" in opening["instructions"]
                second.reset(seed=4, budget=2)
                for command in "north", "north", "up", "take egg":
                    observation = first.step({"command": command}).observation
                assert (observation["score"], observation["elapsed"]) == (5, 4)
                assert observation["text"].endswith("16.0 s remaining]")
                results = [second.step({"command": "look"}) for _ in range(4)]
                assert [result.done for result in results] == [False, False, False, True]
                assert results[-1].observation["end_reason"] == "cutoff"
                with pytest.raises(RuntimeError, match="call reset"):
                    second.step({"command": "look"})
                with pytest.raises(RuntimeError, match="Did you mean 'budget'"):
                    second.reset(budgett=2)
                reward = first.step({"command": "quit"}).reward
        finally:
            server.terminate()
    assert server.returncode == 0
    late, punctual = read_episodes(tmp_path)
    assert (late.seed, late.reward, punctual.seed, punctual.agent) == (4, 0, 3, "openenv")
    assert punctual.reward == reward > 0


def test_a_session_is_released_when_its_client_disappears(tmp_path):
    episodes, path = [], tmp_path / "events"
    code = "from openenv.core import GenericEnvClient as C; import os, sys"
    code += "; C(base_url=sys.argv[1]).sync().connect().reset(seed=7); os._exit(0)"
    with serve_openenv(partial(LifecycleEnv, path), on_episode=episodes.append) as url:
        subprocess.run([sys.executable, "-c", code, url], check=True, timeout=120)
        wait_until(
            lambda: episodes and path.read_text().count("made") == path.read_text().count("closed")
        )
    assert [(episode.seed, episode.end_reason) for episode in episodes] == [(7, "quit")]


def test_a_hidden_clock_stays_hidden_and_web_pages_are_refused():
    def make_env():
        return apply_condition(gymnasium.make("TimedQuest-v0", clock=VirtualClock()), "prompt-only")

    with serve_openenv(make_env) as url:
        with open_client(url) as client:
            observation = client.reset().observation
        assert (observation["budget"], observation["elapsed"], observation["remaining"]) == (
            16,
            None,
            None,
        )
        with pytest.raises(InvalidStatus, match="403"):
            connect(
                f"ws{url.removeprefix('http')}/ws", origin="https://example.com", proxy=None
            ).recv()
        with pytest.raises(urllib.error.HTTPError, match="403"):
            urllib.request.urlopen(
                urllib.request.Request(f"{url}/health", headers={"Host": "example.com"})
            )


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--seed=1", "--seed has no effect"),
        ("--clock=virtual:per_generated_token=1", "reports none"),
    ],
)
def test_a_setting_that_cannot_apply_is_refused(flag, message, capsys):
    assert main(["serve", "TimedQuest-v0", "--protocol=openenv", flag]) == 2
    assert message in capsys.readouterr().err
