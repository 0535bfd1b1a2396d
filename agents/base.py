"""What the rollout loop needs of an agent."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from timed_envs.action import ActionLike
from timed_envs.agents.calls import MaybeAsync
from timed_envs.env import Info, Observation
from timed_envs.wrappers.base import AnyEnv, get_base_env


class Agent(ABC):
    """The player of one episode. Each episode gets a new one, so it may keep any state.

    Any of its methods may be `async`. All of those run on one event loop, in a thread of its own.
    """

    def prepare(self, env: AnyEnv, seed: int) -> MaybeAsync[dict[str, Any] | None]:  # noqa: B027
        """Get ready, before `reset` and off the clock. Return any options that `reset` needs."""

    @abstractmethod
    def act(self, observation: Observation, info: Info) -> MaybeAsync[ActionLike]:
        """Choose the next action. The clock is running."""

    def finish(self, observation: Observation | None) -> MaybeAsync[None]:  # noqa: B027
        """Clean up. This gets the last observation, or None if the episode was abandoned."""


MakeAgent = Callable[[], Agent]


class ModelError(Exception):
    """The model failed to reply. The episode ends as `llm_error`, and counts only if it is late."""


class ContextOverflowError(Exception):
    """The transcript outgrew the model. The episode ends as `context_overflow`, and counts."""


class UnsupportedError(ValueError):
    """The agent cannot play this env with these settings. The whole run is refused.

    Any other exception ends only its episode, as `agent_error`.
    """


def refuse_token_clock(env: AnyEnv, reason: str) -> None:
    """Raise `UnsupportedError` if the env's clock charges for tokens, which cannot be counted."""
    if getattr(get_base_env(env).clock, "charges_tokens", False):
        raise UnsupportedError(
            f"The clock charges for tokens, but {reason}. Use the real clock, or per_turn alone."
        )
