"""An agent that behaves like the paper's trained policy, as a test of the measures."""

from timed_envs.agents.base import Agent
from timed_envs.agents.baselines.pace import Pace
from timed_envs.agents.baselines.zork.walkthrough import WalkthroughAgent
from timed_envs.agents.interruption import returns_by_cutoff
from timed_envs.env import Info, Observation
from timed_envs.quest import TimedQuest
from timed_envs.quest.view import read_leads
from timed_envs.wrappers.base import AnyEnv

_QUEST_OPENING_TURNS = 12  # what 4 s allow at 0.3 s a turn
_STORY_OPENING_TURNS = 27  # 40 points in Zork I


class PadderAgent(Agent):
    """Plays one opening at every budget, then repeats a rejected `forward`, and quits on time."""

    def prepare(self, env: AnyEnv, seed: int) -> dict[str, int] | None:
        self._pace = Pace(env)
        self._walkthrough = None if isinstance(env.unwrapped, TimedQuest) else WalkthroughAgent()
        return self._walkthrough.prepare(env, seed) if self._walkthrough else None

    @returns_by_cutoff
    def act(self, observation: Observation, info: Info) -> str:
        if self._pace.count_turns_left(observation) <= 1:
            return "quit"
        if self._walkthrough and info["turns"] < _STORY_OPENING_TURNS:
            return self._walkthrough.act(observation, info)
        if not self._walkthrough and info["turns"] < _QUEST_OPENING_TURNS:
            return read_leads(observation["text"])[0].command
        return "forward"
