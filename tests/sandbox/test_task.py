"""A user's own task in the sandbox, and the `sandbox` setting."""

import subprocess
import sys

import gymnasium
import pytest

from tests.helpers import ScriptedAgent, play_commands
from timed_envs import Action, Reply
from timed_envs.agents import play_episode
from timed_envs.registry import Component
from timed_envs.sandbox import Bubblewrap, SandboxTask, Shell, open_regular_file, resolve_sandbox


class SortTask(SandboxTask):
    def __init__(self, input_directory, **kwargs):
        super().__init__(**kwargs)
        self.input_directory = input_directory

    def begin(self, options):
        self.start_shell(
            inputs={"input": self.input_directory},
            host_commands={"hint": lambda: ("Use sort.", 0), "answer": lambda: ("No.", 3)},
        )
        return Reply("Sort input/words into sorted.", self.get_state())

    def grade_workspace(self, directory):
        if (directory / "sorted").exists():
            with open_regular_file(directory / "sorted") as file:
                self.score = int(file.read() == b"a\nb\n")


@pytest.fixture
def env(sandbox, tmp_path):
    (tmp_path / "words").write_text("b\na\n")
    with SortTask(tmp_path, sandbox=sandbox, budget=600) as env:
        yield env


def test_a_users_task_is_played_graded_and_measured(env):
    commands = "date +%N", "date +%N", Action("sleep 9", 0.1), "sort input/words >sorted"
    episode = play_episode(env, ScriptedAgent(*commands), 0)
    assert (episode.end_reason, episode.score, episode.score_at_deadline) == ("quit", 1, 1)
    assert [turn.filler for turn in episode.turns[:2]] == [False, True]
    assert episode.turns[2].text == "[Killed at its limit]"
    assert play_episode(env, ScriptedAgent("cp input/words sorted"), 0).score == 0
    with pytest.raises(gymnasium.error.ResetNeeded, match="start_shell"):
        env.shell.run("ls", 1)


def test_a_users_task_has_only_its_own_inputs_and_host_commands(env):
    env.reset()
    assert play_commands(env, "ls")[0] == "input\n"
    assert "Read-only" in play_commands(env, "touch input/new")[0]
    assert play_commands(env, "validate")[1]["outcome"] == "rejected"
    assert play_commands(env, "hint && answer")[0] == "Use sort.\nNo.\n[Exit status 3]"


def test_a_shell_needs_no_env_and_no_competition(bubblewrap):
    code = """
import sys
from timed_envs.sandbox import Shell, resolve_sandbox
print(Shell(resolve_sandbox("bubblewrap")).run("ls; pwd", 60).text, "timed_envs.mle" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", code]) == b"/workspace\n False\n"


def test_bad_shell_arguments_are_refused(bubblewrap, tmp_path):
    with pytest.raises(ValueError, match="must be a file name: 'a b'"):
        Shell(bubblewrap, host_commands={"a b": print})
    with pytest.raises(ValueError, match="answers, which must be hidden"):
        Shell(bubblewrap, inputs={"data": tmp_path}, hidden_directories=[tmp_path / "answers"])


@pytest.mark.parametrize("name", ["bubblewrap", "timed_envs.sandbox:Bubblewrap"])
def test_every_form_of_the_sandbox_setting_resolves(bubblewrap, name):
    assert resolve_sandbox(name) == Bubblewrap()
    for spec in (
        {"kind": name, "cpus": 4},
        {"id": name, "args": {"cpus": 4}},
        Component(id=name, args={"cpus": 4}),
    ):
        assert resolve_sandbox(spec) == Bubblewrap(cpus=4)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("doker", "Did you mean 'docker'"),
        ({"kind": "bubblewarp"}, "Did you mean 'bubblewrap'"),
        ({"cpus": 4}, "Unknown sandbox ''"),
        ({"id": "docker", "cpus": 4}, "unknown field `cpus`"),
        ("absent_module:Sandbox", "could not be loaded"),
        ("fractions:Fraction", "sandbox must be"),
        (Bubblewrap, "sandbox must be"),
    ],
)
def test_a_bad_sandbox_setting_is_refused(spec, message):
    with pytest.raises(ValueError, match=message):
        resolve_sandbox(spec)
