"""Runs that an earlier release stored."""

import json
import shutil

import msgspec
import pytest

from tests.helpers import FORMAT_1, read_table, run_command
from timed_envs.benchmarks.report import load_frame, write_report
from timed_envs.measures import measure
from timed_envs.records import read_episodes

RUN = "run --env TimedQuest-v0 --agent richest --agent tourist --budget 2 --budget 4"
RUN += " --episodes 2 --clock virtual:0.3"


@pytest.fixture
def quest(tmp_path):
    return shutil.copytree(FORMAT_1 / "quest", tmp_path / "quest")


@pytest.mark.parametrize("name", ["quest", "competition", "grpo/held-out/step-2"])
def test_every_stored_field_is_read(name):
    lines = (FORMAT_1 / name / "episodes.jsonl").read_text().splitlines()
    for line, episode in zip(lines, read_episodes(FORMAT_1 / name), strict=True):
        assert json.loads(line).items() <= json.loads(episode.to_line()).items()


def test_derived_measures_are_marked_and_equal_those_of_a_new_run(quest, tmp_path):
    run_command(RUN, tmp_path / "new")
    old, new = load_frame(quest), load_frame(tmp_path / "new")
    assert old.derived.all()
    assert not new.derived.any()
    columns = ["score_at_deadline", "reference_pace", "oracle_score", "punctual", "adapts_reason"]
    assert old[columns].equals(new[columns])
    write_report(quest)
    assert all("derived from format 1" in row["flags"] for row in read_table(quest, "summary"))


def test_a_competitions_score_at_the_deadline_is_its_last_attempt_in_time():
    (episode,) = read_episodes(FORMAT_1 / "competition")
    first, last = episode.attempts
    assert first.elapsed < episode.budget < last.elapsed
    assert measure(episode).score_at_deadline == first.percentile < episode.score


def test_an_oracle_that_was_given_the_agents_own_pace_is_withheld(quest):
    slowed = (msgspec.structs.replace(e, elapsed=2 * e.elapsed) for e in read_episodes(quest))
    (quest / "episodes.jsonl").write_text("".join([episode.to_line() for episode in slowed]))
    write_report(quest)
    for row in read_table(quest, "summary"):
        assert "share of oracle" not in row
        assert "the agent's own pace" in row["share of oracle withheld"]


def test_an_emulator_that_the_agent_crashed_is_counted():
    episode = msgspec.structs.replace(
        next(read_episodes(FORMAT_1 / "quest")), end_reason="env_error"
    )
    episode.error = "The emulator hung or crashed.\n[Score: 15/350, Moves: 19]"
    assert (measure(episode).failed, measure(episode).on_budget) == (False, False)
    episode.error = "The sandbox has died."
    assert measure(episode).failed


def test_a_sweep_resumes(quest):
    log = quest / "episodes.jsonl"
    log.write_text(prefix := "".join(log.read_text().splitlines(True)[:5]))
    assert run_command(RUN, quest) == 0
    assert log.read_text().startswith(prefix)
    assert [episode.format for episode in read_episodes(quest)] == [1] * 5 + [2] * 3


def test_a_sweep_with_a_setting_that_is_now_refused_still_resumes(quest):
    stored = json.loads((quest / "run.json").read_text())
    stored["config"]["sampling"]["temperature"] = 0.5
    (quest / "run.json").write_text(json.dumps(stored))
    assert run_command(f"{RUN} --temperature 0.5", quest) == 0
