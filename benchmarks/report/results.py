"""The inputs of a report, read in one pass and without importing any module that they name."""

import json
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import Any

from timed_envs import measures
from timed_envs.benchmarks.config import RunConfig
from timed_envs.benchmarks.probes import Probe, read_probes
from timed_envs.clock import parse_clock
from timed_envs.measures import SERIES, Row
from timed_envs.measures.rows import EPISODE_LABELS, NAMED_VALUE_FIELDS
from timed_envs.measures.task_report import TaskReport, load_task_report
from timed_envs.records import EPISODES_FILE, Episode, read_lines
from timed_envs.registry import Component
from timed_envs.run_directory import CONFIG_FILE, read_stored_config
from timed_envs.tasks import REPORT_FILES, match_env_id
from timed_envs.training.held_out import find_evaluations

type ScoreChange = tuple[float, float]

get_cell_key = attrgetter(*EPISODE_LABELS, "budget")


@dataclass
class Run:
    """One output directory.

    Attributes:
        name: Its name, with as many parent names as distinguish it from the other runs.
        stored: Its `run.json`, if it has one. An older one may hold unredacted secrets.
        sweep: Its config, if it is a sweep.
        rows: Its episodes. Those of a training run are its last evaluation.
        score_changes: For each cell, the time and size of each change in an episode's score.
        curve: For a training run, the evaluation at each step.
        task_reports: The report description for each value of `Row.env`.
        notice: A warning, if the run is not finished.
    """

    name: str
    stored: dict[str, Any]
    sweep: RunConfig | None = None
    rows: list[Row] = field(default_factory=list)
    score_changes: dict[object, list[ScoreChange]] = field(default_factory=dict)
    curve: dict[int, list[Row]] = field(default_factory=dict)
    task_reports: dict[str, TaskReport] = field(default_factory=dict)
    notice: str | None = None

    def measure_episode(self, episode: Episode) -> Row:
        """Return its row. A report description in `run.json` overrides a registered one."""
        if (env := episode.env) not in self.task_reports:
            sources = REPORT_FILES | self.stored.get("task_reports", {})
            id = match_env_id(env, sources)
            self.task_reports[env] = load_task_report(env, sources[id] if id else {})
        return measures.measure(episode, self.task_reports[env].min_score_budget, self.name)

    def split_curve(self) -> dict[str, dict[int, list[Row]]]:
        """Return the curve of each env and clock, by its label. Their scores are never pooled."""
        rows = [row for evaluation in self.curve.values() for row in evaluation]
        fields = measures.list_label_fields(rows, ("env", "variant", "clock"))
        curves: dict[str, dict[int, list[Row]]] = {}
        for step, evaluation in self.curve.items():
            for row in evaluation:
                label = ", ".join(filter(None, [self.name, *(getattr(row, f) for f in fields)]))
                curves.setdefault(label, {}).setdefault(step, []).append(row)
        return curves

    def get_setting(self, name: str) -> Any:
        """Return a setting of its stored config, or None."""
        return self.stored.get("config", {}).get(name)

    def get_label(self, name: str) -> str:
        """Return the label of its `condition`, `reward` or first `clock`, or "" if it has none."""
        match (self.get_setting(f"{name}s") or [self.get_setting(name)])[0]:
            case {"name": label}:
                return str(label)
            case {"id": id, "args": args}:
                return str(Component(id=id, args=args))
            case value:
                return str(value or "")


@dataclass
class Series:
    """The episodes of one run that differ only in their budget and seed."""

    run: Run
    rows: list[Row]

    @cached_property
    def verdicts(self) -> dict[str, str]:
        """The verdicts and their reasons, by column."""
        return measures.tabulate_verdicts(self.rows)

    @cached_property
    def cells(self) -> dict[float, list[Row]]:
        """The episodes that count, by budget."""
        cells = measures.group_rows((row for row in self.rows if not row.failed), "budget")
        return {cell[0].budget: cell for cell in cells.values()}


@dataclass
class Results:
    """Several runs. Episodes from different directories are never pooled."""

    runs: list[Run]
    rows: list[Row]
    probes: dict[str, list[Probe]]

    @cached_property
    def series(self) -> list[Series]:
        """Every series, in the order of the runs."""
        groups = ((run, measures.group_rows(run.rows, *SERIES).values()) for run in self.runs)
        return [Series(run, rows) for run, series_rows in groups for rows in series_rows]

    @cached_property
    def label_fields(self) -> list[str]:
        """The fields that tell the series apart."""
        return measures.list_label_fields([series.rows[0] for series in self.series])

    @classmethod
    def load(
        cls,
        directories: Sequence[str | os.PathLike[str]],
        on_line: Callable[[bytes], None] = lambda line: None,
    ) -> Results:
        """Read `directories`. `on_line` is called with the log line of each of `rows`, in order."""
        paths = list(dict.fromkeys(Path(directory).resolve() for directory in directories))
        if not paths:
            raise ValueError("At least one run directory is required")
        root = os.path.commonpath([path.parent for path in paths])
        runs = [_read_run(path, path.relative_to(root).as_posix(), on_line) for path in paths]
        for run in runs:
            if run.notice:
                logging.getLogger(__name__).warning(run.notice)
        rows = [row for run in runs for row in run.rows]
        probes = {run.name: [*read_probes(path)] for run, path in zip(runs, paths, strict=True)}
        return cls(runs, rows, probes)


