"""One suite for both sandboxes."""

import dataclasses
import os
import pickle
import signal
import socket
import sys
import uuid
from pathlib import Path

import docker
import gymnasium
import psutil
import pytest

import timed_envs
from tests.helpers import format_submit_command, has_exited, play_commands, start_python, wait_until
from timed_envs import Action
from timed_envs import sandbox as sandboxes
from timed_envs.sandbox import Docker, SandboxError


@pytest.fixture
def env(toy_env_args, sandbox):
    with gymnasium.make("TimedMLEBench-v0", **toy_env_args, sandbox=sandbox) as env:
        env.reset(seed=0)
        yield env


@pytest.fixture
def sleep_command():
    """A `sleep` command whose argument is unique on the host."""
    return f"sleep 999.{uuid.uuid4().int % 10**9}"


def find_processes(command):
    processes = psutil.process_iter(["cmdline"])
    return [p for p in processes if p.info["cmdline"] == command.split() and not has_exited(p)]


def get_output(env, *commands):
    return play_commands(env, *commands)[0]


def test_the_shell_keeps_its_state_after_any_failure(env):
    get_output(env, "mkdir 'a b'; cd 'a b'; x='1\n2'; export y=é; list=(p q); f() { echo f$1; }")
    print_state = 'echo "$PWD|$x|${list[1]}|$(f 3)|$(printenv y)"'
    for command, expected in [
        ("exit 3", "[Exit status 3]"),
        ("kill -9 $$", "[Exit status 137]"),
        ("exec true", "[No output]"),
        ("set -e; false; echo unreached", "[Exit status 1]"),
        ("cat; read line", "[Exit status 1]"),
        ("exec >/dev/null 2>&1; echo hidden", "[No output]"),
        ("kill -9 -1 2>/dev/null; kill -9 1; kill -INT 1; kill -STOP 1", "[No output]"),
        ("echo 'unclosed", "[Exit status 2]"),
        ("rm -rf /tmp/*; break 2>/dev/null; return 4", "[Exit status 4]"),
        (Action("while :; do :; done", timeout=0.1), "[Killed at its limit]"),
        (Action("kill -STOP $$", timeout=0.1), "[Killed at its limit]"),
    ]:
        assert get_output(env, command).endswith(expected), command
        assert get_output(env, print_state) == "/workspace/a b|1\n2|q|f3|é\n", command


def test_a_background_job_can_be_waited_for(env):
    assert get_output(env, "(sleep 0.2; echo done) &", "wait") == "done\n"


def test_output_is_text_and_keeps_its_head_and_tail(env):
    assert get_output(env, r"printf 'a\xff\0\033[2Jb'; echo ' c' >&2") == "a\ufffd\ufffdb c\n"
    output = get_output(env, "echo first; head -c 300000000 /dev/zero | tr '\\0' x; echo last")
    assert 29_000 < len(output) <= 30_000
    assert output.startswith("first\nxx")
    assert output.endswith("xxlast\n")
    assert "bytes left out" in output
    assert get_output(env, "yes | head -1") == "y\n"
    assert get_output(env, f"echo {'x' * 500_000} | wc -c") == "500001\n"


def test_a_timeout_kills_the_process_tree_but_no_earlier_job(env, sleep_command):
    get_output(env, f"{sleep_command}1 &")
    detached_jobs = f"(setsid {sleep_command} &); nohup {sleep_command} >/dev/null 2>&1 &"
    script = f"trap '' TERM; echo before; {detached_jobs} {sleep_command}"
    assert get_output(env, Action(script, timeout=0.5)) == "before\n[Killed at its limit]"
    wait_until(lambda: not find_processes(sleep_command), timeout=5)
    assert len(find_processes(f"{sleep_command}1")) == 1
    assert find_processes(f"{sleep_command}1")[0].status() != psutil.STATUS_STOPPED


