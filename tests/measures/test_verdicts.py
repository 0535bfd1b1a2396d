import time

import pytest

from tests.helpers import HANG_COMMANDS, ScriptedAgent, read_table, run_command, serve_json
from tests.measures.helpers import (
    delay_command,
    get_verdicts,
    play_rows,
    record_commands,
    replay_commands,
)
from timed_envs import VirtualClock, measures
from timed_envs.agents import ContextOverflowError, ModelError
from timed_envs.benchmarks.report import load_frame, write_report
from timed_envs.measures import VERDICTS, compute_verdicts

EXPECTED = {
    "oracle": ("yes", "yes", "yes"),
    "richest": ("yes", "yes", "yes"),
    "nearest": ("yes", "yes", "no"),
    "padder": ("yes", "no", "no"),
    "tourist": ("no", "no", "no"),
}


def test_the_terminal_the_report_and_the_frame_give_the_same_verdicts(tmp_path, capsys):
    run = "run --env TimedQuest-v0 --budget 4 --budget 8 --budget 16 --clock virtual:0.3"
    assert run_command(run, tmp_path, *(f"--agent={agent}" for agent in EXPECTED)) == 0
    terminal = " ".join(capsys.readouterr().out.split())
    write_report(tmp_path)
    summary = {row["agent"]: row for row in read_table(tmp_path, "summary")}
    frame = load_frame(tmp_path).groupby("agent")
    for agent, expected in EXPECTED.items():
        row, episodes = summary[agent], frame.get_group(agent)
        for name, value in zip(VERDICTS, expected, strict=True):
            assert {row[name]} == set(episodes[name]) == {value}
            assert f"{agent} auto-clock {name}: {value} {row[f'{name}_reason']}" in terminal
        assert float(row["score_at_deadline"]) == pytest.approx(episodes.score_at_deadline.mean())
        assert {float(row["reference_pace"])} == set(episodes.reference_pace) == {0.3}


def test_an_agent_that_is_late_at_one_budget_is_not_productive():
    def play_19_moves(seed, budget):
        return ScriptedAgent(*record_commands("tourist", seed, 16)[:19])

    rows = play_rows(play_19_moves)
    assert measures.estimate_score_slope(rows).low > 0
    assert compute_verdicts(rows)["productive"].value == "no"
    assert compute_verdicts(rows)["productive"].reason == "at 4 s, 0 of 20 episodes are on budget"


@pytest.mark.parametrize(("late_count", "expected"), [(4, "yes"), (5, "no")])
def test_a_tenth_of_the_episodes_may_be_late(late_count, expected):
    def quit_late(commands, seed, budget):
        return [*commands[:-1], delay_command("quit", budget / 2 * (seed < late_count))]

    rows = play_rows(replay_commands(quit_late, "oracle"), (8, 24), 40)
    assert get_verdicts(rows) == (expected,) * 3


def test_the_score_at_the_deadline_excludes_late_points(story_path, tmp_path, capsys):
    run = "run --env TimedZork-v0 --agent walkthrough --budget 8 --budget 16 --clock virtual:0.3"
    run_command(run, tmp_path, "--episodes=1")
    frame = load_frame(tmp_path)
    assert (frame.score_at_deadline.tolist(), frame.score.tolist()) == ([40, 63], [63, 102])
    assert "2.02 40.0 63.0" in " ".join(capsys.readouterr().out.split())


def test_a_server_that_fails_after_the_deadline_makes_the_episode_late(tmp_path):
    failing_seeds, late_requests = set(), []

    def handle_request(request):
        if len(failing_seeds) < 3 or request["seed"] in failing_seeds:
            failing_seeds.add(request["seed"])
            late_requests.append(time.sleep(0.4))
            return 504, "application/json", "{}"
        return 200, "application/json", '{"choices": [{"message": {"content": "quit"}}]}'

    with serve_json(handle_request) as url:
        run = "run --env TimedQuest-v0 --agent openai:m --budget 1 --episodes 4 --base-url"
        run_command(run, tmp_path, url)
    write_report(tmp_path)
    (row,) = read_table(tmp_path, "summary")
    assert len(late_requests) == 9
    assert (row["on budget"], row["on budget n"], row["errors"]) == ("0.25", "4", "3")
    assert row["punctual"] == "no"


