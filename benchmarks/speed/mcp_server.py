"""A Zork turn through `timed-envs serve`, against an MCP server whose tool calls Jericho."""

import asyncio
import sys
import time

import jericho
from mcp import Client, StdioServerParameters
from mcp.server import MCPServer

from timed_envs.benchmarks.speed.timing import print_timing
from timed_envs.zork import ZORK1

_SERVE_ARGUMENTS = ["timed_envs", "serve", "TimedZork-v0", "--budget=3600"]


def run_suite() -> None:
    for turn_count in 50, 500:
        seconds, baseline = (
            asyncio.run(_time_turns(arguments, turn_count))
            for arguments in (_SERVE_ARGUMENTS, [__name__])
        )
        label = f"a Zork turn over MCP, in {turn_count} turns"
        print_timing(label, seconds, ("Jericho on the same library", baseline))


async def _time_turns(module_arguments: list[str], turn_count: int) -> float:
    server = StdioServerParameters(command=sys.executable, args=["-m", *module_arguments])
    async with Client(server) as client:
        await client.call_tool("start", {})
        start = time.perf_counter()
        for _ in range(turn_count):
            assert not (await client.call_tool("step", {"command": "look"})).is_error
        return (time.perf_counter() - start) / turn_count


def _serve_jericho() -> None:
    server, game = MCPServer("jericho"), jericho.FrotzEnv(str(ZORK1.fetch()))

    @server.tool(name="start")
    async def start_game() -> str:
        return str(game.reset()[0])

    @server.tool(name="step")
    async def play_command(command: str) -> str:
        return str(game.step(command)[0])

    server.run("stdio")


if __name__ == "__main__":
    _serve_jericho()
