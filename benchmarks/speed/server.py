"""A mock OpenAI-compatible server, which reports its own latency in each reply."""

import asyncio
import json
import logging
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from random import Random

_HEADERS = (
    b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
)


@contextmanager
def start_mock_server() -> Iterator[str]:
    """Yield the base URL. The model `slow` takes 0.2 to 0.4 s, and any other answers at once.

    `slow-24` spreads 24 events over that time, where the others send one.
    """
    with subprocess.Popen([sys.executable, "-m", __name__], stdout=subprocess.PIPE) as server:
        try:
            assert server.stdout
            yield f"http://127.0.0.1:{int(server.stdout.readline())}/v1"
        finally:
            server.kill()


async def _handle_connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Stream the reply `look`, with the seconds since the whole request arrived."""
    rng = Random()
    while await reader.read(1):
        headers = (await reader.readuntil(b"\r\n\r\n")).lower()
        request = await reader.readexactly(int(headers.split(b"content-length:")[1].split()[0]))
        start, model = time.perf_counter(), request[:50]
        writer.write(_HEADERS)
        if b"slow" in model:
            seconds, count = rng.uniform(0.2, 0.4), 24 if b"slow-24" in model else 1
            for index in range(count):
                if index:
                    writer.write(_format_chunk(_format_event(" ")))
                await asyncio.sleep(seconds / count)
        event = _format_event(f"REASONING: {time.perf_counter() - start}\nACTION: look")
        writer.write(_format_chunk(event + b"data: [DONE]\n\n") + _format_chunk(b""))


def _format_event(text: str) -> bytes:
    return b"data: %b\n\n" % json.dumps({"choices": [{"delta": {"content": text}}]}).encode()


def _format_chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)


async def _serve_forever() -> None:
    asyncio.get_running_loop().set_exception_handler(lambda *_: None)  # clients disconnect at will
    logging.getLogger("asyncio").setLevel(logging.ERROR)
    server = await asyncio.start_server(
        _handle_connection, "127.0.0.1", limit=1 << 24, backlog=1024
    )
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(_serve_forever())
