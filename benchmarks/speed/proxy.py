"""The time that `timed-envs proxy` adds to a request."""

import asyncio
import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import median

import aiohttp
import msgspec

from timed_envs.benchmarks.speed.server import start_mock_server
from timed_envs.benchmarks.speed.timing import print_timing

_CONVERSATION_COUNT, _TURN_COUNT = 64, 20


def run_suite() -> None:
    with start_mock_server() as url, _start_proxy(url) as proxy:
        for output_bytes in 300, 3000:
            direct, proxied = (
                asyncio.run(_measure_overhead(*target, output_bytes))
                for target in [(url, ""), proxy]
            )
            label = f"{_CONVERSATION_COUNT} conversations with outputs of {output_bytes:,} bytes"
            print_timing(f"added to the median request by the proxy, {label}", proxied - direct)


@contextmanager
def _start_proxy(base_url: str) -> Iterator[tuple[str, str]]:
    """Yield the base URL and the key of a proxy in a process of its own."""
    command = sys.executable, "-m", "timed_envs", "proxy", "--budget=3600", f"--base-url={base_url}"
    with (
        tempfile.TemporaryDirectory() as directory,
        subprocess.Popen(
            [*command, f"--out={directory}"], stdout=subprocess.PIPE, text=True
        ) as process,
    ):
        try:
            assert process.stdout
            url, key = (process.stdout.readline().strip().partition("=")[2] for _ in range(2))
            yield url, key
        finally:
            process.terminate()


async def _measure_overhead(base_url: str, key: str, output_bytes: int) -> float:
    """Return the median seconds by which a request outlasts the server's own time."""
    overheads = []

    async def converse(session: aiohttp.ClientSession, number: int) -> None:
        messages = [{"role": "user", "content": f"Task {number} of {output_bytes}."}]
        for turn in range(_TURN_COUNT):
            body = msgspec.json.encode({"model": "slow", "messages": messages, "stream": True})
            start = time.perf_counter()
            async with session.post(f"{base_url}/chat/completions", data=body) as response:
                data = await response.read()
            seconds = time.perf_counter() - start
            reply = json.loads(data.splitlines()[0].removeprefix(b"data:"))["choices"][0]["delta"]
            overheads.append(seconds - float(re.findall(r"[\d.]+", reply["content"])[0]))
            output = {"role": "user", "content": f"{turn}".ljust(output_bytes, "x")}
            messages += reply | {"role": "assistant"}, output

    headers = {"Authorization": f"Bearer {key}"}
    async with aiohttp.ClientSession(headers=headers, raise_for_status=True) as session:
        await asyncio.gather(*(converse(session, n) for n in range(_CONVERSATION_COUNT)))
    return median(overheads)
