"""Grading a submission, outside any sandbox."""

import functools
import os
from pathlib import Path

from timed_envs.cache import Download
from timed_envs.mle.answers import Answers
from timed_envs.mle.catalogue import prepare_directory, resolve_competition
from timed_envs.mle.competition import Competition
from timed_envs.mle.leaderboard import Leaderboard
from timed_envs.mle.metrics import Table
from timed_envs.mle.tables import TableError
from timed_envs.records import Grade
from timed_envs.sandbox.files import get_file_version, open_regular_file


class Grader:
    """Grades submissions against a competition's answers and leaderboard.

    Args:
        competition: A `Competition`, its name, or its `module:attribute`.
        data_dir: The directory that has a subdirectory for each competition.
    """

    def __init__(
        self, competition: str | Competition, data_dir: str | os.PathLike[str] | None = None
    ) -> None:
        self.competition = competition = resolve_competition(competition)
        self.directory = prepare_directory(competition, data_dir)
        self.metric = competition.resolve_metric()
        self.answers_path = path = self.directory / "prepared/private" / competition.answers
        self.answers = _read_answers(competition, path, get_file_version(path.stat()))
        self.leaderboard = Leaderboard.read(self._find_leaderboard(), self.metric.lower_is_better)

    def grade(self, path: str | os.PathLike[str]) -> Grade:
        """Return the grade of the regular file at `path`. A link is not followed."""
        try:
            return self.grade_predictions(self.read_predictions(Path(path)))
        except TableError as error:
            return Grade(valid=False, message=str(error))

    def read_predictions(self, path: Path) -> Table:
        """Return a valid file's predictions, or raise a `TableError` that reveals no answer."""
        try:
            with open_regular_file(path) as file:
                return self.answers.align_predictions(file)
        except FileNotFoundError:
            raise TableError(f"There is no {path.name}.") from None
        except OSError as error:
            raise TableError(f"{path.name} cannot be read: {error.strerror or error}.") from None

    def grade_predictions(self, predictions: Table) -> Grade:
        """Return the grade of valid `predictions`."""
        metric = self._compute_metric(predictions)
        return Grade(
            valid=True,
            metric=metric,
            percentile=self.leaderboard.compute_percentile(metric),
            medal=self.leaderboard.get_medal(metric),
            beats_uniform=self.leaderboard.is_better(metric, self.baseline_metric),
            quality=self.leaderboard.compute_quality(metric, self.baseline_metric),
            message="The submission is valid.",
        )

    @functools.cached_property
    def baseline_metric(self) -> float:
        """The metric of `Metric.predict_constant`."""
        return self._compute_metric(self.metric.predict_constant(self.answers.table))

    def _compute_metric(self, predictions: Table) -> float:
        return round(float(self.metric.score(self.answers.table, predictions)), 5) + 0.0

    def _find_leaderboard(self) -> Path:
        path, fallback = self.directory / "leaderboard.csv", self.competition.leaderboard
        if path.exists():
            return path
        if fallback is None:
            raise FileNotFoundError(f"{path} is missing: it needs a `score` column, a row per team")
        return fallback.fetch() if isinstance(fallback, Download) else fallback


@functools.lru_cache(maxsize=8)
def _read_answers(competition: Competition, path: Path, version: object) -> Answers:
    """Return answers that envs share, since they can have millions of rows."""
    return Answers(competition, path)
