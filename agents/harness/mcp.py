"""An MCP server whose tool is `env.step`, so that the wrappers apply to any client."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

from timed_envs.action import Action
from timed_envs.agents.harness.remote import ActionChannel
from timed_envs.agents.llm.prompts import collect_guidance
from timed_envs.extras import require_extra
from timed_envs.wrappers.base import AnyEnv, get_base_env

with require_extra("mcp"):
    from mcp.server import MCPServer
    from pydantic import Field

    from timed_envs.agents.harness.loopback import serve_with_key

Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]


def format_instructions(env: AnyEnv) -> str:
    """Return the system prompt for a client's model."""
    introduction = get_base_env(env).format_introduction(collect_guidance(env))
    return f"{introduction}\n\nCall the start tool to begin, and the step tool for each command."


def build_server(env: AnyEnv, channel: ActionChannel) -> MCPServer[Any]:
    """Return a server that submits each tool call to `channel`."""
    server = MCPServer[Any]("timed-envs", instructions=format_instructions(env), log_level="ERROR")

    @server.tool(structured_output=False)
    async def start() -> str:
        """Begin the episode, and get the task."""
        return await asyncio.wrap_future(channel.submit(None))

    @server.tool(structured_output=False)
    async def step(command: str, timeout: Seconds | None = None) -> str:
        """Give the task one command. `timeout` is the most seconds that it may run."""
        return await asyncio.wrap_future(channel.submit(Action(command, timeout)))

    return server


@contextmanager
def serve_http(server: MCPServer[Any], port: int = 0) -> Iterator[tuple[str, str]]:
    """Serve on loopback from a thread. Yield the URL, and the bearer token that it requires."""
    # Its events keep the connection alive, where a client would time out on a long command.
    app = server.streamable_http_app(json_response=False, stateless_http=True)
    with serve_with_key(app, port) as (url, token):
        yield f"{url}/mcp", token
