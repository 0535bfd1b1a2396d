import json
import re
import subprocess
import sys

import gymnasium
import pytest
from msgspec.structs import replace

from tests.benchmarks.report.helpers import wait_for_text, write_log
from tests.helpers import read_table, run_command
from timed_envs import register
from timed_envs.benchmarks.report import load_frame, write_report
from timed_envs.records import read_episodes
from timed_envs.tasks import REPORT_FILES, describe_task_reports

TASK_MODULE = """
from pathlib import Path
import timed_envs
from timed_envs.quest import TimedQuest

class Task(TimedQuest):
    def get_metrics(self):
        return {"half": self.score / 2}

timed_envs.register("Halves-v0", Task, report=Path(__file__).with_name("report.yaml"))
"""
TASK_REPORT = """
min_score_budget: 5
tables:
  data:
    title: <i>Halves</i>
    group_by: [agent]
    columns:
      punctual: {measure: metrics.half, spread: sd, divisor: 0.5}
      =typo: {measure: metrics.hlaf}
published:
  data: {note: <u>Ours</u>, rows: [[model, half_score], [big, 12.5]]}
"""


def test_a_users_tables_are_reported_from_run_json_alone(tmp_path, monkeypatch, browser):
    (tmp_path / "halves_task.py").write_text(TASK_MODULE)
    (tmp_path / "report.yaml").write_text(TASK_REPORT)
    monkeypatch.syspath_prepend(tmp_path)
    env_ids, directory = ["halves_task:Halves-v0", "TimedQuest-v0"], tmp_path / "run"
    task_reports = describe_task_reports(env_ids)
    assert list(task_reports) == ["Halves-v0"]
    run = "run --agent oracle --budget 4 --budget 8 --episodes 2 --clock virtual --workers 1"
    assert run_command(run, directory, *(f"--env={id}" for id in env_ids)) == 0
    stored = json.loads((directory / "run.json").read_text()) | {"task_reports": task_reports}
    (directory / "run.json").write_text(json.dumps(stored))
    (tmp_path / "halves_task.py").unlink()
    (tmp_path / "report.yaml").write_text("min_score_budget: 99")

    command = [sys.executable, "-m", "timed_envs", "report", directory]
    process = subprocess.run(command, capture_output=True, text=True, check=True, timeout=100)
    assert "no episode has 'metrics.hlaf'" in process.stderr
    frame = load_frame(directory).query("env == @env_ids[0]")
    assert frame.below_min_budget.tolist() == (frame.budget == 4).tolist()
    (row,) = read_table(directory, "data")
    assert [*map(float, row.values())] == pytest.approx([frame.score.mean(), frame.score.std(), 4])
    assert not set("<>") & set(re.sub(r"\\.", "", (directory / "report/tables.md").read_text()))
    browser.get((directory / "report.html").as_uri())
    for text in "<i>Halves</i>", "<u>Ours</u>", "half_score", "12.5":
        wait_for_text(browser, "task-data", text)
    wait_for_text(browser, "position", "1 to 8 of 8")


def test_two_tasks_may_name_a_table_alike(run, tmp_path):
    reports = {
        env: {"tables": {"own": {"title": env, "columns": {env: {"measure": "score"}}}}}
        for env in ("A-v0", "B-v0")
    }
    (tmp_path / "run.json").write_text(json.dumps({"task_reports": reports}))
    write_report(
        write_log(tmp_path, [replace(next(read_episodes(run)), env=env) for env in reports])
    )
    assert "A-v0" in read_table(tmp_path, "own")[0]
    assert "B-v0" in read_table(tmp_path, "own_2")[0]


COLUMNS = "columns: {a: {measure: score}}"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tables: [", "not valid YAML"),
        ("table: {}", "Did you mean 'tables'"),
        ("min_score_budget: -1", "min_score_budget must be"),
        (f"tables: {{../x: {{title: t, {COLUMNS}}}}}", "name '../x' must be"),
        (f"tables: {{summary: {{title: t, {COLUMNS}}}}}", "that of a general table"),
        (f"tables: {{x: {{title: t, group_by: [agnet], {COLUMNS}}}}}", "Did you mean 'agent'"),
        (f"tables: {{x: {{title: t, colour: red, {COLUMNS}}}}}", "colour"),
        ("tables: {x: {title: t, columns: {}}}", "length >= 1"),
        ("tables: {x: {title: t, columns: {a: {measure: scor}}}}", "Did you mean 'score'"),
        ("tables: {x: {title: t, columns: {a: {measure: route}}}}", "Unknown measure 'route'"),
        ("tables: {x: {title: t, columns: {a: {measure: score, spread: iqr}}}}", "iqr"),
        ("tables: {x: {title: t, columns: {a: {measure: score, divisor: 0}}}}", "divisor must"),
        ("tables: {x: {title: t, columns: {budget: {measure: score}}}}", "heading 'budget'"),
        ("published: {table-66: {rows: [[a], [1]]}}", "Unknown table 'table-66'"),
        ("published: {table-6: {rows: [[a, b], [1]]}}", "a value for each"),
    ],
)
def test_an_invalid_report_file_is_refused_with_its_cause(text, message, tmp_path, monkeypatch):
    (path := tmp_path / "report.yaml").write_text(text)
    monkeypatch.setitem(REPORT_FILES, "Invalid-v0", path)
    with pytest.raises(ValueError, match=f"Invalid-v0 in {path} is invalid: (?s:.*){message}"):
        describe_task_reports(["Invalid-v0"])


def test_a_missing_report_file_is_refused_at_registration(tmp_path):
    with pytest.raises(ValueError, match="is not a file"):
        register("Missing-v0", "absent:Task", report=tmp_path / "report.yaml")
    assert "Missing-v0" not in gymnasium.registry
