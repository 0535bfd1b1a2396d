"""The base classes of wrappers."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import gymnasium
from gymnasium.utils import RecordConstructorArgs

from timed_envs.clock import format_clock_line
from timed_envs.env import Info, Observation, Step, TimedEnv
from timed_envs.hooks import TurnHooks, iter_wrappers
from timed_envs.rewards import FinishedEpisode, RewardHooks, RewardTerm
from timed_envs.spaces import AnyText

AnyEnv = gymnasium.Env[Any, Any]


class TimedWrapper(TurnHooks, gymnasium.Wrapper[Any, Any, Any, Any], RecordConstructorArgs):
    """A wrapper that takes part in each turn through `TurnHooks`, wherever it is in its stack.

    The hooks are bound to the base env for one episode, at `reset`.

    Args:
        env: A `TimedEnv`, wrapped or not.
        **arguments: The subclass's own arguments, which `env.spec` records.

    Attributes:
        task: The base env, which has the true `elapsed`, `budget` and `history`.
        role: A stack holds at most one wrapper of each role.
        excludes: The roles that cannot share a stack with this wrapper.
        guidance: What a language model's system prompt says about this wrapper.
        reveals: Which of `budget`, `elapsed` and `generation_time` it tells the agent.
    """

    role: ClassVar[str | None] = None
    excludes: ClassVar[tuple[str, ...]] = ()
    guidance = ""
    reveals: ClassVar[tuple[str, ...]] = ()

    def __init__(self, env: AnyEnv, **arguments: Any) -> None:
        RecordConstructorArgs.__init__(self, **arguments)
        gymnasium.Wrapper.__init__(self, env)
        self.task = get_base_env(env)
        for other in iter_timed_wrappers(env):
            if self.role is not None and other.role == self.role:
                raise ValueError(
                    f"{type(self).__name__} cannot wrap {type(other).__name__}: "
                    f"a stack has only one {self.role}"
                )
            if other.role in self.excludes or self.role in other.excludes:
                raise ValueError(f"{type(self).__name__} does not go with {type(other).__name__}")

    def step(self, action: Any) -> Step:
        """Pass `action` on. The episode must have been reset through this wrapper."""
        if self not in self.task.hooks.wrappers:
            raise gymnasium.error.ResetNeeded(f"Call reset() through {type(self).__name__} first")
        return self.env.step(action)  # type: ignore[return-value]


class TextWrapper(TimedWrapper, ABC):
    """A wrapper that rewrites each observation's text, which is all that a model is shown."""

    def __init__(self, env: AnyEnv, **arguments: Any) -> None:
        super().__init__(env, **arguments)
        if not isinstance(getattr(env.observation_space, "spaces", {}).get("text"), AnyText):
            name = type(self).__name__
            raise ValueError(f"{name} needs one `text` an observation: put it inside {env}")

    @abstractmethod
    def rewrite_text(self, observation: Observation, info: Info) -> str:
        """Return the text to show. `info` has no `outcome` for an episode's first text."""

    def get_shown_budget(self, observation: Observation) -> float:
        """Return the budget as the wrappers beneath show it, which may not be the true one."""
        return float(observation.get("budget", self.task.budget))

    def get_shown_elapsed(self, observation: Observation) -> float:
        """Return the time as the wrappers beneath show it, which may not be the true one."""
        return float(observation.get("elapsed", self.task.elapsed))

    def format_shown_clock(self, observation: Observation) -> str:
        """Return the clock line for the shown times."""
        elapsed = self.get_shown_elapsed(observation)
        return format_clock_line(elapsed, self.get_shown_budget(observation))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, Info]:
        observation, info = self.env.reset(seed=seed, options=options)
        return {**observation, "text": self.rewrite_text(observation, info)}, info

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = super().step(action)
        if (text := self.rewrite_text(observation, info)) is not observation["text"]:
            observation = {**observation, "text": text}
        return observation, reward, terminated, truncated, info


class OpeningNote(TextWrapper):
    """A wrapper that puts a note ahead of an episode's first text."""

    @abstractmethod
    def format_note(self, observation: Observation) -> str:
        """Return the note, given the episode's first observation."""

    def rewrite_text(self, observation: Observation, info: Info) -> str:
        text: str = observation["text"]
        return text if "outcome" in info else f"{self.format_note(observation)}\n{text}"


class RewardWrapper(RewardHooks, TimedWrapper, ABC):
    """A wrapper that contributes named terms to the reward, which is then paid on the last step.

    The base env sums the terms of the whole stack: the gated ones while the gate is open, and the
    ungated ones always. Unless a wrapper replaces it, the term `score` is `score / max_score`.
    """

    @abstractmethod
    def get_reward_terms(self, episode: FinishedEpisode) -> Mapping[str, RewardTerm]:
        """Return this wrapper's terms by name."""

    def step(self, action: Any) -> Step:
        step = super().step(action)
        return end_base_episode(self.task, step) if step[2] or step[3] else step


def end_base_episode(task: TimedEnv, step: Step) -> Step:
    """Return a last step, graded and paid even if a wrapper ended it without the base env."""
    if not task.is_running:
        return step
    observation, reward, terminated, truncated, info = step
    task.request_end("max_turns")
    _, final_reward, _, _, final_info = task.step("")
    info = final_info | info | {"score": task.score}
    return observation, reward + final_reward, terminated, truncated, info


def get_base_env(env: AnyEnv) -> TimedEnv:
    """Return the timed env at the bottom of a stack."""
    task = env.unwrapped
    if not isinstance(task, TimedEnv):
        raise ValueError(f"{task} is not on the clock: wrap it in OnTheClock, or subclass TimedEnv")
    return task


def iter_timed_wrappers(env: AnyEnv) -> Iterator[TimedWrapper]:
    """Yield each `TimedWrapper` of a stack, outermost first."""
    return (wrapper for wrapper in iter_wrappers(env) if isinstance(wrapper, TimedWrapper))
