"""Map generation."""

from dataclasses import dataclass, replace
from functools import lru_cache
from random import Random

from timed_envs.quest.world import ALL_KEYS, DIRECTIONS, OPPOSITE, Exit, Item, World
from timed_envs.validation import validate_choice, validate_integer

SPLITS = ("train", "validation", "test")
MAX_ITEMS = 14  # the oracle's cost doubles with each treasure or key
TREASURES = (
    *("amulet", "chalice", "coin", "crown", "dagger", "emerald", "harp", "idol"),
    *("mask", "opal", "pearl", "ring", "ruby", "sceptre"),
)
KEYS = ("iron key", "brass key", "bone key", "glass key")
ROOM_KINDS = ("Cellar", "Crypt", "Gallery", "Grotto", "Hall", "Passage", "Tunnel", "Vault")
ROOM_ADJECTIVES = ("Cold", "Damp", "Dusty", "Echoing", "Low", "Mossy", "Narrow", "Ruined")
_ROOM_NAMES = [f"{adjective} {kind}" for adjective in ROOM_ADJECTIVES for kind in ROOM_KINDS]
_MIN_DEPTH = 2
# Worth must be superlinear in depth, or the short plan is a prefix of the long one; but not by
# much, or the richest reachable treasure is always optimal.
_WORTH_EXPONENT = 1.3
_WORTH_SIGMA = 0.3


@dataclass(frozen=True)
class Layout:
    """The size and kind of a map.

    Attributes:
        treasures: How many there are. Their depths are spread evenly in log.
        depth: About how many moves away the farthest one is.
        loops: The most extra passages, between neighbouring rooms. With none, the map is a tree.
        doors: The most locked doors, each with a key to be found.
    """

    treasures: int = 8
    depth: int = 44
    loops: int = 0
    doors: int = 0

    def __post_init__(self) -> None:
        validate_integer("treasures", self.treasures, 1)
        validate_integer("depth", self.depth, _MIN_DEPTH, 500)
        validate_integer("loops", self.loops)
        validate_integer("doors", self.doors, 0, len(KEYS))
        if self.treasures + self.doors > MAX_ITEMS:
            raise ValueError(
                f"The oracle solves up to {MAX_ITEMS} treasures and doors together, "
                f"not {self.treasures} and {self.doors}"
            )


@lru_cache(maxsize=4)  # a group of episodes shares one
def generate_world(seed: int, split: str = "train", layout: Layout | None = None) -> World:
    """Return the map for `seed`. Each split has its own stream of maps."""
    layout = layout or Layout()
    rng = Random(f"{validate_choice('split', split, SPLITS)}:{seed}")
    cave = _CaveBuilder(rng)
    items = []
    for rank, name in enumerate(rng.sample(TREASURES, layout.treasures)):
        share = (rank + rng.uniform(-0.4, 0.4)) / max(layout.treasures - 1, 1)
        depth = _MIN_DEPTH * (layout.depth / _MIN_DEPTH) ** min(max(share, 0), 1)
        room = cave.add_corridor(round(depth))
        worth = cave.depths[room] ** _WORTH_EXPONENT * rng.lognormvariate(0, _WORTH_SIGMA)
        items.append(Item(name, room, max(round(worth), 1)))
    cave.add_loops(layout.loops)
    names = rng.choices(_ROOM_NAMES, k=len(cave.exits))
    world = World(names, list(cave.rooms), cave.exits, items)
    for key_name in KEYS[: layout.doors]:
        world = _add_door(world, key_name, rng)
    return world


class _CaveBuilder:
    """Builds a tree of rooms on a grid, one corridor at a time."""

    def __init__(self, rng: Random) -> None:
        self.rng = rng
        self.rooms = {(0, 0): 0}
        self.depths = [0]
        self.exits: list[dict[str, Exit]] = [{}]

    def add_corridor(self, depth: int) -> int:
        """Add a branch to `depth`, or deeper if there is no space, and return its last room."""
        positions = list(self.rooms)
        # Branching near the root makes the choice between treasures an early one.
        priorities = [room_depth - self.rng.random() * depth / 4 for room_depth in self.depths]
        for room in sorted(range(len(positions)), key=priorities.__getitem__):
            if corridor := self._sample_path(*positions[room], max(depth - self.depths[room], 1)):
                break
        for direction, position in corridor:
            self.rooms[position] = len(self.depths)
            self.depths.append(self.depths[room] + 1)
            self.exits.append({})
            self._connect_rooms(room, direction, self.rooms[position])
            room = self.rooms[position]
        return room

    def add_loops(self, count: int) -> None:
        """Connect up to `count` pairs of adjacent rooms."""
        if count:
            walls = [
                (room, name, self.rooms[x + dx, y + dy])
                for (x, y), room in self.rooms.items()
                for name, (dx, dy) in DIRECTIONS.items()
                if dx + dy > 0 and (x + dx, y + dy) in self.rooms and name not in self.exits[room]
            ]
            for wall in self.rng.sample(walls, min(count, len(walls))):
                self._connect_rooms(*wall)

    def _sample_path(self, x: int, y: int, length: int) -> list[tuple[str, tuple[int, int]]]:
        """Return a random walk over free cells, or none. It only moves away from the origin."""
        path = []
        for _ in range(length):
            steps = [
                (direction, position)
                for direction, (dx, dy) in DIRECTIONS.items()
                if dx * x + dy * y >= 0 and (position := (x + dx, y + dy)) not in self.rooms
            ]
            if not steps:
                return []
            path.append(steps[int(self.rng.random() * len(steps))])
            x, y = path[-1][1]
        return path

    def _connect_rooms(self, room: int, direction: str, other: int) -> None:
        self.exits[room][direction] = Exit(other)
        self.exits[other][OPPOSITE[direction]] = Exit(room)


def _add_door(world: World, key_name: str, rng: Random) -> World:
    """Lock an edge on the path to a treasure, and put its key in a room that needs no key."""
    lock = 1 << len(world.items)
    occupied_rooms = {0, *(item.room for item in world.items)}
    key_rooms = {item.room for item in world.items if not item.worth}
    candidates = [
        (edge.room, OPPOSITE[direction])
        for item in world.items
        for direction, edge in world.iter_path(world.find_routes_to(item.room, ALL_KEYS), 0)
        if item.worth and not edge.lock
    ]
    rng.shuffle(candidates)
    for room, direction in candidates:
        exits = [dict(edges) for edges in world.exits]
        other = exits[room][direction].room
        exits[room][direction] = Exit(other, lock)
        exits[other][OPPOSITE[direction]] = Exit(room, lock)
        reachable = replace(world, exits=exits).find_routes_to(0, 0)
        free_rooms = [room for room in reachable if room not in occupied_rooms]
        if free_rooms and key_rooms <= reachable.keys():
            key = Item(key_name, rng.choice(free_rooms[: len(free_rooms) // 2 + 1]))  # nearer half
            return replace(world, exits=exits, items=[*world.items, key])
    return world
