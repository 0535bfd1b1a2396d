"""Grading the answers of a finished episode."""

import time
from collections.abc import Collection, Hashable, Iterable, Mapping

from timed_envs.reasoning.normalization import normalize_text, parse_number
from timed_envs.reasoning.questions import Question
from timed_envs.records import Attempt

MAX_ANSWER_LENGTH = 20_000
_SUPERSEDED_TIMEOUT_SECONDS = 3.0


def get_answer_key(answer: str) -> Hashable:
    """Return a value that is equal for two spellings of one answer."""
    answer = answer[:MAX_ANSWER_LENGTH]
    value = parse_number(answer)
    return "".join(normalize_text(answer).split()) if value is None else value


def grade_answer(question: Question, answer: str) -> int:
    """Return 1 if `answer` is correct, and otherwise 0."""
    if answer == question.reference:
        return 1
    return int(
        0 < len(answer) <= MAX_ANSWER_LENGTH and question.compare(answer, question.reference)
    )


def grade_answers(
    question: Question, scored_answers: Collection[str], all_answers: Iterable[str]
) -> dict[str, int]:
    """Return the score of each answer.

    `scored_answers` are always graded. The others share one timeout, so that an episode of slow
    answers ends promptly. After it, they are only compared with the reference as strings.
    """
    scores = {answer: grade_answer(question, answer) for answer in set(scored_answers)}
    deadline = time.monotonic() + _SUPERSEDED_TIMEOUT_SECONDS
    for answer in all_answers:
        if answer not in scores:
            is_graded = time.monotonic() < deadline or answer == question.reference
            scores[answer] = grade_answer(question, answer) if is_graded else 0
    return scores


def list_attempts(
    timed_answers: Iterable[tuple[float, str]], scores: Mapping[str, int]
) -> list[Attempt]:
    """Return the log's record of each answer, given with the time from which it stood."""
    attempts, keys = [], set()
    for elapsed, answer in timed_answers:
        score, key = float(scores[answer]), get_answer_key(answer)
        attempts.append(
            Attempt(
                elapsed=elapsed,
                metric=score,
                percentile=score,
                quality=score,
                distinct=key not in keys,
            )
        )
        keys.add(key)
    return attempts
