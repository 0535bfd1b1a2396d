"""Timing and printing helpers of the speed benchmarks."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from statistics import median
from typing import Any

from timed_envs.benchmarks.markdown import print_row


def time_call(function: Callable[..., object], *args: object) -> float:
    """Return the seconds that `function(*args)` takes."""
    start = time.perf_counter()
    function(*args)
    return time.perf_counter() - start


def time_step(env: Any, actions: Sequence[object], **reset_args: Any) -> float:
    """Reset `env`, and return the mean seconds of a step over `actions`."""
    env.reset(**reset_args)
    return time_call(list, map(env.step, actions)) / len(actions)


def measure_medians(*trials: Callable[[], float], rounds: int) -> list[float]:
    """Return each trial's median after a warm-up. They are interleaved, to share any drift."""
    results = [[trial() for trial in trials] for _ in range(rounds + 1)]
    return [median(column) for column in zip(*results[1:], strict=True)]


def time_medians(*functions: Callable[[], object], rounds: int) -> list[float]:
    """Return the median seconds of a call to each of `functions`."""
    return measure_medians(*(partial(time_call, f) for f in functions), rounds=rounds)


def format_duration(seconds: float) -> str:
    """Return `seconds` in µs, ms or s."""
    if seconds < 1e-3:
        return f"{seconds * 1e6:.0f} µs"
    return f"{seconds * 1e3:.1f} ms" if seconds < 1 else f"{seconds:.1f} s"


def print_timing(label: str, seconds: float, *baselines: tuple[str, float]) -> None:
    """Print a row with `seconds`, and each baseline's name, seconds and ratio to `seconds`."""
    texts = (f"{name}: {format_duration(t)} ({t / seconds:.2f} times)" for name, t in baselines)
    print_row(label, format_duration(seconds), "; ".join(texts))
