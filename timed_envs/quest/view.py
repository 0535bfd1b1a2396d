"""The quest's observation text: formatting it, and parsing it for scripted agents."""

import re
from collections.abc import Mapping, Set
from typing import NamedTuple

from timed_envs.quest.world import ALL_KEYS, World

_LEAD = re.compile(r"\n[a-z ]++(?:, worth (\d+))?: (?:here|(\d+) away, go (\w+))$", re.M)


class Lead(NamedTuple):
    """A line of the text with a reachable target: a treasure, a key or an unexplored room."""

    worth: int
    distance: int
    command: str


def read_leads(text: str) -> list[Lead]:
    """Return the leads in `text`, nearest first."""
    return [  # `Lead(...)` would be a third of a scripted agent's turn
        tuple.__new__(Lead, (int(worth or 0), int(distance or 0), direction or "take"))
        for worth, distance, direction in _LEAD.findall(f"\n{text}")
    ]


def describe_room(
    world: World, room: int, held: int, item_rooms: Mapping[int, int], explored: Set[int] | None
) -> str:
    """Return the room's exits, then a line for each of `item_rooms`, nearest first.

    Under fog, items and paths are limited to the `explored` rooms.
    """
    lines = []
    for index, goal in item_rooms.items():
        if explored is None or goal in explored:
            route = world.find_routes_to(goal, held, explored).get(room)
            distance, hint = route or _describe_locked_route(world, room, goal, held, explored)
            label = world.labels[index]
            line = f"{label}: {distance} away, go {hint}" if distance else f"{label}: here"
            lines.append((distance, line))
    if explored is not None:
        frontier = {
            source: (1, direction)
            for source in sorted(explored)
            for direction, (target, lock) in world.exits[source].items()
            if target not in explored and not lock & ~held
        }
        if route := world.expand_routes(frontier, held, explored).get(room):
            lines.append((route[0], f"unexplored: {route[0]} away, go {route[1]}"))
    exits = [f"{d} (locked)" if edge.lock & ~held else d for d, edge in world.exits[room].items()]
    heading = f"{world.names[room]}. Exits: {', '.join(sorted(exits))}."
    return "\n".join([heading, *[line for _, line in sorted(lines)]])


def _describe_locked_route(
    world: World, room: int, goal: int, held: int, explored: Set[int] | None
) -> tuple[int, str]:
    """Return the distance to an unreachable `goal`, and its direction and first missing key."""
    routes = world.find_routes_to(goal, ALL_KEYS, explored)
    lock = next(edge.lock for _, edge in world.iter_path(routes, room) if edge.lock & ~held)
    return routes[room][0], f"{routes[room][1]}, needs the {world.get_key_name(lock)}"
