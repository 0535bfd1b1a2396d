import json
import time
from contextlib import contextmanager

import gymnasium
import pytest
import yaml

from tests.agents.servers.mock import build_stream, serve_stream
from tests.helpers import run_command, serve_json
from timed_envs import Tool, VirtualClock
from timed_envs.agents import (
    Job,
    LanguageAgent,
    Sampling,
    UnsupportedError,
    load_agent,
    play_episode,
    play_episodes,
)
from timed_envs.agents.llm.openai import OpenAIModel
from timed_envs.records import read_episodes
from timed_envs.wrappers import GenerationLimits, TimedWrapper
from timed_envs.wrappers.testing import ScriptedTask


@pytest.fixture
def scripted_server():
    replies, requests = [], []

    def respond(request):
        requests.append(request)
        status, body = replies.pop(0)
        return status, "application/json", body

    with serve_json(respond) as url:
        yield url, replies, requests


def build_reply(text, **fields):
    return 200, json.dumps({"choices": [{"message": {"content": text}}], **fields})


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        ((500, "{}"), "llm_error"),
        ((401, '{"error": {"message": "bad key"}}'), "llm_error"),
        ((200, "<html>"), "llm_error"),
        ((200, ""), "llm_error"),
        ((200, '{"choices": []}'), "llm_error"),
        ((None, "closes the connection"), "llm_error"),
        ((400, '{"error": {"message": "maximum context length is 9"}}'), "context_overflow"),
    ],
)
def test_a_server_failure_ends_the_episode_with_its_score(scripted_server, reply, reason):
    url, replies, _ = scripted_server
    replies += [build_reply("ACTION: gain 5"), reply]
    episode = play_episode(ScriptedTask(), LanguageAgent(OpenAIModel("m", None, url, retries=0)), 0)
    assert (episode.end_reason, episode.score) == (reason, 5)
    assert episode.error


def test_retries_are_counted_and_an_empty_reply_is_an_empty_command(scripted_server):
    url, replies, requests = scripted_server
    replies += [(429, "{}"), build_reply(None), build_reply("ACTION: quit")]
    episode = play_episode(ScriptedTask(), LanguageAgent(OpenAIModel("m", base_url=url)), 0)
    assert [turn.action for turn in episode.turns] == ["", "quit"]
    assert [turn.retries for turn in episode.turns] == [1, 0]
    assert requests[0]["chat_template_kwargs"] == {"enable_thinking": False}
    assert [m["role"] for m in requests[-1]["messages"]] == ["system", "user", "assistant", "user"]


def test_a_long_transcript_is_sent_in_full_and_again_on_a_retry(scripted_server):
    url, replies, requests = scripted_server
    long_text = "é" * 50_000 + "\nACTION: wait"
    replies += [
        build_reply(long_text),
        build_reply(long_text),
        (500, "{}"),
        build_reply("ACTION: quit"),
    ]
    play_episode(ScriptedTask(), LanguageAgent(OpenAIModel("m", base_url=url)), 0)
    assert requests[-1] == requests[-2]
    assert [m["content"] for m in requests[-1]["messages"][2::2]] == [long_text, long_text]


def build_tool_calls(*arguments, name="shell"):
    function = [{"name": name, "arguments": text} for text in arguments]
    message = {"tool_calls": [{"id": f"call{n}", "function": f} for n, f in enumerate(function)]}
    return 200, json.dumps({"choices": [{"message": message}]})


@pytest.mark.parametrize("has_tools", [True, False])
def test_a_shell_uses_native_tool_calls_where_the_server_has_them(
    scripted_server, toy_env_args, bubblewrap, has_tools
):
    url, replies, requests = scripted_server
    if has_tools:
        first = build_tool_calls('{"command": "echo a", "timeout": "7"}', '{"command": "echo b"}')
        replies += [
            first,
            build_tool_calls("{cut sh"),
            build_reply("ACTION: quit"),
        ]
    else:
        refusal = 400, '{"error": {"message": "auto tool choice is not enabled"}}'
        replies += [
            refusal,
            build_reply("TIMEOUT: 7\nACTION: echo a"),
            build_reply("Hm."),
            build_reply("quit"),
        ]
    with gymnasium.make("TimedMLEBench-v0", **toy_env_args, sandbox=bubblewrap) as env:
        turns = play_episode(env, LanguageAgent(OpenAIModel("m", base_url=url)), 0).turns
    assert [(t.action, t.timeout) for t in turns] == [("echo a", 7), ("", None), ("quit", None)]
    assert ("tools" in requests[-2]) == has_tools
    *_, assistant_message, result = requests[-2]["messages"]
    assert result["content"].startswith("a\n")
    assert (len(assistant_message.get("tool_calls", ())), result["role"] == "tool") == (
        has_tools,
        has_tools,
    )


def test_a_key_in_a_server_error_is_redacted(scripted_server, monkeypatch):
    url, replies, _ = scripted_server
    monkeypatch.setenv("OPENAI_API_KEY", "sk-hunter2-hunter2")
    replies.append((401, '{"error": {"message": "sk-hunter2-hunter2 is wrong"}}'))
    episode = play_episode(ScriptedTask(), LanguageAgent(OpenAIModel("m", base_url=url)), 0)
    assert "[redacted] is wrong" in episode.error


