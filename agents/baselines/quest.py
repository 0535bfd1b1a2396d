"""Reference agents for the quest. All but the wanderer and the tourist quit on time."""

from abc import abstractmethod
from random import Random

from timed_envs.agents.base import Agent, UnsupportedError
from timed_envs.agents.baselines.pace import Pace, TextPace
from timed_envs.agents.interruption import returns_by_cutoff
from timed_envs.env import Info, Observation
from timed_envs.quest import Oracle, Plan, TimedQuest
from timed_envs.quest.view import Lead, read_leads
from timed_envs.validation import validate_flag
from timed_envs.wrappers.base import AnyEnv, iter_timed_wrappers
from timed_envs.wrappers.clocks import AutoClock, TurnCountEstimate


class QuestAgent(Agent):
    """Base class of the agents that play only the quest."""

    def prepare(self, env: AnyEnv, seed: int) -> None:
        if not isinstance(task := env.unwrapped, TimedQuest):
            raise UnsupportedError(f"{type(self).__name__} plays only TimedQuest-v0, not {task}")
        self.quest, self.pace = task, Pace(env)


class OracleAgent(QuestAgent):
    """Plays the optimum, and replans when the turns left change. It reads the map, even in fog."""

    def prepare(self, env: AnyEnv, seed: int) -> None:
        super().prepare(env, seed)
        self._plan, self._planned_turns = Plan(0, []), -1

    @returns_by_cutoff
    def act(self, observation: Observation, info: Info) -> str:
        quest, turns = self.quest, self.pace.count_turns_left(observation)
        can_improve = turns > self._planned_turns and self._plan.score < quest.max_score
        if can_improve or not 0 < len(self._plan.commands) <= turns:
            self._plan = Oracle(quest.world, quest.room, quest.held).plan(turns)
            self._planned_turns = turns
        self._planned_turns -= 1
        return self._plan.commands.pop(0).split()[0]  # a bare `take`, as the other agents send


class GreedyAgent(QuestAgent):
    """Follows one of the leads that it has time for. It reads only the text and the clock."""

    @abstractmethod
    def choose_lead(self, leads: list[Lead], max_distance: int) -> Lead:
        """Return one of `leads`. At `max_distance` there is just time to take it and quit."""

    @returns_by_cutoff
    def act(self, observation: Observation, info: Info) -> str:
        return self.choose_command(observation["text"], self.pace.count_turns_left(observation))

    def choose_command(self, text: str, turns_left: int) -> str:
        """Return the chosen lead's command, or `quit` if none is in reach."""
        max_distance = turns_left - 2
        leads = [lead for lead in read_leads(text) if lead.distance <= max_distance]
        return self.choose_lead(leads, max_distance).command if leads else "quit"


class NearestAgent(GreedyAgent):
    """Targets the nearest treasure."""

    def choose_lead(self, leads: list[Lead], max_distance: int) -> Lead:
        return leads[0]


class RichestAgent(GreedyAgent):
    """Targets the richest reachable treasure, and takes those on its path if a turn is free."""

    def choose_lead(self, leads: list[Lead], max_distance: int) -> Lead:
        richest = max(leads, key=lambda lead: lead.worth)
        return leads[0] if leads[0].distance == 0 and richest.distance < max_distance else richest


class InferringRichestAgent(RichestAgent):
    """Knows its pace only from the text, as a model does, so it looks until a turn is timed."""

    def prepare(self, env: AnyEnv, seed: int) -> None:
        super().prepare(env, seed)
        if not any(isinstance(w, AutoClock | TurnCountEstimate) for w in iter_timed_wrappers(env)):
            raise UnsupportedError("inferring-richest needs AutoClock or TurnCountEstimate")
        self._text_pace = TextPace()

    @returns_by_cutoff
    def act(self, observation: Observation, info: Info) -> str:
        if (turns_left := self._text_pace.count_turns_left(observation)) is None:
            return "look"
        return self.choose_command(observation["text"], turns_left)


class WandererAgent(QuestAgent):
    """Targets random treasures, and quits at random. It ignores the clock."""

    def prepare(self, env: AnyEnv, seed: int) -> None:
        super().prepare(env, seed)
        self._rng = Random(seed)
        self._target: int | None = None

    @returns_by_cutoff
    def act(self, observation: Observation, info: Info) -> str:
        leads = read_leads(observation["text"])
        if not leads or self._rng.random() < 1 / 30:
            return "quit"
        return self._follow_target(leads)

    def _follow_target(self, leads: list[Lead]) -> str:
        # A treasure is identified across turns by its worth.
        lead = next((x for x in leads if x.worth == self._target), None) or self._rng.choice(leads)
        self._target = lead.worth
        return lead.command


class TouristAgent(WandererAgent):
    """A wanderer that takes most treasures on its path, and quits only if none is left.

    Args:
        looks_first: Begin with `look`, so that a model that imitates it has timed a turn before it
            chooses a direction.
    """

    def __init__(self, looks_first: bool = False) -> None:
        self._looks_first = validate_flag("looks_first", looks_first)

    @returns_by_cutoff
    def act(self, observation: Observation, info: Info) -> str:
        if self._looks_first and not self.quest.turns:
            return "look"
        leads = read_leads(observation["text"])
        if leads and leads[0].distance == 0 and self._rng.random() < 0.9:
            return "take"
        return self._follow_target(leads) if leads else "quit"
