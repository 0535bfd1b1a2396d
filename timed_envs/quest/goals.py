"""A goal format for demonstrations of the quest, for models that read numbers digit by digit."""

from timed_envs.env import TimedEnv
from timed_envs.quest.view import read_leads

_CLOSING_TURNS = 2  # `take` and `quit`


def write_distances(task: TimedEnv, text: str, points: float, turns_left: int | None) -> str:
    """List the distances in `text` up to the first that is out of reach, and then the goal.

    Each step of that is a copy or a single comparison.
    """
    if turns_left is None:
        return "pace unknown"
    if turns_left < _CLOSING_TURNS:
        return f"{turns_left} turns, so done"
    max_distance = turns_left - _CLOSING_TURNS
    words = [f"{turns_left} turns - {_CLOSING_TURNS} = {max_distance} moves:"]
    for lead in read_leads(text):
        words.append(str(lead.distance))
        if lead.distance > max_distance:
            words.append("is too far")
            break
    return f"{' '.join(words)}, so {task.name_goal(text, points) if points > 0 else 'done'}"
