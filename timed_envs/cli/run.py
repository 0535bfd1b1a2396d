"""Evaluate agents over envs, conditions, budgets and seeds."""

import argparse
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from timed_envs.cli.options import (
    CLOCK_HELP,
    add_env_options,
    add_model_options,
    get_given_options,
    get_given_sampling,
    parse_component,
)

if TYPE_CHECKING:
    from timed_envs.benchmarks.config import RunConfig

_MIN_PARALLEL_SIZE = 1000
_AGENTS = (
    "hf:NAME_OR_DIRECTORY, openai:MODEL, opencode:MODEL, sb3:FILE, module:factory, "
    "or a baseline such as random, walkthrough, oracle, explore or anytime"
)
_CONDITIONS = (
    "no-budget, prompt-only, clock-tool, clock-tool++, auto-clock (default), thinking-timeout, "
    "clocks, clamp, refuse"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("config", nargs="?", type=Path, help="a YAML file, whose settings the flags override")
    add("--out", required=True, type=Path, help="the output directory; the same command resumes it")
    add_axis = partial(
        parser.add_argument_group("axes of the sweep; repeat for more").add_argument,
        action="append",
    )
    add_axis("--env", type=parse_component, help="an env id, such as TimedZork-v0")
    add_axis("--agent", type=parse_component, help=_AGENTS)
    add_axis("--condition", type=parse_component, help=_CONDITIONS)
    add_axis("--budget", type=float, help="seconds (default 16)")
    add_axis("--clock", type=parse_component, help=CLOCK_HELP)
    add("--episodes", type=int, help="for each combination (default 16)")
    add("--seed", type=int, help="the first seed (default 0)")
    add("--cutoff", metavar="FACTOR", help="times the budget (default 2), or none")
    add("--takeover", type=int, metavar="MOVES", help="make the first moves at random")
    add("--min-turn", type=float, metavar="SECONDS", help="slow the agent to this real pace")
    add("--reference-pace", type=float, metavar="SECONDS",
        help="the oracle's pace (default: --min-turn, or the clock's)")  # fmt: skip
    add("--interrupt-at-cutoff", action=argparse.BooleanOptionalAction,
        help="abandon a turn that is still running at a real-time cutoff (default)")  # fmt: skip
    add("--request-timeout", type=float, metavar="SECONDS",
        help="for a model's reply, where no cutoff interrupts it (default 600)")  # fmt: skip
    add("--history-turns", type=int, help="the past turns that a model sees (default: all)")
    add("--grace", type=float, help="seconds added to the cutoff")
    add("--reward", type=parse_component,
        help="cutoff, linear, gaussian, step, appendix, main, none or module:Class")  # fmt: skip
    switch = partial(add, action="store_true", default=None)
    switch("--novelty", help="also reward discoveries")
    switch("--productive", help="pay the time bonus for productive time alone")
    switch("--improvement", help="also reward better submissions")
    add_env_options(parser)
    add_model_options(parser)
    add = parser.add_argument_group("execution").add_argument
    add("--concurrency", type=int, help="episodes at once in a process (default 1)")
    add("--workers", type=int, help="processes (default: every core for baselines on virtual time)")
    add("--address", help="a running Ray cluster: HOST:PORT, or auto")
    add("--retry-failed", action="store_true", help="play again what a server or env failed")
    add("--watch", action="store_true", help="show each turn as it is played")


def main(args: argparse.Namespace) -> int:
    from timed_envs.benchmarks.report.results import Results, Run
    from timed_envs.benchmarks.sweep import AgentFailureError, run_sweep
    from timed_envs.cli import display
    from timed_envs.run_directory import is_report_stale

    config = _build_config(args)
    played = Run(args.out.name, {})  # measured meanwhile, or workers would idle while it is read
    try:
        with display.open_progress_bar("episodes") as (progress, console):
            watch = partial(display.show_turn, console) if args.watch else None
            run_sweep(
                config,
                args.out,
                retry_failed=args.retry_failed,
                progress=progress,
                watch=watch,
                on_episode=lambda episode: played.rows.append(played.measure_episode(episode)),
            )
    except AgentFailureError as error:
        print(f"timed-envs: {display.escape_text(str(error))}", file=sys.stderr)
        return 1
    rows = played.rows if len(played.rows) == config.size else Results.load([args.out]).rows
    display.show_summary(rows)
    if is_report_stale(args.out):
        print(f"The report is stale. To write it again: timed-envs report {args.out}")
    agent_error_count = sum(row.end_reason == "agent_error" for row in rows)
    return int(all(row.has_error for row in rows) or agent_error_count > len(rows) / 2)


def _build_config(args: argparse.Namespace) -> RunConfig:
    from timed_envs import machine
    from timed_envs.benchmarks.config import RunConfig
    from timed_envs.configs import read_yaml
    from timed_envs.records import EPISODES_FILE
    from timed_envs.run_directory import has_results

    flags = get_given_options(
        args, *RunConfig.__struct_fields__, "env", "agent", "condition", "budget"
    )
    flags["sampling"] = get_given_sampling(args)
    if args.cutoff is not None:
        flags["cutoff"] = _parse_cutoff(args.cutoff)
    if not args.config and not (args.env and args.agent):
        raise ValueError("Give a config file, or --env and --agent")
    layers: list[dict[str, Any]] = [read_yaml(args.config) if args.config else {}, flags]
    config = RunConfig.from_settings(*layers)
    if not has_results(args.out, [EPISODES_FILE]):
        _refuse_unused_model_settings(args, config)
    is_execution_set = config.workers or config.address or config.concurrency > 1 or args.watch
    if not is_execution_set and _suits_every_core(config):
        return RunConfig.from_settings(*layers, {"workers": machine.count_cores()})
    return config


def _suits_every_core(config: RunConfig) -> bool:
    """Return whether no episode can slow another, and the processes are worth starting."""
    from timed_envs import CommandTask, RealClock
    from timed_envs.agents import AGENTS
    from timed_envs.clock import parse_clock

    if config.size < _MIN_PARALLEL_SIZE or any(a.id not in AGENTS for a in config.list_agents()):
        return False
    for env in config.list_envs():
        with config.make_task(env.id, **env.args) as task:
            if isinstance(task.unwrapped, CommandTask):
                return False
    return not any(isinstance(parse_clock(clock), RealClock) for clock in config.list_clocks())


def _refuse_unused_model_settings(args: argparse.Namespace, config: RunConfig) -> None:
    """Raise `ValueError` for a setting that none of the agents takes.

    A file's settings may go unused by a baseline that `--agent` puts in place of its model.
    """
    from timed_envs.agents import Sampling
    from timed_envs.agents.loading import find_backend, list_backend_settings

    agents = config.list_agents()
    if args.base_url and not any(
        not agent.base_url and "base_url" in list_backend_settings(agent.id) for agent in agents
    ):
        raise ValueError("--base-url is for an agent on a server, and none here would use it")
    has_sampling = get_given_sampling(args) or (config.sampling != Sampling() and not args.agent)
    if not any("sampling" in list_backend_settings(agent.id) for agent in agents):
        if has_sampling:
            raise ValueError("sampling is for language models, and this run has none")
        if args.request_timeout and not any(find_backend(agent.id) for agent in agents):
            raise ValueError("request_timeout is for language models, and this run has none")


def _parse_cutoff(text: str) -> float | None:
    try:
        return None if text.lower() in ("none", "null") else float(text)
    except ValueError:
        raise ValueError(f"cutoff must be a number or none, not {text!r}") from None