def test_the_host_is_inaccessible(toy_env_args, sandbox, monkeypatch, tmp_path):
    monkeypatch.setenv("MY_TOKEN", "hunter2")
    (tmp_path / "secret").write_text("hunter2")
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        gymnasium.make("TimedMLEBench-v0", **toy_env_args, sandbox=sandbox) as env,
    ):
        env.reset()
        assert "Exit status" in get_output(
            env, f"echo >/dev/tcp/127.0.0.1/{server.getsockname()[1]}"
        )
        assert "hunter2" not in get_output(env, "env; cat /proc/*/environ")
        for path in (
            tmp_path / "secret",
            toy_env_args["data_dir"],
            timed_envs.cache.get_cache_directory(),
            __file__,
        ):
            assert "No such file" in get_output(env, f"ls {path}")
        for path in "data/new", "data/sample_submission.csv", "/usr/new", f"{sys.prefix}/lib/new":
            assert "Read-only" in get_output(env, f"echo >{path}")
        assert "denied" in get_output(env, "echo '{}' >/proc/1/fd/1")
        assert get_output(env, "ls data/..") == "data\n"


def test_answers_inside_a_mounted_directory_are_hidden(toy_env_args, sandbox):
    sandbox = dataclasses.replace(
        sandbox, mounts=[*sandbox.mounts, str(Path(toy_env_args["data_dir"]).parent)]
    )
    with gymnasium.make("TimedMLEBench-v0", **toy_env_args, sandbox=sandbox) as env:
        env.reset()
        assert get_output(env, f"find {toy_env_args['data_dir']} -type f") == "[No output]"


def test_answers_are_hidden_in_a_directory_that_is_mounted_through_a_link(
    toy_env_args, sandbox, tmp_path
):
    (link := tmp_path / "link").symlink_to(Path(toy_env_args["data_dir"]).parent)
    (link / "weights").touch()
    sandbox = dataclasses.replace(sandbox, mounts=[*sandbox.mounts, link])
    with gymnasium.make("TimedMLEBench-v0", **toy_env_args, sandbox=sandbox) as env:
        env.reset()
        assert get_output(env, f"ls {link}/weights") == f"{link}/weights\n"
        assert (
            get_output(env, f"find {link}/{Path(toy_env_args['data_dir']).name} -type f")
            == "[No output]"
        )


@pytest.mark.parametrize("kind", ["docker", "bubblewrap"])
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"mounts": "/usr"}, "mounts must be a list"),
        ({"mounts": ["~/absent"]}, f"{Path.home()}/absent, which does not exist"),
        ({"mount": []}, "Did you mean 'mounts'"),
        ({"gpu": "no"}, "gpu must be"),
    ],
)
def test_bad_sandbox_settings_are_refused_by_name(toy_env_args, kind, settings, message):
    with pytest.raises(ValueError, match=message):
        gymnasium.make("TimedMLEBench-v0", **toy_env_args, sandbox={"kind": kind, **settings})


def test_a_gpu_is_visible_only_if_gpu_is_set(toy_env_args, bubblewrap):
    with_gpu = dataclasses.replace(bubblewrap, gpu=True)
    if not Path("/dev/nvidiactl").exists():
        with pytest.raises(SandboxError, match="no NVIDIA GPU"):
            with_gpu.check_available()
        return
    command = "python3 -c 'import torch; print(torch.ones(3).cuda().sum().item())'"
    for sandbox in bubblewrap, with_gpu:
        with gymnasium.make("TimedMLEBench-v0", **toy_env_args, sandbox=sandbox) as env:
            env.reset()
            reply = get_output(env, command)
            assert reply.endswith("3.0\n") == sandbox.gpu, reply


def test_each_episode_has_a_fresh_workspace(env, sleep_command):
    get_output(env, f"touch a /tmp/b; x=1; {sleep_command} &")
    env.reset()
    assert get_output(env, "ls; ls /tmp/b 2>/dev/null; echo $x") == "data\n\n"
    assert not find_processes(sleep_command)


def test_every_process_is_killed_before_grading(env, sleep_command, monkeypatch):
    grader, live_processes = env.unwrapped.grader, []
    monkeypatch.setattr(
        grader,
        "grade",
        lambda p, grade=grader.grade: (
            live_processes.extend(find_processes(sleep_command)) or grade(p)
        ),
    )
    get_output(env, f"{format_submit_command()}; setsid {sleep_command} & sleep 0.1")
    assert find_processes(sleep_command)
    assert play_commands(env, "quit")[1]["score"] == 100
    assert not live_processes


@pytest.mark.parametrize("command", ["ln -s {answers}", "mkfifo", "mkdir", "truncate -s 1G"])
def test_only_a_regular_file_of_bounded_size_is_graded(env, toy_env_args, command):
    answers = f"{toy_env_args['data_dir']}/toy/prepared/private/test.csv"
    assert "not valid" in get_output(
        env, f"{command.format(answers=answers)} submission.csv", "validate"
    )
    grade = play_commands(env, "quit")[1]["grade"]
    assert not grade.valid
    assert "regular file" in grade.message or "at most" in grade.message


