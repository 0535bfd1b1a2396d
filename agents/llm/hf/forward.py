"""One forward pass over many transcripts, each with a cache and a length of its own."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from timed_envs.agents.llm.hf import llama, packed
from timed_envs.agents.llm.hf.attention import Batch
from timed_envs.agents.llm.hf.cache import Context, KVPool

# cuDNN's is excluded, since it builds a new execution plan for every sequence length.
_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
_MIN_REUSED_LENGTH = 16
_MAX_CHUNK_LENGTH = 512  # the size of an attention mask grows with the tokens in one pass


class ModelRunner:
    """Runs a model in the fastest way that its architecture allows."""

    def __init__(self, model: Any) -> None:
        self._model, self._device, self._pool = model, model.device, KVPool()
        self._contexts_by_hash = WeakValueDictionary[int, Context]()
        self._forward: llama.LlamaForward | packed.PackedForward | None = None
        if llama.is_supported(model):
            self._forward = llama.LlamaForward(model)
        elif packed.is_supported(model):
            self._forward = packed.PackedForward(model)
        # A recurrent layer's state is of the whole transcript, so no prefix of it can be shared.
        self._can_share = bool(self._forward) and not packed.list_recurrent_modules(model)

    def copy_context(self, context: Context) -> Context:
        """Return a context with the same ids and a cache of its own."""
        cache = self._pool.copy_extent(context.cache) if self._forward else deepcopy(context.cache)
        return Context(list(context.ids), context.cached_length, cache)

    def compute_next_logits(self, contexts: Sequence[Context]) -> Tensor:
        """Run each context's uncached ids, and return its next token's logits, one row each.

        Identical transcripts, which a GRPO group has many of, are computed once. They share an
        extent until they diverge.
        """
        if not self._can_share:
            return self._run_contexts(contexts)
        indices: dict[tuple[int, ...], int] = {}
        rows = [indices.setdefault(tuple(context.ids), len(indices)) for context in contexts]
        distinct = [*dict(zip(rows, contexts, strict=True)).values()]
        for ids, context in zip(indices, distinct, strict=True):
            if len(ids) - context.cached_length >= _MIN_REUSED_LENGTH:
                self._reuse_message(context, hash(ids))
        logits = self._run_contexts(distinct)
        for row, context in zip(rows, contexts, strict=True):
            context.cache, context.cached_length = distinct[row].cache, distinct[row].cached_length
        return logits[rows]

    def _reuse_message(self, context: Context, ids_hash: int) -> None:
        """Take the cache of a transcript that had the same ids in an earlier pass, if any."""
        source, length = self._contexts_by_hash.setdefault(ids_hash, context), len(context.ids)
        if source.cached_length >= length and source.ids[:length] == context.ids:
            context.cache, context.cached_length = source.cache, length - 1

    def _run_contexts(self, contexts: Sequence[Context]) -> Tensor:
        new_ids = [context.ids[context.cached_length :] for context in contexts]
        with sdpa_kernel(_KERNELS):
            for context, ids in zip(contexts, new_ids, strict=True):
                while len(ids) > _MAX_CHUNK_LENGTH:
                    self._run_forward([context], [ids[:_MAX_CHUNK_LENGTH]])
                    del ids[:_MAX_CHUNK_LENGTH]
            return self._run_forward(contexts, new_ids).float()

    def _run_forward(self, contexts: Sequence[Context], new_ids: list[list[int]]) -> Tensor:
        if self._forward:
            logits = self._run_batch(contexts, new_ids)
        else:
            logits = torch.cat([*map(self._run_unbatched, contexts, new_ids, strict=True)])
        for context, ids in zip(contexts, new_ids, strict=True):
            context.cached_length += len(ids)
        return logits

    def _run_unbatched(self, context: Context, new_ids: list[int]) -> Tensor:
        ids = torch.tensor([new_ids], device=self._device)
        output = self._model(input_ids=ids, cache=context.cache, use_cache=True, logits_to_keep=1)
        context.cache = output.cache
        logits: Tensor = output.logits[:, -1]
        return logits

    def _run_batch(self, contexts: Sequence[Context], new_ids: list[list[int]]) -> Tensor:
        assert self._forward
        lengths = [c.cached_length + len(ids) for c, ids in zip(contexts, new_ids, strict=True)]
        claimed = set()
        for context in (context for context in contexts if context.cache):
            if context.cache in claimed or context.cache.length > context.cached_length:
                context.cache = self._pool.copy_extent(context.cache)  # another has extended it
                context.cache.length = context.cached_length
            claimed.add(context.cache)
        extents = self._pool.reserve([context.cache for context in contexts], lengths)
        order = sorted(range(len(extents)), key=lambda index: extents[index].start)
        rows = [extents[i] for i in order], [new_ids[i] for i in order]
        logits = self._forward(Batch(self._pool, *rows, self._device))
        for context, extent, length in zip(contexts, extents, lengths, strict=True):
            context.cache, extent.length = extent, length
        return logits[sorted(range(len(order)), key=order.__getitem__)]
