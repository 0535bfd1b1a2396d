"""The declarative format of a task's own part of the report. docs/measures.md describes it."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, get_type_hints

import msgspec

from timed_envs.configs import convert_settings, read_yaml
from timed_envs.measures.rows import NAMED_VALUE_FIELDS, SERIES, Row
from timed_envs.validation import validate_choice, validate_number

type Spread = Literal["sem", "sd"]

GENERAL_TABLES = (
    *("summary", "errors", "table-6", "table-7", "table-8", "table-9", "paired", "paired-clocks"),
    *("paired-agents", "paired-runs", "run-settings", "reward-terms", "metrics", "measures"),
)
_CELL_FIELDS = *SERIES, "budget"
_NUMERIC_TYPES = bool, int, float, bool | None, int | None, float | None
_MEASURES = [name for name, hint in get_type_hints(Row).items() if hint in _NUMERIC_TYPES]


class Column(msgspec.Struct, kw_only=True, frozen=True, forbid_unknown_fields=True):
    """The mean of `measure / divisor`, with its standard error or standard deviation."""

    measure: str
    spread: Spread = "sem"
    divisor: float = 1.0

    def __post_init__(self) -> None:
        validate_number("divisor", self.divisor)
        field, _, name = self.measure.partition(".")
        if not (name and field in NAMED_VALUE_FIELDS):
            patterns = [f"{field}.NAME" for field in NAMED_VALUE_FIELDS]
            validate_choice("measure", self.measure, [*_MEASURES, *patterns])


class TaskTable(msgspec.Struct, kw_only=True, frozen=True, forbid_unknown_fields=True):
    """A row for each group of the task's episodes, and `columns` by their headings."""

    title: str
    note: str = ""
    group_by: tuple[str, ...] = _CELL_FIELDS
    columns: Annotated[dict[str, Column], msgspec.Meta(min_length=1)]

    def __post_init__(self) -> None:
        for field in self.group_by:
            validate_choice("group_by field", field, _CELL_FIELDS)
        derived = (f"{heading} {suffix}" for heading in self.columns for suffix in ("error", "n"))
        if collisions := self.columns.keys() & {*_CELL_FIELDS, "deadline", *derived}:
            raise ValueError(f"The heading {min(collisions)!r} is that of another CSV column")


class PublishedTable(msgspec.Struct, kw_only=True, frozen=True, forbid_unknown_fields=True):
    """Figures from a publication. The first of `rows` holds the headings."""

    title: str = "Published"
    note: str = ""
    rows: Annotated[list[list[str | int | float]], msgspec.Meta(min_length=2)]

    def __post_init__(self) -> None:
        if any(len(row) != len(set(map(str, self.rows[0]))) for row in self.rows):
            raise ValueError("rows must hold distinct headings, and then a value for each")


class TaskReport(msgspec.Struct, kw_only=True, frozen=True, forbid_unknown_fields=True):
    """A task's tables, and the published figures for those or for general tables, by name."""

    min_score_budget: float = 0.0
    tables: dict[str, TaskTable] = {}
    published: dict[str, PublishedTable] = {}

    def __post_init__(self) -> None:
        validate_number("min_score_budget", self.min_score_budget, allow_zero=True)
        for name in self.tables:
            if not re.fullmatch(r"[a-z0-9-]{1,64}", name):
                raise ValueError(f"The table name {name!r} must be 1 to 64 of a-z, 0-9 and -")
            if name in (*GENERAL_TABLES, "episodes"):
                raise ValueError(f"The table name {name!r} is that of a general table")
        for name in self.published:
            validate_choice("table", name, [*self.tables, *GENERAL_TABLES])


def load_task_report(env_id: str, source: Path | dict[str, Any]) -> TaskReport:
    """Return the report description in a YAML file, or in the plain data of a `run.json`."""
    try:
        return convert_settings(
            read_yaml(source) if isinstance(source, Path) else source, TaskReport
        )
    except ValueError as error:
        location = source if isinstance(source, Path) else "run.json"
        raise ValueError(f"The report of {env_id} in {location} is invalid: {error}") from None
