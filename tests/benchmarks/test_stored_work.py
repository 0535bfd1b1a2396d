"""No command loses a file or stores a secret, and reading a log does not change it."""

import json
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
from pathlib import Path

import gymnasium
import pytest
from msgspec.structs import replace

from tests.helpers import ROOT, ScriptedAgent, hash_files, read_table, run_command, wait_until
from timed_envs import measures, register
from timed_envs.agents import load_agent, play_episode
from timed_envs.agents.lag import LagMeter
from timed_envs.benchmarks.config import RunConfig
from timed_envs.benchmarks.report import load_frame, write_report
from timed_envs.benchmarks.sweep import workers
from timed_envs.cli.main import main
from timed_envs.quest import TimedQuest
from timed_envs.records import read_episodes

RUN_COMMAND = "run --env TimedQuest-v0 --agent nearest --budget 2 --episodes 4 --clock virtual"


@pytest.fixture
def log(tmp_path):
    assert run_command(RUN_COMMAND, tmp_path) == 0
    return tmp_path / "episodes.jsonl"


def test_the_closing_table_covers_every_episode(log, capsys):
    episode = replace(next(read_episodes(log)), turns=[], opening="")
    failure = replace(episode, end_reason="llm_error", error="The server is down")
    lines = (replace(episode if s < 10_000 else failure, seed=s).to_line() for s in range(12_000))
    log.write_text("".join(lines))
    run_command(f"{RUN_COMMAND} --episodes 12000", log.parent)
    output = " ".join(capsys.readouterr().out.split())
    assert "2 s 10000 2000" in output
    assert "2000 failed with llm_error: The server is down" in output


def test_an_episode_that_is_stored_twice_counts_once(log):
    first = next(read_episodes(log))
    log.write_text(log.read_text() * 2 + replace(first, score=999).to_line())
    assert load_frame(log.parent).seed.tolist() == [0, 1, 2, 3]
    assert load_frame(log.parent).score[0] == first.score


def test_a_partial_run_and_a_stale_report_are_marked(log, caplog, capsys):
    directory, page = log.parent, log.with_name("report.html")
    log.write_text("".join(log.read_text().splitlines(True)[:2]))
    write_report(directory)
    for text in page.read_text(), (directory / "report/tables.md").read_text(), caplog.text:
        assert "is partial: it has 2 of its 4 episodes" in text
    assert "partial" in read_table(directory, "summary")[0]["flags"]
    run_command(RUN_COMMAND, directory)
    assert "This report is stale" in page.read_text()
    assert "The report is stale" in capsys.readouterr().out
    write_report(directory)
    assert "is stale" not in page.read_text()
    assert "is partial" not in page.read_text()


@pytest.mark.parametrize(
    ("flags", "episode_count"),
    [
        ("--episodes 6", 6),
        ("--budget 3", 8),
        ("--agent oracle --condition auto-clock --condition no-budget", 16),
    ],
)
def test_a_finished_sweep_can_be_extended(log, flags, episode_count):
    before = log.read_text()
    for _ in range(2):
        assert run_command(f"{RUN_COMMAND} {flags}", log.parent) == 0
    assert log.read_text().startswith(before)
    assert len(log.read_text().splitlines()) == len(load_frame(log.parent)) == episode_count
    assert run_command(RUN_COMMAND, log.parent) == 2  # which would leave episodes out


@pytest.mark.parametrize("ending", [b"\r", b"\r\n", b"\n\n"])
def test_a_log_with_other_line_endings_is_read_and_resumed(log, ending):
    episodes = list(read_episodes(log))
    log.write_bytes(original := b"\xef\xbb\xbf" + ending.join(log.read_bytes().splitlines()[:3]))
    assert list(read_episodes(log)) == episodes[:3]
    assert run_command(RUN_COMMAND, log.parent) == 0
    assert log.read_bytes().startswith(original)
    assert list(read_episodes(log)) == episodes


def test_a_log_in_another_encoding_is_refused_and_kept(log):
    log.write_bytes(original := log.read_text().encode("utf-16"))
    assert run_command(f"{RUN_COMMAND} --retry-failed", log.parent) == 2
    assert log.read_bytes() == original


