import asyncio
import signal
import subprocess
import sys

import gymnasium
import httpx2
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from tests.helpers import wait_until
from timed_envs.agents import UnsupportedError
from timed_envs.agents.harness.mcp import build_server
from timed_envs.agents.harness.remote import ActionChannel, validate_remote_env
from timed_envs.cli.main import main
from timed_envs.records import read_episodes
from timed_envs.wrappers import AutoClock, GenerationLimits, TimedWrapper

SERVE_ARGUMENTS = [
    "-m",
    "timed_envs",
    "serve",
    "TimedQuest-v0",
    "--seed",
    "0",
    "--clock",
    "virtual:1",
]


async def play_two_episodes(transport):
    async with Client(transport) as client:

        async def call_tool(tool, **arguments):
            return (await client.call_tool(tool, arguments)).content[0].text

        assert "Call start" in await call_tool("step", command="look")
        assert "[Time budget: 60 s]" in await call_tool("start")
        assert (await client.call_tool("step", {"command": "look", "timeout": -1})).is_error
        concurrent_texts = await asyncio.gather(
            *(call_tool("step", command="look") for _ in range(3))
        )
        assert sorted(text[-17:] for text in concurrent_texts) == [
            f"{n}.0 s remaining]" for n in (57, 58, 59)
        ]
        assert "The episode is over" in await call_tool("step", command="quit")
        assert "0.0 s elapsed" in await call_tool("start")
        await call_tool("step", command="quit")


def test_any_client_plays_over_stdio(tmp_path):
    log = tmp_path / "episodes.jsonl"
    asyncio.run(
        play_two_episodes(
            StdioServerParameters(command=sys.executable, args=[*SERVE_ARGUMENTS, f"--out={log}"])
        )
    )
    wait_until(lambda: len([*read_episodes(log)]) == 2)
    assert [(e.seed, len(e.turns)) for e in read_episodes(log)] == [(0, 4), (1, 1)]


def test_http_requires_the_bearer_token():
    with subprocess.Popen(
        [sys.executable, *SERVE_ARGUMENTS, "--port=0"], stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            url, header = server.stderr.readline().strip(), server.stderr.readline().strip()
            assert url.startswith("http://127.0.0.1:")
            for bad_headers in {}, {"Authorization": "Bearer guess"}:
                assert httpx2.post(url, headers=bad_headers, json={}).status_code == 401
            http = httpx2.AsyncClient(headers=dict([header.split(": ")]))
            asyncio.run(play_two_episodes(streamable_http_client(url, http_client=http)))
        finally:
            server.send_signal(signal.SIGINT)
            server.communicate(timeout=60)
    assert server.returncode == 130


class LimitGeneration(TimedWrapper):
    def get_generation_limits(self, elapsed):
        return GenerationLimits(max_tokens=8)


def test_a_client_is_refused_under_a_wrapper_that_limits_generation():
    env = gymnasium.make("TimedQuest-v0")
    assert "start tool" in build_server(AutoClock(env), ActionChannel()).instructions
    with pytest.raises(UnsupportedError, match="A wrapper limits generation"):
        validate_remote_env(AutoClock(LimitGeneration(env)), counts_tokens=True)


def test_serve_exits_with_status_2_under_a_wrapper_that_limits_generation(capsys):
    assert main(["serve", "TimedQuest-v0", f"--wrapper={__name__}:LimitGeneration"]) == 2
    assert "A wrapper limits generation" in capsys.readouterr().err
