"""Put any harness on the clock: point it at this endpoint, in place of its model's server."""

import argparse
from pathlib import Path

from timed_envs.cli.options import add_wrapper_option, get_given_options, parse_component


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--base-url", help="the model's server, such as http://localhost:8000/v1")
    add("--key-variable", metavar="NAME", help="holds that server's key (default OPENAI_API_KEY)")
    add("--port", type=int, default=0, help="on 127.0.0.1; by default a free one")
    add("--budget", type=float, required=True, help="seconds for each conversation")
    add("--condition", type=parse_component, help="default auto-clock")
    add_wrapper_option(parser)
    add("--cutoff", type=float, help="in budgets, after which requests are refused (default 2)")
    add("--grace", type=float, help="seconds that are added to the cutoff")
    add("--idle-timeout", type=float, help="seconds without a request (default 300)")
    add("--out", type=Path, required=True, metavar="DIRECTORY")


def main(args: argparse.Namespace) -> None:
    from timed_envs.agents.harness.proxy.config import ProxyConfig
    from timed_envs.agents.harness.proxy.relay import serve_proxy
    from timed_envs.cli.signals import catch_stop_signals
    from timed_envs.configs import convert_settings

    config = convert_settings(get_given_options(args, *ProxyConfig.__struct_fields__), ProxyConfig)
    with (
        catch_stop_signals() as wait_for_signal,
        serve_proxy(config, args.out, args.base_url, args.key_variable, args.port) as (url, key),
    ):
        print(f"OPENAI_BASE_URL={url}\nOPENAI_API_KEY={key}")
        print(f"ANTHROPIC_BASE_URL={url.removesuffix('/v1')}\nANTHROPIC_API_KEY={key}", flush=True)
        wait_for_signal()
