"""The official clients, through the proxy."""

import json
import re
import socket
import threading
import time

import httpx2
import openai
import pytest

from tests.agents.proxy.helpers import BASH_TOOL, ChatHarness, run_proxy
from tests.agents.servers.mock import build_delta
from timed_envs.agents.harness.proxy.app import MAX_REQUEST_BYTES
from timed_envs.agents.harness.proxy.protocols import MESSAGES, RESPONSES
from timed_envs.records import read_episodes

CLOCK_LINE = r"\n\[Time: \d+\.\d s elapsed of 60 s, \d+\.\d s remaining\]"


def take_chat_turn(proxy, history, stream):
    fields = {"model": "m", "messages": history, "tools": [BASH_TOOL]}
    if stream:
        chunks = proxy.openai.chat.completions.create(**fields, stream=True)
        deltas = [chunk.choices[0].delta for chunk in chunks if chunk.choices]
        text, calls = "".join(delta.content or "" for delta in deltas), deltas[-1].tool_calls
    else:
        message = proxy.openai.chat.completions.create(**fields).choices[0].message
        text, calls = message.content, message.tool_calls
    reply = {"role": "assistant", "content": text, "tool_calls": [calls[0].model_dump()]}
    return [reply, {"role": "tool", "tool_call_id": calls[0].id, "content": "Output."}]


def take_responses_turn(proxy, history, stream):
    tools = [{"type": "function", "name": "bash"}]
    reply = proxy.openai.responses.create(model="m", input=history, tools=tools, stream=stream)
    output = ([*reply][-1].response if stream else reply).output
    result = {"type": "function_call_output", "call_id": output[-1].call_id, "output": "Output."}
    return [*(item.model_dump(exclude_none=True) for item in output), result]


def take_messages_turn(proxy, history, stream):
    fields = {
        "model": "claude",
        "max_tokens": 9,
        "messages": history,
        "system": "You are an agent.",
    }
    fields["tools"] = [{"name": "bash", "input_schema": {"type": "object"}}]
    if stream:
        with proxy.anthropic.messages.stream(**fields) as events:
            blocks = events.get_final_message().content
    else:
        blocks = proxy.anthropic.messages.create(**fields).content
    result = {"type": "tool_result", "tool_use_id": blocks[-1].id, "content": "Output."}
    reply = {"role": "assistant", "content": [b.model_dump(exclude_none=True) for b in blocks]}
    return [reply, {"role": "user", "content": [result]}]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("take_turn", "path", "field"),
    [
        (take_chat_turn, "/v1/chat/completions", "messages"),
        (take_responses_turn, "/v1/responses", "input"),
        (take_messages_turn, "/v1/messages", "messages"),
    ],
)
def test_a_history_gains_clock_lines_and_only_grows(take_turn, path, field, stream, tmp_path):
    history = [{"role": "user", "content": "Fix the bug."}]
    with run_proxy(tmp_path) as proxy:
        for _ in range(3):
            history += take_turn(proxy, history, stream)
            time.sleep(0.06)
    first, second, third = (request[field] for request in proxy.upstream.requests)
    assert proxy.upstream.paths == [path] * 3
    assert re.fullmatch(rf"\[Time budget: 60 s\]\nFix the bug\.{CLOCK_LINE}", first[0]["content"])
    assert (second[:1], third[: len(second)]) == (first, second)
    assert len({*re.findall(r"[\d.]+ s elapsed", json.dumps(third))}) > 1
    unmarked = re.sub(r"\\n\[Time: .*?\]|\[Time budget: 60 s\]\\n", "", json.dumps(third))
    assert json.loads(unmarked) == history[: len(third)]

    (episode,) = read_episodes(tmp_path)
    assert (episode.opening, episode.end_reason) == (first[0]["content"], "quit")
    assert [turn.action for turn in episode.turns] == ['bash {"command": "ls"}'] * 3
    assert {(t.billed_prompt_tokens, t.generated_tokens) for t in episode.turns} == {(30, 5)}
    assert all(turn.raw.startswith("This is reply number") for turn in episode.turns)
    assert re.fullmatch(rf"Output\.{CLOCK_LINE}", episode.turns[0].text)
    assert episode.turns[0].tool_time >= 0.06
    assert episode.elapsed == episode.turns[-1].elapsed


def test_a_history_that_the_server_keeps_is_one_conversation(tmp_path):
    with run_proxy(tmp_path) as proxy:
        reply = proxy.openai.responses.create(model="m", input="Fix the bug.")
        for _ in range(2):
            reply = proxy.openai.responses.create(
                model="m", input="Go on.", previous_response_id=reply.id
            )
    assert re.fullmatch(rf"Go on\.{CLOCK_LINE}", proxy.upstream.requests[-1]["input"][0]["content"])
    assert [len(episode.turns) for episode in read_episodes(tmp_path)] == [3]


IMAGE = {"type": "image", "source": {}}


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (
            [{"type": "text", "text": "a", "cache_control": 1}],
            [{"type": "text", "text": "<a>", "cache_control": 1}],
        ),
        ([IMAGE], [{"type": "text", "text": "<"}, IMAGE, {"type": "text", "text": ">"}]),
        ([{"type": "tool_result"}], [{"type": "tool_result", "content": "<>"}]),
        ([], "<>"),
    ],
)
def test_text_is_added_inside_the_outermost_parts(content, expected):
    node = {"role": "user", "content": content}
    assert MESSAGES.add_text(node, "<", ">") == [{"role": "user", "content": expected}]


