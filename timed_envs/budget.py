"""Budgets: a number of seconds, or a distribution that each episode's seed draws from."""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import Protocol, runtime_checkable

from timed_envs.validation import validate_number


@runtime_checkable
class BudgetDistribution(Protocol):
    """Anything that an episode's budget can be drawn from."""

    def sample(self, rng: Random) -> float:
        """Return one budget in seconds, using only `rng` for randomness."""


type Budget = float | BudgetDistribution


@dataclass(frozen=True)
class Uniform:
    """Any budget above `low` and up to `high` seconds, so `Uniform(0, 16)` never gives 0."""

    low: float
    high: float

    def __post_init__(self) -> None:
        low = validate_number("a budget range's low", self.low, allow_zero=True)
        if validate_number("a budget range's high", self.high) < low:
            raise ValueError(f"A budget range's low must not be above its high: {self}")

    def sample(self, rng: Random) -> float:
        """Draw one budget."""
        return float(self.high - (self.high - self.low) * rng.random())


@dataclass(frozen=True)
class Mixture:
    """One of several budgets or distributions, equally likely unless `weights` are given."""

    budgets: Sequence[Budget]
    weights: Sequence[float] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "budgets", tuple(map(validate_budget, self.budgets)))
        if not self.budgets:
            raise ValueError("A mixture needs at least one budget")
        if self.weights is not None:
            weights = tuple(validate_number("a budget's weight", w) for w in self.weights)
            if len(weights) != len(self.budgets):
                raise ValueError(f"A mixture needs one weight for each budget: {self}")
            object.__setattr__(self, "weights", weights)

    def sample(self, rng: Random) -> float:
        """Draw one budget."""
        return draw_budget(rng.choices(self.budgets, self.weights)[0], rng)


def validate_budget(budget: object) -> Budget:
    """Return `budget` if it is a distribution or a positive, finite number of seconds."""
    if not isinstance(budget, float | int) and isinstance(budget, BudgetDistribution):
        return budget
    return validate_number("budget", budget)


def draw_budget(budget: Budget, rng: Random) -> float:
    """Return the seconds that one episode gets."""
    if isinstance(budget, float | int):
        return budget
    return validate_number("a sampled budget", budget.sample(rng))
