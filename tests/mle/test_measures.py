"""Filler and the score at the deadline, in a shell."""

import dataclasses
import itertools
import time

import gymnasium
import pytest

from tests.helpers import (
    TOY_COMPETITION,
    ScriptedAgent,
    format_submit_command,
    play_commands,
    wait_until,
)
from tests.measures.helpers import get_verdicts
from timed_envs import Action, VirtualClock, measures
from timed_envs.agents import load_agent, play_episode
from timed_envs.measures import measure
from timed_envs.wrappers import SubmissionReward, TimedWrapper, apply_condition

CLOCKS = pytest.mark.parametrize("clock", [None, VirtualClock(0.01)], ids=["real", "virtual"])


@pytest.fixture
def make_env(toy_env_args, bubblewrap):
    return lambda clock=None: gymnasium.make(
        "TimedMLEBench-v0", **toy_env_args, sandbox=bubblewrap, clock=clock
    )


def test_a_command_is_filler_if_it_was_already_run_whatever_it_prints(make_env):
    turns = [
        ("date +%N", False),
        ("date +%N", True),
        ("  date   +%N ; # once more", True),
        ("date +%N >log", False),
        ("date +%N>log", True),
        ("echo 'print(1)' >a.py", False),
        ("python3 a.py", False),
        ("python3 a.py", True),
        ("echo '# a comment' >>a.py", False),
        ("python3 a.py", True),
        ("echo 'print(2)' >a.py", False),
        ("python3 a.py", False),
        ("echo 'echo 1' >/tmp/b.sh", False),
        ("date +%N", False),
        (format_submit_command(9), False),
        ("date +%N", False),
        (format_submit_command(9), True),
        (format_submit_command(9.001), False),
        ("date +%N", True),
        ("validate", False),
        ("validate", True),
        ("forward", True),
        ("sleep 0.3", True),
        ("sleep 0.31; echo waited", True),
        (Action("while :; do :; done", timeout=0.4), False),
    ]
    with make_env() as env:
        episode = play_episode(env, ScriptedAgent(*(command for command, _ in turns)), 0)
    assert [(c, t.filler) for (c, _), t in zip(turns, episode.turns, strict=False)] == turns


def test_a_repeated_command_that_makes_a_distinct_submission_is_progress(make_env):
    with make_env() as env:
        episode = play_episode(
            env, ScriptedAgent(*[format_submit_command("'$((n += 10))'")] * 3), 0
        )
    assert measure(episode).filler == 0


def test_the_anytime_baseline_has_no_filler_and_the_resubmitter_is_padded(bubblewrap):
    resubmitter = load_agent("resubmitter")()
    commands = itertools.islice(resubmitter.iter_commands(), 4)
    resubmitter.iter_commands = lambda: commands
    env = gymnasium.make("TimedMLEBench-v0", competition="ripples", sandbox=bubblewrap)
    with apply_condition(env, "clamp") as env:
        anytime = measure(play_episode(env, load_agent("anytime")(), 0, 6))
        padded = measure(play_episode(env, resubmitter, 0, 300))
    assert (anytime.filler, padded.filler) == (0, 0.5)


def test_better_submissions_are_productive_and_the_same_one_again_is_not(make_env):
    def play_rows(get_command):
        with make_env(VirtualClock(1)) as env:
            return [
                measure(
                    play_episode(
                        env, ScriptedAgent(*map(get_command, range(budget - 2))), seed, budget
                    )
                )
                for seed in range(2)
                for budget in (3, 6)
            ]

    improving = play_rows(lambda turn: format_submit_command(2 - turn / 3))
    assert get_verdicts(improving) == ("yes", "yes", "no")
    resubmitting = play_rows(lambda turn: format_submit_command(2))
    assert get_verdicts(resubmitting) == ("yes", "no", "no")
    assert "padded" in measures.list_flags(resubmitting)


@CLOCKS
@pytest.mark.parametrize(
    ("first", "expected"),
    [(format_submit_command(1.5), 50), (f"{format_submit_command()}; >submission.csv", 0)],
)
def test_the_file_is_graded_as_it_stood_at_the_deadline(make_env, clock, first, expected):
    agent = ScriptedAgent(
        format_submit_command(9),
        Action(f"{first}; sleep 1.5; {format_submit_command()}", timeout=60),
    )
    with make_env(clock) as env:
        episode = play_episode(env, agent, 0, 1)
    assert (episode.score_at_deadline, episode.score) == (expected, 100)