@pytest.mark.parametrize("text", ["first\nlast", "one line", "notes\n", '{"a": 1}', '{"a": '])
def test_serve_refuses_a_file_that_is_not_a_log(text, tmp_path, capsys):
    (path := tmp_path / "notes.txt").write_text(text)
    assert run_command("serve TimedQuest-v0", path) == 2
    assert "is not an episode" in capsys.readouterr().err
    assert path.read_text() == text


@pytest.mark.parametrize("name", ["episodes.jsonl", "retried.jsonl", "run.json", ".lock"])
def test_a_new_sweep_refuses_to_overwrite_a_file(name, tmp_path, capsys):
    (tmp_path / name).write_text("user data")
    assert run_command(RUN_COMMAND, tmp_path) == 2
    assert name in capsys.readouterr().err
    assert (tmp_path / name).read_text() == "user data"


@pytest.mark.parametrize("name", ["report.html", "report/summary.csv"])
def test_a_report_refuses_to_overwrite_a_file(log, name, capsys):
    (path := log.parent / name).parent.mkdir(exist_ok=True)
    path.write_text("user data")
    files = hash_files(log.parent)
    assert main(["report", str(log.parent)]) == 2
    assert f"would overwrite {path}" in capsys.readouterr().err
    assert hash_files(log.parent) == files


def test_a_report_replaces_only_its_own_files(log):
    episodes = list(read_episodes(log))
    log.write_text(replace(episodes[0], end_reason="llm_error").to_line() + episodes[1].to_line())
    write_report(log.parent)
    (notes := log.parent / "report/notes.txt").write_text("user data")
    assert notes.with_name("errors.csv").exists()
    run_command(f"{RUN_COMMAND} --retry-failed", log.parent)
    write_report(log.parent)
    assert (notes.read_text(), notes.with_name("errors.csv").exists()) == ("user data", False)


@pytest.mark.parametrize(
    ("start", "limit"), [(b'{"format":2,', 1 << 28), (b'{"format":1,', 1 << 30)]
)
def test_a_line_over_the_limit_is_refused_without_being_buffered(start, limit, tmp_path):
    (path := tmp_path / "episodes.jsonl").write_bytes(start)
    os.truncate(path, limit + 1)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=f"a line of over {limit} bytes"):
            list(read_episodes(path))
        assert tracemalloc.get_traced_memory()[1] < 5e6
    finally:
        tracemalloc.stop()


def test_an_episode_is_shortened_to_the_line_limit(log, monkeypatch):
    monkeypatch.setattr("timed_envs.records.MAX_LINE_BYTES", 100_000)
    episode = next(read_episodes(log))
    episode.turns[0].text = f"first{'x' * 200_000}last"
    log.write_text(episode.to_line())
    (stored,) = read_episodes(log)
    assert log.stat().st_size < 100_000
    assert stored.turns[0].text.replace("x", "") == "first[...]last"
    assert stored.turns[1:] == episode.turns[1:]


def test_a_line_longer_than_a_block_is_read(log):
    episodes = [replace(e, opening="x" * 600_000) for e in read_episodes(log)]
    log.write_text("".join(e.to_line() for e in episodes))
    assert list(read_episodes(log)) == episodes


class KeyedQuest(TimedQuest):
    def __init__(self, api_key, url, **kwargs):
        super().__init__(**kwargs)


register("KeyedQuest-v0", KeyedQuest)


def test_a_secret_env_argument_is_written_to_no_file(tmp_path):
    arguments = RUN_COMMAND.replace("TimedQuest", "KeyedQuest")
    for key in "hunter2", "hunter2-rotated":
        secrets = f"--env-arg=api_key={key}", "--env-arg=url=http://me:hunter2@localhost"
        assert run_command(arguments, tmp_path, *secrets) == 0
    write_report(tmp_path)
    assert not [p for p in tmp_path.rglob("*") if p.is_file() and b"hunter2" in p.read_bytes()]


