"""Tasks whose commands take real time, and so have timeouts."""

import itertools
import math
import time
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import msgspec

from timed_envs.action import Action, Reply
from timed_envs.env import Info, Observation, TimedEnv
from timed_envs.hooks import CommandResponse
from timed_envs.interface import Tool
from timed_envs.parsing import parse_shell
from timed_envs.progress import TurnProgress

DEFAULT_TIMEOUT_SECONDS = 120.0

_SHELL_FORMAT = """\
Run one command at a time. Call the shell tool if you have it. If you do not, reply in this form:
REASONING: <one short sentence>
TIMEOUT: <the most seconds that the command may run; optional>
ACTION:
```bash
<one command or script>
```"""
_NO_SCRIPT = "the reply needs ACTION: and then one closed bash code block"
_SHELL_TOOL = Tool(
    "shell",
    "Run a bash command, or the command quit.",
    {
        "type": "object",
        "properties": {
            "command": {"type": "string"},
            "timeout": {"type": "number", "description": "The most seconds that it may run."},
        },
        "required": ["command"],
    },
)


class _ShellArguments(msgspec.Struct):
    command: str
    timeout: float | None = None


class CommandTask(TimedEnv):
    """A task whose `play` must stop after `self.limit` seconds. Every clock charges what it took.

    Attributes:
        started: The episode's time when the current command began.
        limit: The seconds that it may run.
        heartbeat: If set, `play` adds to `beats` at this interval.
        beats: Indices in the reply's text, each with the seconds that the command had run by then.
        instant_commands: Commands that are answered at once, and so have no timeout.
    """

    reply_format = _SHELL_FORMAT
    max_reply_tokens = 4096
    tools: Sequence[Tool] = (_SHELL_TOOL,)
    instant_commands: ClassVar[Sequence[str]] = ()
    started = limit = 0.0
    heartbeat: float | None = None
    beats: Sequence[tuple[int, float]] = ()

    def get_default_timeout(self) -> float:
        """Return the timeout of a command that states none."""
        return min(DEFAULT_TIMEOUT_SECONDS, self.budget / 4)

    def find_filler(self) -> list[bool]:
        """Return whether each turn of the finished episode was filler."""
        return self._progress.filler_flags

    def get_progress(self) -> list[TurnProgress]:
        """Return what each turn contributed. Work is the time of commands that were not filler."""
        flags = self.find_filler()
        times = [self._command_times.get(index, 0.0) for index in range(len(flags))]
        work = itertools.accumulate(
            t * (not filler) for t, filler in zip(times, flags, strict=True)
        )
        return list(map(TurnProgress, flags, work, times, strict=True))

    def parse_reply(self, reply: str) -> Action:
        command, timeout = parse_shell(reply)
        return Action(command, timeout, parse_error=None if command else _NO_SCRIPT)

    def format_reply(self, command: str, timeout: float | None = None) -> str:
        fence = "````" if "```" in command else "```"
        timeout_line = f"TIMEOUT: {timeout:g}\n" if timeout else ""
        return f"{timeout_line}ACTION:\n{fence}bash\n{command}\n{fence}"

    def parse_tool_call(self, name: str, arguments: Mapping[str, Any]) -> Action:
        try:
            call = msgspec.convert(arguments, _ShellArguments, strict=False)
        except ValueError as error:
            return Action("", parse_error=f"the tool call's arguments are invalid: {error}")
        return Action(call.command, call.timeout if 0 < (call.timeout or 0) < math.inf else None)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, Info]:
        self._command_times: dict[int, float] = {}
        return super().reset(seed=seed, options=options)

    def get_task_info(self) -> Info:
        beats, self.beats = self.beats, ()
        return {"beats": tuple((i, self.started + t) for i, t in beats)} if beats else {}

    def _get_timeout(self, action: Action) -> float | None:
        if action.command.strip() in self.instant_commands:
            return None
        return action.timeout or self.get_default_timeout()

    def _run(
        self, command: str, action: Action, now: float, response: CommandResponse
    ) -> Reply | None:
        self.started, self.heartbeat = now, response.heartbeat_interval
        self.limit = action.timeout or self.get_default_timeout()
        if self._get_timeout(action) is not None:
            cutoff = self.hooks.get_cutoff()
            time_left = math.inf if cutoff is None else cutoff - now
            self.limit = min(self.limit, response.max_timeout, time_left)
            if self.limit <= 0:
                return None
        start = time.perf_counter()
        reply = self.play(command)
        self._command_time = self._command_times[self.turns - 1] = time.perf_counter() - start
        return reply
