"""Train a policy from a config file, with GRPO or PPO."""

import argparse
from pathlib import Path

from timed_envs.cli.options import add_wrapper_option, get_given_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", type=Path, help="such as training/configs/smoke.yaml")
    parser.add_argument("--out", required=True, type=Path, help="the same command resumes it")
    parser.add_argument("--seed", type=int, help="overrides the config's")
    add_wrapper_option(parser)


def main(args: argparse.Namespace) -> None:
    from timed_envs.benchmarks.report.results import Results
    from timed_envs.cli.display import show_summary
    from timed_envs.configs import read_yaml
    from timed_envs.training.config import TrainConfig
    from timed_envs.training.train import train

    settings = read_yaml(args.config) | get_given_options(args, "seed", "wrappers")
    if train(TrainConfig.from_settings(settings), args.out):
        show_summary(Results.load([args.out]).rows)
