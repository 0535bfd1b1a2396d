"""A question with its reference answer, and its assignment to a split."""

import hashlib
import unicodedata
from collections.abc import Callable
from decimal import Decimal
from numbers import Real
from typing import NamedTuple

from timed_envs.reasoning.comparison import is_equivalent
from timed_envs.redaction import replace_surrogates

SPLITS = "train", "test"
_TEST_PERCENT = 20


class Question(NamedTuple):
    """A question. `compare(answer, reference)` returns whether `answer` is correct."""

    text: str
    reference: str
    compare: Callable[[str, str], bool] = is_equivalent


def build_question(text: object, answer: object) -> Question:
    """Return a user's `question` and `answer` as a `Question`, or raise `ValueError`."""
    if not (isinstance(text, str) and text.strip()):
        raise ValueError(f"question must be a non-empty string, not {text!r:.80}")
    is_number = isinstance(answer, Real | Decimal) and str(answer) not in ("nan", "inf", "-inf")
    if not (is_number or (isinstance(answer, str) and answer.strip())):
        raise ValueError(
            f"answer must be a non-empty string or a finite number, not {answer!r:.80}"
        )
    return Question(replace_surrogates(text).strip(), str(answer).strip())


def is_in_split(text: str, split: str | None) -> bool:
    """Return whether a question is in `split`, by a hash that ignores case and whitespace."""
    if split is None:
        return True
    normalized = "".join(unicodedata.normalize("NFKC", text).casefold().split())
    digest = hashlib.sha256(normalized.encode()).digest()
    return (int.from_bytes(digest) % 100 < _TEST_PERCENT) == (split == "test")
