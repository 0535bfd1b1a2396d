"""Generating one reply of an `hf:` model, within its limits."""

import bisect
import time
from contextlib import suppress
from random import Random
from typing import TYPE_CHECKING

from timed_envs.action import ReplyDetails
from timed_envs.agents.calls import CallTimeoutError
from timed_envs.agents.llm.backend import UNREQUESTED_THINKING_WARNING, Completion, ThinkingTimer
from timed_envs.agents.llm.hf.cache import Context
from timed_envs.agents.llm.hf.engine import Generation
from timed_envs.hooks import GenerationLimits
from timed_envs.parsing.thinking import SplitReply

if TYPE_CHECKING:
    from timed_envs.agents.llm.hf.model import HFModel


class ReplyGenerator:
    """One reply. It is generated in stages, since each limit applies to only one of its parts."""

    def __init__(
        self, model: HFModel, rng: Random, limits: GenerationLimits | None, timeout: float | None
    ) -> None:
        self._model, self._rng, self._start_time = model, rng, time.perf_counter()
        self._end_time = None if timeout is None else self._start_time + timeout
        self._timer = ThinkingTimer(limits) if limits and limits.closes_thinking else None
        self._stop_texts = [*filter(None, [model.format.stop_text]), *model.sampling.stop]
        self.split = SplitReply("", "")
        self.logprobs: dict[int, float] = {}
        self._token_times: list[float] = []
        self._reasoning_count: int | None = None
        self._inserted_text: str | None = None
        self._has_ended = self._is_timed_out = False

    def generate(self, context: Context, max_tokens: int, max_answer_tokens: int) -> None:
        """Sample onto `context`, until the reply ends or reaches a limit or the timeout."""
        self._context, self.start = context, len(context.ids)
        while not (self._has_ended or self._is_timed_out):
            answer_count = len(self.logprobs) - self._count_reasoning_tokens()
            remaining_count = self.start + max_tokens - len(context.ids)
            if (count := min(max_answer_tokens - answer_count, remaining_count)) <= 0:
                return
            self._generate_stage(count)
            is_running = not (self._has_ended or self._is_timed_out)
            if self.split.answer.strip():
                self._timer = None
            elif is_running and self.split.is_thinking and self._is_timer_expired():
                self._close_thinking()

    def build_completion(self, new_count: int, prompt_count: int, cached_count: int) -> Completion:
        """Return the reply, given the counts of the tokens before it."""
        model, times = self._model, self._token_times or [self._start_time]
        is_complete = self._has_ended or self._is_timed_out or model.format.ends_at_limit
        is_unrequested = self.split.thinking and not model.sampling.thinking
        details = ReplyDetails(
            reasoning=self.split.thinking or None,
            reasoning_tokens=self._count_reasoning_tokens(),
            billed_prompt_tokens=prompt_count,
            cached_tokens=cached_count,
            cut_off=not is_complete,
            inserted_text=self._inserted_text,
            time_to_first_token=times[0] - self._start_time,
            decode_time=times[-1] - times[0],
            warnings=(UNREQUESTED_THINKING_WARNING,) if is_unrequested else (),
        )
        return Completion(
            self.split.answer,
            new_count,
            len(self.logprobs),
            details=details,
            timed_out=self._is_timed_out,
        )

    def _generate_stage(self, count: int) -> None:
        model, ids = self._model, self._context.ids
        generation = Generation(self._context, self._rng, count, self._should_pause)
        generation.token_times, position = self._token_times, len(ids)
        self._is_timed_out = True
        with suppress(CallTimeoutError):
            timeout = self._end_time and max(self._end_time - time.perf_counter(), 0)
            model.sampler.generate(generation, timeout)
            self._is_timed_out = False
        self.logprobs.update(enumerate(generation.logprobs, position))
        self.split = model.format.split_reply(ids[self.start :])
        self._has_ended = len(ids) > position and ids[-1] in model.stop_ids
        if stop_text := model.format.stop_text:
            self._has_ended |= stop_text in model.format.decode(ids[self.start :])
        answer = self.split.answer
        if ends := [answer.find(text) for text in model.sampling.stop if text in answer]:
            self.split, self._has_ended = self.split._replace(answer=answer[: min(ends)]), True

    def _should_pause(self) -> bool:
        if not self._stop_texts:
            return self._is_timer_expired()
        ids = self._context.ids
        tail_length = max(len(text.encode()) for text in self._stop_texts)
        tail = self._model.format.decode(ids[max(self.start, len(ids) - tail_length) :])
        return any(text in tail for text in self._stop_texts) or self._is_timer_expired()

    def _is_timer_expired(self) -> bool:
        if not (self._timer and (times := self._token_times)):
            return False
        return self._timer.is_expired(len(times), times[0] - self._start_time, times[-1] - times[0])

    def _close_thinking(self) -> None:
        closer_ids = self._model.format.encode_closer(self.split, self._context.ids)
        self._inserted_text = self._model.format.decode(closer_ids)
        self._context.ids += closer_ids
        self._reasoning_count, self._timer = len(self.logprobs), None
        self.split = self.split._replace(is_thinking=False)

    def _count_reasoning_tokens(self) -> int:
        if self.split.is_thinking:
            return len(self.logprobs)
        if self._reasoning_count is None and self.split.thinking:
            ids = self._context.ids[self.start :]

            def has_closed(count: int) -> bool:
                split = self._model.format.split_reply(ids[:count])
                return bool(split.thinking) and not split.is_thinking

            self._reasoning_count = bisect.bisect_left(range(len(ids)), True, key=has_closed)
        return self._reasoning_count or 0
