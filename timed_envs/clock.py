"""Real and modelled time. A clock is an immutable description, and each episode has a stopwatch."""

import math
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, fields
from functools import partial
from random import Random
from typing import Protocol

from timed_envs.action import Action
from timed_envs.registry import Component, Registry
from timed_envs.validation import validate_choice, validate_number

TOLERANCE = 1e-9
"""Times that differ by less than this share are equal, so that boundaries survive rounding."""

type TurnTimer = Callable[[Action, float], float]
"""Given an action and the episode's time before it, returns the seconds that it took to produce."""


def is_at_most(a: float, b: float) -> bool:
    """Return `a <= b` for times and shares of a budget, within floating-point error."""
    return a <= b * (1 + TOLERANCE)


def count_turns_within(seconds: float, per_turn: float) -> int:
    """Return how many whole turns fit in `seconds`. A turn counts as at least a nanosecond."""
    return int(max(min(seconds * (1 + TOLERANCE) / max(per_turn, 1e-9), 1e18), 0))


def format_clock_line(elapsed: float, budget: float) -> str:
    """Return the one sentence in which an agent is told the time."""
    remaining = budget - elapsed
    return f"[Time: {elapsed:.1f} s elapsed of {budget:g} s, {remaining:z.1f} s remaining]"


class Clock(Protocol):
    """A model of the time that turns take. Episodes share one, so it must keep no state.

    Two attributes are optional. `per_turn` is the default reference pace, and `charges_tokens`
    refuses agents that cannot count their tokens.
    """

    def start(self, rng: Random) -> TurnTimer:
        """Return one episode's timer, using only `rng` for randomness."""


@dataclass(frozen=True)
class RealClock:
    """Monotonic wall-clock time, which a change of the system's date does not disturb."""

    def __str__(self) -> str:
        return "real"


@dataclass(frozen=True)
class VirtualClock:
    """Modelled time: a turn costs what a model's latency would, and nothing really waits.

    Attributes:
        per_turn: Seconds for every turn.
        per_prompt_token: Seconds for each of the action's `prompt_tokens`.
        per_generated_token: Seconds for each of its `generated_tokens`.
        jitter: The sigma of a log-normal factor on each turn's cost. The factor's mean is 1, and
            it is drawn from the episode's seed.
    """

    per_turn: float = 0.3
    per_prompt_token: float = 0.0
    per_generated_token: float = 0.0
    jitter: float = 0.0

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            object.__setattr__(self, name, validate_number(name, value, allow_zero=True))

    @property
    def charges_tokens(self) -> bool:
        """Whether a turn's cost depends on its token counts."""
        return bool(self.per_prompt_token or self.per_generated_token)

    def start(self, rng: Random) -> TurnTimer:
        """Return a timer that draws its jitter from `rng`."""
        return partial(self._model_turn, rng)

    def _model_turn(self, rng: Random, action: Action, elapsed: float) -> float:
        cost = (
            self.per_turn
            + self.per_prompt_token * action.prompt_tokens
            + self.per_generated_token * action.generated_tokens
        )
        if self.jitter:
            cost *= rng.lognormvariate(-(self.jitter**2) / 2, self.jitter)
        return cost

    def __str__(self) -> str:
        others = (f",{k}={v:.4g}" for k, v in vars(self).items() if v and k != "per_turn")
        return f"virtual:{self.per_turn:.4g}{''.join(others)}"


type AnyClock = RealClock | Clock


class Stopwatch:
    """One episode's time. Each method returns the seconds so far."""

    def __init__(self, clock: AnyClock, rng: Random) -> None:
        self._timer = None if isinstance(clock, RealClock) else clock.start(rng)
        self._origin, self._elapsed = time.perf_counter(), 0.0

    def get_real_time(self) -> float | None:
        """Return the seconds so far, or None unless the clock is real."""
        return None if self._timer else time.perf_counter() - self._origin

    def charge_action(self, action: Action) -> float:
        """Charge the time that the agent took to produce `action`."""
        if self._timer is None:
            return time.perf_counter() - self._origin
        if not 0 <= (seconds := self._timer(action, self._elapsed)) < math.inf:
            raise ValueError(f"A clock must charge a finite time of 0 or more, not {seconds!r}")
        self._elapsed = round(self._elapsed + seconds, 12)  # nine turns of 0.1 s are 0.9 s exactly
        return self._elapsed

    def charge_command(self, seconds: float) -> float:
        """Charge the real time for which a command ran, as every clock does."""
        self._elapsed += seconds
        return self._elapsed if self._timer else time.perf_counter() - self._origin


CLOCKS = Registry[Callable[..., AnyClock]]("clock", {"real": RealClock, "virtual": VirtualClock})
PRESETS = {
    "qwen3-4b": VirtualClock(0.3, jitter=0.17),
    "qwen3-27b": VirtualClock(1.6, jitter=0.06),
}
"""The paper's 0.2 to 0.4 s and 1.4 to 1.8 s a turn, read as two sigmas either side of the mean."""


def validate_clock(clock: AnyClock) -> AnyClock:
    """Return `clock` if it is real or follows the `Clock` protocol."""
    if isinstance(clock, type) or not (isinstance(clock, RealClock) or hasattr(clock, "start")):
        raise ValueError(f"clock must be a RealClock, a VirtualClock or a Clock, not {clock!r}")
    return clock


def get_clock_name(clock: AnyClock) -> str:
    """Return a label for `clock`: for ours, what `parse_clock` takes."""
    return str(clock) if isinstance(clock, RealClock | VirtualClock) else type(clock).__name__


def parse_clock(spec: str | Component) -> AnyClock:
    """Return the clock for `real`, `virtual:0.3,jitter=0.1`, `virtual:PRESET` or any other name."""
    kind, _, arguments = spec.partition(":") if isinstance(spec, str) else ("", "", "")
    if arguments and not arguments.replace(".", "_").isidentifier():  # so `kind` is no module
        validate_choice("clock", kind, CLOCKS)
    if kind == "real" and arguments:
        raise ValueError(f"The real clock takes no arguments: {spec!r}")
    if kind != "virtual":
        return validate_clock(CLOCKS.bind(spec)())
    if arguments[:1].isalpha() and "=" not in arguments and arguments not in ("nan", "inf"):
        return PRESETS[validate_choice("clock preset", arguments, PRESETS)]
    values = {}
    for argument in arguments.split(",") if arguments else ():
        name, _, value = argument.rpartition("=")
        name = validate_choice(
            "clock argument", name.strip() or "per_turn", [f.name for f in fields(VirtualClock)]
        )
        if name in values:
            raise ValueError(f"{name} is given twice in the clock {spec!r}")
        try:
            values[name] = float(value)
        except ValueError:
            raise ValueError(f"{name} must be a number, not {value!r}, in {spec!r}") from None
    return VirtualClock(**values)
