import json

import pytest

from tests.helpers import run_command
from timed_envs.benchmarks.report import load_frame
from timed_envs.benchmarks.report.results import Results
from timed_envs.benchmarks.report.tables import build_tables

SWEEP = "run --env TimedQuest-v0 --budget 4 --episodes 3"
FIRST = "--agent nearest --condition auto-clock --clock virtual:0.3"


def build_tables_by_name(*directories):
    return {table.name: table.rows for table in build_tables(Results.load(directories))}


def list_paired_names(tables):
    return [name for name in tables if name.startswith("paired")]


@pytest.mark.parametrize(
    ("second", "expected_names"),
    [
        (FIRST, ["paired-runs"]),
        (f"{FIRST} --cutoff 1.5", ["paired-runs"]),
        (FIRST.replace("auto-clock", "prompt-only"), ["paired"]),
        (FIRST.replace("0.3", "0.6"), ["paired-clocks"]),
        (FIRST.replace("nearest", "richest"), ["paired-agents"]),
        (FIRST.replace("auto-clock", "prompt-only") + " --cutoff 1.5", []),
        (FIRST.replace("auto-clock", "prompt-only").replace("0.3", "0.6"), []),
        (FIRST.replace("nearest", "richest") + " --wrapper Novelty", []),
        (f"{FIRST} --env-arg split=test", []),
        (f"{FIRST} --seed 50", []),
    ],
)
def test_runs_are_paired_only_if_at_most_one_setting_differs(tmp_path, second, expected_names):
    run_command(f"{SWEEP} {FIRST}", tmp_path / "a")
    run_command(f"{SWEEP} {second}", tmp_path / "b")
    assert list_paired_names(build_tables_by_name(tmp_path / "a", tmp_path / "b")) == expected_names


def test_a_difference_between_runs_names_its_setting(tmp_path):
    for name, cutoff in ("a", 2), ("b", 1.5):
        run_command(
            f"{SWEEP} --agent random --clock virtual:0.5 --cutoff {cutoff}", tmp_path / name
        )
    tables = build_tables_by_name(tmp_path / "a", tmp_path / "b")
    (row,) = tables["paired-runs"]
    assert (row["run"], row["less"], row["setting"], row["budget use"].value) == (
        "a",
        "b",
        "cutoff",
        0.5,
    )
    assert [tuple(row.values()) for row in tables["run-settings"]] == [
        ("cutoff", "a", "2.0"),
        ("cutoff", "b", "1.5"),
    ]
    assert load_frame(tmp_path / "a", tmp_path / "b").groupby("run").budget_use.mean().tolist() == [
        2,
        1.5,
    ]


@pytest.mark.parametrize("difference", ["concurrency", "machine", "definition"])
def test_equal_labels_do_not_hide_a_difference(tmp_path, difference):
    run_command(f"{SWEEP} --agent oracle --condition auto-clock", tmp_path / "a")
    concurrency = 1 + (difference == "concurrency")
    run_command(
        f"{SWEEP} --agent oracle --condition prompt-only --concurrency {concurrency}",
        tmp_path / "b",
    )
    stored = json.loads((path := tmp_path / "b/run.json").read_text())
    if difference != "concurrency":
        assert list_paired_names(build_tables_by_name(tmp_path / "a", path.parent)) == ["paired"]
    if difference == "machine":
        stored["machine"]["cpu"] = "another"
    elif difference == "definition":
        stored["config"]["agents"] = [{"id": "absent:Agent", "name": "oracle"}]
    path.write_text(json.dumps(stored))
    assert not list_paired_names(build_tables_by_name(tmp_path / "a", path.parent))
