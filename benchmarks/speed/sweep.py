"""Sweeps and what reads their logs, through the command line and in a browser."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path

from selenium.webdriver.support.ui import WebDriverWait

from timed_envs import machine
from timed_envs.benchmarks.markdown import print_row
from timed_envs.benchmarks.report import load_frame
from timed_envs.benchmarks.speed.browser import start_chromium
from timed_envs.benchmarks.speed.timing import format_duration, print_timing, time_call

_SIZES = _SMALL, _LARGE = 10_000, 100_000
_CELL_COUNT = 4
_QUEST_SWEEP = (
    "run --env TimedQuest-v0 --agent richest --agent padder --budget 4 --budget 8 --clock virtual"
)
_COUNT_HEADINGS = "return document.querySelectorAll('#timelines h3').length"


def run_suite() -> None:
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        megabytes = [_time_sweep(size) for size in _SIZES]
        print_row(
            f"`run`: peak memory for {_LARGE:,}",
            f"{megabytes[1]} MB",
            f"for {_SMALL:,}: {megabytes[0]} MB",
        )
        _print_sizes(
            "`run` again, with nothing left to play",
            lambda size: _time_command(_format_sweep(size, size)),
        )
        _print_sizes("`export`", lambda size: _time_command(f"export {size} --out {size}.jsonl"))
        _print_sizes("`load_frame`", lambda size: time_call(load_frame, str(size)))
        _print_sizes("`report`", lambda size: _time_command(f"report {size}"))
        page_times = {size: _time_page(size) for size in _SIZES}
        _print_sizes("opening the page", lambda size: page_times[size][0])
        _print_sizes("sorting and comparing in the page", lambda size: page_times[size][1])


def _format_sweep(size: int, output: object) -> str:
    return f"{_QUEST_SWEEP} --episodes {size // _CELL_COUNT} --out {output}"


def _time_sweep(size: int) -> int:
    """Print the time of a sweep on every core, and return its peak megabytes."""
    serial = _time_command(f"{_format_sweep(size, f'serial-{size}')} --workers 1")
    seconds, megabytes = _run_commands(_format_sweep(size, size))
    count = machine.count_cores()
    shares = (f"{_format_sweep(size // count, f'{size}-{n}')} --workers 1" for n in range(count))
    baselines = ("one core", serial), ("a separate run on each", _run_commands(*shares)[0])
    print_timing(f"`run`: {size:,} quest episodes on {count} cores", seconds, *baselines)
    return megabytes


def _print_sizes(label: str, measure: Callable[[int], float]) -> None:
    small, large = (format_duration(measure(size)) for size in _SIZES)
    print_row(f"{label}: {_LARGE:,} episodes", large, f"{_SMALL:,} episodes: {small}")


def _time_command(arguments: str) -> float:
    return _run_commands(arguments)[0]


def _run_commands(*commands: str) -> tuple[float, int]:
    """Run `commands` at once. Return the seconds, and the peak megabytes of the largest process."""
    start, program = time.perf_counter(), [sys.executable, "-m", "timed_envs"]
    processes = [
        subprocess.Popen(
            program + arguments.split(), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        for arguments in commands
    ]
    peak_kilobytes = 0
    for process, arguments in zip(processes, commands, strict=True):
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise OSError(f"`timed-envs {arguments}` failed with the wait status {status}")
        peak_kilobytes = max(peak_kilobytes, usage.ru_maxrss)
    return time.perf_counter() - start, peak_kilobytes // 1024


def _time_page(size: int) -> list[float]:
    """Return the seconds to show the first episode, and then to show two in another order."""
    with start_chromium() as browser:

        def open_view(view: str, episode_count: int) -> None:
            browser.get(Path(str(size), "report.html").absolute().as_uri() + view)
            wait = WebDriverWait(browser, 120, 0.01)
            wait.until(lambda _: browser.execute_script(_COUNT_HEADINGS) == episode_count)

        comparison = "#episodes?order=filler&compare=7"
        return [time_call(open_view, "", 1), time_call(open_view, comparison, 2)]
