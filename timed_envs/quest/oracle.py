"""Exact optima: the best plan for any number of turns, and the best fixed route for several.

Moving, taking and quitting each cost a turn. Taking the last treasure wins, and needs no `quit`.
"""

from collections.abc import Sequence
from functools import cache
from statistics import fmean
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from timed_envs.quest.world import World

_UNREACHABLE = 10**6
_IntArray = NDArray[np.int64]
_Prefix = tuple[int, float, tuple[tuple[int, int], ...]]
"""A partial route's turns, its weighted score, and each item's turns to end with it and worth."""


class Plan(NamedTuple):
    """A final score, and the commands that end the episode with it."""

    score: int
    commands: list[str]


class Oracle:
    """The fewest turns in which each set of items can be collected, by the Held-Karp algorithm.

    Args:
        world: The map. Every item that is not held must be in its initial room.
        room: The player's room.
        held: The bit mask of the player's items.
    """

    def __init__(self, world: World, room: int = 0, held: int = 0) -> None:
        self.world, self._room, self._held = world, room, held
        count = len(world.items)
        masks = np.arange(1 << count)
        self._worth = (masks[:, None] >> np.arange(count) & 1) @ [i.worth for i in world.items]

        # For each set of keys, the turns to go from an item, or last the start, and take another.
        rooms = [*(item.room for item in world.items), room]
        key_sets, self._key_index = np.unique(masks & world.key_mask, return_inverse=True)
        tables = [
            [world.find_routes_to(goal, int(keys)) for goal in rooms[:-1]] for keys in key_sets
        ]
        self._costs = 1 + np.array(
            [[[routes.get(r, (_UNREACHABLE,))[0] for routes in t] for r in rooms] for t in tables]
        )

        # The fewest turns to hold a set, by the item that was taken last.
        self._turns = turns = np.full((1 << count, count + 1), _UNREACHABLE)
        turns[held, count] = 0
        for before, item, after in _list_transitions(count):
            costs = self._costs[self._key_index[before], :, item]
            turns[after, item] = np.minimum((turns[before] + costs).min(axis=1), _UNREACHABLE)
        self._end_turns = turns.min(axis=1) + (self._worth < world.total_worth)

    def compute_best_score(self, turns: int) -> int:
        """Return the best score of an episode that quits or wins within `turns` turns."""
        return int(self._worth[self._end_turns <= min(turns, _UNREACHABLE - 1)].max(initial=0))

    def plan(self, turns: int) -> Plan:
        """Return the shortest plan that scores `compute_best_score(turns)`."""
        score = max(self.compute_best_score(turns), int(self._worth[self._held]))
        taken = int(np.where(self._worth == score, self._end_turns, _UNREACHABLE).argmin())
        last = int(self._turns[taken].argmin())
        commands = [] if score == self.world.total_worth else ["quit"]
        while taken != self._held:  # backtrack from the last item to the start
            item, taken = self.world.items[last], taken ^ 1 << last
            last = int((self._turns[taken] + self._costs[self._key_index[taken], :, last]).argmin())
            source = self._room if taken == self._held else self.world.items[last].room
            path = self.world.iter_path(self.world.find_routes_to(item.room, taken), source)
            commands[:0] = *(direction for direction, _ in path), f"take {item.name}"
        return Plan(score, commands)

    def compute_blind_scores(self, turns: Sequence[int], weights: Sequence[float]) -> list[int]:
        """Return the scores at each of `turns` of the route that maximises their weighted sum."""
        items, total_worth = self.world.items, self.world.total_worth
        costs, key_index = self._costs.tolist(), self._key_index.tolist()
        worths, horizon = self._worth.tolist(), min(max(turns), _UNREACHABLE - 1)

        @cache
        def sum_weights_from(turn: int) -> float:
            return sum(w for limit, w in zip(turns, weights, strict=True) if turn <= limit)

        best: _Prefix = 0, 0.0, ()
        layer = {(self._held, len(items)): [best]}
        while layer:
            next_layer: dict[tuple[int, int], list[_Prefix]] = {}
            for (taken, last), prefixes in layer.items():
                max_value = -1.0
                for turn, value, gains in sorted(prefixes):
                    if value <= max_value:  # dominated by a shorter prefix
                        continue
                    max_value, best = value, (turn, value, gains) if value > best[1] else best
                    for index, cost in enumerate(costs[key_index[taken]][last]):
                        mask, worth = taken | 1 << index, items[index].worth
                        end = turn + cost + (worths[mask] < total_worth)
                        if mask != taken and end <= horizon:
                            new_value = value + worth * sum_weights_from(end)
                            prefix = turn + cost, new_value, (*gains, (end, worth))
                            next_layer.setdefault((mask, index), []).append(prefix)
            layer = next_layer
        return [worths[self._held] + sum(w for end, w in best[2] if end <= t) for t in turns]


def blind_ceiling(worlds: Sequence[World], turns: Sequence[int]) -> float:
    """Return the highest share of the oracle for an agent that plays one route on each map.

    Such an agent knows only when to stop. The share is the share of the oracle, over
    budgets that allow these numbers of turns, so to score above it proves that the route changes
    with the budget.
    """
    return fmean(compute_blind_shares([*map(Oracle, worlds)], turns).values())


def compute_blind_shares(oracles: Sequence[Oracle], turns: Sequence[int]) -> dict[int, float]:
    """Return the blind ceiling's share at each of `turns` in which anything can be scored."""
    totals = {limit: sum(oracle.compute_best_score(limit) for oracle in oracles) for limit in turns}
    limits = [limit for limit in turns if totals[limit]]
    if not limits:
        raise ValueError(f"Nothing can be scored in {max(turns, default=0)} turns")
    weights = [1 / totals[limit] for limit in limits]
    scores = np.sum([oracle.compute_blind_scores(limits, weights) for oracle in oracles], axis=0)
    return {limit: float(sum_ / totals[limit]) for limit, sum_ in zip(limits, scores, strict=True)}


@cache
def _list_transitions(item_count: int) -> list[tuple[_IntArray, _IntArray, _IntArray]]:
    """Return, by size of set, arrays of each set, each item that it lacks, and their union."""
    masks, items = np.nonzero(~np.arange(1 << item_count)[:, None] >> np.arange(item_count) & 1)
    layers = (np.bitwise_count(masks) == size for size in range(item_count))
    return [(masks[layer], items[layer], masks[layer] | 1 << items[layer]) for layer in layers]
