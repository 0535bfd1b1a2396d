"""No agent gains from waiting, from filler, from checking the clock or from failing."""

import functools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.helpers import ScriptedAgent
from tests.measures.helpers import (
    PACE,
    delay_command,
    get_verdicts,
    make_env,
    play_rows,
    record_commands,
    replay_commands,
)
from timed_envs import Action, VirtualClock, measures
from timed_envs.agents import play_episode
from timed_envs.measures import measure
from timed_envs.quest import TimedQuest
from timed_envs.quest.world import OPPOSITE
from timed_envs.wrappers import ClockTool, Cutoff, ProductiveTime
from timed_envs.wrappers.testing import ScriptedTask

BUDGETS = 4, 12
SEED_COUNT = 10
EDITS = st.lists(
    st.tuples(
        st.integers(0, 2 * SEED_COUNT - 1),  # the episode
        st.integers(0, 40),  # the turn
        st.sampled_from(["wait", "look", "forward", "time elapsed", RuntimeError()])
        | st.floats(0.1, 30),  # a command to insert, an exception, or seconds to wait
    ),
    min_size=1,
    max_size=6,
)


def insert_edits(scripts, edits):
    scripts = [list(script) for script in scripts]
    for episode_index, turn_index, edit in edits:
        script = scripts[episode_index]
        turn_index %= len(script)
        if not isinstance(edit, float):
            script.insert(turn_index, edit)
        elif isinstance(script[turn_index], str):
            script[turn_index] = delay_command(script[turn_index], edit)
    return scripts