def test_a_result_that_takes_no_text_is_followed_by_a_message():
    node = {"type": "computer_call_output", "call_id": "1", "output": {}}
    assert RESPONSES.add_text(node, "", "\nline") == [node, {"role": "user", "content": "line"}]


def test_a_stream_is_not_buffered(tmp_path):
    is_received = threading.Event()

    def respond(request):
        yield build_delta(content="First.")
        assert is_received.wait(30)
        yield build_delta("stop", content=" Second.")

    with run_proxy(tmp_path, respond) as proxy:
        messages = [{"role": "user", "content": "Hello."}]
        for _ in proxy.openai.chat.completions.create(model="m", messages=messages, stream=True):
            is_received.set()
    assert next(read_episodes(tmp_path)).turns[0].raw == "First. Second."


@pytest.mark.parametrize(
    ("status", "message", "end_reason"),
    [
        (429, "Slow down, sk-upstream-0123456789", "llm_error"),
        (400, "prompt is too long", "context_overflow"),
    ],
)
def test_an_error_passes_unchanged_and_the_key_is_not_stored(
    status, message, end_reason, tmp_path, monkeypatch
):
    monkeypatch.setenv("OPENAI_API_KEY", key := "sk-upstream-0123456789")
    body = {"error": {"message": message, "param": None}}
    with run_proxy(tmp_path, lambda request: (status, body, {"Retry-After": "7"})) as proxy:
        with pytest.raises(openai.APIStatusError) as raised:
            ChatHarness(proxy.openai.with_options(max_retries=0), f"My key is {key}.").send()
        assert proxy.upstream.headers[0]["Authorization"] == f"Bearer {key}"
        assert proxy.key not in str(proxy.upstream.headers[0])
    response = raised.value.response
    assert (response.status_code, response.text) == (status, json.dumps(body))
    assert response.headers["Retry-After"] == "7"
    assert next(read_episodes(tmp_path)).end_reason == end_reason
    assert not any(key in path.read_text() for path in tmp_path.rglob("*") if path.is_file())


def test_a_stream_that_breaks_off_is_no_turn(tmp_path):
    with run_proxy(tmp_path, lambda request: [build_delta(content="Half")]) as proxy:
        messages = [{"role": "user", "content": "Hello."}]
        list(proxy.openai.chat.completions.create(model="m", messages=messages, stream=True))
    (episode,) = read_episodes(tmp_path)
    assert (episode.end_reason, episode.turns) == ("llm_error", [])


def test_invalid_requests_never_reach_the_server(tmp_path):
    with run_proxy(tmp_path) as proxy, httpx2.Client(base_url=f"{proxy.url}/") as client:
        assert proxy.url.startswith("http://127.0.0.1:")
        for headers in {}, {"Authorization": "Bearer guess"}, {"x-api-key": proxy.key[:-1]}:
            assert client.post("chat/completions", json={}, headers=headers).status_code == 401
        client.headers["Authorization"] = f"Bearer {proxy.key}"
        assert client.post("completions", json={"prompt": "Untimed"}).status_code == 404
        for body in (
            *(b"", b"{", b"[]", b"\xff", b"[" * 200_000, b'{"messages": []}', b'{"messages": [1]}'),
            b'{"messages": [{"role": "system", "content": "Alone."}]}',
        ):
            assert client.post("chat/completions", content=body).status_code == 400
        chunks = (b" " * (1 << 20) for _ in range((MAX_REQUEST_BYTES >> 20) + 1))
        assert client.post("chat/completions", content=chunks).status_code == 413
        with socket.create_connection(("127.0.0.1", client.base_url.port)) as connection:
            lines = "POST /v1/messages HTTP/1.1", "Host: x", f"x-api-key: {proxy.key}"
            connection.sendall("\r\n".join([*lines, f"Content-Length: {10**12}\r\n\r\n"]).encode())
            assert connection.recv(12) == b"HTTP/1.1 413"
    assert not proxy.upstream.requests
    assert not list(read_episodes(tmp_path))


def test_half_a_surrogate_pair_is_passed_on_and_logged(tmp_path):
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": "Cut \ud83d"}]})
    with run_proxy(tmp_path) as proxy:
        httpx2.post(f"{proxy.url}/chat/completions", content=body, headers={"x-api-key": proxy.key})
    assert "Cut \ud83d" in proxy.upstream.requests[0]["messages"][0]["content"]
    assert next(read_episodes(tmp_path)).task_opening == "Cut \ufffd"


def test_counting_tokens_is_no_turn(tmp_path):
    messages = [{"role": "user", "content": "Hello."}]
    with run_proxy(tmp_path, lambda request: (200, {"input_tokens": 3})) as proxy:
        assert (
            proxy.anthropic.messages.count_tokens(model="claude", messages=messages).input_tokens
            == 3
        )
    assert proxy.upstream.requests[0]["messages"] == messages
    assert not list(read_episodes(tmp_path))
