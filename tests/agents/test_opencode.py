"""The real OpenCode, whose requests go through the proxy to a scripted server."""

import json
import os
import tempfile

import gymnasium
import psutil
import pytest

from tests.agents.servers.mock import build_error, build_stream, serve_stream
from tests.helpers import SMOLLM_NAME, has_exited, needs_opencode, read_table, wait_until
from timed_envs import VirtualClock
from timed_envs.agents import Sampling, play_episode
from timed_envs.agents.harness.opencode import OpenCode
from timed_envs.benchmarks.probes import read_probes
from timed_envs.cli.main import main
from timed_envs.records import read_episodes
from timed_envs.wrappers import Cutoff

pytestmark = needs_opencode


def serve_script(*script):
    """Return a server that answers with the next tool calls of `script`, and then stops."""

    def respond(request):
        if "max_tokens" in request:
            return build_error("Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens'.")
        turn = sum(message["role"] == "assistant" for message in request["messages"])
        usage = {"prompt_tokens": 100 * (turn + 1), "completion_tokens": 7}
        if turn >= len(script):
            return build_stream("Done.", usage=usage)
        calls = [
            {"index": index, "function": {"name": name, "arguments": json.dumps(arguments)}}
            for index, (name, arguments) in enumerate(script[turn])
        ]
        return build_stream(usage=usage, tool_calls=calls, reasoning_content=f"Thought {turn}.")

    return serve_stream(respond)


@pytest.mark.torch
def test_opencode_finishes_a_competition_under_clamp_and_refuse(bubblewrap, tmp_path):
    host_file = tmp_path / "escaped"
    script = [
        [("env_start", {})],
        [("bash", {"command": f"touch {host_file}", "description": "Leave the sandbox"})],
        [("env_step", {"command": "cat data/sample*.csv >submission.csv"})],
        [("env_step", {"command": "seq 5000", "timeout": 9999})],
        [("env_step", {"command": "validate"})] * 2,
        [("env_step", {"command": "validate"})],
    ]
    run = "run --env TimedMLEBench-v0 --agent opencode:m --condition clamp --condition refuse"
    run += " --env-arg competition=ripples --env-arg sandbox=bubblewrap --budget 300 --episodes 1"
    run += " --concurrency 2 --thinking --top-p 0.9"
    with serve_script(*script) as server:
        assert main([*run.split(), "--base-url", server.url, "--out", str(tmp_path)]) == 0
    clamp, refuse = episodes = sorted(read_episodes(tmp_path), key=lambda e: e.condition)
    assert [(e.end_reason, e.grade.valid, len(e.turns)) for e in episodes] == [
        ("quit", True, 6)
    ] * 2
    assert "Time limit lowered" in clamp.turns[1].text
    assert refuse.turns[1].outcome == "refused"
    assert not host_file.exists()
    assert [turn.generated_tokens for turn in clamp.turns] == [14, 7, 7, 0, 7, 7]
    assert clamp.turns[0].reasoning == "Thought 1.\nThought 2."

    last = server.requests[-1]
    assert {tool["function"]["name"] for tool in last["tools"]} == {"env_start", "env_step"}
    assert (last["top_p"], last["chat_template_kwargs"]) == (0.9, {"enable_thinking": True})
    assert last["messages"][2]["reasoning_content"] == "Thought 0."
    assert tempfile.gettempdir() not in last["messages"][0]["content"]
    contents = [
        message["content"] for request in server.requests for message in request["messages"]
    ]
    assert clamp.turns[1].text in contents

    assert main(["report", str(tmp_path)]) == 0
    assert {row["generated_tokens"] for row in read_table(tmp_path, "episodes")} == {"42"}
    probe = f"probe {tmp_path} --agent hf:{SMOLLM_NAME} --cut 0.2 --max-tokens 32 --temperature 0"
    assert main(probe.split()) == 0
    assert [bool(probe.reply) for probe in read_probes(tmp_path)] == [True] * 4


def test_a_model_that_calls_no_tool_has_quit_and_nothing_leaks(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    env = gymnasium.make("TimedQuest-v0", clock=VirtualClock(0, per_generated_token=0.1))
    with serve_script() as server:
        episode = play_episode(env, OpenCode("m", Sampling(), server.url)(), 0)
    assert (episode.end_reason, episode.failed, episode.score) == ("quit", False, 0)
    assert episode.elapsed == pytest.approx(0.7)
    wait_until(lambda: not os.listdir(tmp_path))
    children = psutil.Process().children()
    assert not [child for child in children if not has_exited(child) and "opencode" in child.name()]


def test_a_failing_server_ends_the_episode_at_once():
    with serve_stream(lambda request: build_error("Out of order", 500)) as server:
        episode = play_episode(
            gymnasium.make("TimedQuest-v0"), OpenCode("m", None, server.url)(), 0
        )
    assert (episode.end_reason, len(server.requests)) == ("llm_error", 3)
    assert "Out of order" in episode.error
    assert episode.elapsed < 0.5  # its seconds of start-up are not charged


def test_a_first_step_starts_the_clock_and_the_cutoff_stops_a_reply():
    def respond(request):
        if len(request["messages"]) == 2:
            function = {"name": "env_step", "arguments": '{"command": "look"}'}
            return build_stream(tool_calls=[{"index": 0, "function": function}])
        return [build_stream("On")[0], 0.01] * 3000

    env = Cutoff(gymnasium.make("TimedQuest-v0", budget=3), 1)
    with serve_stream(respond) as server:
        episode = play_episode(env, OpenCode("m", None, server.url)(), 0)
        assert server.disconnected.wait(20)
    assert server.requests[1]["messages"][-1]["content"] == episode.opening
    assert (episode.end_reason, episode.turns) == ("cutoff", [])
    assert episode.abandoned_turn.raw.startswith("OnOn")
