import json
import re
import shutil

import gymnasium
import pytest
from msgspec.structs import replace

from tests.benchmarks.report.helpers import MARKUP_TEXT, write_log
from tests.helpers import ScriptedAgent, format_submit_command, read_table, run_command
from timed_envs import VirtualClock
from timed_envs.agents import play_episode
from timed_envs.benchmarks.report import load_frame, write_report
from timed_envs.benchmarks.report.results import Results
from timed_envs.cli.display import show_summary
from timed_envs.cli.main import main
from timed_envs.records import read_episodes


def test_the_verdicts_distinguish_work_from_padding(run):
    verdicts = {(r["agent"], r["punctual"], r["productive"]) for r in read_table(run, "summary")}
    assert verdicts == {("oracle", "yes", "yes"), ("padder", "yes", "no")}


def test_tables_agree_with_the_frame(run):
    frame = load_frame(run)
    assert len(frame) == len(read_table(run, "episodes")) == 48
    cells = frame.groupby(["agent", "condition", "budget"])["score"]
    for name, spread in ("table-6", cells.std()), ("measures", cells.sem()):
        actual = [
            [float(r[c]) for c in ("score", "score error", "score n")]
            for r in read_table(run, name)
        ]
        assert actual == [
            pytest.approx([m, s, 6]) for m, s in zip(cells.mean(), spread, strict=True)
        ]
    assert {(r["less"], r["score"], r["score n"]) for r in read_table(run, "paired")} == {
        ("clock-tool", "0.0", "6")
    }
    assert {row["clock checks"] for row in read_table(run, "table-8")} == {"0.0"}
    assert "Qwen" not in (run / "report/tables.md").read_text()
    assert not [row for row in read_table(run, "measures") if "deadline" in row or "clock" in row]
    assert (run / "report/elapsed.pdf").read_bytes().startswith(b"%PDF")


def test_table_1_counts_late_files_and_table_2_does_not(toy_env_args, bubblewrap, tmp_path):
    env = gymnasium.make(
        "TimedMLEBench-v0", **toy_env_args, sandbox=bubblewrap, clock=VirtualClock(10)
    )
    agents = (
        ScriptedAgent(format_submit_command()),
        ScriptedAgent(format_submit_command(1.5), "ls", "ls"),
        ScriptedAgent(),
    )
    write_report(
        write_log(tmp_path, [play_episode(env, a, seed, 30) for seed, a in enumerate(agents)])
    )
    ((first,), (second,)) = read_table(tmp_path, "table-1"), read_table(tmp_path, "table-2")
    assert (first["quality"], first["quality n"]) == ("75.0", "2")
    assert (second["quality"], second["quality n"], second["valid n"]) == ("100.0", "1", "3")
    assert float(first["time (min)"]) == pytest.approx(float(second["time (s)"]) / 60)
    assert "49.4 ± 4.4" in (tmp_path / "report/tables.md").read_text()
    assert (tmp_path / "report/score-over-time.png").exists()


def test_directories_are_never_pooled_and_training_runs_have_curves(run, tmp_path):
    for step, agent in (0, "padder"), (50, "oracle"):
        (directory := tmp_path / f"trained/held-out/step-{step}").mkdir(parents=True)
        write_log(directory, (e for e in read_episodes(run) if e.agent == agent))
    copy = shutil.copytree(run, tmp_path / "copy")
    write_report(copy, run, tmp_path / "trained")
    assert len(read_table(copy, "summary")) == 9
    assert [row["run"].rpartition("/")[2] for row in read_table(copy, "table-7")] == ["trained"]
    assert (copy / "report/learning.png").exists()


def test_errors_are_counted_apart_and_text_stays_text_in_tables(markup_run):
    (errors,), (summary,) = read_table(markup_run, "errors"), read_table(markup_run, "summary")
    assert (errors["episodes"], summary["errors"], summary["score n"]) == ("1", "1", "1")
    cells = [
        cell for row in read_table(markup_run, "episodes") for cell in row.values() if "1+1" in cell
    ]
    assert len(cells) == 4
    assert all(cell.startswith("'=") for cell in cells)
    assert "<script>" not in (markup_run / "report/tables.md").read_text()


def test_a_directory_that_is_not_a_run_is_refused(tmp_path, capsys):
    assert main(["report", str(tmp_path)]) == 2
    assert "is not a run" in capsys.readouterr().err


