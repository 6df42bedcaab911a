"""Measuring what a Python agent or tool returned, before it is copied."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from towtank.core.limits import MAX_REPLY_BYTES, MAX_REPLY_VALUES, OverLimit, mebibytes, over_limit
from towtank.core.values import MAX_DEPTH, plain

_SMALL: frozenset[type] = frozenset({int, float, bool, type(None)})
_SMALL_SIZE = 50_000
_CONTAINER_SIZE = _SMALL_SIZE // MAX_DEPTH
_TEXTS = (str, bytes, bytearray)
_COLLECTIONS = (list, tuple, set, frozenset)


def require_within_limits(value: Any, what: str) -> None:
    """Raises OverLimit. A part that is held in several places counts each time, as it does in a copy."""
    if type(value) is not str or len(value) > MAX_REPLY_BYTES:
        _Measure(what).add((value,))


def copy_within_limits(value: Any, what: str) -> Any:
    """As `plain`, but raises OverLimit. A small value of JSON's own types is copied and measured in one pass."""
    if type(value) is dict:
        try:
            copy, room = _small_mapping(value, _SMALL_SIZE)
            if room >= 0:
                return copy
        except (_NotSmall, KeyError):
            pass
    require_within_limits(value, what)
    return plain(value)


class _NotSmall(Exception):
    pass


def _small_mapping(mapping: dict[Any, Any], room: int) -> tuple[dict[str, Any], int]:
    """The copy, and the characters that are left. A container takes so many that the depth is bounded too."""
    if (room := room - _CONTAINER_SIZE - len(mapping)) < 0:
        raise _NotSmall
    copy = mapping.copy()
    for key, item in copy.items():
        if type(key) is not str:
            raise _NotSmall
        if type(item) is str:
            room -= len(key) + len(item)
        else:
            copy[key], room = _SMALL_COPIES[type(item)](item, room - len(key))
    return copy, room


def _small_list(items: list[Any], room: int) -> tuple[list[Any], int]:
    if (room := room - _CONTAINER_SIZE - len(items)) < 0:
        raise _NotSmall
    copy = items.copy()
    for at, item in enumerate(copy):
        copy[at], room = _SMALL_COPIES[type(item)](item, room)
    return copy, room


_SMALL_COPIES: dict[type, Callable[[Any, int], tuple[Any, int]]] = {
    dict: _small_mapping,
    list: _small_list,
    str: lambda text, room: (text, room - len(text)),
    **dict.fromkeys(_SMALL, lambda value, room: (plain(value), room)),
}


def joined_size(size: int, piece: str, what: str) -> int:
    """The size of a streamed text after one more piece. Each piece counts for something, so any stream ends."""
    if (size := size + max(len(piece), MAX_REPLY_BYTES // MAX_REPLY_VALUES)) > MAX_REPLY_BYTES:
        raise over_limit(f"{what} did not end within {mebibytes(MAX_REPLY_BYTES)} or {MAX_REPLY_VALUES:,} pieces")
    return size


class _Measure:
    def __init__(self, what: str) -> None:
        self._what = what
        self._values = self._characters = 0
        self._within: set[int] = set()

    def add(self, items: Any) -> None:
        self._values += len(items)
        if self._values > MAX_REPLY_VALUES:
            raise self._refusal(f"holds more than {MAX_REPLY_VALUES:,} values")
        for item in items:
            if (kind := type(item)) is str or (kind is not dict and isinstance(item, _TEXTS)):
                self._characters += len(item)
            # A copy has "..." where a value holds itself, and nothing is lost by that.
            elif kind not in _SMALL and id(item) not in self._within and (inner := self._parts(item)):
                if len(self._within) >= MAX_DEPTH:
                    raise self._refusal(f"is nested more than {MAX_DEPTH} deep")
                self._within.add(id(item))
                self.add(inner)
                self._within.remove(id(item))
        if self._characters > MAX_REPLY_BYTES:
            raise self._refusal(f"holds more than {mebibytes(MAX_REPLY_BYTES)} of text")

    def _parts(self, value: Any) -> Any:
        if type(value) is not dict and isinstance(value, _COLLECTIONS):
            return value
        if type(value) is dict or isinstance(value, Mapping):
            for key in list(value):
                if type(key) is str:
                    self._characters += len(key)
            return list(value.values())
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return [getattr(value, field.name, None) for field in dataclasses.fields(value)]
        return list(getattr(value, "__dict__", {}).values()) if hasattr(type(value), "model_dump") else ()

    def _refusal(self, problem: str) -> OverLimit:
        return over_limit(f"{self._what} {problem}, which is more than towtank records\nReturn less of it.")
