from collections import defaultdict

import numpy as np
import pytest
from msgspec.structs import replace

from tests.benchmarks.report.helpers import write_log
from tests.helpers import run_command
from timed_envs import measures
from timed_envs.benchmarks.report.figures import iter_figures
from timed_envs.benchmarks.report.figures.curves import compute_score_curve
from timed_envs.benchmarks.report.figures.style import Palette
from timed_envs.benchmarks.report.results import Results
from timed_envs.records import read_episodes


def draw_figures(*directories):
    results = Results.load(directories)
    palette = Palette([series.rows[0] for series in results.series])
    return {name: figure for name, _, figure in iter_figures(results, palette)}


def get_bar_widths(figure):
    (axes,) = figure.axes
    return {bars.get_label(): [bar.get_width() for bar in bars] for bars in axes.containers}


def test_a_score_curve_passes_through_the_score_at_the_deadline(tmp_path):
    flags = "--agent richest --agent random --budget 6 --budget 15 --episodes 5 --clock virtual:0.3"
    run_command(f"run --env TimedQuest-v0 {flags}", tmp_path)
    for series in Results.load([tmp_path]).series:
        for budget, cell in series.cells.items():
            expected = [
                0,
                *(measures.compute_mean(cell, n) for n in ("score_at_deadline", "score")),
            ]
            curve = compute_score_curve(series.run, cell, np.array([0, budget, 1000]))
            assert curve.tolist() == pytest.approx(expected)
    titles = [
        axes.get_title().replace("\n", " ")
        for axes in draw_figures(tmp_path)["score-over-time"].axes
    ]
    assert titles[0] == "random, auto-clock (adapts: no)"


def test_an_agent_has_one_colour_and_each_pace_a_panel(run, tmp_path):
    flags = "--agent padder --agent nearest --budget 6 --episodes 1 --env-arg split=test"
    run_command(
        f"run --env TimedQuest-v0 {flags} --clock virtual:0.2 --clock virtual:0.4", tmp_path
    )
    figures, colours = draw_figures(run, tmp_path), defaultdict(set)
    for axes in (axes for figure in figures.values() for axes in figure.axes):
        labelled = [(line.get_label(), line) for line in axes.lines]
        labelled += ((axes.get_title(), line) for line in axes.lines)
        labelled += (
            (bars.get_label(), bars[0]) for bars in axes.containers if hasattr(bars, "has_yerr")
        )
        labelled += ((label.get_text(), label) for label in axes.get_yticklabels())
        for label, artist in labelled:
            for agent in {"oracle", "padder", "nearest"} & set(label.replace(",", " ").split()):
                colours[agent].add(artist.get_color())
    assert [len(values) for values in colours.values()] == [1, 1, 1]
    assert len(set.union(*colours.values())) == 3
    panels = figures["score TimedQuest-v0, split=test"].axes
    assert [axes.get_title() for axes in panels] == ["clock: virtual:0.2", "clock: virtual:0.4"]
    (intervals,) = panels[0].containers[0][2]
    assert not any(len(segment) for segment in intervals.get_segments())  # one seed


def test_time_tokens_and_reward_are_split_into_their_parts(run, tmp_path):
    episode = replace(next(read_episodes(run)), elapsed=5, delay=0.25)
    episode.reward_terms = {"score": 0.5, "cost": -0.2}
    tokens = {"generated_tokens": 30, "reasoning_tokens": 20, "billed_prompt_tokens": 100}
    episode.turns = [
        replace(episode.turns[0], tool_time=1, retry_time=0.5, cached_tokens=60, **tokens)
    ]
    episode.abandoned_turn = replace(episode.turns[0], tool_time=0)
    figures = draw_figures(write_log(tmp_path, [episode]))
    expected = {"generation": [2.75], "commands": [1], "retries": [1], "our own delay": [0.25]}
    assert get_bar_widths(figures["time"]) == expected
    assert get_bar_widths(figures["generated-tokens"]) == {"replies": [20], "thinking": [40]}
    assert get_bar_widths(figures["prompt-tokens"]) == {"not cached": [80], "cached": [120]}
    assert get_bar_widths(figures["reward-terms"]) == {"cost": [-0.2], "score": [0.5]}