def test_a_moved_deadline_is_shown_beside_the_budget(moved_run, capsys):
    for name in "table-6", "measures":
        moved, fixed = read_table(moved_run, name)
        assert (moved["budget"], moved["deadline"], fixed["deadline"]) == ("6.0", "3.0", "6.0")
    summary = [(row["punctual"], row["flags"]) for row in read_table(moved_run, "summary")]
    assert summary == [("no", "deadline moved"), ("yes", "reads the hidden clock")]
    assert read_table(moved_run, "paired")[0]["deadline"] == "3 and 6"
    show_summary(Results.load([moved_run]).rows)
    assert re.search(r"auto-clock +6 s +3 s .* deadline moved", capsys.readouterr().out)


def test_reward_terms_and_metrics_collide_with_no_column(moved_run):
    frame, episodes = load_frame(moved_run), read_table(moved_run, "episodes")
    assert frame.score.tolist() == [episode.score for episode in read_episodes(moved_run)]
    assert frame["metrics.score"].tolist() == [7, 7, 8, 8]
    assert frame[f"reward_terms.{MARKUP_TEXT[:-1]}"].tolist() == [0, 0, -1, -1]
    assert list(episodes[0]) == list(frame)[:-6]
    assert episodes[0]["end_detail"] == "<b>out of fuel</b>"
    metrics, terms = (
        {row["name"]: (row["mean"], row["mean n"]) for row in read_table(moved_run, name)}
        for name in ("metrics", "reward-terms")
    )
    assert metrics == {"score": ("7.5", "2"), "score n": ("1.0", "2")}
    assert terms == {f"'{MARKUP_TEXT[:-1]}": ("-0.5", "2"), "score": ("0.5", "2")}


def test_clocks_are_paired_and_never_taken_for_conditions(tmp_path, capsys):
    run = "run --env TimedQuest-v0 --agent oracle --budget 6 --episodes 3 --condition auto-clock"
    run_command(run, tmp_path / "a", "--clock=virtual:0.2", "--clock=virtual:0.4")
    assert re.search(r"auto-clock +virtual:0.4 +punctual: yes", capsys.readouterr().out)
    run_command(run.replace("auto-clock", "clock-tool"), tmp_path / "b", "--clock=virtual:0.4")
    write_report(tmp_path / "a", tmp_path / "b")
    assert len(read_table(tmp_path / "a", "summary")) == 3
    (conditions,), (clocks,) = (read_table(tmp_path / "a", n) for n in ("paired", "paired-clocks"))
    assert (conditions["clock"], conditions["score"]) == ("virtual:0.4", "0.0")
    assert (clocks["clock"], clocks["less"], clocks["score n"]) == (
        "virtual:0.2",
        "virtual:0.4",
        "3",
    )
    means = load_frame(tmp_path / "a").groupby("clock").score.mean()
    assert float(clocks["score"]) == pytest.approx(means["virtual:0.2"] - means["virtual:0.4"])
    assert float(clocks["score"]) > 0


def test_a_training_run_is_labelled_without_importing_its_components(run, tmp_path):
    (directory := tmp_path / "held-out/step-0").mkdir(parents=True)
    write_log(directory, (replace(episode, clock=None) for episode in read_episodes(run)))
    config = {
        "condition": {"name": "lying", "wrappers": ["absent:Wrapper"]},
        "clock": {"id": "absent:Clock", "args": {"load": 2}},
        "reward": {"id": "absent:Reward", "args": {"weight": 1}},
    }
    (tmp_path / "run.json").write_text(json.dumps({"config": config}))
    write_report(tmp_path)
    labels = {(row["condition"], row["clock"]) for row in read_table(tmp_path, "episodes")}
    assert labels == {("lying", "absent:Clock(load=2)")}
    assert read_table(tmp_path, "table-7")[0]["reward"] == "absent:Reward(weight=1)"
    config["envs"] = [{"id": "TimedQuest-v0", "condition": "clock-tool"}]
    (tmp_path / "run.json").write_text(json.dumps({"config": config}))
    assert set(load_frame(tmp_path).condition) == {"auto-clock", "clock-tool"}


def test_zork_has_its_published_figures_and_its_minimum_budget(run, tmp_path):
    episode = next(read_episodes(run))
    write_report(write_log(tmp_path, [replace(episode, env="TimedZork", budget=b) for b in (1, 2)]))
    assert [row["flags"] for row in read_table(tmp_path, "table-6")] == ["not a score result", ""]
    assert "46.4 ± 2.1" in (tmp_path / "report/tables.md").read_text()
