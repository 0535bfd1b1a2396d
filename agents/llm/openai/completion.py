"""From a turn's requests to its `Completion`."""

from collections.abc import Sequence

from msgspec.structs import replace

from timed_envs.action import ReplyDetails
from timed_envs.agents.llm.backend import Completion
from timed_envs.agents.llm.openai.client import Request
from timed_envs.agents.llm.openai.continuation import format_closer, read_continuation
from timed_envs.agents.llm.openai.response import Response
from timed_envs.parsing.thinking import split_thinking
from timed_envs.parsing.tool_calls import parse_arguments


def build_completion(requests: Sequence[Request]) -> Completion:
    """Return the reply to a request, or to one and its continuation.

    Its `prompt_tokens` are those of the whole transcript.
    """
    completion = _read_request(requests[0])
    if len(requests) > 1:
        completion = _add_continuation(completion, *requests)
    response = requests[-1].response
    if not (call := response.call):
        return completion
    try:
        if response.is_cut_off and not call.arguments:
            raise ValueError("the tool call has no arguments")
        return completion._replace(tool_call=(call.name, parse_arguments(call.arguments)))
    except ValueError as error:
        text = f"{completion.text}\n{call.name} {call.arguments}".strip()
        return completion._replace(text=text, parse_error=str(error))


class NewTokenCounter:
    """Counts the prompt tokens of one conversation that its model has not seen before."""

    def __init__(self) -> None:
        self._seen_counts = 0, 0  # without the last reply's thinking, and with it

    def count_new_tokens(self, completion: Completion, has_tools: bool) -> int:
        """Return those of the next reply. Only between tool calls may thinking be kept."""
        (without_thinking, with_thinking), count = self._seen_counts, completion.prompt_tokens
        total = count + completion.generated_tokens
        answered = total - completion.details.reasoning_tokens
        self._seen_counts = answered, total if has_tools else answered
        return max(count - (with_thinking if count > with_thinking else without_thinking), 0)


def _read_request(request: Request) -> Completion:
    return read_response(request.response, request.retry_time)._replace(retries=request.retries)


def read_response(response: Response, retry_time: float) -> Completion:
    """Return the text of `response` and its costs. Its tool calls are left out."""
    inline = split_thinking(response.content)
    thinking = f"{response.reasoning}{inline.thinking}".strip()
    # A reply that was stopped has reported no usage.
    generated_tokens = response.generated_tokens or response.event_count * (
        not response.is_finished
    )
    reasoning_tokens = response.reasoning_tokens
    if thinking and not reasoning_tokens:
        reasoning_tokens = round(
            generated_tokens * _estimate_thinking_share(response, inline.answer)
        )
    details = ReplyDetails(
        reasoning=thinking or None,
        reasoning_tokens=reasoning_tokens,
        billed_prompt_tokens=response.prompt_tokens,
        cached_tokens=response.cached_tokens,
        cut_off=response.is_cut_off,
        time_to_first_token=max(response.first_token_time - response.start_time, 0),
        decode_time=response.last_token_time - response.first_token_time,
        retry_time=retry_time,
    )
    has_generated_count = response.generated_tokens > 0 or not response.event_count
    return Completion(
        inline.answer,
        response.prompt_tokens,
        generated_tokens,
        has_usage=response.prompt_tokens > 0 and has_generated_count,
        details=details,
        may_be_thinking=response.is_cut_off and not (thinking or reasoning_tokens or response.call),
    )


def _estimate_thinking_share(response: Response, answer: str) -> float:
    """Go by events if most tokens had their own, and otherwise by characters."""
    if response.reasoning and 2 * response.event_count > max(response.generated_tokens, 4):
        return response.reasoning_event_count / response.event_count
    arguments = response.call.arguments if response.call else ""
    return 1 - len(answer + arguments) / len(response.reasoning + response.content + arguments)


def _add_continuation(thought: Completion, first: Request, second: Request) -> Completion:
    """Join a reply that was stopped in its thinking to the answer that continued it."""
    rest, thinking = _read_request(second), thought.details.reasoning or ""
    added = read_continuation(second.response, thinking)
    prompt_tokens = max(rest.prompt_tokens - thought.generated_tokens, 0)
    end_time = second.response.last_token_time or first.response.last_token_time
    details = replace(
        rest.details,
        reasoning=f"{thinking}\n{added.thinking}".strip() or None,
        reasoning_tokens=thought.generated_tokens
        + rest.details.reasoning_tokens * bool(added.thinking),
        billed_prompt_tokens=prompt_tokens + rest.prompt_tokens,
        inserted_text=format_closer(split_thinking(first.response.content).markers),
        time_to_first_token=thought.details.time_to_first_token,
        decode_time=end_time - first.response.first_token_time - second.retry_time,
        retry_time=first.retry_time + second.retry_time,
        warnings=("thought again once its thinking was closed",) * bool(added.thinking),
    )
    return rest._replace(
        prompt_tokens=prompt_tokens,
        generated_tokens=thought.generated_tokens + rest.generated_tokens,
        retries=first.retries + second.retries,
        details=details,
        may_be_thinking=False,
    )
