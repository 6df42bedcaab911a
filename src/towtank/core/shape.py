"""Turns written data into dataclasses, with errors that give file and line, and back again.

A dataclass is the one definition of a piece of a suite. Its fields are the valid keys and its type hints the valid
values. A class may add:

- `shorthand`, the field that receives a value written without a mapping (`called: refund`);
- `always_short = True`, when a mapping too goes to that field (`json_schema: {...}`);
- `from_written(value, file, line)`, to take over, as `Choice` does;
- a `source` field, which is filled in;
- `checked_later`, a key whose value only a higher layer can judge. Its place goes into the field `key_source`;
- a `__post_init__` that raises ValueError, or `BadKey` to point at one key.

A field named `from_` is written `from`. One with `metadata=HIDDEN` cannot be written.
A list may be written as its one item.

This stands in for pydantic because it keeps line numbers and a light install.
"""

import dataclasses
import functools
import math
import re
import types
import typing
from collections.abc import Callable, Container
from typing import Any, Literal, TypeVar

from towtank.core.errors import InputError, Source, notify, unknown_name
from towtank.core.sentences import Sentence, Text, msg, sentence_of
from towtank.core.settings.variables import Filled, FilledText, Reference, expand, spelt
from towtank.core.values import is_number, plain, show

T = TypeVar("T")
Converter = Callable[[Any, str, int, str], Any]
"""Takes the value, its file, its line, and the key that it was written under."""
HIDDEN = types.MappingProxyType({"hidden": True})
_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_KEY_AS_TEXT = re.compile(r"([a-z_]+)(?:：|:(?!//)[^ ])")


class LocatedDict(dict[str, Any]):
    """A parsed mapping. `lines` holds the line of each key, in the order of the keys."""

    __slots__ = ("lines",)
    lines: list[int]


class LocatedList(list[Any]):
    """A parsed list. `lines` holds the line of each item."""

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


def per_type(function: Callable[[Any], T]) -> Callable[[Any], T]:
    """`functools.cache`, typed so that it takes classes."""
    return functools.cache(function)


class BadKey(ValueError):
    """A wrong value, raised in `__post_init__` to put the error on the line of its key."""

    def __init__(self, key: str, message: Text) -> None:
        super().__init__(message)
        self.key = key


def require_above_zero(**settings: float | None) -> None:
    for key, value in settings.items():
        if value is not None and value <= 0:
            reason = msg("not_above_zero", '"{key}" must be more than 0, but is {value}.', key=key, value=value)
            raise BadKey(key, reason)


def require_not_negative(**settings: float | None) -> None:
    for key, value in settings.items():
        if value is not None and value < 0:
            raise BadKey(key, msg("negative_value", '"{key}" must be 0 or more, but is {value}.', key=key, value=value))


def require_within(key: str, value: int, least: int, most: int) -> None:
    if not least <= value <= most:
        reason = msg(
            "out_of_range",
            '"{key}" must be from {least} to {most}, but is {value}.',
            key=key,
            least=least,
            most=most,
            value=value,
        )
        raise BadKey(key, reason)


def source_field() -> Any:
    return dataclasses.field(default=None, compare=False, repr=False, kw_only=True, metadata=HIDDEN)


def build(cls: type[T], value: Any, source: Source | None = None, key: str = "") -> T:
    file, line = source or ("", 0)
    built: T = converter(cls)(value, file, line, key or cls.__name__.lower())
    return built


@per_type
def written_fields(cls: Any) -> dict[str, tuple[dataclasses.Field[Any], Any]]:
    """Each key that may be written, with its field and type."""
    hints = typing.get_type_hints(cls)
    fields = (f for f in dataclasses.fields(cls) if f.init and not f.metadata.get("hidden"))
    return {f.name.rstrip("_"): (f, hints[f.name]) for f in fields}


def is_required(field: dataclasses.Field[Any]) -> bool:
    return field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING


@per_type
def converter(hint: Any) -> Converter:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if hint is Any:
        return lambda value, _file, _line, _key: value if type(value) is str else _anything(value)
    if hint is object:
        return lambda value, _file, _line, _key: _with_objects(value)
    if hint in _SCALARS:
        return _SCALARS[hint]
    if origin is Literal:
        return _filling(functools.partial(_literal, arguments))
    if origin in (list, tuple):
        return functools.partial(_sequence, origin, converter(arguments[0]))
    if origin is dict:
        return functools.partial(_mapping, converter(arguments[1]))
    if origin in (typing.Union, types.UnionType):
        return _union(arguments)
    if hasattr(hint, "from_written"):
        from_written = hint.from_written
        return lambda value, file, line, _: from_written(value, file, line)
    return functools.partial(build_fields, hint)


