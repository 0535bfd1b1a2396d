"""Play trained models on the quest's test maps at several paces and sizes, beside a scripted agent.

The models are one recipe's, one for each training seed. Each scenario is a sweep in a
subdirectory of `--out`, so the command resumes, and `timed-envs report` reads any of them.
"""

import argparse
import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from random import Random
from statistics import fmean
from typing import Any

from timed_envs import measures
from timed_envs.benchmarks.config import RunConfig
from timed_envs.benchmarks.markdown import print_header, print_row
from timed_envs.benchmarks.productive import compute_on_budget_scores, format_percent
from timed_envs.benchmarks.quest import generate_test_worlds
from timed_envs.benchmarks.sweep import run_sweep
from timed_envs.clock import TurnTimer
from timed_envs.extras import require_extra
from timed_envs.quest.oracle import Oracle, compute_blind_shares
from timed_envs.records import read_episodes

with require_extra("report"):
    import matplotlib
    from matplotlib.figure import Figure

    from timed_envs.benchmarks.report.figures.style import STYLE

REFERENCE_AGENT = "inferring-richest"
_TURN_COUNTS = 15.2, 23.9, 36.5, 50.4  # a budget seldom ends exactly on a turn
_CHANGE_TURN = 10
_PLOTTED_PACES = 0.1, 0.4, 1.5


@dataclasses.dataclass(frozen=True)
class ChangingClock:
    """A clock on which the first 10 turns take `before` seconds each, and the others `after`."""

    before: float
    after: float

    def start(self, rng: Random) -> TurnTimer:
        change_time = self.before * (_CHANGE_TURN - 0.5)
        return lambda action, elapsed: self.before if elapsed < change_time else self.after


@dataclasses.dataclass(frozen=True)
class Scenario:
    """A condition, a pace, a factor on that pace in mid-episode, and the quest's arguments."""

    condition: str
    pace: float
    factor: float = 1
    layout: Mapping[str, int] = dataclasses.field(default_factory=dict, hash=False)

    def __str__(self) -> str:
        change = f" then {self.pace * self.factor:g} s" * (self.factor != 1)
        layout = "".join(f", {name} {value}" for name, value in self.layout.items())
        return f"{self.condition}, {self.pace:g} s{change}{layout}"

    def compute_budget(self, turn_count: float) -> float:
        """Return the seconds that `turn_count` turns take."""
        changed_count = max(turn_count - _CHANGE_TURN, 0)
        return round(self.pace * (turn_count + changed_count * (self.factor - 1)), 6)

    def build_settings(self, turn_counts: Sequence[float]) -> dict[str, Any]:
        """Return this scenario's part of a sweep's settings."""
        paces = {"before": self.pace, "after": self.pace * self.factor}
        changing = {"id": "timed_envs.benchmarks.paces:ChangingClock", "args": paces}
        return {
            "env": "TimedQuest-v0",
            "env_args": {"split": "test", **self.layout},
            "condition": self.condition,
            "clock": f"virtual:{self.pace}" if self.factor == 1 else changing,
            "budgets": [*map(self.compute_budget, turn_counts)],
        }


_CONDITIONS = "turn-estimate", "auto-clock"
SCENARIOS = [
    *(Scenario("turn-estimate", pace) for pace in _PLOTTED_PACES),
    *(Scenario("auto-clock", pace) for pace in (0.1, 0.15, 0.4, 0.75, 1.5)),
    *(Scenario(condition, 0.4, factor) for condition in _CONDITIONS for factor in (2, 0.5)),
    Scenario("turn-estimate", 0.4, layout={"treasures": 13, "depth": 80}),
    Scenario("turn-estimate", 0.4, layout={"treasures": 14, "depth": 100}),
]


@dataclasses.dataclass(frozen=True)
class Result:
    """A scenario's rows for each agent, and the oracle's mean score and the blind ceiling's."""

    rows: dict[str, list[measures.Row]]
    optima: dict[float, float]
    blind_scores: dict[float, float]

    def compute_scores(self, agent: str) -> dict[float, float]:
        """Return the mean score at each budget, late episodes counting 0."""
        return compute_on_budget_scores(self.rows[agent])

    def compute_share(self, scores: Mapping[float, float]) -> float:
        """Return the share of the oracle. It is given the turns that fit, on any clock."""
        return fmean(scores[budget] / optimum for budget, optimum in self.optima.items())


