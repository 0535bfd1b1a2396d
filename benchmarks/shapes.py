"""Plot the time bonus of each reward shape."""

import argparse

import numpy as np

from timed_envs.extras import require_extra
from timed_envs.quest import TimedQuest
from timed_envs.wrappers import SHAPES, TimeReward

with require_extra("report"):
    from matplotlib.figure import Figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", help="such as docs/reward-shapes.png")
    figure = Figure((9, 2.2), layout="constrained")
    ratios = np.linspace(0, 1.3, 1301)
    for axes, shape in zip(figure.subplots(1, len(SHAPES), sharey=True), SHAPES, strict=True):
        reward = TimeReward(TimedQuest(), shape)
        totals = [0.1 + reward.weight * reward.compute_bonus(r) for r in ratios]
        axes.plot(ratios, np.where(ratios <= reward.gate, totals, 0))
        axes.axvline(1, color="grey", linestyle=":", linewidth=1)
        axes.set(title=shape, xlabel="elapsed / budget")
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel("reward, for a score of 0.1")
    figure.savefig(parser.parse_args().file, dpi=110)


if __name__ == "__main__":
    main()
