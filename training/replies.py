"""The replies of demonstrations, optionally led by a goal that is computed in hindsight.

A move alone says little about why it was chosen. A model that must first name its goal is
corrected on the choice itself, and learns which goals fit the clock from far fewer demonstrations.
"""

import functools
import itertools
from collections.abc import Callable

from msgspec.structs import replace

from timed_envs.action import convert_action
from timed_envs.clock import count_turns_within
from timed_envs.env import TimedEnv
from timed_envs.parsing import parse_command
from timed_envs.records import Episode
from timed_envs.registry import Registry

type WriteGoal = Callable[[TimedEnv, str, float, int | None], str]
"""Given the task, its text, the largest later gain and the turns left, returns a reasoning line.

The gain is 0 if nothing more is scored. The turns left are None until a turn has been timed.
"""


def write_named_goal(task: TimedEnv, text: str, points: float, turns_left: int | None) -> str:
    """Return the task's name for the gain."""
    return task.name_goal(text, points) if points > 0 else "done"


def write_counted_goal(task: TimedEnv, text: str, points: float, turns_left: int | None) -> str:
    """Return the turns left, and then the task's name for the gain."""
    if turns_left is None:
        return "pace unknown"
    return f"{turns_left} turns left, {write_named_goal(task, text, points, turns_left)}"


GOALS = Registry[WriteGoal](
    "goal format",
    {
        "named": write_named_goal,
        "counted": write_counted_goal,
        "quest-distances": "timed_envs.quest.goals:write_distances",
    },
)


def load_goal_writer(goals: bool | str | None) -> WriteGoal | None:
    """Return the function that a `goals` setting names. True stands for `named`."""
    return GOALS.resolve("named" if goals is True else goals) if goals else None


def write_replies(
    episode: Episode, task: TimedEnv, write_goal: WriteGoal | None, indices: slice = slice(None)
) -> Episode:
    """Return `episode` with a `raw` reply on each of the turns at `indices`."""
    turns, texts = list(episode.turns), episode.task_texts
    scores = [0, *(turn.score for turn in turns)]
    gains = [after - before for before, after in itertools.pairwise(scores)]
    for index in range(len(turns))[indices]:
        turn, prefix = turns[index], ""
        if write_goal:
            turns_left = None
            if index and episode.elapsed:
                remaining = episode.budget - turns[index - 1].elapsed
                turns_left = count_turns_within(remaining, episode.elapsed / len(turns))
            goal = write_goal(task, texts[index], max(0, *gains[index:]), turns_left)
            prefix = f"REASONING: {goal}\n"
        if prefix or not turn.raw:
            turns[index] = replace(turn, raw=_format_reply(task, prefix, turn.action, turn.timeout))
    return replace(episode, turns=turns)


@functools.lru_cache(maxsize=1 << 14)
def _format_reply(task: TimedEnv, prefix: str, command: str, timeout: float | None) -> str:
    """Return a reply, or raise `ValueError` if the task would parse it as another command."""
    reply = prefix + task.format_reply(command, timeout)
    parsed = convert_action(task.parse_reply(reply)).command.strip()
    # The default parser removes decoration, such as a final period.
    if parsed not in (command.strip(), parse_command(command)):
        advice = "format_reply to match it" + ", and parse_reply to skip a goal" * bool(prefix)
        raise ValueError(
            f"{type(task).__name__}.parse_reply reads {reply!r} as {parsed!r}, not {command!r}: "
            f"define {advice}"
        )
    return reply
