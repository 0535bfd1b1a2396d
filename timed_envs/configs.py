"""Reading a config file."""

import re
from pathlib import Path
from typing import Any

import msgspec
import yaml

from timed_envs.validation import validate_choice

MAX_CONFIG_BYTES = 1 << 20
_INT_TAG, _FLOAT_TAG = "tag:yaml.org,2002:int", "tag:yaml.org,2002:float"


class _Loader(yaml.SafeLoader):
    """A loader that reads a value as the command line would.

    `1e-6` is a number, `010` is ten, and a key given twice is an error. `1:30` is
    text, and not the base-60 number 90.
    """

    def construct_number(self, node: yaml.ScalarNode) -> int | float | str:
        if ":" in node.value:
            return str(node.value)
        if re.fullmatch(r"[-+]?\d+", node.value):
            return int(node.value)
        is_float = node.tag == _FLOAT_TAG
        return self.construct_yaml_float(node) if is_float else self.construct_yaml_int(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                continue  # which the loader itself refuses
            if key.value in seen:
                raise yaml.MarkedYAMLError(
                    None, None, f"{key.value} is given twice", key.start_mark
                )
            seen.add(key.value)
        return super().construct_mapping(node, deep)


for _tag, _pattern in (_INT_TAG, r"[-+]?\d+$"), (_FLOAT_TAG, r"[-+]?\d+(\.\d*)?[eE][-+]?\d+$"):
    _Loader.add_implicit_resolver(_tag, re.compile(_pattern), list("-+0123456789"))
    _Loader.add_constructor(_tag, _Loader.construct_number)


def parse_yaml_value(text: str) -> Any:
    """Return a command-line value, such as `{id: Cutoff, args: {factor: 1}}`, read as YAML."""
    try:
        return yaml.load(text, _Loader)
    except yaml.YAMLError as error:
        raise ValueError(f"{text!r} is not valid YAML: {error}") from None


def read_yaml(path: Path, _extended_by: tuple[Path, ...] = ()) -> dict[str, Any]:
    """Return the settings in a YAML file, merged over those of any file that it `extends`."""
    if path.resolve() in _extended_by:
        raise ValueError(f"{path} extends itself")
    if path.stat().st_size > MAX_CONFIG_BYTES:
        raise ValueError(f"{path} is larger than a config may be ({MAX_CONFIG_BYTES} bytes)")
    try:
        with path.open("rb") as file:
            settings = yaml.load(file, _Loader)
    except yaml.YAMLError as error:
        raise ValueError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(settings, dict):
        raise ValueError(f"{path} must hold settings, one `name: value` to a line")
    if settings.get("cutoff") in ("none", "None"):
        settings["cutoff"] = None
    if "extends" not in settings:
        return settings
    base = read_yaml(path.parent / str(settings.pop("extends")), (*_extended_by, path.resolve()))
    return override_settings(base, settings)


def override_settings(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Return `base` with `changes` made, whichever way each of them spells a setting.

    `budget` replaces `budgets` and the reverse, and `env_args` replace each env's own `args`.
    """
    replaced = {other for key in map(str, changes) for other in (f"{key}s", key.removesuffix("s"))}
    base = {key: value for key, value in base.items() if key in changes or key not in replaced}
    if isinstance(env_args := changes.get("env_args"), dict):
        base |= {key: _remove_args(base[key], env_args) for key in base.keys() & {"env", "envs"}}
    return _merge(base, changes)


def _remove_args(env: Any, names: dict[str, Any]) -> Any:
    if isinstance(env, list):
        return [_remove_args(item, names) for item in env]
    if isinstance(env, dict) and isinstance(env.get("args"), dict):
        return env | {"args": {k: v for k, v in env["args"].items() if k not in names}}
    return env


def _merge(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Return `base` with `changes` made. Nested settings are changed one by one."""
    nested = (
        key
        for key, value in changes.items()
        if isinstance(value, dict)
        and isinstance(old := base.get(key), dict)
        and (value.get("id") == old.get("id") or value.keys() == {"args"})  # the same component
    )
    return base | changes | {key: _merge(base[key], changes[key]) for key in nested}


def convert_settings[Config](settings: dict[str, Any], kind: type[Config]) -> Config:
    """Return `settings` as a `kind`. A wrong key is named with its nearest match."""
    _validate_keys(settings, msgspec.inspect.type_info(kind))
    try:
        return msgspec.convert(settings, kind)
    except msgspec.ValidationError as error:
        raise ValueError(str(error).replace("`$.", "`")) from None


def _validate_keys(value: object, kind: msgspec.inspect.Type) -> None:
    for member in getattr(kind, "types", [kind]):
        if isinstance(value, dict) and hasattr(member, "fields"):
            fields = {field.name: field.type for field in member.fields}
            for key, item in value.items():
                _validate_keys(item, fields[validate_choice("setting", key, fields)])
        elif isinstance(value, list) and hasattr(member, "item_type"):
            for item in value:
                _validate_keys(item, member.item_type)
