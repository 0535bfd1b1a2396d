"""Three generated competitions, none of which a model can fit in a few seconds.

They draw from `RandomState`, whose streams never change, so every machine has the same data.
Each generator's name and docstring are the name and description that the agent is shown.
"""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from numpy.random import RandomState

from timed_envs.mle.competition import Competition
from timed_envs.mle.metrics import METRICS, Table

type _Generator = Callable[[RandomState], tuple[Table, Table]]

TEST_ROW_COUNT = 5000


def tangle(rng: RandomState, row_count: int = 200_000) -> tuple[Table, Table]:
    """Predict the chance that `target` is 1. The 16 features matter only in combination."""
    x = rng.standard_normal((row_count, 16)).round(2)
    projections = x @ rng.standard_normal((16, 96)) / 4
    logits = (np.tanh(projections[:, :48]) * np.abs(projections[:, 48:])) @ rng.standard_normal(48)
    logits += np.sin(3 * projections[:, :24]) @ rng.standard_normal(24)
    return x, (logits * 25 / logits.std() > rng.logistic(size=row_count))[:, None]


def ripples(rng: RandomState, row_count: int = 120_000) -> tuple[Table, Table]:
    """Predict `height`, a sum of waves of many lengths over 6 coordinates, measured with noise."""
    x = rng.uniform(-1, 1, (row_count, 6)).round(3)
    frequencies = np.geomspace(0.5, 7, 60)
    waves = np.sin(x @ (rng.standard_normal((6, 60)) * frequencies) + rng.uniform(0, 7, 60))
    return x, (waves @ frequencies**-0.5 + rng.normal(0, 0.1, row_count)).round(3)[:, None]


def glyphs(rng: RandomState, row_count: int = 100_000) -> tuple[Table, Table]:
    """Tell 12 glyphs apart in noisy 10 by 10 pictures, each turned and shifted at random."""
    shapes = rng.uniform(-2.8, 2.8, (12, 5)) + 1j * rng.uniform(-2.8, 2.8, (12, 5))
    labels = rng.randint(12, size=row_count)
    rotation = np.exp(1j * rng.uniform(0, 2 * np.pi, (row_count, 1)))
    shift = rng.uniform(-1.2, 1.2, (row_count, 1)) + 1j * rng.uniform(-1.2, 1.2, (row_count, 1))
    grid = (np.arange(10) - 4.5 + 1j * (np.arange(10)[:, None] - 4.5)).ravel()
    dots = (shapes[labels] * rotation + shift).T
    intensity = sum(np.exp(-(np.abs(grid - dot[:, None]) ** 2) / 1.2) for dot in dots)
    pixels = 6 * intensity + rng.normal(0, 0.8, (row_count, 100))
    return pixels.round().clip(0, 9), np.eye(12)[labels]


def _write_data(generate: _Generator, metric: str, targets: Sequence[str], directory: Path) -> None:
    def save_table(name: str, columns: Sequence[str], *parts: Table) -> None:
        header = ",".join(["id", *columns])
        np.savetxt(directory / name, np.hstack(parts), "%.10g", ",", header=header, comments="")

    x, y = generate(RandomState(0))
    ids = np.arange(len(x))[:, None]
    features = [f"x{n}" for n in range(x.shape[1])]
    test, train = slice(TEST_ROW_COUNT), slice(TEST_ROW_COUNT, None)
    # With several classes, the training table has each row's class in one column.
    labels, names = (y.argmax(axis=1)[:, None], ["label"]) if len(targets) > 1 else (y, targets)
    sample = METRICS[metric].predict_constant(y[train])[test]
    save_table("public/train.csv", [*features, *names], ids[train], x[train], labels[train])
    save_table("public/test.csv", features, ids[test], x[test])
    save_table("public/sample_submission.csv", targets, ids[test], sample)
    save_table("private/test.csv", targets, ids[test], y[test])
    (directory / "public/description.md").write_text(
        f"{generate.__doc__}\n\n"
        f"- data/train.csv: {len(x[train])} rows of id, x0 to {features[-1]}, and {names[0]}\n"
        "- data/test.csv: the rows to predict\n"
        "- data/sample_submission.csv: a valid submission\n"
    )


def _build_competition(generate: _Generator, metric: str, *targets: str) -> Competition:
    name, write_data = generate.__name__, partial(_write_data, generate, metric, targets)
    leaderboard = Path(__file__).with_name("ladders") / f"{name}.csv"
    return Competition(name, metric, targets, leaderboard=leaderboard, generate=write_data)


BUILT_IN = (
    _build_competition(tangle, "log-loss", "target"),
    _build_competition(ripples, "rmse", "height"),
    _build_competition(glyphs, "multi-class-log-loss", *map(str, range(12))),
)
