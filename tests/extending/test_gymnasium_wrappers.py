"""Each of Gymnasium's wrappers that can apply to our spaces, at each position in a stack."""

from contextlib import closing
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers

from tests.helpers import ScriptedAgent
from timed_envs import VirtualClock
from timed_envs.agents import play_episode
from timed_envs.wrappers import (
    AutoClock,
    Cutoff,
    DiscreteCommands,
    NumericObservations,
    StateBudget,
    TimeReward,
)
from timed_envs.wrappers.conditions import apply_wrappers

OUR_STACK = [StateBudget, AutoClock, partial(Cutoff, factor=1), TimeReward]
TRANSPARENT = {
    "DelayObservation": {"delay": 2},
    "FilterObservation": {"filter_keys": ["text"]},
    "TransformObservation": {
        "func": lambda o: o | {"text": o["text"].upper()},
        "observation_space": None,
    },
    "TimeAwareObservation": {"flatten": False},
    "TransformAction": {"func": str.lower, "action_space": None},
    "StickyAction": {"repeat_action_probability": 0.5},
    "RepeatAction": {"num_repeats": 2},
    "ClipReward": {"max_reward": 1},
    "TransformReward": {"func": abs},
    "TimeLimit": {"max_episode_steps": 50},
    "Autoreset": {},
    "PassiveEnvChecker": {},
    "OrderEnforcing": {},
    "RecordEpisodeStatistics": {},
    "RenderCollection": {},
}


def make_quest():
    settings = {"budget": 3, "clock": VirtualClock(0.5), "max_episode_steps": 99}
    return gymnasium.make("TimedQuest-v0", render_mode="ansi", **settings)


def insert(wrap, index):
    return apply_wrappers(make_quest(), [*OUR_STACK[:index], wrap, *OUR_STACK[index:]])


def play_to_the_end(env, action="look"):
    rewards = []
    while True:
        observation, reward, terminated, truncated, info = env.step(action)
        rewards.append(reward)
        if terminated or truncated:
            return observation, sum(rewards), info


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("index", [0, 2, 4])
@pytest.mark.parametrize("name", TRANSPARENT)
def test_the_ending_the_reward_and_the_record_are_unchanged(name, index):
    env = insert(partial(getattr(wrappers, name), **TRANSPARENT[name]), index)
    episode = play_episode(env, ScriptedAgent(*["look"] * 9), seed=0)
    assert [turn.elapsed for turn in episode.turns] == [0.5, 1, 1.5, 2, 2.5, 3]
    assert (episode.end_reason, episode.reward) == ("cutoff", 0.1)


@pytest.mark.parametrize("padding", ["reset", "zero"])
@pytest.mark.parametrize("index", [2, 4])
def test_frames_of_text_stack(padding, index):
    env = insert(partial(wrappers.FrameStackObservation, stack_size=3, padding_type=padding), index)
    first, _ = env.reset(seed=0)
    assert first in env.observation_space
    assert first["text"][0] == ("" if padding == "zero" else first["text"][2])
    observation, reward, _ = play_to_the_end(env)
    assert (observation["elapsed"].tolist(), reward) == ([2, 2.5, 3], 0.1)
    assert "2.5 s elapsed" in observation["text"][1]
    assert play_episode(env, ScriptedAgent("look"), seed=0).elapsed == 1


def test_a_text_wrapper_outside_stacked_frames_is_refused():
    with pytest.raises(ValueError, match=r"AutoClock needs one `text`.*FrameStack"):
        AutoClock(wrappers.FrameStackObservation(make_quest(), 2))


