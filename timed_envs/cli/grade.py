"""Grade a submission against a competition's answers and leaderboard."""

import argparse
import json
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("competition")
    parser.add_argument("file", type=Path, help="a CSV file; an invalid one gives exit status 1")
    parser.add_argument("--data-dir", help="the directory that `mlebench prepare` wrote to")
    parser.add_argument("--json", action="store_true")


def main(args: argparse.Namespace) -> int:
    from timed_envs.mle import Grader

    grader = Grader(args.competition, args.data_dir)
    grade = grader.grade(
        args.file.resolve(strict=True)
    )  # unlike an agent's, a user's link is followed
    if args.json:
        names = "valid", "metric", "percentile", "medal", "message"
        print(json.dumps({name: getattr(grade, name) for name in names}))
    elif grade.valid:
        rank = f"percentile {grade.percentile:.2f}, {grade.medal or 'no'} medal"
        print(f"Valid: {grader.metric.name} {grade.metric}, {rank}.")
    else:
        print(f"Invalid. {grade.message}")
    return 0 if grade.valid else 1
