"""Write a page, tables and figures about one or more runs."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    help_text = "output directories of sweeps or training runs; the report is written to the first"
    parser.add_argument("directories", nargs="+", type=Path, metavar="DIR", help=help_text)


def main(args: argparse.Namespace) -> None:
    from timed_envs.benchmarks.report import write_report

    print(write_report(*args.directories))
