"""Visibility of host files, resource limits, and sandbox failures."""

import dataclasses
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import docker
import gymnasium
import pytest
import requests

from tests.helpers import ScriptedAgent, format_submit_command, play_commands, run_command
from timed_envs import Action, machine
from timed_envs import sandbox as sandboxes
from timed_envs.agents import play_episode
from timed_envs.records import read_episodes
from timed_envs.sandbox import Bubblewrap, Docker


@pytest.fixture
def make_env(toy_env_args, sandbox):
    def make_env(concurrency=1, **limits):
        env = gymnasium.make(
            "TimedMLEBench-v0", **toy_env_args, sandbox=dataclasses.replace(sandbox, **limits)
        )
        env.concurrency = concurrency
        env.reset()
        return env

    return make_env


@pytest.mark.parametrize("parent", ["/usr/src", "/usr/share", "/usr/local/share", "/usr/local/lib"])
def test_a_project_under_usr_is_not_visible(toy_env_args, bubblewrap, parent, monkeypatch):
    if not os.access(parent, os.W_OK):
        pytest.skip(f"{parent} is not writable")
    with tempfile.TemporaryDirectory(dir=parent) as project, monkeypatch.context() as patch:
        Path(project, ".env").write_text("TOKEN=hunter2")
        patch.chdir(project)
        with gymnasium.make("TimedMLEBench-v0", **toy_env_args, sandbox=bubblewrap) as env:
            env.reset()
            assert "No such file" in play_commands(env, f"cat {project}/.env")[0]


def test_no_copy_of_this_package_is_visible(make_env, sandbox, tmp_path):
    for package in "clone/timed_envs", "venv/lib/python3.9/site-packages/timed_envs":
        (tmp_path / package).mkdir(parents=True)
        (tmp_path / package / "builtin.py").touch()
    with make_env(mounts=[*sandbox.mounts, tmp_path / "clone", tmp_path / "venv"]) as env:
        assert play_commands(env, f"find {tmp_path} -type f")[0] == "[No output]"
        assert "No module" in play_commands(env, "python3 -c 'import timed_envs.mle.builtin'")[0]


def test_by_default_an_episode_gets_its_share_of_the_machine(tmp_path):
    free_bytes = shutil.disk_usage(tmp_path).free
    with Bubblewrap().reserve_limits(4, tmp_path) as limits:
        assert limits.memory == machine.get_memory_bytes() // 4
        assert limits.disk == pytest.approx(0.9 * free_bytes / 4, rel=0.05)


def test_memory_is_limited(make_env):
    allocate_command = "python3 -c 'import time; x = b\"x\" * ({} << 20); time.sleep({})'"
    with make_env(memory="200m") as env:
        assert "[Exit status 137]" in play_commands(env, allocate_command.format(400, 60))[0]
        assert play_commands(env, allocate_command.format(50, 0.2))[0] == "[No output]"


def test_processes_are_limited(make_env):
    with make_env(processes=20) as env:
        reply = play_commands(
            env, Action("for i in {1..40}; do sleep 99 & done; sleep 1", timeout=2)
        )[0]
        assert "fork" in reply or "over the limit of 20 processes" in reply
        assert play_commands(env, "ls -d /proc/[0-9]* | wc -l")[0].endswith(
            tuple(f"{n}\n" for n in range(9))
        )


@pytest.mark.parametrize(
    "command",
    [
        "head -c 200M /dev/zero >big",
        "for i in {1..200}; do head -c 1M /dev/zero >/tmp/$i; done",
        "for i in {1..200}; do head -c 1M /dev/zero >/dev/shm/$i; done",
        "for i in {1..200}; do mkdir $i; head -c 1M /dev/zero >$i/f; chmod 0 $i; done",
        'for i in {10..29}; do eval "exec $i>f; rm f; head -c 10M /dev/zero >&$i"; done; sleep 60',
    ],
)
def test_disk_is_limited_and_the_submission_survives(make_env, command):
    with make_env(disk="32m") as env:
        assert "over 32 MiB of disk" in play_commands(env, format_submit_command(), command)[0]
        # Measured on the host, since `du` in the sandbox would count read-only mounts under /tmp.
        usage = subprocess.run(
            ["du", "-sm", env.unwrapped.shell.workspace.root], capture_output=True
        )
        assert int(usage.stdout.split()[0]) <= 32
        assert play_commands(env, "quit")[1]["score"] == 100


def test_a_read_only_mount_under_tmp_does_not_count_towards_the_disk_limit(make_env, sandbox):
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:
        (weights := Path(directory, "weights")).mkdir()
        for path in weights / "shard", weights.with_name("file"):
            path.write_bytes(bytes(40 << 20))
        with make_env(disk="32m", mounts=[*sandbox.mounts, weights, path]) as env:
            command = "for i in {1..9}; do head -c 10M /dev/zero >f; sleep 0.05; rm f; done"
            assert play_commands(env, command)[0] == "[No output]"


