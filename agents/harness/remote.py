"""An agent in another thread or process, which calls the env for each turn."""

from concurrent.futures import Future
from queue import Empty, SimpleQueue
from typing import NamedTuple

from timed_envs.action import Action
from timed_envs.agents.base import Agent, ModelError, UnsupportedError, refuse_token_clock
from timed_envs.agents.interruption import returns_by_cutoff
from timed_envs.env import Info, Observation
from timed_envs.hooks import BoundHooks, iter_wrappers
from timed_envs.wrappers.base import AnyEnv, get_base_env

_END_NOTICE = "[The episode is over.]"


class ChannelClosedError(BaseException):
    """The client has disconnected. That is no agent error, so the rollout loop propagates it."""


def validate_remote_env(env: AnyEnv, counts_tokens: bool) -> None:
    """Raise `UnsupportedError` if `env` needs what a client does not report, or controls itself."""
    if not counts_tokens:
        refuse_token_clock(env, "a remote client reports none")
    if BoundHooks(list(iter_wrappers(env))).generation_limits:
        raise UnsupportedError("A wrapper limits generation, which a client controls itself")


class _Request(NamedTuple):
    action: Action | None
    reply: Future[str]


class ActionChannel:
    """A thread-safe FIFO queue of a client's actions."""

    def __init__(self) -> None:
        self._requests: SimpleQueue[_Request | BaseException] = SimpleQueue()

    def submit(self, action: Action | None) -> Future[str]:
        """Return the future text of the turn for `action`, or for None the opening text."""
        request = _Request(action, Future())
        request.reply.set_running_or_notify_cancel()  # so that a client cannot cancel a turn
        self._requests.put(request)
        return request.reply

    def close(self, error: Exception | None = None) -> None:
        """Make `receive` raise `error`, by default `ChannelClosedError`."""
        self._requests.put(error or ChannelClosedError())

    def receive(self, timeout: float | None) -> _Request:
        """Return the next request, or raise `ModelError` after `timeout` seconds."""
        try:
            request = self._requests.get(timeout=timeout)
        except Empty:
            raise ModelError(f"The agent called no tool for {timeout:g} s") from None
        if isinstance(request, BaseException):
            self._requests.put(request)  # so that later calls raise it too
            raise request
        return request


class RemoteAgent(Agent):
    """Starts the clock at the request for the opening text, and quits when `channel` closes.

    The episode fails after `idle_timeout` seconds without a request, where no cutoff interrupts.
    """

    def __init__(self, channel: ActionChannel, idle_timeout: float | None = None) -> None:
        self._channel, self._idle_timeout = channel, idle_timeout
        self._pending_reply: Future[str] | None = None

    def prepare(self, env: AnyEnv, seed: int) -> None:
        self._task = get_base_env(env)
        while (request := self._channel.receive(self._idle_timeout)).action is not None:
            request.reply.set_result("No episode is running. Call start to begin one.")
        self._pending_reply = request.reply

    @returns_by_cutoff
    def act(self, observation: Observation, info: Info) -> Action:
        action = None
        while action is None:  # a repeated start request gets the last text again
            self._send_reply(observation["text"])
            timeout = self._task.get_turn_timeout()
            try:
                request = self._channel.receive(self._idle_timeout if timeout is None else timeout)
            except ChannelClosedError:
                return Action("quit")
            except ModelError:
                if self._task.get_turn_timeout() == 0:
                    return Action("")
                raise
            action, self._pending_reply = request
        return action

    def finish(self, observation: Observation | None) -> None:
        self._send_reply(f"{observation['text']}\n{_END_NOTICE}" if observation else _END_NOTICE)

    def _send_reply(self, text: str) -> None:
        if self._pending_reply is not None:
            self._pending_reply.set_result(text)
            self._pending_reply = None
