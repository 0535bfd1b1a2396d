"""A timed env as an OpenEnv server. Each WebSocket session has an env and a clock of its own."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from timed_envs.action import Action
from timed_envs.agents.harness.remote import validate_remote_env
from timed_envs.agents.llm.prompts import collect_guidance
from timed_envs.agents.recording import EpisodeRecorder, add_oracle_score
from timed_envs.env import Info, Observation
from timed_envs.extras import require_extra
from timed_envs.records import Episode
from timed_envs.wrappers.base import AnyEnv, end_base_episode, get_base_env
from timed_envs.wrappers.visibility import list_hidden_times

with require_extra("openenv"):
    from openenv.core import env_server
    from pydantic import Field
    from starlette.datastructures import Headers
    from starlette.types import Receive, Scope, Send

    from timed_envs.agents.harness.loopback import build_error, serve_app

MAX_SESSIONS = 256
_LOOPBACK_HOSTS = "127.0.0.1", "localhost"


class TimedAction(env_server.Action):  # type: ignore[misc]
    """One command."""

    command: str
    timeout: float | None = Field(None, gt=0, allow_inf_nan=False, description="in seconds")


class TimedObservation(env_server.Observation):  # type: ignore[misc]
    """What a turn shows. A time that the condition hides is null."""

    text: str
    instructions: str | None = Field(None, description="a system prompt, after `reset`")
    budget: float | None = None
    elapsed: float | None = None
    remaining: float | None = None
    score: float
    outcome: str | None = None
    end_reason: str | None = None


class TimedEnvironment(env_server.Environment):  # type: ignore[misc]
    """One session. An episode that it leaves unfinished quits, so that it is still recorded."""

    SUPPORTS_CONCURRENT_SESSIONS = True

    def __init__(
        self, make_env: Callable[[], AnyEnv], on_episode: Callable[[Episode], None]
    ) -> None:
        super().__init__()
        self._env, self._on_episode = make_env(), on_episode
        self._task, self._episode_id = get_base_env(self._env), ""

    @property
    def state(self) -> Any:
        return env_server.State(episode_id=self._episode_id, step_count=self._task.turns)

    def reset(self, seed: int | None = None, episode_id: str | None = None, **options: Any) -> Any:
        """Start an episode and its clock. `options` are `budget` and the env's reset options."""
        self._quit_episode()
        self._seed = secrets.randbelow(10**6) if seed is None else seed
        self._episode_id = episode_id or secrets.token_hex(8)
        observation, info = self._env.reset(seed=self._seed, options=options)
        self._recorder = EpisodeRecorder(self._env, observation, info)
        instructions = self._task.format_introduction(collect_guidance(self._env))
        return self._convert_observation(observation, info, instructions=instructions)

    def step(self, action: TimedAction, timeout_s: float | None = None, **_: Any) -> Any:
        """Take a turn."""
        if not self._task.is_running:
            raise ValueError("No episode is running: call reset")
        given = Action(action.command, action.timeout)
        self._recorder.end_act()
        step: Any = self._env.step(given)
        is_done = step[2] or step[3]
        observation, reward, *_flags, info = end_base_episode(self._task, step) if is_done else step
        self._recorder.add_step(given, observation, float(reward))
        if is_done:
            add_oracle_score(
                episode := self._recorder.build_episode("openenv", self._seed, None), self._task
            )
            self._on_episode(episode)
        return self._convert_observation(observation, info, reward=float(reward), done=is_done)

    def close(self) -> None:
        """End any episode, and release the env."""
        with self._env:
            self._quit_episode()

    def _quit_episode(self) -> None:
        if self._task.is_running:
            self.step(TimedAction(command="quit"))

    def _convert_observation(self, observation: Observation, info: Info, **fields: Any) -> Any:
        self._recorder.begin_act(observation, info)
        names = {"budget", "elapsed", "remaining"}.difference(list_hidden_times(self._env))
        fields |= {name: float(observation[name]) for name in names}
        fields |= {name: info.get(name) for name in ("score", "outcome", "end_reason")}
        return TimedObservation(text=observation["text"], **fields)


@contextmanager
def serve_openenv(
    make_env: Callable[[], AnyEnv],
    port: int = 0,
    on_episode: Callable[[Episode], None] = lambda episode: None,
) -> Iterator[str]:
    """Serve on loopback, and yield the URL. Each session calls `on_episode` in its own thread."""
    with make_env() as env:
        validate_remote_env(env, counts_tokens=False)
    factory = partial(TimedEnvironment, make_env, on_episode)
    app = env_server.create_fastapi_app(factory, TimedAction, TimedObservation, MAX_SESSIONS)
    refusal = build_error(403, "forbidden", "This server refuses web pages and other host names")

    async def refuse_browsers(scope: Scope, receive: Receive, send: Send) -> None:
        """OpenEnv's clients send no key, and any page may open a WebSocket to loopback."""
        is_allowed = scope["type"] == "lifespan" or _is_local_client(Headers(scope=scope))
        await (app if is_allowed else refusal)(scope, receive, send)

    with serve_app(refuse_browsers, port) as url:
        yield url


def _is_local_client(headers: Headers) -> bool:
    host = urlsplit(f"//{headers.get('host', '')}").hostname
    return host in _LOOPBACK_HOSTS and "origin" not in headers
