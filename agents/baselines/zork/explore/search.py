"""An anytime best-first search for points, which relies only on the conventions of parser games.

Expanding a node replays the moves that have worked in its room, and tries a few random commands.
A move is discarded if it changes nothing, or if its effect depends on the random numbers, as a safe
step in the dark does. So the routes can be shortened, and replayed on other seeds.
"""

import heapq
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from random import Random

from timed_envs.agents.baselines.zork.explore.game import Game, Move
from timed_envs.zork.worker.frotz import Snapshot
from timed_envs.zork.worker.tracker import WorldState

_DIRECTIONS = tuple(map(Move, ("n", "s", "e", "w", "ne", "nw", "se", "sw", "u", "d", "in", "out")))
_UNARY_FORMATS = ("take {}", "open {}", "move {}", "turn on {}", "push {}", "climb {}", "enter {}")
_BINARY_FORMATS = (  # the second noun is a held object
    *("put {1} in {0}", "put {1} on {0}", "give {1} to {0}", "tie {1} to {0}"),
    *("attack {0} with {1}", "unlock {0} with {1}", "turn {0} with {1}", "dig {0} with {1}"),
)

# A node's priority is its score, adjusted by these weights, in points.
_PROGRESS_BONUS, _VISIT_PENALTY, _COMMAND_PENALTY, _SIDEWAYS_PENALTY = 0.3, 4.0, 0.02, 3.0
_GUESSES_PER_VISIT = 24
# These two move a long search on from exhausted rooms. They do not help one of under 5 s.
_EXHAUSTED_GUESS_COUNT = 300  # in a room, after which a first visit makes no guesses
_DOUBLE_PENALTY_GUESS_COUNT = 1000  # in a room, at which a visit there is penalised twice
_VALIDATION_SEED_COUNT = 2
_MAX_SIDEWAYS_NODES = 3  # for one command in one room
_MAX_STALLED_VISITS = 2500  # without a gain, before a restart from an ancestor of the best node

Waypoint = tuple[int, Move]
"""A room, and the move to make in it."""
Gains = frozenset[tuple[int, int]]
"""The room and the points of each gain."""
Key = tuple[Gains, int, str]
"""A cell of the archive: the gains, the room, and for a sideways node its command."""


@dataclass(slots=True)
class Node:
    """A saved game, and the path to it, which has `length` commands."""

    snapshot: Snapshot
    state: WorldState
    room: int
    gains: Gains = frozenset()
    progress: int = 0
    length: int = 0
    move: Move = Move("")  # noqa: RUF009
    parent: Node | None = None
    visits: int = 0

    @property
    def score(self) -> int:
        return self.state[1][-1]

    def list_path(self) -> list[Node]:
        """Return the nodes from the root to this one."""
        nodes = [self]
        while nodes[-1].parent is not None:
            nodes.append(nodes[-1].parent)
        return nodes[::-1]

    def list_commands(self) -> list[str]:
        edges = itertools.pairwise(self.list_path())
        return [b.move.command for a, b in edges for _ in range(b.length - a.length)]

    def list_waypoints(self) -> list[Waypoint]:
        return [(a.room, b.move) for a, b in itertools.pairwise(self.list_path())]


@dataclass
class RoomKnowledge:
    """What all nodes have learnt about one room. A dict of None is an ordered set."""

    nouns: dict[str, None] = field(default_factory=dict)
    exits: dict[Move, int] = field(default_factory=dict)
    scoring_moves: dict[Move, None] = field(default_factory=dict)
    progress_moves: list[Move] = field(default_factory=list)
    containers: dict[str, None] = field(default_factory=dict)  # in which a deposit has scored
    guess_counts: Counter[str] = field(default_factory=Counter)
    sideways_counts: Counter[str] = field(default_factory=Counter)
    guess_total: int = 0

    @property
    def is_exhausted(self) -> bool:
        return self.guess_total > _EXHAUSTED_GUESS_COUNT


