"""The way back from `shape`: a dataclass as the data that a person would write for it."""

import dataclasses
from collections.abc import Container
from typing import Any

from towtank.core.shape import written_fields
from towtank.core.variables import Filled


def written(value: Any) -> Any:
    if hasattr(value, "to_written"):
        return value.to_written()
    if dataclasses.is_dataclass(value):
        return written_keys(value)
    if isinstance(value, dict):
        return {key: written(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [written(item) for item in value]
    return value


def written_keys(value: Any, without: Container[str] = ()) -> Any:
    """The keys that differ from their defaults, in the short form where there is one."""
    keys = {
        key: written(getattr(value, field.name))
        for key, (field, _) in written_fields(type(value)).items()
        if key not in without and not _is_default(field, getattr(value, field.name))
    }
    shorthand = getattr(value, "shorthand", "")
    if list(keys) == [shorthand] and (getattr(value, "always_short", False) or not isinstance(keys[shorthand], dict)):
        return keys[shorthand]
    return keys


def _is_default(field: dataclasses.Field[Any], value: Any) -> bool:
    if isinstance(value, Filled):
        return False
    default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
    return bool(value == default) and isinstance(value, bool) == isinstance(default, bool)
