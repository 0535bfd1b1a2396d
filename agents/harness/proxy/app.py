"""The proxy's routes, and the checks that precede any handler."""

import json
import time
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import msgspec
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.routing import Route
from starlette.types import ASGIApp, Lifespan

from timed_envs.agents.harness.loopback import build_error

MAX_REQUEST_BYTES = 32 << 20


class IncomingRequest(NamedTuple):
    """A harness's request. `path` is relative to the base URL, and `time` is of its arrival."""

    method: str
    path: str
    query: str
    headers: Headers
    fields: dict[str, Any]
    time: float


type Handler = Callable[[IncomingRequest], ASGIApp]
"""Returns the response, or raises `ValueError` for a malformed request."""


def build_app(handlers: Mapping[str, Handler], lifespan: Lifespan[Any] | None = None) -> Starlette:
    """Return an application with a handler for each method and path, such as `GET /models`."""
    routes = list[Route]()
    for name, handler in handlers.items():
        method, path = name.split()
        endpoint: Callable[[Request], Awaitable[Any]] = partial(_handle_request, handler, path)
        # Anthropic's clients add `/v1` to the base URL, and OpenAI's do not.
        routes += (Route(f"{root}{path}", endpoint, methods=[method]) for root in ("/v1", "/v1/v1"))
    not_found = build_error(404, "not_found", f"The proxy serves only {', '.join(handlers)}")
    return Starlette(
        routes=routes, exception_handlers={404: lambda *_: not_found}, lifespan=lifespan
    )


def encode_json(value: object) -> bytes:
    """Return `value` as JSON. Half a surrogate pair, which truncated output may have, is kept."""
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        return json.dumps(value).encode()


async def _handle_request(handler: Handler, path: str, request: Request) -> ASGIApp:
    arrival_time, headers = time.perf_counter(), request.headers
    try:
        if (body := await _read_body(request)) is None:
            message = f"A request may have at most {MAX_REQUEST_BYTES} bytes"
            return build_error(413, "request_too_large", message)
        fields = _decode_json(body) if request.method == "POST" else {}
        query = request.scope["query_string"].decode("latin-1")
        return handler(IncomingRequest(request.method, path, query, headers, fields, arrival_time))
    except (ValueError, RecursionError, ClientDisconnect) as error:
        return build_error(400, "invalid_request", f"The proxy cannot use this request: {error}")


async def _read_body(request: Request) -> bytearray | None:
    """Return the body, or None as soon as it is known to be over the limit."""
    if int(request.headers.get("content-length", 0)) > MAX_REQUEST_BYTES:
        return None
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_REQUEST_BYTES:
            return None
    return body


def _decode_json(body: bytearray) -> dict[str, Any]:
    try:
        fields = msgspec.json.decode(body)
    except ValueError:  # `json` also takes half a surrogate pair, and a byte-order mark
        fields = json.loads(body)
    if not isinstance(fields, dict):
        raise ValueError("its body is not a JSON object")
    return fields
