"""What a data set's row asks for: an env, its reset options, a seed, a budget and a clock."""

from collections.abc import Callable, Mapping, Sequence
from random import Random
from typing import Any

import msgspec

from timed_envs.budget import draw_budget, validate_budget
from timed_envs.clock import parse_clock
from timed_envs.configs import convert_settings
from timed_envs.registry import Component
from timed_envs.validation import validate_choice, validate_integer
from timed_envs.wrappers.base import AnyEnv, get_base_env
from timed_envs.wrappers.setup import Setup

type MakeEnv = Callable[[], AnyEnv]
type Row = Mapping[str, Any]

_MODEL_INPUT_COLUMNS = "prompt", "image", "images"  # TRL would give these to the model


class EpisodeSpec(msgspec.Struct, frozen=True, omit_defaults=True):
    """What the episodes of one group share. A field that is None is left to the env."""

    seed: int
    env: str | None = None
    budget: float | None = None
    clock: str | Component | None = None
    options: dict[str, Any] = {}


class EnvFactory:
    """Makes the envs that rows name.

    Args:
        make_env: One function for every row, a function for each value of `env`, or None if `env`
            is a registered id. That is wrapped as in a config that has default settings.
    """

    def __init__(self, make_env: MakeEnv | Mapping[str, MakeEnv] | None) -> None:
        self._make_env = make_env
        self._reset_options: dict[str | None, Sequence[str]] = {}

    def make_env(self, spec: EpisodeSpec) -> AnyEnv:
        """Return a new env, on the clock of `spec`."""
        if callable(self._make_env):
            if spec.env is not None:
                raise ValueError(
                    f"A row names the env {spec.env!r}, so make_env must be None, or a dict with "
                    "a function for each name"
                )
            env = self._make_env()
        elif spec.env is None:
            raise ValueError("Each row needs an `env`, unless make_env is one function")
        elif self._make_env is None:
            env = Setup().make_env(spec.env, "auto-clock")
        else:
            env = self._make_env[validate_choice("env", spec.env, self._make_env)]()
        if spec.clock is not None:
            get_base_env(env).clock = parse_clock(spec.clock)
        return env

    def parse_row(self, row: Row) -> EpisodeSpec:
        """Return what a row with a `seed` asks for. A budget distribution is drawn from."""
        row = _remove_nulls(row)
        seed, budget = validate_integer("seed", row["seed"]), row.get("budget")
        fields: dict[str, Any] = {
            name: row[name] for name in ("env", "clock", "options") if name in row
        }
        if budget is not None:
            fields["budget"] = draw_budget(validate_budget(budget), Random(f"budget {seed}"))
        spec = convert_settings({"seed": seed, **fields}, EpisodeSpec)
        if spec.clock is not None:
            parse_clock(spec.clock)
        option_names = self._get_reset_options(spec.env)
        for name in spec.options:
            validate_choice("reset option", name, option_names)
        if unused_columns := (row.keys() & _MODEL_INPUT_COLUMNS) - {*option_names}:
            raise ValueError(
                f"The column {min(unused_columns)!r} would not reach the model, since the env "
                "writes its prompt. "
                f"The env's reset options are: {', '.join(option_names) or 'none'}"
            )
        options = {name: row[name] for name in option_names if name in row}
        return msgspec.structs.replace(spec, options=options | spec.options)

    def _get_reset_options(self, name: str | None) -> Sequence[str]:
        if name not in self._reset_options:
            with self.make_env(EpisodeSpec(0, name)) as env:
                self._reset_options[name] = get_base_env(env).reset_options
        return self._reset_options[name]


def _remove_nulls(fields: Row) -> dict[str, Any]:
    """Remove the nulls with which Arrow gives every row the same fields."""
    items = ((name, value) for name, value in fields.items() if value is not None)
    return {name: _remove_nulls(v) if isinstance(v, dict) else v for name, v in items}
