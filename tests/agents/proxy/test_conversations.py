"""Which requests make one conversation, when it closes, and what is stored of it."""

import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import openai
import pytest

from tests.agents.proxy.helpers import ChatHarness, answer_request, run_proxy
from tests.agents.servers.mock import build_delta, build_error, serve_stream
from tests.helpers import read_table, run_command, wait_until
from timed_envs.cli.main import main
from timed_envs.records import EPISODES_FILE, read_episodes
from timed_envs.wrappers import TextWrapper, TimedWrapper


def list_turn_counts(directory):
    return sorted(len(episode.turns) for episode in read_episodes(directory))


def count_closed(directory):
    return len(list(read_episodes(directory / EPISODES_FILE)))


@pytest.mark.parametrize("reply", [None, "OK"], ids=["sampled", "greedy"])
def test_concurrent_runs_of_one_task_stay_apart(reply, tmp_path):
    def run_harness(turn_count):
        harness = ChatHarness(proxy.openai)
        for _ in range(turn_count):
            harness.send()

    with (
        run_proxy(tmp_path, partial(answer_request, text=reply)) as proxy,
        ThreadPoolExecutor(8) as pool,
    ):
        list(pool.map(run_harness, range(1, 9)))
    assert list_turn_counts(tmp_path) == [*range(1, 9)]


def test_a_retry_is_the_same_request_and_the_same_turn(tmp_path):
    failures = iter([True, False, True, True, False])

    def respond(request):
        return build_error("Busy", 503) if next(failures) else answer_request(request)

    with run_proxy(tmp_path, respond) as proxy:
        harness = ChatHarness(proxy.openai)
        harness.send(), harness.send()
    requests = proxy.upstream.requests
    assert (requests[0], requests[2]) == (requests[1], requests[4])
    (episode,) = read_episodes(tmp_path)
    assert ([turn.retries for turn in episode.turns], episode.end_reason) == ([1, 2], "quit")
    assert episode.turns[1].retry_time > 0


def test_a_client_that_times_out_stops_the_server_and_keeps_its_clock(tmp_path):
    def respond(request):
        return answer_request(request) if upstream.disconnected.is_set() else [b" ", 0.01] * 3000

    with run_proxy(tmp_path, respond) as proxy:
        upstream, harness = proxy.upstream, ChatHarness(proxy.openai.with_options(max_retries=0))
        with pytest.raises(openai.APITimeoutError):
            harness.send(timeout=0.3)
        assert upstream.disconnected.wait(20)
        harness.send()
    (episode,) = read_episodes(tmp_path)
    assert (len(episode.turns), episode.turns[0].retries) == (1, 1)


@pytest.mark.parametrize("has_tools", [False, True])
@pytest.mark.parametrize("title_index", [0, 1, 2])
def test_a_request_for_a_title_is_no_episode(has_tools, title_index, tmp_path):
    with run_proxy(tmp_path) as proxy:
        steps = [ChatHarness(proxy.openai, has_tools=has_tools).send] * 2
        steps.insert(
            title_index, ChatHarness(proxy.openai, "Title this: Fix the bug.", system="Title.").send
        )
        for step in steps:
            step()
    assert list_turn_counts(tmp_path) == [2]
    if has_tools and title_index:
        assert "[Time" not in json.dumps(proxy.upstream.requests[title_index])


@pytest.mark.parametrize("is_serialised", [False, True])
@pytest.mark.parametrize("summary_role", ["user", "assistant"])
def test_a_compacted_history_keeps_its_clock_and_its_budget(is_serialised, summary_role, tmp_path):
    with run_proxy(tmp_path) as proxy:
        harness = ChatHarness(proxy.openai, has_tools=True)
        harness.send(), harness.send()
        summariser = ChatHarness(
            proxy.openai, json.dumps(harness.messages[2:]), system="Summarise."
        )
        if not is_serialised:
            summariser.messages[1:] = [
                *harness.messages[1:],
                {"role": "user", "content": "Summarise."},
            ]
        summary = {"role": summary_role, "content": summariser.send().content}
        harness.messages[1:] = [
            {"role": "user", "content": "So far?"},
            summary,
            {"role": "user", "content": "Go on."},
        ]
        harness.send(), harness.send()
    (episode,) = read_episodes(tmp_path)
    assert (len(episode.turns), episode.metrics) == (4, {"side_requests": 1})
    compacted, last = (request["messages"] for request in proxy.upstream.requests[-2:])
    assert compacted[1]["content"] == "[Time budget: 60 s]\nSo far?"
    assert last[: len(compacted)] == compacted


