"""Playing a run's episodes in one process, be it the main one or a worker."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

from timed_envs.agents import Job, play_episodes
from timed_envs.agents.modifiers import MinTurnAgent, TakeoverAgent
from timed_envs.benchmarks.config import CellTable, RunConfig
from timed_envs.benchmarks.sweep.env_pool import EnvPool
from timed_envs.records import Turn

Watch = Callable[[str, Turn], None]


class EpisodeResult(NamedTuple):
    """An episode's line for the log, and what a sweep reacts to.

    Attributes:
        delay: The share of its budget that our own delay took.
        paused: The seconds for which its process was stopped.
        agent_error: The traceback, if its agent raised an exception.
    """

    line: str
    delay: float
    paused: float
    agent_error: str | None


class EpisodeRunner:
    """Loads the agents once, and then plays episodes by their index.

    `machine_concurrency` is how many episodes all of the machine's processes play at once.
    """

    def __init__(
        self, config: RunConfig, machine_concurrency: int, watch: Watch | None = None
    ) -> None:
        self._config, self._machine_concurrency, self._watch = config, machine_concurrency, watch
        self._cells, self._pool = CellTable(config), EnvPool(config)
        self._agents = {str(agent): config.load_agent(agent) for agent in config.list_agents()}

    def play(self, indices: Iterable[int], concurrency: int = 1) -> Iterator[EpisodeResult]:
        """Yield each episode as it finishes."""
        for _, episode in play_episodes(map(self._build_job, indices), concurrency):
            delay = (episode.delay or 0) / episode.budget
            agent_error = episode.error if episode.end_reason == "agent_error" else None
            yield EpisodeResult(episode.to_line(), delay, episode.paused, agent_error)

    def close(self) -> None:
        """Close the pooled envs."""
        self._pool.close()

    def _build_job(self, index: int) -> Job:
        config = self._config
        seed, env, agent, condition, budget, clock = cell = self._cells[index]
        labels = {
            "env": env.id,
            "variant": config.get_variant(env),
            "agent": str(agent),
            "condition": str(condition),
            "clock": str(clock),
        }
        watch = self._watch and partial(self._watch, f"{condition}, {budget:g} s, seed {seed}")
        make_agent = self._agents[labels["agent"]]
        if config.takeover:
            make_task = partial(self._pool.make_task, cell)
            make_agent = partial(TakeoverAgent, make_agent, make_task, config.takeover)
        if config.min_turn:
            make_agent = partial(MinTurnAgent, make_agent, config.min_turn)
        return Job(
            *(partial(self._pool.acquire, cell), make_agent, seed, budget, labels, watch),
            concurrency=self._machine_concurrency,
        )
