"""The shapes in which servers send replies, thinking, tool calls and usage."""

import json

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
from tests.helpers import read_table, run_command
from timed_envs import VirtualClock
from timed_envs.measures import list_flags, measure
from timed_envs.wrappers.testing import ScriptedTask

DRAFT, ANSWER = "ACTION: die", "ACTION: gain 5"
STOP = build_delta("stop")


def think_for_600_tokens(request):
    if request["max_tokens"] < 600:
        return build_stream("", "length", reasoning_content="Hmm. " * request["max_tokens"])
    return build_stream(ANSWER, reasoning_content="Hmm. " * 600)


def test_a_reasoning_model_has_a_thinking_allowance_by_default():
    episode, _ = play_on_mock(think_for_600_tokens, ScriptedTask(max_turns=2))
    assert [turn.action for turn in episode.turns] == ["gain 5"] * 2
    assert list_flags([measure(episode)]) == ["thought without --thinking"]


def test_a_reply_that_was_cut_off_is_recorded_and_flagged_as_that():
    sampling = {"max_tokens": 256, "thinking": True}
    episode, requests = play_on_mock(think_for_600_tokens, ScriptedTask(max_turns=3), sampling)
    assert [(t.action, t.outcome, t.cut_off) for t in episode.turns] == [("", "rejected", True)] * 3
    assert "was cut off" in requests[1]["messages"][-1]["content"]
    assert all(message["content"] for message in requests[2]["messages"])
    assert {"replies cut off", "padded"} & {*list_flags([measure(episode)])} == {"replies cut off"}


THINKING_SHAPES = {
    "llama.cpp": [build_delta(reasoning_content=DRAFT), build_delta(content=ANSWER), STOP],
    "vllm": [build_delta(reasoning=DRAFT, reasoning_content=DRAFT), *build_stream(ANSWER)],
    "ollama": [build_delta(content="", reasoning=DRAFT), *build_stream(ANSWER)],
    "openrouter": [
        b": OPENROUTER PROCESSING\n\n",
        build_delta(reasoning_details=[{"type": "reasoning.text", "text": DRAFT}]),
        *build_stream(ANSWER),
    ],
    "mistral": [
        build_delta(content=[{"type": "thinking", "thinking": [{"type": "text", "text": DRAFT}]}]),
        build_delta("stop", content=[{"type": "text", "text": ANSWER}]),
    ],
    "azure": [
        {"choices": [], "prompt_filter_results": []},
        *build_stream(f"<think>{DRAFT}</think>{ANSWER}"),
    ],
    "gemini": build_stream(f"<thought>{DRAFT}</thought>{ANSWER}"),
    "opened by the template": build_stream(f"{DRAFT}\n</think>\n\n{ANSWER}"),
    "magistral": build_stream(f"[THINK]{DRAFT}[/THINK]{ANSWER}"),
    "gemma": build_stream(f"<|channel>thought\n{DRAFT}<channel|>{ANSWER}"),
    "not streamed": (200, {"choices": [{"message": {"content": ANSWER, "reasoning": DRAFT}}]}),
    "split mid-event, with CRLF": [
        b'data:{"choices": [{"delta": {"reasoning": "ACTION: die", "cont',
        0.01,
        b'ent": "ACTION: gain 5"}}]}\r\n\r\ndata: [DONE]',
    ],
}


@pytest.mark.parametrize("shape", THINKING_SHAPES)
def test_thinking_is_stored_apart_and_is_neither_played_nor_sent_back(shape):
    episode, requests = play_on_mock([THINKING_SHAPES[shape]])
    turn = episode.turns[0]
    assert (turn.action, turn.raw, turn.reasoning) == ("gain 5", ANSWER, DRAFT)
    assert requests[1]["messages"][-2] == {"role": "assistant", "content": ANSWER}


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        (
            {
                "completion_tokens_details": {"reasoning_tokens": 30},
                "prompt_tokens_details": {"cached_tokens": 64},
            },
            (64, 30, 40),
        ),
        ({"reasoning_tokens": 30, "prompt_tokens_details": None}, (0, 30, 40)),
        ({"prompt_cache_hit_tokens": 64}, (64, 0, 40)),
        ({"num_cached_tokens": 64}, (64, 0, 40)),
        ({"total_tokens": 170}, (0, 30, 70)),
    ],
    ids=["openai", "sglang", "deepseek", "mistral", "gemini"],
)
def test_each_usage_report_is_read(usage, expected):
    usage = {"prompt_tokens": 100, "completion_tokens": 40} | usage
    turn = play_on_mock([build_stream(ANSWER, usage=usage)])[0].turns[0]
    assert (turn.cached_tokens, turn.reasoning_tokens, turn.generated_tokens) == expected


