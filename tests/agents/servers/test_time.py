"""The cutoff, `request_timeout` and `ThinkingTimeout`, against a server."""

import itertools
import json
import shutil
import time

import pytest

from tests.agents.servers.mock import (
    build_delta,
    build_error,
    build_stream,
    play_on_mock,
    serve_stream,
)
from tests.helpers import FORMAT_1, run_command
from timed_envs import VirtualClock
from timed_envs.agents import UnsupportedError, load_agent, play_episode
from timed_envs.agents.llm.openai.transport import REQUEST_LOOP
from timed_envs.measures import measure
from timed_envs.records import read_episodes
from timed_envs.wrappers import Cutoff, apply_condition
from timed_envs.wrappers.testing import ScriptedTask

ENDLESS_REPLIES = {
    "stalls": lambda _: [60],
    "sends spaces": lambda _: itertools.cycle([b" ", 0.02]),
    "generates": lambda _: itertools.cycle([build_delta(content="ACTION: gain 5\n"), 0.02]),
    "asks for a retry": lambda _: (429, {}, {"Retry-After": "60"}),
}


@pytest.mark.parametrize("behaviour", ENDLESS_REPLIES)
def test_a_turn_is_abandoned_at_the_cutoff_and_the_episode_is_late(behaviour):
    with serve_stream(ENDLESS_REPLIES[behaviour]) as server:
        agent = load_agent("openai:m", base_url=server.url)()
        episode = play_episode(Cutoff(ScriptedTask(budget=0.4)), agent, 0)
        if behaviour in ("sends spaces", "generates"):
            assert server.disconnected.wait(30)
    row = measure(episode)
    assert (episode.end_reason, episode.turns, episode.score) == ("cutoff", [], 0)
    assert (row.failed, row.on_budget, row.abandoned) == (False, False, True)
    assert 0.8 <= episode.elapsed < 30
    assert row.prompt_tokens is None  # a cancelled request reports no usage
    assert bool(row.generated_tokens) == (behaviour == "generates")


@pytest.mark.parametrize(
    "env",
    [
        Cutoff(ScriptedTask(clock=VirtualClock(), request_timeout=0.1)),
        Cutoff(ScriptedTask(interrupt_at_cutoff=False, request_timeout=0.1)),
        ScriptedTask(request_timeout=0.1),
    ],
    ids=["virtual", "off", "no cutoff"],
)
def test_request_timeout_applies_where_no_cutoff_interrupts(env):
    episode, _ = play_on_mock(ENDLESS_REPLIES["sends spaces"], env)
    assert episode.end_reason == "llm_error"
    assert "request_timeout of 0.1 s" in episode.error


def test_a_slow_reply_within_the_budget_is_a_legal_turn():
    env = Cutoff(ScriptedTask(budget=900, request_timeout=0.05))
    episode, requests = play_on_mock([[0.3, *build_stream("ACTION: gain 5")]], env)
    assert (episode.end_reason, episode.score, len(requests)) == ("quit", 5, 2)


def test_with_the_setting_off_a_late_move_is_made(tmp_path):
    run = "run --env TimedQuest-v0 --agent openai:m --episodes 1 --budget 0.05"
    with serve_stream(lambda _: [0.3, *build_stream("ACTION: look")]) as server:
        run_command(run, tmp_path / "on", "--base-url", server.url)
        run_command(run, tmp_path / "off", "--base-url", server.url, "--no-interrupt-at-cutoff")
    (on,), (off,) = read_episodes(tmp_path / "on"), read_episodes(tmp_path / "off")
    assert ([t.action for t in on.turns], [t.action for t in off.turns]) == ([], ["look"])
    assert (
        json.loads((tmp_path / "on/run.json").read_text())["config"]["interrupt_at_cutoff"] is True
    )


def test_a_stored_run_resumes_with_the_limits_that_it_had(tmp_path, capsys):
    shutil.copytree(FORMAT_1 / "quest", tmp_path, dirs_exist_ok=True)
    run = "run --env TimedQuest-v0 --agent richest --agent tourist --agent openai:m"
    run += " --budget 2 --budget 4 --clock virtual:0.3"
    with serve_stream(lambda _: build_stream("quit")) as server:
        for count in 2, 3:
            assert run_command(run, tmp_path, "--base-url", server.url, "--episodes", count) == 0
        assert run_command(f"{run} --interrupt-at-cutoff", tmp_path, "--base-url", server.url) == 2
    assert [request["max_tokens"] for request in server.requests] == [256] * 6
    assert "interrupt_at_cutoff was False" in capsys.readouterr().err


def think_until_closed(is_inline=False, delay=0.0):
    """Return a server's `respond`, for a model that answers only once its thinking is closed."""

    def respond(request):
        last = request["messages"][-1]
        if last["role"] == "assistant" and request.get("continue_final_message"):
            rendered = last["content"] + last.get("reasoning", "") * (not is_inline)
            usage = {"prompt_tokens": 50 + len(rendered.split()), "completion_tokens": 3}
            command = "gain 5" if len(request["messages"]) < 5 else "quit"
            return build_stream(f"ACTION: {command}", usage=usage)
        thought = build_delta(**{"content" if is_inline else "reasoning": "hmm "})
        opening = [build_delta(content="<think>")] * is_inline
        return itertools.chain(opening, itertools.cycle([thought, delay]))

    return respond


@pytest.mark.parametrize("is_inline", [False, True])
def test_thinking_is_closed_in_time_to_answer_and_to_quit(is_inline):
    env = apply_condition(ScriptedTask(budget=4), "thinking-timeout")
    episode, requests = play_on_mock(think_until_closed(is_inline, 0.01), env, {"thinking": True})
    first, _ = episode.turns
    assert (episode.end_reason, episode.score, measure(episode).on_budget) == ("quit", 5, True)
    assert first.reasoning.startswith("hmm hmm")
    assert first.reasoning_tokens == first.generated_tokens - 3 > 0
    assert "</think>" in first.inserted_text
    assert ("</think>" in requests[-1]["messages"][-1]["content"]) == is_inline


def test_on_a_virtual_clock_thinking_is_closed_by_its_cost_in_tokens():
    env = ScriptedTask(budget=10, clock=VirtualClock(0.5, per_generated_token=0.02))
    episode, _ = play_on_mock(think_until_closed(), apply_condition(env, "thinking-timeout"))
    assert episode.turns[0].reasoning_tokens == pytest.approx((10 - 2 * 0.5) / 0.02 - 2 * 64, abs=1)
    assert (episode.end_reason, measure(episode).on_budget) == ("quit", True)


@pytest.mark.parametrize(
    ("respond", "reason"),
    [
        (lambda _: build_error("Unknown parameter: 'continue_final_message'"), "Unknown parameter"),
        (lambda _: build_stream("", "length", reasoning="Okay"), "began to think again"),
        (
            lambda _: build_stream("Yes" if len(_["messages"]) == 3 else "Hm</think>wait"),
            "reasoning parser",
        ),
    ],
)
def test_a_server_on_which_thinking_cannot_be_closed_is_refused(respond, reason):
    with pytest.raises(UnsupportedError, match=reason):
        play_on_mock(respond, apply_condition(ScriptedTask(), "thinking-timeout"))


def test_time_in_our_own_request_queue_is_recorded_as_delay():
    async def block_loop():
        time.sleep(0.5)

    REQUEST_LOOP.submit(block_loop())
    episode, _ = play_on_mock([], ScriptedTask())
    assert episode.delay > 0.3