def get_labels(row: Row, fields: Sequence[str]) -> dict[str, Any]:
    """Return the values of `fields` in `row`."""
    return {name: getattr(row, name) for name in fields}


def format_label(row: Row, fields: Sequence[str]) -> str:
    """Return the values of `fields` in `row` as one text, without repeats."""
    return ", ".join(dict.fromkeys(filter(None, get_labels(row, fields).values())))


def tabulate_episodes(rows: Sequence[Row]) -> tuple[list[str], Iterator[tuple[object, ...]]]:
    """Return the columns of `episodes.csv` and `load_frame`, and each row's values for them."""
    fields = [name for name in Row._fields if name not in ("trace", *NAMED_VALUE_FIELDS)]
    get_fields, named_values = attrgetter(*fields), measures.list_named_values(rows)

    def list_row_values(row: Row) -> tuple[object, ...]:
        values = map(row.get_value, fields) if row.score_withheld else get_fields(row)
        return *values, *map(row.get_value, named_values)

    return fields + named_values, map(list_row_values, rows)


def _read_run(directory: Path, name: str, on_line: Callable[[bytes], None]) -> Run:
    config_path = directory / CONFIG_FILE
    run = Run(name, json.loads(config_path.read_bytes()) if config_path.exists() else {})
    if run.get_setting("agents"):
        run.sweep = read_stored_config(directory, RunConfig)
    log_path = directory / EPISODES_FILE
    for step, log_path in find_evaluations(directory).items():  # the last one supplies `rows`
        run.curve[step] = [run.measure_episode(episode) for _, episode in _read_log(run, log_path)]
    if not log_path.exists():
        raise FileNotFoundError(f"{directory} is not a run: it has no {EPISODES_FILE}")
    envs = run.get_setting("envs") or ()
    has_env_conditions = any(isinstance(env, dict) and env.get("condition") for env in envs)
    for line, episode in _read_log(run, log_path if run.curve else directory):
        if run.curve:
            episode.agent = name
            if not has_env_conditions:  # an older evaluation does not name the run's own
                episode.condition = run.get_label("condition") or "custom"
        run.rows.append(row := run.measure_episode(episode))
        if not row.failed:
            run.score_changes.setdefault(get_cell_key(row), []).extend(_iter_score_changes(episode))
        on_line(line)
    if not run.rows:
        raise ValueError(f"{directory} has no finished episode yet")
    size = run.sweep.size if run.sweep else 0
    has_model = any((directory / file).exists() for file in ("model", "model.zip"))
    if len(run.rows) < size:
        run.notice = f"{name} is partial: it has {len(run.rows):,} of its {size:,} episodes."
    elif run.curve and run.stored and not has_model:
        run.notice = f"{name} is partial: its last evaluation is of step {max(run.curve)}."
    return run


def _iter_score_changes(episode: Episode) -> Iterator[ScoreChange]:
    """Yield each change of the score. In a task with attempts, that is the latest one's."""
    if episode.attempts is None:
        scores = [(turn.elapsed, turn.score) for turn in episode.turns]
    else:
        scores = [(attempt.elapsed, attempt.percentile) for attempt in episode.attempts]
    previous_score = 0.0
    for elapsed, score in scores:
        if score != previous_score:
            yield elapsed, score - previous_score
            previous_score = score


def _read_log(run: Run, path: Path) -> Iterator[tuple[bytes, Episode]]:
    """Yield each line and its episode, with the fields that older logs lack taken from `run.json`.

    If a sweep has several lines for one cell and seed, only the first counts.
    """
    clock, reference_pace = run.get_label("clock"), run.get_setting("min_turn") or None
    if not reference_pace and clock.partition(":")[0] == "virtual":  # another may import a module
        reference_pace = getattr(parse_clock(clock), "per_turn", None)
    key_hashes = set()
    for line, episode in read_lines(path):
        episode.clock = episode.clock or clock
        key_hash = hash(repr((get_cell_key(episode), episode.seed)))
        if run.sweep and key_hash in key_hashes:
            continue
        key_hashes.add(key_hash)
        if episode.format == 1:
            episode.reference_pace = reference_pace
        yield line, episode
