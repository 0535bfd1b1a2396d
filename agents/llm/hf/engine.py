"""Continuous batching: whichever turns are ready share the next forward pass."""

import threading
import time
from collections import deque
from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from random import Random
from typing import Any

import torch
from torch import Tensor

from timed_envs.agents.base import ModelError
from timed_envs.agents.calls import wait_for_future
from timed_envs.agents.llm.hf.cache import Context
from timed_envs.agents.llm.hf.forward import ModelRunner
from timed_envs.agents.llm.sampling import Sampling

# One thread runs every forward pass. Each further one would start its own OpenMP thread pool.
_executor = ThreadPoolExecutor(1, thread_name_prefix="timed-envs-model")


@dataclass
class Generation:
    """A request for tokens, which are appended to `context.ids` as they are sampled.

    Attributes:
        should_stop: Called after each token.
        logprobs: Of each token so far, at the temperature and before `top_k` and `top_p`.
        token_times: When each was sampled, by `time.perf_counter`.
    """

    context: Context
    rng: Random
    max_tokens: int
    should_stop: Callable[[], bool] = lambda: False
    logprobs: list[float] = field(default_factory=list)
    token_times: list[float] = field(default_factory=list)


class Engine:
    """Samples from a model for many threads at once.

    A turn joins the batch when it arrives and leaves when its reply ends, so it waits for no
    other episode's reply. An engine caches prompts and weights: make a new one when they change.
    """

    can_pause = True  # it calls `Generation.should_stop`

    def __init__(self, model: Any, stop_ids: Collection[int], sampling: Sampling) -> None:
        self._runner = _executor.submit(torch.inference_mode()(lambda: ModelRunner(model))).result()
        self._stop_ids, self._sampling = stop_ids, sampling
        self._pending: deque[tuple[Generation, Future[None]]] = deque()
        self._prompt_cache: dict[tuple[int, ...], Context] = {}
        self._lock = threading.Lock()  # held to add a token, and to cancel

    def open_context(self, prompt: list[int], timeout: float | None = None) -> Context:
        """Return a context that starts with `prompt`. Each distinct prompt is computed once."""
        return wait_for_future(_executor.submit(self._copy_prompt_context, tuple(prompt)), timeout)

    def generate(self, generation: Generation, timeout: float | None = None) -> None:
        """Sample until a stop, or raise `CallTimeoutError`. No token is added after that."""
        future = Future[None]()
        self._pending.append((generation, future))
        _executor.submit(self._run_decode_step)
        try:
            wait_for_future(future, timeout)
        finally:
            with self._lock:
                future.cancel()

    def wait_until_idle(self) -> None:
        """Wait for any forward pass that an abandoned turn has left running."""
        _executor.submit(self._run_decode_step).result()

    @torch.inference_mode()
    def _copy_prompt_context(self, prompt: tuple[int, ...]) -> Context:
        if prompt not in self._prompt_cache:
            context = Context(list(prompt))
            self._sample_tokens([Generation(context, Random(0), 1)])  # which also warms it up
            self._prompt_cache[prompt] = context
        return self._runner.copy_context(self._prompt_cache[prompt])

    @torch.inference_mode()
    def _run_decode_step(self) -> None:
        """Sample one token for each pending request, then requeue behind any `open_context`."""
        requests = (self._pending.popleft() for _ in range(len(self._pending)))
        if not (batch := [request for request in requests if not request[1].cancelled()]):
            return
        try:
            samples = self._sample_tokens([generation for generation, _ in batch])
            with self._lock:
                for request, token, logprob in zip(batch, *samples, strict=True):
                    self._add_token(*request, token, logprob)
        except Exception as error:  # such as running out of memory
            with self._lock:
                for future in (future for _, future in batch if not future.done()):
                    future.set_exception(ModelError(f"{type(error).__name__}: {error}"))
        if self._pending:
            _executor.submit(self._run_decode_step)

    def _add_token(
        self, generation: Generation, future: Future[None], token: int, logprob: float
    ) -> None:
        if future.done():
            return
        generation.context.ids.append(token)
        generation.logprobs.append(logprob)
        generation.token_times.append(time.perf_counter())
        is_last = token in self._stop_ids or len(generation.logprobs) >= generation.max_tokens
        if is_last or generation.should_stop():
            future.set_result(None)
        else:
            self._pending.append((generation, future))

    def _sample_tokens(self, batch: list[Generation]) -> tuple[list[int], list[float]]:
        logits = self._runner.compute_next_logits([generation.context for generation in batch])
        temperature = self._sampling.temperature
        logprobs = logits.div_(temperature or 1).log_softmax(-1)
        if temperature:
            # Each episode draws from its own generator, so the batch does not change its draws.
            cumulative = _truncate_distribution(logprobs.exp(), self._sampling).cumsum(-1)
            draws = cumulative.new_tensor([[1 - generation.rng.random()] for generation in batch])
            tokens = torch.searchsorted(cumulative, draws * cumulative[:, -1:])
        else:
            tokens = logprobs.argmax(-1, keepdim=True)
        return tokens[:, 0].tolist(), logprobs.gather(1, tokens)[:, 0].tolist()


def _truncate_distribution(probabilities: Tensor, sampling: Sampling) -> Tensor:
    """Return `probabilities` with 0 outside `top_k`, and then outside `top_p` of what is left."""
    if not sampling.top_k and sampling.top_p in (None, 1):
        return probabilities
    count = min(sampling.top_k or probabilities.shape[-1], probabilities.shape[-1])
    kept, indices = probabilities.topk(count)
    if sampling.top_p:
        cumulative = kept.cumsum(-1)
        kept = kept * (cumulative - kept < sampling.top_p * cumulative[:, -1:])
    return torch.zeros_like(probabilities).scatter_(1, indices, kept)