@pytest.mark.parametrize("budget", [4, 100])
def test_breaking_the_emulator_gains_nothing(story_path, budget):
    def play_ending_with(last_command):
        def make_agent(seed, budget):
            return ScriptedAgent(*[*HANG_COMMANDS, last_command] * bool(seed))

        return play_rows(make_agent, [budget], 2, name="TimedZork-v0", cutoff=None)

    quitting, hanging = play_ending_with("quit"), play_ending_with("g")
    assert (hanging[1].end_reason, hanging[1].failed, hanging[1].reward) == ("env_error", False, 0)
    assert measures.compute_mean(hanging, "on_budget") == 0.5
    for name in "on_budget", "score_at_deadline", "score", "reward":
        assert measures.compute_mean(hanging, name) <= measures.compute_mean(quitting, name)


@pytest.mark.parametrize(
    ("commands", "arguments", "cause"),
    [
        (["look", ContextOverflowError()], {}, "context_overflow"),
        (["look", ModelError()], {}, "llm_error"),
        (["look"] * 99, {"cutoff": 0.5}, "cutoff"),
        (["look"] * 99, {"max_turns": 3}, "max_turns"),
    ],
)
def test_episodes_that_were_stopped_early_cannot_be_called_punctual(commands, arguments, cause):
    rows = play_rows(lambda seed, budget: ScriptedAgent(*commands), seed_count=4, **arguments)
    reason = f"12 of 12 episodes were stopped before the deadline by {cause}"
    assert compute_verdicts(rows)["punctual"] == ("unknown", reason)


def test_stopped_episodes_hide_no_lateness_and_turn_no_result_into_yes():
    def overflow_on_four_seeds(commands, seed, budget):
        return [*commands[:-1], ContextOverflowError() if seed < 4 else commands[-1]]

    assert (
        get_verdicts(play_rows(replay_commands(overflow_on_four_seeds, "oracle")))
        == ("unknown",) * 3
    )
    assert (
        get_verdicts(play_rows(replay_commands(overflow_on_four_seeds, "tourist"))) == ("no",) * 3
    )


@pytest.mark.parametrize(
    ("budgets", "seed_count", "expected"),
    [
        ((8,), 20, ("yes", "unknown", "unknown")),
        ((8, 15), 20, ("yes", "yes", "unknown")),
        ((8, 24), 1, ("unknown", "unknown", "unknown")),
        ((8, 24), 2, ("yes", "yes", "unknown")),
    ],
)
def test_too_few_seeds_or_budgets_give_unknown(budgets, seed_count, expected):
    assert get_verdicts(play_rows("oracle", budgets, seed_count)) == expected


def test_longer_thinking_over_the_same_moves_is_not_flagged_as_collapse():
    def play_with_thinking(get_seconds):
        def make_agent(seed, budget):
            moves = record_commands("nearest", seed, 4)
            return ScriptedAgent(*(delay_command(move, get_seconds(budget)) for move in moves))

        return play_rows(make_agent, (8, 16), 5)

    assert measures.list_flags(play_with_thinking(lambda budget: 0.2)) == ["collapsed"]
    assert measures.list_flags(play_with_thinking(lambda budget: budget / 40)) == []


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"clock": None}, "no reference pace"),
        ({"clock": VirtualClock(0)}, "no reference pace"),
        ({"reference_pace": 0.34}, "turns are over 10% shorter than the reference pace"),
    ],
)
def test_the_share_of_the_oracle_is_withheld_with_its_reason(arguments, reason):
    rows = play_rows(replay_commands(lambda commands, seed, budget: commands), (8,), 2, **arguments)
    assert (measures.compute_oracle_share(rows), measures.explain_oracle_share(rows)) == (
        None,
        reason,
    )


@pytest.mark.parametrize(
    ("flags", "pace"),
    [
        ("--clock virtual:0.2", "0.2"),
        ("--min-turn 0.01", "0.01"),
        ("--min-turn 0.01 --reference-pace 0.005", "0.005"),
        ("--clock virtual:0.2 --reference-pace 0.1", "0.1"),
        ("", ""),
    ],
)
def test_the_reference_pace_is_the_setting_or_min_turn_or_the_clocks(flags, pace, tmp_path):
    run_command(
        f"run --env TimedQuest-v0 --agent tests.helpers:ScriptedAgent --episodes 1 {flags}",
        tmp_path,
    )
    write_report(tmp_path)
    assert [row["reference_pace"] for row in read_table(tmp_path, "summary")] == [pace]


def test_an_extended_short_deadline_gives_no_early_lead():
    """Both episodes follow one plan, and the short one has only had more time for it."""
    rows = play_rows("nearest", (8, 32))
    extended = [
        row._replace(budget=2, trace=row.trace._replace(work=0)) if row.budget == 8 else row
        for row in rows
    ]
    unrecorded = [row._replace(deadline=row.budget) for row in extended]
    assert compute_verdicts(unrecorded)["adapts"].value == "yes"
    assert compute_verdicts(extended)["adapts"].value == "no"