def test_a_killed_sandbox_ends_the_episode_and_the_next_one_works(env, sleep_command):
    get_output(env, f"{format_submit_command()}; {sleep_command} & sleep 0.1")
    find_processes(sleep_command)[0].parent().parent().kill()
    _, _, _, truncated, info = env.step("sleep 5")
    assert (truncated, info["end_reason"], info["score"]) == (True, "env_error", 100)
    env.reset()
    assert get_output(env, "echo hi") == "hi\n"


@pytest.mark.parametrize("ending", ["close", "exit", "raise", "SIGINT", "SIGKILL"])
def test_no_process_file_or_container_leaks(toy_env_args, sandbox, sleep_command, ending, tmp_path):
    last_statement = {"close": "env.close()", "exit": "", "raise": "1 / 0"}.get(
        ending, f"env.step('{sleep_command}')"
    )
    code = f"""
import pickle
from timed_envs.mle import *
sandbox = pickle.loads({pickle.dumps(sandbox)})
env = TimedMLEBench(Competition("toy", "rmse"), {toy_env_args["data_dir"]!r}, sandbox)
env.reset()
env.step("mkdir -p a/b; chmod 0 a; setsid {sleep_command} &")
print(flush=True)
{last_statement}
"""
    with start_python(code, env={**os.environ, "TMPDIR": str(tmp_path)}) as process:
        assert process.stdout.readline()
        if ending.startswith("SIG"):
            wait_until(lambda: len(find_processes(sleep_command)) == 2)
            process.send_signal(getattr(signal, ending))
    wait_until(
        lambda: not find_processes(sleep_command) and not any(tmp_path.iterdir()), timeout=20
    )
    if isinstance(sandbox, Docker):
        containers = docker.from_env().api.containers
        wait_until(lambda: str(tmp_path) not in str(containers(all=True)), timeout=20)


def test_docker_limits_cpu_memory_and_processes(toy_env_args, docker_sandbox):
    limited = dataclasses.replace(docker_sandbox, cpus=0.5, memory="100m", processes=20)
    with gymnasium.make("TimedMLEBench-v0", **toy_env_args, sandbox=limited) as env:
        env.reset()
        containers = docker.from_env().containers.list(ignore_removed=True)
        (container,) = (c for c in containers if toy_env_args["data_dir"] in str(c.attrs["Mounts"]))
        assert container.attrs["HostConfig"]["NanoCpus"] == 5e8
        assert "[Exit status 137]" in get_output(env, "python3 -c 'b\"x\" * 10**9'")
        assert "fork" in get_output(env, Action("for i in {1..40}; do sleep 99 & done", timeout=1))
        assert get_output(env, "echo alive") == "alive\n"


def test_the_default_image_is_built_on_first_use(docker_sandbox, monkeypatch, tmp_path):
    (tmp_path / "Dockerfile").write_text(f"FROM {docker_sandbox.image}\nENV BUILT=yes\n")
    monkeypatch.setattr(sandboxes.docker, "DOCKERFILE", tmp_path / "Dockerfile")
    monkeypatch.setattr(sandboxes.docker, "IMAGE", name := f"timed-envs-{uuid.uuid4().hex}")
    Docker(name).check_available()
    assert "BUILT=yes" in docker.from_env().images.get(name).attrs["Config"]["Env"]
    docker.from_env().images.remove(name)
    (tmp_path / "Dockerfile").write_text(f"FROM {docker_sandbox.image}\nCOPY absent /\n")
    with pytest.raises(SandboxError, match="could not build"):
        Docker(name).check_available()
    with pytest.raises(SandboxError, match="no image absent"):
        Docker("absent").check_available()


def test_with_no_sandbox_the_error_names_what_to_install(toy_env_args, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent.sock")
    with pytest.raises(SandboxError, match="install bubblewrap or Docker"):
        gymnasium.make("TimedMLEBench-v0", **toy_env_args)
    with pytest.raises(ValueError, match="Unknown sandbox 'none'"):
        gymnasium.make("TimedMLEBench-v0", **toy_env_args, sandbox="none")
