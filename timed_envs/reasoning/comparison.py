"""Whether an answer is equivalent to a reference answer."""

import re
from decimal import Decimal

from timed_envs.reasoning.normalization import normalize_text, parse_number, remove_markup
from timed_envs.reasoning.process import call_worker
from timed_envs.reasoning.replies import extract_boxed

MAX_EXPRESSION_LENGTH = 1000

_COMMAND_OR_FUNCTION = re.compile(r"\\[A-Za-z]+|\b(?:sqrt|sin|cos|tan|log|ln|exp|pi)\b")
_OPERATOR = re.compile(r"[\\^+*=<>]")
_LETTER = r"[^\W\d_]"
# Three letters in a row, or two at the start of an identifier or in a text with no digit.
_WORD = re.compile(
    rf"{_LETTER}{{3}}|^{_LETTER}{{2}}\w*$|^(?=\D*$).*{_LETTER}\s*{_LETTER}", re.DOTALL
)
# math-verify would compute these: `1 2 3` as a sum, a time as a ratio, a date as a difference.
_DIGIT_SEQUENCE = re.compile(r"\d\s+\d|\d:\d|^\d+([-/.])\d+\1\d+$")
_NUMBER_WITH_LATEX_UNIT = re.compile(r"[-+\\$\d.,]+\s*\\(?:text|mbox|mathrm)")
_TRAILING_UNIT = re.compile(r"(?<=\d)(?: [a-z]{3,}){1,2}$")
# math-verify drops trailing text as a unit, although these change the answer's meaning.
_QUALIFIERS = (
    re.compile(r"(?i)(?<![a-z])(?:or|not|maybe|perhaps|possibly|either|lor|vee|neg)(?![a-z])"),
    re.compile(r"(?i)dozen|hundred|thousand|illion|squared|cubed|factorial"),
    re.compile(r"\S\s?\\(?:text[a-z]*+|mbox|mathrm)\s*\{[^{}\d^]*+\d"),
)
_MULTIPLE_VALUES = re.compile(r"[,;]|\\pm|\\cup|\bor\b|\band\b")


def is_equivalent(answer: str, reference: str) -> bool:
    """Compare two numbers by value, text as text, and anything else with math-verify."""
    value, reference_value = parse_number(answer), parse_number(reference)
    if value is not None and reference_value is not None:
        return value == reference_value
    if is_same_text(answer, reference):
        return True
    if reference_value is None and _is_text(reference):
        is_quantity = value is not None and not is_hedged(reference, answer)
        return is_quantity and value == _parse_quantity(reference)
    has_multiple_values = reference_value is None and _MULTIPLE_VALUES.search(reference)
    if is_hedged(answer, reference) and not has_multiple_values:
        return False
    if reference_value is not None:
        if (value := _parse_quantity(answer)) is not None:
            return value == reference_value
        reference = f"{reference_value:f}"
    if value is not None:
        answer = f"{value:f}"
    return _is_expression(answer) and bool(call_worker("check_equivalence", answer, reference))


def is_same_text(answer: str, reference: str) -> bool:
    """Compare as text, ignoring case, spacing and LaTeX markup."""
    return normalize_text(answer) == (normalize_text(reference) or reference)


def is_hedged(answer: str, reference: str) -> bool:
    """Return whether only `answer` has an alternative, a negation or a multiplier."""
    return any(pattern.search(answer) and not pattern.search(reference) for pattern in _QUALIFIERS)


def _parse_quantity(text: str) -> Decimal | None:
    """Return the value of a number that a unit in words may follow, or None."""
    return parse_number(_TRAILING_UNIT.sub("", remove_markup(text)))


def _is_expression(answer: str) -> bool:
    """Return whether math-verify would read all of `answer`, and as what it means."""
    if (
        len(answer) > MAX_EXPRESSION_LENGTH
        or extract_boxed(rf"\boxed{{{answer}}}") != answer.strip()
    ):
        return False
    return r"\begin" in answer or not _DIGIT_SEQUENCE.search(remove_markup(answer))


def _is_text(reference: str) -> bool:
    """Return whether math-verify would misread `reference`, as it does a word as a product."""
    if r"\begin" in reference or _NUMBER_WITH_LATEX_UNIT.match(reference):
        return False
    if _OPERATOR.search(text := remove_markup(reference)):
        return False
    return bool(_DIGIT_SEQUENCE.search(text) or _WORD.search(_COMMAND_OR_FUNCTION.sub("0", text)))
