"""The entry point."""

import argparse
import os
import sys
from collections.abc import Sequence

from timed_envs.cli import (
    calibrate,
    export,
    fetch,
    grade,
    hindsight,
    play,
    probe,
    proxy,
    report,
    run,
    serve,
    train,
)

SUBCOMMANDS = {
    module.__name__.rpartition(".")[2]: module
    for module in (
        run,
        report,
        probe,
        calibrate,
        train,
        export,
        hindsight,
        grade,
        play,
        serve,
        proxy,
        fetch,
    )
}


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of the whole command line."""
    parser = argparse.ArgumentParser(
        prog="timed-envs", description="Agents that work against a wall-clock budget."
    )
    subparsers = parser.add_subparsers(dest="subcommand", required=True)
    for name, module in SUBCOMMANDS.items():
        module.add_arguments(
            subparsers.add_parser(name, help=module.__doc__, description=module.__doc__)
        )
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run a subcommand, and return the exit status."""
    args = build_parser().parse_args(argv)
    sys.path.append(os.getcwd())  # for the user's own agents, envs and competitions
    try:
        return int(SUBCOMMANDS[args.subcommand].main(args) or 0)
    except (ValueError, OSError, ModuleNotFoundError) as error:
        print(f"timed-envs: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("\ntimed-envs: interrupted", file=sys.stderr)
        return 130
