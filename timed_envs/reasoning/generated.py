"""Questions that a reasoning-gym task generates."""

import hashlib
import pickle
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from timed_envs.reasoning.process import call_worker, require_module
from timed_envs.reasoning.questions import Question, is_in_split
from timed_envs.reasoning.task_rules import REFUSED_TASKS, SUPPORTED_TASKS, build_task_question
from timed_envs.validation import validate_choice

_MAX_DRAW_COUNT = 200


class GeneratedQuestions:
    """The unbounded sequence of one task's questions in one split. It is loaded on first use."""

    count: int | None = None

    def __init__(self, task: str, config: Mapping[str, Any], split: str | None) -> None:
        if reason := REFUSED_TASKS.get(task):
            raise ValueError(f"The reasoning-gym task {task!r} is not supported: {reason}")
        self._task = validate_choice("dataset", task, SUPPORTED_TASKS)
        if reserved_keys := sorted({"seed", "size"} & config.keys()):
            raise ValueError(
                f"dataset_args must not set {reserved_keys[0]!r}: an episode's seed selects its "
                "question, from an unbounded sequence"
            )
        self._pickled_config, self._split = pickle.dumps(dict(config)), split

    def validate_config(self) -> None:
        """Raise `ValueError` if the task does not accept its config. This loads reasoning-gym."""
        _validate_config(self._task, self._pickled_config)

    def get_question(self, index: int) -> Question:
        """Return the question at `index`."""
        return _generate_question(self._task, self._pickled_config, self._split, index)


@lru_cache(maxsize=128)
def _validate_config(task: str, pickled_config: bytes) -> None:
    require_module("reasoning_gym")
    try:
        call_worker("validate_config", task, pickled_config)
    except ValueError as error:
        raise ValueError(f"dataset_args are invalid for {task!r}: {error}") from None


@lru_cache(maxsize=256)  # a GRPO group, and a sweep's budgets, share a question
def _generate_question(task: str, pickled_config: bytes, split: str | None, index: int) -> Question:
    _validate_config(task, pickled_config)
    for draw_index in range(_MAX_DRAW_COUNT):
        # The library seeds an item with `seed + index`, so consecutive seeds would share items.
        digest = hashlib.sha256(f"{index} {draw_index}".encode()).digest()
        item_seed = int.from_bytes(digest) % (1 << 31)
        try:
            entry = call_worker("generate_entry", task, pickled_config, item_seed)
        except ValueError as error:
            failure = f"{task!r} generated no question with these dataset_args: {error}"
            continue  # some generators give up on a few seeds
        question = build_task_question(task, pickled_config, entry)
        if question.reference and is_in_split(question.text, split):
            return question
        failure = (
            f"split={split!r} is empty: none of {_MAX_DRAW_COUNT} questions of {task!r} is in it. "
            "Widen dataset_args, or omit split."
        )
    raise ValueError(failure)
