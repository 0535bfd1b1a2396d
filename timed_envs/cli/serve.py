"""Let any MCP or OpenEnv client play an env."""

import argparse
import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from timed_envs.cli.options import add_episode_options, make_env

if TYPE_CHECKING:
    from timed_envs.records import Episode


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_episode_options(parser)
    parser.add_argument("--protocol", choices=("mcp", "openenv"), default="mcp")
    parser.add_argument("--port", type=int, help="serve HTTP on 127.0.0.1; 0 picks a free port")
    parser.add_argument("--out", type=Path, metavar="FILE", help="add each episode to this log")


def main(args: argparse.Namespace) -> None:
    import threading

    from msgspec.structs import replace

    from timed_envs.jsonl import open_log
    from timed_envs.records import read_episodes

    if args.protocol == "openenv" and args.seed is not None:
        raise ValueError("--seed has no effect with openenv, whose clients give it to `reset`")
    with ExitStack() as stack:
        append_line = stack.enter_context(open_log(args.out, read_episodes)) if args.out else None
        lock = threading.Lock()

        def log_episode(episode: Episode) -> None:
            if append_line:
                with lock:
                    append_line(
                        replace(episode, agent=args.protocol, condition=args.condition).to_line()
                    )

        (_serve_mcp if args.protocol == "mcp" else _serve_openenv)(args, log_episode)


def _serve_openenv(args: argparse.Namespace, log_episode: Callable[[Episode], None]) -> None:
    from timed_envs.agents.harness.openenv import serve_openenv
    from timed_envs.cli.signals import catch_stop_signals

    with (
        catch_stop_signals() as wait_for_signal,
        serve_openenv(lambda: make_env(args), args.port or 0, log_episode) as url,
    ):
        print(url, file=sys.stderr, flush=True)
        wait_for_signal()


def _serve_mcp(args: argparse.Namespace, log_episode: Callable[[Episode], None]) -> None:
    import itertools
    import secrets
    import threading

    from timed_envs.agents import play_episode
    from timed_envs.agents.harness import mcp
    from timed_envs.agents.harness.remote import (
        ActionChannel,
        ChannelClosedError,
        RemoteAgent,
        validate_remote_env,
    )
    from timed_envs.wrappers.base import get_base_env

    with ExitStack() as stack:
        env = stack.enter_context(make_env(args))
        validate_remote_env(env, counts_tokens=False)
        get_base_env(env).interrupt_at_cutoff = False  # so that a late client is told the ending
        channel = ActionChannel()
        server = mcp.build_server(env, channel)

        def serve_stdio() -> None:
            try:
                server.run("stdio")
            finally:
                channel.close()

        if args.port is None:
            threading.Thread(target=serve_stdio, daemon=True).start()
        else:
            url, token = stack.enter_context(mcp.serve_http(server, args.port))
            print(f"{url}\nAuthorization: Bearer {token}", file=sys.stderr, flush=True)
        for seed in itertools.count(secrets.randbelow(10**6) if args.seed is None else args.seed):
            try:
                log_episode(play_episode(env, RemoteAgent(channel), seed, args.budget))
            except ChannelClosedError:
                return
