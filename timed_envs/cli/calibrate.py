"""Fit a virtual clock to a run's real-time episodes."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("directory", type=Path, metavar="DIR")
    parser.add_argument("--agent", help="the agent to fit, if the run has several")


def main(args: argparse.Namespace) -> None:
    from timed_envs.benchmarks.calibration import fit_virtual_clock
    from timed_envs.records import read_episodes

    episodes = (e for e in read_episodes(args.directory) if args.agent in (None, e.agent))
    fit = fit_virtual_clock(episodes)
    print(f"--clock {fit.spec}")
    print(
        f"Fitted to {fit.fitted_count} real-time episodes. On {fit.held_out_count} others, the "
        f"median error is {fit.turn_error:.1%} per turn and {fit.episode_error:.1%} per episode."
    )
    if any(fit.mean_times.values()):
        print(
            "The mean turn took {:.3f} s to its first token, {:.3f} s to generate the rest, and "
            "{:.3f} s in retries, which the clock leaves out.".format(*fit.mean_times.values())
        )
