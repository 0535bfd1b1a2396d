"""Run the reference solutions on the built-in competitions, and write their leaderboards."""

import argparse
import csv
import tempfile
import time
import warnings
from collections.abc import Iterator
from operator import itemgetter
from pathlib import Path

from timed_envs.agents.baselines import solver
from timed_envs.mle import Grader
from timed_envs.mle.builtin import BUILT_IN


def evaluate_solutions(grader: Grader, timeout: float) -> Iterator[tuple[str, float, float | None]]:
    """Yield each solution's name, CPU seconds and metric. A model stops once past `timeout`."""
    public_directory = grader.directory / "prepared/public"
    dataset = solver.Dataset(public_directory)
    yield "sample submission", 0, grader.grade(public_directory / "sample_submission.csv").metric
    with tempfile.TemporaryDirectory() as directory:
        for train_model in solver.MODELS.values():
            start = time.process_time()
            for name, predictions in train_model(dataset):
                cpu_time = time.process_time() - start
                dataset.write_submission(predictions, path := Path(directory, "submission.csv"))
                yield name, round(cpu_time, 1), grader.grade(path).metric
                if cpu_time > timeout:
                    break


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="of CPU time for each model")
    seconds = parser.parse_args().seconds
    warnings.simplefilter("ignore")
    for competition in BUILT_IN:
        rows = sorted(evaluate_solutions(Grader(competition), seconds), key=itemgetter(2))
        with Path(str(competition.leaderboard)).open("w", newline="") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerows([("solution", "seconds", "score"), *rows])


if __name__ == "__main__":
    main()
