"""The rollout loop: episodes that run side by side, each on its own clock."""

import math
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Any

import msgspec

from timed_envs.action import Action, EndReason, EnvError, convert_action
from timed_envs.agents.base import (
    Agent,
    ContextOverflowError,
    MakeAgent,
    ModelError,
    UnsupportedError,
)
from timed_envs.agents.interruption import InterruptibleAgent
from timed_envs.agents.recording import (
    EpisodeRecorder,
    add_oracle_score,
    build_unstarted_episode,
    get_env_name,
)
from timed_envs.env import Info, Observation
from timed_envs.records import Episode, Turn
from timed_envs.redaction import redact_text
from timed_envs.validation import validate_integer
from timed_envs.wrappers.base import AnyEnv, end_base_episode, get_base_env

Watch = Callable[[Turn], None]


def play_episode(
    env: AnyEnv,
    agent: Agent,
    seed: int,
    budget: float | None = None,
    watch: Watch | None = None,
    *,
    agent_seed: int | None = None,
    oracle: bool = True,
    options: Mapping[str, Any] | None = None,
) -> Episode:
    """Play one episode and return its record.

    An exception from the agent ends the episode as `agent_error`, with its traceback. A turn that
    is still running at a real-time cutoff is abandoned, unless the env's `interrupt_at_cutoff` is
    false.

    Args:
        env: A timed env, wrapped or not.
        agent: A new agent.
        seed: The episode's seed.
        budget: In place of the env's own.
        watch: Sees each turn, on the episode's time.
        agent_seed: The agent's own seed, if several agents should differ on one task.
        oracle: Record the oracle's score, where the task has one.
        options: The env's reset options.
    """
    task, name = get_base_env(env), type(agent).__name__
    agent = InterruptibleAgent(agent)
    active_agent: InterruptibleAgent | _FailedAgent = agent
    options = dict(options or {})
    last = finish_error = None
    try:
        try:
            prepared = agent.prepare(env, seed if agent_seed is None else agent_seed)
            options.update(prepared or {})
        except Exception as error:
            active_agent = _FailedAgent(error)
        if budget is not None:
            options["budget"] = budget
        try:
            observation, info = env.reset(seed=seed, options=options)
        except EnvError as error:
            return build_unstarted_episode(get_env_name(task), name, seed, task.budget, error)
        recorder = EpisodeRecorder(env, observation, info)
        last, message = _play_turns(env, active_agent, recorder, observation, info, watch)
        episode = recorder.build_episode(name, seed, message)
    finally:
        try:
            agent.finish(last)
        except Exception:
            finish_error = redact_text(traceback.format_exc())
    if finish_error and not episode.error:
        episode.end_reason, episode.error = "agent_error", finish_error
        episode.reward_terms = {k: min(v, 0.0) for k, v in episode.reward_terms.items()}
        episode.reward = math.fsum(episode.reward_terms.values())
    if oracle:
        add_oracle_score(episode, task)
    return episode


def _play_turns(
    env: AnyEnv,
    agent: InterruptibleAgent | _FailedAgent,
    recorder: EpisodeRecorder,
    observation: Observation,
    info: Info,
    watch: Watch | None,
) -> tuple[Observation, str | None]:
    """Play to the end. Return the last observation, and the agent's error if any."""
    task, message = get_base_env(env), None
    terminated = truncated = False
    while not (terminated or truncated):
        try:
            given = agent.act(*recorder.begin_act(observation, info))
            action = convert_action(given, task.takes_values)
        except UnsupportedError:
            raise
        except Exception as error:
            end_reason, message = _describe_failure(error)
            task.request_end(end_reason)
            given, action = "", Action("")
        recorder.end_act()
        if message is None and task.get_turn_timeout() == 0:
            task.request_end("cutoff")
            recorder.add_abandoned_action(action)
            given, action = "", Action("")
        step: Any = env.step(given)
        if step[2] or step[3]:
            step = end_base_episode(task, step)
        observation, reward, terminated, truncated, info = step
        for turn in recorder.add_step(action, observation, float(reward)):
            if watch is not None:
                watch(turn)
    return observation, message


def _describe_failure(error: Exception) -> tuple[EndReason, str]:
    """Return the end reason and the message for an exception that the agent raised."""
    if isinstance(error, ContextOverflowError):
        return "context_overflow", str(error)
    if isinstance(error, ModelError):
        return "llm_error", str(error)
    return "agent_error", "".join(traceback.format_exception(error))


class _FailedAgent(Agent):
    """Raises, on its first turn, the exception with which an agent failed to start."""

    def __init__(self, error: Exception) -> None:
        if isinstance(error, UnsupportedError):
            raise error
        self._error = error

    def act(self, observation: Observation, info: Info) -> Action:
        raise self._error


@dataclass(frozen=True)
class Job:
    """Arguments of one episode. `make_env` and `make_agent` are called when it starts.

    `labels` replace the record's `env`, `variant`, `agent`, `condition` and `clock`. `concurrency`
    is how many episodes share the machine, where other processes play too. The other fields are as
    for `play_episode`.
    """

    make_env: Callable[[], AnyEnv | AbstractContextManager[AnyEnv]]
    make_agent: MakeAgent
    seed: int
    budget: float | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    watch: Watch | None = None
    agent_seed: int | None = None
    oracle: bool = True
    concurrency: int = 1
    options: Mapping[str, Any] | None = None

    def play(self, stop: threading.Event, concurrency: int = 1) -> Episode:
        """Play the episode, or abandon it at the first turn after `stop` is set."""

        def watch(turn: Turn) -> None:
            if stop.is_set():
                raise CancelledError
            if self.watch is not None:
                self.watch(turn)

        concurrency = max(concurrency, self.concurrency)
        try:
            with self.make_env() as env:
                get_base_env(env).concurrency = concurrency
                episode = play_episode(
                    *(env, self._make_agent(), self.seed, self.budget, watch),
                    agent_seed=self.agent_seed,
                    oracle=self.oracle,
                    options=self.options,
                )
        except EnvError as error:
            if self.budget is None:
                raise
            episode = build_unstarted_episode("", "", self.seed, self.budget, error)
        return msgspec.structs.replace(episode, concurrency=concurrency, **self.labels)

    def _make_agent(self) -> Agent:
        try:
            return self.make_agent()
        except Exception as error:
            return _FailedAgent(error)


def play_episodes(jobs: Iterable[Job], concurrency: int = 1) -> Iterator[tuple[Job, Episode]]:
    """Play up to `concurrency` jobs at once, and yield each with its episode as it finishes.

    Each episode has a thread and a clock of its own, so it is charged neither for waiting to start
    nor for another's task. It is charged for waiting on a model that it shares.
    """
    validate_integer("concurrency", concurrency, low=1)
    stop = threading.Event()
    if concurrency == 1:
        yield from ((job, job.play(stop)) for job in jobs)
        return
    finished: SimpleQueue[tuple[Job, Episode] | BaseException] = SimpleQueue()

    def play(job: Job) -> None:
        try:
            finished.put((job, job.play(stop, concurrency)))
        except BaseException as error:
            finished.put(error)

    def get_next_result() -> tuple[Job, Episode]:
        result = finished.get()
        if isinstance(result, BaseException):
            raise result
        return result

    running_count = 0
    try:
        for job in jobs:
            # Daemons, not an executor: Ctrl-C must not wait for a server that does not answer.
            threading.Thread(target=play, args=(job,), daemon=True).start()
            running_count += 1
            if running_count == concurrency:
                running_count -= 1
                yield get_next_result()
        for _ in range(running_count):
            yield get_next_result()
    finally:
        stop.set()
