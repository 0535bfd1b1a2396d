"""The specification of a competition."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from timed_envs.cache import Download
from timed_envs.mle.metrics import METRICS, Metric


@dataclass(frozen=True)
class Competition:
    """A competition whose files are in `<data_dir>/<name>/prepared/{public,private}`.

    Attributes:
        name: The name of its directory.
        metric: A `Metric`, its name in `METRICS`, or its `module:attribute`.
        targets: The columns that are scored. By default, every column of the answers but the id.
        id: The column that identifies a row.
        answers: The file in `private`.
        extra_columns: Whether a submission may have other columns, which are then ignored.
        leaderboard: The fallback if its directory has no `leaderboard.csv`.
        generate: Writes `public` and `private` into a directory, for data that needs no download.
        leak: How its public files reveal the answers, if they do. It then cannot be played.
    """

    name: str
    metric: str | Metric
    targets: Sequence[str] | None = None
    id: str = "id"
    answers: str = "test.csv"
    extra_columns: bool = True
    leaderboard: Download | Path | None = None
    generate: Callable[[Path], None] | None = None
    leak: str | None = None

    def __post_init__(self) -> None:
        self.resolve_metric()
        if isinstance(self.targets, str):
            raise ValueError(f"targets must be a list of columns, not {self.targets!r}")
        object.__setattr__(self, "targets", self.targets and tuple(self.targets))

    def resolve_metric(self) -> Metric:
        """Return the `Metric` that `metric` names."""
        metric = METRICS.resolve(self.metric) if isinstance(self.metric, str) else self.metric
        if not isinstance(metric, Metric):
            raise ValueError(f"metric must be a Metric or the name of one, not {self.metric!r}")
        return metric
