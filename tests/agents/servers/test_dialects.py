"""What servers refuse, and the words in which they report errors."""

import pytest

from tests.agents.servers.mock import (
    RecordingShell,
    build_call,
    build_delta,
    build_error,
    build_stream,
    play_on_mock,
    serve_stream,
)
from timed_envs import VirtualClock
from timed_envs.agents import Sampling, UnsupportedError, load_agent, play_episode
from timed_envs.measures import list_flags, measure
from timed_envs.wrappers.testing import ScriptedTask

REFUSALS = {
    "azure": lambda name: build_error(f"Unrecognized request argument supplied: {name}"),
    "groq": lambda name: build_error(f"property '{name}' is unsupported"),
    "gemini": lambda name: (
        400,
        [{"error": {"message": f'Invalid JSON payload received. Unknown name "{name}"'}}],
    ),
    "mistral": lambda name: (
        422,
        {"message": {"detail": [{"type": "extra_forbidden", "loc": ["body", name], "input": 1}]}},
    ),
    "no reason": lambda name: build_error("Request contains an invalid argument."),
}


def refuse_fields(build_refusal, *names):
    def respond(request):
        refusals = (build_refusal(name) for name in names if name in request)
        return next(refusals, None) or build_stream("ACTION: wait")

    return respond


@pytest.mark.parametrize("server", REFUSALS)
def test_fields_that_a_server_refuses_are_dropped_once_for_all_episodes(server):
    names = "chat_template_kwargs", "seed", "stream_options"
    with serve_stream(refuse_fields(REFUSALS[server], *names)) as mock:
        make_agent = load_agent("openai:m", base_url=mock.url)
        first, second = (play_episode(ScriptedTask(max_turns=2), make_agent(), s) for s in (0, 1))
    assert [turn.action for turn in first.turns + second.turns] == ["wait"] * 4
    assert len(mock.requests) == 4 + first.turns[0].retries
    assert ("random_seed" in mock.requests[-1]) == (server == "mistral")
    assert ("server refused seed" in list_flags([measure(second)])) == (server != "mistral")


def test_max_tokens_is_renamed_and_the_default_temperature_dropped_for_a_reasoning_model():
    def build_refusal(name):
        return build_error(f"Unsupported parameter: '{name}' is not supported with this model.")

    respond = refuse_fields(build_refusal, "max_tokens", "temperature", "stream")
    episode, requests = play_on_mock(respond, ScriptedTask(max_turns=1), {"max_tokens": 9})
    assert (episode.turns[0].action, requests[-1]["max_completion_tokens"]) == ("wait", 9)


@pytest.mark.parametrize(
    ("sampling", "field", "name"),
    [
        ({"thinking": True}, "chat_template_kwargs", "thinking"),
        ({"top_k": 5}, "top_k", "top_k"),
        ({"temperature": 0}, "temperature", "temperature"),
        ({"extra": {"reasoning_effort": "low"}}, "reasoning_effort", "reasoning_effort"),
    ],
)
def test_a_setting_that_the_server_refuses_is_not_dropped(sampling, field, name):
    with pytest.raises(UnsupportedError, match=f"refuses the setting `{name}`"):
        play_on_mock(refuse_fields(REFUSALS["azure"], field), sampling=sampling)


def test_sampling_settings_are_sent_only_when_set():
    extra = {"reasoning_effort": "low", "chat_template_kwargs": {"thinking": True}}
    (request,) = play_on_mock(
        [], sampling={"top_p": 0.9, "top_k": 5, "stop": "END", "extra": extra}
    )[1]
    assert [request[k] for k in ("top_p", "top_k", "stop", "reasoning_effort")] == [
        0.9,
        5,
        ["END"],
        "low",
    ]
    assert request["chat_template_kwargs"] == {"enable_thinking": False, "thinking": True}
    assert not play_on_mock([])[1][0].keys() & {"top_p", "top_k", "stop", "tools"}


@pytest.mark.parametrize(
    "sampling",
    [
        *({"top_p": 0}, {"top_p": 1.5}, {"top_k": 0}, {"stop": [""]}, {"extra": {"messages": []}}),
        {"max_tokens": 9, "thinking_tokens": 9},
    ],
    ids=str,
)
def test_invalid_sampling_is_refused_by_name(sampling):
    with pytest.raises(ValueError, match=next(iter(sampling))):
        load_agent("openai:m", Sampling(**sampling), "http://127.0.0.1:1/v1")


