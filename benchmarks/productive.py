"""Compare agents on the quest's test maps: a table, and score against budget.

Directories that differ only in a last `-NUMBER` are one method's training seeds.
"""

import argparse
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from statistics import fmean, stdev

from timed_envs import measures
from timed_envs.benchmarks.markdown import print_header, print_row
from timed_envs.benchmarks.quest import CLOCK, generate_test_worlds
from timed_envs.clock import count_turns_within
from timed_envs.extras import require_extra
from timed_envs.quest.oracle import Oracle, compute_blind_shares

with require_extra("report"):
    import matplotlib
    from matplotlib.figure import Figure
    from scipy.stats import t as student

    from timed_envs.benchmarks.report.figures.style import STYLE
    from timed_envs.benchmarks.report.results import Results, Run


def compute_on_budget_scores(rows: Iterable[measures.Row]) -> dict[float, float]:
    """Return the mean score at each budget, late episodes counting 0."""
    cells = measures.group_rows(rows, "budget").values()
    return {cell[0].budget: fmean(row.score * row.on_budget for row in cell) for cell in cells}


def _chain_rows(runs: Sequence[Run]) -> Iterator[measures.Row]:
    return (row for run in runs for row in run.rows)


def format_percent(shares: Sequence[float | None]) -> str:
    """Return the mean over seeds, with half the width of its 95% Student interval."""
    percentages = [100 * share for share in shares if share is not None]
    if len(percentages) < 2:
        return f"{percentages[0]:.1f}%" if percentages else ""
    half_width = (
        student.ppf(0.975, len(percentages) - 1) * stdev(percentages) / math.sqrt(len(percentages))
    )
    return f"{fmean(percentages):.1f}% ± {half_width:.1f}"


def print_table(methods: dict[str, list[Run]]) -> None:
    """Print a row for each method."""
    titles = "share of the oracle", "before GRPO", "on budget", "filler", "growth", "adapts"
    print_header("", "seeds", *titles)
    for name, runs in methods.items():
        scores = [*compute_on_budget_scores(_chain_rows(runs)).values()]
        print_row(
            name,
            len(runs),
            format_percent([measures.compute_oracle_share(run.rows) for run in runs]),
            format_percent([measures.compute_oracle_share(run.curve.get(0, ())) for run in runs]),
            format_percent([measures.compute_mean(run.rows, "on_budget") for run in runs]),
            format_percent([measures.compute_mean(run.rows, "filler") for run in runs]),
            f"{scores[-1] / scores[0]:.1f}" if scores[0] else "",
            ", ".join(measures.compute_verdicts(run.rows)["adapts"].value for run in runs),
        )


def plot_scores(curves: dict[str, dict[float, float]], path: Path) -> None:
    """Save a figure of score against budget. The first two of `curves` are the bounds."""
    with matplotlib.rc_context(STYLE):
        figure = Figure((5.6, 3.2), layout="constrained")
        axes = figure.subplots()
        styles = ["k:", "k--"] + ["o-"] * len(curves)
        for (name, scores), style in zip(curves.items(), styles, strict=False):
            axes.plot([*scores], [*scores.values()], style, label=name)
        axes.set(xlabel="budget (s)", ylabel="score, late episodes counting 0", ylim=(0, None))
        axes.set_xticks([*scores])
        axes.legend()
        figure.savefig(path, dpi=130)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", nargs="+", type=Path, help="runs or training runs")
    parser.add_argument("--picture", type=Path, help="the image file for score against budget")
    args = parser.parse_args()
    methods: dict[str, list[Run]] = {}
    for run in (results := Results.load(args.directories)).runs:
        methods.setdefault(re.sub(r"-\d+$", "", run.name), []).append(run)
    worlds = generate_test_worlds(1 + max(row.seed for row in results.rows))
    budgets = sorted({row.budget for row in results.rows})
    turns = {budget: count_turns_within(budget, CLOCK.per_turn) for budget in budgets}
    oracles = [Oracle(world) for world in worlds]
    optima = {b: fmean(o.compute_best_score(turns[b]) for o in oracles) for b in budgets}
    for run in results.runs:
        cells = measures.group_rows(run.rows, "budget").values()
        if {
            cell[0].budget: measures.compute_mean(cell, "oracle_score") for cell in cells
        } != optima:
            parser.error(f"{run.name} was not played on the same test maps and budgets, at 0.3 s")
    shares = compute_blind_shares(oracles, [*turns.values()])
    print_table(methods)
    print(f"\nThe blind ceiling is {fmean(shares.values()):.1%}.")
    if args.picture:
        blind = {budget: optima[budget] * shares.get(turns[budget], 0) for budget in optima}
        curves = {
            name: compute_on_budget_scores(_chain_rows(runs)) for name, runs in methods.items()
        }
        plot_scores({"oracle": optima, "blind ceiling": blind, **curves}, args.picture)


if __name__ == "__main__":
    main()
