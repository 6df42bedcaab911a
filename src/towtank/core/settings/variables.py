"""`${NAME}` in a suite's settings. What users and agents say is never expanded."""

import os
import re
from collections.abc import Mapping
from typing import Any

from towtank.core.errors import InputError, Source
from towtank.core.sentences import msg

REFERENCE = re.compile(r"\$\$\{|\$\{(?P<name>[A-Za-z_]\w*)(?::-(?P<default>[^}]*))?\}")


def expand(value: Any, variables: Mapping[str, str] | None = None, source: Source | None = None) -> Any:
    """Fills in text, also inside lists and mappings, from `variables` and then from the environment.

    `${NAME:-text}` has a default, and `$${` stands for `${` itself.
    """
    if isinstance(value, dict):
        return {key: expand(item, variables, source) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [expand(item, variables, source) for item in value]
    if not isinstance(value, str):
        return value

    def fill(found: re.Match[str]) -> str:
        name = found["name"]
        if not name:
            return "${"
        text = (variables or {}).get(name, os.environ.get(name))
        if text is None and found["default"] is None:
            reason = msg(
                "variable_not_set", "the variable {name} is not set. Set it, or write ${{{name}:-default}}.", name=name
            )
            raise InputError(reason, source)
        return text or found["default"] or ""

    return REFERENCE.sub(fill, value)


class Reference(str):
    """A setting that holds `${NAME}`. It is filled in at once if a number, a flag or a choice is wanted."""


class Filled:
    """A setting's value that remembers how it was written, so that a saved suite has the variable and not its value."""

    spelling: str

    def to_written(self) -> str:
        return self.spelling


class FilledText(Filled, str):
    """A text that a variable gave."""


class _FilledInt(Filled, int):
    """A whole number that a variable gave."""


class _FilledFloat(Filled, float):
    """A number that a variable gave."""


_FILLED: tuple[tuple[type, Any], ...] = ((str, FilledText), (int, _FilledInt), (float, _FilledFloat))


def filled_text(written: str, source: Source) -> str:
    return spelt(expand(written, source=source), written) if "${" in written else written


def spelt(value: Any, spelling: str) -> Any:
    """`value` as a `Filled`. A flag stays as it is, since `bool` has no subclasses."""
    if isinstance(value, bool):
        return value
    filled = next(kind(value) for base, kind in _FILLED if isinstance(value, base))
    filled.spelling = str(spelling)
    return filled
