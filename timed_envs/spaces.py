"""Spaces for free text. Gymnasium's `Text` is slow to check, and is blanked by shared memory."""

import ctypes
import multiprocessing
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import utils
from gymnasium.wrappers.utils import create_zero_array

from timed_envs.action import convert_action

SHARED_TEXT_BYTES = 1 << 18
"""The longest observation, in UTF-8, that an `AsyncVectorEnv` carries in shared memory."""
ARRAYS = spaces.Box | spaces.Discrete | spaces.MultiBinary | spaces.MultiDiscrete


class AnyText(spaces.Space[Any]):
    """Every string. `sample` draws from `examples`."""

    def __init__(self, examples: Sequence[str] = ("",)) -> None:
        super().__init__()
        self.examples = tuple(examples)

    @property
    def is_np_flattenable(self) -> bool:
        return False

    def sample(self, mask: Any = None, probability: Any = None) -> str:
        if mask is not None or probability is not None:
            raise ValueError(f"{self} cannot be sampled with a mask or probabilities")
        return self.examples[self.np_random.integers(len(self.examples))]

    def contains(self, x: Any) -> bool:
        return isinstance(x, str)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and other.examples == self.examples

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class Commands(AnyText):
    """Every command, as a string, an `Action` or a dict of its fields."""

    def contains(self, x: Any) -> bool:
        try:
            convert_action(x)
        except TypeError, ValueError:
            return False
        return True


def build_observation_space() -> spaces.Dict:
    """Return the space of the text that an agent is shown, and of the times."""
    bound = 1e300  # check_env warns of infinite bounds
    return spaces.Dict(
        text=AnyText(),
        budget=spaces.Box(0, bound, (), np.float64),
        elapsed=spaces.Box(0, bound, (), np.float64),
        remaining=spaces.Box(-bound, bound, (), np.float64),
    )


def is_numeric(space: spaces.Space[Any]) -> bool:
    """Return whether its members are a fixed set of numbers, however they are nested."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return all(map(is_numeric, space.values() if isinstance(space, spaces.Dict) else space))
    return isinstance(space, ARRAYS)


class _Slot(ctypes.Structure):
    _fields_ = (("size", ctypes.c_int), ("data", ctypes.c_ubyte * SHARED_TEXT_BYTES))


class _SharedTexts(Sequence[str]):
    """A live view of shared memory: `AsyncVectorEnv` reads once, then deep-copies each step."""

    def __init__(self, slots: Any) -> None:
        self._slots = slots

    def __len__(self) -> int:
        return len(self._slots)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return tuple(self)[index]
        slot = self._slots[index]
        return ctypes.string_at(slot.data, slot.size).decode(errors="surrogatepass")

    def __deepcopy__(self, memo: Any) -> tuple[str, ...]:
        return tuple(self)


@spaces.flatten_space.register(AnyText)
def _refuse_flattening(space: AnyText) -> spaces.Box:
    raise ValueError("Text cannot be flattened: put the env inside NumericObservations first")


@create_zero_array.register(AnyText)
def _create_padding(space: AnyText) -> str:
    return ""


@utils.create_shared_memory.register(AnyText)
def _create_slots(space: AnyText, n: int = 1, ctx: Any = multiprocessing) -> Any:
    return ctx.RawArray(_Slot, n)


@utils.read_from_shared_memory.register(AnyText)
def _read_slots(space: AnyText, shared_memory: Any, n: int = 1) -> Any:
    return _SharedTexts(shared_memory)


@utils.write_to_shared_memory.register(AnyText)
def _write_slot(space: AnyText, index: int, value: str, shared_memory: Any) -> None:
    data = value.encode(errors="surrogatepass")
    if len(data) > SHARED_TEXT_BYTES:
        raise ValueError(
            f"A text of {len(data)} bytes is over the {SHARED_TEXT_BYTES} that shared memory "
            "holds: make the vector env with shared_memory=False"
        )
    shared_memory[index].size = len(data)
    ctypes.memmove(shared_memory[index].data, data, len(data))