@pytest.mark.parametrize(
    "message",
    [
        "This model's maximum context length is 4096 tokens. However, you requested 16356 tokens "
        "(100 in the messages, 16256 in the completion).",
        "max_tokens is too large: 16256. This model supports at most 4096 completion tokens.",
    ],
)
def test_the_default_limit_is_dropped_where_it_does_not_fit(message):
    respond = refuse_fields(lambda name: build_error(message), "max_tokens")
    assert play_on_mock(respond, ScriptedTask(max_turns=1))[0].turns[0].action == "wait"
    assert not play_on_mock(respond, sampling={"max_tokens": 16256})[0].turns


@pytest.mark.parametrize(
    "message",
    [
        "Input length (912 tokens) exceeds the maximum allowed length (900 tokens).",
        "The input (912 tokens) is longer than the model's context length (900 tokens).",
        "This model's maximum context length is 900 tokens. Your messages resulted in 912 tokens.",
        "The decoder prompt (length 912) is longer than the maximum model length of 900.",
        "request (912 tokens) exceeds the available context size (900 tokens), try increasing it",
        "Prompt contains 912 tokens, too large for model with 900 maximum context length",
        "The input token count (912) exceeds the maximum number of tokens allowed (900).",
        "Your input exceeds the context window of this model.",
        "prompt is too long: 912 tokens > 900 maximum",
    ],
)
def test_an_overflow_is_recognised_in_each_servers_words(message):
    assert play_on_mock(lambda _: build_error(message))[0].end_reason == "context_overflow"


@pytest.mark.parametrize(
    "message",
    [
        "Invalid role 'tool' in this context.",
        "The context length setting is invalid for this deployment.",
        "Unknown option: context_window",
        "The function name is too long.",
    ],
)
def test_another_error_that_mentions_the_context_is_no_overflow(message):
    assert play_on_mock(lambda _: build_error(message))[0].end_reason == "llm_error"


@pytest.mark.parametrize(
    ("reply", "is_retried"),
    [
        ((200, {"error": {"code": 429, "message": "Rate limited"}}), True),
        ((200, {"error": {"code": 402, "message": "No credits"}}), False),
        ([build_delta(content="ACTION: die"), {"error": {"code": 502, "message": "Down"}}], True),
        ([build_delta(content="ACTION: die"), build_delta("error")], True),
        ([build_delta(content="ACTION: die")], True),
        ([b'error: {"code": 503, "message": "Loading model"}\n\n'], True),
        ((429, {"error": {"code": "insufficient_quota"}}), False),
    ],
)
def test_an_error_inside_a_reply_is_retried_as_its_status_would_be(reply, is_retried):
    episode, _ = play_on_mock([reply])
    assert episode.end_reason == ("quit" if is_retried else "llm_error")
    assert [turn.retries for turn in episode.turns] == [1] * is_retried


@pytest.mark.parametrize(
    ("error", "is_refusal"),
    [
        (build_error('"auto" tool choice requires --enable-auto-tool-choice to be set'), True),
        (build_error("tools param requires --jinja flag", 500), True),
        (build_error("library/gemma3 does not support tools"), True),
        (build_error("No endpoints found that support tool use", 404), True),
        (build_error("The tool server is overloaded", 503), False),
        (build_error("Internal error in the toolchain", 500), False),
        (build_error("Invalid schema for the tool"), False),
    ],
)
def test_only_a_refusal_of_tools_turns_them_off_and_the_record_says_so(error, is_refusal):
    episode, requests = play_on_mock([error], RecordingShell(clock=VirtualClock()))
    assert ("tools" in requests[-1]) != is_refusal
    assert ("server refused tools" in list_flags([measure(episode)])) == is_refusal


def test_a_server_may_refuse_past_reasoning_or_the_system_role():
    def respond(request):
        messages = request["messages"]
        if messages[0]["role"] == "system":
            return build_error("System role not supported")
        if any("reasoning" in message for message in messages):
            return build_error("'messages.1' : property 'reasoning' is unsupported")
        return build_stream(reasoning="Hmm.", tool_calls=[build_call('{"command": "ls"}')])

    env = RecordingShell(max_turns=3)
    _, requests = play_on_mock(respond, env)
    assert env.commands == ["ls"] * 3
    assert requests[-1]["messages"][0]["content"].startswith(env.description)
    assert len(requests[-1]["messages"]) == 5


def test_a_query_in_the_base_url_is_kept():
    with serve_stream(lambda _: build_stream("quit")) as server:
        agent = load_agent("openai:m", base_url=f"{server.url}/?api-version=1")()
        play_episode(ScriptedTask(), agent, 0)
    assert server.paths == ["/v1/chat/completions?api-version=1"]
