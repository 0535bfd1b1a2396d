"""`TimedJericho-v0` and `TimedZork-v0`."""

import os
from typing import Any

from timed_envs.action import EndReason, Reply
from timed_envs.text_game import TextGame
from timed_envs.validation import validate_integer
from timed_envs.zork.emulator import Emulator, GameStatus
from timed_envs.zork.process import EmulatorCrashError, EmulatorError
from timed_envs.zork.stories import ZORK1, Story

_MAX_SEED = 2**31 - 1
_MAX_LINE_BYTES = 198  # the emulator's buffer, less a newline and a NUL
_VICTORY_BANNER = "*** You have won"  # Jericho misses it in Anchorhead and Deephome
_UNREAD_VICTORY_POINTS = {"murdac": 1}  # announced, but not added to the score that Jericho reads
_ASCII_PUNCTUATION = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--")


class TimedJericho(TextGame):
    """Any story that Jericho can score, run in a process of its own.

    Actions:
        One line of at most 190 characters, which may be a chain such as `n. e. open window`.

    Rewards:
        The change in the game's score, divided by `max_score`.

    Termination:
        Victory, death or `quit`. If the emulator hangs or crashes, the episode is truncated.

    Args:
        story: The path of the story file.
        **kwargs: As for `TimedEnv`.

    Reset options:
        emulator_seed: The emulator's own seed, which otherwise follows from the episode's.
    """

    description = (
        "You are playing a text adventure. Explore, solve puzzles and score as many points as you "
        "can. The game understands short commands such as: north, open door, take lamp, inventory."
    )
    practice_turn = (
        "you are in a hall, and a door to the east is closed.",
        "The door may lead somewhere new.",
        "open door",
    )
    example_commands = (
        *("north", "south", "east", "west", "up", "down"),
        *("northeast", "northwest", "southeast", "southwest", "enter", "exit"),
        *("take all", "drop all", "open door", "open window", "look", "inventory", "wait"),
    )
    reset_options = ("emulator_seed",)

    def __init__(self, story: str | os.PathLike[str], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.story = Story.load(story)
        self.emulator = Emulator(self.story)

    def begin(self, options: dict[str, Any]) -> Reply:
        seed = options.get("emulator_seed", self.np_random.integers(_MAX_SEED))
        self.emulator_seed = validate_integer("emulator_seed", seed, high=_MAX_SEED)
        status = self.emulator.reset(self.emulator_seed)
        if status.max_score <= 0:
            raise ValueError(f"The score of {self.story.path} cannot be read: it keeps none")
        self.max_score = status.max_score
        return self._build_reply(status)

    def move(self, line: str) -> Reply:
        if not line.isascii():
            line = " ".join(line.translate(_ASCII_PUNCTUATION).split())
        if not line.isascii():
            return self.build_message_reply("The game reads only plain ASCII text.", rejected=True)
        escaped = line.replace("\\", "\\\\").encode()  # a lone backslash starts a Frotz hot key
        if len(escaped) > _MAX_LINE_BYTES:
            return self.build_message_reply("That is too long for the game to read.", rejected=True)
        try:
            return self._build_reply(self.emulator.step(escaped))
        except EmulatorError as error:
            is_crash = isinstance(error, EmulatorCrashError)
            return Reply(self.append_status(str(error)), end="env_error", agent_fault=is_crash)

    def close(self) -> None:
        self.emulator.close()

    def _build_reply(self, status: GameStatus) -> Reply:
        text, end = status.text.strip().decode("latin-1"), status.end_reason
        if end == "game_over" and _VICTORY_BANNER in text:
            end = "victory"
        made_no_move = status.moves == self.moves
        if end != "env_error":  # a halted emulator's memory may be corrupt
            self.score, self.moves = self._correct_score(status.score, end), status.moves
        return Reply(
            *(self.append_status(text), status.state_hash, made_no_move, end, status.discovery),
            *(status.room, status.changes, end == "env_error"),
        )

    def _correct_score(self, score: int, end: EndReason | None) -> float:
        """Return Jericho's score, corrected, and at most `max_score`, which Afflicted can pass."""
        if self.max_score < 128 <= score < 256:  # a negative score, read as one unsigned byte
            return score - 256
        if end == "victory":
            score += _UNREAD_VICTORY_POINTS.get(self.story.name, 0)
        return min(score, self.max_score)


class TimedZork(TimedJericho):
    """Zork I, release 88, out of 350 points. The story is downloaded on first use.

    Actions, Rewards and Termination:
        As for `TimedJericho`.

    Args:
        story: A copy of the story file to use instead of the cached one.
        **kwargs: As for `TimedEnv`.
    """

    max_score = 350
    description = TimedJericho.description.replace("a text adventure", "Zork I, a text adventure")

    def __init__(self, story: str | os.PathLike[str] | None = None, **kwargs: Any) -> None:
        super().__init__(ZORK1.fetch() if story is None else story, **kwargs)
        if self.story.name != "zork1":
            raise ValueError(f"{story} is {self.story.name}, not Zork I: use TimedJericho-v0")
