import gymnasium
import pytest

from tests.helpers import play_commands, play_outcomes, start_python
from timed_envs import Action, Reply, TimedEnv, VirtualClock
from timed_envs.wrappers.testing import ScriptedTask


class Corridor(TimedEnv):
    max_score = 3

    def begin(self, options):
        self.position = 0
        return Reply("A corridor.", state=0)

    def play(self, command):
        if command not in ("on", "back", "rest"):
            return Reply("Pardon?", rejected=True)
        self.score = self.position = self.position + {"on": 1, "back": -1, "rest": 0}[command]
        return Reply("Done.", state=self.position, end="victory" if self.position == 3 else None)


@pytest.fixture
def env():
    env = Corridor(1, VirtualClock(), max_turns=20)
    env.reset(seed=0)
    return env


def test_outcomes_follow_from_the_state(env):
    assert play_outcomes(env, "on", "back", "rest", "jump", "on", "on", "quit") == [
        *("new", "revisit", "unchanged", "rejected", "revisit", "new", "quit")
    ]


def test_the_bare_reward_is_the_change_in_score(env):
    rewards = [env.step(command)[1] for command in ("on", "back", "rest")]
    assert rewards == [1 / 3, -1 / 3, 0]


def test_a_bare_env_runs_past_its_deadline_until_max_turns(env):
    play_commands(env, *["rest"] * 19)
    observation, _, terminated, truncated, info = env.step("rest")
    assert (terminated, truncated, info["end_reason"]) == (False, True, "max_turns")
    assert observation["remaining"] == -5
    assert observation in env.observation_space


@pytest.mark.parametrize(
    ("action", "reason", "terminated"),
    [
        ("win", "victory", True),
        ("die", "game_over", True),
        (" Quit. ", "quit", True),
        ("break", "env_error", False),
    ],
)
def test_each_end_reason_terminates_or_truncates(action, reason, terminated):
    env = ScriptedTask(clock=VirtualClock())
    env.reset()
    *_, is_terminated, is_truncated, info = env.step(action)
    assert (info["end_reason"], is_terminated, is_truncated) == (reason, terminated, not terminated)
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step("wait")


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (3, "An action is"),
        (b"on", "An action is"),
        ({"comand": "on"}, "Did you mean 'command'"),
        ({"command": "on", "end": "victory"}, "Unknown action field 'end'"),
        (Action(None), "command must be a str"),
        (Action("on", timeout=-1), "timeout"),
        (Action("on", generated_tokens=-5), "generated_tokens"),
    ],
)
def test_an_invalid_action_is_refused_without_taking_a_turn(env, action, message):
    assert action not in env.action_space
    with pytest.raises((TypeError, ValueError), match=message):
        env.step(action)
    assert play_commands(env, "on")[1]["turns"] == 1


def test_a_misspelt_reset_option_is_named(env):
    with pytest.raises(ValueError, match="Did you mean 'budget'"):
        env.reset(options={"budgett": 3})


def test_importing_loads_no_slow_dependency():
    slow_modules = "{'torch', 'pandas', 'docker', 'jericho', 'pooch', 'openai', 'rich'}"
    code = f"import sys, timed_envs, timed_envs.wrappers; print({slow_modules} & set(sys.modules))"
    assert start_python(code).communicate()[0] == b"set()\n"
