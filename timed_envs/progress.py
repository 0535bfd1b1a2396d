"""Which turns make progress, and how much work an episode has done."""

from collections.abc import Hashable

import msgspec

from timed_envs.action import Outcome, Reply


class TurnProgress(msgspec.Struct, frozen=True, gc=False):
    """What one turn contributed.

    Attributes:
        filler: Whether it made no progress. `quit` and a single clock check are not filler.
        work: The work that leads to the state after it: turns that are not filler, or the seconds
            of their commands in a `CommandTask`. A return to an earlier state restores that
            state's work, so a detour adds none.
        command_time: The seconds that its command ran, in a `CommandTask`.
    """

    filler: bool
    work: float
    command_time: float = 0.0


def is_filler(outcome: Outcome, previous_outcome: Outcome | None, made_progress: bool) -> bool:
    """Return whether a turn is filler. A clock check is, only straight after another."""
    if outcome == "clock":
        return previous_outcome == "clock"
    return outcome != "quit" and not made_progress


class ProgressTracker:
    """Classifies the turns of one episode.

    A `new` state is not progress if it only repeats changes. The agent may enter a location once
    between two discoveries or gains, so carrying a treasure back is progress. It may change a thing
    once between two gains or first visits, so permuting things in one room is not.
    """

    def __init__(self, opening: Reply, score: float) -> None:
        self.filler_flags: list[bool] = []
        self.work_totals: list[int] = []
        self._state, self._location, self._best_score = opening.state, opening.location, score
        self._work = 0
        self._work_by_state = {opening.state: 0}
        self._visited_locations = {opening.location}
        self._recent_locations = {opening.location}
        self._recent_changes: set[Hashable] = set()
        self._made_progress = False
        self._previous_outcome: Outcome | None = None

    def classify_reply(self, reply: Reply, score: float) -> Outcome:
        """Return the outcome of a command that was run and left the task at `score`."""
        state = self._state if reply.state is None else reply.state
        outcome: Outcome
        if reply.end in ("victory", "game_over") or state not in self._work_by_state:
            outcome = "new"
        elif state != self._state:
            outcome = "revisit"
        else:
            outcome = "rejected" if reply.rejected else "unchanged"
        is_gain = score > self._best_score
        if is_gain:
            self._best_score = score
        if is_gain or outcome in ("new", "revisit"):
            is_first_change = self._record_changes(reply, is_gain, outcome == "new")
            self._made_progress = is_gain or (outcome == "new" and is_first_change)
            if self._made_progress:
                self._work += 1
                self._work_by_state[state] = self._work
            else:
                self._work = self._work_by_state.setdefault(state, self._work)
            self._state = state
        return outcome

    def end_turn(self, outcome: Outcome) -> None:
        """Record a turn, whether or not its command was run."""
        self.filler_flags.append(is_filler(outcome, self._previous_outcome, self._made_progress))
        self.work_totals.append(self._work)
        self._previous_outcome, self._made_progress = outcome, False

    def _record_changes(self, reply: Reply, is_gain: bool, is_new: bool) -> bool:
        """Record what a turn changed, and return whether any of that is not a repeat."""
        location, has_moved = reply.location, reply.location != self._location
        is_discovery = is_new and reply.discovery
        if is_gain or is_discovery:
            self._recent_locations.clear()
        if is_gain or location not in self._visited_locations:
            self._recent_changes.clear()
        is_first = (
            is_discovery
            or (location not in self._recent_locations if has_moved else not reply.changes)
            or not self._recent_changes.issuperset(reply.changes)
        )
        self._location = location
        self._visited_locations.add(location)
        self._recent_locations.add(location)
        self._recent_changes.update(reply.changes)
        return is_first
