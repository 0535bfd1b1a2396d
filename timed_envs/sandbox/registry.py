"""Resolving the `sandbox` setting."""

from collections.abc import Callable, Mapping
from typing import Any

from timed_envs.registry import Component, Registry, convert_component
from timed_envs.sandbox.base import Sandbox, SandboxError
from timed_envs.sandbox.bubblewrap import Bubblewrap
from timed_envs.sandbox.docker import Docker

type SandboxSpec = Sandbox | str | Component | Mapping[str, Any] | None

SANDBOXES = Registry[Callable[..., Sandbox]](
    "sandbox", {"docker": Docker, "bubblewrap": Bubblewrap}
)


def resolve_sandbox(spec: SandboxSpec = None) -> Sandbox:
    """Return an available sandbox for a name, `{id: NAME, args: {...}}` or `{kind: NAME, ...}`."""
    if spec is None:
        return _find_default_sandbox()
    if isinstance(spec, Mapping) and "id" not in spec:
        args = dict(spec)
        spec = Component(id=str(args.pop("kind", "")), args=args)
    if isinstance(spec, str | Component | Mapping):
        spec = SANDBOXES.bind(convert_component(spec, Component))()
    if not isinstance(spec, Sandbox):
        raise ValueError(f"sandbox must be docker, bubblewrap or a Sandbox, not {spec!r}")
    spec.check_available()
    return spec


def _find_default_sandbox() -> Sandbox:
    """Return Docker if it has the image, else bubblewrap, else Docker after building the image."""
    errors = {}
    for kind, options in (Docker, {"build": False}), (Bubblewrap, {}), (Docker, {}):
        try:
            kind().check_available(**options)
            return kind()
        except SandboxError as error:
            errors[kind] = str(error)
    summary = "An agent's commands need a sandbox: install bubblewrap or Docker."
    raise SandboxError("\n".join([summary, *errors.values()]))
