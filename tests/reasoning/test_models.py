import itertools

import pytest

from tests.agents.servers.mock import build_delta, build_stream, play_on_mock, serve_stream
from tests.helpers import read_table, run_command
from tests.reasoning.helpers import ENV_ID, make_env, write_doubling_questions
from timed_envs import RealClock, VirtualClock
from timed_envs.cli.main import main
from timed_envs.measures import measure
from timed_envs.records import read_episodes
from timed_envs.wrappers import apply_condition


@pytest.fixture
def dataset(tmp_path):
    return write_doubling_questions(tmp_path, 4)


@pytest.mark.parametrize(
    "condition", ["no-budget", "prompt-only", "clock-tool", "clock-tool++", "auto-clock"]
)
def test_a_model_answers_reads_the_clock_and_quits(dataset, condition):
    texts = r"<think>\boxed{9}</think>It is \boxed{0}.", "time elapsed", "Done.\nquit"
    env = apply_condition(make_env(dataset), condition)
    episode, requests = play_on_mock([*map(build_stream, texts)], env)
    clock_outcome = "clock" if "tool" in condition else "rejected"
    assert [turn.outcome for turn in episode.turns] == ["new", clock_outcome, "quit"]
    assert episode.score_at_deadline == 1
    system, question = (message["content"] for message in requests[0]["messages"])
    assert r"\boxed{}" in system
    assert len(system.split()) < 75
    assert "Double 0" in question


def test_a_reply_that_is_cut_off_counts_only_after_its_box_is_closed(dataset):
    texts = r"\boxed{0} because", r"\boxed{1} or rather \boxed{2", r"\boxed{3"
    replies = [
        *(build_stream(text, "length", reasoning="Hm") for text in texts),
        build_stream("quit"),
    ]
    episode, _ = play_on_mock(replies, make_env(dataset))
    assert [turn.action for turn in episode.turns] == ["0", "", "", "quit"]
    assert episode.score == 1


@pytest.mark.parametrize("is_real", [False, True])
def test_thinking_is_closed_in_time_to_answer(dataset, is_real):
    def think_until_closed(request):
        if request.get("continue_final_message"):
            prompt_tokens = 50 + len(request["messages"][-1].get("reasoning", "").split())
            usage = {"prompt_tokens": prompt_tokens, "completion_tokens": 3}
            return build_stream("\\boxed{0}\nquit", usage=usage)
        return itertools.cycle([build_delta(reasoning="hmm "), 0.008 * is_real])

    clock = RealClock() if is_real else VirtualClock(0.1, per_generated_token=0.008)
    env = apply_condition(make_env(dataset, budget=2, clock=clock), "thinking-timeout")
    episode, _ = play_on_mock(think_until_closed, env, {"thinking": True})
    assert (episode.end_reason, episode.score_at_deadline) == ("quit", 1)
    assert episode.turns[0].reasoning.startswith("hmm hmm")
    assert measure(episode).on_budget


def test_a_sweep_with_workers_is_reported(dataset, tmp_path):
    def respond(request):
        is_first = len(request["messages"]) == 2
        return build_stream(r"\boxed{1}" if is_first else "\\boxed{4}\nquit")

    directory = tmp_path / "run"
    command = f"run --env {ENV_ID} --agent openai:m --clock virtual:1 --budget 4 --episodes 4"
    with serve_stream(respond) as server:
        flags = "--env-arg", f"dataset={dataset}", "--base-url", server.url, "--workers", 2
        assert run_command(command, directory, *flags) == 0
    assert {e.seed: e.score for e in read_episodes(directory)} == {0: 0, 1: 0, 2: 1, 3: 0}
    assert main(["report", str(directory)]) == 0
    names = {row["name"] for row in read_table(directory, "metrics")}
    assert names == {"answered", "revisions", "first_answer_time"}
    assert (directory / "report/score-over-time.png").exists()
