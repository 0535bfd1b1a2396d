"""Validation of the arguments that users pass, with errors that name the bad value."""

import difflib
import math
from collections.abc import Collection
from numbers import Integral, Real

import numpy as np


def validate_number(name: str, value: object, *, allow_zero: bool = False) -> float:
    """Return `value` as a float if it is finite and positive, or else raise `ValueError`."""
    if isinstance(value, np.ndarray) and value.shape == ():
        value = value.item()
    if isinstance(value, Real) and not isinstance(value, bool):
        result = float(value)
        if math.isfinite(result) and (result > 0 or (allow_zero and result == 0)):
            return result
    bound = "of 0 or more" if allow_zero else "above 0"
    raise ValueError(f"{name} must be a finite number {bound}, not {value!r}")


def validate_probability(name: str, value: object) -> float:
    """Return `value` as a float if it is from 0 to 1, or else raise `ValueError`."""
    if (probability := validate_number(name, value, allow_zero=True)) > 1:
        raise ValueError(f"{name} must be from 0 to 1, not {value!r}")
    return probability


def validate_integer(name: str, value: object, low: int = 0, high: int | None = None) -> int:
    """Return `value` as an int if it is one from `low` to `high`, or else raise `ValueError`."""
    if isinstance(value, Integral) and not isinstance(value, bool):
        result = int(value)
        if result >= low and (high is None or result <= high):
            return result
    bound = f"of {low} or more" if high is None else f"from {low} to {high}"
    raise ValueError(f"{name} must be a whole number {bound}, not {value!r}")


def validate_choice(name: str, value: str, choices: Collection[str]) -> str:
    """Return `value` if it is among `choices`, or else raise `ValueError` with the nearest."""
    if value in choices:
        return value
    nearest = " or ".join(map(repr, difflib.get_close_matches(str(value), choices)))
    hint = f" Did you mean {nearest}?" if nearest else ""
    raise ValueError(f"Unknown {name} {value!r}.{hint} Choose from: {', '.join(choices)}.")


def validate_flag(name: str, value: object) -> bool:
    """Return `value` if it is True or False, or else raise `ValueError`."""
    if isinstance(value, bool):
        return value
    raise ValueError(f"{name} must be True or False, not {value!r}")
