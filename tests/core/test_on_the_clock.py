import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env

from tests.helpers import ScriptedAgent
from timed_envs import OnTheClock, VirtualClock
from timed_envs.agents import play_episode
from timed_envs.cli.main import main
from timed_envs.measures import measure
from timed_envs.records import read_episodes
from timed_envs.wrappers import Cutoff, TimeReward


class EchoEnv(gymnasium.Env):
    """Returns each action as the observation."""

    def __init__(self, space):
        self.action_space = self.observation_space = space

    def reset(self, seed=None, options=None):
        return options["initial"], {}

    def step(self, action):
        return action, 0, False, False, {}


def make_echo_env(space, initial=0):
    env = OnTheClock(EchoEnv(space))
    return env, env.reset(options={"task_options": {"initial": initial}})[0]["text"]


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1", "FrozenLake-v1"])
@pytest.mark.filterwarnings("ignore:.*(Box|spec)")
def test_any_gymnasium_env_can_be_wrapped(name):
    env = OnTheClock(gymnasium.make(name), budget=0.5, clock=VirtualClock(0.5))
    check_env(env, skip_render_check=True)
    action = np.zeros(env.action_space.shape, env.action_space.dtype)[()]
    episode = play_episode(TimeReward(Cutoff(env)), ScriptedAgent(*[action] * 9), 0)
    assert (episode.end_reason, episode.elapsed, episode.reward) == ("cutoff", 1, 0)
    assert measure(episode).overrun == 1


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1"])
def test_a_sweep_runs_it_by_id_and_its_log_replays_as_text(name, tmp_path):
    command = (
        f"run --env OnTheClock-v0 --env-arg env={name} --agent random --clock virtual --budget 2"
    )
    assert main([*command.split(), "--episodes", "1", "--out", str(tmp_path)]) == 0
    (logged,) = read_episodes(tmp_path)
    replay_agent = ScriptedAgent(*(turn.action for turn in logged.turns))
    replayed = play_episode(OnTheClock(name, max_turns=len(logged.turns)), replay_agent, 0)
    assert (replayed.task_texts, replayed.score) == (logged.task_texts, logged.score)
    assert logged.score != 0


@pytest.mark.parametrize(
    ("space", "valid", "invalid"),
    [
        (spaces.Discrete(3, start=-1), "-1", ["2", "0.5", "left", "", "null", "1e999", "9" * 999]),
        (spaces.Box(-1, 1, (2,)), "[0.5, -1.0]", ["[0]", "[0, 2]", "[NaN, 0]", "{}", "[" * 9999]),
        (spaces.MultiBinary(2), "[1, 0]", ["[256, 0]", "[[1], 0]"]),
        (spaces.Text(9), "left", []),
    ],
    ids=lambda value: type(value).__name__,
)
@pytest.mark.filterwarnings("error")
def test_text_is_read_as_an_action_or_rejected(space, valid, invalid):
    env, _ = make_echo_env(space)
    assert [env.step(text)[4]["outcome"] for text in invalid] == ["rejected"] * len(invalid)
    observation = env.step(valid)[0]
    assert observation["task"] in space
    assert observation["text"] == valid


@pytest.mark.parametrize("action", [0.5, [0.5], (1, [0.5]), np.float32([0.5])], ids=repr)
def test_a_value_action_is_passed_through_unchanged(action):
    env, _ = make_echo_env(spaces.Box(-1, 1, (1,)))
    assert env.step(action)[0]["task"] is action


def test_numbers_are_formatted_plainly_and_an_image_as_its_shape():
    initial = {"position": (np.int64(2), np.float32([0.1])), "image": np.zeros((40, 30, 3))}
    assert (
        make_echo_env(spaces.Discrete(1), initial)[1]
        == "{'position': (2, [0.1]), 'image': '40 x 30 x 3 numbers'}"
    )


def test_render_delegates_to_the_wrapped_env():
    env = OnTheClock(gymnasium.make("FrozenLake-v1", render_mode="ansi"))
    env.reset(seed=0)
    assert "FHFH" in env.render()


def test_an_untimed_env_is_refused_with_the_fix(tmp_path, capsys):
    assert main(["run", "--env", "CartPole-v1", "--agent", "random", "--out", str(tmp_path)]) == 2
    assert "OnTheClock-v0, with the argument env=CartPole-v1" in capsys.readouterr().err
