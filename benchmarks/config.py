"""What a sweep consists of. Flags and files both become a `RunConfig`."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import msgspec

from timed_envs.agents import Sampling, load_agent
from timed_envs.agents.base import MakeAgent
from timed_envs.agents.loading import list_backend_settings
from timed_envs.clock import RealClock, parse_clock
from timed_envs.configs import convert_settings, override_settings
from timed_envs.redaction import redact_settings
from timed_envs.registry import Component, convert_component
from timed_envs.run_directory import Settings, list_changed_settings
from timed_envs.validation import validate_integer, validate_number
from timed_envs.wrappers.conditions import Condition, load_condition
from timed_envs.wrappers.setup import Setup, refuse_reserved_env_args

MAX_EPISODES = 100_000_000
EXECUTION_SETTINGS = "base_url", "concurrency", "workers", "address"
AXES = "envs", "agents", "conditions", "budgets", "clocks"
_UNLABELLED_ENV_ARGS = "data_dir", "sandbox"


class AgentConfig(Component, kw_only=True, frozen=True):
    """An agent with settings of its own, which override the sweep's. `base_url` is not stored."""

    name: str | None = None
    base_url: str | None = None
    sampling: dict[str, Any] = msgspec.field(default_factory=dict)
    history_turns: int | None = None

    def __str__(self) -> str:
        return self.name or Component.__str__(self)


class Cell(NamedTuple):
    """One episode of a sweep."""

    seed: int
    env: Component
    agent: AgentConfig
    condition: str | Condition
    budget: float
    clock: str | Component