def test_timeouts_and_connection_errors_end_only_their_episode():
    with serve_json(lambda request: time.sleep(1) or (None, "", "")) as url:
        model = OpenAIModel("m", base_url=url, timeout=0.05, retries=1)
        job = Job(ScriptedTask, lambda: LanguageAgent(model), 0)
        ((_, slow),) = play_episodes([job])
    assert "After 1 retries: TimeoutError" in slow.error
    unreachable = [episode for _, episode in play_episodes([job] * 2, 2)]
    assert [episode.end_reason for episode in (slow, *unreachable)] == ["llm_error"] * 3
    assert "ClientConnectorError" in unreachable[0].error


def play_on_server(url, env=None, sampling=None):
    agent = LanguageAgent(OpenAIModel("m", sampling, url, retries=0))
    return play_episode(env or ScriptedTask(), agent, 0)


@pytest.mark.parametrize("key", ["sk-hunter2-hunter2", "hunter2"])
def test_no_error_contains_the_key_or_the_url_password(scripted_server, monkeypatch, key):
    url, replies, _ = scripted_server
    monkeypatch.setenv("OPENAI_API_KEY", key)
    message = f"maximum context length is 9 for {key} and swordfish"
    replies.append((400, json.dumps({"error": {"message": message}})))
    episode = play_on_server(url.replace("//", "//user:swordfish@"))
    assert episode.end_reason == "context_overflow"
    assert "is 9 for [redacted] and [redacted]" in episode.error


def test_a_reply_that_echoes_the_key_is_stored_without_it(scripted_server, monkeypatch):
    url, replies, _ = scripted_server
    monkeypatch.setenv("OPENAI_API_KEY", "sk-hunter2-hunter2")
    replies.append(build_reply("Your key is sk-hunter2-hunter2.\nACTION: quit"))
    assert "hunter2" not in play_on_server(url).to_line()


def test_a_lone_surrogate_is_replaced_and_the_episode_continues(scripted_server):
    url, replies, requests = scripted_server
    replies += [build_reply("\ud83d\nACTION: gain 5"), build_reply("ACTION: quit")]
    episode = play_on_server(url)
    assert (episode.end_reason, episode.score) == ("quit", 5)
    assert requests[1]["messages"][-2]["content"] == "\ufffd\nACTION: gain 5"


@pytest.mark.parametrize(
    "usage", [None, {}, {"prompt_tokens": 9}, {"prompt_tokens": 0, "completion_tokens": 0}]
)
def test_missing_usage_is_refused_if_the_clock_charges_tokens(scripted_server, usage):
    url, replies, _ = scripted_server
    replies += [build_reply("ACTION: quit", usage=usage)] * 2
    assert play_on_server(url, ScriptedTask(clock=VirtualClock())).end_reason == "quit"
    with pytest.raises(UnsupportedError, match=r"charges for tokens.*no `usage`"):
        play_on_server(url, ScriptedTask(clock=VirtualClock(per_generated_token=0.02)))


def test_reported_usage_is_charged_and_context_tokens_needs_it(scripted_server):
    url, replies, _ = scripted_server
    replies += [
        build_reply("quit", usage={"prompt_tokens": 9, "completion_tokens": 10}),
        build_reply("quit"),
    ]
    assert play_on_server(url, ScriptedTask(clock=VirtualClock(0.3, 0, 0.02))).elapsed == 0.5
    with pytest.raises(UnsupportedError, match="context_tokens is set"):
        play_on_server(url, sampling=Sampling(context_tokens=100))


class TaskWithTool(ScriptedTask):
    tools = (
        Tool("add", "Add points.", {"type": "object", "properties": {"n": {"type": "integer"}}}),
    )

    def parse_tool_call(self, name, arguments):
        return f"gain {arguments['n']}" if name == "add" else ""


def test_a_task_offers_and_parses_its_own_tool(scripted_server):
    url, replies, requests = scripted_server
    tool_call = build_tool_calls('{"n": 5}', name="add")
    replies += [tool_call, build_reply("ACTION: quit")]
    episode = play_on_server(url, TaskWithTool())
    assert ([turn.action for turn in episode.turns], episode.score) == (["gain 5", "quit"], 5)
    assert episode.turns[0].raw == "ACTION: gain 5"
    first, second = requests
    expected = [{"type": "function", "function": TaskWithTool.tools[0]._asdict()}]
    assert first["tools"] == second["tools"] == expected
    result = second["messages"][-1]
    assert (result["role"], result["tool_call_id"]) == ("tool", "call0")
    assert result["content"].startswith(episode.turns[0].text)


class ShrinkingTokenLimit(TimedWrapper):
    def get_generation_limits(self, elapsed):
        return GenerationLimits(max_tokens=int(100 - 30 * elapsed)) if elapsed < 3 else None


