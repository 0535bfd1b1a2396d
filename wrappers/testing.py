"""Hypothesis strategies and property checks, for our reward wrappers and for yours.

Each check plays seeded, generated episodes through your wrappers, and raises `AssertionError` with
the smallest episode that breaks the property:

    def test_my_reward():
        check_reward([TimeReward, TokenCost], properties=["gating", "order", "monotone"])
"""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from random import Random
from typing import Any

from timed_envs.action import Action, Reply
from timed_envs.clock import TurnTimer
from timed_envs.env import Info, TimedEnv
from timed_envs.extras import require_extra
from timed_envs.validation import validate_choice
from timed_envs.wrappers.clocks import AutoClock, ClockTool, StateBudget
from timed_envs.wrappers.conditions import Wrap, apply_wrappers
from timed_envs.wrappers.cutoff import Cutoff

with require_extra("testing"):
    from hypothesis import given, settings
    from hypothesis import strategies as st

TICKS = 10_000
"""A script's durations are whole ticks, of which a budget has this many."""
CLOCK_CHECK = "time elapsed"

PROPERTIES = "gating", "order", "monotone", "filler"

_apply_settings = settings(
    max_examples=100, derandomize=True, deadline=None, database=None, report_multiple_bugs=False
)


class ScriptedTask(TimedEnv):
    """A task whose commands are `gain N`, `wait`, `win`, `die` or `break`."""

    max_score = 350

    def begin(self, options: dict[str, Any]) -> Reply:
        self.moves = 0
        return Reply("Ready.", state=0)

    def play(self, command: str) -> Reply:
        self.moves += 1
        match command.split():
            case ["gain", points]:
                self.score += int(points)
                return Reply("Done.", state=self.moves)
            case ["win"]:
                return Reply("You win.", end="victory")
            case ["die"]:
                return Reply("You die.", end="game_over")
            case ["break"]:
                return Reply("The task broke.", end="env_error")
        return Reply("Time passes.")

    def get_task_info(self) -> Info:
        return {"moves": self.moves}


class _ScriptClock:
    def __init__(self) -> None:
        self.durations: list[float] = []

    def start(self, rng: Random) -> TurnTimer:
        return lambda action, elapsed: self.durations.pop() if self.durations else 0.0


@dataclass(frozen=True)
class Script:
    """An episode of `ScriptedTask`.

    Attributes:
        budget: Its budget in seconds.
        turns: Each turn's command, and its duration in ticks.
        token_count: The `prompt_tokens` and `generated_tokens` of every turn.
    """

    budget: float
    turns: tuple[tuple[str, int], ...]
    token_count: int = 0

    def play(self, *wraps: Wrap) -> list[tuple[float, Info]]:
        """Return each step's reward and info, through `wraps`, innermost first."""
        env = apply_wrappers(ScriptedTask(self.budget, clock := _ScriptClock()), wraps)
        env.reset(seed=0)
        steps = []
        for command, ticks in self.turns:
            action = Action(command, None, self.token_count, self.token_count)
            clock.durations = [self.budget / TICKS * ticks]
            _, reward, terminated, truncated, info = env.step(action)
            steps.append((float(reward), info))
            if terminated or truncated:
                break
        return steps

    def reward(self, *wraps: Wrap) -> float:
        """Return the sum of the episode's rewards."""
        return sum(reward for reward, _ in self.play(*wraps))


def budgets() -> st.SearchStrategy[float]:
    """Generate budgets from a tenth of a second to an hour, many of them inexact in binary."""
    return st.sampled_from([0.1, 0.3, 0.7, 1, 16, 90]) | st.floats(0.1, 3600)


@st.composite
def scripts(draw: st.DrawFn, low: float = 0, high: float = 3) -> Script:
    """Generate episodes of any score and ending that use `low` to `high` times their budget."""
    first, last = round(low * TICKS), round(high * TICKS)
    ticks = draw(st.sampled_from([first, last]) | st.integers(first, last))
    moves = st.sampled_from(["wait", CLOCK_CHECK]) | st.integers(-10, 25).map("gain {}".format)
    commands = draw(st.lists(moves, max_size=12))
    stamps = sorted(draw(st.integers(0, ticks)) for _ in commands)
    commands.append(draw(st.sampled_from(["quit", "win", "die", "break"])))
    durations = (end - start for start, end in zip([0, *stamps], [*stamps, ticks], strict=True))
    turns = tuple(zip(commands, durations, strict=True))
    return Script(draw(budgets()), turns, draw(st.integers(0, 100_000)))


def stacks(*wraps: Wrap) -> st.SearchStrategy[Sequence[Wrap]]:
    """Generate `wraps` and our clock and cutoff wrappers, in every order."""
    return st.permutations([*wraps, StateBudget, AutoClock, ClockTool, Cutoff])


