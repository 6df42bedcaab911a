"""The environment variables that a pydantic-settings class reads."""

import traceback
from typing import Any


def variable_of(kind: Any, field_name: str) -> str:
    """`field_name` may also be an alias, which takes no prefix."""
    field = kind.model_fields.get(field_name)
    name = field_name
    if field and isinstance(field.validation_alias, str):
        name = field.validation_alias
    elif field:
        name = kind.model_config.get("env_prefix", "") + field_name
    return name if kind.model_config.get("case_sensitive") else name.upper()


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
