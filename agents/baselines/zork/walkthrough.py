"""The agent that plays Jericho's walkthrough."""

from timed_envs.agents.base import Agent, UnsupportedError
from timed_envs.agents.interruption import returns_by_cutoff
from timed_envs.env import Info, Observation
from timed_envs.wrappers.base import AnyEnv


class WalkthroughAgent(Agent):
    """Ignores the clock, and sets the one `emulator_seed` for which the walkthrough works."""

    def prepare(self, env: AnyEnv, seed: int) -> dict[str, int]:
        story = getattr(env.unwrapped, "story", None)
        if story is None or not story.walkthrough:
            raise UnsupportedError(f"There is no walkthrough for {env.unwrapped}")
        self._commands = iter(story.walkthrough)
        return {"emulator_seed": story.walkthrough_seed}

    @returns_by_cutoff
    def act(self, observation: Observation, info: Info) -> str:
        return next(self._commands, "quit")