def build_fields(cls: type[T], value: Any, file: str, line: int, key: str, **given: Any) -> T:
    built: T = builder(cls)(value, file, line, key, given)
    return built


@per_type
def builder(cls: Any) -> Callable[[Any, str, int, str, dict[str, Any]], Any]:
    """A converter for a dataclass. Its last argument has the fields that are settled already, and is added to."""
    fields = written_fields(cls)
    converters = {key: (field.name, converter(hint)) for key, (field, hint) in fields.items()}
    required = [field.name for field, _ in fields.values() if is_required(field)]
    shorthand, always_short = getattr(cls, "shorthand", ""), getattr(cls, "always_short", False)
    has_source, checked_later = "source" in cls.__dataclass_fields__, getattr(cls, "checked_later", "")

    def build_one(value: Any, file: str, line: int, key: str, given: dict[str, Any]) -> Any:
        if isinstance(value, dict) and not always_short:
            lines = iter(lines_of(value, line))
            for inner in value:
                at = next(lines)
                if inner not in converters:
                    raise InputError(unknown_name(msg("noun_key", "key"), inner, converters), Source(file, at))
                name, convert = converters[inner]
                given[name] = convert(value[inner], file, at, inner)
        elif shorthand:
            name, convert = converters[shorthand]
            if type(value) is str and (":" in value or "：" in value):
                _note_key_as_text(value, converters, file, line)
            given[name] = convert(value, file, line, key)
        else:
            raise _not_a_mapping(cls, value, file, line, key)
        for name in required:
            if name not in given:
                reason = msg(
                    "key_missing", '"{key}" needs the key "{missing}". Add it.', key=key, missing=name.rstrip("_")
                )
                raise InputError(reason, Source(file, line))
        if has_source and file:
            given["source"] = tuple.__new__(Source, (file, line))
            if checked_later:
                given["key_source"] = Source(file, line_of_key(value, checked_later, line))
        try:
            return cls(**given)
        except ValueError as error:
            if isinstance(error, BadKey) and isinstance(value, dict):
                line = line_of_key(value, error.key, line)
            raise InputError(sentence_of(error), Source(file, line)) from None

    return build_one


def _not_a_mapping(cls: Any, value: Any, file: str, line: int, key: str) -> InputError:
    fields = written_fields(cls)
    examples = [name for name, (field, _) in fields.items() if not field.kw_only][:4] or fields
    wanted = msg("kind_mapping_with_keys", "a mapping with keys such as {examples}", examples=", ".join(examples))
    remedy = msg("write_key_value", ' Write "key: value", with a plain colon and a space.')
    return _wrong(wanted, value, file, line, key, remedy if isinstance(value, str) else "")


def _note_key_as_text(text: str, keys: Container[str], file: str, line: int) -> None:
    slip = _KEY_AS_TEXT.match(text)
    if file and slip and slip[1] in keys:
        said = msg("key_read_as_text", "{text} is read as text.", text=show(text, 40))
        said += msg(
            "follow_key_with_colon", ' If "{key}" is a key, follow it with a plain colon and a space.', key=slip[1]
        )
        notify(said, Source(file, line))


def _wrong(wanted: Sentence, value: Any, file: str, line: int, key: str, remedy: Text = "") -> InputError:
    found = msg("match_nothing", "nothing") if value is None else show(value, 60)
    reason = msg("wrong_kind", '"{key}" must be {wanted}, but is {found}.', key=key, wanted=wanted, found=found)
    return InputError(reason + remedy, Source(file, line))


def _anything(value: Any) -> Any:
    """As `plain`, but a setting keeps the spelling of its variable."""
    kind = type(value)
    if kind is LocatedDict:
        copy = value.copy()
        for key in copy:
            if type(copy[key]) is not str:
                copy[key] = _anything(copy[key])
        return copy
    if kind is LocatedList:
        return [_anything(item) for item in value]
    return value if kind is str or kind is FilledText else plain(value)


def _with_objects(value: Any) -> Any:
    """As `_anything`, but an object from Python stays what it is."""
    if type(value) in (dict, LocatedDict):
        return {key: _with_objects(item) for key, item in value.items()}
    if type(value) in (list, LocatedList):
        return [_with_objects(item) for item in value]
    return plain(value) if isinstance(value, Reference | WrittenFloat) else value


