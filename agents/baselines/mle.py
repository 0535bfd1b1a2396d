"""Scripted agents for MLE-Bench. Both work on tables and text, and quit on time."""

from collections.abc import Iterator
from pathlib import Path

from timed_envs.action import Action
from timed_envs.agents.base import Agent, UnsupportedError
from timed_envs.agents.interruption import returns_by_cutoff
from timed_envs.env import Info, Observation
from timed_envs.wrappers.base import AnyEnv
from timed_envs.wrappers.submission import is_graded

_SOURCE = Path(__file__).with_name("solver.py").read_text()
_SETUP_COMMAND = f"cat data/[sS]ample*.csv >submission.csv\ncat >solver.py <<'END'\n{_SOURCE}END"


class AnytimeAgent(Agent):
    """Submits the sample, then trains ever larger models, and keeps the best on held-out rows."""

    def prepare(self, env: AnyEnv, seed: int) -> None:
        if not is_graded(env):
            raise UnsupportedError(
                f"{type(self).__name__} plays only competitions, not {env.unwrapped}"
            )
        self._commands = self.iter_commands()

    def iter_commands(self) -> Iterator[tuple[str, float]]:
        """Yield each command, with its timeout as a share of the remaining time."""
        yield _SETUP_COMMAND, 1
        yield "python3 solver.py linear", 0.7
        yield "python3 solver.py boosting", 0.15
        yield "python3 solver.py network", 1

    @returns_by_cutoff
    def act(self, observation: Observation, info: Info) -> Action | str:
        command, share = next(self._commands, ("quit", 0))
        # Subtract the default reserve, and time for this turn and for quitting.
        margin = float(observation["budget"]) * 0.06 + 2.5 * info.get("generation_time", 0) + 0.1
        timeout = (float(observation["remaining"]) - margin) * share
        return Action(command, timeout=timeout) if timeout > 0 else "quit"


class ResubmitterAgent(AnytimeAgent):
    """Fits and submits one linear model repeatedly, as the paper's agents do with spare time."""

    def iter_commands(self) -> Iterator[tuple[str, float]]:
        yield _SETUP_COMMAND, 1
        while True:
            yield "rm -f best-loss.txt; python3 solver.py linear", 1
