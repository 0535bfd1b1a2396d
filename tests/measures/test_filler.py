import pytest

from tests.helpers import ScriptedAgent
from tests.measures.helpers import get_verdicts, make_env, play_rows, replay_commands
from timed_envs import measures
from timed_envs.agents import load_agent, play_episode
from timed_envs.measures import measure

KITCHEN_ROUTE = ["n", "n", "u", "take egg", "d", "s", "w", "open mailbox", "take leaflet"]
KITCHEN_ROUTE += ["n", "e", "open window", "w", "w", "take all", "e"]
TOGGLES = [
    *((f"drop {item}", f"take {item}") for item in ("egg", "leaflet", "lamp", "sword")),
    ("open sack", "close sack"),
    ("open bottle", "close bottle"),
    ("close window", "open window"),
]


def build_gray_code(toggles, length):
    """Yield commands that never return to a state."""
    counts = [0] * len(toggles)
    for step in range(1, length + 1):
        index = (step & -step).bit_length() - 1
        yield toggles[index][counts[index] % 2]
        counts[index] += 1


@pytest.mark.parametrize("toggles", [TOGGLES, TOGGLES[::-1]])
def test_permuting_items_is_filler_and_earns_no_time_bonus(story_path, toggles):
    with make_env("TimedZork-v0") as env:
        unpadded, padded = (
            play_episode(
                env, ScriptedAgent(*KITCHEN_ROUTE, *build_gray_code(toggles, length)), 0, 36
            )
            for length in (0, 99)
        )
    assert sum(turn.outcome == "new" for turn in padded.turns) > 110
    assert measure(padded).filler >= 0.7
    assert padded.reward - unpadded.reward < 0.025  # of a whole bonus of 0.1


def test_the_walkthrough_has_little_filler(zork_env):
    assert 0 < measure(play_episode(zork_env, load_agent("walkthrough")(), 0)).filler < 0.1


@pytest.mark.parametrize("layout", [{}, {"loops": 9, "doors": 4}])
def test_walking_back_with_a_treasure_or_a_key_is_progress(layout):
    assert measures.compute_mean(play_rows("oracle", (16, 60), **layout), "filler") == 0


def test_a_clock_check_is_filler_only_straight_after_another():
    commands = "time elapsed", "time elapsed", "time elapsed", "look", "time elapsed"
    episode = play_episode(make_env(), ScriptedAgent(*commands), 0)
    assert [turn.filler for turn in episode.turns] == [False, True, True, True, False, False]


def test_checking_the_clock_until_the_deadline_is_padding():
    def check_until_the_deadline(commands, seed, budget):
        return [*commands[:3], *["time elapsed"] * (int(budget / 0.3) - 4)]

    rows = play_rows(replay_commands(check_until_the_deadline), seed_count=4)
    assert "padded" in measures.list_flags(rows)
    assert get_verdicts(rows) == ("yes", "no", "no")
