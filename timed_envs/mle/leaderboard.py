"""Ranking a score against other teams' scores."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from timed_envs.mle.tables import CsvReader, TableError


class Leaderboard:
    """The teams' scores, in any order."""

    def __init__(self, scores: Iterable[float], lower_is_better: bool) -> None:
        self._sign = 1 if lower_is_better else -1
        self._losses = np.sort(self._sign * np.fromiter(scores, float))
        if not len(self._losses) or not np.isfinite(self._losses).all():
            raise TableError("It needs at least one score, and all must be finite.")

    @classmethod
    def read(cls, path: Path, lower_is_better: bool) -> Leaderboard:
        """Read the `score` column of a CSV file."""
        try:
            with path.open("rb") as file:
                reader = CsvReader(file)
                reader.header = [name.lower() for name in reader.header]
                (column,) = reader.find_columns(["score"])
                scores = (reader.parse_numbers([row[column]])[0] for row in reader.iter_rows())
                return cls(scores, lower_is_better)
        except TableError as error:
            raise ValueError(f"The leaderboard {path} cannot be read. {error}") from None

    def is_better(self, score: float, other: float) -> bool:
        """Return whether `score` is strictly better than `other`."""
        return self._sign * score < self._sign * other

    def compute_percentile(self, score: float) -> float:
        """Return the percentage of teams that `score` beats. Ties count half."""
        loss = self._sign * score
        return float(50 * ((self._losses > loss).mean() + (self._losses >= loss).mean()))

    def get_medal(self, score: float) -> str | None:
        """Return the medal for `score`, by Kaggle's rules."""
        team_count = len(self._losses)
        if team_count < 100:
            ranks = team_count // 10, team_count // 5, team_count * 2 // 5
        elif team_count < 250:
            ranks = 10, team_count // 5, team_count * 2 // 5
        elif team_count < 1000:
            ranks = 10 + team_count // 500, 50, 100
        else:
            ranks = 10 + team_count // 500, team_count // 20, team_count // 10
        for medal, rank in zip(("gold", "silver", "bronze"), ranks, strict=True):
            if self._sign * score <= self._losses[max(rank, 1) - 1]:
                return medal
        return None

    def compute_quality(self, score: float, baseline: float) -> float:
        """Interpolate `score` between 0 at `baseline`, 0.5 at the median and 1 at the best team."""
        loss, baseline_loss = self._sign * score, self._sign * baseline
        best, median = self._losses[0], np.median(self._losses)
        if loss >= baseline_loss:
            return 0.0
        if loss <= best:
            return 1.0
        if best < median < baseline_loss:
            return float(np.interp(loss, [best, median, baseline_loss], [1, 0.5, 0]))
        return float(np.interp(loss, [best, baseline_loss], [1, 0]))
