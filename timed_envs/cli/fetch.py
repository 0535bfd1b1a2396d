"""Put a story, a leaderboard or a built-in competition in the cache ahead of time."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", help="zork1, or a competition")


def main(args: argparse.Namespace) -> None:
    from timed_envs.cache import Download
    from timed_envs.validation import validate_choice
    from timed_envs.zork import ZORK1

    if args.name.startswith("zork"):
        validate_choice("story", args.name, ["zork1"])
        print(ZORK1.fetch())
        return
    from timed_envs.mle.catalogue import prepare_directory, resolve_competition

    competition = resolve_competition(args.name)
    if isinstance(competition.leaderboard, Download):
        print(competition.leaderboard.fetch())
    elif competition.generate:
        print(prepare_directory(competition, None))
    else:
        raise ValueError(f"{args.name} has no download: put leaderboard.csv in its directory")
