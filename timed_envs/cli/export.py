"""Write a run's good episodes as an SFT data set, as they were played and with their thinking."""

import argparse
from pathlib import Path

_LABELS = "env", "agent", "condition"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("directories", nargs="+", type=Path, metavar="DIR", help="the output of `timed-envs run`")
    add("--out", required=True, type=Path, metavar="FILE", help="new; a conversation to a line")
    for label in _LABELS:
        add(f"--{label}", action="append", help=f"only this {label}; repeat for more")
    add("--budget", action="append", type=float, help="only this budget; repeat for more")
    add("--min-score", type=float, help="the lowest score at the deadline")
    add("--max-filler", type=float, metavar="SHARE", help="the largest share of filler turns")
    add("--on-target", action="store_true", help="only episodes that end near their deadline")
    add("--include-late", action="store_true", help="also episodes that are not on budget")
    add("--complete-replies", action="store_true", help="only episodes with no reply cut off")
    add("--best", type=int, metavar="N", help="the N highest scores of each task and budget")


def main(args: argparse.Namespace) -> None:
    from timed_envs.benchmarks.datasets import EpisodeFilter, list_conversations
    from timed_envs.training.conversations import write_conversations

    labels = {name: values for name in (*_LABELS, "budget") if (values := getattr(args, name))}
    names = "min_score", "max_filler", "on_target", "include_late", "complete_replies", "best"
    limits = {name: getattr(args, name) for name in names}
    conversations = list_conversations(args.directories, EpisodeFilter(labels, **limits))
    print(f"{write_conversations(args.out, conversations)} conversations are in {args.out}")