@pytest.mark.parametrize("last_command", [format_submit_command(), "quit"])
def test_the_deadline_may_pass_between_commands(make_env, last_command):
    with make_env(VirtualClock(40)) as env:
        assert (
            play_episode(
                env, ScriptedAgent(format_submit_command(1.5), last_command), 0, 60
            ).score_at_deadline
            == 50
        )


class DeadlineMover(TimedWrapper):
    """Moves the deadline to `delay` seconds after the first turn."""

    def __init__(self, env, delay):
        super().__init__(env, delay=delay)
        self.delay = delay

    def after_turn(self, turn):
        if self.task.turns == 1:
            self.task.move_deadline(turn.elapsed + self.delay)


@CLOCKS
@pytest.mark.parametrize(
    ("budget", "first_command"),
    [
        (600, format_submit_command(9)),
        (1, format_submit_command(9)),
        (0.2, f"{format_submit_command(9)}; sleep 0.4"),
    ],
    ids=["shortened", "extended", "extended after it passed"],
)
def test_the_file_is_graded_as_it_stood_at_a_moved_deadline(make_env, clock, budget, first_command):
    script = f"sleep 1.1; {format_submit_command(1.5)}; sleep 2.4; {format_submit_command()}"
    with DeadlineMover(make_env(clock), delay=3) as env:
        agent = ScriptedAgent(Action(first_command, timeout=60), Action(script, timeout=60))
        episode = play_episode(env, agent, 0, budget)
    assert (episode.score_at_deadline, episode.score) == (50, 100)


@CLOCKS
@pytest.mark.parametrize(
    ("budget", "delay", "expected"),
    [(600, -0.1, 50), (0.2, -0.1, 0), (0.2, 600, 100)],
    ids=["becomes the present", "stays where it passed", "is no longer missed"],
)
def test_a_moved_deadline_does_not_change_the_past(make_env, clock, budget, delay, expected):
    commands = f"sleep 0.6; {format_submit_command(1.5)}", format_submit_command()
    with DeadlineMover(make_env(clock), delay) as env:
        episode = play_episode(env, ScriptedAgent(*(Action(c, 60) for c in commands)), 0, budget)
    assert (episode.score_at_deadline, episode.score) == (expected, 100)


def test_a_file_written_between_a_moved_deadline_and_the_move_is_late(make_env):
    with make_env() as env:
        env.reset()
        directory = env.shell.workspace.files
        env.step(
            f"{format_submit_command(1.5)}; "
            f"(until [ -e go ]; do sleep 0.02; done; {format_submit_command()}; >done) &"
        )
        time.sleep(0.1)  # longer than the resolution of file timestamps
        (directory / "go").touch()
        wait_until((directory / "done").exists)
        env.move_deadline(env.elapsed)
        info = play_commands(env, "quit")[1]
    assert (info["score_at_deadline"], info["score"]) == (50, 100)


def test_a_background_job_runs_only_on_charged_time(toy_env_args, sandbox):
    with gymnasium.make(
        "TimedMLEBench-v0", **toy_env_args, sandbox=sandbox, clock=VirtualClock()
    ) as env:
        env.reset()
        env.step("(for i in {1..20}; do echo $i >>ticks; sleep 0.03; done) & sleep 0.05")
        ticks = env.unwrapped.shell.workspace.files / "ticks"
        before = ticks.read_text()
        time.sleep(0.8)
        assert len(ticks.read_text().split()) <= len(before.split()) + 1 < 20
        assert play_commands(env, "wait; wc -l <ticks")[0] == "20\n"


def test_failing_in_time_pays_less_than_being_late(make_env):
    with SubmissionReward(make_env(VirtualClock(10))) as env:
        failing = play_episode(env, ScriptedAgent(format_submit_command(), RuntimeError()), 0, 15)
        late = play_episode(env, ScriptedAgent("ls", "ls", "ls"), 0, 15)
    assert failing.reward < late.reward < 0


def test_a_competition_whose_public_files_leak_the_answers_is_refused(toy_env_args, tmp_path):
    with pytest.raises(ValueError, match="giver_username_if_known reveals the label"):
        gymnasium.make("TimedMLEBench-v0", competition="random-acts-of-pizza", data_dir=tmp_path)
    public_answers = dataclasses.replace(TOY_COMPETITION, answers="../public/sample_submission.csv")
    with pytest.raises(ValueError, match="which the agent can read"):
        gymnasium.make(
            "TimedMLEBench-v0", competition=public_answers, data_dir=toy_env_args["data_dir"]
        )
