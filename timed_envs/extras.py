"""Importing optional dependencies."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Wrap imports that an extra provides, so that a missing one names the install command.

    The garbage collector is paused meanwhile: it would take an eighth of the time to import PyTorch
    and transformers.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This needs {error.name}, from the {extra!r} extra. "
            f'In a clone of timed-envs, run: pip install ".[{extra}]"',
            name=error.name,
        ) from error
    finally:
        if was_enabled:
            gc.enable()
