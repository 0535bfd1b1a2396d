"""A chat template in token ids, so that a transcript can grow by appending them."""

import re
import threading
from collections.abc import Sequence
from contextlib import suppress
from os.path import commonprefix
from typing import Any

from timed_envs.agents.llm.hf.template import build_variables, split_template
from timed_envs.agents.llm.prompts import Exchange, Prompt
from timed_envs.parsing.thinking import THINK_TAGS, SplitReply, split_thinking
from timed_envs.redaction import replace_surrogates

SMALL_MODEL_TEMPLATE = (
    "{% for m in messages %}{% if m.role == 'assistant' %}{{ m.content }}<|end|>"
    "{% else %}<|{{ m.role }}|>{{ m.content }}{% endif %}{% endfor %}"
)
"""That of the models that `timed-envs train` builds from nothing."""
_ESCAPE = "\ue003"  # a private-use character


class ChatFormat:
    """The ids that a tokenizer's template puts around each message.

    Rendering a whole transcript again would be slow, would not reproduce the ids that were
    sampled, and with some templates (Qwen3's) would rewrite earlier turns.

    Attributes:
        can_think: The template has markers for thinking.
        stop_ids: The tokens that end a reply.
        stop_text: What ends a reply, if that is not a token of its own.
        ends_at_limit: A reply that reaches `max_tokens` is complete. A small model's tokens are
            whole phrases, and its limit saves generating the token that ends the turn.
    """

    def __init__(
        self, tokenizer: Any, thinking: bool = False, extra: dict[str, Any] | None = None
    ) -> None:
        self._segments = segments = split_template(tokenizer, thinking, extra or {})
        self._tokenizer, self._variables = tokenizer, build_variables(thinking, extra or {})
        self._lock = threading.Lock()  # `split_special_tokens` is state of the shared tokenizer
        self._markup_ids: dict[str, list[int]] = {}
        added_tokens = tokenizer.added_tokens_decoder
        self._special_tokens = {i: t.content for i, t in added_tokens.items() if t.special}
        self.ends_at_limit = tokenizer.chat_template == SMALL_MODEL_TEMPLATE
        self.can_think = segments.markers is not None
        self._closer_ids = self._encode_markup(segments.markers.closer if segments.markers else "")
        marker_ids = {i for i, token in added_tokens.items() if token.content.strip()}
        past_end, last_end = (
            [i for i in self._encode_markup(text) if i in marker_ids]
            for text in (segments.after_reply, segments.reply_end)
        )
        # The last marker that ends both a past reply and a final one, or else the first of each.
        end_ids = commonprefix([past_end, last_end])[-1:] or last_end[:1] + past_end[:1]
        shared_end = commonprefix([segments.after_reply, segments.reply_end]).strip()
        self.stop_text = None if end_ids else shared_end or None
        self.stop_ids = self.select_stop_ids([*end_ids, tokenizer.eos_token_id])

    def select_stop_ids(self, ids: list[int | None]) -> set[int]:
        """Return those of `ids` that do not also occur on the way from thinking to the answer."""
        return {i for i in ids if i is not None and i not in self._closer_ids}

    def encode_prompt(self, prompt: Prompt) -> list[int]:
        """Return the ids that precede the text of an episode's first message."""
        start, after_system = self._segments.start, self._segments.after_system
        ids = self._encode_markup(start) + self._encode_between(start, prompt.system, after_system)
        return ids + self._encode_past_turns(after_system, prompt.examples)

    def encode_opening(
        self, prompt: Prompt, text: str, past_turns: Sequence[Exchange] = ()
    ) -> list[int]:
        """Return what follows `encode_prompt`: past turns, a message and the generation prompt."""
        segments = self._segments
        before = segments.after_reply if prompt.examples else segments.after_system
        ids = self._encode_past_turns(before, past_turns)
        before = segments.after_reply if past_turns else before
        return ids + self._encode_between(before, text, segments.generation_prompt)

    def encode_message(self, text: str, reply_ids: list[int]) -> list[int]:
        """Return what follows a reply: its ending's rest, a message and the generation prompt."""
        segments = self._segments
        ending = self._encode_markup(segments.after_reply)
        overlap = _count_overlap(reply_ids, ending)
        if not overlap and reply_ids and reply_ids[-1] in self.stop_ids & {*ending}:
            overlap = ending.index(reply_ids[-1]) + 1
        return ending[overlap:] + self._encode_between(
            segments.after_reply, text, segments.generation_prompt
        )

    def render(self, messages: list[Any], tools: list[Any]) -> str:
        """Return a whole request for `encode_rendered`, with any control token in it escaped."""
        pattern = "|".join(
            map(re.escape, sorted(self._special_tokens.values(), key=len, reverse=True))
        )
        escaped = _escape_strings([messages, tools], re.compile(pattern or "(?!)"))
        return str(
            self._tokenizer.apply_chat_template(
                escaped[0],
                escaped[1],
                tokenize=False,
                add_generation_prompt=True,
                **self._variables,
            )
        )

    def encode_rendered(self, text: str) -> list[int]:
        """Return the ids of a text from `render`, in which only markup gives control tokens."""
        ids = []
        with self._lock:
            for index, part in enumerate(replace_surrogates(text).split(_ESCAPE)):
                ids += self._tokenizer.encode(
                    part,
                    add_special_tokens=False,
                    split_special_tokens=bool(index % 2),
                    verbose=False,
                )
        return ids

    def encode_after_reply(self, text: str, reply_ids: list[int]) -> list[int]:
        """Return the ids of rendered `text` that follows a reply, less the ending that it has."""
        ids = self.encode_rendered(text)
        if reply_ids and reply_ids[-1] in self.stop_ids:
            end = next((n for n, i in enumerate(ids, start=1) if i in self.stop_ids), 0)
            return ids[end:]
        return ids

    def restore_markup(self, reply_ids: list[int]) -> str:
        """Return a reply's answer, with any control tokens that mark its tool calls."""
        return self._split_text(
            self.decode([i for i in reply_ids if i not in self.stop_ids])
        ).answer

    def is_kept_in_history(self, stop_id: int) -> bool:
        """Return whether the template has that token after a reply that is not the last."""
        return stop_id in self._encode_markup(self._segments.after_reply)

    def encode_reply(self, text: str) -> list[int]:
        """Return the ids that a model generates to reply `text`, up to the one that stops it.

        Any thinking in `text` is given the template's own markers.
        """
        segments = self._segments
        end = self._encode_markup(segments.after_reply)
        length = next((n for n, i in enumerate(end, start=1) if i in self.stop_ids), 1)
        ids, prefix = [], segments.answer_prefix
        if (markers := segments.markers) and (split := split_thinking(text)).thinking:
            opener = "" if segments.opens_thinking else markers.opener
            ids = self._encode_markup(opener) + self._encode_between(opener, split.thinking, "")
            prefix, text = markers.closer, split.answer
        ids += self._encode_markup(prefix) + self._encode_between(prefix, text, "")
        return ids + end[:length]

    def encode_closer(self, split: SplitReply, ids: list[int]) -> list[int]:
        """Return the ids that close the thinking of `split`, less any that `ids` already end in."""
        markers = split.markers or THINK_TAGS
        is_exact = markers == self._segments.markers and markers.closer != THINK_TAGS.closer
        closer = self._encode_markup(markers.closer if is_exact else f"\n{markers.closer}\n\n")
        return closer[_count_overlap(ids, closer) :]

    def decode(self, ids: list[int]) -> str:
        """Return the text of `ids`, with its special tokens."""
        with self._lock:
            return str(self._tokenizer.decode(ids, clean_up_tokenization_spaces=False))

    def split_reply(self, ids: list[int]) -> SplitReply:
        """Return the thinking and the answer in a reply, which may be unfinished."""
        text = self.decode(ids)
        split = self._split_text(text)
        if getattr(self._tokenizer, "response_template", None) and not split.is_thinking:
            split = self._parse_response(text, split)
        thinking, answer = split.thinking, split.answer.partition(self.stop_text or "\0\0")[0]
        for token in (self._special_tokens[i] for i in self._special_tokens.keys() & ids):
            thinking, answer = thinking.replace(token, ""), answer.replace(token, "")
        return split._replace(thinking=thinking.strip(), answer=answer)

    def _split_text(self, text: str) -> SplitReply:
        markers, prefix = self._segments.markers, self._segments.answer_prefix.strip()
        if markers is None:
            return split_thinking(text)
        opener, closer = markers.opener.strip(), markers.closer.strip()
        # Where messages have channels, only the one that begins with `prefix` is the answer.
        has_channels = (
            prefix != closer and bool(prefix) and closer.endswith(prefix) and opener not in prefix
        )
        if not (has_channels or self._segments.opens_thinking or text.lstrip().startswith(opener)):
            return split_thinking(text)
        if has_channels and any(start.startswith(text.strip()) for start in (opener, prefix)):
            return SplitReply("", "")  # it has written no more than a channel's name
        before, found, answer = text.partition(prefix if has_channels else closer)
        thinking = before.removesuffix(closer.removesuffix(found)) if found else before
        return SplitReply(
            thinking.lstrip().removeprefix(opener), answer.lstrip(), not found, markers
        )

    def _parse_response(self, text: str, split: SplitReply) -> SplitReply:
        """Return the parts that the tokenizer's own response template finds, or else `split`."""
        with suppress(ValueError):
            message = self._tokenizer.parse_response(text, prefix=self._segments.generation_prompt)
            thinking = message.get("reasoning_content") or message.get("thinking") or ""
            if thinking and not message.get("tool_calls"):
                return split._replace(thinking=thinking, answer=message.get("content") or "")
        return split

    def _encode_past_turns(self, before: str, exchanges: Sequence[Exchange]) -> list[int]:
        segments, ids = self._segments, []
        for text, reply in exchanges:
            ids += self._encode_between(before, text, segments.before_past_reply)
            ids += self._encode_between(segments.before_past_reply, reply, segments.after_reply)
            before = segments.after_reply
        return ids

    def _encode_markup(self, text: str) -> list[int]:
        """Encode a segment. A space that ends it belongs to the first word after it."""
        if text not in self._markup_ids:
            with self._lock:
                ids = self._tokenizer.encode(text.rstrip(" "), add_special_tokens=False)
            self._markup_ids[text] = ids
        return self._markup_ids[text]

    def _encode_between(self, before: str, text: str, after: str) -> list[int]:
        """Encode `text` literally, so that it holds no control token, and then `after`."""
        spaces = before[len(before.rstrip(" ")) :]
        with self._lock:
            ids = self._tokenizer.encode(
                spaces + replace_surrogates(text),
                add_special_tokens=False,
                split_special_tokens=True,
                verbose=False,
            )
        return [*ids, *self._encode_markup(after)]


def _escape_strings(value: Any, pattern: re.Pattern[str]) -> Any:
    """Return plain data with each match of `pattern` in its strings between two `_ESCAPE`s."""
    if isinstance(value, dict):
        return {_escape_strings(k, pattern): _escape_strings(v, pattern) for k, v in value.items()}
    if isinstance(value, list):
        return [_escape_strings(item, pattern) for item in value]
    if isinstance(value, str):
        return pattern.sub(rf"{_ESCAPE}\g<0>{_ESCAPE}", value.replace(_ESCAPE, "\ufffd"))
    return value


def _count_overlap(ids: list[int], suffix: list[int]) -> int:
    """Return how many of the first ids of `suffix` are already at the end of `ids`."""
    return next((n for n in range(len(suffix), 0, -1) if ids[-n:] == suffix[:n]), 0)
