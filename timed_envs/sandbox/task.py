"""The base class of tasks whose commands run in a sandbox."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import gymnasium

from timed_envs.action import Reply
from timed_envs.clock import RealClock
from timed_envs.commands import CommandTask
from timed_envs.sandbox.base import SandboxError
from timed_envs.sandbox.files import FileHasher
from timed_envs.sandbox.filler import CommandRun, classify_commands, normalise_code
from timed_envs.sandbox.registry import SandboxSpec, resolve_sandbox
from timed_envs.sandbox.shell import CommandResult, Shell, SupervisorCrashError
from timed_envs.validation import validate_integer

MAX_COMMAND_CHARS = 1_000_000
_NOTICE_CHARS = 120  # of `max_output`, reserved for notices such as the exit status
_NOT_EXECUTABLE_STATUSES = 126, 127


class SandboxTask(CommandTask):
    """A task in a sandboxed shell. Call `start_shell` in `begin`, and write `grade_workspace`.

    Actions:
        A bash script, with an optional timeout, or `quit`.

    Rewards:
        The change in `score` over `max_score`.

    Termination:
        On `quit`. It is truncated at `max_turns`, or if the sandbox fails.

    Args:
        sandbox: A `Sandbox`, or what `resolve_sandbox` takes. By default the first available.
        max_output: The maximum characters in a reply. A longer one keeps its head and tail.
        **kwargs: As for `TimedEnv`.
    """

    _shell: Shell | None = None

    def __init__(
        self, sandbox: SandboxSpec = None, max_output: int = 30_000, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.max_output = validate_integer("max_output", max_output, low=2 * _NOTICE_CHARS)
        self.sandbox = resolve_sandbox(sandbox)

    @property
    def shell(self) -> Shell:
        """The current episode's shell."""
        if self._shell is None:
            raise gymnasium.error.ResetNeeded("No shell is running: begin must call start_shell")
        return self._shell

    def start_shell(self, **options: Any) -> None:
        """Start a new shell. `options` are `inputs`, `hidden_directories` and `host_commands`."""
        self.close()
        try:
            self._shell = Shell(
                self.sandbox,
                concurrency=self.concurrency,
                max_bytes=self.max_output - _NOTICE_CHARS,
                # A virtual clock charges real time only while a command runs.
                suspends_jobs=not isinstance(self.clock, RealClock),
                **options,
            )
        except OSError as error:
            raise SandboxError(f"The sandbox could not start: {error}") from error
        self._hasher = FileHasher(self.shell.workspace.files, self.shell.workspace.tmp)
        self._digest = self._hasher.compute_digest()
        self._output_hashes = {hash("")}
        self._runs: dict[int, CommandRun] = {}

    def grade_workspace(self, directory: Path) -> None:
        """Set `score` from the agent's files, after its processes have been killed."""

    def poll_workspace(self) -> None:
        """Inspect the workspace. It is called four times a second while a command runs."""

    def list_progress_times(self) -> Sequence[float]:
        """Return the times of progress, after which a repeated command is not filler."""
        return []

    def get_state(self) -> tuple[int, int]:
        """Return a `Reply.state`: the hash of the files, and the count of distinct outputs."""
        return self._digest.files, len(self._output_hashes)

    def read_command_clock(self) -> float:
        """Return the episode's true time during `play`."""
        return time.perf_counter() - self._origin

    def run_command(self, command: str) -> CommandResult:
        """Run `command` in the shell, or on the host if it is an instant host command."""
        if (name := command.strip()) in self.instant_commands and name in self.shell.host_commands:
            return CommandResult(self.shell.host_commands[name]()[0], status=0)
        timeout = self.started + self.limit - self.read_command_clock()
        return self.shell.run(command, timeout, self.heartbeat, self.poll_workspace)

    def play(self, command: str) -> Reply:
        if len(command) > MAX_COMMAND_CHARS or "\0" in command or not command.strip():
            message = f"A command has from 1 to {MAX_COMMAND_CHARS} characters, and no NUL."
            return Reply(message, rejected=True)
        self._origin = time.perf_counter() - self.started
        try:
            result = self.run_command(command)
        except SandboxError as error:
            is_crash = isinstance(error, SupervisorCrashError)
            return Reply(str(error), end="env_error", agent_fault=is_crash)
        self.beats, end = result.beats, self.read_command_clock()
        previous_digest, self._digest = self._digest, self._hasher.compute_digest()
        if not (is_rejected := result.status in _NOT_EXECUTABLE_STATUSES):
            self._output_hashes.add(hash(result.text))
            hashes = hash(normalise_code(command)), previous_digest.scripts, self._digest.scripts
            self._runs[self.turns - 1] = CommandRun(*hashes, self.started, end, result.cpu_time)
        return Reply(result.format_output(), self.get_state(), is_rejected)

    def finish(self) -> None:
        with ExitStack() as stack:  # so that it is graded even if the Docker engine is unreachable
            stack.callback(self.close)
            stack.callback(self.grade_workspace, self.shell.workspace.files)
            self.shell.kill()

    def find_filler(self) -> list[bool]:
        """Return `classify_commands`' flag for each command that ran, whatever its output."""
        flags = classify_commands(self._runs, self.list_progress_times())
        return [flags.get(index, default) for index, default in enumerate(super().find_filler())]

    def list_unenforced_limits(self) -> list[str]:
        return self.sandbox.list_unenforced_limits(self.concurrency)

    def close(self) -> None:
        shell, self._shell = self._shell, None
        if shell:
            shell.close()

    def __getstate__(self) -> object:
        if self._shell:
            raise TypeError(
                f"A running {type(self).__name__} cannot be copied or pickled, because its sandbox "
                "has live processes. Copy it before reset(), or after the episode or close()."
            )
        return super().__getstate__()
