from random import Random

import pytest
from msgspec.structs import replace

from tests.helpers import ScriptedAgent
from timed_envs import Action, VirtualClock
from timed_envs.agents import play_episode
from timed_envs.benchmarks.calibration import fit_virtual_clock
from timed_envs.cli.main import main
from timed_envs.clock import parse_clock
from timed_envs.wrappers.testing import ScriptedTask


def record_episodes(clock, count=40):
    """Yield episodes whose true latency is known, marked as real."""
    rng = Random(0)
    for seed in range(count):
        turns = [Action("wait", None, rng.randint(0, 400), rng.randint(1, 60)) for _ in range(30)]
        yield replace(play_episode(ScriptedTask(clock=clock), ScriptedAgent(*turns), seed), delay=0)


def test_the_fit_recovers_a_known_latency():
    fit = fit_virtual_clock(record_episodes(VirtualClock(0.1, 0.0005, 0.01, jitter=0.1)))
    clock = parse_clock(fit.spec)
    parameters = clock.per_turn, clock.per_prompt_token, clock.per_generated_token, clock.jitter
    assert parameters == pytest.approx((0.1, 0.0005, 0.01, 0.1), rel=0.1)
    assert (fit.fitted_count, fit.held_out_count) == (30, 10)
    assert fit.episode_error < 0.03 < fit.turn_error < 0.1


def test_no_cost_is_negative():
    clock = fit_virtual_clock(record_episodes(VirtualClock(0.3, jitter=0.3))).clock
    assert clock.per_turn == pytest.approx(0.3, rel=0.15)


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("", 0, "--clock virtual:per_turn=0."),
        ("--clock virtual", 2, "record on the real one"),
        ("--clock virtual --clock real", 0, "Fitted to 3 real-time episodes. On 1 others"),
        ("--episodes 3", 2, "at least 4 episodes"),
        ("--agent oracle", 2, "fits one agent"),
    ],
)
def test_the_command_prints_a_clock_or_the_reason_for_none(
    flags, status, message, tmp_path, capsys
):
    run = f"run --env TimedQuest-v0 --agent tests.helpers:SlowAgent --episodes 4 {flags} --out"
    main([*run.split(), str(tmp_path)])
    assert main(["calibrate", str(tmp_path)]) == status
    assert message in "".join(capsys.readouterr())


def test_streamed_times_give_the_token_cost_and_retries_are_left_out():
    """Every reply has 21 tokens, so their totals alone could not tell that cost from a turn's."""
    episodes = list(record_episodes(VirtualClock(), count=8))
    for episode in episodes:
        elapsed = 0
        for index, turn in enumerate(episode.turns):
            turn.generated_tokens, turn.decode_time, turn.retry_time = 21, 0.4, 5 * (index == 3)
            turn.time_to_first_token = 0.12 + 0.001 * turn.prompt_tokens
            turn.elapsed = elapsed = elapsed + turn.time_to_first_token + 0.4 + turn.retry_time
    fit = fit_virtual_clock(episodes)
    costs = fit.clock.per_turn, fit.clock.per_prompt_token, fit.clock.per_generated_token
    assert costs == pytest.approx((0.1, 0.001, 0.02))
    assert fit.mean_times["retry_time"] == pytest.approx(5 / 31)
