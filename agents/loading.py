"""From an agent's name in a config to a factory of agents."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from timed_envs.agents.base import MakeAgent
from timed_envs.agents.llm.agent import LanguageAgent
from timed_envs.agents.llm.backend import Model
from timed_envs.agents.llm.sampling import Sampling
from timed_envs.registry import Component, Registry
from timed_envs.validation import validate_choice

_BASELINES = {
    "random": "generic:RandomAgent",
    "walkthrough": "zork.walkthrough:WalkthroughAgent",
    "explore": "zork.explore:ExploreAgent",
    "explore-steady": "zork.explore:SteadyExploreAgent",
    "oracle": "quest:OracleAgent",
    "nearest": "quest:NearestAgent",
    "richest": "quest:RichestAgent",
    "inferring-richest": "quest:InferringRichestAgent",
    "wanderer": "quest:WandererAgent",
    "tourist": "quest:TouristAgent",
    "anytime": "mle:AnytimeAgent",
    "resubmitter": "mle:ResubmitterAgent",
    "repeater": "reasoning:RepeaterAgent",
    "padder": "padder:PadderAgent",
}
AGENTS = Registry[MakeAgent](
    "agent", {name: f"timed_envs.agents.baselines.{entry}" for name, entry in _BASELINES.items()}
)
BACKENDS = Registry[Callable[..., Model | MakeAgent]](
    "back end",
    {
        "hf": "timed_envs.agents.llm.hf:PretrainedModel",
        "openai": "timed_envs.agents.llm.openai:OpenAIModel",
        "opencode": "timed_envs.agents.harness.opencode:OpenCode",
        "sb3": "timed_envs.agents.sb3:load_policy",
        "routes": "timed_envs.agents.baselines.routes:load_routes",
    },
)
"""What `BACKEND:MODEL` calls with `MODEL`. It returns a `Model`, or a factory of agents.

It is given `sampling` and `base_url` if it has parameters of those names. If its attribute
`uses_gpu` is true, each worker on a Ray cluster gets a GPU.
"""
HARNESSES = Registry[Callable[..., MakeAgent]](
    "harness", {"opencode": "timed_envs.agents.harness.opencode:OpenCode"}
)
"""What a training config's `agent` calls with the policy. Each of its agents keeps, as `chat`, what
the policy's `open_harness_chat` returned.
"""


def find_backend(name: str) -> tuple[str, str] | None:
    """Return the back end and the model in `hf:MODEL` or `module:attribute:MODEL`, or None."""
    prefix, colon, rest = name.partition(":")
    if prefix in BACKENDS and rest:
        return prefix, rest
    attribute, _, model = rest.partition(":")
    if colon and not all(part.isidentifier() for part in attribute.split(".")):
        validate_choice("back end", prefix, BACKENDS)
    return (f"{prefix}:{attribute}", model) if model else None


def list_backend_settings(name: str) -> set[str]:
    """Return which of `sampling` and `base_url` the agent `name` takes."""
    found = find_backend(name)
    parameters = inspect.signature(BACKENDS.resolve(found[0])).parameters if found else ()
    return {"sampling", "base_url"}.intersection(parameters)


def load_agent(
    name: str,
    sampling: Sampling | None = None,
    base_url: str | None = None,
    history_turns: int | None = None,
    **args: Any,
) -> MakeAgent:
    """Load whatever `name` needs, once, and return a function that makes one episode's agent.

    Args:
        name: One of `AGENTS`, `module:factory`, or `BACKEND:MODEL`.
        sampling: How a language model's replies are generated.
        base_url: The model's server.
        history_turns: How many past turns the model sees. By default all.
        **args: For the factory or the back end.
    """
    settings = {} if history_turns is None else {"history_turns": history_turns}
    if not find_backend(name):
        return AGENTS.bind(Component(id=name, args=args | settings))
    if isinstance(loaded := _load_backend(name, sampling, base_url, args), Model):
        return partial(LanguageAgent, loaded, **settings)
    if settings:
        raise ValueError(f"The agent {name} keeps its own history, so it takes no history_turns")
    return loaded


def load_model(name: str, sampling: Sampling | None = None, base_url: str | None = None) -> Model:
    """Return the language model that `BACKEND:MODEL` names."""
    if find_backend(name) and isinstance(
        model := _load_backend(name, sampling, base_url, {}), Model
    ):
        return model
    raise ValueError(f"This needs a model, as hf:NAME_OR_DIRECTORY or openai:MODEL, not {name!r}")


def _load_backend(
    name: str, sampling: Sampling | None, base_url: str | None, args: dict[str, Any]
) -> Model | MakeAgent:
    backend, model = find_backend(name) or ("", "")
    settings = {"sampling": sampling or Sampling(), "base_url": base_url}
    args = {key: settings[key] for key in list_backend_settings(name)} | args
    loaded: Model | MakeAgent = BACKENDS.bind(Component(id=backend, args=args), 1)(model)
    return loaded