class RunConfig(Setup, kw_only=True, frozen=True):
    """Each agent on each env, under each condition, budget and clock, on the same seeds.

    The last four fields say how the run is carried out. They are not stored, and may change when
    it is resumed. docs/experiments.md describes every field.
    """

    envs: tuple[str | Component, ...]
    agents: tuple[str | AgentConfig, ...]
    conditions: tuple[str | Condition, ...] = ("auto-clock",)
    budgets: tuple[float, ...] = (16.0,)
    clocks: tuple[str | Component, ...] | None = None
    episodes: int = 16
    seed: int = 0
    sampling: Sampling = Sampling()
    history_turns: int | None = None
    takeover: int = 0
    min_turn: float = 0.0

    base_url: str | None = None
    concurrency: int = 1
    workers: int | None = None
    address: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.clocks is not None and self.clock != "real":
            raise ValueError("Give clocks or clock, not both")
        for budget in self.budgets:
            validate_number("budget", budget)
        envs, *other_axes = self.list_axes()
        env_labels = [f"{env.id} {self.get_variant(env)}".strip() for env in envs]
        for name, values in zip(AXES, [env_labels, *other_axes], strict=True):
            labels = [v if name == "budgets" else str(v) for v in values]
            if not labels or len(set(labels)) < len(labels):
                advice = ". Give each a `name`" * (name == "agents" and bool(labels))
                raise ValueError(
                    f"{name} must hold at least one value and no repeats: {labels}{advice}"
                )
        if self.notes and (missing := set(self.budgets) - {note.budget for note in self.notes}):
            raise ValueError(f"notes has none for a budget of {min(missing):g} s")
        validate_integer("episodes", self.episodes, low=1)
        validate_integer("the number of episodes in all", self.size, high=MAX_EPISODES)
        validate_integer("seed", self.seed)
        for count in self.history_turns, *(agent.history_turns for agent in self.list_agents()):
            validate_integer("history_turns", count or 0)
        validate_integer("takeover", self.takeover, high=1000)
        validate_number("min_turn", self.min_turn, allow_zero=True)
        validate_integer("concurrency", self.concurrency, low=1)
        if self.workers is not None:
            validate_integer("workers", self.workers, low=1)
            if self.workers > 1 and self.concurrency > 1 and not self.address:
                raise ValueError("On one machine, raise either workers or concurrency, not both")

    @classmethod
    def from_settings(cls, *layers: Settings) -> Self:
        """Return the config for plain settings, of which later layers override earlier ones.

        `budget: 8` is short for `budgets: [8]`, and so for each axis.
        """
        settings: Settings = {}
        for layer in layers:
            for name in AXES:
                if name in layer and name[:-1] in layer:
                    raise ValueError(f"Give {name} or {name[:-1]}, not both")
            plural = {f"{k}s" if f"{k}s" in AXES else k: value for k, value in layer.items()}
            lists = {k: v if isinstance(v, list) else [v] for k, v in plural.items() if k in AXES}
            settings = override_settings(settings, plural | lists)
        if len(settings.get("clocks", ())) == 1:
            (settings["clock"],) = settings.pop("clocks")
        (config := convert_settings(settings, cls)).validate_names()
        return config

    def inherit_limits(self, stored: Self | None) -> Self:
        """Return this config with its unset limits as in `stored`, the run that it resumes."""
        config, sampling = super().inherit_limits(stored), self.sampling
        if stored and stored.sampling.thinking_tokens == 0 and sampling.thinking_tokens is None:
            sampling = dataclasses.replace(sampling, thinking_tokens=0)
        return msgspec.structs.replace(config, sampling=sampling)

    def normalise(self) -> Self:
        """Return this config with any dicts that it was constructed with as structs."""
        return convert_settings(msgspec.structs.asdict(self), type(self))

    def validate_names(self) -> None:
        super().validate_names()
        for condition in self.conditions:
            load_condition(condition)
        for agent in self.list_agents():
            self.get_sampling(agent)
        clocks = [*map(parse_clock, self.list_clocks())]
        if self.min_turn and not all(isinstance(clock, RealClock) for clock in clocks):
            raise ValueError("min_turn needs the real clock: a virtual one sets the pace itself")

    def refuse_ignored_settings(self) -> None:
        super().refuse_ignored_settings()
        for env in self.list_envs():
            refuse_reserved_env_args(env.args)
        for agent in (agents := self.list_agents()):
            for name in "sampling", "base_url":
                if getattr(agent, name) and name not in list_backend_settings(agent.id):
                    raise ValueError(f"The agent {agent.id} takes no {name}")
        if self.history_turns is not None and not any(
            "sampling" in list_backend_settings(agent.id) for agent in agents
        ):
            raise ValueError("history_turns is for language models, and this run has none")
        if self.notes and self.conditions == ("no-budget",):
            raise ValueError("notes would state the budget, so the condition no-budget has none")

    def get_reference_pace(self) -> float | None:
        return (self.min_turn or None) if self.reference_pace is None else self.reference_pace

    def list_envs(self) -> list[Component]:
        """Return `envs`, each as a `Component`."""
        return [convert_component(env, Component) for env in self.envs]

    def list_agents(self) -> list[AgentConfig]:
        """Return `agents`, each as an `AgentConfig`."""
        return [convert_component(agent, AgentConfig) for agent in self.agents]

    def list_clocks(self) -> Sequence[str | Component]:
        """Return `clocks`, or else the one `clock`."""
        return (self.clock,) if self.clocks is None else self.clocks

    def find_condition(self, name: str) -> str | Condition:
        """Return the condition of this run that has the label `name`, or else `name`."""
        return {str(condition): condition for condition in self.conditions}.get(name, name)

    def list_axes(self) -> tuple[Sequence[Any], ...]:
        """Return the values of each field of `Cell` after the seed."""
        clocks = self.list_clocks()
        return self.list_envs(), self.list_agents(), self.conditions, self.budgets, clocks

    @property
    def size(self) -> int:
        """The number of episodes."""
        return self.episodes * math.prod(map(len, self.list_axes()))

    def get_sampling(self, agent: AgentConfig) -> Sampling:
        """Return the sweep's `sampling`, with the agent's own changes."""
        return convert_settings(dataclasses.asdict(self.sampling) | agent.sampling, Sampling)

    def load_agent(self, agent: AgentConfig) -> MakeAgent:
        """Load one of `list_agents`, with the sweep's settings where it has none of its own."""
        args, history_turns = agent.args, agent.history_turns
        if history_turns is None and "sampling" in list_backend_settings(agent.id):
            history_turns = self.history_turns
        if history_turns is not None:
            args = args | {"history_turns": history_turns}
        base_url = agent.base_url or self.base_url
        return load_agent(agent.id, self.get_sampling(agent), base_url, **args)

    def get_variant(self, env: Component, redact: bool = True) -> str:
        """Return the arguments that tell this task from others with its id."""
        env_args = self.env_args | env.args
        arguments = sorted((redact_settings(env_args) if redact else env_args).items())
        arguments += [("takeover", self.takeover)] * bool(self.takeover)
        return ", ".join(f"{k}={v}" for k, v in arguments if k not in _UNLABELLED_ENV_ARGS)

    def remove_addresses(self) -> Self:
        """Return this config as it is stored: without each agent's `base_url`."""
        agents = (msgspec.structs.replace(agent, base_url=None) for agent in self.list_agents())
        stored = tuple(a.id if a == AgentConfig(id=a.id) else a for a in agents)
        return msgspec.structs.replace(self, agents=stored)


class CellTable:
    """A sweep's cells by index. They go seed by seed, so that a partial run is still paired."""

    def __init__(self, config: RunConfig) -> None:
        self._first_seed, self._reversed_axes = config.seed, config.list_axes()[::-1]

    def __getitem__(self, index: int) -> Cell:
        values = []
        for axis in self._reversed_axes:
            index, position = divmod(index, len(axis))
            values.append(axis[position])
        return Cell(self._first_seed + index, *reversed(values))


def list_conflicts(stored: Settings, given: Settings) -> list[str]:
    """Return the settings that keep a sweep from resuming. It may gain seeds and list items.

    The first clock must stay first, since an episode in format 1 does not name its own.
    """
    stored, given = (s | {"clocks": s["clocks"] or [s["clock"]]} for s in (stored, given))
    extended = {name for name in AXES if all(item in given[name] for item in stored[name])}
    if stored["clocks"][0] == given["clocks"][0]:
        extended.add("clock")
    else:
        extended.discard("clocks")
    seed_end, stored_seed_end = (s["seed"] + s["episodes"] for s in (given, stored))
    if given["seed"] <= stored["seed"] and seed_end >= stored_seed_end:
        extended |= {"seed", "episodes"}
    notes, stored_notes = (
        [note for note in s["notes"] if note["budget"] in stored["budgets"]]
        for s in (given, stored)
    )
    if notes == stored_notes:
        extended.add("notes")
    return [name for name in list_changed_settings(stored, given) if name not in extended]
