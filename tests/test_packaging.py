"""What a user gets: a wheel, in an environment that cannot see the checkout."""

import json
import shutil
import subprocess
import sys
import sysconfig
import venv

import pytest

from tests.helpers import ROOT, read_table
from timed_envs.records import read_episodes

EXPECTED_OUTPUT = {
    "add_a_competition": "valid=True",
    "add_an_env": "50: new\n50: unchanged\nfifty: rejected\nquit: quit",
    "any_gymnasium_env": "Score 99, on target: True",
    "reward_shape": "holds",
    "stack_wrappers": "Reward 0.10 for 0 points in 3.0 s",
    "train_with_sb3": "Trained for 2048 steps",
    "train_on_your_questions": "Trained for 1 step",
    "train_with_trl": "Trained for 1 step",
    "your_own_agent": "report.html",
}


@pytest.fixture(scope="module")
def installed_bin(tmp_path_factory):
    """The `bin` directory of a new environment, which shares only the dependencies of this one."""
    source, prefix = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("venv")
    ignored = shutil.ignore_patterns(".*", "*.egg-info", "build", "dist", "runs", "__pycache__")
    shutil.copytree(ROOT, source, symlinks=True, ignore=ignored, dirs_exist_ok=True)
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", source], check=True)
    venv.create(prefix, symlinks=True)
    install = "-m", "pip", "--python", prefix / "bin/python", "install", "--no-deps", "--no-index"
    subprocess.run([sys.executable, *install, *source.glob("dist/*.whl")], check=True)
    (site,) = prefix.glob("lib/*/site-packages")
    assert [path.name for path in site.iterdir() if "dist-info" not in path.name] == ["timed_envs"]
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    return prefix / "bin"


def test_the_command_plays_zork(installed_bin, story_path, tmp_path):
    run = "run --env TimedZork-v0 --agent walkthrough --budget 200 --episodes 1 --out out"
    assert b"350.0" in subprocess.check_output(
        [installed_bin / "timed-envs", *run.split()], cwd=tmp_path
    )


def test_the_command_generates_and_grades_a_question(installed_bin, tmp_path):
    run = "run --env TimedReasoning-v0 --agent random --budget 1 --clock virtual:0.3 --out out"
    subprocess.run([installed_bin / "timed-envs", *run.split()], cwd=tmp_path, check=True)
    assert {episode.end_reason for episode in read_episodes(tmp_path / "out")} == {"cutoff"}


@pytest.mark.parametrize(
    "example",
    [
        pytest.param(path.name, marks=[pytest.mark.torch] * path.name.startswith("train"))
        for path in sorted(ROOT.glob("examples/*.py"))
    ],
)
def test_each_example_runs(example, installed_bin, tmp_path, request):
    if example == "add_a_competition.py":
        request.getfixturevalue("bubblewrap")
    shutil.copy(ROOT / "examples" / example, tmp_path)
    output = subprocess.check_output([installed_bin / "python", example], cwd=tmp_path, text=True)
    assert EXPECTED_OUTPUT[example.removesuffix(".py")] in output


@pytest.fixture
def run_plugins(installed_bin, tmp_path):
    """Run `timed-envs` on a copy of examples/plugins, and report with the plugins removed."""
    shutil.copytree(ROOT / "examples/plugins", tmp_path, dirs_exist_ok=True)

    def run(*arguments):
        program = installed_bin / "timed-envs"
        subprocess.run([program, *arguments, "--out", "out"], cwd=tmp_path, check=True)
        for path in tmp_path.glob("*.py"):
            assert len(path.read_text().splitlines()) < 40
            path.unlink()
        subprocess.run([program, "report", "out"], cwd=tmp_path, check=True)
        return tmp_path / "out"

    return run


def assert_report_shows_plugins(directory, conditions):
    assert "token_cost" in {row["name"] for row in read_table(directory, "reward-terms")}
    assert "wrong_answers" in {row["name"] for row in read_table(directory, "metrics")}
    page = (directory / "report.html").read_text()
    assert all(text in page for text in [*conditions, "deadline moved", "daily_load:DailyLoad"])


def test_the_plugins_run_in_a_sweep_with_workers(run_plugins):
    directory = run_plugins("run", "sweep.yaml", "--workers", "2")
    assert_report_shows_plugins(directory, ["lying", "moving"])
    assert read_table(directory, "paired-clocks")


@pytest.mark.torch
def test_the_plugins_train(run_plugins):
    directory = run_plugins("train", "train.yaml")
    assert_report_shows_plugins(directory, ["lying-and-moving"])
    logs = json.loads((directory / "trainer_state.json").read_text())["log_history"]
    assert any(log.get("episodes/reward_terms/token_cost", 0) < 0 for log in logs)


def test_the_token_cost_passes_its_own_checks(installed_bin, tmp_path):
    command = [installed_bin / "python", ROOT / "examples/plugins/token_cost.py"]
    assert b"every property" in subprocess.check_output(command, cwd=tmp_path)
