"""A server's errors, whether they come as a status or inside a reply."""

import json
import random
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

_MAX_MESSAGE_LENGTH = 4000
_MAX_RETRY_AFTER_SECONDS = 120


class ServerError(Exception):
    """A failed request. `status` is None for a failed connection, and 200 for a bad reply."""

    def __init__(self, status: int | None, message: str, retry_after: float | None = None) -> None:
        super().__init__(f"HTTP {status}: {message}" if status and status != 200 else message)
        self.status, self.message, self.retry_after = status, message, retry_after

    @classmethod
    def from_response(cls, status: int, body: bytes, headers: Mapping[str, str]) -> ServerError:
        """Return the error for an HTTP status."""
        message = body.decode(errors="replace")
        with suppress(ValueError, RecursionError):
            message = _flatten_error(json.loads(message))
        return cls(status, message[:_MAX_MESSAGE_LENGTH], _parse_retry_after(headers))

    @classmethod
    def from_object(cls, error: Any) -> ServerError:
        """Return the error for an `error` in a reply with status 200, as its own code says."""
        fields = error if isinstance(error, dict) else {}
        code = str(fields.get("code"))
        default_status = 400 if "invalid_request" in str(fields.get("type")) else 500
        status = int(code) if code.isdecimal() and 400 <= int(code) < 600 else default_status
        return cls(status, _flatten_error(error)[:_MAX_MESSAGE_LENGTH])

    def get_retry_delay(self, retry_index: int) -> float:
        """Return the seconds that the server asked for, or else an exponential backoff."""
        if self.retry_after is not None and self.retry_after >= 0:
            return min(self.retry_after, _MAX_RETRY_AFTER_SECONDS)
        return 2.0 ** min(retry_index - 1, 3) * random.uniform(0.75, 1)

    @property
    def is_transient(self) -> bool:
        """Whether the same request may succeed later."""
        if "insufficient_quota" in self.message:
            return False
        return self.status is None or self.status in (408, 409, 429) or self.status >= 500


def _flatten_error(value: Any) -> str:
    """Return the texts in an error's JSON, without any copy of the request."""
    if isinstance(value, dict):
        value = [item for key, item in value.items() if key != "input"]
    if isinstance(value, list):
        return "; ".join(filter(None, map(_flatten_error, value)))
    return value if isinstance(value, str) else ""


def _parse_retry_after(headers: Mapping[str, str]) -> float | None:
    with suppress(KeyError, ValueError):
        return float(headers["Retry-After-Ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["Retry-After"])
    with suppress(KeyError, ValueError):
        return parsedate_to_datetime(headers["Retry-After"]).timestamp() - time.time()
    return None
