"""Requests to the model's server, with its key in place of the proxy's."""

from collections.abc import Iterable, Mapping
from typing import Any

import aiohttp
from yarl import URL

from timed_envs.agents.harness.proxy.app import IncomingRequest, encode_json
from timed_envs.agents.llm.openai.transport import find_http_proxy
from timed_envs.redaction import redact_text, replace_surrogates, sanitize_text

_CONNECTION_HEADERS = frozenset(
    {"connection", "keep-alive", "transfer-encoding", "te", "upgrade", "host", "expect"}
    | {"content-length", "content-encoding", "accept-encoding", "proxy-authorization"}
    | {"authorization", "x-api-key", "cookie", "set-cookie"}
)


class Upstream:
    """A server. `open_session` must be called first, on the loop that will send the requests."""

    def __init__(self, base_url: str, key: str) -> None:
        self._url, self._key = URL(base_url), key

    def open_session(self) -> aiohttp.ClientSession:
        """Return the pool of connections, for the caller to close."""
        headers = {"Accept-Encoding": "identity"}
        if not self._url.user:
            headers["Authorization"] = f"Bearer {self._key}"
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            headers=headers,
            proxy=find_http_proxy(self._url),
            timeout=aiohttp.ClientTimeout(sock_connect=30),
            cookie_jar=aiohttp.DummyCookieJar(),
        )
        return self._session

    def send_request(self, request: IncomingRequest, fields: dict[str, Any]) -> Any:
        """Return a context manager for the response to `request`, whose body is now `fields`."""
        headers = dict(filter_headers(request.headers))
        if "anthropic-version" in headers:
            headers["x-api-key"] = self._key
        url = self._url.with_path(self._url.path.rstrip("/") + request.path, keep_query=True)
        return self._session.request(
            request.method,
            url.update_query(request.query) if request.query else url,
            headers=headers | {"content-type": "application/json"},
            data=encode_json(fields) if fields else None,
            allow_redirects=False,  # which would take the key to another host
        )

    def sanitize_text(self, text: str) -> str:
        """Return a conversation's text as it may be stored."""
        return sanitize_text(text, self._key)

    def redact_error(self, error: Exception) -> str:
        """Return an error's message as it may be stored."""
        return replace_surrogates(redact_text(str(error), self._key, self._url.password or ""))


def filter_headers(headers: Mapping[str, str]) -> Iterable[tuple[str, str]]:
    """Return the headers that pass through: not those of one connection, or its credentials."""
    pairs = ((name.lower(), value) for name, value in headers.items())
    return [(name, value) for name, value in pairs if name not in _CONNECTION_HEADERS]
