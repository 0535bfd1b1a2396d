"""Wrappers that tell the agent its budget and the time."""

import re
from collections import deque
from collections.abc import Mapping

from timed_envs.clock import count_turns_within
from timed_envs.env import Info, Observation
from timed_envs.hooks import CommandRequest
from timed_envs.validation import validate_integer
from timed_envs.wrappers.base import AnyEnv, OpeningNote, TextWrapper

_CLOCK_COMMAND = re.compile(r"\s*time\s+elapsed[\s.?!]*", re.IGNORECASE)


class StateBudget(OpeningNote):
    """State the budget in the first text, and nowhere else."""

    role = "statement of the budget"
    reveals = ("budget",)
    guidance = (
        "You have a budget of wall-clock time, stated in the first message. Writing your replies "
        "uses it up. Score as much as you can, and type quit before it runs out."
    )

    def format_note(self, observation: Observation) -> str:
        return f"[Time budget: {self.get_shown_budget(observation):g} s]"


class BudgetNotes(OpeningNote):
    """Open each episode with a text written for its budget, as the paper's Table 1 does."""

    role = "set of notes"
    reveals = ("budget",)

    def __init__(self, env: AnyEnv, notes: Mapping[float, str]) -> None:
        super().__init__(env, notes=notes)
        self.notes = {float(budget): text for budget, text in notes.items()}

    def format_note(self, observation: Observation) -> str:
        if (budget := self.task.initial_budget) not in self.notes:
            raise ValueError(f"There is no note for a budget of {budget:g} s")
        return self.notes[budget]


class AutoClock(TextWrapper):
    """End every text with the clock line."""

    role = "automatic clock"
    reveals = "budget", "elapsed"
    guidance = "Each message ends with the time that has elapsed and the time that remains."

    def rewrite_text(self, observation: Observation, info: Info) -> str:
        text: str = observation["text"]
        if info.get("outcome") == "clock":  # which is answered with the line already
            return text
        return f"{text}\n{self.format_shown_clock(observation)}"


class TurnCountEstimate(TextWrapper):
    """Say how many more turns fit at the agent's own recent pace, from the times that it is shown.

    The count includes the turn that quits. The first text has none, since no turn has been timed.

    Args:
        env: The env to wrap.
        window: The pace is the mean of this many of the latest turns.
    """

    role = "estimate of the turns left"
    reveals = "budget", "elapsed"
    guidance = (
        "After your first turn, you are also told how many more turns fit at your recent pace."
    )

    def __init__(self, env: AnyEnv, window: int = 4) -> None:
        super().__init__(env, window=window)
        self._times = deque[float](maxlen=validate_integer("window", window, low=1) + 1)

    def rewrite_text(self, observation: Observation, info: Info) -> str:
        text: str = observation["text"]
        if "outcome" not in info:
            self._times.clear()
        self._times.append(elapsed := self.get_shown_elapsed(observation))
        if (seconds := elapsed - self._times[0]) <= 0:
            return text
        pace = seconds / (len(self._times) - 1)
        count = count_turns_within(self.get_shown_budget(observation) - elapsed, pace)
        return f"{text}\n[Turns left at your recent pace, including quit: {count}]"


class GenerationTime(TextWrapper):
    """Say how long the agent took to produce each action."""

    role = "generation time"
    reveals = ("generation_time",)
    guidance = "Each message says how long your last reply took to write."

    def rewrite_text(self, observation: Observation, info: Info) -> str:
        text: str = observation["text"]
        if (seconds := info.get("generation_time")) is None:
            return text
        return f"{text}\n[Your reply took {seconds:.1f} s to write]"


class ClockTool(OpeningNote):
    """Answer `time elapsed` with the clock line. That costs a turn and its time, but no move.

    Args:
        env: The env to wrap.
        coached: Add advice on when to ask, and an example: the paper's Clock Tool++.
    """

    role = "clock tool"
    guidance = "The command time elapsed shows you the clock."

    def __init__(self, env: AnyEnv, coached: bool = False) -> None:
        super().__init__(env, coached=coached)
        self.coached = coached

    def format_note(self, observation: Observation) -> str:
        note = 'Type "time elapsed" to see the clock. It makes no move, but it does take time.'
        if self.coached:
            note += (
                " You cannot feel time pass, so ask early to learn how long a turn takes, ask again"
                " every few turns, and choose what to attempt by what is left. For example: if two"
                " turns took 1 s and 3 s remain, make four more moves and then quit."
            )
        return f"[{note}]"

    def before_command(self, request: CommandRequest) -> None:
        if _CLOCK_COMMAND.fullmatch(request.command):
            request.answer("", outcome="clock")

    def rewrite_text(self, observation: Observation, info: Info) -> str:
        text = super().rewrite_text(observation, info)
        is_asked = info.get("outcome") == "clock"
        return self.format_shown_clock(observation) + text if is_asked else text
