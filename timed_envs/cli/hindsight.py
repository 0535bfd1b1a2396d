"""Turn a run's episodes into an SFT data set: each seed's best prefix for each budget."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("directory", type=Path, metavar="DIR", help="a run on a text env")
    add("--budget", required=True, action="append", type=float, help="seconds; repeat for more")
    add("--condition", default="auto-clock", help="any, or one of the run's (default auto-clock)")
    add("--goals", action="store_true", help="begin each reply by naming its goal")
    add("--out", required=True, type=Path, metavar="FILE", help="new; a conversation to a line")


def main(args: argparse.Namespace) -> None:
    from timed_envs.benchmarks.datasets import iter_hindsight_conversations
    from timed_envs.training.conversations import write_conversations

    settings = args.directory, args.budget, args.condition, args.goals
    count = write_conversations(args.out, iter_hindsight_conversations(*settings))
    print(f"{count} conversations are in {args.out}")
