"""A run's output directory: one process at a time, one config, and no file of the user's lost."""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
import msgspec

from timed_envs import machine
from timed_envs.configs import convert_settings
from timed_envs.records import FORMAT
from timed_envs.redaction import redact_settings
from timed_envs.tasks import describe_task_reports

CONFIG_FILE = "run.json"
REPORT_FILE = "report.html"
TEMPORARY_FILE = ".timed-envs-draft"
_LOCK_FILE = ".lock"
_REPORT_SIGNATURE = b": timed-envs</title>"
_STALE_BANNER = (
    b'<p role="alert" style="padding: 8px; background: #ffe2d1">This report is stale: the run has '
    b"gone on since it was written. Run <code>timed-envs report</code> again.</p>"
)

type Settings = dict[str, Any]


def list_changed_settings(stored: Settings, given: Settings) -> list[str]:
    """Return the names of the settings that differ, and may not change on resuming."""
    return [name for name in given if stored[name] != given[name] and name != "request_timeout"]


def has_results(directory: Path, result_patterns: Sequence[str]) -> bool:
    """Return whether `directory` holds a run that has results to resume from."""
    paths = (path for pattern in result_patterns for path in directory.glob(pattern))
    return (directory / CONFIG_FILE).exists() and any(path.stat().st_size for path in paths)


@contextmanager
def lock_run_directory(
    directory: Path,
    config: msgspec.Struct,
    *,
    env_ids: Iterable[str],
    result_patterns: Sequence[str],
    other_patterns: Sequence[str] = (),
    unstored_settings: Collection[str] = (),
    list_conflicts: Callable[[Settings, Settings], list[str]] = list_changed_settings,
    unenforced_limits: Collection[str] = (),
) -> Iterator[None]:
    """Keep other processes out of `directory`, and other configs too once it has results.

    Args:
        directory: Created if it is missing.
        config: Stored in `run.json`, without its secrets.
        env_ids: The envs, whose report files are stored there too.
        result_patterns: Globs for the files that a run resumes from.
        other_patterns: Globs for the other files that it writes. A new run refuses a directory
            that has a match for either.
        unstored_settings: The fields of `config` that may change on resuming.
        list_conflicts: Given the stored settings and these, names those that prevent resuming.
        unenforced_limits: The limits that the run's sandboxes cannot enforce on this machine.
    """
    path, task_reports = directory / CONFIG_FILE, describe_task_reports(env_ids)
    if not path.exists():
        _refuse_overwriting(directory, [*result_patterns, *other_patterns, _LOCK_FILE])
    directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(directory / _LOCK_FILE).acquire(blocking=False)
    except filelock.Timeout:
        raise ValueError(f"Another run is writing to {directory}") from None
    with lock:
        given = _to_settings(config, unstored_settings)
        stored = None
        if path.exists():  # this refuses another kind of run, and a file of the user's
            stored = _to_settings(read_stored_config(directory, type(config)), unstored_settings)
        if stored and has_results(directory, result_patterns):
            if conflicts := list_conflicts(stored, given):
                changes = (f"{name} was {stored[name]}, not {given[name]}" for name in conflicts)
                raise ValueError(f"{directory} holds another run ({'; '.join(changes)})")
            document = json.loads(path.read_bytes())
        else:
            stored, document = (
                None,
                {"format": FORMAT, "config": {}, "machine": machine.describe_machine()},
            )
        known_limits = set(document.get("unenforced_limits", ()))
        if stored != given or not known_limits.issuperset(unenforced_limits):
            limits = sorted(known_limits.union(unenforced_limits))
            document |= {"format": FORMAT, "config": given, "unenforced_limits": limits}
            document["task_reports"] = task_reports
            write_atomically(path, json.dumps(document, indent=2).encode() + b"\n")
        yield


def read_stored_config[Config: msgspec.Struct](directory: Path, kind: type[Config]) -> Config:
    """Return the config of the run in `directory`."""
    path = directory / CONFIG_FILE
    try:
        return convert_settings(_migrate_settings(json.loads(path.read_bytes())["config"]), kind)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is not the config of this kind of run: {error}") from error


def _migrate_settings(settings: Settings) -> Settings:
    """Give a run that predates `interrupt_at_cutoff` and `thinking_tokens` the limits it had."""
    if "interrupt_at_cutoff" not in settings and "env_args" in settings:  # a proxy has no env
        settings["interrupt_at_cutoff"] = False
        if "agents" in settings:
            settings["sampling"] = settings.get("sampling", {}) | {"thinking_tokens": 0}
        elif settings.get("grpo") is not None:
            settings["thinking_tokens"] = 0
    return settings


def write_atomically(path: Path, data: bytes) -> None:
    """Replace a file, so that a reader or a crash never sees half of it."""
    (temporary_path := path.with_name(TEMPORARY_FILE)).write_bytes(data)
    temporary_path.replace(path)


def has_own_report(directory: Path) -> bool:
    """Return whether `directory` has a `report.html` that we wrote."""
    return _REPORT_SIGNATURE in _read_report_head(directory)


def is_report_stale(directory: Path) -> bool:
    """Return whether the run has gone on since its report was written."""
    return _STALE_BANNER in _read_report_head(directory)


def mark_report_stale(directory: Path) -> None:
    """Put a banner at the top of the run's report, if it has one."""
    if has_own_report(directory) and not is_report_stale(directory):
        path = directory / REPORT_FILE
        write_atomically(path, path.read_bytes().replace(b"<body>", b"<body>" + _STALE_BANNER, 1))


def _read_report_head(directory: Path) -> bytes:
    if not (path := directory / REPORT_FILE).is_file():
        return b""
    with path.open("rb") as file:
        return file.read(1 << 16)


def _refuse_overwriting(directory: Path, patterns: Sequence[str]) -> None:
    for pattern in patterns:
        for path in directory.glob(pattern):
            if any(path.iterdir()) if path.is_dir() else path.stat().st_size:
                raise ValueError(f"A new run would overwrite {path}: choose another directory")


def _to_settings(config: msgspec.Struct, unstored_settings: Collection[str]) -> Settings:
    settings = redact_settings(json.loads(msgspec.json.encode(config)))
    return {name: value for name, value in settings.items() if name not in unstored_settings}
