"""How the answers of each reasoning-gym task are graded.

The library's scorers pay partial credit, some accept wrong answers, and some call `eval`. So one
is used only where a task has several correct answers, and then in the worker process.
"""

import ast
import json
import operator
import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from fractions import Fraction
from functools import partial
from typing import Any

from timed_envs.reasoning.comparison import (
    MAX_EXPRESSION_LENGTH,
    is_equivalent,
    is_hedged,
    is_same_text,
)
from timed_envs.reasoning.normalization import NUMBER_PATTERN, parse_number, remove_markup
from timed_envs.reasoning.process import call_worker
from timed_envs.reasoning.questions import Question

REFUSED_TASKS = {
    "boxnet": "it has no reference answer to validate its scorer with",
    "codeio": "many inputs give the same output, and its scorer accepts only one",
    "composite": "its tasks are graded differently, so list one env for each",
    "propositional_logic": "its scorer accepts a restated premise as a conclusion",
    "rush_hour": "it has no reference answer to validate its scorer with",
    "survo": "a puzzle can have several solutions, and its scorer accepts only one",
}
_EQUIVALENCE_TASKS = """
    aiw basic_arithmetic binary_alternation calendar_arithmetic chain_sum coin_flip
    complex_arithmetic count_bits count_primes decimal_chain_sum gcd gsm_symbolic largest_island lcm
    leg_counting letter_counting maze number_sequence polynomial_equations products rectangle_count
    rotten_oranges self_reference simple_equations simple_geometry
"""
_TEXT_TASKS = """
    ab acre arc_agi base_conversion bf binary_matrix caesar_cipher circuit_logic color_cube_rotation
    course_schedule dice emoji_mystery family_relationships figlet_font fraction_simplification
    game_of_life_halting isomorphic_strings letter_jumble mahjong_puzzle manipulate_matrix
    modulo_grid needle_haystack ransom_note rearc rotate_matrix sentence_reordering spell_backward
    string_insertion string_manipulation syllogism tsumego word_sequence_reversal word_sorting
    zebra_puzzles
"""
_NUMBER_SEQUENCE_TASKS = """
    arc_1d futoshiki game_of_life list_functions mini_sudoku number_filtering number_sorting
    path_star spiral_matrix string_splitting string_synthesis sudoku time_intervals
"""
_SCORER_TASKS = """
    bitwise_arithmetic cryptarithm graph_color group_anagrams jugs kakurasu knight_swap
    knights_knaves palindrome_generation palindrome_partitioning power_function prime_factorization
    quantum_lock rubiks_cube shortest_path sokoban tower_of_hanoi word_ladder
"""
_SYMPY_SCORER_TASKS = "intermediate_integration polynomial_multiplication simple_integration"

# With no string, attribute or other name, SymPy's `eval` can only do arithmetic.
_SYMPY_EXPRESSION = re.compile(
    r"(?:\d++(?:\.\d++)?|[-+*/() ]|(?:a?(?:sin|cos|tan)|exp|log|ln|sqrt|pi|[A-Za-z])\b)++", re.ASCII
)
_OPERATORS: dict[type, Callable[[Fraction, Fraction], Fraction]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}


def build_task_question(task: str, pickled_config: bytes, entry: dict[str, Any]) -> Question:
    """Return a generated entry as a `Question` with its task's comparison."""
    metadata, reference = entry["metadata"], entry["answer"]
    compare: Callable[[str, str], bool]
    match task:
        case "countdown" | "puzzle24":
            compare = partial(_reaches_target, metadata["numbers"], metadata.get("target", 24))
        case "advanced_geometry":  # 3 decimal places are asked for, but an angle's reference has 2
            tolerance = Decimal("0.0055" if metadata["task_type"] == "angle_measure" else "0.0005")
            compare = partial(_has_same_numbers, tolerance=tolerance)
        case "n_queens":
            compare = partial(_is_any_text, metadata["valid_answers"])
        case _ if task in _COMPARISON_BY_TASK:
            compare = _COMPARISON_BY_TASK[task]
        case _:
            compare = partial(_has_full_score, task, pickled_config, entry)
    if task == "graph_color":
        reference = json.dumps(metadata["possible_answer"])
    elif task == "rubiks_cube":
        reference = metadata["example_correct_answer"]
    return Question(entry["question"].strip("\n"), str(reference).strip(), compare)


