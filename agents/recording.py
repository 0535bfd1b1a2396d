"""Building an episode's record as it is played."""

import math
import time
from collections.abc import Collection, Iterator
from typing import Any

import msgspec

from timed_envs.action import NO_DETAILS, Action
from timed_envs.agents.lag import LagMeter
from timed_envs.clock import RealClock, count_turns_within, get_clock_name
from timed_envs.commands import CommandTask
from timed_envs.env import Info, Observation, TimedEnv
from timed_envs.records import Episode, Turn
from timed_envs.redaction import redact_text
from timed_envs.wrappers.base import AnyEnv, get_base_env
from timed_envs.wrappers.visibility import list_hidden_times

_REAL_TIME_FIELDS = "time_to_first_token", "decode_time", "retry_time", "queue_time"


class EpisodeRecorder:
    """Records one episode, from the moment that `reset` has returned."""

    def __init__(self, env: AnyEnv, observation: Observation, info: Info) -> None:
        self._task = get_base_env(env)
        self._is_real_time = isinstance(self._task.clock, RealClock)
        self._has_timed_commands = isinstance(self._task, CommandTask)
        self._lag = LagMeter() if self._is_real_time or self._has_timed_commands else None
        self._hidden_times = list_hidden_times(env)
        self._task_opening = info.get("task_text", "")
        self._opening = _get_shown_text(observation, self._task_opening)
        self._turns: list[Turn] = []
        self._abandoned_action: Action | None = None
        self._hidden_reads: set[str] = set()
        self._elapsed = self._reward = self._agent_time = self._act_start = 0.0

    def begin_act(self, observation: Observation, info: Info) -> tuple[Observation, Info]:
        """Start timing the agent, and return its arguments, which record reads of hidden times."""
        if (keys := self._hidden_times) and info.get("outcome") != "clock":
            if isinstance(observation, dict):
                observation = _WatchedDict.wrap(observation, keys, self._hidden_reads)
            info = _WatchedDict.wrap(info, keys, self._hidden_reads)
        self._act_start = time.perf_counter()
        return observation, info

    def end_act(self) -> None:
        """Stop timing the agent."""
        self._agent_time += time.perf_counter() - self._act_start

    def add_step(self, action: Action, observation: Observation, reward: float) -> list[Turn]:
        """Record a step, and return its turns: one, unless a wrapper skipped or repeated it.

        Only the text is read from `observation`. The rest is the base env's own account.
        """
        self._reward += reward
        turns = []
        for result in self._task.history[len(self._turns) :]:
            tool_time = result.elapsed - self._elapsed - result.generation_time
            self._elapsed = result.elapsed
            text = _get_shown_text(observation, result.task_text)
            turn = Turn(
                action=result.action.command,
                outcome=result.outcome,
                elapsed=result.elapsed,
                score=float(result.score),
                text=text,
                task_text=None if text == result.task_text else result.task_text,
                tool_time=round(tool_time, 6) if tool_time > 1e-7 else 0.0,
                timeout=action.timeout and float(action.timeout),
                **self._get_reply_fields(action, result.action),
            )
            self._turns.append(turn)
            turns.append(turn)
        if turns:
            turns[-1].score = float(self._task.score)  # which the last step may have settled
        return turns

    def add_abandoned_action(self, action: Action) -> None:
        """Record what the agent had generated when its turn was abandoned."""
        self._abandoned_action = action

    def _get_reply_fields(self, given: Action, charged: Action) -> dict[str, Any]:
        """Return a turn's fields for the action that the agent gave, and that the env got."""
        fields = {
            "raw": given.raw,
            "retries": int(given.retries),
            "parse_error": None if charged.command else charged.parse_error,
            "prompt_tokens": int(charged.prompt_tokens),
            "generated_tokens": int(charged.generated_tokens),
        }
        if given.details is not NO_DETAILS:
            fields |= msgspec.structs.asdict(given.details)
            for name in _REAL_TIME_FIELDS:  # without them, a virtual run's log is reproducible
                fields[name] = round(getattr(given.details, name), 6) * self._is_real_time
        return fields

    def _build_abandoned_turn(self) -> Turn | None:
        if (action := self._abandoned_action) is None:
            return None
        elapsed, score = self._task.elapsed, float(self._task.score)
        fields = self._get_reply_fields(action, action._replace(parse_error=None))
        return Turn(action="", outcome="refused", elapsed=elapsed, score=score, text="", **fields)

    def build_episode(self, agent_name: str, seed: int, error: str | None) -> Episode:
        """Return the record of the finished episode."""
        task, turns, info = self._task, self._turns, self._task.final_info
        lag, paused = self._lag.measure(len(turns)) if self._lag else (0.0, 0.0)
        own_time = self._agent_time + sum(turn.tool_time - turn.queue_time for turn in turns)
        own_time = max(own_time, 0)
        delay = max(task.elapsed - own_time, 0) + min(lag, own_time)
        for turn, result in zip(turns[:-1], task.history, strict=False):
            turn.score = float(result.score)  # a task that hides its score settles it at the end
        for turn, progress in zip(turns, task.get_progress(), strict=False):
            turn.filler, turn.work = progress.filler, round(progress.work, 6)
        if info["end_reason"] == "env_error":
            error = info["task_text"]
        terms = dict(info["reward_terms"])
        if abs(other := self._reward - math.fsum(terms.values())) > 1e-9:
            terms["other"] = terms.get("other", 0) + other  # from wrappers that name no terms
        return Episode(
            env=get_env_name(task),
            condition="custom",
            agent=agent_name,
            clock=get_clock_name(task.clock),
            seed=seed,
            budget=task.initial_budget,
            deadline_changes=task.deadline_changes,
            cutoff=task.hooks.get_cutoff(),
            elapsed=task.elapsed,
            delay=round(delay, 6) if self._is_real_time else None,
            paused=round(paused, 3),
            concurrency=task.concurrency,
            reference_pace=task.reference_pace,
            timed_commands=self._has_timed_commands,
            read_hidden_time=bool(self._hidden_reads),
            score_at_deadline=float(task.score_at_deadline),
            score=float(info["score"]),
            max_score=float(info["max_score"]),
            grade=info.get("grade"),
            attempts=info.get("attempts"),
            metrics={k: v if math.isfinite(v) else None for k, v in info["metrics"].items()},
            reward=self._reward,
            reward_terms=terms,
            end_reason=info["end_reason"],
            end_detail=info.get("end_detail"),
            agent_fault=info["agent_fault"],
            error=error and redact_text(error),
            opening=self._opening,
            task_opening=None if self._opening == self._task_opening else self._task_opening,
            turns=turns,
            abandoned_turn=self._build_abandoned_turn(),
        )


