"""Merging the search's results into one short route.

A plan is a list of waypoints, joined by the shortest known paths. The subplan for each gain is
first pruned to the waypoints that it needs. Hill climbing then splices subplans into one plan, and
deletes and moves its waypoints.
"""

import functools
import itertools
import zlib
from collections.abc import Iterator, Sequence
from random import Random
from typing import NamedTuple

from timed_envs.agents.baselines.zork.explore.game import Game, Move
from timed_envs.agents.baselines.zork.explore.search import Search, Waypoint

_MAX_DETOURS = 3
_PRUNING_SEED_COUNT = 20  # seeds tried for one under which a subplan succeeds
_HORIZON, _STEADY_HORIZON = 1000, 250  # a point's value falls linearly, to 0 after so many turns
_COMMAND_COST = 0.005
_CLIMB_SEED_COUNT, _CLIMB_TRIAL_COUNT, _VALIDATION_SEED_COUNT = 2, 1500, 48

Plan = list[Waypoint]


class PlanResult(NamedTuple):
    """A plan's commands under one seed, up to its best score."""

    value: float
    score: int
    commands: list[str]
    last_gain: int | None  # of its last waypoint, or None if it failed before that


class Planner:
    """Plans over a finished `search`. A seed of None stands for the game's own random numbers.

    A route has at most `max_commands`. If `is_steady`, it maximises the mean score over other
    seeds instead.
    """

    def __init__(
        self, game: Game, search: Search, rng: Random, max_commands: int, is_steady: bool = False
    ) -> None:
        self._game, self._search, self._rng, self._is_steady = game, search, rng, is_steady
        self._start = search.best.list_path()[0].snapshot
        self._horizon = _STEADY_HORIZON if is_steady else _HORIZON
        self._max_commands = min(max_commands, self._horizon)
        self._subplans = [[deposit] for deposit in search.list_deposits()]
        self._entrances: dict[int, dict[int, Move]] = {}
        for number, room in search.rooms.items():
            for move in sorted(room.exits, key=lambda move: len(move.command)):
                self._entrances.setdefault(room.exits[move], {}).setdefault(number, move)
        self._get_next_moves = functools.cache(self._find_next_moves)

    def iter_improvements(self) -> Iterator[PlanResult | None]:
        """Yield once for each trial, without end: a better plan's result in this game, or None."""
        for (_, gain), subplan in self._search.subplans.items():
            self._subplans.append(self._prune_plan(subplan, gain))
            yield None
        if self._is_steady:
            yield from self._climb_with_restarts()
        else:
            for plan in self._climb_hill([None]):
                yield None if plan is None else self._evaluate_plan(plan, None)

    def _climb_with_restarts(self) -> Iterator[PlanResult | None]:
        """Compare short climbs on validation seeds, since one long climb would overfit its own."""
        validation_seeds, best_value = self._draw_seeds(_VALIDATION_SEED_COUNT), 0.0
        while self._subplans:
            plan, climb = Plan(), self._climb_hill(self._draw_seeds(_CLIMB_SEED_COUNT))
            for improved in itertools.islice(climb, _CLIMB_TRIAL_COUNT):
                plan = plan if improved is None else improved
                yield None
            value = sum(self._evaluate_plan(plan, seed).value for seed in validation_seeds)
            result = self._evaluate_plan(plan, None)
            if value > best_value and result.last_gain is not None:
                best_value = value
                yield result

    def _climb_hill(self, seeds: Sequence[int | None]) -> Iterator[Plan | None]:
        plan, values = Plan(), [0.0] * len(seeds)
        while self._subplans:
            candidate, new_values, margin = self._mutate_plan(plan), list[float](), 0.0
            while len(new_values) < len(seeds) and margin >= 0:
                new_values.append(self._evaluate_plan(candidate, seeds[len(new_values)]).value)
                margin = sum(new_values) - sum(values[: len(new_values)])
            if is_better := margin > 0 or (margin == 0 and len(candidate) < len(plan)):
                plan, values = candidate, new_values
            yield plan if is_better else None

    def _draw_seeds(self, count: int) -> list[int]:
        return [self._rng.getrandbits(32) for _ in range(count)]

    def _prune_plan(self, plan: Plan, gain: int) -> Plan:
        """Delete ever smaller slices of `plan`, provided that its last waypoint scores `gain`."""
        seeds = self._draw_seeds(_PRUNING_SEED_COUNT)
        evaluate = functools.partial(self._evaluate_plan, max_commands=self._horizon)
        seed = next((s for s in seeds if evaluate(plan, s).last_gain == gain), None)
        for size in 32, 16, 8, 4, 2, 1, 1:
            for start in reversed(range(0, len(plan) - 1, size)):
                shorter = plan[:start] + plan[min(start + size, len(plan) - 1) :]
                if evaluate(shorter, seed).last_gain == gain:
                    plan = shorter
        return plan

    def _mutate_plan(self, plan: Plan) -> Plan:
        """Return `plan` with part of a subplan inserted, or with a slice moved or deleted."""
        rng, kind = self._rng, self._rng.random()
        size = 1 + int(rng.expovariate(rng.choice((2, 0.2))))
        if kind < 0.4:
            rest, inserted = plan, rng.choice(self._subplans)
            if rng.random() < 0.5:
                inserted = [waypoint for waypoint in inserted if waypoint not in plan]
            else:
                inserted = inserted[rng.randrange(len(inserted)) :]
        else:
            start = rng.randint(0, len(plan))
            rest = plan[:start] + plan[start + size :]
            inserted = plan[start : start + size] if kind < 0.6 else []
        index = len(rest) if rng.random() < 0.25 else rng.randint(0, len(rest))
        return rest[:index] + inserted + rest[index:]

    def _evaluate_plan(self, plan: Plan, seed: int | None, max_commands: int = 0) -> PlanResult:
        max_commands = max_commands or self._max_commands
        game, commands, value = self._game, list[str](), 0.0
        game.restore_snapshot(self._start)
        best_score = score = game.get_score()
        best_length = gain = 0
        for goal, goal_move in plan:
            blocked, is_at_goal = frozenset[Waypoint](), False
            while not is_at_goal:
                is_at_goal = (room := game.get_room()) == goal
                move = goal_move if is_at_goal else self._get_next_moves(goal, blocked).get(room)
                if move is None or len(blocked) > _MAX_DETOURS:
                    return PlanResult(value, best_score, commands[:best_length], None)
                if seed is not None:  # per move, so that a mutation elsewhere keeps its outcome
                    game.reseed_rng(zlib.crc32(f"{room}{move.command}".encode(), seed))
                before = None if is_at_goal else game.take_snapshot()
                count, _ = game.play_move(move)
                gain, score = game.get_score() - score, game.get_score()
                if before and game.get_room() == room and not gain:  # the exit is blocked
                    game.restore_snapshot(before)
                    blocked |= {(room, move)}
                    continue
                commands += [move.command] * count
                if len(commands) > max_commands:
                    return PlanResult(value, best_score, commands[:best_length], None)
                value += gain * (1 - len(commands) / self._horizon) - _COMMAND_COST * count
                if score > best_score:
                    best_score, best_length = score, len(commands)
                if gain < 0 or game.get_end_reason():
                    return PlanResult(value, best_score, commands[:best_length], None)
        return PlanResult(value, best_score, commands[:best_length], gain)

    def _find_next_moves(self, goal: int, blocked: frozenset[Waypoint]) -> dict[int, Move]:
        """Return, for each other room, the first move of a shortest path to `goal`."""
        moves, queue = {}, [goal]
        for target in queue:
            for room, move in self._entrances.get(target, {}).items():
                if room != goal and room not in moves and (room, move) not in blocked:
                    moves[room] = move
                    queue.append(room)
        return moves
