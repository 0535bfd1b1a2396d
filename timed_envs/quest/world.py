"""A quest's map, and its shortest paths. Rooms are numbered, and the start is room 0."""

from collections.abc import Container, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

DIRECTIONS = {"north": (0, 1), "east": (1, 0), "south": (0, -1), "west": (-1, 0)}
OPPOSITE = {"north": "south", "east": "west", "south": "north", "west": "east"}
ALL_KEYS = -1

Routes = dict[int, tuple[int, str]]
"""For each room from which a goal is reachable: the distance, and the first move's direction."""


class Item(NamedTuple):
    """A treasure, or a key, whose `worth` is 0. A set of items is a bit mask of their indices."""

    name: str
    room: int
    worth: int = 0


class Exit(NamedTuple):
    """An edge's target room, and the bit of the key that it needs, or 0."""

    room: int
    lock: int = 0


@dataclass
class World:
    """An immutable map, which episodes and copies share. No two items start in one room."""

    names: list[str]
    positions: list[tuple[int, int]]
    exits: list[dict[str, Exit]]
    items: list[Item]

    def __post_init__(self) -> None:
        self.key_mask = sum(1 << i for i, item in enumerate(self.items) if not item.worth)
        self.labels = [f"{n}, worth {worth}" if worth else n for n, _, worth in self.items]
        self.total_worth = sum(item.worth for item in self.items)
        self._edges = [[(*e, OPPOSITE[d]) for d, e in exits.items()] for exits in self.exits]
        self._route_cache: dict[tuple[int, int], Routes] = {}

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def find_routes_to(self, room: int, held: int, allowed: Container[int] | None = None) -> Routes:
        """Return the shortest paths to `room` with the `held` keys, through `allowed` rooms."""
        if allowed is not None:
            return self.expand_routes({room: (0, "")}, held, allowed)
        if (routes := self._route_cache.get(key := (room, held & self.key_mask))) is None:
            routes = self._route_cache[key] = self.expand_routes({room: (0, "")}, held, None)
        return routes

    def expand_routes(self, routes: Routes, held: int, allowed: Container[int] | None) -> Routes:
        """Extend `routes`, whose rooms are equally distant, by breadth-first search."""
        queue = list(routes)
        for room in queue:
            distance = routes[room][0] + 1
            for neighbour, lock, direction_back in self._edges[room]:
                if neighbour in routes or (lock and lock & ~held):
                    continue
                if allowed is None or neighbour in allowed:
                    routes[neighbour] = distance, direction_back
                    queue.append(neighbour)
        return routes

    def iter_path(self, routes: Routes, room: int) -> Iterator[tuple[str, Exit]]:
        """Yield the direction and the edge of each move from `room` to the goal of `routes`."""
        while routes[room][0]:
            direction = routes[room][1]
            yield direction, (edge := self.exits[room][direction])
            room = edge.room

    def get_key_name(self, lock: int) -> str:
        return self.items[lock.bit_length() - 1].name
