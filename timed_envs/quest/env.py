"""`TimedQuest-v0`."""

import math
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from timed_envs.action import Reply
from timed_envs.interface import Features
from timed_envs.quest.generate import SPLITS, Layout, generate_world
from timed_envs.quest.oracle import Oracle
from timed_envs.quest.parser import parse_line
from timed_envs.quest.view import describe_room, read_leads
from timed_envs.quest.world import DIRECTIONS
from timed_envs.text_game import TextGame
from timed_envs.validation import validate_choice, validate_flag

_HELP = "Commands, one at a time: north, east, south, west, take, drop, look, inventory, quit."
_REJECTIONS = {
    "unknown": "I don't understand that.",
    "chain": "One thing at a time, please.",
    "help": _HELP,
    "score": "Your score is below.",
}
_FIXED_MESSAGES = {
    "look": "",
    "examine": "It is just what it seems.",
    "unlock": "Just walk through: a door opens for whoever carries its key.",
    "wait": "You wait.",
}


# A sweep, a GRPO group and hindsight each play many episodes in a row on one map.
_load_world = lru_cache(maxsize=2)(generate_world)


@lru_cache(maxsize=2)
def _load_oracle(seed: int, split: str, layout: Layout) -> Oracle:
    return Oracle(_load_world(seed, split, layout))


