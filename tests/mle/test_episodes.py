import copy
import itertools
import pickle

import gymnasium
import pytest
from gymnasium.utils.env_checker import check_env

from tests.helpers import (
    SMOLLM_NAME,
    ScriptedAgent,
    format_submit_command,
    play_commands,
    play_outcomes,
    run_command,
)
from timed_envs import Action, VirtualClock
from timed_envs.agents import load_agent, play_episode
from timed_envs.cli.main import main
from timed_envs.measures import measure
from timed_envs.mle import Grader
from timed_envs.mle.builtin import BUILT_IN
from timed_envs.records import read_episodes
from timed_envs.wrappers import Cutoff, Heartbeat, Improvement, SubmissionReward, apply_condition


@pytest.fixture
def env(toy_env_args, bubblewrap):
    clock = VirtualClock(1)
    with gymnasium.make("TimedMLEBench-v0", **toy_env_args, sandbox=bubblewrap, clock=clock) as env:
        yield env


def test_the_env_passes_check_env(env):
    check_env(env.unwrapped)


@pytest.mark.parametrize("clock", [None, VirtualClock(1)], ids=["real", "virtual"])
@pytest.mark.parametrize("copy_env", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_only_a_running_env_cannot_be_copied(toy_env_args, bubblewrap, clock, copy_env):
    with gymnasium.make("TimedMLEBench-v0", **toy_env_args, sandbox=bubblewrap, clock=clock) as env:
        copies = [copy_env(env)]
        env.reset()
        with pytest.raises(TypeError, match=r"TimedMLEBench cannot be copied.*its sandbox"):
            copy_env(env)
        assert play_commands(env, format_submit_command(), "quit")[1]["score"] == 100
        copies.append(copy_env(env))
    for env in copies:
        with env:
            assert play_episode(env, ScriptedAgent(format_submit_command(1.5)), 0).score == 50


def test_a_sweep_names_a_users_competition_metric_and_sandbox(
    toy_env_args, bubblewrap, tmp_path, monkeypatch
):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "custom_metric.py").write_text(
        "from timed_envs.mle import Bubblewrap, Competition, Metric\n"
        "MAX_ERROR = Metric('maximum error', lambda y, p: abs(y - p).max(), lower_is_better=True)\n"
        "COMPETITION = Competition('toy', metric='custom_metric:MAX_ERROR')\n"
        "def make_sandbox(gigabytes): return Bubblewrap(memory=f'{gigabytes}g')\n"
        "from tests.helpers import ScriptedAgent, format_submit_command\n"
        "class Submitter(ScriptedAgent):\n"
        "    def __init__(self): super().__init__(format_submit_command(1.25))\n"
    )
    (tmp_path / "config.yaml").write_text(
        f"""
        envs:
          - id: TimedMLEBench-v0
            args:
              competition: "custom_metric:COMPETITION"
              data_dir: {toy_env_args["data_dir"]}
              sandbox: {{id: "custom_metric:make_sandbox", args: {{gigabytes: 1}}}}
        agents: ["custom_metric:Submitter"]
        episodes: 1
        """
    )
    assert run_command("run", tmp_path / "out", tmp_path / "config.yaml") == 0
    assert {episode.grade.metric for episode in read_episodes(tmp_path / "out")} == {0.25}


def test_the_score_is_hidden_until_the_end(env):
    env.reset()
    assert (
        play_commands(env, "validate")[0]
        == "submission.csv is not valid. There is no submission.csv."
    )
    text, info = play_commands(env, format_submit_command(), "validate")
    assert (text, info["score"]) == ("submission.csv is valid.", 0)
    assert "grade" not in info
    _, reward, _, _, info = env.step("quit")
    assert (reward, info["score"], info["grade"].medal) == (1, 100, "gold")
    assert "grade" not in env.reset()[1]


def test_outcomes_follow_the_files_and_what_was_shown(env):
    env.reset()
    turns = {
        "ls data": "new",
        "ls  data": "unchanged",
        "sleep 0.01": "unchanged",
        "mkdir a; echo 1 >a/f": "new",
        "echo 1 >a/f": "unchanged",
        "echo 2 >a/f": "new",
        "echo 1 > a/f": "revisit",
        "forward": "rejected",
        "": "rejected",
        "mkdir b; cd b; touch {1..3000}": "new",
        "sleep 0.02; touch more": "new",
        "true": "unchanged",
    }
    assert play_outcomes(env, *turns) == [*turns.values()]


def test_virtual_time_charges_a_commands_real_duration(env):
    episode = play_episode(env, ScriptedAgent("sleep 0.3"), 0)
    assert episode.turns[0].tool_time >= 0.3
    assert episode.elapsed == pytest.approx(2 + episode.turns[0].tool_time, abs=1e-5)


