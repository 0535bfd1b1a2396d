"""Print the speed table, in Markdown. Run it on an idle machine."""

import argparse
import subprocess
import sys

from timed_envs.benchmarks.markdown import print_header

SUITES = "demo", "engine", "loop", "proxy", "mcp_server", "zork", "sweep", "mle", "training"
PEER_SUITES = ("openenv_server",)  # OpenEnv needs an environment of its own

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    help_text = f"by default, all but {', '.join(PEER_SUITES)}"
    parser.add_argument("suites", nargs="*", choices=SUITES + PEER_SUITES, help=help_text)
    suites = parser.parse_args().suites or SUITES
    print_header("", "ours", "baseline")
    for suite in suites:  # each in a new process, or it would inherit the last one's memory
        code = f"from timed_envs.benchmarks.speed.{suite} import run_suite; run_suite()"
        subprocess.run([sys.executable, "-c", code], check=True)