def add_oracle_score(episode: Episode, task: TimedEnv) -> None:
    """Store the best score in the turns that fit at the reference pace, or why it is withheld."""
    if task.reference_pace:
        turn_count = min(count_turns_within(task.budget, task.reference_pace), task.max_turns)
        episode.oracle_score = task.compute_best_score(turn_count)
    elif type(task).compute_best_score is not TimedEnv.compute_best_score:
        episode.oracle_withheld = "no reference pace"


def build_unstarted_episode(
    env_name: str, agent_name: str, seed: int, budget: float, error: Exception
) -> Episode:
    """Return the record of an episode whose env could not start."""
    return Episode(
        env=env_name,
        condition="custom",
        agent=agent_name,
        seed=seed,
        budget=budget,
        elapsed=0.0,
        score_at_deadline=0.0,
        score=0.0,
        max_score=0.0,
        reward=0.0,
        end_reason="env_error",
        error=redact_text(str(error)),
        opening="",
        turns=[],
    )


def get_env_name(task: TimedEnv) -> str:
    """Return the env's id, or its class's name if it is not registered."""
    return task.spec.id if task.spec else type(task).__name__


def _get_shown_text(observation: object, task_text: str) -> str:
    """Return the observation's text, or `task_text` if a wrapper has encoded or stacked it."""
    text = observation.get("text") if isinstance(observation, dict) else None
    return text if isinstance(text, str) else task_text


class _WatchedDict(dict[str, Any]):
    """A dict that records which of some keys are read."""

    _watched_keys: Collection[str] = ()
    _reads: set[str]

    @classmethod
    def wrap(cls, items: dict[str, Any], keys: Collection[str], reads: set[str]) -> _WatchedDict:
        watched = cls(items)
        watched._watched_keys, watched._reads = keys, reads
        return watched

    def __getitem__(self, key: str) -> Any:
        value = super().__getitem__(key)
        if key in self._watched_keys:
            self._reads.add(key)
        return value

    def __iter__(self) -> Iterator[str]:  # overriding it makes a copy go through `__getitem__`
        return super().__iter__()

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def items(self) -> Any:
        return dict(self).items()

    def values(self) -> Any:
        return dict(self).values()