def test_a_cutoff_kills_the_command_and_its_last_file_counts(env):
    agent = ScriptedAgent(
        Action(f"{format_submit_command()}; sleep 60; {format_submit_command(9)}", timeout=100)
    )
    episode = play_episode(Cutoff(env, 1), agent, 0, budget=1.5)
    assert (episode.end_reason, episode.score) == ("cutoff", 100)
    assert 1.49 < episode.elapsed < 30


def test_heartbeats_fall_between_the_output(env):
    wrapped = Heartbeat(apply_condition(env, "auto-clock"), every=0.4)
    turn = play_episode(wrapped, ScriptedAgent("printf é; sleep 0.6; echo b"), 0, 60).turns[0]
    assert turn.task_text == "éb\n"
    assert turn.text.startswith("é\n[Time: 1.")
    assert "remaining]\nb\n" in turn.text


def test_attempts_have_times_and_private_scores_and_copies_are_not_distinct(env):
    commands = [
        "cp data/sample_submission.csv submission.csv; chmod u+w submission.csv",
        format_submit_command(1.5),
        format_submit_command(1.501),
        "echo junk >submission.csv",
        f"{format_submit_command(1.3)}; sleep 1; {format_submit_command()}",
    ]
    episode = play_episode(Improvement(SubmissionReward(env, speed=0)), ScriptedAgent(*commands), 0)
    assert [a.metric for a in episode.attempts] == [0.8165, 0.28868, 0.28925, 0.17321, 0]
    assert [a.distinct for a in episode.attempts] == [True, True, False, True, True]
    assert all(a.elapsed < b.elapsed for a, b in itertools.pairwise(episode.attempts))
    assert measure(episode).distinct_attempts == 4
    assert episode.reward == pytest.approx(1.5 + 0.2 * (1 - episode.attempts[1].quality))


@pytest.mark.parametrize("competition", BUILT_IN, ids=lambda c: c.name)
def test_built_in_data_is_that_on_which_the_leaderboard_was_computed(competition):
    grader = Grader(competition.name)
    grade = grader.grade(grader.directory / "prepared/public/sample_submission.csv")
    rows = [line.rsplit(",", 2) for line in competition.leaderboard.read_text().splitlines()[1:]]
    assert ["sample submission", "0", str(grade.metric)] in rows

    def get_best_score(seconds):
        return min(float(score) for _, cpu_time, score in rows if float(cpu_time) <= seconds)

    assert get_best_score(60) < 0.95 * get_best_score(5)


@pytest.mark.parametrize(
    "name",
    [
        "spooky-author-identification",
        "leaf-classification",
        "nomad2018-predict-transparent-conductors",
    ],
)
def test_the_anytime_baseline_plays_real_competitions(name, sandbox, mle_bench_directory):
    agent = load_agent("anytime")()
    commands = itertools.islice(agent.iter_commands(), 2)  # up to its linear model
    agent.iter_commands = lambda: commands
    with gymnasium.make(
        "TimedMLEBench-v0", competition=name, data_dir=mle_bench_directory / "data", sandbox=sandbox
    ) as env:
        episode = play_episode(apply_condition(env, "refuse"), agent, 0, 300)
    assert episode.end_reason == "quit"
    assert episode.grade.beats_uniform
    assert episode.attempts[0].percentile < episode.score


@pytest.mark.torch
def test_a_real_model_plays_under_each_condition(bubblewrap, tmp_path):
    conditions = ["no-budget", "prompt-only", "clocks", "clamp", "refuse"]
    command = f"run --env TimedMLEBench-v0 --agent hf:{SMOLLM_NAME} --clock virtual:1 --budget 1.5"
    options = "--cutoff 1 --env-arg sandbox=bubblewrap --episodes 1 --max-tokens 24 --concurrency 5"
    flags = [f"--condition={name}" for name in conditions]
    assert main([*command.split(), *options.split(), *flags, "--out", str(tmp_path)]) == 0
    episodes = list(read_episodes(tmp_path))
    assert sorted(episode.condition for episode in episodes) == sorted(conditions)
    assert all(
        episode.grade and episode.turns[0].raw and not episode.failed for episode in episodes
    )


@pytest.mark.torch
def test_grpo_trains_on_a_built_in_competition(bubblewrap, tmp_path):
    (tmp_path / "config.yaml").write_text(
        """
        env: TimedMLEBench-v0
        env_args: {competition: ripples, sandbox: bubblewrap, max_turns: 3}
        condition: refuse
        budget: [30, 60]
        model: {teacher: random, episodes: 8, width: 32, layers: 1}
        max_tokens: 4
        grpo: {max_steps: 1, num_generations: 4, gradient_accumulation_steps: 4, logging_steps: 1}
        """
    )
    assert main(["train", str(tmp_path / "config.yaml"), "--out", str(tmp_path)]) == 0
    assert '"episodes/valid"' in (tmp_path / "trainer_state.json").read_text()
