import hashlib

import gymnasium
import pytest

from tests.helpers import play_commands, play_outcomes
from timed_envs import VirtualClock
from timed_envs.quest import SPLITS, Oracle, generate_world
from timed_envs.quest.parser import parse_line
from timed_envs.quest.view import read_leads
from timed_envs.quest.world import OPPOSITE


def start_quest(seed=0, **arguments):
    env = gymnasium.make("TimedQuest-v0", clock=VirtualClock(), **arguments)
    return env, env.reset(seed=seed)[0]["text"]


def test_maps_repeat_and_splits_do_not_overlap():
    texts = [start_quest(seed, split=split)[1] for split in SPLITS for seed in range(50)]
    assert len(set(texts)) == len(texts)
    assert start_quest(7, budget=3)[1] == texts[7]


def test_the_maps_of_this_version_never_change():
    maps = repr([generate_world(seed, "test") for seed in range(20)])
    assert hashlib.sha256(maps.encode()).hexdigest()[:12] == "5e90fb771d1b"


@pytest.mark.parametrize(
    ("expected", "lines"),
    [
        (("go", "north"), ["n", "North", "go north.", "walk to the north", "  head  N "]),
        (("take", "ruby"), ["take ruby", "get the ruby", "pick up ruby", "pick the ruby up"]),
        (("take", ""), ["take", "pick up"]),
        (("drop", "iron key"), ["drop iron key", "put down the iron key"]),
        (("look", ""), ["l", "look", "look around"]),
        (("chain", ""), ["n. e", "n, e", "north then take"]),
        (("unknown", ""), ["forward", "", "go", "northern", "takeruby", "pick ruby"]),
    ],
)
def test_synonyms_parse_to_the_same_command(expected, lines):
    assert [parse_line(line) for line in lines] == [expected] * len(lines)


def test_each_command_has_its_outcome():
    env, text = start_quest()
    direction = read_leads(text)[0].command
    commands = (
        direction,
        OPPOSITE[direction],
        "up",
        "look",
        "take",
        "forward",
        f"{direction}. {direction}",
        "score",
    )
    assert play_outcomes(env, *commands) == [
        "new",
        "revisit",
        *["unchanged"] * 3,
        *["rejected"] * 3,
    ]
    info = play_commands(env, f"{direction}. quit")[1]
    assert (info["end_reason"], info["moves"]) == ("quit", 5)


@pytest.mark.parametrize("seed", range(5))
def test_the_text_gives_distance_direction_and_worth(seed):
    env, text = start_quest(seed, loops=5)
    worth, distance, _ = read_leads(text)[-1]
    name = text.splitlines()[-2].split(",")[0]
    for _ in range(distance):
        line = next(line for line in text.splitlines() if line.startswith(name))
        text, _ = play_commands(env, read_leads(line)[0].command)
    assert f"{name}, worth {worth}: here" in text
    assert [play_commands(env, f"{verb} {name}")[1]["score"] for verb in ("take", "drop")] == [
        worth,
        0,
    ]


def test_a_door_stays_locked_without_its_key():
    env, text = start_quest(1, doors=1)
    assert "needs the iron key" in text
    world = env.world
    locked_item = next(item for item in world.items if 0 not in world.find_routes_to(item.room, 0))
    route = [
        direction for direction, _ in world.iter_path(world.find_routes_to(locked_item.room, -1), 0)
    ]
    assert any("The door is locked" in play_commands(env, direction)[0] for direction in route)
    assert (
        play_commands(env, *Oracle(world, env.room).plan(4000).commands)[1]["end_reason"]
        == "victory"
    )


def test_fog_shows_only_what_has_been_explored():
    env, text = start_quest(3, fog=True, doors=2, loops=4)
    visited = {0}
    while "unexplored" in text:
        for item in env.world.items:
            assert (f"\n{item.name}" in text) == (item.room in visited)
        text, _ = play_commands(env, read_leads(text[text.index("unexplored") :])[0].command)
        visited.add(env.room)
    assert visited == set(env.world.find_routes_to(0, 0))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"treasures": 15}, "oracle solves up to 14"),
        ({"treasures": 12, "doors": 3}, "oracle solves up to 14"),
        ({"depth": 10**9}, "depth"),
        ({"loops": -1}, "loops"),
        ({"split": "tset"}, "Did you mean 'test'"),
        ({"fog": "no"}, "fog"),
    ],
)
def test_invalid_settings_are_refused_at_construction(arguments, message):
    with pytest.raises(ValueError, match=message):
        gymnasium.make("TimedQuest-v0", **arguments)
