"""Fuzz the text games and reset each env many times. Print a table, and fail on any leak."""

import argparse
import gc
import math
import os
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import chdir, closing
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

import docker
import gymnasium
import psutil

from timed_envs.benchmarks.markdown import print_header, print_row
from timed_envs.benchmarks.speed.host_image import create_host_sandbox
from timed_envs.sandbox.docker import LABEL
from timed_envs.zork import ZORK1, TimedJericho

_MAX_GROWTH_MB = 20
_MALFORMED_COMMANDS = (
    *("save", "restore", "script", "unscript", "restart", "undo"),
    *("again", "oops", "y", "no", "all"),
    *("\\", "\\n", '"', "%s%n", "#record", "$verify", "\0", "\n", "\x1b", "é", "\ud83d", "..", "/"),
)


def mutate_command(rng: Random, walkthrough: tuple[str, ...], turn: int) -> str:
    """Return a walkthrough command, a random recombination of its words, or random characters."""
    words = [*rng.choice(walkthrough).split(), *rng.choice(walkthrough).split()]
    words.append(rng.choice(_MALFORMED_COMMANDS))
    match rng.randrange(6):
        case 0:
            return walkthrough[turn % len(walkthrough)]
        case 1:
            return rng.choice(walkthrough)
        case 2:
            return " ".join(rng.choices(words, k=rng.choice((1, 2, 3, 4, 40))))
        case 3:
            return rng.choice((". ", ",", " and ", " then ")).join(rng.choices(walkthrough, k=8))
        case 4:
            return f"put {rng.choice(words)} in {rng.choice(words)}"
    return "".join(chr(rng.randrange(128)) for _ in range(rng.choice((1, 5, 60, 190))))


def fuzz_commands(story: Path, command_count: int) -> None:
    """Play mutated commands from random points of the walkthrough, and print a row."""
    rng, max_step_seconds, end_reasons = Random(0), 0.0, Counter[str]()
    with TimedJericho(story, max_turns=1500) as env:
        walkthrough = env.story.walkthrough or ("look",)
        options = {"emulator_seed": env.story.walkthrough_seed}
        for _ in range(command_count):
            if not env.is_running:
                env.reset(seed=rng.getrandbits(31), options=options)
                for command in walkthrough[: rng.randrange(len(walkthrough))]:
                    if "end_reason" in env.step(command)[4]:
                        env.reset()
            start = time.perf_counter()
            info = env.step(mutate_command(rng, walkthrough, env.turns))[4]
            max_step_seconds = max(max_step_seconds, time.perf_counter() - start)
            if "end_reason" in info:
                end_reasons[info["end_reason"]] += 1
    summary = ", ".join(f"{count:,} {reason}" for reason, count in end_reasons.most_common())
    print_row(story.stem, f"{command_count:,}", summary, f"{max_step_seconds:.2f} s")


def measure_usage(uses_docker: bool) -> list[float]:
    """Return the megabytes, and the counts of descriptors, processes, containers and files."""
    gc.collect()
    container_count = 0
    if uses_docker:
        with closing(docker.from_env()) as client:
            container_count = len(client.api.containers(all=True, filters={"label": LABEL}))
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    megabytes = sum(process.memory_info().rss for process in processes) / 1e6
    file_count = len(os.listdir(tempfile.gettempdir()))
    return [megabytes, processes[0].num_fds(), len(processes), container_count, file_count]


def detect_leaks(name: str, make_env: Callable[[], Any], resets: int, uses_docker: bool) -> bool:
    """Print the growth in usage over resets and over new envs, and return whether either leaks."""

    def detect_growth(label: str, repeat: Callable[[int], None], count: int) -> bool:
        for seed in range(count):
            if seed == count // 10:  # after a warm-up
                start = measure_usage(uses_docker)
            repeat(seed)
        megabytes, *counts = (b - a for a, b in zip(start, measure_usage(uses_docker), strict=True))
        print_row(f"{name}, {count:,} {label}", f"{megabytes:z.1f}", *counts)
        return megabytes > _MAX_GROWTH_MB or max(counts) > 0

    def play_turn(env: Any, seed: int) -> None:
        env.reset(seed=seed)
        env.step(env.action_space.sample())

    def play_turn_in_new_env(seed: int) -> None:
        with closing(make_env()) as env:
            play_turn(env, seed)

    with closing(make_env()) as env:
        has_leak = detect_growth("resets", partial(play_turn, env), resets)
    return detect_growth("makes and closes", play_turn_in_new_env, resets // 10) or has_leak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stories", nargs="*", type=Path, help="Jericho's games, besides Zork I")
    parser.add_argument("--commands", type=int, default=1_000_000)
    parser.add_argument("--resets", type=int, default=10_000)
    parser.add_argument("--docker-resets", type=int, default=10_000, help="0 leaves Docker out")
    args = parser.parse_args()
    if min(args.resets, args.docker_resets or 10) < 10:
        parser.error("--resets must be at least 10, and so must --docker-resets unless it is 0")
    stories = [ZORK1.fetch(), *(story.absolute() for story in args.stories)]
    make_mle = partial(gymnasium.make, "TimedMLEBench-v0")
    factories = {
        "quest": partial(gymnasium.make, "TimedQuest-v0"),
        "Zork": partial(gymnasium.make, "TimedZork-v0"),
        "Jericho": partial(gymnasium.make, "TimedJericho-v0", story=stories[-1]),
        "MLE-Bench in bubblewrap": partial(make_mle, sandbox="bubblewrap"),
    }
    with tempfile.TemporaryDirectory() as temporary_directory, chdir(temporary_directory):
        tempfile.tempdir = temporary_directory
        directories = {temporary_directory, "/", *(story.parent for story in stories)}
        listings = {directory: os.listdir(directory) for directory in directories}
        print_header("game", "commands", "end reasons", "slowest step")
        for story in stories:
            fuzz_commands(story, math.ceil(args.commands / len(stories)))
        has_leak = listings != {directory: os.listdir(directory) for directory in directories}
        print(f"\nLeaked files: {'some' if has_leak else 'none'}.\n")
        print_header("growth over", "MB", "descriptors", "processes", "containers", "files")
        for name, make_env in factories.items():
            has_leak |= detect_leaks(name, make_env, args.resets, uses_docker=False)
        if args.docker_resets:
            make_env = partial(make_mle, sandbox=create_host_sandbox())
            has_leak |= detect_leaks("MLE-Bench in Docker", make_env, args.docker_resets, True)
    sys.exit(has_leak)


if __name__ == "__main__":
    main()
