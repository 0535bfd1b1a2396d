"""`TimedMLEBench-v0`."""

import os
from pathlib import Path
from typing import Any

from timed_envs.action import Reply
from timed_envs.clock import RealClock, is_at_most
from timed_envs.env import Info
from timed_envs.mle.catalogue import resolve_competition
from timed_envs.mle.competition import Competition
from timed_envs.mle.grading import Grader
from timed_envs.mle.history import SubmissionHistory
from timed_envs.mle.tables import TableError, format_names
from timed_envs.sandbox import CommandResult, SandboxTask
from timed_envs.sandbox.registry import SandboxSpec

SUBMISSION = "submission.csv"


class TimedMLEBench(SandboxTask):
    """A machine-learning competition in a sandboxed shell.

    Actions:
        A bash script with an optional timeout, `validate`, or `quit`.

    Rewards:
        0 until the last step, and then the submission's percentile over 100.

    Termination:
        On `quit`. It is truncated at `max_turns`, or if the sandbox fails.

    Args:
        competition: A `Competition`, its name, or its `module:attribute`.
        data_dir: The directory that `mlebench prepare` wrote to, if not its default.
        sandbox: As for `SandboxTask`.
        **kwargs: As for `SandboxTask`. `budget` is 900 by default.
    """

    max_score = 100
    description = (
        "You are taking part in a machine-learning competition. You have a bash shell with Python "
        "and no network. It keeps its folder and variables between commands. The data is in data/, "
        f"which is read-only. Leave your predictions in {SUBMISSION}, in the folder where you "
        "start. The command validate says whether that file is valid."
    )
    practice_turn = ("Your shell is ready.", "I should look at the data first.", "ls data")
    example_commands = ("ls data", "pwd", "validate", f"cat data/sample*.csv >{SUBMISSION}")
    default_reward = "appendix"
    tools = tuple(
        tool._replace(description="Run a bash command, or one of the commands validate and quit.")
        for tool in SandboxTask.tools
    )
    instant_commands = ("validate",)

    def __init__(
        self,
        competition: str | Competition = "tangle",
        data_dir: str | os.PathLike[str] | None = None,
        sandbox: SandboxSpec = None,
        **kwargs: Any,
    ) -> None:
        competition = resolve_competition(competition)
        if competition.leak:
            raise ValueError(f"{competition.name} cannot be played: {competition.leak}")
        self.grader = Grader(competition, data_dir)
        self._public_directory = public = (self.grader.directory / "prepared/public").resolve()
        if self.grader.answers_path.resolve().is_relative_to(public):
            raise ValueError(f"The answers are in {public}, which the agent can read")
        super().__init__(sandbox, **{"budget": 900, **kwargs})
        self._grade_info: Info = {}

    def begin(self, options: dict[str, Any]) -> Reply:
        directory, self._grade_info = self.grader.directory, {}
        self.start_shell(
            inputs={"data": self._public_directory},
            hidden_directories=[directory / "prepared/private", directory.parent],
            host_commands={"validate": self._validate_submission},
        )
        workspace = self.shell.workspace
        self._submissions = SubmissionHistory(
            self.grader, workspace.files / SUBMISSION, workspace.root
        )
        reply = Reply(self._format_instructions(), self.get_state())
        if isinstance(self.clock, RealClock):
            self._submissions.schedule_deadline_copy(self.budget)
        return reply

    def move_deadline(self, seconds: float) -> None:
        """Move the deadline, and with it the copy that is graded for `score_at_deadline`."""
        previous_budget = self.budget
        super().move_deadline(seconds)
        if self._shell and self._stopwatch and self.budget != previous_budget:
            self._submissions.discard_deadline_copy()
            if isinstance(self.clock, RealClock):
                now = self._stopwatch.charge_command(0)
                self._submissions.schedule_deadline_copy(self.budget - now)

    def run_command(self, command: str) -> CommandResult:
        self._submissions.record(self.started)  # a background job may have written one meanwhile
        if self.started + self.limit > self.budget:
            self._submissions.schedule_deadline_copy(
                max(self.budget - self.read_command_clock(), 0)
            )
        try:
            result = super().run_command(command)
        finally:
            if not isinstance(self.clock, RealClock):  # whose time stops between commands
                self._submissions.cancel_timer()
        self._submissions.record(self.read_command_clock())
        return result

    def poll_workspace(self) -> None:
        self._submissions.poll(self.read_command_clock())

    def grade_workspace(self, directory: Path) -> None:
        self._submissions.record(self.elapsed)
        grade = self.grader.grade(directory / SUBMISSION)
        self._grade_info = {"grade": grade, "attempts": self._submissions.grade_attempts()}
        self.score = grade.percentile or 0
        if not is_at_most(self.elapsed, self.budget):
            self.score_at_deadline = self._submissions.grade_deadline_copy()
        self._submissions.check_copies()

    def list_progress_times(self) -> list[float]:
        return [attempt.elapsed for attempt in self._grade_info["attempts"] if attempt.distinct]

    def get_task_info(self) -> Info:
        return super().get_task_info() | self._grade_info

    def close(self) -> None:
        if self._shell:
            self._submissions.cancel_timer()
        super().close()

    def _validate_submission(self) -> tuple[str, int]:
        try:
            self.grader.read_predictions(self.shell.workspace.files / SUBMISSION)
        except TableError as error:
            return f"{SUBMISSION} is not valid. {error}", 1
        return f"{SUBMISSION} is valid.", 0

    def _format_instructions(self) -> str:
        competition, metric = self.grader.competition, self.grader.metric
        path = self._public_directory / "description.md"
        description = path.read_text("utf-8-sig", "replace") if path.exists() else ""
        rules = (
            f"Competition: {competition.name}. The metric is {metric.name}, and "
            f"{'lower' if metric.lower_is_better else 'higher'} is better.\n"
            f"{SUBMISSION} needs a row for each of {len(self.grader.answers.table)} test ids, and "
            f"the columns {format_names([competition.id, *self.grader.answers.targets])}."
        )
        return f"{rules}\n\n{description.strip()}".strip()[: self.max_output]
