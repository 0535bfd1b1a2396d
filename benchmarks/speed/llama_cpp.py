"""Starting llama.cpp's server, for benchmarks and tests."""

import json
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any


@contextmanager
def start_llama_server(program: str, gguf: str, *options: str) -> Iterator[str]:
    """Yield the URL of a server on loopback, once it has loaded the model."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    command = program, "-m", gguf, "--host", "127.0.0.1", "--port", str(port), *options
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(command, stdout=log, stderr=log) as server,
    ):
        try:
            while server.poll() is None:
                with suppress(OSError):
                    post_json(f"{url}/health", None)
                    break
                time.sleep(0.1)
            else:
                log.seek(0)
                raise OSError(f"{program} exited: {log.read()[-2000:].decode(errors='replace')}")
            yield url
        finally:
            server.kill()


def post_json(url: str, fields: dict[str, Any] | None) -> Any:
    """Return the JSON reply to a POST of `fields`, or to a GET if they are None."""
    with urllib.request.urlopen(url, fields and json.dumps(fields).encode()) as reply:  # type: ignore[arg-type]
        return json.load(reply)