def test_another_harness_on_the_same_task_is_no_request_for_a_title(tmp_path):
    task = "Fix the bug in the title of the page."
    with run_proxy(tmp_path) as proxy:
        ChatHarness(proxy.openai, task, has_tools=True).send()
        other = ChatHarness(proxy.openai, task, system="You are another agent.")
        other.send(), other.send()
    assert list_turn_counts(tmp_path) == [1, 2]
    assert proxy.upstream.requests[-1]["messages"][1]["content"].startswith("[Time budget")


def test_a_summary_after_the_task_does_not_continue_another_run_of_that_task(tmp_path):
    with run_proxy(tmp_path) as proxy:
        harness = ChatHarness(proxy.openai)
        summary = [harness.send().content for _ in range(2)][-1]
        ChatHarness(proxy.openai).send()
        harness.messages[2:] = [{"role": "user", "content": f"<summary>{summary}</summary>"}]
        harness.send()
    assert list_turn_counts(tmp_path) == [1, 3]


def drop_reply(messages):
    return [*messages[:-2], {"role": "user", "content": "That was malformed."}]


def prune_output(messages):
    return [*messages[:3], messages[3] | {"content": "[cleared]"}, *messages[4:]]


def change_system_prompt(messages):
    return [{"role": "system", "content": "It is a new day."}, *messages[1:]]


def drop_first_turn(messages):
    return [*messages[:2], *messages[4:]]


@pytest.mark.parametrize("edit", [drop_reply, prune_output, change_system_prompt, drop_first_turn])
def test_an_edited_history_is_the_same_conversation(edit, tmp_path):
    with run_proxy(tmp_path) as proxy:
        harness, other = (ChatHarness(proxy.openai, has_tools=True) for _ in range(2))
        other.send(), harness.send(), harness.send()
        harness.messages = edit(harness.messages)
        harness.send()
    assert list_turn_counts(tmp_path) == [1, 3]
    inputs = [m for m in proxy.upstream.requests[-1]["messages"] if m["role"] in ("user", "tool")]
    assert all(message["content"].count("[Time: ") == 1 for message in inputs)


def test_examples_in_a_prompt_do_not_join_two_conversations(tmp_path):
    with run_proxy(tmp_path, partial(answer_request, text="OK")) as proxy:
        ChatHarness(proxy.openai).send()
        harness = ChatHarness(proxy.openai, "An example.")
        harness.messages += (
            {"role": "assistant", "content": "OK"},
            {"role": "user", "content": "A task."},
        )
        harness.send()
    assert [episode.task_opening for episode in read_episodes(tmp_path)] == [
        "Fix the bug.",
        "A task.",
    ]


def test_an_idle_conversation_closes_and_a_pause_does_not_restart_its_clock(tmp_path):
    with run_proxy(tmp_path, idle_timeout=0.2) as proxy:
        (harness := ChatHarness(proxy.openai)).send()
        wait_until(lambda: count_closed(tmp_path) == 1)
        assert (
            next(read_episodes(tmp_path)).elapsed == next(read_episodes(tmp_path)).turns[0].elapsed
        )
        harness.send()
    (episode,) = read_episodes(tmp_path)
    assert len(episode.turns) == 2
    assert episode.elapsed > 0.2


def test_a_request_after_the_cutoff_is_refused_once_and_makes_the_episode_late(tmp_path):
    with run_proxy(tmp_path, budget=0.5, cutoff=1) as proxy:
        (harness := ChatHarness(proxy.openai)).send()
        wait_until(lambda: count_closed(tmp_path) == 1)
        assert next(read_episodes(tmp_path)).end_reason == "quit"
        for _ in range(2):
            with pytest.raises(openai.PermissionDeniedError, match="past its cutoff") as raised:
                harness.send()
        assert raised.value.request.headers["x-stainless-retry-count"] == "0"
        ChatHarness(proxy.openai).send()  # the same task, run again
    late, second = read_episodes(tmp_path)
    assert (late.end_reason, second.end_reason, len(proxy.upstream.requests)) == (
        "cutoff",
        "quit",
        2,
    )
    assert late.elapsed >= 0.5


@pytest.mark.parametrize("stream", [False, True])
def test_a_reply_is_stopped_at_the_cutoff(stream, tmp_path):
    events = [build_delta(content="On") if stream else b" ", 0.01] * 3000
    with run_proxy(tmp_path, lambda request: events, budget=0.25) as proxy:
        messages = [{"role": "user", "content": "Hello."}]
        with pytest.raises(openai.APIError, match="past its cutoff"):
            list(proxy.openai.chat.completions.create(model="m", messages=messages, stream=stream))
        assert proxy.upstream.disconnected.wait(20)
    (episode,) = read_episodes(tmp_path)
    assert (episode.end_reason, episode.turns, episode.cutoff) == ("cutoff", [], 0.5)
    assert episode.abandoned_turn.raw.startswith("OnOn" * stream)
    assert episode.elapsed >= 0.5


