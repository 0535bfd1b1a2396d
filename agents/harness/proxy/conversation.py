"""One conversation: its clock, the text that has been added to it, and its record."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec

from timed_envs.action import Action, EndReason
from timed_envs.agents.harness.proxy.protocols import ChatRequest
from timed_envs.agents.harness.proxy.task import AddedText, ConversationTask
from timed_envs.agents.llm.openai.completion import NewTokenCounter, read_response
from timed_envs.agents.llm.openai.response import Response
from timed_envs.agents.llm.servers import is_context_overflow
from timed_envs.records import Episode, Turn
from timed_envs.wrappers.base import AnyEnv

ENV_NAME = "proxy"
_SCORE_WITHHELD = "the harness ran its own commands"

type _TextKey = tuple[str, str, int]


@dataclass(eq=False)
class RoundTrip:
    """A request on its way to the server, and the reply so far.

    Attributes:
        fields: The request, with the added text.
        is_side: It is no turn, but a request for a summary or the like.
    """

    conversation: Conversation
    fields: dict[str, Any]
    response: Response
    is_side: bool


class Conversation:
    """Its times are seconds since its first request arrived.

    Attributes:
        last_request: The latest that was not a side request.
        pending: The round trips that have not ended.
        awaits_retry: `last_request` has failed, or its client has disconnected.
        is_cut_off: It was stopped in a reply, or made a request, at or after its cutoff.
    """

    def __init__(
        self,
        env: AnyEnv,
        seed: int,
        request: ChatRequest,
        now: float,
        sanitize: Callable[[str], str],
    ) -> None:
        task = env.unwrapped
        assert isinstance(task, ConversationTask)
        self._env, self._task, self._sanitize = env, task, sanitize
        self.seed, self.start_time, self.last_time = seed, now, now
        self.system, self.has_tools, self.last_request = request.system, request.has_tools, request
        self.model = str(request.fields.get("model") or "unknown")
        self.opening = request.get_new_text(0)
        self._opening_addition = task.add_opening(env, self.opening, seed)
        self._additions = {_list_text_keys(request)[request.input_index]: self._opening_addition}
        self.turns: list[Turn] = []
        self.pending: list[RoundTrip] = []
        self.is_open, self.awaits_retry, self.is_cut_off = True, False, False
        self._abandoned_turn: Turn | None = None
        self._error: str | None = None
        self._token_counter = NewTokenCounter()
        self._elapsed = self._reply_end = self._attempt_start = self._delay = 0.0
        self._request_count = self._retry_count = self._side_count = 0

    def get_cutoff_time(self) -> float | None:
        """Return the cutoff on the clock of `time.perf_counter`."""
        cutoff = self._task.hooks.get_cutoff()
        return None if cutoff is None else self.start_time + cutoff

    def begin_round_trip(self, request: ChatRequest, now: float, is_side: bool) -> RoundTrip | None:
        """Return what to send for a request that arrived at `now`, or None if it is too late."""
        cutoff_time, self.last_time = self.get_cutoff_time(), now
        is_late = cutoff_time is not None and now >= cutoff_time
        if is_side:
            self._side_count += 1
        elif not self.is_cut_off:
            self._add_request(request, now - self.start_time)
        if is_late or not self._task.is_running:
            self._cut_off(now)
        if self.is_cut_off:
            return None
        round_trip = RoundTrip(
            self, self._add_texts(request, is_side), request.protocol.make_response(), is_side
        )
        self._delay += round_trip.response.start_time - now
        self.pending.append(round_trip)
        return round_trip

    def finish_round_trip(self, round_trip: RoundTrip, now: float) -> None:
        """Record a reply that ended at `now`."""
        if self._end_round_trip(round_trip, now):
            self._reply_end = self._elapsed
            self.turns.append(self._build_turn(round_trip.response))
            self._retry_count = 0

    def fail_round_trip(self, round_trip: RoundTrip, now: float, error: str | None) -> None:
        """Record the server's `error`, or for None that the client disconnected."""
        if self._end_round_trip(round_trip, now):
            self.awaits_retry, self._error = True, error
            self._abandoned_turn = None if error else self._build_turn(round_trip.response)

    def cut_off_round_trip(self, round_trip: RoundTrip, now: float) -> None:
        """Record a reply that was still running at the cutoff."""
        self.fail_round_trip(round_trip, now, None)
        self._cut_off(now)

    def build_episode(self, condition: str, first_turn: int = 0) -> Episode:
        """Return the record as it would be if the conversation ended now, from `first_turn` on."""
        task, sanitize = self._task, self._sanitize
        opening = "" if first_turn else sanitize(self.opening)
        end_details = task.history[-1].end_details if task.history else []
        return Episode(
            env=ENV_NAME,
            condition=condition,
            agent=sanitize(self.model),
            clock="real",
            seed=self.seed,
            budget=task.initial_budget,
            deadline_changes=task.deadline_changes,
            cutoff=task.hooks.get_cutoff(),
            elapsed=self._elapsed,
            delay=round(self._delay, 6),
            score_at_deadline=0.0,
            score=0.0,
            max_score=0.0,
            score_withheld=_SCORE_WITHHELD,
            metrics={"side_requests": self._side_count},
            reward=0.0,
            end_reason=self._get_end_reason(),
            end_detail="; ".join(end_details) or None,
            error=self._error,
            opening=opening.join(self._opening_addition),
            task_opening=opening,
            turns=self.turns[first_turn:],
            abandoned_turn=self._abandoned_turn,
        )

    def _get_end_reason(self) -> EndReason:
        if self.is_cut_off:
            return "cutoff"
        if self._error:
            return "context_overflow" if is_context_overflow(self._error) else "llm_error"
        return "quit"

    def _cut_off(self, now: float) -> None:
        if not self.is_cut_off:
            self.is_cut_off, self._elapsed = True, now - self.start_time

    def _add_request(self, request: ChatRequest, arrival: float) -> None:
        """Take a turn of the env, unless the request repeats the last one."""
        previous, is_retry = self.last_request, self.awaits_retry
        is_repeated = request.prefix_hashes[-1] == previous.prefix_hashes[-1]
        self._retry_count += is_retry
        self._attempt_start = self._attempt_start if is_retry else arrival
        self.awaits_retry, self._error, self._abandoned_turn = False, None, None
        self.last_request, self._request_count = request, self._request_count + 1
        self.has_tools |= request.has_tools
        # With a history that the server keeps, equal requests in a row are different turns.
        if is_repeated and (is_retry or self._request_count == 1 or not request.stored_history_id):
            return
        known_count = len(previous.items) * (previous.prefix_hashes[-1] in request.prefix_hashes)
        text, turn = request.get_new_text(known_count), self.turns[-1] if self.turns else None
        action = Action(turn.action if turn else "")
        addition = self._task.add_turn(self._env, action, text, self._reply_end, arrival)
        self._additions[_list_text_keys(request)[request.input_index]] = addition
        if turn and turn.task_text is None:
            turn.task_text = self._sanitize(text)
            turn.text = turn.task_text.join(addition)
            turn.tool_time = round(max(arrival - turn.elapsed, 0), 6)
            turn.elapsed = max(arrival, turn.elapsed)

    def _add_texts(self, request: ChatRequest, is_side: bool) -> dict[str, Any]:
        """Return the request with each text that has ever been added to its items."""
        additions = [self._additions.get(key) for key in _list_text_keys(request)]
        if not (is_side or self._opening_addition in additions or request.stored_history_id):
            # The harness has compacted its first message away, and the budget with it.
            index = next(i for i, item in enumerate(request.items) if item.kind == "input")
            before, after = additions[index] or ("", "")
            additions[index] = AddedText(self._opening_addition.before + before, after)
        protocol, nodes = request.protocol, []
        for item, addition in zip(request.items, additions, strict=True):
            nodes += (
                protocol.add_text(item.node, *addition)
                if addition and any(addition)
                else [item.node]
            )
        return request.fields | {protocol.history_field: nodes}

    def _end_round_trip(self, round_trip: RoundTrip, now: float) -> bool:
        """Return whether `round_trip` is a turn that has not been recorded yet."""
        if round_trip not in self.pending:
            return False
        self.pending.remove(round_trip)
        self.last_time = now
        if not round_trip.is_side:
            self._elapsed = max(self._elapsed, now - self.start_time)
        return not round_trip.is_side

    def _build_turn(self, response: Response) -> Turn:
        retry_time = response.start_time - self.start_time - self._attempt_start
        completion = read_response(response, retry_time if self._retry_count else 0)
        reasoning, sanitize = completion.details.reasoning, self._sanitize
        details = msgspec.structs.replace(
            completion.details, reasoning=reasoning and sanitize(reasoning)
        )
        return Turn(
            action=sanitize("\n".join(f"{call.name} {call.arguments}" for call in response.calls)),
            outcome="new",
            elapsed=self._elapsed,
            score=0.0,
            text="",
            raw=sanitize(completion.text),
            prompt_tokens=self._token_counter.count_new_tokens(completion, self.has_tools),
            generated_tokens=completion.generated_tokens,
            retries=self._retry_count,
            **msgspec.structs.asdict(details),
        )


def _list_text_keys(request: ChatRequest) -> list[_TextKey]:
    """Return a key for each item, which survives edits to the rest of the history."""
    keys, counts, last_reply = list[_TextKey](), Counter[tuple[str, str]](), ""
    for kind, identity, *_ in request.items:
        pair = (last_reply, identity) if kind == "input" else (kind, "")
        counts[pair] += 1
        keys.append((*pair, counts[pair]))
        last_reply = identity if kind == "reply" else last_reply
    return keys
