import json
import os
import re
import resource
import signal
import subprocess
import sys
import threading

import psutil
import pytest
import yaml

from tests.helpers import ROOT, ScriptedAgent, has_exited, wait_until
from timed_envs import VirtualClock
from timed_envs.agents import load_agent, play_episode
from timed_envs.benchmarks.config import RunConfig
from timed_envs.benchmarks.sweep import run_sweep
from timed_envs.cli.main import main
from timed_envs.configs import read_yaml
from timed_envs.records import read_episodes
from timed_envs.wrappers.testing import ScriptedTask

SWEEP_SETTINGS = {
    "envs": ["TimedQuest-v0", {"id": "TimedQuest-v0", "args": {"fog": True}}],
    "agents": ["random", "tests.helpers:SlowAgent"],
    "conditions": ["prompt-only", "auto-clock"],
    "budgets": [1, 2],
    "episodes": 25,
    "clock": "virtual:qwen3-4b",
}


def read_sorted_lines(directory):
    text = (directory / "episodes.jsonl").read_text()
    return sorted(re.sub(r'"concurrency":\d+,', "", text).splitlines())


def count_episodes(directory):
    path = directory / "episodes.jsonl"
    return path.read_bytes().count(b"\n") if path.exists() else 0


@pytest.fixture(scope="module")
def config_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("sweep") / "config.yaml"
    path.write_text(yaml.safe_dump(SWEEP_SETTINGS))
    return str(path)


@pytest.fixture(scope="module")
def expected_lines(config_path, tmp_path_factory):
    directory = tmp_path_factory.mktemp("uninterrupted")
    assert main(["run", config_path, "--out", str(directory)]) == 0
    assert len(set(read_sorted_lines(directory))) == 400
    return read_sorted_lines(directory)


def start_sweep(*arguments, **kwargs):
    command = [sys.executable, "-m", "timed_envs", "run", *map(str, arguments)]
    return subprocess.Popen(command, cwd=ROOT, stderr=subprocess.PIPE, text=True, **kwargs)


@pytest.mark.parametrize("execution", ["--concurrency=1", "--concurrency=4", "--workers=2"])
@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_sweep_resumes_to_the_same_episodes(
    config_path, expected_lines, execution, signal_number, tmp_path
):
    with start_sweep(config_path, execution, "--out", tmp_path) as process:
        wait_until(lambda: count_episodes(tmp_path) >= 20)
        children = psutil.Process(process.pid).children()
        process.send_signal(signal_number)
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode == {signal.SIGKILL: -9, signal.SIGINT: 130}[signal_number]
    assert count_episodes(tmp_path) < 400
    wait_until(lambda: all(map(has_exited, children)))
    assert main(["run", config_path, "--concurrency=8", "--out", str(tmp_path)]) == 0
    assert read_sorted_lines(tmp_path) == expected_lines


@pytest.mark.parametrize(
    ("variant_count", "execution", "expected_logs"),
    [
        (1, {}, [["made", "closed"]]),
        (2, {}, [["made", "closed"] * 6]),
        (1, {"workers": 2}, [["closed"] * n + ["made"] * n for n in (1, 2)]),
    ],
)
def test_a_pooled_env_is_reused_and_closed_before_the_next_variant(
    variant_count, execution, expected_logs, tmp_path
):
    envs = [
        {"id": "tests.helpers:LifecycleEnv-v0", "args": {"variant": n}}
        for n in range(variant_count)
    ]
    settings = {"envs": envs, "episodes": 3, "env_args": {"log_path": str(tmp_path / "events.log")}}
    run_sweep(RunConfig.from_settings(SWEEP_SETTINGS, settings, execution), tmp_path / "run")
    events = (tmp_path / "events.log").read_text().split()[4 * variant_count :]  # after validation
    assert (sorted(events) if execution else events) in expected_logs


def test_a_pooled_env_plays_as_a_new_one_does(story_path, tmp_path):
    config = RunConfig.from_settings(
        SWEEP_SETTINGS, {"envs": ["TimedZork-v0", "TimedQuest-v0"], "episodes": 2}
    )
    run_sweep(config, tmp_path)
    for episode in read_episodes(tmp_path):
        with config.make_env(episode.env, episode.condition) as env:
            replayed = play_episode(env, load_agent(episode.agent)(), episode.seed, episode.budget)
        assert (replayed.turns, replayed.reward) == (episode.turns, episode.reward)