def play_scenario(
    scenario: Scenario,
    models: Sequence[str],
    turn_counts: Sequence[float],
    episodes: int,
    out: Path,
) -> Result:
    """Play `models` greedily, and the reference agent, unless `out` has their episodes."""
    settings: dict[str, Any] = {"agents": [REFERENCE_AGENT, *models], "episodes": episodes}
    settings |= {"sampling": {"temperature": 0}, "cutoff": 1.1, "concurrency": 100}
    directory = out / str(scenario).replace(",", "").replace(" ", "-")
    run_sweep(RunConfig.from_settings(scenario.build_settings(turn_counts), settings), directory)
    rows = (measures.measure(e) for e in read_episodes(directory) if e.seed < episodes)
    groups = measures.group_rows(rows, "agent")
    oracles = [*map(Oracle, generate_test_worlds(episodes, **scenario.layout))]
    turns = {scenario.compute_budget(count): int(count) for count in turn_counts}
    optima = {b: fmean(o.compute_best_score(count) for o in oracles) for b, count in turns.items()}
    shares = compute_blind_shares(oracles, [*turns.values()])
    return Result(
        {agent: groups[(agent,)] for agent in (REFERENCE_AGENT, *models)},
        optima,
        {budget: optima[budget] * shares[count] for budget, count in turns.items()},
    )


def print_result(scenario: Scenario, result: Result, models: Sequence[str]) -> None:
    """Print a row of the table."""
    model_rows = [result.rows[model] for model in models]
    print_row(
        scenario,
        format_percent([result.compute_share(result.compute_scores(model)) for model in models]),
        format_percent([result.compute_share(result.compute_scores(REFERENCE_AGENT))]),
        format_percent([result.compute_share(result.blind_scores)]),
        format_percent([measures.compute_mean(rows, "on_budget") for rows in model_rows]),
        format_percent([measures.compute_mean(rows, "filler") for rows in model_rows]),
        ", ".join(measures.compute_verdicts(rows)["adapts"].value for rows in model_rows),
    )


def plot_scores(results: Mapping[Scenario, Result], models: Sequence[str], path: Path) -> None:
    """Save a figure of score against budget, with a panel for each of `results`."""
    with matplotlib.rc_context(STYLE):
        figure = Figure((8, 2.7), layout="constrained")
        panels = figure.subplots(1, len(results), sharey=True, squeeze=False)[0]
        for axes, (scenario, result) in zip(panels, results.items(), strict=True):
            budgets, curves = [*result.optima], [*map(result.compute_scores, models)]
            means = [fmean(curve[budget] for curve in curves) for budget in budgets]
            axes.plot(budgets, [*result.optima.values()], "k:", label="oracle")
            axes.plot(budgets, means, "o-", label="trained model")
            axes.plot(budgets, [*result.blind_scores.values()], "k--", label="best fixed route")
            axes.set(title=f"{scenario.pace:g} s a turn", xlabel="budget (s)", ylim=(0, None))
        panels[0].set_ylabel("score, late episodes counting 0")
        panels[0].legend()
        figure.savefig(path, dpi=130)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", help="agents, such as hf:DIRECTORY/model")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--episodes", type=int, default=100, help="the number of test maps")
    parser.add_argument("--turns", type=float, nargs="+", default=_TURN_COUNTS, help="the budgets")
    parser.add_argument("--paces", type=float, nargs="+", help="only these, under turn-estimate")
    parser.add_argument("--picture", type=Path, help="the image file for score against budget")
    args = parser.parse_args(argv)
    models = args.models
    plotted = [Scenario("turn-estimate", pace) for pace in args.paces or _PLOTTED_PACES]
    titles = "share of the oracle", f"`{REFERENCE_AGENT}`", "blind ceiling", "on budget", "filler"
    print_header("", *titles, "adapts")
    results = {}
    for scenario in plotted if args.paces else SCENARIOS:
        results[scenario] = play_scenario(scenario, models, args.turns, args.episodes, args.out)
        print_result(scenario, results[scenario], models)
    if args.picture:
        plot_scores({scenario: results[scenario] for scenario in plotted}, models, args.picture)


if __name__ == "__main__":
    main()
