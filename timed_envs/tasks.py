"""The table of registered tasks."""

import importlib
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any

import gymnasium
import msgspec

REPORT_FILES: dict[str, Path] = {}
"""For each env id that has one, the file that describes its part of the report."""


def register(
    id: str,
    entry_point: str | Callable[..., gymnasium.Env[Any, Any]],
    report: Path | None = None,
    **spec: Any,
) -> None:
    """Register a timed env with Gymnasium, under the settings that real time needs.

    Args:
        id: The env's id, such as `Maths-v0`.
        entry_point: Its class, or `module:attribute`.
        report: A YAML file with its own report tables, and the figures that others published.
        **spec: For `gymnasium.register`.
    """
    if report is not None:
        if not Path(report).is_file():
            raise ValueError(f"The report of {id} must be a YAML file, but {report} is not a file")
        REPORT_FILES[id] = Path(report).resolve()
    gymnasium.register(
        id,
        entry_point,
        nondeterministic=True,
        order_enforce=False,  # TimedEnv enforces it
        disable_env_checker=True,  # its checks would be charged to the first episode
        **spec,
    )


def describe_task_reports(env_ids: Iterable[str]) -> dict[str, Any]:
    """Return these envs' report files, validated, as plain data by registered id.

    The module of a `module:Env-v0` is imported. A run stores the result in `run.json`, so that its
    report needs no such import.
    """
    from timed_envs.measures.task_report import load_task_report  # deferred: it imports yaml

    reports = {}
    for env_id in env_ids:
        if module := env_id.rpartition(":")[0]:
            importlib.import_module(module)
        if id := match_env_id(env_id, REPORT_FILES):
            reports[id] = msgspec.to_builtins(load_task_report(id, REPORT_FILES[id]))
    return reports


def match_env_id(env_id: str, ids: Collection[str]) -> str | None:
    """Return which of `ids` is meant by `env_id`, which may have a `module:` or lack a version."""
    name = env_id.rpartition(":")[2]
    versions = (id for id in ids if id.rpartition("-v")[0] == name)
    return name if name in ids else max(versions, key=lambda id: (len(id), id), default=None)


_ROOT = Path(__file__).parent
register("TimedZork-v0", "timed_envs.zork:TimedZork", _ROOT / "zork/report.yaml")
register("TimedJericho-v0", "timed_envs.zork:TimedJericho")
register("TimedQuest-v0", "timed_envs.quest:TimedQuest")
register("TimedMLEBench-v0", "timed_envs.mle:TimedMLEBench", _ROOT / "mle/report.yaml")
register("TimedReasoning-v0", "timed_envs.reasoning:TimedReasoning")
register("OnTheClock-v0", "timed_envs:OnTheClock")
