"""Sliding-window attention whose cost is linear in the transcript's length.

On a CPU, masked attention computes every pair of tokens and then discards most of them.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers import AttentionInterface, AttentionMaskInterface

NAME = "timed_envs_window"


def _compute_window_attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    scaling: float,
    sliding_window: int,
    **_: Any,
) -> tuple[Tensor, None]:
    """Split the row into blocks of one window, each attending to itself and the previous one."""
    batch, _heads, length, _width = query.shape
    size = sliding_window
    query, key = query.to(value.dtype), key.to(value.dtype)  # under autocast, they differ

    def split_blocks(tensor: Tensor) -> Tensor:  # from (batch, heads, length, width)
        padded = pad(tensor, (0, 0, 0, -length % size))
        return torch.unflatten(padded, 2, (-1, size)).transpose(1, 2)

    def prepend_previous(tensor: Tensor) -> Tensor:
        blocks = split_blocks(tensor)
        previous = pad(blocks[:, :-1], (0, 0, 0, 0, 0, 0, 1, 0))
        return torch.cat([previous, blocks], dim=3).flatten(0, 1)

    if attention_mask is None:
        attention_mask = query.new_ones(batch, length, dtype=torch.bool)
    band = query.new_ones(size, 2 * size, dtype=torch.bool).tril(size).triu(1)
    mask = band & prepend_previous(attention_mask[:, None, :, None].bool()).mT
    # Unfused, since on a CPU the fused kernel's backward pass takes several times as long.
    scores = split_blocks(query * scaling).flatten(0, 1) @ prepend_previous(key).mT
    scores += torch.where(mask, 0, -1e4).to(scores.dtype)
    output = scores.softmax(dim=-1) @ prepend_previous(value)
    return output.unflatten(0, (batch, -1)).transpose(2, 3).flatten(1, 2)[:, :length], None


AttentionInterface.register(NAME, _compute_window_attention)
AttentionMaskInterface.register(NAME, lambda attention_mask=None, **_: attention_mask)