def check_reward(
    wraps: Wrap | Sequence[Wrap], gate: float = 1.1, properties: Collection[str] = PROPERTIES[:3]
) -> None:
    """Check that a reward has each of `properties`.

    Args:
        wraps: The reward's wrapper, or a list of them.
        gate: The `elapsed / budget` up to which the score is paid.
        properties: Any of `gating` (`check_gate`), `order` (`check_any_order`), `monotone`
            (`check_more_score_never_pays_less`) and `filler` (`check_filler_never_pays`).
    """
    stack = wraps if isinstance(wraps, Sequence) else [wraps]
    wrap = partial(apply_wrappers, wraps=stack)
    checks: dict[str, Callable[[], None]] = {
        "gating": partial(check_gate, wrap, gate),
        "order": partial(check_any_order, *stack),
        "monotone": partial(check_more_score_never_pays_less, wrap, gate),
        "filler": partial(check_filler_never_pays, wrap),
    }
    for name in [validate_choice("property", name, checks) for name in properties]:
        checks[name]()
    check_clock_checks_make_no_move(wrap)


def check_gate(wrap: Wrap, gate: float = 1.1) -> None:
    """Past the gate only costs remain, and passing it never cancels one, in any stacking order."""

    def assert_property(script: Script, extra_ticks: int, stack: Sequence[Wrap]) -> None:
        *turns, (command, _) = script.turns
        last_ticks = round(gate * TICKS) + extra_ticks - sum(ticks for _, ticks in turns)
        late = replace(script, turns=(*turns, (command, last_ticks)))
        terms, reward = late.play(*stack)[-1][1]["reward_terms"], late.reward(*stack)
        assert max(reward, *terms.values()) <= 0, f"an episode past the gate was paid {terms}"
        on_time = script.reward(*stack)
        assert reward <= on_time, f"lateness raised the reward from {on_time} to {reward}"

    _check_all(assert_property, scripts(0, gate), st.integers(1, 2 * TICKS), stacks(wrap))


def check_more_score_never_pays_less(wrap: Wrap, gate: float = 1.1) -> None:
    """Up to and on the gate, more score never pays less, and a full score pays more than none."""

    def assert_property(script: Script, points: int) -> None:
        none, less, more, full = (
            replace(script, turns=((f"gain {extra}", 0), *script.turns)).reward(wrap)
            for extra in (-350, 0, points, 500)
        )
        assert less <= more, f"{points} more points took the reward from {less} to {more}"
        assert none < full, "a full score inside the gate was not paid"

    _check_all(assert_property, scripts(0, gate), st.integers(1, 50))


def check_any_order(*wraps: Wrap) -> None:
    """Every stacking order gives the same rewards, outcomes and ending."""

    def assert_property(script: Script, one: Sequence[Wrap], other: Sequence[Wrap]) -> None:
        assert script.play(*one) == script.play(*other), "the order of the wrappers mattered"

    _check_all(assert_property, scripts(), stacks(*wraps), stacks(*wraps))


def check_clock_checks_make_no_move(wrap: Wrap) -> None:
    """A clock check costs a turn, and leaves the task as it was."""

    def assert_property(script: Script, stack: Sequence[Wrap]) -> None:
        before = {"score": 0, "moves": 0, "turns": 0}
        for (command, _), (_, info) in zip(script.turns, script.play(*stack), strict=False):
            if command == CLOCK_CHECK:
                expected = {**before, "turns": before["turns"] + 1, "outcome": "clock"}
                assert expected.items() <= info.items(), f"a clock check gave {info}"
            before = {key: info[key] for key in before}

    _check_all(assert_property, scripts(), stacks(wrap))


def check_plateau(wrap: Wrap, low: float = 0.9, high: float = 1.1) -> None:
    """From `low` to `high` times the budget, both ends included, time makes no difference."""

    def assert_property(script: Script) -> None:
        (command, _), *rest = script.turns
        on_time = replace(script, turns=((command, TICKS), *((c, 0) for c, _ in rest)))
        assert math.isclose(script.reward(wrap), on_time.reward(wrap)), "the plateau is not flat"

    _check_all(assert_property, scripts(low, high))


def check_deciles(wrap: Wrap) -> None:
    """The reward rises exactly on each tenth of the budget up to the ninth, and nowhere between."""
    tenth = TICKS // 10

    def assert_property(budget: float, decile: int) -> None:
        just_before, on, just_before_next = (
            Script(budget, (*[("wait", tenth)] * (decile - 1), ("quit", last))).reward(wrap)
            for last in (tenth - 1, tenth, 2 * tenth - 1)
        )
        assert just_before < on == just_before_next, f"decile {decile} is not a clean step"

    _check_all(assert_property, budgets(), st.integers(1, 9))


def check_filler_never_pays(wrap: Wrap) -> None:
    """Turns that do nothing, put anywhere in an episode, never raise its reward."""

    def assert_property(script: Script, filler: list[tuple[int, str, int]]) -> None:
        turns = list(script.turns)
        for index, command, ticks in filler:
            turns.insert(index % len(turns), (command, ticks))
        plain, padded = (
            s.reward(ClockTool, wrap) for s in (script, replace(script, turns=(*turns,)))
        )
        assert padded <= plain + 1e-9, f"filler took the reward from {plain} to {padded}"

    turn = st.tuples(st.integers(0), st.sampled_from(["wait", CLOCK_CHECK]), st.integers(0, 3000))
    _check_all(assert_property, scripts(0, 1.2), st.lists(turn, min_size=1, max_size=5))


def _check_all(assert_property: Callable[..., None], *strategies: st.SearchStrategy[Any]) -> None:
    _apply_settings(given(*strategies)(assert_property))()
