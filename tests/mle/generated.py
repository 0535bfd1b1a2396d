"""Seeded answers and submissions for each competition of MLE-Bench Lite with fixed columns.

upstream.json has the metrics from openai/mle-bench's own graders (783b15a) on exactly these files.
"""

import numpy as np
import pandas as pd

from timed_envs.mle.lite import LITE

COMPETITIONS = [competition for competition in LITE if competition.targets]


def generate_tables(competition, row_count=60):
    """Return the answers, and submissions by name."""
    rng, kind = np.random.RandomState(0), competition.resolve_metric().values
    shape = row_count, len(competition.targets)
    if kind == "text":
        words = np.array(["one", "two, or three", 'say "four"', "пять", "sil"])
        truth = rng.choice(words, shape)
        predicted = np.where(rng.rand(*shape) < 0.7, truth, rng.choice(words, shape))
    elif kind == "integers":
        truth = rng.randint(5, size=shape)
        predicted = (truth + rng.randint(-1, 2, shape)).clip(0, 4)
    elif "RMS" in competition.resolve_metric().name:
        truth = rng.rand(*shape) * 3
        predicted = truth + rng.rand(*shape)
    else:
        truth = rng.randint(2, size=shape)
        predicted = (0.2 * truth + 0.8 * rng.rand(*shape)).round(2)
        if "jigsaw" in competition.name:
            truth[::7] = -1

    def build_frame(values):
        table = pd.DataFrame(values, columns=competition.targets)
        table.insert(0, competition.id, [f"row {n}" for n in range(row_count)])
        return table

    good = build_frame(predicted)
    submissions = {
        "good": good,
        "perfect": build_frame(truth if kind == "text" else truth.clip(0)),
        "shuffled": good.sample(frac=1, random_state=0),
        "extra column": good.assign(note=0.5),
        "missing row": good[1:],
        "missing column": good.iloc[:, :-1],
        "unknown id": good.replace("row 3", "other"),
    }
    if kind != "text":
        submissions["gap"] = build_frame(
            np.where(np.arange(row_count)[:, None] == 1, np.nan, predicted)
        )
        submissions["times three"] = build_frame(predicted * 3)
    return build_frame(truth), submissions