def test_a_sweep_resumes_after_a_full_disk(config_path, expected_lines, tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    with start_sweep(config_path, "--out", tmp_path, preexec_fn=limit_file_size) as process:
        assert "Make room" in process.communicate()[1]
    assert not (tmp_path / "episodes.jsonl").read_text().endswith("\n")
    assert main(["run", config_path, "--concurrency=8", "--out", str(tmp_path)]) == 0
    assert read_sorted_lines(tmp_path) == expected_lines


@pytest.fixture
def cluster(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # on Linux too: loopback only
    ray = pytest.importorskip("ray", reason="Ray has no build for this Python")
    # A cluster that has no bootstrap config queries cloud metadata services.
    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    context = ray.init("local", num_cpus=2, include_dashboard=False, object_store_memory=10**8)
    yield context.address_info["address"]
    ray.shutdown()


def assert_plugins_give_the_same_episodes_on_ray(cluster, tmp_path):
    command = [sys.executable, "-P", "-m", "timed_envs", "run", "sweep.yaml"]
    for name, flags in ("local", []), ("ray", ["--address", cluster]):
        arguments = [*command, *flags, "--out", tmp_path / name]
        subprocess.run(arguments, cwd=ROOT / "examples/plugins", check=True)
    assert len(lines := read_sorted_lines(tmp_path / "ray")) == 96
    assert lines == read_sorted_lines(tmp_path / "local")


def test_a_ray_sweep_takes_plugins_and_recovers_from_a_killed_worker_and_driver(
    config_path, expected_lines, cluster, tmp_path, tmp_path_factory
):
    """It is one test because a process can start only one cluster."""
    assert_plugins_give_the_same_episodes_on_ray(cluster, tmp_path_factory.mktemp("plugins"))

    def list_ray_workers():
        descendants = psutil.Process().children(recursive=True)
        return [
            p for p in descendants if not has_exited(p) and "ray::Worker" in "".join(p.cmdline())
        ]

    with start_sweep(config_path, "--address", cluster, "--out", tmp_path) as process:
        wait_until(lambda: count_episodes(tmp_path) >= 20)
        process.kill()
    wait_until(lambda: not list_ray_workers())
    finished_count = count_episodes(tmp_path)
    with start_sweep(config_path, "--address", cluster, "--out", tmp_path) as process:
        wait_until(lambda: count_episodes(tmp_path) >= finished_count + 10)
        list_ray_workers()[0].kill()
        assert count_episodes(tmp_path) < 400
        errors = process.communicate()[1]
    assert process.returncode == 0, errors
    assert read_sorted_lines(tmp_path) == expected_lines

    # Eight episodes queue for one worker, and none is charged for the wait.
    settings = {
        "env": "TimedQuest-v0",
        "agent": "tests.helpers:SlowAgent",
        "episodes": 8,
        "workers": 1,
    }
    run_sweep(RunConfig.from_settings(settings, {"address": cluster}), tmp_path / "real")
    assert all(e.elapsed < 0.5 for e in read_episodes(tmp_path / "real"))
    with pytest.raises(ValueError, match="Unknown agent 'nobody'"):
        run_sweep(
            RunConfig.from_settings(settings, {"address": cluster, "agent": "nobody"}),
            tmp_path / "bad",
        )


def test_retry_failed_replays_only_failed_episodes(tmp_path, monkeypatch):
    agent = "tests.helpers:FailingAgent"
    command = f"run --env TimedQuest-v0 --agent {agent} --episodes 4 --clock virtual --out"
    monkeypatch.setenv("FAILING_SEEDS", "1 2")
    main([*command.split(), str(tmp_path)])
    monkeypatch.setenv("FAILING_SEEDS", "")
    main([*command.split(), str(tmp_path)])
    assert [e.seed for e in read_episodes(tmp_path) if e.failed] == [1, 2]
    main([*command.split(), str(tmp_path), "--retry-failed"])
    assert [(e.seed, e.failed) for e in read_episodes(tmp_path)] == [
        (s, False) for s in (0, 3, 1, 2)
    ]
    assert [e.seed for e in read_episodes(tmp_path / "retried.jsonl")] == [1, 2]


def test_flags_resume_a_run_from_a_file_and_no_secret_is_stored(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "hunter2")
    file = tmp_path / "config.yaml"
    file.write_text(
        "\ufeffenv: TimedQuest-v0\r\nagent: oracle\r\nbudget: 4e0\r\nepisodes: 9\r\n"
        "base_url: http://me:hunter2@localhost\r\n"
    )
    out = ["--out", str(tmp_path / "out"), "--episodes", "1", "--clock", "virtual"]
    assert main(["run", str(file), *out]) == 0
    assert main(["run", "--env", "TimedQuest-v0", "--agent", "oracle", "--budget", "4", *out]) == 0
    assert count_episodes(tmp_path / "out") == 1
    stored = (tmp_path / "out/run.json").read_text()
    assert "hunter2" not in stored
    assert json.loads(stored)["machine"]["versions"]["jericho"] == "3.3.1"
    assert json.loads(stored)["machine"]["cores"] == len(os.sched_getaffinity(0))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("episdoes: 3", "Unknown setting 'episdoes'. Did you mean 'episodes'?"),
        ("sampling: {temprature: 1}", "Did you mean 'temperature'?"),
        ("budget: [1, 1]", "no repeats"),
        ("budget: 1\nbudgets: [2]", "not both"),
        ("budget: soon", "budgets"),
        ("seed: 1\nseed: 2", "seed is given twice"),
        ("episodes: 99999999999", "episodes in all"),
        ("notes: [{budget: 3, text: Hurry.}]", "none for a budget of 16 s"),
        ("clock: virtual:qwen-4b", "Did you mean 'qwen3-4b' or 'qwen3-27b'?"),
        ("condition: clamp", "commands that take time"),
        ("a: [", "not valid YAML"),
    ],
)
def test_a_bad_file_is_refused_by_name(text, message, tmp_path, capsys):
    (tmp_path / "config.yaml").write_text(f"env: TimedQuest-v0\nagent: random\n{text}\n")
    assert main(["run", str(tmp_path / "config.yaml"), "--out", str(tmp_path / "out")]) == 2
    assert message in capsys.readouterr().err