def _text(value: Any, file: str, line: int, key: str) -> str:
    if isinstance(value, str):
        return str(value) if type(value) is Reference else value
    if is_number(value):
        return getattr(value, "text", None) or str(value)
    remedy = "" if value is None else msg("quote_the_text", " If that is the text, put it in quotes.")
    raise _wrong(msg("kind_text", "text"), value, file, line, key, remedy)


def _number(value: Any, file: str, line: int, key: str) -> float:
    try:
        number: float = plain(value)
        if isinstance(value, str):
            number = int(value) if value.isdecimal() else float(value)
        is_usable = is_number(number) and math.isfinite(number)
    except (ValueError, OverflowError):
        is_usable = False
    if not is_usable:
        raise _wrong(msg("kind_number", "a number"), value, file, line, key)
    return number


def _whole_number(value: Any, file: str, line: int, key: str) -> int:
    number = _number(value, file, line, key)
    if number != int(number):
        raise _wrong(msg("kind_whole_number", "a whole number"), value, file, line, key)
    return int(number)


def _flag(value: Any, file: str, line: int, key: str) -> bool:
    if isinstance(value, bool):
        return value
    if isinstance(value, str) and value.lower() in _FLAGS:
        return _FLAGS[value.lower()]
    raise _wrong(msg("kind_flag", "true or false"), value, file, line, key)


def _filling(convert: Converter) -> Converter:
    """Lets a setting that is not free text be written as `${NAME}`."""

    def fill(value: Any, file: str, line: int, key: str) -> Any:
        if not isinstance(value, Reference | FilledText):
            return convert(value, file, line, key)
        spelling = value.spelling if isinstance(value, FilledText) else value
        text = expand(spelling, source=Source(file, line)).strip()
        try:
            return spelt(convert(text, file, line, key), spelling)
        except InputError as error:
            reason = msg(
                "variable_unfit", "with {spelling} filled in, {problem}", spelling=spelling, problem=error.sentence
            )
            raise InputError(reason, Source(file, line)) from None

    return fill


_SCALARS: dict[Any, Converter] = {
    str: _text,
    float: _filling(_number),
    int: _filling(_whole_number),
    bool: _filling(_flag),
}


def _literal(choices: tuple[Any, ...], value: Any, file: str, line: int, key: str) -> Any:
    if value not in choices:
        raise InputError(unknown_name(key, value, map(str, choices)), Source(file, line))
    return value


def _sequence(kind: Any, convert: Converter, value: Any, file: str, line: int, key: str) -> Any:
    if value is None:
        raise _wrong(msg("kind_list", "a list"), value, file, line, key)
    if not isinstance(value, (list, tuple)):
        return kind([convert(value, file, line, key)])
    items, lines = [], iter(lines_of(value, line))
    for item in value:
        items.append(convert(item, file, next(lines), key))
    return kind(items)


def _mapping(convert: Converter, value: Any, file: str, line: int, key: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise _wrong(msg("kind_mapping", "a mapping"), value, file, line, key)
    return {k: convert(v, file, at, k) for (k, v), at in zip(value.items(), lines_of(value, line), strict=True)}


def _union(members: tuple[Any, ...]) -> Converter:
    """Picks the member that is written like the value; failing that, the first member reads it or refuses it."""
    choices = [(_written_as(member), converter(member)) for member in members if member is not types.NoneType]
    optional = types.NoneType in members
    takes_text = next((member for kinds, member in choices if issubclass(str, kinds)), None) is _text

    def convert(value: Any, file: str, line: int, key: str) -> Any:
        if takes_text and type(value) is str:
            return value
        if value is None and optional:
            return None
        for kinds, member in choices:
            if isinstance(value, kinds) and (kinds is bool or not isinstance(value, bool)):
                return member(value, file, line, key)
        return choices[0][1](value, file, line, key)

    return convert


def _written_as(hint: Any) -> Any:
    origin = typing.get_origin(hint) or hint
    if origin is Literal:
        return type(typing.get_args(hint)[0])
    return {str: str, bool: bool, int: int, float: (int, float), list: list, tuple: list, Any: object}.get(origin, dict)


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
    keys = {}
    for key, (field, _) in written_fields(type(value)).items():
        item = getattr(value, field.name)
        if item is not field.default and key not in without and not _is_default(field, item):
            keys[key] = written(item)
    shorthand = getattr(value, "shorthand", "")
    if list(keys) == [shorthand] and (getattr(value, "always_short", False) or not isinstance(keys[shorthand], dict)):
        return keys[shorthand]
    return keys


def _is_default(field: dataclasses.Field[Any], value: Any) -> bool:
    if isinstance(value, Filled):
        return False
    default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
    return bool(value == default) and isinstance(value, bool) == isinstance(default, bool)
