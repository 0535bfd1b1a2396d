"""Options that several subcommands share."""

import argparse
import json
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from timed_envs.wrappers.base import AnyEnv

CLOCK_HELP = "real (default), virtual:0.3, virtual:0.3,jitter=0.1, virtual:qwen3-4b or module:Class"


def parse_component(text: str) -> Any:
    """Return a component's name, or its fields if it is written as a YAML mapping."""
    from timed_envs.configs import parse_yaml_value

    return parse_yaml_value(text) if text.startswith("{") else text


def add_wrapper_option(parser: argparse.ArgumentParser) -> None:
    """Add `--wrapper`."""
    parser.add_argument(
        "--wrapper",
        dest="wrappers",
        action="append",
        type=parse_component,
        metavar="NAME",
        help="Novelty, module:Class or '{id: NAME, args: {...}}'; repeat for more",
    )


def add_env_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that say how an env is built."""
    add_wrapper_option(parser)
    parser.add_argument(
        "--env-arg",
        dest="env_args",
        action="append",
        type=_parse_keyword,
        metavar="NAME=VALUE",
        help="an argument for the env, such as story=zork2.z5; repeat for more",
    )


def add_episode_options(parser: argparse.ArgumentParser) -> None:
    """Add the options of a command that plays one env under one condition."""
    parser.add_argument("env", help="an env id, such as TimedZork-v0")
    parser.add_argument("--budget", type=float, default=60, help="seconds (default 60)")
    parser.add_argument("--condition", default="auto-clock", help="default auto-clock")
    parser.add_argument("--seed", type=int, help="by default, a new game each time")
    parser.add_argument("--clock", type=parse_component, help=CLOCK_HELP)
    add_env_options(parser)


def make_env(args: argparse.Namespace) -> AnyEnv:
    """Return the env that `add_episode_options` describes."""
    from timed_envs.configs import convert_settings
    from timed_envs.wrappers.setup import Setup

    setup = convert_settings(get_given_options(args, "clock", "env_args", "wrappers"), Setup)
    setup.refuse_ignored_settings()
    return setup.make_env(args.env, args.condition, budget=args.budget)


def add_model_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that say where a language model is, and how it writes."""
    add = parser.add_argument_group("language models").add_argument
    add("--base-url", help="an OpenAI-compatible server, such as http://localhost:8000/v1")
    add("--temperature", type=float, help="default 1")
    add("--top-p", type=float, help="sample from this share of the probability (default 1)")
    add("--top-k", type=int, help="sample from this many tokens (default: all)")
    add("--stop", action="append", metavar="TEXT", help="ends a reply; repeat for more")
    add("--max-tokens", type=int,
        help="in one reply (default 256, or 4096 in a shell, plus --thinking-tokens)")  # fmt: skip
    add("--thinking-tokens", type=int, help="for thinking, without --max-tokens (default 16000)")
    add("--context-tokens", type=int, help="in a transcript (default: the model's limit)")
    add("--thinking", action="store_true", default=None, help="let a reasoning model think first")


def get_given_sampling(args: argparse.Namespace) -> dict[str, Any]:
    """Return the fields of `Sampling` that the user set."""
    limits = "max_tokens", "thinking_tokens", "context_tokens"
    return get_given_options(args, "temperature", "top_p", "top_k", "stop", "thinking", *limits)


def get_given_options(args: argparse.Namespace, *names: str) -> dict[str, Any]:
    """Return those of `names` that the user set, so that each default is defined only once."""
    values = {name: getattr(args, name, None) for name in names}
    if values.get("env_args"):
        pairs = values["env_args"] or []
        values["env_args"] = dict(pairs)
        if repeated := [name for name, value in pairs if dict(pairs)[name] != value]:
            raise ValueError(f"--env-arg {repeated[0]} is given twice")
    return {name: value for name, value in values.items() if value is not None}


def _parse_keyword(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form NAME=VALUE")
    try:
        return name, json.loads({"True": "true", "False": "false"}.get(value, value))
    except ValueError:
        return name, value
