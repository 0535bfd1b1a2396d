"""The conversations of one proxy run, from their first request to their line in the log."""

import asyncio
import time
from collections.abc import Callable
from functools import partial

from timed_envs.agents.harness.proxy.config import ProxyConfig
from timed_envs.agents.harness.proxy.conversation import Conversation, RoundTrip
from timed_envs.agents.harness.proxy.index import ConversationIndex
from timed_envs.agents.harness.proxy.log import ConversationLog
from timed_envs.agents.harness.proxy.protocols import ChatRequest

_MAX_CLOSED_COUNT = 1000


class ConversationTracker:
    """Opens and closes conversations. Its methods are called on the server's event loop.

    A closed conversation that makes another request is reopened, so no pause restarts its clock.
    """

    def __init__(
        self, config: ProxyConfig, log: ConversationLog, sanitize: Callable[[str], str]
    ) -> None:
        self._config, self._log, self._sanitize = config, log, sanitize
        self._condition, self._make_env = str(config.condition), config.load_stack()
        self._index = ConversationIndex(config.idle_timeout)
        self._timers: dict[Conversation, asyncio.TimerHandle | None] = {}  # of each open one
        self._closed: dict[Conversation, None] = {}  # an ordered set

    def begin_round_trip(self, request: ChatRequest, now: float) -> RoundTrip | None:
        """Return what to send for `request`, or None if its conversation is past its cutoff."""
        conversation = self._index.find_conversation(request, now)
        is_title = False
        if conversation is None:
            seed = self._log.allocate_seed()
            conversation = Conversation(self._make_env(), seed, request, now, self._sanitize)
            is_title = self._index.is_title_request(conversation)
        elif conversation.is_cut_off:
            return None
        elif not conversation.is_open:
            del self._closed[conversation]
            self._log.reopen_episode(conversation.build_episode(self._condition))
            conversation.is_open = True
        if timer := self._timers.get(conversation):
            timer.cancel()
        self._timers[conversation] = None
        try:
            is_side = conversation.has_tools and not request.has_tools
            round_trip = conversation.begin_round_trip(request, now, is_side)
        finally:
            self._index.add_request(conversation)
            self._schedule_closing(conversation)
        if round_trip and is_title:  # if it goes on after all, its next request has every line
            round_trip.fields = request.fields
        return round_trip

    def finish_round_trip(self, round_trip: RoundTrip) -> None:
        """Record a complete reply. Call this before the client can have read its end."""
        conversation = round_trip.conversation
        conversation.finish_round_trip(round_trip, time.perf_counter())
        self._index.add_reply(round_trip)
        self._save_progress(conversation)

    def fail_round_trip(self, round_trip: RoundTrip, error: str | None) -> None:
        """Record the server's `error`, or for None that the client disconnected."""
        round_trip.conversation.fail_round_trip(round_trip, time.perf_counter(), error)
        self._save_progress(round_trip.conversation)

    def cut_off_round_trip(self, round_trip: RoundTrip) -> None:
        """Record a reply that was still running at the cutoff."""
        round_trip.conversation.cut_off_round_trip(round_trip, time.perf_counter())
        self._save_progress(round_trip.conversation)

    def close_all(self) -> None:
        """Close every open conversation."""
        for conversation in list(self._timers):
            self._close_conversation(conversation)

    def _save_progress(self, conversation: Conversation) -> None:
        first_turn = max(len(conversation.turns) - 2, 0)  # a request completes the turn before it
        self._log.append_progress(
            conversation.build_episode(self._condition, first_turn), first_turn
        )
        self._schedule_closing(conversation)

    def _schedule_closing(self, conversation: Conversation) -> None:
        if conversation.pending:
            return
        if conversation.is_cut_off:
            self._close_conversation(conversation)
            return
        end_times = (
            conversation.last_time + self._config.idle_timeout,
            conversation.get_cutoff_time(),
        )
        delay = min(filter(None, end_times)) - time.perf_counter()
        close = partial(self._close_conversation, conversation)
        self._timers[conversation] = asyncio.get_running_loop().call_later(delay, close)

    def _close_conversation(self, conversation: Conversation) -> None:
        if timer := self._timers.pop(conversation):
            timer.cancel()
        conversation.is_open = False
        if self._index.is_title_request(conversation):
            self._log.discard_episode(conversation.seed)
        else:
            self._log.append_episode(conversation.build_episode(self._condition))
        self._closed[conversation] = None
        if len(self._closed) > _MAX_CLOSED_COUNT:
            del self._closed[oldest := next(iter(self._closed))]
            self._index.remove(oldest)
