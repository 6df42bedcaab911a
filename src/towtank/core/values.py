"""JSON values: copying anything into one, and showing one to a person."""

import dataclasses
import datetime
import decimal
import enum
import json
import math
import pathlib
import reprlib
import uuid
from collections.abc import Callable, Mapping
from json.encoder import encode_basestring
from typing import Any, Final, TypeVar, cast, dataclass_transform

import msgspec
from msgspec.structs import asdict

from towtank.core.sentences import Sentence, Text, in_english

T = TypeVar("T")
MAX_DEPTH = 100
json_text = json.JSONEncoder(ensure_ascii=False, check_circular=False).encode
"""For JSON values, such as `plain` copies. It does not look for circles."""
_decode = json.JSONDecoder(parse_constant=str).decode
_AS_TEXT = (uuid.UUID, pathlib.PurePath, datetime.timedelta, Sentence)


class Frozen(msgspec.Struct, frozen=True, omit_defaults=True):
    """The base of the values that every trial makes many of. They are quick to make, and stored as they are."""


class Stored(Frozen, frozen=True):
    """The base of the store's records. Their `plain` copy is their JSON form, in which a sentence keeps its code."""


@dataclass_transform(field_specifiers=(dataclasses.field,))
def data_class(*, eq: bool = True, slots: bool = False, kw_only: bool = False) -> Callable[[type[T]], type[T]]:
    """As `dataclass`, which compiles a `__repr__` and an `__eq__` for each class and so slows the start of a run.

    These classes share one of each, so they must not define their own.
    """

    def decorate(cls: type[T]) -> type[T]:
        made: Any = dataclasses.dataclass(repr=False, eq=False, slots=slots, kw_only=kw_only)(cls)
        made.__repr__ = _repr_of_fields
        if eq:
            made.__eq__, made.__hash__ = _has_equal_fields, None
        return cast("type[T]", made)

    return decorate


@reprlib.recursive_repr()
def _repr_of_fields(self: Any) -> str:
    shown = [f"{field.name}={getattr(self, field.name)!r}" for field in dataclasses.fields(self) if field.repr]
    return f"{type(self).__qualname__}({', '.join(shown)})"


def _has_equal_fields(self: Any, other: Any) -> Any:
    if type(other) is not type(self):
        return NotImplemented
    names = [field.name for field in dataclasses.fields(self) if field.compare]
    return [getattr(self, name) for name in names] == [getattr(other, name) for name in names]


class Unset(enum.Enum):
    """Marks a key that was left out, where `null` is a value of its own."""

    UNSET = "unset"

    def __repr__(self) -> str:
        return "UNSET"


UNSET: Final = Unset.UNSET


def plain(value: Any, _within: tuple[int, ...] = ()) -> Any:
    """A deep copy made of JSON types only, so that later changes to the original cannot reach it."""
    kind = type(value)
    if kind is str or kind is int or kind is bool or value is None:
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(value)
    identity = id(value)
    if identity in _within or len(_within) > MAX_DEPTH:
        return "..."
    within = _within + (identity,)  # noqa: RUF005, unpacking would build a list first
    if kind is dict or (kind is not list and isinstance(value, Mapping)):
        # In one step, since another thread may be changing it.
        copy, has_text_keys = {**value}, True
        for key in copy:
            if type(key) is not str:
                has_text_keys = False
            if type(copy[key]) is not str:
                copy[key] = plain(copy[key], within)
        return copy if has_text_keys else {as_text(key): item for key, item in copy.items()}
    if kind is list or isinstance(value, list | tuple):
        items = []
        for item in value:
            items.append(item if type(item) is str else plain(item, within))
        return items
    return _plain_object(value, within)


def _plain_object(value: Any, within: tuple[int, ...]) -> Any:
    if isinstance(value, enum.Enum):
        return plain(value.value, within)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        return int(value)
    if isinstance(value, set | frozenset):
        return sorted((plain(item, within) for item in value), key=str)
    if isinstance(value, bytes | bytearray):
        return value.decode("utf-8", "replace")
    if isinstance(value, decimal.Decimal):
        return plain(float(value))
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, _AS_TEXT):
        return str(value)
    if isinstance(value, Stored):
        return plain(msgspec.to_builtins(value, enc_hook=plain), within)
    if isinstance(value, Frozen):
        return plain(asdict(value), within)
    try:
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return plain({f.name: getattr(value, f.name) for f in dataclasses.fields(value)}, within)
        if hasattr(type(value), "model_dump"):
            return plain(value.model_dump(warnings=False), within)
        if hasattr(type(value), "tolist"):
            return plain(value.tolist(), within)
        return repr(value)
    except Exception:
        return f"<{type(value).__name__}>"


def as_text(value: Any) -> str:
    """Text as it is; anything else as JSON."""
    if type(value) is str:
        return value
    copy = plain(value)
    return copy if isinstance(copy, str) else json_text(copy)


def parse_json(text: Any) -> Any:
    """The value that a JSON text stands for. Anything else, malformed JSON included, comes back unchanged."""
    if not isinstance(text, str):
        return text
    try:
        return _decode(text)
    except (ValueError, RecursionError):
        return text


def clip(text: str, limit: int = 200) -> str:
    return text if len(text) <= limit else f"{text[: limit - 1]}…"


def clipped(text: Text, limit: int = 200) -> Text:
    """As `clip`, but a sentence that fits stays one."""
    english = in_english(text)
    return text if len(english) <= limit else clip(english, limit)


def show(value: Any, limit: int = 200) -> str:
    text = encode_basestring(value) if type(value) is str else json_text(plain(value))
    return text if len(text) <= limit else clip(text, limit)


def show_call(name: str, args: Any) -> str:
    if isinstance(args, dict):
        return f"{name}({', '.join([f'{key}={show(value, 80)}' for key, value in args.items()])})"
    return f"{name}({'' if args is None or args is UNSET else show(args, 80)})"


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def is_same(one: Any, other: Any) -> bool:
    """As JSON values: 1 is 1.0, but not true."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(is_same(value, other[key]) for key, value in one.items())
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(is_same, one, other))
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)
