"""Sending one request and reading its stream. Cancelling it closes the connection."""

import concurrent.futures
import os
import sys
import threading
import urllib.request
import weakref
from collections.abc import Callable

import aiohttp
from yarl import URL

from timed_envs.agents.calls import EventLoop
from timed_envs.agents.llm.openai.errors import ServerError
from timed_envs.agents.llm.openai.response import BodyReader, Response

if sys.platform == "win32":
    from asyncio import new_event_loop
else:
    from uvloop import new_event_loop

REQUEST_LOOP = EventLoop(new_event_loop)  # not the agents' loop, which a user's code could block
_MAX_REPLY_BYTES = 64 << 20
_OPTIONAL_HEADERS = {"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"}

_pending_closes: set[concurrent.futures.Future[None]] = set()


class Transport:
    """The connections to one server. `timeout` limits each request, in seconds."""

    def __init__(self, base_url: str, key: str, timeout: float | None) -> None:
        url = URL(base_url)
        self.host, self.secrets = url.host or "", (key, url.password or "")
        self._url = url.with_path(f"{url.path.rstrip('/')}/chat/completions", keep_query=True)
        self._headers = {"Content-Type": "application/json"}
        self._headers |= {k: os.environ[v] for k, v in _OPTIONAL_HEADERS.items() if v in os.environ}
        if not url.user:
            self._headers["Authorization"] = f"Bearer {key}"
        self._proxy = find_http_proxy(url)
        self._timeout = aiohttp.ClientTimeout(total=timeout, sock_connect=30)
        self._sessions: dict[int, aiohttp.ClientSession] = {}  # by process

    async def post(self, body: bytes, response: Response, should_stop: Callable[[], bool]) -> None:
        """Read the reply into `response` until it ends or `should_stop`, or raise `ServerError`."""
        try:
            async with self._get_session().post(self._url, data=body) as reply:
                if reply.status != 200:
                    raise ServerError.from_response(reply.status, await reply.read(), reply.headers)
                await _read_reply(reply.content, BodyReader(response, should_stop))
        except (aiohttp.ClientError, TimeoutError) as error:
            raise ServerError(None, f"{type(error).__name__}: {error}".strip(": ")) from error

    def _get_session(self) -> aiohttp.ClientSession:
        if (session := self._sessions.get(os.getpid())) is None:
            session = self._sessions[os.getpid()] = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0),
                headers=self._headers,
                proxy=self._proxy,
                timeout=self._timeout,
                cookie_jar=aiohttp.DummyCookieJar(),
            )
            weakref.finalize(self, _close_session, session)
        return session


def find_http_proxy(url: URL) -> str | None:
    """Return the environment's proxy for `url`. aiohttp would look it up for every request."""
    is_direct = urllib.request.proxy_bypass(url.host or "")
    return None if is_direct else urllib.request.getproxies().get(url.scheme)


def _close_session(session: aiohttp.ClientSession) -> None:
    _pending_closes.add(
        future := REQUEST_LOOP.submit(session.close())
    )  # a loop holds its tasks weakly
    future.add_done_callback(_pending_closes.discard)
    if not threading.main_thread().is_alive():  # the process is exiting
        concurrent.futures.wait([future], timeout=1)


async def _read_reply(stream: aiohttp.StreamReader, reader: BodyReader) -> None:
    while reader.add_chunk(await stream.readany()):
        if stream.total_bytes > _MAX_REPLY_BYTES:
            raise ServerError(200, f"The server's reply is over {_MAX_REPLY_BYTES} bytes")
