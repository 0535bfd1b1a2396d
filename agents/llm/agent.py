"""The paper's agent loop, on any chat model."""

import inspect
from functools import partial
from typing import Any

from msgspec.structs import replace

from timed_envs.action import Action, convert_action
from timed_envs.agents.base import Agent, ModelError, UnsupportedError, refuse_token_clock
from timed_envs.agents.calls import CallTimeoutError, WorkerThread
from timed_envs.agents.interruption import returns_by_cutoff
from timed_envs.agents.llm.backend import Completion, Model
from timed_envs.agents.llm.prompts import build_prompt
from timed_envs.env import Info, Observation
from timed_envs.hooks import GenerationLimits, iter_wrappers
from timed_envs.parsing.thinking import split_thinking
from timed_envs.parsing.tool_calls import parse_tool_call_text
from timed_envs.redaction import replace_surrogates
from timed_envs.validation import validate_integer
from timed_envs.wrappers.base import AnyEnv, get_base_env
from timed_envs.wrappers.thinking import ThinkingTimeout

_CUT_OFF = "the reply was cut off before its command was complete, so write a shorter one"
_NO_ANSWER = "the reply has thinking, but no answer after it"
_NO_COMMAND = "the reply has no command in the form that was asked for"


class LanguageAgent(Agent):
    """Shows a model each observation's text, and plays the command in its reply.

    Args:
        model: The back end.
        history_turns: How many past turns the model sees. By default all.
    """

    def __init__(self, model: Model, history_turns: int | None = None) -> None:
        self.model, self._history_turns = model, history_turns
        self._thread = WorkerThread()
        if history_turns is not None:
            validate_integer("history_turns", history_turns)

    def prepare(self, env: AnyEnv, seed: int) -> None:
        self._env, self._task = env, get_base_env(env)
        self.chat = self.model.chat(build_prompt(env), seed)
        self._parameters = inspect.signature(self.chat.send).parameters.keys()
        if self._history_turns is not None:
            self._require_parameter("history_turns", "shorten the history")
        if any(isinstance(wrapper, ThinkingTimeout) for wrapper in iter_wrappers(env)):
            getattr(self.model, "check_can_close_thinking", lambda: None)()

    @returns_by_cutoff
    def act(self, observation: Observation, info: Info) -> Action:
        task = self._task
        reply = self._send_message(task.format_message(observation["text"]))
        if reply.timed_out and task.get_turn_timeout() is None:
            raise ModelError(f"No reply within the request_timeout of {task.request_timeout:g} s")
        if not (reply.has_usage or reply.timed_out):
            refuse_token_clock(self._env, "the server's reply has no `usage`")
        reply = _extract_thinking(reply._replace(text=replace_surrogates(reply.text)))
        action, raw = Action("") if reply.timed_out else self._parse_reply(reply), reply.text
        if reply.tool_call and action.command:
            raw = f"{raw}\n{task.format_reply(action.command, action.timeout)}".strip()
        return action._replace(
            command=replace_surrogates(action.command),
            prompt_tokens=reply.prompt_tokens,
            generated_tokens=reply.generated_tokens,
            raw=replace_surrogates(raw),
            retries=reply.retries,
            details=reply.details,
        )

    def finish(self, observation: Observation | None) -> None:
        self._thread.close()

    def _require_parameter(self, name: str, purpose: str) -> None:
        if name not in self._parameters:
            chat = type(self.chat).__name__
            raise UnsupportedError(f"{chat} cannot {purpose}: its `send` takes no `{name}`")

    def _send_message(self, message: str) -> Completion:
        task = self._task
        limits = task.hooks.get_generation_limits(task.elapsed) or GenerationLimits()
        if limits.closes_thinking:
            self._require_parameter("limits", "close a model's thinking")
        if (timeout := task.get_turn_timeout()) is None:
            timeout = task.request_timeout
        options: dict[str, Any] = {
            "timeout": timeout,
            "limits": limits,
            "history_turns": self._history_turns,
        }
        options = {name: value for name, value in options.items() if name in self._parameters}
        send = partial(self.chat.send, message, limits.max_tokens, **options)
        try:
            return send() if "timeout" in options else self._thread.call(send, timeout=timeout)
        except CallTimeoutError:
            return Completion("", 0, 0, timed_out=True)

    def _parse_reply(self, reply: Completion) -> Action:
        """Return the command that the model meant, or an action that says why there is none."""
        task, text, is_cut_off = self._task, reply.text, reply.details.cut_off
        error = _CUT_OFF if is_cut_off else reply.parse_error
        if reply.parse_error or reply.may_be_thinking:
            return Action("", parse_error=error)
        try:
            call = reply.tool_call or (parse_tool_call_text(text) if task.tools else None)
        except ValueError as malformed:
            return Action("", parse_error=error or str(malformed))
        if call and call[0] not in (names := [tool.name for tool in task.tools]):
            return Action("", parse_error=f"there is no tool {call[0][:50]!r}, only {names}")
        action = convert_action(task.parse_tool_call(*call) if call else task.parse_reply(text))
        if is_cut_off and not call:  # play only a command that no continuation would have changed
            is_final = convert_action(task.parse_reply(f"{text}x\nx")).command == action.command
            action = action if is_final else Action("")
        if action.command.strip() or action.value is not None:
            return action
        if reply.details.reasoning and not (text.strip() or call):
            error = error or _NO_ANSWER
        return Action("", parse_error=error or action.parse_error or _NO_COMMAND)


def _extract_thinking(reply: Completion) -> Completion:
    """Return `reply` with any thinking that a back end left in its text moved to its details."""
    thinking, answer, *_ = split_thinking(reply.text)
    if not thinking:
        return reply._replace(text=answer)
    token_count = round(reply.generated_tokens * (1 - len(answer) / len(reply.text)))
    details = replace(
        reply.details,
        reasoning=f"{reply.details.reasoning or ''}\n{thinking}".strip(),
        reasoning_tokens=reply.details.reasoning_tokens or token_count,
    )
    return reply._replace(text=answer, details=details)
