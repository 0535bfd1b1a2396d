"""A setting is used or refused, and never ignored."""

import importlib.util
import sys

import pytest

from tests.helpers import read_table, run_command
from timed_envs.benchmarks.config import RunConfig
from timed_envs.benchmarks.report import write_report
from timed_envs.cli.main import main
from timed_envs.configs import read_yaml
from timed_envs.records import read_episodes

RUN_COMMAND = "run --env TimedQuest-v0 --agent nearest --episodes 1 --clock virtual"
BASE_CONFIG = "env: TimedQuest-v0\nagent: nearest\nepisodes: 1\nclock: virtual\n"


def load_child_config(directory, text, base=BASE_CONFIG):
    (directory / "base.yaml").write_text(base)
    (directory / "child.yaml").write_text(f"extends: base.yaml\n{text}\n")
    return RunConfig.from_settings(read_yaml(directory / "child.yaml"))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--env-arg budget=4", "use --budget"),
        ("--env-arg clock=real", "use --clock"),
        ("--env-arg reference_pace=1", "use --reference-pace"),
        ("--env-arg depth=9 --env-arg depth=10", "depth is given twice"),
        ("--cutoff none --grace 3", "no cutoff to add it to"),
        ("--temperature 0", "sampling is for language models"),
        ("--base-url http://localhost:1/v1", "--base-url is for an agent on a server"),
        ("--agent openai:m --thinking", "no switch for `thinking`"),
    ],
)
def test_a_setting_that_would_be_ignored_is_refused(flags, message, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    assert run_command(f"{RUN_COMMAND} {flags}", tmp_path) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("command", ["play", "serve"])
@pytest.mark.parametrize(
    ("flag", "message"),
    [("--env-arg=budget=4", "use --budget"), ("--clock=virtual:per_generated_token=1", "tokens")],
)
def test_play_and_serve_refuse_an_ignored_setting(command, flag, message, capsys):
    assert main([command, "TimedQuest-v0", flag]) == 2
    assert message in capsys.readouterr().err


def test_a_flag_overrides_the_args_of_an_env(tmp_path):
    text = BASE_CONFIG.replace(
        "TimedQuest-v0", "{id: TimedQuest-v0, args: {treasures: 2, depth: 9}}"
    )
    (config := tmp_path / "config.yaml").write_text(text)
    run_command("run --env-arg treasures=3", tmp_path / "out", config)
    (episode,) = read_episodes(tmp_path / "out")
    assert (episode.variant, episode.opening.count("worth")) == ("depth=9, treasures=3", 3)
    child = load_child_config(tmp_path, "env_args: {treasures: 4}", text)
    assert child.get_variant(child.list_envs()[0]) == "depth=9, treasures=4"


@pytest.mark.parametrize(
    ("text", "name", "expected"),
    [
        ("", "cutoff", 2),
        ("cutoff: none", "cutoff", None),
        ("cutoff: null", "cutoff", None),
        ("budget: 010", "budgets", (10,)),
        ("budget: [08, 1_000, 1e1]", "budgets", (8, 1000, 10)),
        ("seed: 017", "seed", 17),
        ("agents: [oracle]", "agents", ("oracle",)),
    ],
)
def test_a_yaml_value_is_parsed_as_its_flag_is(text, name, expected, tmp_path):
    assert getattr(load_child_config(tmp_path, text), name) == expected


def test_minutes_and_seconds_are_not_read_as_a_number(tmp_path):
    with pytest.raises(ValueError, match="budgets"):
        load_child_config(tmp_path, "budget: 1:30")


def test_a_singular_key_overrides_an_inherited_plural_key(tmp_path):
    assert load_child_config(tmp_path, "budget: 3", f"{BASE_CONFIG}budgets: [1, 2]").budgets == (3,)


@pytest.mark.parametrize("flag", ["--concurrency=16", "--workers=2"])
def test_each_episode_records_its_concurrency(flag, tmp_path):
    run_command(RUN_COMMAND, tmp_path)
    run_command(f"{RUN_COMMAND} --episodes 2 {flag}", tmp_path)
    write_report(tmp_path)
    assert [r["concurrency"] for r in read_table(tmp_path, "episodes")] == ["1", flag.split("=")[1]]
    assert "concurrency" not in (tmp_path / "run.json").read_text()


@pytest.mark.parametrize(("address", "variable"), [("local", ""), ("auto", "local"), ("host", "")])
def test_an_address_that_would_start_ray_is_refused(
    address, variable, tmp_path, capsys, monkeypatch
):
    monkeypatch.setitem(sys.modules, "ray", None)  # so that importing it fails
    monkeypatch.setenv("RAY_ADDRESS", variable)
    assert run_command(f"{RUN_COMMAND} --address {address}", tmp_path) == 2
    assert "Start a cluster with `ray start`" in capsys.readouterr().err


def test_address_reports_that_ray_has_no_build_for_python_3_15(tmp_path, capsys, monkeypatch):
    if importlib.util.find_spec("ray"):
        monkeypatch.setitem(sys.modules, "ray", None)
        monkeypatch.setattr(
            "timed_envs.benchmarks.sweep.cluster.sys", type("", (), {"version_info": (3, 15)})
        )
    assert run_command(f"{RUN_COMMAND} --address 127.0.0.1:1", tmp_path) == 2
    assert "no build for Python 3.15" in capsys.readouterr().err
