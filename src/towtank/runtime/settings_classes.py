"""The environment variables that a pydantic-settings class reads."""

import traceback
from collections.abc import Mapping
from typing import Any


def variable_name(field_name: str, alias: str | None, config: Mapping[str, Any]) -> str:
    """The naming rule of pydantic-settings. `config` is as a class's `model_config`."""
    name: str = alias or config.get("env_prefix", "") + field_name
    return name if config.get("case_sensitive") else name.upper()


def variable_of(kind: Any, field_name: str) -> str:
    """`field_name` may also be an alias."""
    field = kind.model_fields.get(field_name)
    alias = field.validation_alias if field else field_name
    return variable_name(field_name, alias if isinstance(alias, str) else None, kind.model_config)


def unset_variables(error: BaseException) -> list[str]:
    """Those for want of which a settings class has raised this. Its own message names only its fields."""
    refusal: Any = error
    if type(error).__name__ != "ValidationError" or not hasattr(error, "title"):
        return []
    kinds = (type(value) for frame, _ in traceback.walk_tb(error.__traceback__) for value in frame.f_locals.values())
    for kind in kinds:
        if kind.__name__ == refusal.title and hasattr(kind, "settings_customise_sources"):
            missing = [each["loc"] for each in refusal.errors() if each["type"] == "missing"]
            return [variable_of(kind, place[0]) for place in missing if len(place) == 1]
    return []
