import pickle
import re
from importlib.util import find_spec
from pathlib import Path

import pytest

from timed_envs.reasoning import generated, process
from timed_envs.reasoning.generated import GeneratedQuestions
from timed_envs.reasoning.grading import grade_answer
from timed_envs.reasoning.replies import format_reply, parse_reply
from timed_envs.reasoning.task_rules import REFUSED_TASKS, SUPPORTED_TASKS, build_task_question

FAST_CONFIGS = {"futoshiki": {"max_board_size": 4}, "knight_swap": {"max_nodes": 6}}


def generate_question(task, index=0):
    return GeneratedQuestions(task, FAST_CONFIGS.get(task, {}), None).get_question(index)


def test_every_task_of_the_library_is_supported_or_refused():
    paths = Path(find_spec("reasoning_gym").origin).parent.rglob("*.py")
    pattern = r'^(?:DATASET_NAME = |register_dataset\()"(\w+)"'
    names = {name for path in paths for name in re.findall(pattern, path.read_text(), re.M)}
    assert sorted(names) == sorted([*SUPPORTED_TASKS, *REFUSED_TASKS])


@pytest.mark.parametrize("task", SUPPORTED_TASKS)
def test_the_reference_scores_1_and_a_wrong_answer_0(task):
    question = generate_question(task)
    reference = question.reference
    assert parse_reply(format_reply(reference)) == reference
    assert question.compare(f"{reference} ", reference)  # the space avoids the exact match
    assert [grade_answer(question, wrong) for wrong in ("", "zzz", "987654")] == [0, 0, 0]


@pytest.mark.parametrize(
    ("task", "metadata", "reference", "right_answers", "wrong_answers"),
    [
        (
            "puzzle24",
            {"numbers": [3, 3, 4, 6]},
            "6*3*4/3",
            [r"4 \times 6 + (3 - 3) = 24"],
            ["4*6*1*1", "24", "4*6+3/3", "4*6/(3-3)", "4*6*3//3", "3**4**6**3", "4*6(3/3)"],
        ),
        ("n_queens", {"valid_answers": ["Q _\n_ Q", "_ Q\nQ _"]}, "", [r"_ Q \\ Q _"], ["Q Q"]),
        ("game_of_life_halting", {}, "False", ["false"], ["True"]),
        ("coin_flip", {}, "0.25", ["1/4"], ["0", "0.2"]),
        ("number_sorting", {}, "['1.0', '2.5']", ["[1, 2.5]"], ["[1.5, 2.5]", "[2.5, 1]"]),
        ("fraction_simplification", {}, r"$\frac{1}{2}$", ["1/2"], ["2/4"]),
        ("base_conversion", {}, "1e3", ["1E3"], ["1000"]),
        ("prime_factorization", {}, "2 \u00d7 3", [r"3 \times 2"], ["6"]),
        ("palindrome_generation", {"letters": [*"aabb"]}, "abba", ["baab"], ["abab", "aba"]),
        (
            "simple_integration",
            {"variable": "x", "integrand": "2*x"},
            "x**2 + C",
            ["x^2 + 1"],
            ["2*x", "Integral(2*x, x)", "x**2 + len('')", "x.expand()**2"],
        ),
    ],
)
def test_alternative_answers_score_and_near_misses_do_not(
    task, metadata, reference, right_answers, wrong_answers
):
    entry = {"question": "Q", "answer": reference, "metadata": metadata}
    question = build_task_question(task, pickle.dumps({}), entry)
    answers = right_answers + wrong_answers
    assert [answer for answer in answers if grade_answer(question, answer)] == right_answers


@pytest.mark.parametrize(
    "task",
    [
        *("binary_matrix", "countdown", "intermediate_integration", "n_queens", "puzzle24"),
        *("polynomial_multiplication", "simple_integration", "spiral_matrix", "string_insertion"),
    ],
)
def test_code_never_reaches_a_scorer_that_calls_eval(task, monkeypatch):
    question = generate_question(task)
    monkeypatch.delattr(process._Worker, "send_request")
    assert grade_answer(question, "__import__('os').getpid()") == 0


def test_another_process_generates_the_same_questions():
    tasks = "isomorphic_strings", "list_functions", "polynomial_multiplication", "ransom_note"
    texts = [generate_question(task, index).text for task in tasks for index in range(4)]
    generated._generate_question.cache_clear()
    process._worker.kill()
    assert [generate_question(task, index).text for task in tasks for index in range(4)] == texts
