"""The 22 competitions of MLE-Bench Lite. The copies of Kaggle's leaderboards are MLE-Dojo's."""

from pathlib import Path
from typing import Any

from timed_envs.cache import Download
from timed_envs.configs import read_yaml
from timed_envs.mle.competition import Competition

_LEADERBOARD_URL = (
    "https://raw.githubusercontent.com/MLE-Dojo/MLE-Dojo/"
    "667a8fd0e959eb47f140ce7e621f831fdb55e5dd/mledojo/competitions/{}/info/private_leaderboard.csv"
)


def _build_competition(name: str, sha256: str | None = None, **fields: Any) -> Competition:
    download = Download(f"{name}.csv", _LEADERBOARD_URL.format(name), sha256) if sha256 else None
    return Competition(name, leaderboard=download, **fields)


_TABLE = read_yaml(Path(__file__).with_suffix(".yaml"))
LITE = tuple(_build_competition(name, **fields) for name, fields in _TABLE.items())
