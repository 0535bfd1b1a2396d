"""Which fields a server takes. Servers do not say, so it is learnt from their refusals."""

import re
from dataclasses import dataclass, replace
from typing import Any

from timed_envs.agents.base import UnsupportedError
from timed_envs.agents.llm.openai.errors import ServerError
from timed_envs.agents.llm.sampling import Sampling
from timed_envs.agents.llm.servers import is_context_overflow

OPENAI_HOST = "api.openai.com"
THINKING_SWITCH = "chat_template_kwargs"
_OPTIONAL_FIELDS = THINKING_SWITCH, "seed", "random_seed", "stream_options"
_RENAMED_FIELDS = {"max_tokens": "max_completion_tokens", "seed": "random_seed"}
_REFUSAL = re.compile(
    r"unsupported|n[o']t (currently |yet )?(support|permit|allow|enabled|recogni|available)"
    r"|unrecogni|unknown (name|field|param|arg)|unexpected (key|field|arg)|extra_forbidden"
    r"|requires --|no endpoints found that|must be verified",
    re.IGNORECASE,
)
_REFUSAL_STATUSES = 400, 404, 422, 500, 501  # llama.cpp refuses tools with 500
_SETTING_FIELDS = "max_tokens", "temperature", "top_p", "top_k", "stop"
_RESERVED_FIELDS = (
    *_SETTING_FIELDS,
    "max_completion_tokens",
    "model",
    "messages",
    "stream",
    "tools",
    "n",
)


@dataclass(frozen=True)
class Dialect:
    """The settings, and what the server has refused of the requests that follow from them.

    Attributes:
        refused: Fields of a request. `reasoning` stands for that of past replies, `system` for the
            role, and `default_limit` for a token limit that the user did not set.
        is_confirmed: A request in this dialect has succeeded.
    """

    sampling: Sampling
    refused: frozenset[str] = frozenset()
    is_confirmed: bool = False

    @classmethod
    def for_host(cls, host: str, sampling: Sampling) -> Dialect:
        """Return the dialect to try first, or raise `ValueError` for settings that conflict."""
        for name in sampling.extra.keys() & _RESERVED_FIELDS:
            raise ValueError(f"sampling.extra cannot set {name}, which other settings decide")
        if host != OPENAI_HOST:
            return cls(sampling)
        if sampling.thinking:
            raise ValueError("OpenAI's own API has no switch for `thinking`: its models decide")
        return cls(sampling, frozenset({THINKING_SWITCH, "max_tokens"}))

    @property
    def warnings(self) -> tuple[str, ...]:
        """The refusals that change what an episode measures."""
        names = {"tools": "tools", "random_seed": "seed"}
        return tuple(f"server refused {names[name]}" for name in names if name in self.refused)

    def build_request(self, fields: dict[str, Any], has_explicit_limit: bool) -> dict[str, Any]:
        """Return `fields` with the settings, less what the server refuses."""
        sampling, refused = self.sampling, self.refused
        settings = {"top_p": sampling.top_p, "top_k": sampling.top_k, "stop": sampling.stop}
        request = {
            **fields,
            "temperature": sampling.temperature,
            **{name: value for name, value in settings.items() if value},
            "stream": True,
            "stream_options": {"include_usage": True},
            **sampling.extra,
            THINKING_SWITCH: {"enable_thinking": sampling.thinking}
            | sampling.extra.get(THINKING_SWITCH, {}),
        }
        if "default_limit" in refused and not has_explicit_limit:
            del request["max_tokens"]
        for name, other_name in _RENAMED_FIELDS.items():
            if name in refused and name in request:
                request[other_name] = request[name]
        return {name: value for name, value in request.items() if name not in refused}

    def adapt(
        self, error: ServerError, request: dict[str, Any], has_explicit_limit: bool
    ) -> Dialect:
        """Return a dialect without what `error` refuses. That is this one if it refuses nothing.

        Raises `UnsupportedError` if it refuses a setting of the user's.
        """
        if error.status not in _REFUSAL_STATUSES:
            return self
        message, is_refusal = error.message, bool(_REFUSAL.search(error.message))
        words = set(re.findall(r"\w+", message.lower()))
        named = {name for name in request if name in words}
        names = named & {*_OPTIONAL_FIELDS} if is_refusal or error.status == 400 else set()
        if "seed" in names and "extra_forbidden" not in words:  # only Mistral has another name
            names.add("random_seed")
        if is_refusal:
            names |= named & {*_SETTING_FIELDS, *self.sampling.extra}
            if "stream" in named:
                names |= {"stream", "stream_options"}
            mentions_tools = re.search(r"\btool|function.call", message, re.IGNORECASE)
            if "tools" in request and mentions_tools and not self.is_confirmed:
                names.add("tools")
            if words & {"reasoning_content", "reasoning", "reasoning_details"} and not names:
                names.add("reasoning")
            if words >= {"system", "role"}:
                names.add("system")
        # vLLM counts the limit against the context, and hosted models have limits of their own.
        is_overflow = is_context_overflow(message)
        pattern = r"max\w*tokens" + r"|completion|output" * is_overflow
        mentions_limit = re.search(pattern, message, re.IGNORECASE)
        if error.status in (400, 422) and not names:
            if mentions_limit and not has_explicit_limit:
                names = {"default_limit"}
            elif not (mentions_limit or is_overflow or self.is_confirmed):  # it does not say why
                names = {*_OPTIONAL_FIELDS} - self._list_required_fields()
        if required := sorted(names & self._list_required_fields() & request.keys()):
            name = "thinking" if required[0] == THINKING_SWITCH else required[0]
            raise UnsupportedError(f"The server refuses the setting `{name}`: {message}")
        return self if names <= self.refused else replace(self, refused=self.refused | names)

    def _list_required_fields(self) -> set[str]:
        """Return the fields without which a setting would be ignored."""
        sampling = self.sampling
        is_set = {THINKING_SWITCH: sampling.thinking, "temperature": sampling.temperature != 1}
        return {"top_p", "top_k", "stop", *sampling.extra, *(k for k in is_set if is_set[k])}
