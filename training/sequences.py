"""Episodes that have several contexts, since a harness rewrote its history.

TRL takes one row for each episode, so their sequences are joined in it, and split for the model.
"""

from collections.abc import Iterable
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence


class SplitBatch:
    """A batch with a row for each sequence. `indices` has the source of each token, or -1."""

    def __init__(self, input_ids: Tensor, indices: Tensor) -> None:
        self._shape, self._indices, self._is_token = input_ids.shape, indices, indices >= 0
        self.input_ids = input_ids.flatten()[indices]
        self.attention_mask = self._is_token.long()

    def split_values(self, values: Tensor) -> Tensor:
        """Return `values` of each joined row's last tokens, for all but each sequence's first."""
        padded = pad(values, (self._shape[1] - values.shape[1], 0))
        return (padded.flatten()[self._indices] * self._is_token)[:, 1:]

    def join_values(self, values: Tensor, count: int) -> Tensor:
        """Invert `split_values`, for the last `count` tokens of each joined row."""
        is_token = self._is_token[:, 1:]
        joined = values.new_zeros(self._shape.numel())
        joined = joined.index_put((self._indices[:, 1:][is_token],), values[is_token])
        return joined.view(self._shape)[:, -count:]


class SequenceBoundaries:
    """Where each sequence starts, for the rows of one batch. TRL passes on only their ids."""

    def __init__(self, rows: Iterable[tuple[list[int], list[int]]]) -> None:
        self._starts = {tuple(ids): starts for ids, starts in rows if len(starts) > 1}

    def split_rows(self, input_ids: Tensor, attention_mask: Tensor) -> SplitBatch | None:
        """Return the batch by sequences, or None if each row is just one."""
        if not self._starts:
            return None
        sequences = list[Tensor]()
        indices = torch.arange(input_ids.numel(), device=input_ids.device).view_as(input_ids)
        for ids, row_indices, is_token in zip(
            input_ids, indices, attention_mask.bool(), strict=True
        ):
            starts = self._starts.get(tuple(ids[is_token].tolist()), [0])
            sequences += (row_indices[is_token][a:b] for a, b in pairwise([*starts, None]))
        if len(sequences) == len(input_ids):
            return None
        return SplitBatch(input_ids, pad_sequence(sequences, batch_first=True, padding_value=-1))