def test_a_generation_limit_lowers_max_tokens_and_never_raises_it(scripted_server):
    url, replies, requests = scripted_server
    replies += [*[build_reply("ACTION: wait")] * 3, build_reply("ACTION: quit")]
    env = ShrinkingTokenLimit(ScriptedTask(clock=VirtualClock(1)))
    play_on_server(url, env, Sampling(max_tokens=80))
    assert [request["max_tokens"] for request in requests] == [80, 70, 40, 80]


@contextmanager
def serve_quitting_model():
    """Yield a server's URL, and the lists of the bodies and the headers that it receives."""
    requests, headers = [], []

    def respond(request):
        requests.append(request)
        status, body = build_reply("ACTION: quit")
        return status, "application/json", body

    with serve_json(respond, headers) as url:
        yield url, requests, headers


def run_agents(tmp_path, agents, **settings):
    """Run a quest sweep of `agents` from a YAML file into `tmp_path / "out"`."""
    config = {"env": "TimedQuest-v0", "clock": "virtual", "agents": agents, **settings}
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    assert run_command("run", tmp_path / "out", tmp_path / "config.yaml") == 0


@pytest.mark.parametrize("workers", [1, 2])
def test_each_agent_has_its_own_server_key_and_sampling(workers, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-default-hunter2")
    monkeypatch.setenv("COLD_KEY", "sk-cold-hunter2")
    monkeypatch.setenv("HOT_KEY", "sk-hot-hunter2")

    def run_on_servers(cold_url, hot_url, episode_count):
        agents = [
            {
                "id": f"openai:{name}-model",
                "name": name,
                "base_url": url,
                "sampling": {"temperature": temperature},
                "args": {"key_variable": f"{name.upper()}_KEY"},
            }
            for name, url, temperature in [("cold", cold_url, 0), ("hot", hot_url, 1.5)]
        ]
        settings = {"episodes": episode_count, "workers": workers, "sampling": {"max_tokens": 9}}
        run_agents(tmp_path, agents, **settings)

    def list_requests(server):
        _, requests, headers = server
        return [
            (r["model"], r["temperature"], r["max_tokens"], h["Authorization"])
            for r, h in zip(requests, headers, strict=True)
        ]

    with (
        serve_quitting_model() as cold,
        serve_quitting_model() as hot,
        serve_quitting_model() as moved_hot,
    ):
        run_on_servers(cold[0], hot[0], episode_count=2)
        run_on_servers(cold[0], moved_hot[0], episode_count=3)
    hot_request = "hot-model", 1.5, 9, "Bearer sk-hot-hunter2"
    assert list_requests(cold) == [("cold-model", 0, 9, "Bearer sk-cold-hunter2")] * 3
    assert (list_requests(hot), list_requests(moved_hot)) == ([hot_request] * 2, [hot_request])
    assert sorted((e.agent, e.seed, e.end_reason) for e in read_episodes(tmp_path / "out")) == [
        (name, seed, "quit") for name in ("cold", "hot") for seed in range(3)
    ]
    for name in "run.json", "episodes.jsonl":
        assert "127.0.0.1" not in (text := (tmp_path / "out" / name).read_text())
        assert "hunter2" not in text


def test_an_unset_key_variable_is_refused(scripted_server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-default-hunter2")
    monkeypatch.delenv("UNSET_KEY", raising=False)
    with pytest.raises(ValueError, match="key_variable names UNSET_KEY, which is not set"):
        load_agent("openai:m", base_url=scripted_server[0], key_variable="UNSET_KEY")


def test_one_sweep_runs_a_model_with_and_without_thinking(tmp_path):
    agents = ["openai:m", {"id": "openai:m", "name": "thinking", "sampling": {"thinking": True}}]
    with serve_quitting_model() as (url, requests, _):
        run_agents(tmp_path, agents, base_url=url, episodes=2)
    assert [
        (episode.agent, request["model"], request["chat_template_kwargs"]["enable_thinking"])
        for episode, request in zip(read_episodes(tmp_path / "out"), requests, strict=True)
    ] == [("openai:m", "m", False), ("thinking", "m", True)] * 2


def test_a_config_gives_each_agent_its_sampling_and_history(tmp_path):
    sampling = {
        "thinking": True,
        "top_p": 0.95,
        "stop": "END",
        "extra": {"reasoning_effort": "low"},
    }
    agents = ["openai:a", {"id": "openai:b", "sampling": sampling, "history_turns": 0}, "random"]
    with serve_stream(lambda _: build_stream("ACTION: look")) as server:
        settings = {"env_args": {"max_turns": 3}, "episodes": 1, "history_turns": 1}
        run_agents(tmp_path, agents, base_url=server.url, **settings)
        run_agents(tmp_path, agents, base_url=server.url, **settings)  # which resumes
    counts = [
        len(request["messages"]) - len(server.requests[0]["messages"])
        for request in server.requests
    ]
    assert counts == [0, 2, 2, 0, 0, 0]
    last = server.requests[-1]
    assert (last["top_p"], last["stop"], last["reasoning_effort"]) == (0.95, ["END"], "low")
