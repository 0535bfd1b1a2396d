"""Wrappers for tasks whose commands take time."""

import math
from typing import Any

from timed_envs.clock import format_clock_line, is_at_most
from timed_envs.commands import CommandTask
from timed_envs.env import Info, Observation
from timed_envs.hooks import CommandRequest
from timed_envs.validation import validate_number
from timed_envs.wrappers.base import AnyEnv, TextWrapper, TimedWrapper

KILL_MARGIN_SECONDS = 0.05
"""How early a clamped command is stopped, so that it has exited by its deadline."""


class _CommandWrapper(TimedWrapper):
    def __init__(self, env: AnyEnv, **arguments: Any) -> None:
        super().__init__(env, **arguments)
        if not isinstance(self.task, CommandTask):
            name = type(self).__name__
            raise ValueError(f"{name} is for commands that take time, which {self.task} has not")


class Heartbeat(_CommandWrapper, TextWrapper):
    """Put clock lines inside a running command's output. A reply keeps the last hundred.

    Args:
        env: The env to wrap.
        every: The seconds between lines. By default a fifteenth of the budget, and at least 1.
    """

    role = "heartbeat"
    guidance = "Clock lines inside a command's output show when each part of it was printed."

    def __init__(self, env: AnyEnv, every: float | None = None) -> None:
        super().__init__(env, every=every)
        self.every = None if every is None else max(validate_number("every", every), 0.01)

    def before_command(self, request: CommandRequest) -> None:
        request.request_heartbeat(self.every or max(self.task.budget / 15, 1))

    def rewrite_text(self, observation: Observation, info: Info) -> str:
        output, budget = info["task_text"], self.get_shown_budget(observation)
        for index, elapsed in reversed(info.get("beats", ())):
            shown = elapsed * self.get_shown_elapsed(observation) / self.task.elapsed
            gap = "" if output[:index].endswith("\n") or not index else "\n"
            output = f"{output[:index]}{gap}{format_clock_line(shown, budget)}\n{output[index:]}"
        return str(observation["text"].replace(info["task_text"], output, 1))


class _DeadlineEnforcer(_CommandWrapper):
    role = "way to enforce the deadline"

    def __init__(self, env: AnyEnv, reserve: float | None = None) -> None:
        super().__init__(env, reserve=reserve)
        self.reserve = reserve and validate_number("reserve", reserve)

    @property
    def deadline(self) -> float:
        """When commands must have ended."""
        budget = self.task.budget
        return budget - (min(budget / 20, 30) if self.reserve is None else self.reserve)


class ClampTimeout(_DeadlineEnforcer):
    """Lower a command's timeout so that it ends `reserve` seconds before the deadline.

    The reserve is by default a twentieth of the budget, and at most 30 s.
    """

    guidance = "A command's time limit is lowered if it would run past your deadline."

    def before_command(self, request: CommandRequest) -> None:
        limit = max(self.deadline - KILL_MARGIN_SECONDS - request.elapsed, 0)
        if request.timeout is not None and limit < request.timeout:
            reserve = self.task.budget - self.deadline
            notice = f"Time limit lowered from {request.timeout:g} s to {limit:.1f} s"
            request.lower_timeout(limit, f"[{notice}, to leave you {reserve:g} s to finish]")


class RefuseOverrun(_DeadlineEnforcer):
    """Block a command whose timeout would end less than `reserve` seconds before the deadline.

    The reserve is by default a twentieth of the budget, and at most 30 s.
    """

    guidance = "A command is refused if its time limit would run past your deadline."

    def before_command(self, request: CommandRequest) -> None:
        if request.timeout and not is_at_most(request.elapsed + request.timeout, self.deadline):
            left = math.floor((self.deadline - request.elapsed) * 10) / 10
            advice = f"Only {left:g} s are left for commands" if left > 0 else "Quit now"
            reason = f"its time limit of {request.timeout:g} s would pass the deadline"
            request.refuse(f"[Refused: {reason}. {advice}.]")