class Search:
    """Archives, for each set of gains and each room, the node with the most progress.

    It also keeps a sideways node for each command that changed the state there without progress,
    such as dropping a load or tying a rope, in case that unblocks an exit.
    """

    def __init__(self, game: Game, rng: Random) -> None:
        self._game, self._rng = game, rng
        self._unary = [*filter(game.is_in_dictionary, _UNARY_FORMATS)]
        self._binary = [*filter(game.is_in_dictionary, _BINARY_FORMATS)]
        self.rooms: defaultdict[int, RoomKnowledge] = defaultdict(RoomKnowledge)
        self.subplans: dict[tuple[int, int], list[Waypoint]] = {}  # the first path to each gain
        self._treasures: set[str] = set()  # objects whose taking has scored
        self._tie_breaker = itertools.count()
        self.best = root = Node(game.take_snapshot(), game.read_state(), game.get_room())
        self.rooms[root.room].nouns = dict.fromkeys(game.find_nouns(game.opening_text))
        self._restart_from(root)

    def list_deposits(self) -> list[Waypoint]:
        """Return a waypoint for each pair of a treasure and a container."""
        return [
            (number, Move(f"put {treasure} in {container}"))
            for number, room in self.rooms.items()
            for container in room.containers
            for treasure in sorted(self._treasures)
        ]

    def expand_next_node(self) -> None:
        self._stalled_visits += 1
        if self._stalled_visits > _MAX_STALLED_VISITS:  # the game may have become unwinnable
            self._restart_from(self._rng.choice(self.best.list_path()))
        _, _, key, node = heapq.heappop(self._queue)
        if self._archive[key] is node:
            self._game.restore_snapshot(node.snapshot)
            for move in dict.fromkeys(self._generate_moves(node, is_sideways=bool(key[2]))):
                self._try_move(node, move)
            room = self.rooms[node.room]
            if not node.visits and (node.move in room.progress_moves or not room.is_exhausted):
                self._find_treasures(node)
            node.visits += 1
            if self._archive[key] is node:
                self._enqueue_node(key, node)

    def _restart_from(self, node: Node) -> None:
        self._archive: dict[Key, Node] = {}
        self._queue: list[tuple[float, int, Key, Node]] = []
        self._stalled_visits, self._top_score, node.visits = 0, node.score, 0
        self._enqueue_node((node.gains, node.room, ""), node)

    def _generate_moves(self, node: Node, is_sideways: bool) -> Iterator[Move]:
        rng, room = self._rng, self.rooms[node.room]
        held, visible = self._game.list_contents(), self._game.list_contents(node.room)
        treasures, known = [noun for noun in held if noun in self._treasures], room.progress_moves
        yield from (Move(f"put {t} in {c}") for t in treasures for c in room.containers)
        if treasures and visible:
            yield Move(f"put {rng.choice(treasures)} in {rng.choice(visible)}")
        if not node.visits:
            yield from room.scoring_moves
            yield from [Move("take all")] * bool(visible)
            yield from room.exits if room.exits and not is_sideways else _DIRECTIONS
            yield from rng.sample(known, min(len(known), 3 if is_sideways else 12))
            if is_sideways or room.is_exhausted:
                return
        yield from _DIRECTIONS
        yield from rng.sample(known, min(len(known), 8))
        nouns = [*room.nouns, *visible, *visible] or ["all"]
        room.guess_total += _GUESSES_PER_VISIT
        for _ in range(_GUESSES_PER_VISIT):
            guesses = (self._guess_command(nouns, held) for _ in range(2))
            guess = min(guesses, key=room.guess_counts.__getitem__)
            room.guess_counts[guess] += 1
            yield Move(guess)

    def _guess_command(self, nouns: list[str], held: list[str]) -> str:
        choose, kind = self._rng.choice, self._rng.random()
        if kind < 0.4 and held and self._binary:
            return choose(self._binary).format(choose(nouns), choose(held))
        if kind < 0.45 and held:
            return f"drop {choose([*held, 'all'])}"
        if kind < 0.55 and held:
            return choose(self._unary).format(choose(held))
        if kind < 0.75 or not self._game.verbs:
            return choose(self._unary).format(choose(nouns))
        return choose(self._game.verbs) + (f" {choose(nouns)}" if kind > 0.95 else "")

    def _find_treasures(self, node: Node) -> None:
        """Try taking each object with an empty inventory, since the search's is usually full."""
        game, room = self._game, node.room
        nouns = dict.fromkeys([*game.list_contents(room), *self.rooms[room].nouns])
        game.play_move(drop := Move("drop all"))
        snapshot, score = game.take_snapshot(), game.get_score()
        for noun in nouns:
            game.play_move(take := Move(f"take {noun}"))
            if (gain := game.get_score() - score) > 0 and game.get_room() == room:
                self._treasures.update(game.list_contents())
                subplan = [*node.list_waypoints(), (room, drop), (room, take)]
                self.subplans.setdefault((room, gain), subplan)
            game.restore_snapshot(snapshot)

    def _try_move(self, parent: Node, move: Move) -> None:
        """Play `move`, archive its result if that is an improvement, and restore `parent`."""
        game = self._game
        count, text = game.play_move(move)
        child = self._build_child(parent, move, count)
        if child and (key := self._find_cell(parent, child)):
            is_over = game.get_end_reason()
            if self._is_reproducible(parent, child):
                self._record_move(parent, child, text)
                self._add_node(key, child, is_expandable=not is_over)
            elif child.room == parent.room and not move.is_repeated:
                game.restore_snapshot(parent.snapshot)
                self._try_move(parent, Move(move.command, is_repeated=True))
        elif child and child.room != parent.room:
            self.rooms[parent.room].exits.setdefault(move, child.room)
        game.restore_snapshot(parent.snapshot)

    def _build_child(self, parent: Node, move: Move, count: int) -> Node | None:
        """Return the node that `move` has just reached, or None if it had no useful effect."""
        game, state = self._game, self._game.read_state()
        if state == parent.state or (gain := state[1][-1] - parent.score) < 0:
            return None
        room, gains = game.get_room(), parent.gains
        if gain:  # a second equal gain in one room is identified by the total score
            gains |= {(room, state[1][-1] if (room, gain) in gains else gain)}
        elif game.get_end_reason() or (room == parent.room and move in _DIRECTIONS):
            return None  # in the second case, the game itself made the change
        progress, length = game.measure_progress(state), parent.length + count
        return Node(game.take_snapshot(), state, room, gains, progress, length, move, parent)

    def _find_cell(self, parent: Node, child: Node) -> Key | None:
        """Return the cell whose node `child` improves on: the main one, or else a sideways one."""
        command, keys = child.move.command, [(child.gains, child.room, "")]
        is_sideways = (child.room, child.score) == (parent.room, parent.score)
        if is_sideways and self.rooms[child.room].sideways_counts[command] < _MAX_SIDEWAYS_NODES:
            keys.append((child.gains, child.room, command))
        for key in keys:
            old = self._archive.get(key)
            if old is None or (child.progress, -child.length) > (old.progress, -old.length):
                return key
        return None

    def _is_reproducible(self, parent: Node, child: Node) -> bool:
        """Return whether the move has the same effect under other seeds."""
        game = self._game
        for _ in range(_VALIDATION_SEED_COUNT):
            game.restore_snapshot(parent.snapshot)
            game.reseed_rng(self._rng.getrandbits(32))
            game.play_move(child.move)
            if (state := game.read_state()) != child.state and not (
                child.move.is_repeated
                and (game.get_room(), game.get_score()) == (child.room, child.score)
                and min(game.measure_progress(state), child.progress) > parent.progress
            ):
                return False
        return True

    def _record_move(self, parent: Node, child: Node, text: bytes) -> None:
        game, move = self._game, child.move
        source, target = self.rooms[parent.room], self.rooms[child.room]
        if target is not source:
            source.exits[move] = child.room
            if len(target.nouns) < 6:
                target.nouns |= dict.fromkeys(game.find_nouns(text))
        elif child.progress > parent.progress and move not in source.progress_moves:
            source.progress_moves.append(move)
            source.nouns |= dict.fromkeys(game.find_nouns(text))
        if gain := child.score - parent.score:
            source.scoring_moves[move] = None
            self.subplans.setdefault((child.room, gain), child.list_waypoints())
            game.restore_snapshot(parent.snapshot)
            held_before = game.list_contents()
            game.restore_snapshot(child.snapshot)
            self._treasures |= set(game.list_contents()).difference(held_before)
            if move.command.startswith("put "):
                source.containers[move.command.split()[-1]] = None

    def _add_node(self, key: Key, node: Node, is_expandable: bool) -> None:
        self.rooms[node.room].sideways_counts[key[2]] += 1
        if (node.score, -node.length) > (self.best.score, -self.best.length):
            self.best = node
        if is_expandable:
            self._enqueue_node(key, node)

    def _enqueue_node(self, key: Key, node: Node) -> None:
        self._archive[key] = node
        if node.score > self._top_score:
            self._stalled_visits, self._top_score = 0, node.score
        priority = node.score + _PROGRESS_BONUS * node.progress - _SIDEWAYS_PENALTY * bool(key[2])
        visits = node.visits * (1 + self.rooms[node.room].guess_total / _DOUBLE_PENALTY_GUESS_COUNT)
        priority -= _VISIT_PENALTY * visits + _COMMAND_PENALTY * node.length
        heapq.heappush(self._queue, (-priority, next(self._tie_breaker), key, node))