def test_each_budget_gets_its_own_note(tmp_path):
    notes = [{"budget": 1, "text": "Hurry."}, {"budget": 2, "text": "Relax."}]
    settings = {"agents": "oracle", "conditions": ["no-budget", "prompt-only"], "notes": notes}
    run_sweep(
        RunConfig.from_settings(SWEEP_SETTINGS, settings, {"episodes": 1, "env": "TimedQuest-v0"}),
        tmp_path,
    )
    assert [e.opening[:5] for e in read_episodes(tmp_path)] == ["Your ", "Your ", "Hurry", "Relax"]


def test_scheduling_delay_under_load_is_recorded_with_one_warning(tmp_path, caplog):
    assert play_episode(ScriptedTask(clock=VirtualClock()), ScriptedAgent(), 0).delay is None
    stop = threading.Event()

    def use_cpu():
        while not stop.is_set():
            sum(range(10**6))

    def start_cpu_load(finished_count, total):
        if not finished_count:
            threading.Thread(target=use_cpu, daemon=True).start()

    settings = {"env": "TimedQuest-v0", "agent": "tests.helpers:SlowAgent", "budget": 0.2}
    try:
        run_sweep(RunConfig.from_settings(settings), tmp_path, progress=start_cpu_load)
    finally:
        stop.set()
    assert max(episode.delay for episode in read_episodes(tmp_path)) > 0.004
    assert caplog.text.count("Our own delay") == 1


@pytest.mark.parametrize("path", sorted(ROOT.glob("benchmarks/paper/**/*.yaml")), ids=str)
def test_each_paper_config_is_valid_and_has_a_small_version(path):
    assert RunConfig.from_settings(read_yaml(path)).size > 0
    assert (ROOT / "benchmarks/paper/small" / path.name).exists()