def test_escape_codes_are_removed_from_tables(tmp_path):
    episode = play_episode(
        TimedQuest(), ScriptedAgent("\x1b[2Jlook\x9b", RuntimeError("\x1b[31m\ud83d")), 0
    )
    (tmp_path / "episodes.jsonl").write_text(episode.to_line())
    write_report(tmp_path)
    for name in "episodes.csv", "errors.csv", "tables.md":
        text = (tmp_path / "report" / name).read_text()
        assert "31m" in text
        assert not set(text) & {"\x1b", "\x9b"}


class RaisesOnSomeSeeds(ScriptedAgent):
    def prepare(self, env, seed):
        self.commands = iter(
            [KeyError("bug")] * (seed % 4 < int(os.environ["FAILURES_PER_FOUR_SEEDS"]))
        )


@pytest.mark.parametrize(("failure_count", "status", "episode_count"), [(1, 0, 48), (3, 1, 13)])
def test_a_sweep_continues_unless_most_episodes_raise(
    failure_count, status, episode_count, tmp_path, monkeypatch, capsys
):
    monkeypatch.setenv("FAILURES_PER_FOUR_SEEDS", str(failure_count))
    arguments = f"run --env TimedQuest-v0 --agent {__name__}:RaisesOnSomeSeeds --episodes 48"
    assert run_command(arguments, tmp_path) == status
    output = "".join(capsys.readouterr())
    assert "Traceback" in output
    assert "KeyError: 'bug'" in output
    assert len(list(read_episodes(tmp_path))) == episode_count


def test_an_agent_error_is_not_retried(tmp_path, monkeypatch):
    arguments = f"run --env TimedQuest-v0 --agent {__name__}:RaisesOnSomeSeeds --episodes 4"
    for failure_count in "10":
        monkeypatch.setenv("FAILURES_PER_FOUR_SEEDS", failure_count)
        run_command(f"{arguments} --retry-failed", tmp_path)
    assert load_frame(tmp_path).on_budget.mean() == 0.75


def send_truncated_result(config, worker_count, connection):
    connection.recv()
    os.write(connection.fileno(), (1000).to_bytes(4) + b"half")
    Path(config.base_url).touch()
    time.sleep(600)


def test_an_interrupt_does_not_wait_for_a_truncated_result(tmp_path, monkeypatch):
    marker, initial_children = tmp_path / "sent", set(multiprocessing.active_children())
    config = RunConfig(envs=("TimedQuest-v0",), agents=("random",), base_url=str(marker))
    monkeypatch.setattr(workers, "_serve_batches", send_truncated_result)

    def interrupt_workers():
        with pytest.raises(KeyboardInterrupt), workers.start_local_workers(config, 2) as submitters:  # noqa: PT012
            submitters[0]([0])
            wait_until(marker.exists)
            raise KeyboardInterrupt

    (thread := threading.Thread(target=interrupt_workers, daemon=True)).start()
    thread.join(90)
    assert not thread.is_alive()
    assert set(multiprocessing.active_children()) == initial_children


def test_an_agent_that_never_sleeps_is_not_flagged_as_delayed():
    env = gymnasium.make("TimedQuest-v0", budget=60)
    episode = play_episode(env, load_agent("random")(), 0)
    assert "delayed" not in measures.list_flags([measures.measure(episode)])


def test_cpu_time_is_never_counted_as_lag():
    start, meter, cpu_end = time.perf_counter(), LagMeter(), time.thread_time() + 0.3
    while time.thread_time() < cpu_end:  # this holds the GIL, so the monitor wakes late
        pass
    lag, _ = meter.measure(turn_count=10_000)
    assert lag <= time.perf_counter() - start - 0.3


class SigstopAgent(ScriptedAgent):
    def act(self, observation, info):
        os.kill(os.getpid(), signal.SIGSTOP)
        return "quit"


def test_a_pause_is_flagged(tmp_path):
    arguments = (
        f"run --env TimedQuest-v0 --agent {__name__}:SigstopAgent --episodes 1 --out {tmp_path}"
    )
    command = [sys.executable, "-m", "timed_envs", *arguments.split()]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as process:
        os.waitpid(process.pid, os.WUNTRACED)
        time.sleep(1)
        process.send_signal(signal.SIGCONT)
        assert "paused" in process.communicate()[0]
    assert json.loads((tmp_path / "episodes.jsonl").read_text())["paused"] > 0.9
