"""Abandoning the turns of a user's own agents and back ends."""

import asyncio
import threading
import time

import pytest

from tests.helpers import ScriptedAgent, wait_until
from timed_envs import VirtualClock
from timed_envs.agents import (
    Agent,
    Completion,
    Job,
    LanguageAgent,
    UnsupportedError,
    play_episode,
    play_episodes,
)
from timed_envs.agents.modifiers import MinTurnAgent
from timed_envs.measures import measure
from timed_envs.wrappers import Cutoff, TimedWrapper, apply_condition
from timed_envs.wrappers.testing import ScriptedTask


class BlockedAgent(Agent):
    """Gains 5 points, and then never returns."""

    def __init__(self):
        self.has_unwound = self.has_finished = False

    def act(self, observation, info):
        if not info["score"]:
            return "gain 5"
        try:
            self.block()
        finally:
            self.has_unwound = True

    def block(self):
        threading.Event().wait()

    def finish(self, observation):
        self.has_finished = True


class BusyAgent(BlockedAgent):
    def block(self):
        while True:
            pass


class AsyncAgent(BlockedAgent):
    async def act(self, observation, info):
        if not info["score"]:
            return "gain 5"
        try:
            await asyncio.Event().wait()
        finally:
            self.has_unwound = True


@pytest.mark.parametrize("agent_class", [BlockedAgent, BusyAgent, AsyncAgent])
@pytest.mark.parametrize("is_wrapped", [False, True])
def test_an_agent_that_never_returns_is_abandoned_and_stopped(agent_class, is_wrapped):
    agent = agent_class()
    played = MinTurnAgent(lambda: agent, 0.001) if is_wrapped else agent
    episode = play_episode(Cutoff(ScriptedTask(budget=0.3)), played, 0)
    assert (episode.end_reason, episode.score, len(episode.turns)) == ("cutoff", 5, 1)
    assert (measure(episode).on_budget, episode.failed, agent.has_finished) == (False, False, True)
    if agent_class is not BlockedAgent:
        wait_until(lambda: agent.has_unwound)


def test_concurrent_episodes_are_each_abandoned():
    jobs = [Job(lambda: Cutoff(ScriptedTask(budget=0.1)), BlockedAgent, seed) for seed in range(4)]
    assert [episode.end_reason for _, episode in play_episodes(jobs, 2)] == ["cutoff"] * 4


def test_an_action_that_min_turn_delays_past_the_cutoff_is_not_played():
    agent = MinTurnAgent(lambda: ScriptedAgent("gain 5"), 600)
    episode = play_episode(Cutoff(ScriptedTask(budget=0.05)), agent, 0)
    assert (episode.end_reason, episode.score) == ("cutoff", 0)


def test_the_interruption_follows_a_deadline_that_moves():
    class Shorten(TimedWrapper):
        def after_turn(self, turn):
            self.task.move_deadline(turn.elapsed + 0.05)

    episode = play_episode(Cutoff(Shorten(ScriptedTask(budget=600))), BlockedAgent(), 0)
    assert (episode.end_reason, episode.elapsed < 60) == ("cutoff", True)


def test_an_agents_methods_share_a_thread_that_ends_with_the_episode():
    threads = set()

    class ThreadRecorder(Agent):
        def act(self, *_):
            threads.add(threading.current_thread())
            return "quit"

        def prepare(self, *_):
            self.act()

        finish = prepare

    play_episode(Cutoff(ScriptedTask()), ThreadRecorder(), 0)
    (thread,) = threads
    wait_until(lambda: not thread.is_alive())


def test_a_timeout_error_of_the_agents_own_is_an_agent_error():
    episode = play_episode(Cutoff(ScriptedTask()), ScriptedAgent(TimeoutError("mine")), 0)
    assert episode.end_reason == "agent_error"


class SlowModel:
    def chat(self, prompt, seed):
        return self

    def send(self, text, max_tokens=None):
        time.sleep(60)
        return Completion("ACTION: gain 5", 1, 1)


def test_a_back_end_that_takes_no_timeout_is_abandoned_too():
    real = play_episode(Cutoff(ScriptedTask(budget=0.05)), LanguageAgent(SlowModel()), 0)
    env = ScriptedTask(clock=VirtualClock(), request_timeout=0.05)
    virtual = play_episode(env, LanguageAgent(SlowModel()), 0)
    assert (real.end_reason, virtual.end_reason) == ("cutoff", "llm_error")


def test_settings_that_a_back_end_cannot_honour_are_refused():
    with pytest.raises(UnsupportedError, match="takes no `history_turns`"):
        play_episode(ScriptedTask(), LanguageAgent(SlowModel(), history_turns=2), 0)
    with pytest.raises(UnsupportedError, match="cannot close a model's thinking"):
        play_episode(
            apply_condition(ScriptedTask(), "thinking-timeout"), LanguageAgent(SlowModel()), 0
        )
