"""Questions from a JSON Lines file."""

import json
from decimal import Decimal
from functools import lru_cache
from pathlib import Path

from timed_envs.jsonl import iter_numbered_lines
from timed_envs.reasoning.questions import Question, build_question, is_in_split


class FileQuestions:
    """The questions of one file and split, in the file's order."""

    def __init__(self, path: Path, split: str | None) -> None:
        if not path.is_file():
            raise ValueError(f"dataset must be a JSONL file, but {path} is not a file")
        status = path.stat()
        self._questions = _load_split(path.absolute(), split, status.st_mtime_ns, status.st_size)
        self.count: int | None = len(self._questions)

    def get_question(self, index: int) -> Question:
        """Return the question at `index`, modulo `count`."""
        return self._questions[index % len(self._questions)]


@lru_cache(maxsize=32)
def _load_split(path: Path, split: str | None, *file_version: int) -> tuple[Question, ...]:
    """Return a split's questions. `file_version` is only a cache key."""
    if not (questions := _read_questions(path)):
        raise ValueError(f"{path} has no questions")
    if not (selected := tuple(q for q in questions if is_in_split(q.text, split))):
        raise ValueError(
            f"split={split!r} is empty: all {len(questions)} questions of {path} are in the other "
            "split. Add questions, or omit split to use them all."
        )
    return selected


def _read_questions(path: Path) -> list[Question]:
    questions = []
    for line_number, line in iter_numbered_lines(path):
        try:
            questions.append(_parse_row(line))
        except (ValueError, ArithmeticError, RecursionError) as error:
            raise ValueError(f"{path}, line {line_number}: {error}") from None
    return questions


def _parse_row(line: str) -> Question:
    try:
        row = json.loads(line, parse_float=Decimal, parse_int=Decimal)
    except json.JSONDecodeError as error:
        raise ValueError(
            f"each line must be one complete JSON object ({error.msg}: column {error.colno})"
        ) from None
    if not isinstance(row, dict):
        raise ValueError(f"each line must be a JSON object, not {line[:80]}")
    if missing_keys := [key for key in ("question", "answer") if key not in row]:
        raise ValueError(f"the key {missing_keys[0]!r} is missing, and the row has {list(row)}")
    return build_question(row["question"], row["answer"])
