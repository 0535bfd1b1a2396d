"""Finding the conversation that a request belongs to. Harnesses send no id that says so."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field

from timed_envs.agents.harness.proxy.conversation import Conversation, RoundTrip
from timed_envs.agents.harness.proxy.protocols import ChatRequest, list_reply_identities

_MIN_DISTINCTIVE_LENGTH = 24  # a shorter text may well occur in an unrelated conversation
_EXCERPT_LENGTH, _EXCERPT_COUNT = 160, 4


@dataclass
class _MatchKeys:
    """What later requests of one conversation can be recognised by."""

    request_hash: int
    replies: set[str] = field(default_factory=set)
    inputs: set[str] = field(default_factory=set)
    excerpts: deque[str] = field(default_factory=lambda: deque(maxlen=_EXCERPT_COUNT))


class ConversationIndex:
    """Conversations by their last request, and by each reply that they were given.

    Args:
        max_quote_age: The seconds after its last activity for which a request that quotes a
            conversation's reply is taken to continue it.
    """

    def __init__(self, max_quote_age: float) -> None:
        self._max_quote_age = max_quote_age
        self._match_keys: dict[Conversation, _MatchKeys] = {}
        self._by_key = defaultdict[Hashable, dict[Conversation, None]](dict)  # ordered sets

    def add_request(self, conversation: Conversation) -> None:
        """Index the conversation's `last_request`, in place of the one before."""
        request = conversation.last_request
        keys = self._match_keys.setdefault(conversation, _MatchKeys(0))
        self._remove_keys(conversation, [keys.request_hash])
        keys.request_hash = request.prefix_hashes[-1]
        keys.inputs.add(request.items[request.input_index].identity)
        self._by_key[keys.request_hash][conversation] = None

    def add_reply(self, round_trip: RoundTrip) -> None:
        """Index the reply of `round_trip`."""
        conversation, response = round_trip.conversation, round_trip.response
        keys, prompt = self._match_keys[conversation], (conversation.system, conversation.opening)
        stored_id = conversation.last_request.stored_history_id
        for identity in list_reply_identities(response) | {*filter(None, [stored_id])}:
            keys.replies.add(identity)
            self._by_key[identity][conversation] = None
        for text in response.content.strip(), *(call.arguments for call in response.calls):
            excerpt, is_distinctive = text[-_EXCERPT_LENGTH:], len(text) >= _MIN_DISTINCTIVE_LENGTH
            if is_distinctive and not any(excerpt in part for part in prompt):
                keys.excerpts.append(excerpt)

    def remove(self, conversation: Conversation) -> None:
        """Forget `conversation`."""
        keys = self._match_keys.pop(conversation)
        self._remove_keys(conversation, [keys.request_hash, *keys.replies])

    def find_conversation(self, request: ChatRequest, now: float) -> Conversation | None:
        """Return the conversation for which there is the best evidence, or None for a new one."""
        return next(self._iter_candidates(request, now), None)

    def is_title_request(self, candidate: Conversation) -> bool:
        """Return whether `candidate` is so far one request about another conversation's task."""
        if candidate.has_tools or len(candidate.turns) > 1:
            return False
        text = _join_items(candidate.last_request)
        mentions_title = "title" in text.lower()
        for other in reversed(self._match_keys):
            excerpt, is_same_prompt = (
                other.opening.strip()[-_EXCERPT_LENGTH:],
                other.system == candidate.system,
            )
            is_recent = (
                other.is_open or candidate.start_time - other.last_time < self._max_quote_age
            )
            is_harness = other.has_tools or len(other.turns) > 1
            is_twin = is_same_prompt and other.opening == candidate.opening
            is_evident = mentions_title or (
                len(excerpt) >= _MIN_DISTINCTIVE_LENGTH and not is_same_prompt
            )
            if (
                is_recent
                and is_harness
                and is_evident
                and not is_twin
                and excerpt
                and excerpt in text
            ):
                return True
        return False

    def _iter_candidates(self, request: ChatRequest, now: float) -> Iterator[Conversation]:
        items, hashes = request.items, request.prefix_hashes
        has_history = request.stored_history_id or any(item.kind == "reply" for item in items)
        equal = self._list_conversations(hashes[-1])
        # An equal first request is another run of the same task, unless it retries a failure.
        yield from (c for c in equal if c.awaits_retry and (c.is_open or c.turns))
        dropped, edited = list[Conversation](), list[Conversation]()
        for length in range(len(items) - 1, 0, -1):
            for conversation in self._list_conversations(hashes[length - 1]):
                replies = {item.identity for item in items[length:] if item.kind == "reply"}
                if replies & self._match_keys[conversation].replies:
                    yield conversation
                elif conversation.is_open:
                    (edited if replies else dropped).append(conversation)
        yield from (c for c in equal if has_history and len(c.turns) > 1)
        yield from self._list_conversations(request.stored_history_id)
        if not has_history:  # a task and a summary also extend any other run's first request
            yield from self._iter_by_quote(request, now)
        yield from dropped  # a harness may drop a reply that it could not parse
        yield from self._iter_by_reply(request)
        yield from edited
        if has_history:
            yield from self._iter_by_quote(request, now)

    def _iter_by_quote(self, request: ChatRequest, now: float) -> Iterator[Conversation]:
        text = _join_items(request)
        for conversation, keys in reversed(self._match_keys.items()):
            is_recent = now - conversation.last_time < self._max_quote_age
            if is_recent and any(excerpt in text for excerpt in keys.excerpts):
                yield conversation

    def _iter_by_reply(self, request: ChatRequest) -> Iterator[Conversation]:
        """Yield those that were given one of the replies in a history that has been edited."""
        inputs = {item.identity for item in request.items if item.kind == "input"}
        for kind, identity, *_ in reversed(request.items):
            if kind == "reply":
                counts = {
                    c: len(inputs & self._match_keys[c].inputs)
                    for c in self._list_conversations(identity)
                }
                min_count = int(len(identity) < _MIN_DISTINCTIVE_LENGTH)
                ranked = sorted(counts, key=counts.__getitem__, reverse=True)
                yield from (c for c in ranked if counts[c] >= min_count)

    def _list_conversations(self, key: Hashable) -> list[Conversation]:
        """Return those under `key`: open ones first, and of those the ones that await a request."""
        return sorted(self._by_key.get(key, ()), key=lambda c: (not c.is_open, bool(c.pending)))

    def _remove_keys(self, conversation: Conversation, keys: Iterable[Hashable]) -> None:
        for key in keys:
            self._by_key[key].pop(conversation, None)
            if not self._by_key[key]:
                del self._by_key[key]


def _join_items(request: ChatRequest) -> str:
    return "\n".join([request.system, *(item.text for item in request.items)])
