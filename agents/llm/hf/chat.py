"""One conversation with an `hf:` model."""

from random import Random
from typing import TYPE_CHECKING

from timed_envs.agents.base import ContextOverflowError
from timed_envs.agents.llm.backend import Completion
from timed_envs.agents.llm.hf.reply import ReplyGenerator
from timed_envs.agents.llm.prompts import Exchange, Prompt
from timed_envs.hooks import GenerationLimits
from timed_envs.parsing.thinking import SplitReply

if TYPE_CHECKING:
    from timed_envs.agents.llm.hf.model import HFModel


class TokenChat:
    """A conversation that grows by appending ids, unless `history_turns` drops some.

    Attributes:
        context: The ids so far, and their cache.
        logprobs: For the position of each id that the model sampled, its log-probability. Ids that
            were inserted into a reply have none, so they enter no loss.
    """

    def __init__(self, model: HFModel, prompt: Prompt, seed: int) -> None:
        self._model, self._prompt, self._rng = model, prompt, Random(seed)
        self._prompt_ids = model.format.encode_prompt(prompt)
        self.context = model.sampler.open_context(self._prompt_ids)
        self.logprobs: dict[int, float] = {}
        self._max_length = model.context_tokens
        self._exchanges: list[Exchange] = []
        self._reply_start, self._reply_split = 0, SplitReply("", "")  # of the last reply

    def send(
        self,
        text: str,
        max_tokens: int | None = None,
        *,
        timeout: float | None = None,
        limits: GenerationLimits | None = None,
        history_turns: int | None = None,
    ) -> Completion:
        """Add a user message and sample the reply."""
        model, sampling = self._model, self._model.sampling
        reply = ReplyGenerator(model, self._rng, limits, timeout)
        history_turns = model.history_turns if history_turns is None else history_turns
        seen_count = self._add_message(text, history_turns, timeout)
        start = len(self.context.ids)
        if model.completion_tokens and not self._exchanges:
            self._max_length = min(self._max_length, start + model.completion_tokens)
        if start >= (limit := self._max_length):
            raise ContextOverflowError(f"The transcript has {start} tokens of {limit}")
        max_tokens = min(sampling.get_max_tokens(self._prompt, max_tokens), limit - start)
        max_answer_tokens = sampling.max_tokens or self._prompt.max_reply_tokens
        reply.generate(self.context, max_tokens, max_answer_tokens)
        self.logprobs |= reply.logprobs
        self._reply_start, self._reply_split = start, reply.split
        self._exchanges.append((text, reply.split.answer))
        cached_count = seen_count or len(self._prompt_ids)
        return reply.build_completion(start - seen_count, start, cached_count)

    def _add_message(self, text: str, history_turns: int | None, timeout: float | None) -> int:
        """Append a user message, and return how many of the ids the model has seen before."""
        chat_format, ids, split = self._model.format, self.context.ids, self._reply_split
        if not self._exchanges:
            ids += chat_format.encode_opening(self._prompt, text)
            return 0
        if history_turns is not None and len(self._exchanges) > history_turns:
            del self._exchanges[: len(self._exchanges) - history_turns]
            self.context = self._model.sampler.open_context(self._prompt_ids, timeout)
            self.logprobs = {}
            self.context.ids += chat_format.encode_opening(self._prompt, text, self._exchanges)
            return len(self._prompt_ids)
        is_stop = len(ids) - 1 in self.logprobs and ids[-1] in self._model.stop_ids
        if is_stop and (split.is_thinking or not chat_format.is_kept_in_history(ids[-1])):
            ids.pop()  # it is not cached yet
            del self.logprobs[len(ids)]
        seen_count = len(ids)
        if split.is_thinking:
            ids += chat_format.encode_closer(split, ids)
        ids += chat_format.encode_message(text, ids[self._reply_start :])
        return seen_count