def reply_with_uncounted_thinking(request):
    """Each turn adds 90 new tokens and the last answer's 10. The template drops its thinking."""
    prompt_tokens = 327 + 100 * (len(request["messages"]) // 2 - 1)
    usage = {"prompt_tokens": prompt_tokens, "completion_tokens": 210}
    usage["prompt_tokens_details"] = {"cached_tokens": prompt_tokens - 90}
    thinking = [build_delta(reasoning_content="x")] * 200
    return [*thinking, *[build_delta(content=" ")] * 9, *build_stream(ANSWER, usage=usage)]


def test_thinking_is_not_subtracted_from_the_next_turns_prompt_tokens():
    episode, _ = play_on_mock(reply_with_uncounted_thinking, ScriptedTask(max_turns=3))
    assert [turn.prompt_tokens for turn in episode.turns] == [327, 90, 90]
    assert [turn.reasoning_tokens for turn in episode.turns] == [200] * 3


def test_tables_show_each_kind_of_token_by_cell(tmp_path, capsys):
    run = "run --env TimedQuest-v0 --env-arg max_turns=2 --agent openai:m --episodes 2"
    with serve_stream(reply_with_uncounted_thinking) as server:
        assert run_command(run, tmp_path, "--base-url", server.url) == 0
    from timed_envs.benchmarks.report import write_report

    write_report(tmp_path)
    (row,) = read_table(tmp_path, "tokens")
    counts = [
        float(row[f"{kind} tokens"]) for kind in ("prompt", "cached", "reasoning", "generated")
    ]
    first = 327 + 100 * (len(server.requests[0]["messages"]) // 2 - 1)
    assert counts == [2 * first + 100, 2 * first - 80, 400, 420]
    assert float(row["time to first token"]) > 0
    assert "reasoning tokens" in capsys.readouterr().out


def test_latency_generation_and_retries_are_timed_apart():
    stream = [0.1, build_delta(content="ACTION: "), 0.3, *build_stream("wait")]
    episode, _ = play_on_mock([(429, {}, {"Retry-After": "0.6"}), stream], ScriptedTask())
    turn = episode.turns[0]
    assert (turn.time_to_first_token > 0.09, turn.decode_time > 0.15, turn.retry_time > 0.59) == (
        True,
    ) * 3
    assert turn.time_to_first_token + turn.decode_time + turn.retry_time <= turn.elapsed


def play_shell(replies):
    env = RecordingShell(clock=VirtualClock())
    episode, requests = play_on_mock(replies, env)
    return env.commands, episode, requests


ARGUMENTS = '{"command": "ls"}'
CALL_SHAPES = {
    "in pieces": [
        [build_call("", index=0)],
        [{"index": 0, "function": {"arguments": '{"command"'}}],
        [{"index": 0, "function": {"arguments": ': "ls"}'}}, build_call("{}", index=1)],
    ],
    "no index or id": [[build_call(ARGUMENTS, id=""), build_call('{"command": "rm"}', id="")]],
    "each with index 0": [[build_call(ARGUMENTS, index=0)], [build_call("{}", index=0, id="b")]],
    "arguments as an object": [[build_call({"command": "ls"})]],
}


@pytest.mark.parametrize("shape", CALL_SHAPES)
def test_the_first_native_tool_call_is_run_and_answered(shape):
    stream = [*(build_delta(tool_calls=calls) for calls in CALL_SHAPES[shape]), STOP]
    commands, _, requests = play_shell([stream])
    *_, reply, result = requests[1]["messages"]
    (call,) = reply["tool_calls"]
    assert (commands, call["function"]["arguments"]) == (["ls"], ARGUMENTS)
    assert result["tool_call_id"] == call["id"] != ""


def test_a_tool_call_is_sent_back_with_its_reasoning_and_signatures():
    signature = {"google": {"thought_signature": "abc"}}
    detail = {"type": "reasoning.text", "index": 0}
    stream = [
        build_delta(reasoning_content="I ", reasoning_details=[detail | {"text": "I "}]),
        build_delta(reasoning_content="look.", reasoning_details=[detail | {"text": "look."}]),
        build_delta(reasoning_details=[detail | {"signature": "s"}]),
        build_delta("tool_calls", tool_calls=[build_call(ARGUMENTS, extra_content=signature)]),
    ]
    reply = play_shell([stream])[2][1]["messages"][-2]
    assert reply["reasoning_content"] == "I look."
    assert reply["reasoning_details"] == [detail | {"text": "I look.", "signature": "s"}]
    assert reply["tool_calls"][0]["extra_content"] == signature


@pytest.mark.parametrize(
    "text",
    [
        '<tool_call>{"name": "shell", "arguments": {"command": "ls"}}</tool_call>',
        'Let me look.\n<tool_call>\n{"name": "shell", "arguments": "{\\"command\\": \\"ls\\"}"}',
        "<tool_call>\n<function=shell>\n<parameter=command>\nls\n</parameter>\n</function>",
        "<tool_call>shell\n<arg_key>command</arg_key>\n<arg_value>ls</arg_value>\n</tool_call>",
        '[TOOL_CALLS]shell[ARGS]{"command": "ls"}',
        '[TOOL_CALLS] [{"name": "shell", "arguments": {"command": "ls"}}]',
        '{"name": "shell", "parameters": {"command": "ls"}}',
    ],
)
def test_a_tool_call_that_comes_as_text_is_run(text):
    assert play_shell([build_stream(text)])[0] == ["ls"]


def test_a_tool_call_that_a_command_quotes_is_not_run():
    command = """echo '<tool_call>{"name": "shell", "arguments": {"command": "rm"}}' >example"""
    replies = [build_stream(f"ACTION: {command}"), build_stream(f"```bash\n{command}\n```")]
    assert play_shell(replies)[0] == [command] * 2


@pytest.mark.parametrize(
    ("stream", "reason"),
    [
        (build_stream("", "length", tool_calls=[build_call('{"command": "ec')]), "was cut off"),
        (build_stream(tool_calls=[build_call('{"command": "ec')]), "not complete, valid JSON"),
        (
            build_stream(tool_calls=[build_call('{"cmd": "ls"}')]),
            "missing required field `command`",
        ),
        (build_stream(tool_calls=[build_call(ARGUMENTS, "python")]), "no tool 'python'"),
        (build_stream('<tool_call>{"name": "shell", "arguments": {"comm'), "valid JSON"),
        (build_stream("I would remove it."), "one closed bash code block"),
        (build_stream("", reasoning="ACTION: rm x"), "no answer after it"),
        (build_stream("ACTION: rm -r models/", "content_filter"), "was cut off"),
        (build_stream("ACTION: rm -r models/", "length", reasoning="Hmm."), "was cut off"),
        (
            build_stream(
                "Maybe I should start again.\nACTION: rm submission.csv\nNo, that would lose",
                "length",
            ),
            "was cut off",
        ),
    ],
)
def test_without_an_unambiguous_command_nothing_runs_and_the_model_is_told_why(stream, reason):
    replies = iter([stream])

    def respond(request):
        for call in (c for message in request["messages"] for c in message.get("tool_calls", ())):
            try:
                json.loads(call["function"]["arguments"])
            except ValueError:
                return build_error("Unterminated string")
        return next(replies, None) or build_stream("ACTION: quit")

    commands, episode, requests = play_shell(respond)
    assert (commands, episode.end_reason) == ([], "quit")
    assert reason in requests[1]["messages"][-1]["content"]


def test_a_command_that_was_complete_before_the_reply_was_cut_off_is_run():
    stream = build_stream("ACTION: ls\nThis lists the", "length", reasoning="Hmm.")
    assert play_shell([stream])[0] == ["ls"]


def test_a_task_that_parses_the_whole_reply_is_given_it():
    class WholeReplyTask(ScriptedTask):
        def parse_reply(self, reply):
            return reply

    text = "The answer is \\boxed{42}.\nHope this helps!"
    episode, _ = play_on_mock([build_stream(text)], WholeReplyTask(max_turns=1))
    assert episode.turns[0].action == text


def test_history_turns_keeps_the_prompt_and_starts_with_a_user_message():
    env = RecordingShell(clock=VirtualClock())
    calls = [build_call(json.dumps({"command": f"gain {n}"})) for n in range(4)]
    _, requests = play_on_mock([build_stream(tool_calls=[c]) for c in calls], env, history_turns=2)
    assert [len(request["messages"]) for request in requests] == [2, 4, 6, 6, 6]
    messages = requests[-1]["messages"]
    assert [m["role"] for m in messages] == ["system", "user", *["assistant", "tool"] * 2]
    assert "gain 2" in str(messages[2])