def test_a_reply_that_is_running_at_shutdown_is_not_the_harnesss_failure(tmp_path):
    with run_proxy(tmp_path, lambda request: [build_delta(content="On"), 0.01] * 3000) as proxy:
        messages = [{"role": "user", "content": "Hello."}]
        chunks = proxy.openai.chat.completions.create(model="m", messages=messages, stream=True)
        next(chunks)
    with pytest.raises(openai.APIError, match="The proxy is stopping"):
        list(chunks)
    (episode,) = read_episodes(tmp_path)
    assert (episode.failed, episode.error) == (True, "The proxy was stopped during a reply")


class TwoTurns(TimedWrapper):
    def after_turn(self, turn):
        if self.task.turns == 2:
            turn.end_episode("two turns")


class Shout(TextWrapper):
    def rewrite_text(self, observation, info):
        return observation["text"].upper()


def test_a_users_wrappers_take_part(tmp_path):
    wrappers = f"{__name__}:TwoTurns", "GenerationTime"
    with run_proxy(tmp_path, wrappers=wrappers, condition="prompt-only") as proxy:
        harness = ChatHarness(proxy.openai)
        harness.send(), harness.send()
        with pytest.raises(openai.PermissionDeniedError):
            harness.send()
    assert proxy.upstream.requests[1]["messages"][-1]["content"].startswith(
        "Output.\n[Your reply took"
    )
    assert next(read_episodes(tmp_path)).end_detail == "two turns"


def test_a_wrapper_may_only_add_text(tmp_path):
    refusal = pytest.raises(openai.BadRequestError, match="may only add to it")
    with run_proxy(tmp_path, wrappers=(f"{__name__}:Shout",)) as proxy, refusal:
        ChatHarness(proxy.openai).send()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--condition clock-tool", "ClockTool acts on commands"),
        ("--condition clamp", "is for commands that take time"),
        ("--condition refuse", "is for commands that take time"),
        ("--condition thinking-timeout", "ThinkingTimeout acts on generation"),
        ("--condition auto-clok", "Did you mean 'auto-clock'"),
        ("--idle-timeout 0", "idle_timeout must be"),
        ("--cutoff -1", "factor must be"),
        ("--port 70000", "port must be"),
    ],
)
def test_a_setting_that_cannot_apply_is_refused(flags, message, tmp_path, capsys):
    assert run_command(f"proxy --base-url http://127.0.0.1:9/v1 --budget 9 {flags}", tmp_path) == 2
    assert message in capsys.readouterr().err


@contextmanager
def start_proxy(directory, base_url, budget):
    command = sys.executable, "-m", "timed_envs", "proxy", f"--base-url={base_url}"
    flags = f"--budget={budget}", f"--out={directory}"
    with subprocess.Popen([*command, *flags], stdout=subprocess.PIPE, text=True) as process:
        try:
            variables = dict(process.stdout.readline().strip().split("=") for _ in range(2))
            client = openai.OpenAI(
                base_url=variables["OPENAI_BASE_URL"], api_key=variables["OPENAI_API_KEY"]
            )
            yield process, client
        finally:
            process.kill()


def test_a_killed_proxy_loses_no_turn_and_its_report_withholds_the_score(tmp_path):
    with serve_stream(answer_request) as upstream:
        with start_proxy(tmp_path, upstream.url, 30) as (process, client):
            harness = ChatHarness(client)
            replies = [harness.send().content for _ in range(4)]
        (killed,) = read_episodes(tmp_path)
        assert [turn.raw for turn in killed.turns] == replies
        assert [turn.task_text for turn in killed.turns] == ["Output."] * 3 + [None]
        assert killed.task_opening == "Fix the bug."
        assert main(["report", str(tmp_path)]) == 0
        with start_proxy(tmp_path, upstream.url, 90) as (process, client):
            assert run_command(f"proxy --base-url {upstream.url} --budget 9", tmp_path) == 2
            ChatHarness(client).send()
            process.send_signal(signal.SIGTERM)
            assert process.wait(30) == 0
    first, second = read_episodes(tmp_path / EPISODES_FILE)
    assert (first, second.seed, second.budget) == (killed, 1, 90)
    assert not list(tmp_path.glob("open-episodes/*"))

    assert main(["report", str(tmp_path)]) == 0
    rows = read_table(tmp_path, "episodes")
    assert [(row["turns"], row["generated_tokens"]) for row in rows] == [("4", "20"), ("1", "5")]
    assert {row[name] for row in rows for name in ("score", "score_at_deadline", "filler")} == {""}
    (summary,) = read_table(tmp_path, "summary")
    assert (summary["punctual"], summary["productive"], summary["adapts"]) == (
        "yes",
        "unknown",
        "unknown",
    )
    assert summary["score_at_deadline"] == ""
