import shutil

import gymnasium
import pytest
from msgspec.structs import replace

from tests.benchmarks.report.helpers import MARKUP_TEXT, write_log
from tests.helpers import ScriptedAgent, run_command
from timed_envs import Action, VirtualClock
from timed_envs.agents import ModelError, play_episode
from timed_envs.benchmarks.report import write_report
from timed_envs.benchmarks.speed.browser import start_chromium
from timed_envs.cli.main import main
from timed_envs.records import read_episodes


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    flags = "--agent oracle --agent padder --condition auto-clock --condition clock-tool"
    flags += " --env TimedQuest-v0 --budget 6 --budget 16 --episodes 6 --clock virtual"
    main(["run", *flags.split(), "--out", str(directory)])
    assert main(["report", str(directory)]) == 0
    return directory


@pytest.fixture(scope="session")
def markup_run(tmp_path_factory):
    env = gymnasium.make("TimedQuest-v0", clock=VirtualClock())
    agents = (
        ScriptedAgent(Action(MARKUP_TEXT, raw=MARKUP_TEXT)),
        ScriptedAgent("look", ModelError(MARKUP_TEXT)),
    )
    episodes = [
        replace(play_episode(env, a, seed), condition=MARKUP_TEXT[:-1])
        for seed, a in enumerate(agents)
    ]
    directory = write_log(tmp_path_factory.mktemp("markup_run"), episodes)
    write_report(directory)
    return directory


@pytest.fixture(scope="session")
def browser():
    if not shutil.which("chromedriver"):
        pytest.skip("There is no chromedriver on the PATH")
    with start_chromium() as browser:
        yield browser


@pytest.fixture(scope="session")
def moved_run(tmp_path_factory):
    """A run with a moved deadline under one condition, and names that need escaping."""
    directory = tmp_path_factory.mktemp("moved")
    run = "run --env TimedQuest-v0 --agent oracle --budget 6 --episodes 2 --clock virtual"
    run_command(run, directory, "--condition=auto-clock", "--condition=clock-tool")
    episodes = list(read_episodes(directory))
    for episode in episodes:
        episode.reward_terms = {"score": 0.5, MARKUP_TEXT[:-1]: -episode.seed}
        episode.metrics = {"score": 7 + episode.seed, "score n": 1, "not_finite": None}
        if episode.condition == "auto-clock":
            episode.deadline_changes, episode.end_detail = [(1, 3)], "<b>out of fuel</b>"
    write_report(write_log(directory, episodes))
    return directory