class TimedQuest(TextGame):
    """A treasure hunt in a generated cave, where the best plan depends on the budget.

    Actions:
        One command a turn: a compass direction, `take`, `drop`, `look`, `inventory` or `quit`.

    Rewards:
        The worth of a treasure taken, or minus that of one dropped, divided by `max_score`.

    Termination:
        Holding every treasure, or `quit`.

    Args:
        split: `train`, `validation` or `test`. Each draws its maps from a stream of its own.
        treasures: As in `Layout`, like `depth`, `loops` and `doors`.
        fog: Show only what has been explored.
        **kwargs: As for `TimedEnv`.
    """

    description = (
        "You are hunting treasure in a cave. Each message gives every known treasure's worth, how "
        "many moves away it is, and which way to go. Treasure scores as soon as you take it, and "
        f"the far ones are the rich ones. A key that you carry opens its door. {_HELP}"
    )
    practice_turn = (
        "Dry Cave. Exits: east, west.\nlamp, worth 9: 3 away, go west",
        "The lamp is close.",
        "west",
    )
    example_commands = (*DIRECTIONS, "take")

    def __init__(
        self,
        split: str = "train",
        treasures: int = Layout.treasures,
        depth: int = Layout.depth,
        loops: int = Layout.loops,
        doors: int = Layout.doors,
        fog: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.split = validate_choice("split", split, SPLITS)
        self.layout = Layout(treasures, depth, loops, doors)
        self.fog = validate_flag("fog", fog)

    def begin(self, options: dict[str, Any]) -> Reply:
        self._map_key = int(self.np_random.integers(1 << 62)), self.split, self.layout
        self.world = _load_world(*self._map_key)
        self.max_score = self.world.total_worth
        self.room = self.held = self._ever_held = self.moves = 0
        self._item_rooms = {index: item.room for index, item in enumerate(self.world.items)}
        self._arrangement = frozenset(self._item_rooms.items())
        self._explored = {0}
        return self._build_reply("Your lodestone stirs, and points the way to treasure.")

    def move(self, line: str) -> Reply:
        verb, noun = parse_line(line)
        if verb in _REJECTIONS:
            return self._build_reply(_REJECTIONS[verb], rejected=True)
        self.moves += 1
        match verb:
            case "go":
                return self._enter_room(noun)
            case "take":
                return self._take_item(noun)
            case "drop":
                return self._drop_item(noun)
            case "examine":
                if self._find_item(noun, self._list_room_items() + self._list_held_items()) is None:
                    return self._build_reply("You see no such thing.")
            case "inventory":
                names = ", ".join(self.world.items[i].name for i in self._list_held_items())
                return self._build_reply(f"You carry: {names or 'nothing'}.")
        return self._build_reply(_FIXED_MESSAGES[verb])

    def split_quit(self, command: str) -> tuple[str, bool]:
        """Treat a chain that contains `quit` as `quit` alone, or it would save a turn."""
        return ("", True) if super().split_quit(command)[1] else (command, False)

    def compute_best_score(self, turns: int) -> int:
        """Return the oracle's score on this episode's map. Under fog, it is an upper bound."""
        return _load_oracle(*self._map_key).compute_best_score(turns)

    def name_goal(self, text: str, points: float) -> str:
        """Return the distance in `text` of the treasure that is worth `points`."""
        lead = next((lead for lead in read_leads(text) if lead.worth == points), None)
        return f"{lead.distance} away" if lead else "out of sight"

    def get_feature_spaces(self) -> dict[str, Box]:
        return {"leads": Box(-1, 1, (math.prod(self._get_leads_shape()),))}

    def encode_features(
        self, observation: Mapping[str, Any], info: Mapping[str, Any], turns_left: float | None
    ) -> Features:
        """Return a row for each lead: its worth, distance, slack turns and one-hot command."""
        rows = np.zeros(self._get_leads_shape(), np.float32)
        for row, lead in zip(rows, read_leads(observation["text"]), strict=False):
            slack = 0 if turns_left is None else math.tanh((turns_left - lead.distance) / 5)
            row[:3] = lead.worth / info["max_score"], math.tanh(lead.distance / 40), slack
            row[3 + self.example_commands.index(lead.command)] = 1
        return {"leads": rows.ravel()}

    def _get_leads_shape(self) -> tuple[int, int]:
        return self.layout.treasures + self.layout.doors + self.fog, 3 + len(self.example_commands)

    def _enter_room(self, direction: str) -> Reply:
        edge = self.world.exits[self.room].get(direction)
        if edge is None:
            return self._build_reply("You can't go that way.")
        if edge.lock & ~self.held:
            key_name = self.world.get_key_name(edge.lock)
            return self._build_reply(f"The door is locked. It needs the {key_name}.")
        self.room, discovery = edge.room, edge.room not in self._explored
        self._explored.add(self.room)
        return self._build_reply(discovery=discovery)

    def _take_item(self, noun: str) -> Reply:
        if (index := self._find_item(noun, self._list_room_items())) is None:
            return self._build_reply("You see no such thing.")
        discovery = not self._ever_held >> index & 1
        self.held |= 1 << index
        self._ever_held |= self.held
        del self._item_rooms[index]
        self.score += self.world.items[index].worth
        if self.score == self.max_score:
            return Reply(self.append_status("Taken. Every treasure is yours!"), end="victory")
        return self._build_reply("Taken.", index, discovery=discovery)

    def _drop_item(self, noun: str) -> Reply:
        if (index := self._find_item(noun, self._list_held_items())) is None:
            return self._build_reply("You don't have that.")
        self.held ^= 1 << index
        self._item_rooms[index] = self.room
        self.score -= self.world.items[index].worth
        return self._build_reply("Dropped.", index)

    def _list_room_items(self) -> list[int]:
        return [index for index, room in self._item_rooms.items() if room == self.room]

    def _list_held_items(self) -> list[int]:
        return [index for index in range(len(self.world.items)) if self.held >> index & 1]

    def _find_item(self, noun: str, indices: Iterable[int]) -> int | None:
        for index in indices:
            name, _, worth = self.world.items[index]
            if noun in (name, "", "it", "all", "treasure" if worth else "key"):
                return index
        return None

    def _build_reply(
        self, message: str = "", *changes: int, rejected: bool = False, discovery: bool = False
    ) -> Reply:
        explored = self._explored if self.fog else None
        text = describe_room(self.world, self.room, self.held, self._item_rooms, explored)
        text = self.append_status(f"{message}\n{text}" if message else text)
        if changes:
            self._arrangement = frozenset(self._item_rooms.items())
        state = self.room, self._arrangement
        return Reply(text, state, rejected, None, discovery, self.room, changes)
