"""The worker process, which makes every call to math-verify and reasoning-gym.

Each answer is checked in a forked child with resource limits, whose only output is its exit status.
So no answer can stop this process, or affect another's grade. This file runs as a script, and
imports nothing from `timed_envs`.
"""

import logging
import os
import pickle
import random
import re
import resource
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

CPU_TIMEOUT_SECONDS = 1
WALL_TIMEOUT_SECONDS = 60
MEMORY_LIMIT_BYTES = 512 << 20

_RELATIVE_TOLERANCE = 1e-4
_DENIED_EVENT_PREFIXES = (
    *("ctypes.", "shutil.", "socket.", "subprocess.", "os.exec", "os.fork", "os.kill", "os.link"),
    *("os.ch", "os.mkdir", "os.posix_spawn", "os.re", "os.rmdir", "os.sy", "os.truncate"),
)
# These accept only an index below `size`, so each item needs a data set of its own.
_FIXED_SIZE_TASKS = "acre", "gsm_symbolic", "list_functions", "word_ladder"


def check_equivalence(answer: str, reference: str) -> bool:
    """Return whether math-verify finds `answer` equal to `reference`, within the limits."""
    _warm_up_parser()
    return run_restricted(lambda: _verify_latex(answer, reference))


def check_full_score(answer: str, task: str, pickled_config: bytes, entry: dict[str, Any]) -> bool:
    """Return whether a reasoning-gym task gives `answer` its full score, within the limits."""
    dataset = _load_dataset(task, pickled_config)
    return run_restricted(lambda: bool(dataset.score_answer(answer, entry) == 1))


def validate_config(task: str, pickled_config: bytes) -> None:
    """Raise an exception if a reasoning-gym task does not accept a config."""
    _load_dataset(task, pickled_config)


def generate_entry(task: str, pickled_config: bytes, item_seed: int) -> Any:
    """Return a reasoning-gym task's `question`, `answer` and `metadata` for a seed."""
    random.seed(item_seed)  # some tasks use the global generator
    if task in _FIXED_SIZE_TASKS:
        return _create_dataset(task, pickled_config, item_seed)[0]
    entry = _load_dataset(task, pickled_config)[item_seed]
    if task == "intermediate_integration":  # whose answer may be an unevaluated `Integral`
        from sympy import sympify

        entry["answer"] = str(sympify(entry["answer"]).doit())
    return entry


FUNCTIONS: dict[str, Callable[..., Any]] = {
    function.__name__: function
    for function in (check_equivalence, check_full_score, validate_config, generate_entry)
}


def serve_requests() -> None:
    """Answer each pickled request with a result and an error, until standard input closes."""
    responses = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # some tasks print
    logging.disable()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with suppress(EOFError, BrokenPipeError), responses:
        while True:
            name, arguments = pickle.load(sys.stdin.buffer)
            try:
                response = FUNCTIONS[name](*arguments), ""
            except ImportError, OSError:
                raise
            except Exception as error:
                response = None, str(error) or repr(error)
            responses.write(pickle.dumps(response))
            responses.flush()


def run_restricted(check: Callable[[], bool]) -> bool:
    """Run `check` in a child. It is false if it raises, exceeds a limit or has a side effect."""
    if not (child_id := os.fork()):
        is_correct = False
        try:
            _restrict_process()
            is_correct = check()
        finally:
            os._exit(0 if is_correct else 1)
    return os.waitpid(child_id, 0)[1] == 0


def _restrict_process() -> None:
    """Limit this process's time and memory, and deny it writes, processes and sockets."""
    sys.dont_write_bytecode = True
    for descriptor in 0, 2:
        os.dup2(1, descriptor)
    os.closerange(3, 256)
    for number in signal.SIGPROF, signal.SIGALRM:  # the default action also ends a call into C
        signal.signal(number, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_PROF, CPU_TIMEOUT_SECONDS)
    signal.alarm(WALL_TIMEOUT_SECONDS)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(OSError, ValueError):  # only Linux has /proc, and a lower limit may be set
        used_bytes = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used_bytes + MEMORY_LIMIT_BYTES,) * 2)
    sys.addaudithook(_deny_side_effects)


def _deny_side_effects(event: str, arguments: tuple[Any, ...]) -> None:
    is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR | os.O_CREAT)
    if is_write or event.startswith(_DENIED_EVENT_PREFIXES):
        os._exit(1)


def _verify_latex(answer: str, reference: str) -> bool:
    from math_verify import verify

    expected, actual = _parse_latex(reference), _parse_latex(answer)
    if not verify(expected, actual, timeout_seconds=None):
        return False
    return "%" in answer + reference or not _are_different_numbers(expected[0], actual[0])


def _are_different_numbers(first: Any, second: Any) -> bool:
    """Compare by relative error. math-verify rounds, so it finds all small numbers equal."""
    if not all(getattr(value, "is_number", False) and value.is_finite for value in (first, second)):
        return False
    error = abs((first - second).evalf(30))
    return bool(error > _RELATIVE_TOLERANCE * abs(first.evalf(30)) and not first.equals(second))


def _parse_latex(text: str) -> list[Any]:
    """Parse all of `text` as LaTeX. The library's other extractors call `eval`, or take a part."""
    from math_verify import LatexExtractionConfig, parse

    text = " ".join(text.replace(r"\$", "").replace("$", "").split())
    text = re.sub(r"(?<![\\A-Za-z])pi\b", r"\\pi", text).replace("**", "^").replace("\u00b0", "")
    config = LatexExtractionConfig(boxed_match_priority=0)
    return list(parse(rf"\boxed{{{text}}}", [config], "no_fallback", "first_match", None))


@cache
def _warm_up_parser() -> None:
    """Load the lazy imports and parser tables once, so that no child spends its timeout on them."""
    _verify_latex(r"x = \frac{\sqrt{8}}{2} + \sin(y)^2", r"(1.5 - 2y) \cdot \pi")
    _verify_latex(r"(1, 2]", r"\{1, 2\}")


def _create_dataset(task: str, pickled_config: bytes, seed: int = 1) -> Any:
    from reasoning_gym import create_dataset

    return create_dataset(task, seed=seed, size=1, **pickle.loads(pickled_config))


_load_dataset = lru_cache(maxsize=32)(_create_dataset)

if __name__ == "__main__":
    serve_requests()
