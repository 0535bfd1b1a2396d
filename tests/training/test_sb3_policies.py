"""stable-baselines3's usual entry points, and the policies that it saves."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack, VecNormalize

from timed_envs import Uniform, VirtualClock
from timed_envs.agents import load_agent, play_episode
from timed_envs.wrappers import DiscreteCommands, NumericObservations, TimeReward, apply_condition

COMMANDS = "take", "west", "east", "south", "north", "look"  # as many as the default ones
ALGORITHMS = {
    PPO: {"n_steps": 16, "batch_size": 16, "n_epochs": 1},
    A2C: {},
    DQN: {"buffer_size": 64, "learning_starts": 16},
}


def make_envs(condition="auto-clock", commands=COMMANDS, **kwargs):
    def wrap(env):
        env = TimeReward(apply_condition(env, condition, cutoff=1.05))
        return DiscreteCommands(NumericObservations(env), commands)

    env_kwargs = {"budget": Uniform(2, 4), "clock": VirtualClock(0.1)}
    return make_vec_env(
        "timed_envs:TimedQuest-v0", 2, seed=0, wrapper_class=wrap, env_kwargs=env_kwargs, **kwargs
    )


def train_model(algorithm, envs, path, **kwargs):
    model = algorithm("MultiInputPolicy", envs, seed=0, device="cpu", **ALGORITHMS[algorithm])
    model.learn(32, **kwargs).save(path)
    return model


def record_inputs(policy, monkeypatch):
    """Return a list that gains the observation of each call to `predict` on such a policy."""
    inputs, predict = [], type(policy).predict

    def record(self, observation, *args, **kwargs):
        inputs.append(np.concatenate([np.ravel(observation[key]) for key in sorted(observation)]))
        return predict(self, observation, *args, **kwargs)

    monkeypatch.setattr(type(policy), "predict", record)
    return inputs


def play_saved_policy(path, pace=0.1, **args):
    env = gymnasium.make("TimedQuest-v0", budget=Uniform(2, 4), clock=VirtualClock(pace))
    env = apply_condition(env, "auto-clock", cutoff=1.05)
    return play_episode(env, load_agent(f"sb3:{path}", **args)(), 5)


@pytest.mark.parametrize("vec_env_cls", [DummyVecEnv, SubprocVecEnv])
def test_make_vec_env_renders_and_monitor_logs_the_final_reward(vec_env_cls):
    envs = make_envs(commands=["look", "quit"], vec_env_cls=vec_env_cls)
    envs.reset()
    assert envs.render().ndim == 3
    for _ in range(19):
        envs.step(np.array([0, 0]))
    _, rewards, dones, infos = envs.step(np.array([1, 1]))
    envs.close()
    assert dones.all()
    assert [info["episode"]["r"] for info in infos] == pytest.approx(rewards, abs=1e-6)
    assert [sum(info["reward_terms"].values()) for info in infos] == pytest.approx(rewards)
    assert rewards.any()
    assert envs.action_space.commands == ("look", "quit")
    assert envs.observation_space.encoder_args["pace"] == 0.1


def test_the_spaces_work_in_a_gymnasium_vector_env():
    wrappers = [NumericObservations, DiscreteCommands]
    envs = gymnasium.make_vec("TimedQuest-v0", 2, wrappers=wrappers, clock=VirtualClock())
    envs.reset(seed=0)
    assert envs.step(envs.action_space.sample())[0] in envs.observation_space


@pytest.mark.parametrize("is_normalized", [False, True])
@pytest.mark.parametrize("condition", ["auto-clock", "no-budget"])
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_saved_policy_gets_the_inputs_and_commands_of_its_training(
    algorithm, condition, is_normalized, tmp_path, monkeypatch
):
    envs, path, args = make_envs(condition), tmp_path / "model.zip", {}
    if is_normalized:
        envs, args = VecNormalize(envs), {"normalization": str(tmp_path / "statistics.pkl")}
    model = train_model(algorithm, envs, path)
    if is_normalized:
        envs.training = False
        envs.save(args["normalization"])
        with pytest.raises(ValueError, match=r"VecNormalize.*normalization: FILE"):
            load_agent(f"sb3:{path}")
    envs.seed(5)
    observations, expected_inputs, expected_commands, dones = envs.reset(), [], [], [False]
    while not dones[0]:
        expected_inputs.append(np.concatenate([observations[k][0] for k in sorted(observations)]))
        actions, _ = model.predict(observations, deterministic=True)
        expected_commands.append(COMMANDS[actions[0]])
        observations, _, dones, _ = envs.step(actions)

    inputs = record_inputs(model.policy, monkeypatch)
    assert [turn.action for turn in play_saved_policy(path, **args).turns] == expected_commands
    np.testing.assert_allclose(inputs, expected_inputs, atol=1e-6)
    inputs.clear()
    play_saved_policy(path, pace=0.5, **args)
    np.testing.assert_allclose(inputs[0], expected_inputs[0], atol=1e-6)


@pytest.mark.parametrize("key", ["leads", "time"])
def test_a_dqn_with_one_normalized_key_is_refused(key, tmp_path):
    train_model(DQN, VecNormalize(make_envs(), norm_obs_keys=[key]), tmp_path / "model.zip")
    with pytest.raises(ValueError, match="VecNormalize"):
        load_agent(f"sb3:{tmp_path}/model.zip")


@pytest.mark.parametrize("frame_count", [1, 3])
def test_frame_stacking_trains_and_its_policy_is_refused(frame_count, tmp_path):
    train_model(PPO, VecFrameStack(make_envs(), frame_count), tmp_path / "model.zip")
    with pytest.raises(ValueError, match="Frame stacking"):
        load_agent(f"sb3:{tmp_path}/model.zip")


def test_eval_callback_saves_a_model_that_plays(tmp_path):
    callback = EvalCallback(make_envs(), None, None, 2, 8, best_model_save_path=str(tmp_path))
    model = train_model(PPO, make_envs(), tmp_path / "model.zip", callback=callback)
    _, lengths = evaluate_policy(model, make_envs(), 2, return_episode_rewards=True)
    assert all(21 <= length <= 42 for length in lengths)  # it cannot quit
    episode = play_saved_policy(tmp_path / "best_model.zip")
    assert episode.end_reason == "cutoff"
    assert {turn.action for turn in episode.turns} <= set(COMMANDS)


def test_a_policy_in_format_1_plays_as_it_did():
    """That release trained it under `no-budget`, encoded every time, and played these commands."""
    make_agent = load_agent(f"sb3:{Path(__file__).with_name('ppo-format-1.zip')}")
    env = apply_condition(gymnasium.make("TimedQuest-v0", clock=VirtualClock(0.3)), "no-budget")
    episodes = [play_episode(env, make_agent(), seed, 3) for seed in range(2)]
    assert [" ".join(turn.action for turn in episode.turns) for episode in episodes] == [
        "take west take take take west south quit",
        "west take take take take take quit",
    ]
