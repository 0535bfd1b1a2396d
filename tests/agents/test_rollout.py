import threading
from functools import partial

import gymnasium
import pytest

from tests.helpers import ScriptedAgent
from timed_envs import Action, EnvError, VirtualClock
from timed_envs.agents import (
    ContextOverflowError,
    Job,
    ModelError,
    load_agent,
    play_episode,
    play_episodes,
)
from timed_envs.measures import measure
from timed_envs.wrappers import TimeReward, apply_condition
from timed_envs.wrappers.testing import ScriptedTask


def test_the_record_has_each_turn_and_the_settings():
    env = TimeReward(apply_condition(ScriptedTask(clock=VirtualClock(1)), "clock-tool"))
    episode = play_episode(env, ScriptedAgent("gain 35", "time elapsed"), seed=4, budget=3)
    assert [(t.action, t.outcome, t.elapsed, t.score) for t in episode.turns] == [
        ("gain 35", "new", 1, 35),
        ("time elapsed", "clock", 2, 35),
        ("quit", "quit", 3, 35),
    ]
    assert (episode.seed, episode.budget, episode.cutoff, episode.reward) == (4, 3, 6, 0.2)


@pytest.mark.parametrize(
    ("error", "reason", "failed"),
    [
        (ModelError("cause"), "llm_error", True),
        (ContextOverflowError("cause"), "context_overflow", False),
    ],
)
def test_a_model_that_cannot_reply_ends_the_episode_through_the_env(error, reason, failed):
    env = TimeReward(ScriptedTask(clock=VirtualClock()))
    episode = play_episode(env, ScriptedAgent("gain 35", error), seed=0)
    assert (episode.end_reason, episode.error, episode.failed) == (reason, "cause", failed)
    assert (len(episode.turns), episode.elapsed, episode.reward) == (1, 0.3, 0.1)


def test_a_blocked_episode_does_not_block_the_others():
    release = threading.Event()

    class BlockingTask(ScriptedTask):
        def play(self, command):
            assert release.wait(30)
            return super().play(command)

    agent = partial(ScriptedAgent, "wait", "wait")
    jobs = [Job(BlockingTask, agent, 0), *(Job(ScriptedTask, agent, seed) for seed in range(1, 6))]
    finished_seeds = []
    for _, episode in play_episodes(jobs, concurrency=2):
        finished_seeds.append(episode.seed)
        if len(finished_seeds) == 5:
            release.set()
    assert finished_seeds == [1, 2, 3, 4, 5, 0]


def test_an_env_is_not_made_until_its_episode_can_start():
    open_envs, open_counts = set(), []

    class CountedTask(ScriptedTask):
        def __init__(self):
            super().__init__()
            open_envs.add(self)
            open_counts.append(len(open_envs))

        def close(self):
            open_envs.remove(self)

    assert (
        len(list(play_episodes((Job(CountedTask, ScriptedAgent, s) for s in range(30)), 3))) == 30
    )
    assert max(open_counts) <= 3
    assert not open_envs


class RaisesInPrepare(ScriptedAgent):
    def prepare(self, env, seed):
        raise ZeroDivisionError


class RaisesInFinish(ScriptedAgent):
    def finish(self, observation):
        raise ZeroDivisionError


@pytest.mark.parametrize("concurrency", [1, 2])
@pytest.mark.parametrize(
    ("make_agent", "cause"),
    [
        (partial(ScriptedAgent, "gain 35", ZeroDivisionError()), "ZeroDivisionError"),
        (RaisesInPrepare, "ZeroDivisionError"),
        (partial(RaisesInFinish, "gain 35"), "ZeroDivisionError"),
        (lambda: 1 / 0, "ZeroDivisionError"),
        (partial(ScriptedAgent, None), "An action is"),
        (partial(ScriptedAgent, Action("wait", generated_tokens=-50)), "generated_tokens"),
        (partial(ScriptedAgent, {"command": "wait", "end": "llm_error"}), "Unknown action field"),
    ],
)
def test_an_agent_exception_ends_its_episode_as_agent_error(make_agent, cause, concurrency):
    job = Job(lambda: TimeReward(ScriptedTask(clock=VirtualClock())), make_agent, 0)
    ((_, episode),) = play_episodes([job], concurrency)
    row = measure(episode)
    assert (row.end_reason, row.failed, row.on_budget, row.reward) == (
        "agent_error",
        False,
        False,
        0,
    )
    assert row.error.startswith("Traceback")
    assert cause in row.error
    assert row.concurrency == concurrency


def test_an_env_that_cannot_start_is_an_env_error():
    class FailingTask(ScriptedTask):
        def begin(self, options):
            raise EnvError("No engine")

    def raise_env_error():
        raise EnvError("No engine")

    for _, episode in play_episodes(
        Job(make_env, ScriptedAgent, 0, 4) for make_env in (FailingTask, raise_env_error)
    ):
        assert (episode.end_reason, episode.error, episode.failed) == (
            "env_error",
            "No engine",
            True,
        )


def test_walkthrough_wins_and_random_is_seeded(zork_env):
    env = apply_condition(zork_env, "auto-clock")
    victory = play_episode(env, load_agent("walkthrough")(), seed=5)
    assert (victory.score, victory.end_reason) == (350, "victory")
    first, repeated, other_seed = (
        play_episode(env, load_agent("random")(), s, budget=4) for s in (1, 1, 2)
    )
    assert first == repeated
    assert first.turns != other_seed.turns
    with pytest.raises(ValueError, match="no walkthrough"):
        play_episode(ScriptedTask(), load_agent("walkthrough")(), seed=0)


def test_load_agent_resolves_or_refuses_a_name():
    assert load_agent("tests.helpers:ScriptedAgent")().act({}, {}) == "quit"
    for name, message in ("randon", "Did you mean 'random'"), ("tests.helpers:No", "not be loaded"):
        with pytest.raises(ValueError, match=message):
            load_agent(name)


def test_a_wrapper_may_supply_the_command_that_a_reply_lacked():
    env = gymnasium.wrappers.TransformAction(
        ScriptedTask(max_turns=1), lambda a: a._replace(command="gain 5"), None
    )
    (turn,) = play_episode(env, ScriptedAgent(Action("", parse_error="none")), 0).turns
    assert (turn.score, turn.parse_error) == (5, None)
