"""The wait for the first turn of `make demo`, against loading its model alone."""

import os
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from timed_envs.benchmarks.speed.timing import measure_medians, print_timing

_ROOT = Path(__file__).resolve().parents[2]
_LOAD_MODEL = """
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
for loader in AutoTokenizer, AutoModelForCausalLM:
    loader.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
print("> loaded", flush=True)
"""


def run_suite() -> None:
    with TemporaryDirectory() as directory:

        def time_demo() -> float:
            output = Path(directory, str(time.monotonic_ns()))
            return _time_first_command("make", "demo", f"VENV={sys.prefix}", f"DEMO_OUT={output}")

        time_loading = partial(_time_first_command, sys.executable, "-c", _LOAD_MODEL)
        seconds, baseline = measure_medians(time_demo, time_loading, rounds=5)
    print_timing("`make demo`, to its first turn", seconds, ("loading the model alone", baseline))


def _time_first_command(*command: str) -> float:
    """Return the seconds until `command` prints a line that starts with `>`."""
    start = time.perf_counter()
    with subprocess.Popen(
        command, cwd=_ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, process_group=0
    ) as process:
        if not any(line.startswith(b">") for line in process.stdout or ()):
            raise OSError(f"{command[0]} ended with status {process.wait()} before its first turn")
        seconds = time.perf_counter() - start
        os.killpg(process.pid, signal.SIGKILL)
    return seconds
