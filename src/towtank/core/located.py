"""Parsed values that remember how and where they were written."""

from typing import Any


class LocatedDict(dict[str, Any]):
    """`lines` holds the line of each key, in the order of the keys."""

    __slots__ = ("lines",)
    lines: list[int]


class LocatedList(list[Any]):
    """`lines` holds the line of each item."""

    __slots__ = ("lines",)
    lines: list[int]


class WrittenFloat(float):
    """A number that keeps its spelling, so that `contains: 128.50` looks for "128.50"."""

    __slots__ = ("text",)
    text: str


def lines_of(container: Any, fallback: int) -> list[int]:
    lines: list[int] | None = getattr(container, "lines", None)
    return lines if lines is not None and len(lines) == len(container) else [fallback] * len(container)


def line_of_key(mapping: dict[str, Any], key: str, fallback: int) -> int:
    return lines_of(mapping, fallback)[list(mapping).index(key)] if key in mapping else fallback
