"""`timed-envs proxy`: each request goes on with the condition's text, and its reply is recorded."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from pathlib import Path

import aiohttp
from starlette.types import ASGIApp, Receive, Scope, Send

from timed_envs.agents.harness.loopback import build_error, describe_error, serve_with_key
from timed_envs.agents.harness.proxy.app import Handler, IncomingRequest, build_app, encode_json
from timed_envs.agents.harness.proxy.config import ProxyConfig
from timed_envs.agents.harness.proxy.conversation import RoundTrip
from timed_envs.agents.harness.proxy.log import open_conversation_log
from timed_envs.agents.harness.proxy.protocols import PROTOCOLS, ChatRequest, Protocol
from timed_envs.agents.harness.proxy.tracker import ConversationTracker
from timed_envs.agents.harness.proxy.upstream import Upstream, filter_headers
from timed_envs.agents.llm.openai.errors import ServerError
from timed_envs.agents.llm.openai.response import BodyReader
from timed_envs.agents.llm.servers import get_credentials

# Harnesses that retry on a 400 do not on a 403.
_CUTOFF_ERROR = 403, "time_budget_exceeded", "This conversation is past its cutoff, so it is over"
_TIMER_SLACK_SECONDS = 0.002  # the loop rounds its timers, and none may fire before the cutoff
_UNTIMED_ROUTES = "GET /models", "POST /messages/count_tokens", "POST /responses/input_tokens"


@contextmanager
def serve_proxy(
    config: ProxyConfig,
    directory: Path,
    base_url: str | None = None,
    key_variable: str | None = None,
    port: int = 0,
) -> Iterator[tuple[str, str]]:
    """Yield the base URL and the key for a harness. Leaving the context closes its conversations.

    Args:
        config: The budget and the condition.
        directory: The run's output directory.
        base_url: The model's server. By default `OPENAI_BASE_URL`, or else OpenAI's.
        key_variable: The environment variable with that server's key, if not `OPENAI_API_KEY`.
        port: On 127.0.0.1. By default a free one.
    """
    config.load_stack()  # fail before the directory is made
    upstream = Upstream(*get_credentials(base_url, key_variable))
    with open_conversation_log(directory, config) as log:
        tracker = ConversationTracker(config, log, upstream.sanitize_text)

        def relay_request(protocol: Protocol, request: IncomingRequest) -> ASGIApp:
            round_trip = tracker.begin_round_trip(
                ChatRequest(protocol, request.fields), request.time
            )
            if round_trip is None:
                return build_error(*_CUTOFF_ERROR)
            return _RelayedResponse(upstream, tracker, request, round_trip)

        @asynccontextmanager
        async def manage_lifespan(app: object) -> AsyncIterator[None]:
            async with upstream.open_session():
                yield
            tracker.close_all()

        handlers: dict[str, Handler] = {
            f"POST {p.path}": partial(relay_request, p) for p in PROTOCOLS
        }
        handlers |= dict.fromkeys(_UNTIMED_ROUTES, partial(_RelayedResponse, upstream, tracker))
        with serve_with_key(build_app(handlers, manage_lifespan), port) as (url, key):
            yield f"{url}/v1", key


class _RelayedResponse:
    """An ASGI response that is the server's. A stream's chunks are passed on as they arrive."""

    def __init__(
        self,
        upstream: Upstream,
        tracker: ConversationTracker,
        request: IncomingRequest,
        round_trip: RoundTrip | None = None,
    ) -> None:
        self._upstream, self._tracker, self._request = upstream, tracker, request
        self._round_trip = round_trip  # until it has been recorded
        self._has_started = self._is_disconnected = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        cutoff_time = self._round_trip.conversation.get_cutoff_time() if self._round_trip else None
        error = None
        try:
            delay = cutoff_time and cutoff_time - time.perf_counter() + _TIMER_SLACK_SECONDS
            async with asyncio.timeout(delay) as timeout:
                watcher = asyncio.create_task(self._expire_on_disconnect(receive, timeout))
                try:
                    await self._forward_response(send)
                finally:
                    watcher.cancel()
        except (aiohttp.ClientError, TimeoutError) as failure:
            if self._is_disconnected:
                self._record_disconnection()
            elif timeout.expired():
                self._record_cutoff()
                error = _CUTOFF_ERROR
            else:
                cause = ServerError(None, f"{type(failure).__name__}: {failure}")
                self._record_failure(cause)
                message = f"The proxy's upstream failed: {self._upstream.redact_error(cause)}"
                error = 502, "bad_gateway", message
        except asyncio.CancelledError:
            self._record_failure(ServerError(None, "The proxy was stopped during a reply"))
            error = 503, "proxy_stopped", "The proxy is stopping"
        if error and self._has_started:
            event = b"\n\nevent: error\ndata: %b\n\n" % encode_json(describe_error(*error[1:]))
            await send({"type": "http.response.body", "body": event})
        elif error:
            await build_error(*error)(scope, receive, send)

    async def _expire_on_disconnect(self, receive: Receive, timeout: asyncio.Timeout) -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        if not timeout.expired():
            self._is_disconnected = True
            timeout.reschedule(0)

    async def _forward_response(self, send: Send) -> None:
        fields = self._round_trip.fields if self._round_trip else self._request.fields
        self._reader = self._round_trip and BodyReader(self._round_trip.response)
        async with self._upstream.send_request(self._request, fields) as response:
            pairs = filter_headers(response.headers)
            headers = [(k.encode(), v.encode(errors="surrogateescape")) for k, v in pairs]
            start = {"type": "http.response.start", "status": response.status, "headers": headers}
            if response.status == 200 and response.content_type == "text/event-stream":
                await send(start)
                self._has_started = True
                async for chunk in response.content.iter_any():
                    self._record_chunk(chunk)
                    await send({"type": "http.response.body", "body": chunk, "more_body": True})
                body = b""
            else:
                body = await response.read()
                if response.status != 200:
                    self._record_failure(
                        ServerError.from_response(response.status, body, response.headers)
                    )
                self._record_chunk(body)
                headers.append((b"content-length", b"%d" % len(body)))
                await send(start)
            self._record_chunk(b"")
        await send({"type": "http.response.body", "body": body})

    def _record_chunk(self, chunk: bytes) -> None:
        """Read part of the reply, or with no bytes its end."""
        if self._round_trip and self._reader:
            try:
                self._reader.add_chunk(chunk)
            except ServerError as error:
                self._record_failure(error)
                return
            if self._round_trip.response.is_last_event or not chunk:
                self._record_reply()

    def _record_reply(self) -> None:
        if round_trip := self._take_round_trip():
            round_trip.response.is_finished = True
            self._tracker.finish_round_trip(round_trip)

    def _record_failure(self, error: ServerError) -> None:
        if round_trip := self._take_round_trip():
            self._tracker.fail_round_trip(round_trip, self._upstream.redact_error(error))

    def _record_disconnection(self) -> None:
        if self._round_trip and self._round_trip.response.finish_reason:  # it has the whole reply
            self._record_reply()
        elif round_trip := self._take_round_trip():
            self._tracker.fail_round_trip(round_trip, None)

    def _record_cutoff(self) -> None:
        if round_trip := self._take_round_trip():
            self._tracker.cut_off_round_trip(round_trip)

    def _take_round_trip(self) -> RoundTrip | None:
        round_trip, self._round_trip = self._round_trip, None
        return round_trip
