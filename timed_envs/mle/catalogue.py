"""The registry of competitions, and their data directories."""

import os
import shutil
from pathlib import Path

import filelock
import platformdirs

from timed_envs import cache
from timed_envs.mle.builtin import BUILT_IN
from timed_envs.mle.competition import Competition
from timed_envs.mle.lite import LITE
from timed_envs.registry import Registry

COMPETITIONS = Registry[Competition]("competition", {c.name: c for c in (*BUILT_IN, *LITE)})


def register_competition(competition: Competition) -> None:
    """Register `competition` under its name, in this process."""
    COMPETITIONS.register(competition.name, competition)


def resolve_competition(spec: str | Competition) -> Competition:
    """Return the `Competition` for an instance, a registered name or `module:attribute`."""
    competition = COMPETITIONS.resolve(spec) if isinstance(spec, str) else spec
    if not isinstance(competition, Competition):
        raise ValueError(f"competition must be a Competition or the name of one, not {spec!r}")
    return competition


def prepare_directory(competition: Competition, data_dir: str | os.PathLike[str] | None) -> Path:
    """Return the directory that contains `prepared`. Generated data is written on first use."""
    if data_dir is not None:
        root = Path(data_dir).expanduser().resolve()
    elif competition.generate:
        root = cache.get_cache_directory().resolve() / "competitions"
    else:
        root = platformdirs.user_cache_path("mle-bench") / "data"
    directory = root / competition.name
    prepared = directory / "prepared"
    if competition.generate and not prepared.exists():
        directory.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(directory / ".lock"):
            if not prepared.exists():
                staging = directory / ".staging"
                shutil.rmtree(staging, ignore_errors=True)
                for part in "public", "private":
                    (staging / part).mkdir(parents=True)
                competition.generate(staging)
                staging.rename(prepared)
    for path in prepared / "private" / competition.answers, prepared / "public":
        if not path.exists():
            hint = "Put it there, or set data_dir."
            if competition in LITE:
                hint = (
                    "Install github.com/openai/mle-bench, accept the rules on Kaggle, "
                    f"and run: mlebench prepare -c {competition.name} --data-dir {root}"
                )
            raise FileNotFoundError(f"{path} is missing. {hint}")
    return directory
