"""Requesting a completion: retries, and adapting to what the server refuses."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from timed_envs.agents.base import ContextOverflowError, ModelError, UnsupportedError
from timed_envs.agents.llm.openai.dialect import Dialect
from timed_envs.agents.llm.openai.errors import ServerError
from timed_envs.agents.llm.openai.history import History, Message
from timed_envs.agents.llm.openai.response import Response
from timed_envs.agents.llm.openai.transport import Transport
from timed_envs.agents.llm.servers import is_context_overflow
from timed_envs.redaction import redact_text


@dataclass
class Request:
    """One completion's arguments and its progress, which can still be read if it is cancelled.

    Attributes:
        has_explicit_limit: The user or a wrapper set the `max_tokens` in `fields`.
        prefill: A partial reply for the model to continue.
        should_stop: Given the reply so far, returns whether to end it there.
    """

    history: History
    fields: dict[str, Any]
    has_explicit_limit: bool = True
    prefill: Sequence[Message] = ()
    should_stop: Callable[[Response], bool] = lambda response: False
    response: Response = field(default_factory=Response)
    retries: int = 0
    start_time: float = field(default_factory=time.perf_counter)
    is_waiting_to_retry: bool = False

    @property
    def retry_time(self) -> float:
        """The seconds spent on attempts that failed, and on the waits after them."""
        if self.is_waiting_to_retry:
            return time.perf_counter() - self.start_time
        return self.response.start_time - self.start_time if self.retries else 0.0


class Client:
    """Sends every episode's requests, which share what has been learnt of the server."""

    def __init__(self, transport: Transport, dialect: Dialect, retries: int) -> None:
        self.transport, self.dialect, self._retries = transport, dialect, retries

    async def complete(self, request: Request) -> None:
        """Fill in `request.response`, or raise `ModelError` or `ContextOverflowError`."""
        try:
            for retry_index in range(self._retries):
                try:
                    return await self._negotiate_request(request)
                except ServerError as error:
                    if not error.is_transient or _is_overflow(error):
                        raise
                    await asyncio.sleep(error.get_retry_delay(retry_index))
            await self._negotiate_request(request)
        except UnsupportedError as error:
            raise UnsupportedError(redact_text(str(error), *self.transport.secrets)) from None
        except ServerError as error:
            message = redact_text(str(error), *self.transport.secrets)
            if _is_overflow(error):
                raise ContextOverflowError(message) from None
            raise ModelError(f"After {request.retries} retries: {message}") from None

    async def _negotiate_request(self, request: Request) -> None:
        """Send the request until the server refuses no more of it. Only then is that remembered."""
        dialect = self.dialect
        while True:
            fields = dialect.build_request(request.fields, request.has_explicit_limit)
            messages = [*request.history.encode(dialect.refused), *request.prefill]
            body = msgspec.json.encode(fields | {"messages": messages})
            request.retries += request.is_waiting_to_retry
            request.response, request.is_waiting_to_retry = Response(), False
            try:
                await self.transport.post(
                    body, request.response, lambda: request.should_stop(request.response)
                )
            except ServerError as error:
                request.response, request.is_waiting_to_retry = Response(), True
                if (adapted := dialect.adapt(error, fields, request.has_explicit_limit)) is dialect:
                    raise
                dialect = adapted
            else:
                if dialect is not self.dialect or not dialect.is_confirmed:
                    refused = self.dialect.refused | dialect.refused
                    self.dialect = replace(dialect, refused=refused, is_confirmed=True)
                return


def _is_overflow(error: ServerError) -> bool:
    return error.status in (400, 413, 422, 500) and is_context_overflow(error.message)
