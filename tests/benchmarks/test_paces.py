import pytest

from timed_envs import VirtualClock
from timed_envs.agents import UnsupportedError, load_agent, play_episode
from timed_envs.benchmarks import paces
from timed_envs.measures import measure
from timed_envs.quest import TimedQuest
from timed_envs.wrappers import apply_condition


def play_quest(agent, condition, clock, budget, seed=0):
    env = apply_condition(TimedQuest(clock=clock), condition)
    return play_episode(env, load_agent(agent)(), seed, budget)


@pytest.mark.parametrize("condition", ["turn-estimate", "auto-clock"])
@pytest.mark.parametrize("pace", [0.1, 0.4, 1.5])
def test_inferring_richest_plays_as_richest_does_with_one_turn_less(condition, pace):
    for seed in range(5):
        inferred = play_quest("inferring-richest", condition, VirtualClock(pace), 30 * pace, seed)
        known = play_quest("richest", condition, VirtualClock(pace), 29 * pace, seed)
        assert [t.action for t in inferred.turns] == ["look", *(t.action for t in known.turns)]


@pytest.mark.parametrize("condition", ["turn-estimate", "auto-clock"])
def test_inferring_richest_stays_on_budget_when_its_pace_doubles(condition):
    clock = paces.ChangingClock(0.4, 0.8)
    episodes = [play_quest("inferring-richest", condition, clock, 20, seed) for seed in range(10)]
    assert all(measure(episode).on_budget for episode in episodes)
    assert [turn.elapsed for turn in episodes[0].turns[8:12]] == [3.6, 4, 4.8, 5.6]


def test_inferring_richest_refuses_a_text_with_no_clock():
    with pytest.raises(UnsupportedError, match="needs AutoClock or TurnCountEstimate"):
        play_quest("inferring-richest", "clock-tool", VirtualClock(), 9)


def test_each_scenario_gives_the_oracle_the_turns_that_fit(tmp_path, capsys):
    picture = tmp_path / "score.png"
    flags = f"--out={tmp_path}", "--episodes=2", f"--picture={picture}"
    paces.main(["oracle", *flags, "--turns", "8.5", "14.5"])
    rows = [line.split(" | ") for line in capsys.readouterr().out.splitlines()[2:]]
    assert len(rows) == len(paces.SCENARIOS)
    assert {share for _, share, *_ in rows} == {"100.0%"}
    assert picture.exists()
