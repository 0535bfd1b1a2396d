"""The keys and values of every transcript, in one buffer for each layer."""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

_GROWTH_FACTOR = 1.5
_MIN_CAPACITY = 256


@dataclass
class Context:
    """A transcript's ids, and the model's cache of the first `cached_length` of them."""

    ids: list[int]
    cached_length: int = 0
    cache: Any = field(default=None, repr=False)


@dataclass(eq=False)
class Extent:
    """One transcript's range of the buffers, and the state of each of its recurrent layers."""

    start: int
    capacity: int
    length: int = 0
    states: dict[int, tuple[Tensor, Tensor]] = field(default_factory=dict)


class KVPool:
    """Allocates extents from the end of the buffers, and compacts them when they are full.

    An extent is free once nothing refers to it. A buffer is (key or value, head, token, width).
    """

    def __init__(self) -> None:
        self._buffers: dict[int, Tensor] = {}
        self._extents: weakref.WeakSet[Extent] = weakref.WeakSet()
        self._capacity = self._end = 0

    def reserve(self, extents: Sequence[Extent | None], lengths: Sequence[int]) -> list[Extent]:
        """Return `extents`, each created or moved if need be so that it can hold its length."""
        reserved = [extent or Extent(0, 0) for extent in extents]
        capacities = {
            extent: max(int(length * _GROWTH_FACTOR), _MIN_CAPACITY)
            for extent, length in zip(reserved, lengths, strict=True)
            if length > extent.capacity
        }
        if capacities:
            self._extents.update(capacities)
            if self._end + sum(capacities.values()) <= self._capacity:
                self._move_extents(capacities, self._capacity)
            else:
                capacities = {extent: extent.capacity for extent in self._extents} | capacities
                self._end = 0
                self._move_extents(capacities, int(sum(capacities.values()) * _GROWTH_FACTOR), True)
        return reserved

    def copy_extent(self, source: Extent) -> Extent:
        """Return a new extent with the contents of `source`."""
        (copy,) = self.reserve([None], [source.length])
        copy.length, copy.states = source.length, dict(source.states)
        for buffer in self._buffers.values():
            buffer.narrow(2, copy.start, copy.length)[:] = buffer.narrow(
                2, source.start, copy.length
            )
        return copy

    def write(self, layer: int, positions: Tensor, new: Tensor) -> Tensor:
        """Store keys and values at `positions` of a layer's buffer, and return the buffer."""
        if (buffer := self._buffers.get(layer)) is None:
            buffer = self._buffers[layer] = _allocate_like(new, self._capacity)
        return buffer.index_copy_(2, positions, new)

    def _move_extents(self, capacities: dict[Extent, int], size: int, is_new: bool = False) -> None:
        moves = []
        for extent, capacity in capacities.items():
            moves.append((extent.start, self._end, extent.length))
            extent.start, extent.capacity = self._end, capacity
            self._end += capacity
        self._capacity = size
        for layer, old in self._buffers.items():
            buffer = self._buffers[layer] = _allocate_like(old, size) if is_new else old
            for source, target, length in moves:
                if length:
                    buffer.narrow(2, target, length)[:] = old.narrow(2, source, length)


def _allocate_like(buffer: Tensor, token_count: int) -> Tensor:
    return buffer.new_empty(*buffer.shape[:2], token_count, buffer.shape[3])
