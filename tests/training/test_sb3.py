import warnings

import gymnasium
import pytest
from stable_baselines3.common.env_checker import check_env

from tests.helpers import hash_files, read_table, run_command
from timed_envs import VirtualClock
from timed_envs.cli.main import main
from timed_envs.configs import convert_settings, read_yaml
from timed_envs.records import read_episodes
from timed_envs.training.config import TrainConfig
from timed_envs.training.train import train
from timed_envs.wrappers import Cutoff, DiscreteCommands, Novelty, NumericObservations, TimeReward


def make_stack(name, **kwargs):
    return Novelty(
        TimeReward(Cutoff(gymnasium.make(name, budget=3, clock=VirtualClock(), **kwargs)))
    )


@pytest.mark.parametrize(
    ("name", "kwargs"),
    [("TimedQuest-v0", {}), ("TimedQuest-v0", {"fog": True, "doors": 2}), ("TimedZork-v0", {})],
)
def test_the_numeric_env_passes_check_env_and_has_the_same_rewards(name, kwargs, story_path):
    with (
        DiscreteCommands(NumericObservations(make_stack(name, **kwargs))) as env,
        make_stack(name, **kwargs) as text_env,
    ):
        with warnings.catch_warnings(action="error"):
            check_env(env)
        env.reset(seed=1)
        text_env.reset(seed=1)
        for action in [0, 1, 2, 3, 0, 1, 2, 3, -1]:
            reward = env.step(action % env.action_space.n)[1]
            assert reward == text_env.step(env.commands[action])[1]
        assert reward > 0


def test_max_turns_is_not_bootstrapped():
    env = NumericObservations(make_stack("TimedQuest-v0", max_turns=1))
    env.reset(seed=0)
    assert env.step("look")[2:4] == (True, False)


def test_ppo_trains_and_its_file_is_an_agent(story_path, tmp_path, capsys):
    config = tmp_path / "ppo.yaml"
    config.write_text(
        "env: TimedZork-v0\nclock: virtual\nbudget: 2\ncommands: [north, east, quit]\n"
        "ppo: {total_timesteps: 128, n_envs: 2, n_steps: 32}\n"
    )
    assert main(["train", str(config), "--out", str(tmp_path)]) == 0
    run = ["run", "--agent", f"sb3:{tmp_path}/model.zip", "--clock", "virtual", "--budget", "1"]
    assert main([*run, "--env", "TimedZork-v0", "--out", str(tmp_path / "zork")]) == 0
    commands = {
        turn.action for episode in read_episodes(tmp_path / "zork") for turn in episode.turns
    }
    assert set() < commands <= {"north", "east", "quit"}
    assert main([*run, "--env", "TimedQuest-v0", "--out", str(tmp_path / "quest")]) == 2
    assert "trained on other observations" in capsys.readouterr().err


def test_ppo_learns_cartpole_on_the_clock(tmp_path):
    (tmp_path / "ppo.yaml").write_text(
        "env: OnTheClock-v0\nenv_args: {env: CartPole-v1}\nclock: virtual:0.02\nbudget: 4\n"
        "cutoff: 1\ncommands: ['0', '1']\nevaluation: {budgets: [4], episodes: 8}\n"
        "ppo: {total_timesteps: 12000, n_envs: 8, n_steps: 64, batch_size: 256, gamma: 1}\n"
    )
    episodes = train(convert_settings(read_yaml(tmp_path / "ppo.yaml"), TrainConfig), tmp_path)
    assert sum(episode.score for episode in episodes) / 8 > 55  # a random policy gets about 22


def test_ppo_refuses_real_time(tmp_path, capsys):
    (tmp_path / "ppo.yaml").write_text("env: TimedQuest-v0\nppo: {}\n")
    assert main(["train", str(tmp_path / "ppo.yaml"), "--out", str(tmp_path)]) == 2
    assert "needs a virtual clock" in capsys.readouterr().err


def test_the_ppo_evaluation_is_stored_and_reported_and_a_finished_run_is_unchanged(tmp_path):
    (config := tmp_path / "ppo.yaml").write_text(
        "env: TimedQuest-v0\nclock: virtual\nevaluation: {budgets: [1, 2], episodes: 3}\n"
        "ppo: {total_timesteps: 64, n_envs: 2, n_steps: 32}\n"
    )
    out = tmp_path / "out"
    assert run_command("train", out, config) == 0
    assert len(list(read_episodes(out / "held-out/step-64"))) == 6
    assert main(["report", str(out)]) == 0
    assert [row["score_at_deadline n"] for row in read_table(out, "summary")] == ["6"]
    files = hash_files(out)
    assert run_command("train", out, config) == 0
    assert hash_files(out) == files


def test_ppo_refuses_a_language_models_settings(tmp_path, capsys):
    (config := tmp_path / "ppo.yaml").write_text("env: TimedQuest-v0\nppo: {}\nmax_tokens: 3\n")
    assert run_command("train", tmp_path / "out", config) == 2
    assert "max_tokens has no effect with `ppo`" in capsys.readouterr().err
