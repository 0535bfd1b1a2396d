import shutil

import gymnasium
import jericho
import pytest

from tests.helpers import play_commands, play_outcomes

TO_THE_TROLL = "n. e. open window. w. w. take sword and lamp. move rug. open trap door. light lamp"


def follow_walkthrough(env, step_count):
    env.reset(options={"emulator_seed": env.story.walkthrough_seed})
    return play_outcomes(env, *env.story.walkthrough[:step_count])


def test_the_walkthrough_text_matches_bare_jericho(zork_env, story_path):
    bare = jericho.FrotzEnv(str(story_path))
    bare.reset()
    follow_walkthrough(zork_env, 0)
    for command in zork_env.story.walkthrough:
        text, info = play_commands(zork_env, command)
        expected, _, _, status = bare.step(command)
        assert text == f"{expected.strip()}\n[Score: {status['score']}/350, Moves: {info['moves']}]"
    assert (info["score"], info["end_reason"]) == (350, "victory")


def test_seeds_differ_and_repeat(zork_env):
    def sample_text(seed, **options):
        zork_env.reset(seed=seed, options=options)
        return play_commands(zork_env, "jump. " * 12)[0]

    texts = [sample_text(seed) for seed in range(20)] + [
        sample_text(0, emulator_seed=s) for s in (0, 12)
    ]
    assert len(set(texts)) == len(texts)
    assert sample_text(0) == sample_text(0, budget=3) == texts[0]


def test_each_command_has_its_outcome(zork_env):
    turns = [
        ("open mailbox", "new"),
        ("close mailbox", "revisit"),
        ("look", "unchanged"),
        ("east", "unchanged"),
        ("forward", "rejected"),
        ("score", "rejected"),
        ("", "rejected"),
        ("north", "new"),
        ("west", "revisit"),
        ("n. w", "unchanged"),
        ("n. e. open window", "new"),
    ]
    assert [(command, *play_outcomes(zork_env, command)) for command, _ in turns] == turns


def test_the_walkthrough_is_nearly_all_new(zork_env):
    assert follow_walkthrough(zork_env, None).count("new") >= 385


@pytest.mark.parametrize(
    ("command", "max_new_count"),
    [("wait", 0), ("look", 0), ("jump", 3), ("inventory", 2), ("wait. wait", 2)],
)
def test_the_thief_and_the_lamp_cause_no_new_outcomes(zork_env, command, max_new_count):
    for step_count in range(0, 390, 13):
        follow_walkthrough(zork_env, step_count)
        new_count = 0
        for _ in range(200):
            info = play_commands(zork_env, command)[1]
            if "end_reason" in info:
                break
            new_count += info["outcome"] == "new"
        assert new_count <= max_new_count, f"after {step_count} commands"


def test_alternating_rooms_underground_is_not_new(zork_env):
    for seed in range(5):
        zork_env.reset(seed=seed)
        play_commands(zork_env, TO_THE_TROLL, "d", "s")
        assert play_outcomes(zork_env, *["n", "s"] * 40).count("new") <= 2


def test_death_ends_the_game(zork_env):
    info = play_commands(zork_env, TO_THE_TROLL, "kill me with sword")[1]
    assert (info["end_reason"], info["score"]) == ("game_over", 0)


def test_a_story_is_identified_by_its_content(story_path, tmp_path):
    copy = shutil.copy(story_path, tmp_path / "my zörk (1).DAT")
    with gymnasium.make("TimedJericho-v0", story=copy) as env:
        assert env.reset()[1]["max_score"] == 350


@pytest.mark.parametrize("name", ["zork1.z5", "tw-game.z8"])
def test_a_story_that_cannot_be_scored_is_refused(story_path, tmp_path, name):
    (tmp_path / name).write_bytes(story_path.read_bytes() + b"\0")
    with pytest.raises(ValueError, match=r"score of .* cannot be read"):
        gymnasium.make("TimedJericho-v0", story=tmp_path / name)


def test_a_missing_story_and_one_without_an_extension_are_refused(story_path, tmp_path):
    with pytest.raises(FileNotFoundError, match="no story file"):
        gymnasium.make("TimedZork-v0", story=tmp_path)
    with pytest.raises(ValueError, match="extension"):
        gymnasium.make("TimedZork-v0", story=shutil.copy(story_path, tmp_path / "zork"))
