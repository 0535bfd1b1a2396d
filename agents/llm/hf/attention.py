"""Attention for a row of tokens from many transcripts, each of which sees only its own cache."""

import functools
import itertools
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn.attention.varlen import varlen_attn
from torch.nn.functional import scaled_dot_product_attention

from timed_envs.agents.llm.hf.cache import Extent, KVPool

_MAX_FLASH_WIDTH = 256


class Batch:
    """The tokens of one forward pass. Nothing is padded.

    Args:
        pool: The cache.
        extents: Each transcript's part of it, in the order of their starts.
        new_ids: Each transcript's uncached ids.
        device: The model's.
    """

    def __init__(
        self,
        pool: KVPool,
        extents: Sequence[Extent],
        new_ids: Sequence[list[int]],
        device: torch.device,
    ) -> None:
        self.extents, self.sizes, self._pool = extents, [len(ids) for ids in new_ids], pool
        self._lengths = [e.length + size for e, size in zip(extents, self.sizes, strict=True)]
        spans = [(e, range(e.length, end)) for e, end in zip(extents, self._lengths, strict=True)]
        rows = (
            [*itertools.chain(*new_ids)],
            [position for _, span in spans for position in span],
            [extent.start + position for extent, span in spans for position in span],
        )
        self.ids, self.positions, self._slots = torch.tensor(rows, device=device)
        self._offsets = [0, *itertools.accumulate(self.sizes)]
        self.last_indices = torch.tensor(self._offsets[1:], device=device) - 1
        self._get_mask = functools.cache(_build_causal_mask)  # shared by the layers

    def attend(
        self,
        layer: int,
        query: Tensor,
        key_value: Tensor,
        scale: float,
        window: int | None,
        softcap: float | None = None,
    ) -> Tensor:
        """Cache `key_value`, and return the attention's output.

        That and `query` are (token, head, width). `key_value` is laid out as the pool's buffers.
        """
        buffer = self._pool.write(layer, self._slots, key_value)
        if has_varlen_kernel(query) and not softcap:
            return self._attend_varlen(query, buffer, scale, window)
        kernel = partial(_attend_capped, softcap) if softcap else scaled_dot_product_attention
        return self._attend_sequentially(query, buffer, partial(kernel, scale=scale), window)

    def _attend_varlen(
        self, query: Tensor, buffer: Tensor, scale: float, window: int | None
    ) -> Tensor:
        keys, values = buffer.transpose(1, 2)
        query_offsets, key_offsets, key_counts = self._varlen_indices
        output: Tensor = varlen_attn(  # type: ignore[assignment]
            *(query, keys, values, query_offsets, key_offsets, max(self.sizes), max(self._lengths)),
            scale=scale,
            window_size=(window - 1 if window else -1, 0),
            enable_gqa=True,
            seqused_k=key_counts,
        )
        return output

    @functools.cached_property
    def _varlen_indices(self) -> list[Tensor]:
        starts = [extent.start for extent in self.extents]
        rows = self._offsets, [*starts, starts[-1] + self._lengths[-1]], self._lengths
        return [self.ids.new_tensor(row, dtype=torch.int32) for row in rows]

    def _attend_sequentially(
        self, query: Tensor, buffer: Tensor, kernel: Callable[..., Tensor], window: int | None
    ) -> Tensor:
        """The heads that share a key become more queries of one head, which read it only once."""
        token_count, _, width = query.shape
        head_count = buffer.shape[1]
        group_size = query.shape[1] // head_count
        grouped = query  # one token's heads are in that order already
        if token_count > 1:
            grouped = query.reshape(token_count, head_count, -1, width).transpose(0, 1)
        queries = grouped.reshape(1, head_count, -1, width)
        keys, values = buffer.chunk(2)
        outputs = []
        for extent, offset, size in zip(self.extents, self._offsets, self.sizes, strict=False):
            skipped = max(extent.length + 1 - window, 0) if window else 0
            span = 2, extent.start + skipped, extent.length + size - skipped
            mask = None
            if size > 1:
                shape = size, extent.length - skipped, window, group_size
                mask = self._get_mask(*shape, query.dtype, query.device)
            own_queries = queries
            if size < token_count:
                own_queries = queries.narrow(2, offset * group_size, size * group_size)
            outputs.append(kernel(own_queries, keys.narrow(*span), values.narrow(*span), mask))
        output = outputs[0] if len(outputs) == 1 else torch.cat(outputs, dim=2)
        if token_count > 1:
            output = output.reshape(grouped.shape).transpose(0, 1)
        return output.reshape(query.shape)


def has_varlen_kernel(query: Tensor) -> bool:
    """Return whether FlashAttention can attend for every transcript in one call."""
    is_supported = query.element_size() == 2 and query.shape[-1] <= _MAX_FLASH_WIDTH
    return query.is_cuda and is_supported and _get_cuda_generation(query.device) >= 8


@functools.cache
def _get_cuda_generation(device: torch.device) -> int:
    return torch.cuda.get_device_capability(device)[0]


def _attend_capped(
    softcap: float, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float
) -> Tensor:
    scores = (query @ key.mT * (scale / softcap)).tanh() * softcap + (0 if mask is None else mask)
    return scores.softmax(-1, dtype=torch.float32).to(value.dtype) @ value


def _build_causal_mask(
    size: int,
    offset: int,
    window: int | None,
    repeats: int,
    dtype: torch.dtype,
    device: torch.device,
) -> Tensor:
    mask = torch.ones(size, offset + size, dtype=torch.bool, device=device).tril(offset)
    if window:
        mask = mask.triu(offset + 1 - window)
    zero = torch.zeros((), dtype=dtype, device=device)
    return zero.where(mask.repeat_interleave(repeats, dim=0), -torch.inf)
