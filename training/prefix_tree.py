"""Running common prefixes once. A group shares its prompt, and often its first turns.

A tree is one row of tokens in depth-first order, so its `position_ids` determine its shape.
"""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from timed_envs.agents.llm.hf import llama

IGNORE_INDEX = -100
_PADDING = {"input_ids": 0, "labels": IGNORE_INDEX, "position_ids": 0}
# Attention over this many tokens for each unit of width has about as many operations as the rest
# of a layer, forward and backward.
_ATTENTION_LENGTH_PER_WIDTH = 3.5

type TokenRow = dict[str, NDArray[np.int32]]


class PrefixTree(NamedTuple):
    """A batch as one row, with a token for each distinct prefix.

    Attributes:
        inputs: The model's `input_ids`, `position_ids` and `attention_mask`.
        indices: For each token of the batch, its index in that row.
    """

    inputs: dict[str, Tensor]
    indices: Tensor


def supports_trees(config: Any) -> bool:
    """Return whether tokens interact only in attention that takes any mask, alike in each layer."""
    takes_mask = config._attn_implementation in ("sdpa", "eager")
    has_layer_kinds = len(set(getattr(config, "layer_types", None) or ())) > 1
    return config.model_type in llama.MODEL_TYPES and takes_mask and not has_layer_kinds


def build_prefix_tree(model: Any, input_ids: Tensor, mask: Tensor) -> PrefixTree | None:
    """Return the tree of the tokens in `mask`, if `model` can run it in fewer operations."""
    config, (row_count, length) = model.config, input_ids.shape
    if row_count == 1 or not supports_trees(config):
        return None
    rows = [row[keep].tolist() for row, keep in zip(input_ids, mask.bool(), strict=True)]
    tokens, positions, previous, path = list[int](), list[int](), list[int](), list[int]()
    paths = {}
    for index, row in sorted(enumerate(rows), key=lambda pair: pair[1]):
        shared = _count_common_prefix(previous, row)
        paths[index] = path = [*path[:shared], *range(len(tokens), len(tokens) + len(row) - shared)]
        tokens += row[shared:]
        positions += range(shared, len(row))
        previous = row
    size, dense_length = len(tokens), _ATTENTION_LENGTH_PER_WIDTH * config.hidden_size
    if size * (dense_length + size) >= row_count * length * (dense_length + length):
        return None
    position_ids = input_ids.new_tensor([positions])
    inputs = {
        "input_ids": input_ids.new_tensor([tokens]),
        "position_ids": position_ids,
        "attention_mask": _build_tree_mask(model, position_ids),
    }
    nodes = input_ids.new_tensor([node for index in range(row_count) for node in paths[index]])
    return PrefixTree(inputs, torch.zeros_like(input_ids).masked_scatter(mask.bool(), nodes))


def pack_trees(rows: Iterable[TokenRow], length: int) -> Iterator[TokenRow]:
    """Yield trees of up to `length` tokens, or of one longer row. Only neighbours share tokens.

    Sharing ends before the token that predicts a row's first label, so each label has its own.
    """
    branches, size, previous = list[TokenRow](), 0, np.empty(0, np.int32)
    for row in rows:
        ids, max_shared = row["input_ids"], int((row["labels"] != IGNORE_INDEX).argmax()) - 1
        shared = _count_common_prefix(previous, ids[: max(max_shared, 0)])
        if branches and size + len(ids) - shared > length:
            yield _join_branches(branches)
            branches, size, shared = [], 0, 0
        positioned = row | {"position_ids": np.arange(len(ids), dtype=np.int32)}
        branches.append({name: values[shared:] for name, values in positioned.items()})
        size, previous = size + len(ids) - shared, ids
    yield _join_branches(branches)


def collate_trees(trees: list[dict[str, list[int]]]) -> dict[str, Tensor]:
    """Return a batch of `trees`. Each padding token is a root, which nothing attends to."""
    return {
        name: pad_sequence([torch.tensor(tree[name]) for tree in trees], True, value)
        for name, value in _PADDING.items()
    }


def apply_tree_masks(model: Any) -> AbstractContextManager[Any]:
    """Return a context in which `model` reads each row as the tree of its `position_ids`."""

    def add_mask(module: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        return args, kwargs | {"attention_mask": _build_tree_mask(model, kwargs["position_ids"])}

    decoder: torch.nn.Module = model.base_model
    return decoder.register_forward_pre_hook(add_mask, with_kwargs=True)


def _build_tree_mask(model: Any, position_ids: Tensor) -> Tensor:
    """Return the additive mask with which each token attends to itself and its ancestors."""
    depths = position_ids[:, None, :, None] - position_ids[:, None, None, :]  # query less key
    # A key's subtree ends at the first later token that is no deeper than it.
    is_attended = ((depths <= 0).tril(-1).cumsum(dim=2) == 0).tril()
    if window := getattr(model.config, "sliding_window", None):
        is_attended &= depths < window
    return torch.zeros((), dtype=model.dtype, device=depths.device).where(is_attended, -torch.inf)


def _count_common_prefix(first: Any, second: Any) -> int:
    size = min(len(first), len(second))
    return int(np.append(np.not_equal(first[:size], second[:size]), True).argmax())


def _join_branches(branches: list[TokenRow]) -> TokenRow:
    return {name: np.concatenate([branch[name] for branch in branches]) for name in _PADDING}
