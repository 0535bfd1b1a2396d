"""Ask a model to estimate time part of the way through a run's episodes."""

import argparse
from pathlib import Path

from timed_envs.cli.options import add_model_options, get_given_options, get_given_sampling


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("directory", type=Path, metavar="DIR", help="a run; the same command resumes")
    add("--agent", required=True, help="hf:NAME_OR_DIRECTORY or openai:MODEL")
    add("--cut", dest="cuts", action="append", type=float, metavar="SHARE",
        help="of an episode's turns; repeat for more (default 0.25, 0.5 and 0.75)")  # fmt: skip
    add("--episodes", type=int, help="how many to probe, from the first (default all)")
    add("--concurrency", type=int, help="concurrent requests (default 1)")
    add_model_options(parser)


def main(args: argparse.Namespace) -> None:
    from timed_envs.agents import Sampling
    from timed_envs.agents.loading import load_model
    from timed_envs.benchmarks.probes import read_probes, run_probes
    from timed_envs.benchmarks.report.tables.general import build_probe_table
    from timed_envs.cli import display
    from timed_envs.records import read_episodes

    next(read_episodes(args.directory), None)  # validate the log before loading a model
    model = load_model(args.agent, Sampling(**get_given_sampling(args)), args.base_url)
    with display.open_progress_bar("probes") as (progress, _):
        options = get_given_options(args, "cuts", "episodes", "concurrency")
        run_probes(args.directory, args.agent, model, progress=progress, **options)
    table = build_probe_table({"": list(read_probes(args.directory))})
    print(table.note)
    display.show_table([{name: str(cell) for name, cell in row.items()} for row in table.rows])
