"""Taking a chat template apart, by rendering it on placeholder messages."""

import itertools
import re
from contextlib import suppress
from os.path import commonprefix
from typing import Any, NamedTuple

from jinja2 import TemplateError

from timed_envs.parsing.thinking import KNOWN_MARKERS, ThinkingMarkers

_SYSTEM, _FIRST_USER, _FIRST_REPLY, _USER, _REPLY, _THOUGHT = (f"@@{i}@@" for i in range(6))
_REASONING_FIELDS = dict.fromkeys(("reasoning_content", "reasoning", "thinking"), _THOUGHT)


class Segments(NamedTuple):
    """The texts that a template puts around messages.

    Attributes:
        start: Before the system prompt.
        after_system: From there to the first user message.
        before_past_reply: From a user message to a reply that is history.
        after_reply: From such a reply to the next user message.
        generation_prompt: After the last user message.
        answer_prefix: From there to an answer that has no thinking.
        reply_end: After a reply that ends the conversation.
        markers: Those of its thinking, if it has any.
        opens_thinking: Whether `generation_prompt` leaves the thinking open.
    """

    start: str
    after_system: str
    before_past_reply: str
    after_reply: str
    generation_prompt: str
    answer_prefix: str
    reply_end: str
    markers: ThinkingMarkers | None
    opens_thinking: bool


class _Renderer(NamedTuple):
    """Some templates have no system role, or move it, and some take content as a list of parts."""

    tokenizer: Any
    has_system_role: bool
    has_parts: bool

    def render(
        self, variables: dict[str, Any], reply: dict[str, str] | None = None, prompt: bool = False
    ) -> str:
        turns = [("user", _FIRST_USER), ("assistant", _FIRST_REPLY), ("user", _USER)]
        if self.has_system_role:
            turns.insert(0, ("system", _SYSTEM))
        else:
            turns[0] = "user", f"{_SYSTEM}\n\n{_FIRST_USER}"
        turns += [("assistant", _REPLY)] * (reply is not None)
        messages = [
            {"role": role, "content": [{"type": "text", "text": text}] if self.has_parts else text}
            for role, text in turns
        ]
        messages[-1] |= reply or {}
        return str(
            self.tokenizer.apply_chat_template(
                messages, tokenize=False, add_generation_prompt=prompt or reply is None, **variables
            )
        )


def build_variables(thinking: bool, extra: dict[str, Any]) -> dict[str, Any]:
    """Return the variables of a chat template."""
    return {"enable_thinking": thinking, "thinking": thinking} | extra


def split_template(tokenizer: Any, thinking: bool, extra: dict[str, Any]) -> Segments:
    """Return the segments of the tokenizer's template, given its variables `extra`."""
    name = tokenizer.name_or_path
    if not tokenizer.chat_template:
        raise ValueError(f"{name} has no chat template: use a chat model")
    source = tokenizer.get_chat_template()
    for variable in extra:
        if not re.search(rf"\b{re.escape(variable)}\b", source):
            raise ValueError(
                f"sampling.extra has {variable}, but the chat template of {name} does not"
            )
    variables, with_thinking = build_variables(thinking, extra), build_variables(True, extra)
    renderer, (*parts, generation_prompt) = _find_renderer(tokenizer, variables)
    markers = _find_markers(renderer, with_thinking, source)
    if thinking and not markers:
        raise ValueError(f"thinking is set, but the chat template of {name} has none")
    opener, closer = (marker.strip() for marker in markers or ("", ""))
    opens_thinking = bool(opener) and generation_prompt.rstrip().endswith(opener)
    before_reply, _, reply_end = (
        renderer.render(variables, {}).partition(_USER)[2].partition(_REPLY)
    )
    if reply_end == renderer.render(variables, {}, prompt=True).partition(_REPLY)[2]:
        reply_end = ""  # the template always adds a generation prompt
    answer_prefix = markers.closer if markers and opens_thinking else ""
    if before_reply.startswith(generation_prompt) and (
        closer in before_reply or not opens_thinking
    ):
        answer_prefix = before_reply.removeprefix(generation_prompt)
    return Segments._make(
        [*parts, generation_prompt, answer_prefix, reply_end, markers, opens_thinking]
    )


def _find_renderer(tokenizer: Any, variables: dict[str, Any]) -> tuple[_Renderer, list[str]]:
    """Return the first way of rendering that keeps each message once and in order."""
    placeholders = [_SYSTEM, _FIRST_USER, _FIRST_REPLY, _USER]
    for has_parts, has_system_role in itertools.product((False, True), (True, False)):
        renderer = _Renderer(tokenizer, has_system_role, has_parts)
        with suppress(TemplateError, TypeError):
            parts = re.split(r"(@@\d@@)", renderer.render(variables))
            if parts[1::2] == placeholders:
                return renderer, parts[::2]
    raise ValueError(f"The chat template of {tokenizer.name_or_path} drops or refuses messages")


def _find_markers(
    renderer: _Renderer, variables: dict[str, Any], source: str
) -> ThinkingMarkers | None:
    """Return the markers in which the template renders reasoning, or else any known ones it has."""
    known = (m for m in KNOWN_MARKERS if m.closer in source or m.opener in source)
    markers = next(known, None)
    with suppress(TemplateError, TypeError):
        text = renderer.render(variables, _REASONING_FIELDS).partition(_USER)[2]
        if match := re.match(f"(.*){_THOUGHT}(.+){_REPLY}", text, re.S):
            before, closer = match.groups()
            opener = before[
                len(commonprefix([before, renderer.render(variables).partition(_USER)[2]])) :
            ]
            if not opener.strip():  # the generation prompt ends with it
                opener = re.findall(r"[<\[][^<\[]*$|\S*\s*$", before)[0]
            return ThinkingMarkers(opener, closer)
    return markers
