import io
import json
import subprocess
import sys

import filelock
import pytest

from tests.helpers import ScriptedAgent, start_python
from timed_envs.cli.main import main
from timed_envs.records import read_episodes

ZORK_COMMAND = "run --env TimedZork-v0 --clock virtual:0.3"
CONDITION_FLAGS = "--condition no-budget --condition auto-clock"
SWEEP_COMMAND = f"{ZORK_COMMAND} --agent random --budget 2 --budget 4 {CONDITION_FLAGS}"


@pytest.fixture
def run_cli(story_path, tmp_path):
    return lambda command: main([*command.split(), "--out", str(tmp_path)])


def test_the_walkthrough_wins(run_cli, tmp_path, capsys):
    assert run_cli(f"{ZORK_COMMAND} --agent walkthrough --budget 200 --episodes 1") == 0
    record = json.loads((tmp_path / "episodes.jsonl").read_text())
    expected = {"format": 2, "env": "TimedZork-v0", "agent": "walkthrough", "seed": 0}
    expected |= {"condition": "auto-clock", "score": 350, "end_reason": "victory", "elapsed": 118.8}
    assert expected.items() <= record.items()
    assert "auto-clock 200 s 1 100% 0.59 350.0 350.0" in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize("truncated_bytes", [0, 1, 40, 30_000])
def test_the_same_command_resumes(run_cli, tmp_path, truncated_bytes):
    run_cli(f"{SWEEP_COMMAND} --episodes 3 --seed 5")
    log = tmp_path / "episodes.jsonl"
    complete_log = log.read_bytes()
    assert {episode.seed for episode in read_episodes(tmp_path)} == {5, 6, 7}
    log.write_bytes(complete_log[: len(complete_log) - truncated_bytes])
    run_cli(f"{SWEEP_COMMAND} --episodes 3 --seed 5")
    assert sorted(log.read_bytes().splitlines(True)) == sorted(complete_log.splitlines(True))


def test_a_directory_refuses_another_config_and_a_second_writer(run_cli, tmp_path, capsys):
    run_cli(f"{SWEEP_COMMAND} --episodes 1")
    before = (tmp_path / "episodes.jsonl").read_bytes()
    assert run_cli(f"{SWEEP_COMMAND} --episodes 1 --seed 3") == 2
    with filelock.FileLock(tmp_path / ".lock"):
        assert run_cli(f"{SWEEP_COMMAND} --episodes 1") == 2
    errors = " ".join(capsys.readouterr().err.split())
    assert "seed was 0, not 3" in errors
    assert "Another run is writing" in errors
    assert (tmp_path / "episodes.jsonl").read_bytes() == before


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--budget 0", "budget must be"),
        ("--budget nan", "budget must be"),
        ("--condition autoclock", "Did you mean 'auto-clock'"),
        ("--episodes 0", "episodes must be"),
        ("--env TimedZrok-v0", "Did you mean"),
        ("--env-arg colour=red", "colour"),
        ("--env TimedJericho-v0", "story"),
        ("--agent walkthru", "Did you mean 'walkthrough'"),
        ("--cutoff soon", "cutoff must be"),
    ],
)
def test_a_bad_flag_is_named_and_leaves_the_directory_usable(run_cli, capsys, flags, message):
    assert run_cli(f"{ZORK_COMMAND} --agent random {flags}") == 2
    assert message in capsys.readouterr().err
    assert run_cli(f"{ZORK_COMMAND} --agent random --episodes 1") == 0


def make_escape_code_agent():
    return ScriptedAgent("[/bold]\x1b[2J\ud800")


def test_watch_escapes_markup_and_control_characters(run_cli, tmp_path, capsys):
    assert (
        run_cli(
            f"{ZORK_COMMAND} --agent tests.cli.test_run:make_escape_code_agent --episodes 1 --watch"
        )
        == 0
    )
    assert "> [/bold] [2J" in capsys.readouterr().err
    assert next(read_episodes(tmp_path)).turns[0].action == "[/bold]\x1b[2J\ud800"


def test_play_reads_commands_from_stdin(story_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdin", io.StringIO("n. e. open window\nw\n"))
    assert main(["play", "TimedZork-v0", "--budget", "3", "--clock", "virtual:1"]) == 0
    assert "Ended by quit after 3.0 s of 3 s, with 10 of 350 points" in capsys.readouterr().out


def test_fetch_prints_the_story_path(story_path, capsys):
    assert main(["fetch", "zork1"]) == 0
    assert capsys.readouterr().out == f"{story_path}\n"


def test_a_missing_extra_names_the_install_command():
    code = "import sys; sys.modules['torch'] = None; import timed_envs.agents.llm.hf"
    assert b'pip install ".[hf]"' in start_python(code, stderr=subprocess.STDOUT).communicate()[0]


def test_min_turn_slows_an_agent_and_requires_the_real_clock(tmp_path, capsys):
    command = "run --env TimedQuest-v0 --agent nearest --budget 1 --episodes 1 --min-turn 0.1 --out"
    assert main([*command.split(), str(tmp_path / "real")]) == 0
    (episode,) = read_episodes(tmp_path / "real")
    assert episode.elapsed >= 0.1 * len(episode.turns) > 0.1
    assert main([*command.split(), str(tmp_path / "virtual"), "--clock=virtual"]) == 2
    assert "min_turn needs the real clock" in capsys.readouterr().err
