"""`TimedReasoning-v0`."""

import itertools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from timed_envs.action import Action, Reply
from timed_envs.clock import is_at_most
from timed_envs.env import Info, Observation, TimedEnv
from timed_envs.progress import TurnProgress
from timed_envs.reasoning import replies
from timed_envs.reasoning.files import FileQuestions
from timed_envs.reasoning.generated import GeneratedQuestions
from timed_envs.reasoning.grading import get_answer_key, grade_answers, list_attempts
from timed_envs.reasoning.process import require_module
from timed_envs.reasoning.questions import SPLITS, Question, build_question
from timed_envs.records import Attempt
from timed_envs.validation import validate_choice, validate_integer

DEFAULT_TASK = "chain_sum"

_NO_ANSWER = r"no \boxed{} answer"


class TimedReasoning(TimedEnv):
    r"""One question and a deadline. The agent may revise its answer, and gets no feedback on it.

    Actions:
        An answer, plain or in `\boxed{}`. A last line `quit` ends the episode, after that answer.

    Rewards:
        0 until the last step, and then 1 if the last answer is correct. `score_at_deadline` is the
        score of the answer that stood at the deadline.

    Termination:
        On `quit`. It is truncated at `max_turns`.

    Args:
        dataset: A reasoning-gym task, or a JSONL file with `question` and `answer`. By default
            `chain_sum`.
        dataset_args: The config of the reasoning-gym task.
        split: `train` or `test`, which share no question. By default every question is used.
        **kwargs: As for `TimedEnv`.
    """

    description = (
        r"Answer the question. Put your answer in \boxed{}. You may revise it until you end a "
        "reply with the line quit."
    )
    reply_format = question = ""
    max_reply_tokens = 4096
    example_commands = ("0", "1", "2")
    reset_options = ("question", "answer", "index")

    def __init__(
        self,
        dataset: str | os.PathLike[str] | None = None,
        dataset_args: Mapping[str, Any] | None = None,
        split: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require_module("math_verify")  # now, or else an answer could cause an `env_error`
        self.split = None if split is None else validate_choice("split", split, SPLITS)
        self._questions = _open_dataset(dataset, dataset_args, self.split)
        self._next_index: int | None = None
        self._attempts: list[Attempt] | None = None

    @property
    def reference_answer(self) -> str:
        """The correct answer to this episode's question, for scripted agents and demonstrations."""
        return self._question.reference

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, Info]:
        """Begin an episode on the question at index `seed`, or with no seed on the next one."""
        if seed is not None:
            self._next_index = seed
        return super().reset(seed=seed, options=options)

    def begin(self, options: dict[str, Any]) -> Reply:
        self._question = self._select_question(options)
        self._answers_by_turn: dict[int, str] = {}
        self._attempts = None
        return Reply(self._question.text)

    def play(self, command: str) -> Reply:
        if not (answer := replies.extract_answer(command)):
            return Reply("No answer found.", rejected=True)
        is_first = not self._answers_by_turn
        self._answers_by_turn[self.turns - 1] = answer
        return Reply("Answer recorded.", get_answer_key(answer), discovery=is_first)

    def finish(self) -> None:
        """Grade the answers, and write each turn's score into `history`."""
        answers, history = self._answers_by_turn, self.history
        timely = [a for i, a in answers.items() if is_at_most(history[i].elapsed, self.budget)]
        deadline_answer, last_answer = ["", *timely][-1], ["", *answers.values()][-1]
        scores = grade_answers(self._question, ("", deadline_answer, last_answer), answers.values())
        self.score, self.score_at_deadline = scores[last_answer], scores[deadline_answer]
        self._attempts = list_attempts(
            ((history[i].elapsed, a) for i, a in answers.items()), scores
        )
        answer = ""
        for index, turn in enumerate(history):
            answer = answers.get(index, answer)
            history[index] = replace(turn, score=scores[answer])

    def get_task_info(self) -> Info:
        return {} if self._attempts is None else {"attempts": self._attempts}

    def get_metrics(self) -> dict[str, float]:
        """Return whether it answered by the deadline, and how often it changed its answer."""
        times = [self.history[index].elapsed for index in self._answers_by_turn]
        keys = map(get_answer_key, self._answers_by_turn.values())
        metrics = {
            "answered": float(any(is_at_most(time, self.budget) for time in times)),
            "revisions": sum(first != second for first, second in itertools.pairwise(keys)),
        }
        return metrics | {"first_answer_time": times[0]} if times else metrics

    def get_progress(self) -> list[TurnProgress]:
        """Return what each turn contributed. Thinking is the work, so work is the elapsed time."""
        turns = zip(super().get_progress(), self.history, strict=True)
        return [TurnProgress(progress.filler, turn.elapsed) for progress, turn in turns]

    def split_quit(self, command: str) -> tuple[str, bool]:
        return replies.split_quit(command)

    def format_introduction(self, guidance: str) -> str:
        return f"{self.description}\n\n{guidance}".strip()

    def parse_reply(self, reply: str) -> str | Action:
        return replies.parse_reply(reply) or Action("", parse_error=_NO_ANSWER)

    def format_reply(self, command: str, timeout: float | None = None) -> str:
        return replies.format_reply(command)

    def _select_question(self, options: Mapping[str, Any]) -> Question:
        text, answer, index = map(options.get, self.reset_options)
        if text is not None or answer is not None:
            if text is None or answer is None or index is not None:
                raise ValueError(
                    "The reset options question and answer must be given together, without index"
                )
            return build_question(text, answer)
        if index is not None:
            count = self._questions.count
            index = validate_integer("index", index, high=count and count - 1)
        elif (index := self._next_index) is None:
            index = int(self.np_random.integers(1 << 62))
        self._next_index = index + 1
        return self._questions.get_question(index)


def _open_dataset(
    dataset: object, dataset_args: Mapping[str, Any] | None, split: str | None
) -> FileQuestions | GeneratedQuestions:
    if not isinstance(dataset_args, Mapping | None):
        raise ValueError(f"dataset_args must be a mapping, not {dataset_args!r}")
    if dataset is None or (isinstance(dataset, str) and dataset.isidentifier()):
        questions = GeneratedQuestions(dataset or DEFAULT_TASK, dataset_args or {}, split)
        if dataset or dataset_args:
            questions.validate_config()
        return questions
    if not isinstance(dataset, str | os.PathLike):
        raise ValueError(f"dataset must be a reasoning-gym task or a path, not {dataset!r:.80}")
    if dataset_args:
        raise ValueError(f"dataset_args are for a reasoning-gym task, but {dataset} is a file")
    return FileQuestions(Path(dataset).expanduser(), split)
