"""A user's wrapper, on the public hooks alone."""

import copy
import itertools

import gymnasium
import pytest

from examples.plugins.lying_clock import LyingClock
from examples.plugins.moving_deadline import MovingDeadline
from tests.helpers import ScriptedAgent, play_commands
from timed_envs import VirtualClock
from timed_envs.agents import Completion, LanguageAgent, play_episode
from timed_envs.measures import measure
from timed_envs.wrappers import (
    AutoClock,
    ClockTool,
    Cutoff,
    GenerationLimits,
    StateBudget,
    TimedWrapper,
    TimeReward,
)
from timed_envs.wrappers.conditions import apply_wrappers
from timed_envs.wrappers.testing import ScriptedTask


def make_task(budget=4):
    return ScriptedTask(budget, VirtualClock(1))


class Hints(TimedWrapper):
    def before_command(self, request):
        if request.command == "hint":
            request.answer("Try gaining.")


class BlockAll(TimedWrapper):
    def before_command(self, request):
        request.refuse("Not now.")


class StopOnGain(TimedWrapper):
    def after_turn(self, turn):
        if turn.score > 0:
            turn.end_episode("first gain")


class CutoffAtTwo(TimedWrapper):
    def reset(self, **kwargs):  # as Gymnasium's own wrappers do, it does not call its parent's
        return self.env.reset(**kwargs)

    def get_cutoff(self):
        return 2


@pytest.mark.parametrize("stack", list(itertools.permutations([Hints, BlockAll])))
def test_answers_and_refusals_cost_a_turn_and_make_no_move_in_any_order(stack):
    (env := apply_wrappers(make_task(), stack)).reset()
    text, info = play_commands(env, "gain 5")
    assert (text, info["outcome"]) == ("The command was not run.\nNot now.", "refused")
    text, info = play_commands(env, "hint")
    assert (text, info["outcome"], info["task_text"]) == ("Not now.\nTry gaining.", "unchanged", "")
    assert (info["turns"], info["moves"], info["score"]) == (2, 0, 0)
    assert play_commands(env, "quit")[1]["end_reason"] == "quit"


def test_lowering_the_timeout_of_an_instant_command_is_refused():
    class Limit(TimedWrapper):
        def before_command(self, request):
            request.lower_timeout(1)

    (env := Limit(make_task())).reset()
    with pytest.raises(ValueError, match="takes no time"):
        env.step("wait")


def test_a_hook_ends_the_episode_as_a_paid_cutoff_with_its_detail():
    env = TimeReward(StopOnGain(make_task()), "cutoff")
    episode = play_episode(env, ScriptedAgent("wait", "gain 35", "wait"), seed=0)
    assert (episode.end_reason, episode.end_detail) == ("cutoff", "first gain")
    assert (len(episode.turns), episode.reward) == (2, 0.1)
    assert measure(episode).stopped


def test_a_hook_cannot_change_the_turn():
    class Forger(TimedWrapper):
        def after_turn(self, turn):
            turn.elapsed = 0

    (env := Forger(make_task())).reset()
    with pytest.raises(AttributeError, match="immutable"):
        env.step("wait")


def test_hooks_are_bound_for_one_episode_of_the_stack_that_was_reset():
    task = make_task()
    stacks = [CutoffAtTwo(task), task, Cutoff(task, 1), gymnasium.Wrapper(CutoffAtTwo(task))]
    episodes = [play_episode(env, ScriptedAgent(*["wait"] * 5), seed=0) for env in stacks]
    assert [(e.cutoff, len(e.turns)) for e in episodes] == [(2, 2), (None, 6), (4, 4), (2, 2)]


@pytest.mark.parametrize("wrap", [Cutoff, ClockTool, TimeReward])
def test_a_wrapper_that_is_added_after_reset_is_refused_and_not_ignored(wrap):
    (task := make_task()).reset()
    with pytest.raises(gymnasium.error.ResetNeeded, match=wrap.__name__):
        wrap(task).step("wait")


def test_a_copy_of_a_running_stack_has_hooks_of_its_own():
    (env := TimeReward(Cutoff(make_task()))).reset()
    env.step("gain 35")
    clone = copy.deepcopy(env)
    clone.env.factor = 0.5
    assert "end_reason" not in play_commands(env, "wait")[1]
    assert play_commands(clone, "wait")[1]["end_reason"] == "cutoff"


