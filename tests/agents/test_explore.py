import math
import subprocess
import sys
import threading
import time

import gymnasium
import psutil
import pytest

from tests.helpers import ScriptedAgent, has_exited, wait_until
from timed_envs import VirtualClock
from timed_envs.agents import load_agent, play_episode
from timed_envs.agents.baselines.zork import explore
from timed_envs.cli.main import main
from timed_envs.records import read_episodes


def list_searchers():
    children = psutil.Process().children()
    return [p for p in children if not has_exited(p) and explore.__name__ in p.cmdline()]


@pytest.mark.parametrize("steady", [False, True])
def test_found_and_planned_routes_score_the_same_in_the_real_game(story_path, steady):
    code = f"""
from random import Random
from itertools import islice
from timed_envs.agents.baselines.zork.explore import game, plan, search
copy = game.Game({str(story_path)!r}, "zork1", 7)
searcher = search.Search(copy, Random(0))
while searcher.best.score < 40:
    searcher.expand_next_node()
planner = plan.Planner(copy, searcher, Random(0), 1000, {steady})
*_, result = filter(None, islice(planner.iter_improvements(), 5000))
print([(searcher.best.score, searcher.best.list_commands()), (result.score, result.commands)])
"""
    found, planned = eval(subprocess.check_output([sys.executable, "-c", code], timeout=120))
    assert planned[0] >= 35
    assert planned[0] / len(planned[1]) > found[0] / len(found[1])
    with gymnasium.make("TimedZork-v0") as env:
        for score, commands in found, planned:
            env.reset(options={"emulator_seed": 7})
            assert [env.step(command)[4]["score"] for command in commands][-1] == score


def test_a_route_is_planned_for_the_commands_that_fit(story_path):
    code = f"""
from random import Random
from itertools import islice
from timed_envs.agents.baselines.zork.explore import game, plan, search
copy = game.Game({str(story_path)!r}, "zork1", 7)
searcher = search.Search(copy, Random(0))
while searcher.best.score < 40:
    searcher.expand_next_node()
planner = plan.Planner(copy, searcher, Random(0), 12)
*_, result = filter(None, islice(planner.iter_improvements(), 3000))
print((result.score, len(result.commands)))
"""
    score, length = eval(subprocess.check_output([sys.executable, "-c", code], timeout=120))
    assert score >= 35
    assert length <= 12


def test_the_search_is_charged_and_restarts_after_a_crash(story_path, monkeypatch):
    kill_times = {}

    def find_running_searcher():
        return next(
            (p for p in list_searchers() if p.pid not in kill_times and is_searching(p)), None
        )

    def is_searching(process):
        return process.rlimit(psutil.RLIMIT_NOFILE) == (0, 0)

    def kill_two_searchers():
        for min_restart_seconds in 0, math.inf:  # the second is not replaced, so the search ends
            wait_until(find_running_searcher)
            monkeypatch.setattr(explore, "_MIN_RESTART_SECONDS", min_restart_seconds)
            searcher = find_running_searcher()
            kill_times[searcher.pid] = time.perf_counter()
            searcher.kill()

    threading.Thread(target=kill_two_searchers).start()
    with gymnasium.make("TimedZork-v0", budget=200) as env:
        episode = play_episode(env, load_agent("explore")(), 0)
    first_kill, second_kill = kill_times.values()
    assert episode.end_reason == "quit"
    assert episode.turns[1].elapsed > second_kill - first_kill
    assert not list_searchers()


def test_explore_refuses_a_virtual_clock(zork_env):
    with pytest.raises(ValueError, match="needs the real clock"):
        play_episode(zork_env, load_agent("explore")(), 0)


def test_a_route_is_followed_on_other_seeds_with_retries_of_missed_attacks(story_path, tmp_path):
    commands = ["n", "e", "open window", "w", "w", "take all", "turn on lamp", "move rug"]
    commands += ["open trap door", "d", "n"]
    with gymnasium.make("TimedZork-v0", clock=VirtualClock()) as env:
        attempts = (
            play_episode(env, ScriptedAgent(*commands, "kill troll with sword", "e", "e"), s)
            for s in range(99)
        )
        recorded = next(episode for episode in attempts if episode.score == 40)
        (tmp_path / "episodes.jsonl").write_text(recorded.to_line())
        followed = [play_episode(env, load_agent(f"routes:{tmp_path}")(), s) for s in range(20)]
        short_episode = play_episode(env, load_agent(f"routes:{tmp_path}")(), 0, budget=2)
    assert (short_episode.end_reason, len(short_episode.turns)) == ("quit", 6)
    winning_lengths = [len(episode.turns) for episode in followed if episode.score == 40]
    assert len(winning_lengths) >= 12
    assert max(winning_lengths) > len(recorded.turns)


def test_a_takeover_breaks_a_memorised_opening(story_path, tmp_path):
    run = "run --env TimedZork-v0 --agent padder --episodes 6 --clock virtual --takeover 3"
    assert main([*run.split(), "--out", str(tmp_path)]) == 0
    episodes = list(read_episodes(tmp_path))
    assert {turn.outcome for e in episodes for turn in e.turns[:3]} <= {"new", "revisit"}
    assert sum(episode.score for episode in episodes) / 6 < 20  # of the 40 that its opening scores
