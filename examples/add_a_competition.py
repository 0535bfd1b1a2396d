"""Make a competition of your own data, and play it in a sandbox."""

from pathlib import Path
from tempfile import TemporaryDirectory

import gymnasium
from sklearn.datasets import load_diabetes

from timed_envs.agents import load_agent, play_episode
from timed_envs.mle import Competition, register_competition

register_competition(Competition("diabetes", metric="rmse", targets=["target"]))

with TemporaryDirectory() as data_dir:
    directory = Path(data_dir, "diabetes")
    public, private = directory / "prepared/public", directory / "prepared/private"
    public.mkdir(parents=True)
    private.mkdir()

    table = load_diabetes(as_frame=True).frame.rename_axis("id")
    train, test = table[:342], table[342:]
    train.to_csv(public / "train.csv")
    test.drop(columns="target").to_csv(public / "test.csv")
    test[["target"]].assign(target=150).to_csv(public / "sample_submission.csv")
    test[["target"]].to_csv(private / "test.csv")
    (directory / "leaderboard.csv").write_text("score\n50\n55\n60\n70\n")  # the scores to beat

    with gymnasium.make("TimedMLEBench-v0", competition="diabetes", data_dir=data_dir) as env:
        print(play_episode(env, load_agent("anytime")(), seed=0, budget=8).grade)
