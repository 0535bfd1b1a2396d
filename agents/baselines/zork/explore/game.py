"""The search's private copy of a story, with read access to its dictionary and objects."""

import ctypes
import re
from typing import NamedTuple

from jericho.jericho import FROTZ_LIB_PATH, DictionaryWord, ZObject

from timed_envs.zork.worker.frotz import Frotz
from timed_envs.zork.worker.tracker import Tracker, WorldState

_META = ("save", "restore", "restart", "quit", "q", "script", "unscript", "undo", "again", "g")
_MAX_REPEATS = 12
_MAX_CHILDREN = 40  # a corrupt object tree may have a cycle


class Move(NamedTuple):
    """A command. If `is_repeated`, as an attack is, it is sent until its reply stops changing."""

    command: str
    is_repeated: bool = False


class Game(Frotz):
    """A story with its dictionary, its score, and its object tree."""

    def __init__(self, story_path: str, story_name: str, seed: int) -> None:
        super().__init__(FROTZ_LIB_PATH, story_path, seed)
        self._tracker = Tracker(self, story_name)
        self.read_state, self.get_room = self._tracker.read_state, self._tracker.get_room
        self.get_score = self.lib.get_score
        self._initial_state = self.read_state()
        self._word_length = 6 if self.memory[0] <= 3 else 9  # the dictionary truncates its words
        words = (DictionaryWord * self.lib.get_dictionary_word_count(story_path.encode()))()
        self.lib.get_dictionary(words, len(words))
        self._words = {word.word for word in words}
        self._nouns = {word.word for word in words if word.is_noun and not word.is_dir}
        meta = {word[: self._word_length] for word in _META}
        verbs = (word.word for word in words if word.is_verb and not word.is_meta)
        self.verbs: list[str] = [verb for verb in verbs if verb.isalpha() and verb not in meta]
        self._object_nouns: dict[int, list[str]] = {self._tracker.player: []}

    def reseed_rng(self, seed: int) -> None:
        self.lib.setRng(seed, self.lib.getRngInterval(), self.lib.getRngCounter())

    def play_move(self, move: Move) -> tuple[int, bytes]:
        """Return how many times the command was sent, and the first reply."""
        line = move.command.encode()
        first_text = last_text = self.step(line)
        if not move.is_repeated:
            return 1, first_text
        snapshots = [self.take_snapshot()]
        while len(snapshots) < _MAX_REPEATS and (text := self.step(line)) != last_text:
            snapshots.append(self.take_snapshot())
            last_text = text
        count = max(len(snapshots) - 1, 1)  # a reply that came twice was a refusal both times
        self.restore_snapshot(snapshots[count - 1])
        return count, first_text

    def is_in_dictionary(self, command: str) -> bool:
        return {word[: self._word_length] for word in re.findall("[a-z]+", command)} <= self._words

    def find_nouns(self, text: bytes) -> list[str]:
        words = re.findall("[a-z]{3,}", text.decode("latin-1").lower())
        return [word for word in words if word[: self._word_length] in self._nouns]

    def list_contents(self, parent: int | None = None) -> list[str]:
        """Return a noun for each child of the object `parent`, by default the player."""
        entry = ZObject()
        self.lib.get_object(ctypes.byref(entry), parent or self._tracker.player)
        nouns, number = [], entry.child
        for _ in range(_MAX_CHILDREN):
            if not 0 < number <= self._tracker.object_count:
                break
            self.lib.get_object(ctypes.byref(entry), number)
            if number not in self._object_nouns:
                self._object_nouns[number] = self.find_nouns(entry._name)[-1:]
            nouns += self._object_nouns[number]
            number = entry.sibling
        return nouns

    def measure_progress(self, state: WorldState) -> int:
        """Count the flags, counters and parents that differ from the start, and held objects."""
        tracker, (table, counters) = self._tracker, state
        size = tracker.object_count * tracker.entry_bytes
        parents = slice(tracker.flag_bytes + tracker.parent_bytes - 1, None, tracker.entry_bytes)
        changed = bytearray((table ^ self._initial_state[0]).to_bytes(size))
        count = tracker.object_count - changed[parents].count(0)
        changed[parents] = bytes(tracker.object_count)  # which leaves only the flags
        count += table.to_bytes(size)[parents].count(tracker.player & 0xFF)
        count += sum(map(int.__ne__, counters[:-1], self._initial_state[1], strict=False))
        return count + int.from_bytes(changed).bit_count()
