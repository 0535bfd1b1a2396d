"""Attribution of changes in a game's world to the agent, or to the game itself.

The world state is each object's parent and flags, the score, and a few counters that hold the
progress of puzzles. A change is the agent's unless idling for as many moves, from the same
snapshot, would have made it too. `state_hash` is the XOR of the agent's changes, in which a change
and its reversal cancel.
"""

from .frotz import Frotz

_PARENT, _FLAG, _COUNTER = range(3)
_IDLE_COMMANDS = frozenset((b"look", b"l", b"wait", b"z"))
_MAX_IDLE_MOVES = 100
_MAX_NESTING_DEPTH = 16  # two containers can hold each other

# Addresses for puzzles that move no object and that Jericho's own list leaves out.
_EXTRA_COUNTERS = {"zork1": (8896, 8898)}  # the dam's gates, and the button that unlocks them

WorldState = tuple[int, tuple[int, ...]]
"""The masked object table as one integer, and the counters, of which the last is the score."""
Changes = dict[tuple[int, int, int], tuple[int, int]]
"""From (kind, object or counter, flag) to the values before and after."""

_mask_cache: dict[str, int] = {}


class Tracker:
    """Tracks the world state of one game."""

    def __init__(self, game: Frotz, story_name: str) -> None:
        self._game, self._lib = game, game.lib
        self.flag_bytes, self.parent_bytes = (4, 1) if game.memory[0] <= 3 else (6, 2)
        self.entry_bytes = self.flag_bytes + 3 * self.parent_bytes + 2
        self.object_count: int = game.lib.get_num_world_objs()
        self._table_address: int = game.lib.object_address(1)
        self._table = game.memory[self._table_address :][: self.object_count * self.entry_bytes]
        self.player: int = game.lib.get_self_object_num()
        self._counters = (*game.get_special_addresses(), *_EXTRA_COUNTERS.get(story_name, ()))
        if story_name not in _mask_cache:
            _mask_cache[story_name] = self._build_mask()
        self._mask = _mask_cache[story_name]

        self._state, self._moves = self.read_state(), game.lib.get_moves()
        self._state_hash, self._discovery = 0, False
        self._hash_by_state = {self._state: self._state_hash}
        self._changed_ids: list[int] = []  # objects by their numbers, and then counters
        self._discovered = {(_PARENT, self.player, self.get_room())}

    def read_state(self) -> WorldState:
        memory = self._game.memory
        counters = (*[memory[address] for address in self._counters], self._lib.get_score())
        return int.from_bytes(self._table) & self._mask, counters

    def get_room(self) -> int:
        return self._get_parent(self._game.memory, self.player)

    def get_status(self) -> tuple[int, int, int, bool, int, list[int]]:
        """Return the score, the move count, the hash, and the last turn's effects."""
        score, room = self._state[1][-1], self.get_room()
        return score, self._moves, self._state_hash, self._discovery, room, self._changed_ids

    def begin_turn(self) -> None:
        """Take a snapshot, in case the next turn has to be compared with idling."""
        self._before = self._game.take_snapshot()

    def end_turn(self, line: bytes, *, is_game_over: bool) -> None:
        """Update the status with the effects of `line`, which the game has just run."""
        state, moves = self.read_state(), self._lib.get_moves()
        self._discovery, self._changed_ids = False, []
        if state != self._state:
            if line.strip().lower() in _IDLE_COMMANDS:
                self._hash_by_state.setdefault(state, self._state_hash)
            elif state in self._hash_by_state:  # also after a restore or a restart
                self._state_hash = self._hash_by_state[state]
            else:
                move_count = 0 if is_game_over else moves - self._moves
                self._record_changes(self._find_agent_changes(state, move_count))
                self._hash_by_state[state] = self._state_hash
        self._state, self._moves = state, moves

    def _record_changes(self, changes: Changes) -> None:
        for key, (old, new) in changes.items():
            kind, number, _ = key
            self._state_hash ^= hash((key, old)) ^ hash((key, new))
            # Each room, and each value of a counter, is a discovery. An object's parent is one.
            is_per_value = kind == _COUNTER or (kind, number) == (_PARENT, self.player)
            discovery = (kind, number, new) if is_per_value else key
            self._discovery |= discovery not in self._discovered
            self._discovered.add(discovery)
            if kind == _COUNTER:
                self._changed_ids.append(self.object_count + 1 + number)
            elif not is_per_value:
                self._changed_ids.append(number)

    def _find_agent_changes(self, state: WorldState, move_count: int) -> Changes:
        player, before, after = self.player, self._before[0], self._game.memory
        old_room, room = self._get_parent(before, player), self.get_room()
        certain: Changes = {}
        ambiguous: Changes = {}
        for key, (old, new) in self._diff_state(state).items():
            kind, number, _ = key
            if kind == _PARENT:
                if player in (number, new) or (old, new) == (player, room):
                    certain[key] = old, new  # going, taking or dropping
                elif self._is_in(before, number, old_room) or self._is_in(after, number, room):
                    ambiguous[key] = old, new
            elif kind == _COUNTER or old_room == room or number not in (old_room, room):
                ambiguous[key] = old, new  # excludes a room's flags that entering or leaving sets
        score_key = _COUNTER, len(self._counters), 0
        if certain and score_key in ambiguous:  # the points for a certain change are certain too
            certain[score_key] = ambiguous.pop(score_key)
        idle = self._simulate_idling(move_count) if ambiguous and move_count > 0 else {}
        return certain | {key: change for key, change in ambiguous.items() if key not in idle}

    def _simulate_idling(self, move_count: int) -> Changes:
        """Return the changes that idling would have made in this turn. The game is restored."""
        game, line = self._game, b"look"
        after = game.take_snapshot()
        game.restore_snapshot(self._before)
        for _ in range(min(move_count, _MAX_IDLE_MOVES)):
            game.step(line)
            if self._lib.get_moves() == self._moves and line == b"look":
                game.step(line := b"wait")  # in this story, `look` is not a move
            if self._lib.get_moves() >= self._moves + move_count:
                break
        changes = self._diff_state(self.read_state())
        game.restore_snapshot(after)
        return changes

    def _diff_state(self, state: WorldState) -> Changes:
        """Return how `state`, just read from the game, differs from that before the turn."""
        (old_table, old_counters), (table, counters) = self._state, state
        lib, entry_bits, flag_bits = self._lib, 8 * self.entry_bytes, 8 * self.flag_bytes
        changes: Changes = {}
        changed_bits = table ^ old_table
        while changed_bits:
            index = (changed_bits.bit_length() - 1) // entry_bits
            entry = changed_bits >> index * entry_bits
            changed_bits ^= entry << index * entry_bits
            number, flags = self.object_count - index, entry >> entry_bits - flag_bits
            old = self._get_parent(self._before[0], number)
            new = self._get_parent(self._game.memory, number)
            if old != new and not lib.ignore_moved_obj(number, new):
                changes[_PARENT, number, 0] = old, new
            while flags and old == new:  # a moved object's flags only mark it as touched
                flag = flag_bits - flags.bit_length()
                flags ^= 1 << flags.bit_length() - 1
                if not lib.ignore_attr_diff(number, flag) | lib.ignore_attr_clr(number, flag):
                    changes[_FLAG, number, flag] = 0, 1
        if counters != old_counters:
            for index, (old, new) in enumerate(zip(old_counters, counters, strict=True)):
                if old != new:
                    changes[_COUNTER, index, 0] = old, new
        return changes

    def _get_parent(self, memory: bytes | memoryview, number: int) -> int:
        index = self._table_address + (number - 1) * self.entry_bytes + self.flag_bytes
        return memory[index] if self.parent_bytes == 1 else memory[index] << 8 | memory[index + 1]

    def _is_in(self, memory: bytes | memoryview, number: int, room: int) -> bool:
        for _ in range(_MAX_NESTING_DEPTH):
            if number == room or not 0 < number <= self.object_count:
                break
            number = self._get_parent(memory, number)
        return number == room

    def _build_mask(self) -> int:
        """Return a mask of the parents and flags in the object table that are part of the state."""
        ones = b"\xff" * (self.flag_bytes - 4 + self.parent_bytes)
        entries = (
            (flags + ones if is_tracked else b"").ljust(self.entry_bytes, b"\0")
            for is_tracked, flags in self._game.list_tracked_fields(self.object_count)
        )
        return int.from_bytes(b"".join(entries))
