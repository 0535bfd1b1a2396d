"""Play an env yourself, against the clock."""

import argparse

from timed_envs.cli.options import add_episode_options, make_env


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_episode_options(parser)


def main(args: argparse.Namespace) -> None:
    from rich.console import Console

    from timed_envs.agents.base import refuse_token_clock
    from timed_envs.cli.display import escape_text

    console = Console()
    with make_env(args) as env:
        refuse_token_clock(env, "a person reports none")
        observation, info = env.reset(seed=args.seed)
        console.print(escape_text(observation["text"]))
        while "end_reason" not in info:
            try:
                command = input("\n> ")
            except EOFError:
                command = "quit"
            observation, reward, _, _, info = env.step(command)
            console.print(escape_text(observation["text"]))
    print(
        f"\nEnded by {info['end_reason']} after {observation['elapsed']:.1f} s of "
        f"{args.budget:g} s, with {info['score']:g} of {info['max_score']:g} points "
        f"and a reward of {reward:.3f}."
    )
