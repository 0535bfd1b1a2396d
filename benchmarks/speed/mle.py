"""Sandboxes against `docker exec`, and the grader at two sizes. It needs both sandboxes."""

import tempfile
import tracemalloc
from contextlib import closing
from functools import partial
from pathlib import Path

import docker
import numpy as np

from timed_envs.action import Action
from timed_envs.benchmarks.markdown import print_row
from timed_envs.benchmarks.speed import timing
from timed_envs.benchmarks.speed.host_image import create_host_sandbox
from timed_envs.mle import Bubblewrap, Competition, Grader, TimedMLEBench
from timed_envs.sandbox.docker import LABEL

_CLASS_COUNT, _ROW_COUNT = 120, 1023  # the size of dog-breed identification
_IGNORE_SIGTERM = Action("trap '' TERM; (setsid sleep 9 &); sleep 9 & while :; do :; done", 0.1)


def run_suite() -> None:
    with tempfile.TemporaryDirectory() as root, closing(docker.from_env()) as client:
        small, large = _write_competition(root, 1), _write_competition(root, 10)
        for index in range(20_000):
            Path(root, large.name, "prepared/public", f"{index}.jpg").write_bytes(bytes(10_000))
        with TimedMLEBench(small, root, create_host_sandbox()) as baseline_env:
            baseline_env.reset()
            container = client.containers.list(filters={"label": LABEL})[0]
            for sandbox in Bubblewrap(), baseline_env.sandbox:
                with TimedMLEBench(small, root, sandbox) as env:
                    with TimedMLEBench(large, root, sandbox) as large_env:
                        _time_resets(env, large_env)
                    _time_commands(env, container)
        label, baseline = "grading ten times dog-breed's size", _measure_grading(root, small)
        print_row(label, _measure_grading(root, large), f"once: {baseline}")


def _write_competition(root: str, scale: int) -> Competition:
    directory, rng = Path(root, f"dogs-{scale}"), np.random.default_rng(0)
    row_count = _ROW_COUNT * scale
    header = ",".join(["id", *(f"breed{n}" for n in range(_CLASS_COUNT))])
    for name, table in {
        "private/test.csv": np.eye(_CLASS_COUNT)[rng.integers(_CLASS_COUNT, size=row_count)],
        "public/sample_submission.csv": rng.dirichlet(np.ones(_CLASS_COUNT), row_count),
    }.items():
        (path := directory / "prepared" / name).parent.mkdir(parents=True)
        rows = np.column_stack([range(row_count), table])
        np.savetxt(path, rows, "%.17g", ",", header=header, comments="")
    (directory / "leaderboard.csv").write_text("score\n1\n")
    return Competition(directory.name, "multi-class-log-loss")


def _time_resets(small_env: TimedMLEBench, large_env: TimedMLEBench) -> None:
    seconds, baseline = timing.time_medians(large_env.reset, small_env.reset, rounds=7)
    label = f"`reset` on 20,000 files, {type(large_env.sandbox).__name__}"
    timing.print_timing(label, seconds, ("on one", baseline))


def _time_commands(env: TimedMLEBench, container: docker.models.containers.Container) -> None:
    name = type(env.sandbox).__name__
    calls = (partial(run, "/bin/true") for run in (env.step, container.exec_run))
    seconds, baseline = timing.time_medians(*calls, rounds=50)
    timing.print_timing(f"a command, {name}", seconds, ("`docker exec`", baseline))
    overrun = max(timing.time_call(env.step, _IGNORE_SIGTERM) for _ in range(20)) - 0.1
    timing.print_timing(f"from a timeout to the reply, worst of 20, {name}", overrun)


def _measure_grading(root: str, competition: Competition) -> str:
    """Return the time and the peak memory of grading the sample submission."""
    path = Path(root, competition.name, "prepared/public/sample_submission.csv")
    grade = partial(Grader(competition, root).grade, path)
    (seconds,) = timing.time_medians(grade, rounds=3)
    tracemalloc.start()
    assert grade().valid
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{timing.format_duration(seconds)}, {peak_bytes / 1e6:.1f} MB"
