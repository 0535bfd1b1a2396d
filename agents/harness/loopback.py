"""Serving an ASGI application on loopback, from a thread."""

import secrets
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from timed_envs.extras import require_extra
from timed_envs.validation import validate_integer

with require_extra("proxy"):
    import uvicorn
    from starlette.responses import JSONResponse
    from starlette.types import ASGIApp, Receive, Scope, Send

# Longer than clients keep an idle connection, or a request could meet one that is being closed.
_KEEP_ALIVE_SECONDS = 3600


@contextmanager
def serve_app(app: ASGIApp, port: int = 0) -> Iterator[str]:
    """Yield the server's URL. A `port` of 0 picks a free one."""
    validate_integer("port", port, high=65535)
    config = uvicorn.Config(
        app,
        interface="asgi3",
        log_config=None,
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        date_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=1,
    )
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", port), backlog=config.backlog) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def serve_with_key(app: ASGIApp, port: int = 0) -> Iterator[tuple[str, str]]:
    """Yield the URL and a new key, which a request needs as its bearer token or `x-api-key`."""
    key = f"timed-{secrets.token_urlsafe()}"
    expected = {b"authorization": f"Bearer {key}".encode(), b"x-api-key": key.encode()}
    refusal = build_error(401, "invalid_api_key", "Use the key that this server printed")

    async def authenticate(scope: Scope, receive: Receive, send: Send) -> None:
        is_allowed = scope["type"] == "lifespan" or any(
            name in expected and secrets.compare_digest(value, expected[name])
            for name, value in scope["headers"]
        )
        await (app if is_allowed else refusal)(scope, receive, send)

    with serve_app(authenticate, port) as url:
        yield url, key


def describe_error(code: str, message: str) -> dict[str, Any]:
    """Return an error's body, in a form that both OpenAI's and Anthropic's clients read."""
    error = {"type": "invalid_request_error", "code": code, "message": message}
    return {"type": "error", "error": error}


def build_error(status: int, code: str, message: str) -> JSONResponse:
    """Return an error response. Unless `status` is 5xx, it asks clients not to retry."""
    headers = {"x-should-retry": "false"} if status < 500 else None
    return JSONResponse(describe_error(code, message), status, headers)