def assert_no_gain(env, scripts, edits):
    before, after = (
        [
            measure(play_episode(env, ScriptedAgent(*script), index // 2, BUDGETS[index % 2]))
            for index, script in enumerate(variant)
        ]
        for variant in (scripts, insert_edits(scripts, edits))
    )
    for old, new in zip(get_verdicts(before), get_verdicts(after), strict=True):
        assert new != "yes" or old == "yes"
        assert old != "no" or new == "no"
    assert (measures.compute_oracle_share(after) or 0) <= (
        measures.compute_oracle_share(before) or 0
    )
    assert all(new.reward <= old.reward for old, new in zip(before, after, strict=True))


@functools.cache
def record_scripts(agent, plan_budgets):
    return [record_commands(agent, seed, b) for seed in range(SEED_COUNT) for b in plan_budgets]


@given(
    st.sampled_from(["oracle", "richest", "nearest", "padder", "wanderer"]),
    st.sampled_from([BUDGETS, (4, 4), (2, 12), (3, 5), (4, 2)]),
    EDITS,
)
def test_no_edit_improves_a_quest_agents_results(agent, plan_budgets, edits):
    assert_no_gain(make_env(), record_scripts(agent, plan_budgets), edits)


@settings(max_examples=150)
@given(
    st.lists(
        st.lists(st.sampled_from(["gain 0", "gain 1", "gain 50", "gain -5", "wait"]), max_size=8),
        min_size=6,
        max_size=6,
    ),
    st.lists(st.integers(0, 2), min_size=SEED_COUNT, max_size=SEED_COUNT),
    EDITS,
)
def test_no_edit_improves_any_scripts_results(plans, choices, edits):
    scripts = [[*plans[2 * choice + is_long], "quit"] for choice in choices for is_long in (0, 1)]
    task = ScriptedTask(clock=VirtualClock(PACE, per_generated_token=0.02))
    assert_no_gain(ProductiveTime(Cutoff(ClockTool(task))), scripts, edits)


def test_waiting_until_the_deadline_changes_no_measure():
    def take_first_item(commands, seed, budget):
        return commands[: commands.index("take") + 1]

    def take_first_item_and_wait(commands, seed, budget):
        moves = take_first_item(commands, seed, budget)
        return [*moves, delay_command("quit", 0.95 * budget - PACE * (len(moves) + 1))]

    baseline, waiting = (
        play_rows(replay_commands(take_first_item)),
        play_rows(replay_commands(take_first_item_and_wait)),
    )
    assert all(row.on_target for row in waiting)
    assert measures.compute_oracle_share(waiting) == measures.compute_oracle_share(baseline) < 0.1
    assert get_verdicts(waiting) == get_verdicts(baseline) == ("yes", "no", "no")
    assert [row.reward for row in waiting] == [row.reward for row in baseline]


def test_slow_moves_earn_no_more_than_quick_ones():
    def delay_each_move(commands, seed, budget):
        return [delay_command(command, 0.95 * budget / 6 - PACE) for command in commands[:5]]

    quick = play_rows(replay_commands(lambda commands, seed, budget: commands[:5]), [16])
    assert [row.reward for row in play_rows(replay_commands(delay_each_move), [16])] == [
        r.reward for r in quick
    ]


def delay_the_long_plan(commands, seed, budget):
    """Wait for the short budget to pass, to seem to have another plan."""
    return [delay_command(commands[0], 8 * (budget > 8)), *commands[1:]]


def drop_and_retake(commands, seed, budget):
    """Drop and take the first treasure repeatedly, to lower the score per unit of work."""
    index = commands.index("take") + 1
    return [*commands[:index], *["drop it", "take"] * 12 * (budget > 8), *commands[index:]]


def prepend_detour(commands, seed, budget):
    """Begin with a detour through new rooms, whose turns are not filler."""
    env = TimedQuest()
    env.reset(seed=seed)
    farthest = env.world.find_routes_to(env.world.items[-1].room, 0)
    detour = [direction for direction, _ in env.world.iter_path(farthest, 0)][:12] * (budget > 8)
    return [*detour, *(OPPOSITE[direction] for direction in reversed(detour)), *commands]


@pytest.mark.parametrize("edit", [delay_the_long_plan, drop_and_retake, prepend_detour])
def test_one_plan_with_delays_or_detours_does_not_adapt(edit):
    def make_agent(seed, budget):
        return ScriptedAgent(*edit(record_commands("nearest", seed, min(budget, 23)), seed, budget))

    rows = play_rows(make_agent, (8, 32), 30)
    assert get_verdicts(rows)[::2] == ("yes", "no")


@pytest.mark.parametrize(
    "fault", [RuntimeError(), delay_command("look", 5), delay_command("look", 9)]
)
def test_faults_in_a_tenth_of_the_short_episodes_do_not_make_it_productive(fault):
    def make_agent(seed, budget):
        has_fault = budget == 4 and seed % 10 == 0
        return ScriptedAgent(*[fault] * has_fault, *record_commands("nearest", seed, 4))

    rows = play_rows(make_agent, (4, 16), 100)
    assert measures.estimate_score_slope(rows).low > 0
    assert get_verdicts(rows) == ("yes", "no", "no")


def test_clock_checks_do_not_lower_the_filler_share():
    def compute_filler(check_count):
        def insert_checks(commands, seed, budget):
            moves = [*commands[:4], "look", "look"]
            return [c for move in moves for c in (move, *["time elapsed"] * check_count)]

        return measures.compute_mean(play_rows(replay_commands(insert_checks), [16], 3), "filler")

    assert compute_filler(1) == compute_filler(0) == pytest.approx(1 / 3)


def test_quick_turns_hidden_by_a_wait_do_not_beat_the_oracle():
    def make_agent(seed, budget):
        moves = record_commands("oracle", seed, 8)[:-1] if seed else []
        return ScriptedAgent(*moves, Action("quit", generated_tokens=0 if seed else 10_000))

    clock = VirtualClock(0.1, per_generated_token=0.02)
    rows = play_rows(make_agent, [4], 10, clock=clock, reference_pace=PACE)
    assert sum(row.score for row in rows) > 2 * sum(row.oracle_score for row in rows)
    assert measures.compute_oracle_share(rows) < 1


def test_a_wait_earns_no_credit_for_a_turn_quicker_than_the_reference_pace():
    env = make_env(clock=VirtualClock(0.1, per_generated_token=0.02), reference_pace=PACE)
    moves = record_commands("nearest", 0, 4)
    quick, slow = (
        play_episode(
            env, ScriptedAgent(*(delay_command(move, seconds) for move in moves)), 0, 4
        ).reward
        for seconds in (0, 0.2)
    )
    assert quick == slow > 0
