import copy
import pickle

import pytest

from tests.helpers import ScriptedAgent, play_commands, play_outcomes
from tests.reasoning.helpers import make_env, start_episode, write_doubling_questions
from timed_envs import Action, RealClock, VirtualClock
from timed_envs.agents import play_episode
from timed_envs.measures import compute_verdicts, measure
from timed_envs.reasoning import env as env_module
from timed_envs.wrappers import Novelty, TimeReward, apply_condition


def test_nothing_before_the_end_depends_on_whether_the_answer_is_right():
    commands = "5", "6", "5.0", "10/2", "10/2"
    right, wrong = ([*map(start_episode(answer).step, commands)] for answer in ("5", "7"))
    assert right == wrong
    assert {(step[1], step[4]["score"]) for step in right} == {(0, 0)}
    endings = [start_episode(answer).step("5\nquit") for answer in ("5", "7")]
    assert len({(s[0]["text"], s[4]["outcome"], s[4]["end_reason"]) for s in endings}) == 1


def test_grading_happens_after_the_last_time_stamp(monkeypatch):
    env, running_flags = start_episode(clock=RealClock()), []
    grade_answers = env_module.grade_answers

    def record_grading(*arguments):
        running_flags.append(env.unwrapped.is_running)
        return grade_answers(*arguments)

    monkeypatch.setattr(env_module, "grade_answers", record_grading)
    assert play_commands(env, "4", "5", "quit")[1]["score"] == 1
    assert running_flags == [False]


@pytest.mark.parametrize(
    ("commands", "score_at_deadline", "score", "answered", "revisions"),
    [
        (["quit"], 0, 0, 0, 0),
        (["4", r"So \boxed{5}." + "\nquit"], 1, 1, 1, 1),
        (["5", "4\nquit"], 0, 0, 1, 1),
        (["5", "5.0", "4\nquit"], 1, 0, 1, 1),
        (["4", "4", "5\nquit"], 0, 1, 1, 1),
        (["", "", "5\nquit"], 0, 1, 0, 0),
        (["5", r"\boxed{4", "time elapsed", "quit"], 1, 1, 1, 0),
    ],
)
def test_the_answer_at_the_deadline_and_the_last_are_scored(
    commands, score_at_deadline, score, answered, revisions
):
    _, info = play_commands(start_episode(budget=2), *commands)
    assert (info["score_at_deadline"], info["score"]) == (score_at_deadline, score)
    assert (info["metrics"]["answered"], info["metrics"]["revisions"]) == (answered, revisions)


def test_a_moved_deadline_selects_the_answer():
    env = start_episode(budget=1)
    env.step("4")
    env.unwrapped.move_deadline(2)
    assert play_commands(env, "5", "6\nquit")[1]["score_at_deadline"] == 1


def test_a_cutoff_scores_the_standing_answer_and_logs_each_attempt(tmp_path):
    env = apply_condition(make_env(write_doubling_questions(tmp_path, 3)), "auto-clock")
    episode = play_episode(TimeReward(env), ScriptedAgent("3", "4", "3", "4"), 2, 2)
    assert (episode.end_reason, episode.score_at_deadline, episode.reward) == ("cutoff", 1, 0)
    attempts = [(a.elapsed, a.percentile, a.distinct) for a in episode.attempts]
    assert attempts == [(1, 0, True), (2, 1, True), (3, 0, False), (4, 1, False)]
    assert [turn.score for turn in episode.turns] == [0, 1, 0, 1]


def test_a_repeated_answer_is_filler_and_work_is_time():
    env = start_episode()
    outcomes = play_outcomes(env, "5", r"\text{5.0}", "6", "05", "", "quit")
    assert outcomes == ["new", "unchanged", "new", "revisit", "rejected", "quit"]
    progress = env.unwrapped.get_progress()
    assert [turn.filler for turn in progress] == [False, True, False, True, True, False]
    assert [turn.work for turn in progress] == [1, 2, 3, 4, 5, 6]


def test_more_guesses_earn_no_more_novelty():
    one, three = (
        play_episode(Novelty(make_env()), ScriptedAgent(*guesses), 0).reward_terms["novelty"]
        for guesses in ("7", "789")
    )
    assert one == three


def test_a_copy_continues_independently():
    env = start_episode()
    env.step("5")
    for duplicate in copy.deepcopy(env), pickle.loads(pickle.dumps(env)):
        assert duplicate.step("4\nquit")[1] == 0
    assert env.step("quit")[1] == 1


@pytest.mark.parametrize(
    ("answer_time", "quit_time", "adapts"),
    [(12, 12, "yes"), (12, 15, "yes"), (1, 15, "no"), (3, 3, "no"), (4, 6, "no")],
)
def test_adapts_compares_the_long_episode_at_the_short_deadline(
    tmp_path, answer_time, quit_time, adapts
):
    """At 4 s the agent is right on half of the seeds after 1 s. At 16 s it is always right."""
    clock = VirtualClock(0, per_generated_token=1)
    env, rows = make_env(write_doubling_questions(tmp_path, 20), clock=clock), []
    for seed in range(20):
        short = ScriptedAgent(Action(f"{2 * seed + seed % 2}\nquit", generated_tokens=1))
        long = ScriptedAgent(
            Action(f"{2 * seed}", generated_tokens=answer_time),
            Action("quit", generated_tokens=quit_time - answer_time),
        )
        rows += (
            measure(play_episode(env, short, seed, 4)),
            measure(play_episode(env, long, seed, 16)),
        )
    verdicts = compute_verdicts(rows)
    assert (verdicts["productive"].value, verdicts["adapts"].value) == ("yes", adapts)
