"""An agent that follows recorded routes, as demonstrations for one fixed text game."""

import itertools
import re
from collections.abc import Iterator, Sequence
from functools import partial
from random import Random
from typing import NamedTuple

from timed_envs.agents.base import Agent, MakeAgent
from timed_envs.agents.baselines.pace import Pace
from timed_envs.agents.interruption import returns_by_cutoff
from timed_envs.env import Info, Observation
from timed_envs.records import Episode, read_episodes
from timed_envs.wrappers.base import AnyEnv

_MAX_ATTEMPTS = 12
_DIRECTION = re.compile(
    r"(go )?([nsewud]|[ns][ew]|in|out|up|down|(north|south)?(east|west)?)", re.I
)


class RouteStep(NamedTuple):
    """A command, and the text that shows that it has succeeded."""

    command: str
    expected_text: str = ""


class RouteAgent(Agent):
    """Follows one of several recorded episodes, on any seed.

    It retries a command, such as an attack that missed, until the reply is the recorded one or
    comes twice. It quits when it loses points, and before its deadline.
    """

    def __init__(self, routes: Sequence[Sequence[RouteStep]]) -> None:
        self._routes = routes

    def prepare(self, env: AnyEnv, seed: int) -> None:
        self._steps, self._pace = iter(Random(seed).choice(self._routes)), Pace(env)
        self._step, self._score = RouteStep(""), 0
        self._replies: list[str] = []

    @returns_by_cutoff
    def act(self, observation: Observation, info: Info) -> str:
        if self._pace.count_turns_left(observation) < 2 or info["score"] < self._score:
            return "quit"
        self._score, replies = info["score"], self._replies
        replies.append(_strip_status_line(info["task_text"]))
        has_failed = replies[-1:] == replies[-2:-1] or len(replies) == _MAX_ATTEMPTS
        if has_failed or self._step.expected_text in replies[-1]:
            self._step = next(self._steps, RouteStep("quit"))
            replies.clear()
        return self._step.command


def load_routes(directory: str) -> MakeAgent:
    """Return a factory of agents that follow the episodes of the run in `directory`."""
    routes = [[*_iter_steps(e)] for e in read_episodes(directory) if e.turns and not e.failed]
    if not routes:
        raise ValueError(f"{directory} has no episode to follow")
    return partial(RouteAgent, routes)


def _iter_steps(episode: Episode) -> Iterator[RouteStep]:
    pairs = zip((turn.action for turn in episode.turns), episode.task_texts[1:], strict=True)
    for command, group in itertools.groupby(pairs, key=lambda pair: pair[0]):
        texts = [_strip_status_line(text) for _, text in group]
        if _DIRECTION.fullmatch(command):
            yield from [RouteStep(command)] * len(texts)
        else:
            yield RouteStep(command, max(texts[-1].split("\n"), key=len))


def _strip_status_line(text: str) -> str:
    return text.rpartition("\n")[0]
