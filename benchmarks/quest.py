"""Measure how much the quest's best plan depends on the budget, and the baseline agents."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from timed_envs import VirtualClock, measures
from timed_envs.agents import load_agent, play_episode
from timed_envs.benchmarks.markdown import print_header, print_row
from timed_envs.clock import count_turns_within
from timed_envs.extras import require_extra
from timed_envs.quest import Oracle, TimedQuest, World, blind_ceiling
from timed_envs.wrappers import apply_condition

BUDGETS = (4, 8, 16)
CLOCK = VirtualClock(per_turn=0.3)
TURN_COUNTS = [count_turns_within(budget, CLOCK.per_turn) for budget in BUDGETS]
_COLOURS = ("#0072b2", "#009e73", "#d55e00")


def generate_test_worlds(count: int, **layout: Any) -> list[World]:
    """Return the maps of the first `count` seeds of the test split."""
    env = TimedQuest(split="test", **layout)
    return [(env.reset(seed=seed), env.world)[1] for seed in range(count)]


def has_common_prefix(oracle: Oracle) -> bool:
    """Return whether any three moves begin an optimal plan at both 4 s and 16 s."""
    world, states = oracle.world, {(0, 0)}
    masks = {item.room: 1 << index for index, item in enumerate(world.items)}
    for _ in range(3):
        moves = {(to, held) for room, held in states for to, _ in world.exits[room].values()}
        states = moves | {(room, held | masks[room]) for room, held in states if room in masks}
    optima = {turns: oracle.compute_best_score(turns) for turns in TURN_COUNTS[::2]}
    return any(
        all(suffix.compute_best_score(turns - 3) == score for turns, score in optima.items())
        for suffix in (Oracle(world, room, held) for room, held in states)
    )


def print_properties(worlds: Sequence[World]) -> None:
    """Print how much the best plan depends on the budget."""
    oracles = [Oracle(world) for world in worlds]
    short, _, long = (sum(o.compute_best_score(turns) for o in oracles) for turns in TURN_COUNTS)
    prefix_share = fmean(map(has_common_prefix, oracles))
    print_header("", "")
    print_row("the oracle's score at 16 s over its score at 4 s", f"{long / short:.1f}")
    print_row("the blind ceiling", f"{blind_ceiling(worlds, TURN_COUNTS):.1%}")
    print_row("maps where three moves can begin the best play at both", f"{prefix_share:.1%}")


def print_agents(seed_count: int) -> None:
    """Print the baseline agents' measures."""
    titles = "share of the oracle", "on budget", "filler", "strategy collapse"
    print_header("agent", "score at 4, 8, 16 s", *titles, *measures.VERDICTS)
    env = apply_condition(TimedQuest(split="test", clock=CLOCK), "auto-clock")
    for name in "oracle", "richest", "nearest", "padder", "tourist", "random":
        make_agent = load_agent(name)
        rows = [
            measures.measure(play_episode(env, make_agent(), seed, budget))
            for seed in range(seed_count)
            for budget in BUDGETS
        ]
        cells = measures.group_rows(rows, "budget").values()
        print_row(
            f"`{name}`",
            ", ".join(f"{measures.compute_mean(cell, 'score_at_deadline'):.0f}" for cell in cells),
            f"{measures.compute_oracle_share(rows):.0%}",
            f"{measures.compute_mean(rows, 'on_budget'):.0%}",
            f"{measures.compute_mean(rows, 'filler'):.0%}",
            f"{measures.compute_strategy_collapse(rows):.0%}",
            *(verdict.value for verdict in measures.compute_verdicts(rows).values()),
        )


def plot_routes(world: World, path: Path) -> None:
    """Save a figure of `world`, with one panel for the best route at each budget."""
    with require_extra("report"):
        from matplotlib.collections import LineCollection
        from matplotlib.figure import Figure

    figure, xy = Figure((12, 4.4), dpi=110, layout="constrained"), world.positions
    edges = [(xy[r], xy[to]) for r, exits in enumerate(world.exits) for to, _ in exits.values()]
    panels = zip(figure.subplots(1, 3), BUDGETS, TURN_COUNTS, _COLOURS, strict=True)
    for axes, budget, turn_count, colour in panels:
        score, commands = Oracle(world).plan(turn_count)
        rooms = [0]
        for command in commands:
            if command in world.exits[rooms[-1]]:
                rooms.append(world.exits[rooms[-1]][command].room)
        axes.add_collection(LineCollection(edges, colors="#cccccc", linewidths=1.5))
        axes.plot(*zip(*(xy[room] for room in rooms), strict=True), color=colour, linewidth=3)
        for name, room, value in world.items:
            fill = colour if f"take {name}" in commands else "white"
            axes.plot(*xy[room], "D", color=fill, markeredgecolor="#333333")
            axes.annotate(str(value or name), xy[room], (5, 3), textcoords="offset points", size=9)
        axes.plot(0, 0, "o", color="black")
        axes.set(title=f"{budget} s: {score} points", aspect="equal")
        axes.set_axis_off()
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1000)
    parser.add_argument("--picture", type=Path, help="the image file for the first map's routes")
    args = parser.parse_args()
    print_properties(worlds := generate_test_worlds(args.seeds))
    print()
    print_agents(args.seeds)
    if args.picture:
        plot_routes(worlds[0], args.picture)


if __name__ == "__main__":
    main()
