"""Pool of unwrapped envs, reused across episodes to avoid construction cost."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from timed_envs.benchmarks.config import Cell, RunConfig
from timed_envs.clock import parse_clock
from timed_envs.wrappers.base import AnyEnv


class EnvPool:
    """Keeps bare envs for later episodes: for each clock, no more than have been in use at once."""

    def __init__(self, config: RunConfig) -> None:
        self._config = config
        self._stacks = {str(c): config.load_stack(c) for c in config.conditions}
        self._idle: dict[str, list[tuple[object, AnyEnv]]] = {}
        self._lock = threading.Lock()

    @contextmanager
    def acquire(self, cell: Cell) -> Iterator[AnyEnv]:
        """Yield an env in new wrappers. If its episode raises, it is closed."""
        task = self._pop_idle(cell) or self.make_task(cell)
        try:
            yield self._stacks[str(cell.condition)](task)
        except BaseException:
            task.close()
            raise
        with self._lock:
            self._idle.setdefault(str(cell.clock), []).append((cell.env, task))

    def make_task(self, cell: Cell) -> AnyEnv:
        """Return a new bare env, which is not pooled."""
        return self._config.make_task(cell.env.id, clock=parse_clock(cell.clock), **cell.env.args)

    def close(self) -> None:
        """Close the envs that are not in use."""
        with self._lock:
            for idle in self._idle.values():
                while idle:
                    idle.pop()[1].close()

    def _pop_idle(self, cell: Cell) -> AnyEnv | None:
        with self._lock:
            if not (idle := self._idle.get(str(cell.clock))):
                return None
            envs = [env for env, _ in idle]
            env, task = idle.pop(envs.index(cell.env) if cell.env in envs else 0)
        if env == cell.env:
            return task
        task.close()
        return None