@pytest.fixture
def small_disk(tmp_path, monkeypatch):
    mount = ["mount", "-t", "tmpfs", "-o", "size=200m", "tmpfs", tmp_path]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("A file system cannot be mounted")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_one_episode_cannot_fill_the_disk_and_a_full_one_is_an_env_error(
    toy_env_args, bubblewrap, small_disk
):
    writer, other_env = (
        gymnasium.make("TimedMLEBench-v0", **toy_env_args, sandbox=bubblewrap) for _ in "12"
    )
    with writer, other_env:
        for env in writer, other_env:
            env.concurrency = 2
            env.reset()
        assert "MiB of disk" in play_commands(writer, "cat /dev/zero >big")[0]
        assert play_commands(other_env, format_submit_command(), "quit")[1]["score"] == 100
        other_env.reset()
        subprocess.run(f"cat /dev/zero >{small_disk}/filler 2>/dev/null", shell=True)
        text, info = play_commands(other_env, format_submit_command())
        assert (info["end_reason"], info["agent_fault"]) == ("env_error", False)
        assert "host" in text
        assert play_episode(other_env, ScriptedAgent(format_submit_command()), 0).failed


@pytest.mark.skipif(machine.count_cores() < 2, reason="It needs two cores")
def test_each_episode_has_its_own_cores(make_env, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    # The locks are machine-wide, and other test processes have sandboxes too.
    monkeypatch.setattr(sandboxes.limits, "_CORE_LOCK_PREFIX", f"test-{os.getpid()}")
    print_cores = "python3 -c 'import os; print(*os.sched_getaffinity(0))'"
    with make_env(concurrency=2) as first, make_env(concurrency=2) as second:
        first_cores, second_cores = (
            set(play_commands(env, print_cores)[0].split()) for env in (first, second)
        )
        assert len(first_cores) == machine.count_cores() // 2
        assert first_cores.isdisjoint(second_cores)
        assert play_commands(first, "echo $OMP_NUM_THREADS")[0] == f"{len(first_cores)}\n"
        play_commands(first, "taskset -pc 0-9999 $$; sleep 0.3")
        assert set(play_commands(first, print_cores)[0].split()) == first_cores


def test_the_users_thread_count_reaches_the_commands(make_env, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    with make_env() as env:
        assert play_commands(env, "echo $OMP_NUM_THREADS $OPENBLAS_NUM_THREADS")[0] == "1 1\n"


def test_a_limit_that_cannot_be_enforced_is_named_in_run_json(toy_env_args, bubblewrap, tmp_path):
    command = "run --env TimedMLEBench-v0 --agent tests.helpers:ScriptedAgent"
    env_args = {**toy_env_args, "sandbox": "bubblewrap"}
    arguments = [f"--env-arg={name}={value}" for name, value in env_args.items()]
    for episode_count, concurrency, expected in (
        (1, 1, []),
        (2, machine.count_cores() + 1, ["cpus"]),
    ):
        run_command(
            f"{command} --episodes {episode_count} --concurrency {concurrency}",
            tmp_path,
            *arguments,
        )
        assert json.loads((tmp_path / "run.json").read_text())["unenforced_limits"] == expected


@pytest.mark.parametrize("settings", [{"memory": "lots"}, {"disk": 5}, {"cpus": 0}])
@pytest.mark.parametrize("kind", [Bubblewrap, Docker])
def test_a_malformed_limit_is_refused(kind, settings):
    with pytest.raises(ValueError, match=f"{next(iter(settings))} must be"):
        kind(**settings)


def test_crashing_the_supervisor_counts_against_the_agent(make_env):
    with make_env() as env:
        episode = play_episode(env, ScriptedAgent("prlimit --pid 1 --nofile=0; sleep 1"), 0)
    assert (episode.end_reason, episode.failed) == ("env_error", False)


class DisconnectingClient:
    """A Docker client whose calls raise `ConnectionError` after the first `remaining_calls`."""

    def __init__(self, remaining_calls):
        self.remaining_calls = remaining_calls

    def __getattr__(self, name):
        return self

    def __getitem__(self, name):
        return None

    def __call__(self, *args, **kwargs):
        self.remaining_calls -= 1
        if self.remaining_calls < 0:
            raise requests.ConnectionError("Connection aborted")
        return self


@pytest.mark.parametrize("remaining_calls", [7, 11, 14])
def test_an_engine_that_drops_its_connection_gives_env_errors(
    toy_env_args, remaining_calls, monkeypatch, tmp_path
):
    monkeypatch.setattr(docker, "from_env", DisconnectingClient(remaining_calls))
    command = "run --env TimedMLEBench-v0 --agent random --env-arg sandbox=docker --episodes 3"
    arguments = [f"--env-arg={name}={value}" for name, value in toy_env_args.items()]
    assert run_command(command, tmp_path, *arguments) == 1
    episodes = list(read_episodes(tmp_path))
    assert [(e.end_reason, e.failed) for e in episodes] == [("env_error", True)] * 3
    assert all("Connection aborted" in e.error for e in episodes)


def test_an_engine_that_is_unreachable_at_the_end_of_an_episode_gives_an_env_error(
    toy_env_args, bubblewrap, monkeypatch
):
    with gymnasium.make("TimedMLEBench-v0", **toy_env_args, sandbox=bubblewrap) as env:
        env.reset()
        play_commands(env, format_submit_command())

        def kill_process():
            with sandboxes.docker._convert_errors():
                raise requests.ConnectionError("Connection aborted")

        monkeypatch.setattr(env.shell, "kill", kill_process)
        info = play_commands(env, "quit")[1]
    assert (info["end_reason"], info["score"]) == ("env_error", 100)
