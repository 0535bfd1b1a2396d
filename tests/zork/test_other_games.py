"""Jericho's other games. Each is tested if its story file is in the cache directory."""

import pytest
from jericho.defines import BINDINGS_DICT

from tests.helpers import ScriptedAgent
from timed_envs import VirtualClock, cache
from timed_envs.agents import load_agent, play_episode
from timed_envs.zork import TimedJericho

UNAVAILABLE_FILES = {"lgop.z3", "sherbet.z5"}  # the collection lacks the releases Jericho knows
STORY_FILES = sorted({game["rom"] for game in BINDINGS_DICT.values()} - UNAVAILABLE_FILES)
# The scores that these walkthroughs' own last texts announce. The others reach the maximum.
PARTIAL_SCORES = {"anchor": 99, "balances": 50, "curses": 450, "lostpig": 6, "theatre": 47}
PARTIAL_SCORES["yomomma"] = 34


def make_env(name):
    if not (path := cache.get_cache_directory() / name).exists():
        pytest.skip(f"There is no story at {path}")
    return TimedJericho(path, budget=1000, clock=VirtualClock())


@pytest.mark.parametrize("name", STORY_FILES)
def test_each_walkthrough_wins_with_the_score_that_the_game_announces(name):
    with make_env(name) as env:
        episode = play_episode(env, load_agent("walkthrough")(), 0)
    assert (episode.end_reason, len(episode.turns)) == ("victory", len(env.story.walkthrough))
    assert episode.score == PARTIAL_SCORES.get(env.story.name, episode.max_score)


def test_no_score_passes_the_maximum():
    with make_env("afflicted.z8") as env:
        commands = list(env.story.walkthrough)
        commands.insert(commands.index("note sink"), "note toilet")
        agent = ScriptedAgent(*commands)
        agent.prepare = lambda env, seed: {"emulator_seed": env.story.walkthrough_seed}
        episode = play_episode(env, agent, 0)
    assert "rating of -77" in episode.turns[-1].text
    assert (episode.score, episode.reward) == (75, pytest.approx(1))
