"""Resolving the names in a config: a short name, or `module:attribute`."""

import inspect
import pkgutil
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import msgspec

from timed_envs.redaction import redact_settings
from timed_envs.validation import validate_choice


class Component(msgspec.Struct, kw_only=True, frozen=True, forbid_unknown_fields=True):
    """A name, and the keyword arguments to call it with."""

    id: str
    args: dict[str, Any] = {}

    def __str__(self) -> str:
        args = ", ".join(f"{k}={v}" for k, v in sorted(redact_settings(self.args).items()))
        return f"{self.id}({args})" if args else self.id


def convert_component[Kind: Component](value: object, kind: type[Kind]) -> Kind:
    """Return a name, or a dict of fields, as a `kind`."""
    return kind(id=value) if isinstance(value, str) else msgspec.convert(value, kind)


class Registry[T](Mapping[str, T]):
    """The short names of one kind of component. An entry is imported when it is first used.

    >>> registry = Registry("function", {"join": "os.path:join"})
    >>> registry.resolve("join") is registry.resolve("os.path:join")
    True

    Args:
        kind: The noun for an entry, in error messages.
        entries: For each short name, an object or its `module:attribute`.
    """

    def __init__(self, kind: str, entries: Mapping[str, T | str]) -> None:
        self.kind = kind
        self._entries = dict(entries)

    def register(self, name: str, entry: T | str) -> None:
        """Add a short name in this process. `module:attribute` needs none, and works in any."""
        if ":" in name or self._entries.setdefault(name, entry) != entry:
            raise ValueError(f"The {self.kind} name {name!r} is taken, or contains a colon")

    def resolve(self, name: str) -> T:
        """Return what `name` refers to, or raise `ValueError` with the nearest short names."""
        if ":" not in name:
            return self[validate_choice(self.kind, name, self._entries)]
        try:
            entry: T = pkgutil.resolve_name(name)
        except (ImportError, AttributeError, ValueError) as error:
            raise ValueError(f"The {self.kind} {name!r} could not be loaded: {error}") from error
        return entry

    def bind(self, value: str | Component, positional_count: int = 0) -> Callable[..., Any]:
        """Return the callable that `value` names, with its `args` validated and bound.

        `positional_count` is how many positional arguments it will be called with.
        """
        component = convert_component(value, Component)
        factory = self.resolve(component.id)
        if not callable(factory):
            raise ValueError(f"The {self.kind} {component.id!r} must be a class or a function")
        signature = inspect.signature(factory)
        try:
            signature.bind(*range(positional_count), **component.args)
        except TypeError as error:
            if not any(p.kind is p.VAR_KEYWORD for p in signature.parameters.values()):
                for name in component.args:
                    validate_choice(f"{component.id} argument", name, signature.parameters)
            raise ValueError(f"The {self.kind} {component.id} cannot be made: {error}") from None
        return partial(factory, **component.args)

    def __getitem__(self, name: str) -> T:
        entry = self._entries[name]
        return pkgutil.resolve_name(entry) if isinstance(entry, str) else entry

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)