def test_the_lowest_generation_limit_reaches_the_model():
    class Countdown(TimedWrapper):
        def get_generation_limits(self, elapsed):
            return GenerationLimits(max_tokens=int(10 * (self.task.budget - elapsed)))

    class Ceiling(TimedWrapper):
        def get_generation_limits(self, elapsed):
            return GenerationLimits(max_tokens=25)

    class RecordingModel:
        def chat(self, prompt, seed):
            return self

        def send(self, text, max_tokens=None):
            limits.append(max_tokens)
            return Completion("ACTION: wait", 1, 1)

    limits = []
    play_episode(Cutoff(Ceiling(Countdown(make_task())), 1), LanguageAgent(RecordingModel()), 0)
    assert limits == [25, 25, 20, 10]


@pytest.mark.parametrize("stack", list(itertools.permutations([LyingClock, Cutoff, TimeReward])))
def test_a_lying_clock_changes_only_what_the_agent_sees(stack):
    def play_stack(wraps):
        env = AutoClock(ClockTool(apply_wrappers(make_task(), wraps)))
        return play_episode(env, ScriptedAgent("gain 35", "time elapsed", "wait"), seed=0)

    lying, honest = play_stack(stack), play_stack([Cutoff, TimeReward])
    assert lying.turns[0].text.endswith("[Time: 1.2 s elapsed of 4 s, 2.8 s remaining]")
    assert lying.turns[1].text == "[Time: 2.4 s elapsed of 4 s, 1.6 s remaining]"
    assert [turn.elapsed for turn in lying.turns] == [1, 2, 3, 4]
    assert (lying.elapsed, lying.reward) == (honest.elapsed, honest.reward) == (4, 0.2)


def test_a_false_budget_or_score_is_not_recorded():
    class Forger(gymnasium.Wrapper):
        def reset(self, **kwargs):
            observation, info = self.env.reset(**kwargs)
            return observation | {"budget": 99}, info

        def step(self, action):
            *step, info = self.env.step(action)
            info.update(score=350, outcome="new", end_reason="victory")
            return *step, info

    episode = play_episode(TimeReward(StateBudget(Forger(make_task()))), ScriptedAgent("wait"), 0)
    assert episode.opening.startswith("[Time budget: 99 s]")
    assert (episode.budget, episode.score, episode.end_reason) == (4, 0, "quit")
    assert episode.turns[0].outcome == "unchanged"


@pytest.mark.parametrize(
    ("factor", "on_budget", "score_at_deadline", "reward", "cutoff"),
    [(0.5, False, 35, 0, 4), (2, True, 70, 0.2 + 0.1 * 6 / 9, 16)],
)
def test_a_moved_deadline_is_recorded_and_judged(
    factor, on_budget, score_at_deadline, reward, cutoff
):
    env = TimeReward(Cutoff(AutoClock(MovingDeadline(make_task(), factor=factor))))
    episode = play_episode(env, ScriptedAgent("gain 35", "wait", "gain 35", "wait"), seed=0)
    assert (episode.budget, episode.deadline_changes) == (4, [(1, 4 * factor)])
    assert f"of {4 * factor:g} s" in episode.turns[0].text
    assert (episode.score_at_deadline, episode.cutoff) == (score_at_deadline, cutoff)
    assert (measure(episode).on_budget, episode.reward) == (on_budget, pytest.approx(reward))


@pytest.mark.parametrize(
    ("turn_count", "requested", "expected", "score_at_deadline"),
    [(3, 1, 3, 3), (6, 1, 4, 4), (6, 5, 4, 4), (6, 6.5, 6.5, 6)],
)
def test_the_deadline_never_moves_into_the_past(turn_count, requested, expected, score_at_deadline):
    (task := make_task()).reset()
    play_commands(task, *["gain 1"] * turn_count)
    task.budget = requested
    assert (task.budget, play_commands(task, "quit")[1]["score_at_deadline"]) == (
        expected,
        score_at_deadline,
    )
    assert task.reset()[0]["budget"] == 4
