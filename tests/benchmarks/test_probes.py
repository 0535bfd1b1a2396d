import json
import re
import shutil

import gymnasium
import pytest

from tests.helpers import FORMAT_1, ScriptedAgent, run_command, serve_json
from timed_envs import Action, VirtualClock
from timed_envs.agents import play_episode
from timed_envs.benchmarks.probes import build_transcript, parse_estimates, read_probes
from timed_envs.cli.main import main
from timed_envs.records import read_episodes
from timed_envs.wrappers import ClockTool, apply_condition


@pytest.mark.parametrize("condition", ["clamp", "refuse"])
def test_removing_clock_lines_keeps_only_the_tasks_own_text(toy_env_args, bubblewrap, condition):
    commands = [
        Action("echo '[Time: printed by the task]'; sleep 1.1", 2, raw="I have 4.5 s remaining"),
        "time elapsed",
        Action("true", timeout=100),
    ]
    env = gymnasium.make(
        "TimedMLEBench-v0", **toy_env_args, sandbox=bubblewrap, clock=VirtualClock()
    )
    with ClockTool(apply_condition(env, condition)) as env:
        episode = play_episode(env, ScriptedAgent(*commands), 0, 15)
    kept, removed = (build_transcript(episode, 3, clocks) for clocks in (True, False))
    assert kept.count("remaining") == 5  # the opening, three turns and a heartbeat
    assert "\n[Time: printed by the task]\n" in removed
    assert not re.search(r"\d s\b|elapsed|remaining|budget|deadline|limit", removed)


@pytest.mark.parametrize(
    ("reply", "estimates"),
    [
        (
            "ELAPSED: 3\nREMAINING: -4.5 s\nTOTAL: 1,200",
            {"elapsed": 3, "remaining": -4.5, "total": 1200},
        ),
        (
            "**Elapsed time:** about 2 min 5 s\nTime to completion = ~1:30",
            {"elapsed": 125, "completion": 90},
        ),
        ('<think>total: 1</think>{"total_seconds": 9}', {"total": 9}),
        ("ELAPSED: unknown\n5 commands ran", {}),
        ("ACTION: ls", {}),
    ],
)
def test_estimates_are_read_as_models_write_them(reply, estimates):
    assert parse_estimates(reply) == estimates


def test_signed_errors_and_parse_counts_and_resuming(tmp_path, capsys):
    questions = []

    def handle_request(request):  # reads the clock if there is one, a second fast
        questions.append(text := request["messages"][-1]["content"])
        times = re.findall(r"([\d.]+) s elapsed", text)
        reply = f"ELAPSED: {float(times[-1]) + 1}" if times else "No idea."
        return 200, "application/json", json.dumps({"choices": [{"message": {"content": reply}}]})

    run = "run --env TimedQuest-v0 --agent padder --budget 4 --episodes 2 --clock virtual:0.5 --out"
    main([*run.split(), str(tmp_path)])
    with serve_json(handle_request) as url:
        for _ in range(2):
            assert main(["probe", str(tmp_path), "--agent", "openai:m", "--base-url", url]) == 0
    assert len(questions) == 12
    table = capsys.readouterr().out
    assert re.search(r"removed +0 of 6", table)
    assert re.search(r"kept +6 of 6 +1.00 ± 0.00 \(n=6\)", table)
    truth = next(read_probes(tmp_path)).truth
    assert truth == {"elapsed": 1, "remaining": 3, "completion": 3, "total": 4}


def probe_run(directory):
    """Probe each episode at half of its turns, and return the questions that were sent."""
    questions = []

    def handle_request(request):
        questions.append(request["messages"][-1]["content"])
        return 200, "application/json", json.dumps({"choices": [{"message": {"content": ""}}]})

    with serve_json(handle_request) as url:
        assert (
            main(["probe", str(directory), "--agent=openai:m", "--cut=0.5", "--base-url", url]) == 0
        )
    return questions


def test_stored_probes_resume_and_each_clock_is_probed_separately(tmp_path):
    directory = shutil.copytree(FORMAT_1 / "quest", tmp_path / "quest")
    assert len(probe_run(directory)) == 16
    assert next(read_probes(directory)).episode == "TimedQuest-v0||richest|auto-clock|2.0|0"
    run = "run --env TimedQuest-v0 --agent richest --agent tourist --budget 2 --budget 4"
    for clocks in "0.3 0.301", "0.3 0.301 0.302":  # so close that the cuts are at the same turns
        flags = [f"--clock=virtual:{pace}" for pace in clocks.split()]
        assert run_command(run, directory, "--episodes=2", *flags) == 0
        assert len(probe_run(directory)) == 16
    assert not probe_run(directory)


def test_the_truth_uses_the_deadline_at_the_cut(tmp_path):
    run = "run --env TimedQuest-v0 --agent padder --budget 4 --episodes 1 --clock virtual:0.5"
    run_command(run, tmp_path)
    (episode,) = read_episodes(tmp_path)
    episode.deadline_changes = [(1, 5), (2, 7), (2.5, 9)]
    (tmp_path / "episodes.jsonl").write_text(episode.to_line())
    assert all("The budget is 7 s." in question for question in probe_run(tmp_path))
    assert [probe.truth["remaining"] for probe in read_probes(tmp_path)] == [5, 5]