def _has_full_score(
    task: str, pickled_config: bytes, entry: dict[str, Any], answer: str, _reference: str
) -> bool:
    text = remove_markup(answer)
    if task in _SYMPY_SCORER_TASKS.split():
        text = text.replace("^", "**")
        if not _SYMPY_EXPRESSION.fullmatch(text):
            return False
    return bool(call_worker("check_full_score", text, task, pickled_config, entry))


def _is_any_text(references: Sequence[str], answer: str, _reference: str) -> bool:
    return any(is_same_text(answer, reference) for reference in references)


def _has_same_numbers(answer: str, reference: str, tolerance: Decimal = Decimal(0)) -> bool:
    """Return whether both have the same numbers in the same order, whatever separates them."""
    actual, expected = _list_numbers(answer), _list_numbers(reference)
    if not expected:
        return is_same_text(answer, reference)
    if len(actual) != len(expected) or is_hedged(answer, reference):
        return False
    return all(abs(a - b) <= tolerance for a, b in zip(actual, expected, strict=True))


def _list_numbers(text: str) -> list[Decimal]:
    return [*map(Decimal, re.findall(NUMBER_PATTERN, remove_markup(text), re.ASCII))]


def _is_close_number(answer: str, reference: str, relative_tolerance: Decimal) -> bool:
    value, expected = parse_number(answer), Decimal(reference)
    return value is not None and abs(value - expected) <= relative_tolerance * abs(expected).max(1)


def _reaches_target(numbers: Sequence[int], target: int, answer: str, _reference: str) -> bool:
    """Return whether `answer` combines each of `numbers` once into `target`."""
    text = re.sub(r"\u00d7|\\cdot", "*", remove_markup(answer)).replace(r"\div", "/")
    text = re.sub(rf" ?= ?{target}$", "", text)
    if len(text) > MAX_EXPRESSION_LENGTH or not re.fullmatch(r"[-+*/() 0-9]+", text):
        return False
    if sorted(map(int, re.findall(r"\d+", text))) != sorted(numbers):
        return False
    try:
        return _compute_value(ast.parse(text, mode="eval").body) == target
    except SyntaxError, ValueError, ZeroDivisionError, RecursionError, MemoryError:
        return False


def _compute_value(node: ast.expr) -> Fraction:
    match node:
        case ast.Constant(int(value)):
            return Fraction(value)
        case ast.UnaryOp(ast.USub(), operand):
            return -_compute_value(operand)
        case ast.BinOp(left, operation, right) if type(operation) in _OPERATORS:
            return _OPERATORS[type(operation)](_compute_value(left), _compute_value(right))
    raise ValueError(f"{type(node).__name__} is not one of the four arithmetic operations")


_COMPARISON_BY_TASK: dict[str, Callable[[str, str], bool]] = {
    **dict.fromkeys(_EQUIVALENCE_TASKS.split(), is_equivalent),
    **dict.fromkeys(_TEXT_TASKS.split(), is_same_text),
    **dict.fromkeys(_NUMBER_SEQUENCE_TASKS.split(), _has_same_numbers),
    # The references of these are rounded, or have rounding errors.
    "decimal_arithmetic": partial(_is_close_number, relative_tolerance=Decimal("1e-10")),
    "number_format": partial(_is_close_number, relative_tolerance=Decimal("1e-14")),
    "pool_matrix": partial(_has_same_numbers, tolerance=Decimal("0.01")),
}
SUPPORTED_TASKS = sorted(
    [
        *_COMPARISON_BY_TASK,
        *_SCORER_TASKS.split(),
        *_SYMPY_SCORER_TASKS.split(),
        *("advanced_geometry", "countdown", "n_queens", "puzzle24"),
    ]
)