@pytest.mark.parametrize("wrap", [wrappers.FlattenObservation, wrappers.TimeAwareObservation])
def test_flattening_text_is_refused_with_the_alternative(wrap):
    with pytest.raises(ValueError, match="NumericObservations"):
        wrap(make_quest())


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_vector_wrappers_see_the_final_reward_and_its_terms(mode):
    stack = [AutoClock, TimeReward, partial(wrappers.FrameStackObservation, stack_size=2)]
    envs = gymnasium.make_vec(
        "TimedQuest-v0", 2, mode, wrappers=stack, budget=1, clock=VirtualClock(1)
    )
    with closing(
        wrappers.vector.DictInfoToList(wrappers.vector.RecordEpisodeStatistics(envs))
    ) as envs:
        envs.reset(seed=0)
        observations, *_, (_, info) = envs.step(("look", "quit"))
    assert "1.0 s elapsed" in observations["text"][1][0]
    assert info["episode"]["r"] == info["reward_terms"]["time_bonus"] == 0.1


@pytest.mark.parametrize("index", [0, 4])
def test_our_wrappers_hold_in_the_episode_after_an_autoreset(index):
    (env := insert(wrappers.Autoreset, index)).reset(seed=0)
    play_to_the_end(env)
    assert env.step("look")[0]["text"].startswith("[Time budget: 3 s]")
    _, reward, info = play_to_the_end(env)
    assert (reward, info["end_reason"], info["turns"]) == (0.1, "cutoff", 6)


@pytest.mark.parametrize("index", [0, 4])
def test_statistics_and_normalisation_see_the_final_reward(index):
    (env := insert(wrappers.RecordEpisodeStatistics, index)).reset(seed=0)
    assert play_to_the_end(env)[2]["episode"]["r"] == 0.1
    (env := insert(wrappers.NormalizeReward, index)).reset(seed=0)
    assert play_to_the_end(env)[1] > 1


class EndOnThirdTurn(gymnasium.Wrapper):
    def step(self, action):
        observation, reward, terminated, _, info = self.env.step(action)
        return observation, reward, terminated, info["turns"] == 3, info


@pytest.mark.parametrize("index", [0, 4])
def test_an_episode_that_a_plain_wrapper_ends_is_paid(index):
    episode = play_episode(insert(EndOnThirdTurn, index), ScriptedAgent(*["look"] * 9), seed=0)
    assert (episode.end_reason, len(episode.turns)) == ("max_turns", 3)
    assert episode.reward == pytest.approx(0.1 * 5 / 9)


@pytest.mark.parametrize(
    "wrap",
    [
        wrappers.NormalizeObservation,
        partial(wrappers.DtypeObservation, dtype=np.float64),
        partial(wrappers.RescaleObservation, min_obs=0, max_obs=1),
        partial(wrappers.ReshapeObservation, shape=(3, 23)),
        partial(wrappers.MaxAndSkipObservation, skip=2),
        partial(wrappers.FrameStackObservation, stack_size=2),
        wrappers.TimeAwareObservation,
    ],
)
def test_array_wrappers_apply_to_numeric_observations(wrap):
    env = wrappers.FlattenObservation(NumericObservations(AutoClock(make_quest())))
    env = TimeReward(Cutoff(wrap(DiscreteCommands(env, ["look"])), 1))
    env.reset(seed=0)
    observation, reward, info = play_to_the_end(env, 0)
    assert observation.shape == env.observation_space.shape
    assert (reward, info["end_reason"]) == (0.1, "cutoff")


@pytest.mark.parametrize(
    "wrap",
    [
        gymnasium.Wrapper,
        wrappers.GrayscaleObservation,
        partial(wrappers.AddWhiteNoise, probability_of_noise_per_pixel=0.1),
        partial(wrappers.ObstructView, obstructed_pixels_ratio=0.1, obstruction_width=4),
    ],
)
def test_image_wrappers_apply_to_the_rendered_text(wrap):
    env = gymnasium.make("TimedQuest-v0", render_mode="rgb_array", clock=VirtualClock())
    env = wrap(wrappers.AddRenderObservation(env))
    first, _ = env.reset(seed=0)
    assert first.shape[:2] == (480, 640)
    assert (first != env.step("help")[0]).any()
