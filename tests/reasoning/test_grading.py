import multiprocessing
import os
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.reasoning.helpers import start_episode
from timed_envs.reasoning import comparison, grading, process, worker
from timed_envs.reasoning.questions import Question

ignore_fork_warning = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def grade(answer, reference):
    return grading.grade_answer(Question("Q", reference), answer)


@pytest.mark.parametrize(
    ("answer", "reference"),
    [
        (r"\frac{1}{2}", "0.5"),
        ("0.333333", r"\frac{1}{3}"),
        (r"\frac{1}{10^7}", "1e-7"),
        (r"2\sqrt{2}", r"\sqrt{8}"),
        ("pi/2", r"\frac{\pi}{2}"),
        ("x = 3", "3"),
        (r"10\%", "10"),
        ("90\u00b0", "90"),
        ("5", r"5\text{ cm}"),
        ("(x+1)^2", "x^2 + 2x + 1"),
        ("2yx", "2xy"),
        (r"x=2 \text{ or } x=1", "1, 2"),
        ("(B)", "B"),
        ("5", "5 apples"),
        (r"\begin{pmatrix} 0.5 \\ 2 \end{pmatrix}", r"\begin{pmatrix}\frac12\\2\end{pmatrix}"),
    ],
)
def test_an_equivalent_answer_scores_1(answer, reference):
    assert grade(answer, reference) == 1


@pytest.mark.parametrize(
    ("answer", "reference"),
    [
        *((hedge, "3") for hedge in ("1, 2, 3", "3, 4", "3 or 4", "4 or 3", r"\pm 3", "[1, 5]")),
        *((hedge, "3") for hedge in (r"3 \text{ or 4}", r"3\text{ (4)}", "3} 4 {", "1 2")),
        (r"3 \text{ million}", "3"),
        ("3 pi", "3"),
        ("3", "3 million"),
        ("not 0", "0"),
        ("Paris or London", "Paris"),
        *(("silent", "listen"), ("no", "on"), ("b a", "a b"), ("ba1", "ab1")),
        (r"\text{dog}", r"\text{god}"),
        *(("14:92", "07:46"), ("2017", "2020-01-02"), ("(2, 1)", "(1, 2)")),
        *(("0.33", r"\frac13"), ("0", r"\frac{1}{10^8}"), ("2^{-100}", "2^{-101}")),
        ("10000000000000001", "10000000000000000"),
    ],
)
def test_a_wrong_or_hedged_answer_scores_0(answer, reference):
    assert grade(answer, reference) == 0


def test_numbers_and_text_need_no_worker(monkeypatch):
    monkeypatch.delattr(comparison, "call_worker")
    answers = "1000", "1,000", r"\$1{,}000.00", r"1\,000", "1e3", "1000 eggs", "1001", "-1000"
    assert [grade(answer, "1000") for answer in answers] == [1] * 6 + [0] * 2
    assert [grade(answer, "Paris") for answer in (r"\text{paris}.", "Rome")] == [1, 0]


def test_hostile_answers_score_0_from_threads_and_have_no_side_effect(tmp_path):
    marker = tmp_path / "marker"
    answers = [
        "9^{9^{9^9}}",
        "(" * 400 + "1" + ")" * 400,
        f"__import__('pathlib').Path('{marker}').touch()",
        *("1" * 10**6, r"\boxed{" * 10**5, "\\text{" + "a" * 19_000, " 1" * 9000),
        *("1e9999", "1e99999999999", "\ud800", "\0", "1/0"),
    ]

    def play_answer(answer):
        info = start_episode().step(f"{answer}\nquit")[4]
        return info["end_reason"], info["score"]

    start = time.monotonic()
    with ThreadPoolExecutor(4) as pool:
        results = [*pool.map(play_answer, [*answers, "10/2"])]
    assert results == [("quit", 0)] * len(answers) + [("quit", 1)]
    assert time.monotonic() - start < 30
    assert not marker.exists()


@ignore_fork_warning
def test_a_check_is_denied_side_effects_and_memory(tmp_path):
    marker = tmp_path / "marker"
    checks = (
        lambda: marker.write_text("x"),
        lambda: subprocess.run(["touch", marker]),
        marker.mkdir,
        socket.socket,
        lambda: bytes(2 * worker.MEMORY_LIMIT_BYTES),
    )
    for check in checks:
        assert not worker.run_restricted(lambda check=check: [check()])
    assert worker.run_restricted(lambda: [bytes(1 << 20)])
    assert not marker.exists()


def test_superseded_answers_share_a_timeout(monkeypatch):
    monkeypatch.setattr(grading, "_SUPERSEDED_TIMEOUT_SECONDS", 0)
    scores = grading.grade_answers(Question("Q", "5"), ["5.0"], ["5.00", "5", "5.0"])
    assert scores == {"5.00": 0, "5": 1, "5.0": 1}


@ignore_fork_warning
def test_a_forked_process_and_a_killed_worker_get_a_new_worker():
    assert grade("10/2", "5") == 1
    original = process._worker.process
    child = multiprocessing.get_context("fork").Process(
        target=lambda: os._exit(process._worker is not None)
    )
    child.start()
    child.join()
    assert (child.exitcode, grade("10/2", "5"), process._worker.process) == (0, 1, original)
    original.kill()
    assert grade("10/2", "5") == 1


def test_a_worker_that_cannot_start_is_an_env_error(monkeypatch, tmp_path):
    monkeypatch.setattr(process, "_worker", None)
    monkeypatch.setattr(process, "_WORKER_PATH", tmp_path / "missing.py")
    assert start_episode().step("10/2\nquit")[4]["end_reason"] == "env_error"
