"""Replacing parts of a text, and walking over the texts of a JSON value and of any JSON or Base64 inside them."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from towtank.redaction.encoded import with_encoded
from towtank.redaction.names import Secrecy, secrecy, secrecy_within

Change = Callable[[Any, str, Secrecy], Any]
"""Takes a text or a number, the name of its field, and that name's secrecy."""
_DEEPEST = 160
_DEEPEST_IN_TEXT = 80
_SCHEMA_KEYS = frozenset(("type", "anyOf", "oneOf", "allOf", "$ref", "description", "title"))
_JSON_SCALAR = r'"(?:[^"\\]|\\.)*+"|[^\s,:\[\]{}"]+'


class Found(NamedTuple):
    """A private part of a text, and what kind of value it is."""

    start: int
    end: int
    kind: str


def without_overlap(found: Iterable[Found], length: int) -> list[Found]:
    """In the order of the text. Of two that overlap, the one that was given first stays."""
    kept, taken = [], bytearray(length)
    for span in found:
        if span.start < span.end and taken.find(1, span.start, span.end) < 0:
            kept.append(span)
            taken[span.start : span.end] = b"\1" * (span.end - span.start)
    return sorted(kept)


def spliced(text: str, found: Iterable[Found], replace: Callable[[str, str], str]) -> str:
    """`replace` takes a part's kind and its text."""
    parts, position = [], 0
    for start, end, kind in found:
        parts += [text[position:start], replace(kind, text[start:end])]
        position = end
    return "".join(parts) + text[position:]


def with_fields(value: Any, change: Change, name: str = "", level: Secrecy = Secrecy.NONE, depth: int = 0) -> Any:
    """A copy with each key, text and number changed. JSON in a text keeps its layout, and Base64 stays Base64."""
    if depth > _DEEPEST:
        return "..."
    if isinstance(value, str):
        inner = embedded_json(value) if depth + _DEEPEST_IN_TEXT < _DEEPEST else None
        if inner is None:
            return with_encoded(change(value, name, level), lambda text: with_fields(text, change, depth=depth + 1))
        changed = with_fields(inner, change, name, level, depth)
        return value if changed == inner else _rewritten(value, inner, changed)
    if isinstance(value, dict):
        return _with_items(value, change, name, level, depth + 1)
    if isinstance(value, list | tuple):
        return [_with_pair(item, change, name, level, depth + 1) for item in value]
    if isinstance(value, int | float) and not isinstance(value, bool):
        return change(value, name, level)
    return value


def _with_items(mapping: dict[Any, Any], change: Change, name: str, level: Secrecy, depth: int) -> dict[Any, Any]:
    copy: dict[Any, Any] = {}
    for key, item in mapping.items():
        inner_name, inner_level = str(key), secrecy_within(level, name, str(key))
        if inner_level and _is_schema(item, name):
            inner_level = Secrecy.NONE
        elif key in ("default", "example", "examples") and not _SCHEMA_KEYS.isdisjoint(mapping):
            inner_level = min(secrecy(name), Secrecy.IF_OPAQUE)
        elif key in ("value", "Value"):
            # As in {"name": "DB_PASSWORD", "value": ...}.
            labels = (mapping.get(label) for label in ("name", "Name", "key", "Key", "field", "label"))
            inner_level = max([inner_level, *(secrecy(label) for label in labels if isinstance(label, str))])
        shown = change(key, "", Secrecy.NONE) if isinstance(key, str) else key
        # Keys that are hidden alike stay apart, or all but one of their values would be lost.
        if shown != key and (shown in copy or shown in mapping):
            shown = f"{shown}~{len(copy)}"
        copy[shown] = with_fields(item, change, inner_name, inner_level, depth)
    return copy


def _with_pair(item: Any, change: Change, name: str, level: Secrecy, depth: int) -> Any:
    """An item of a list may be a name and its value, as headers often are."""
    if isinstance(item, list | tuple) and len(item) == 2 and isinstance(item[0], str) and secrecy(item[0]):
        label = change(item[0], "", Secrecy.NONE)
        return [label, with_fields(item[1], change, item[0], min(secrecy(item[0]), Secrecy.IF_OPAQUE), depth)]
    return with_fields(item, change, name, level, depth)


def _is_schema(value: Any, holder: str) -> bool:
    """A tool's parameter may be called `password`, and what describes it is no secret."""
    if not isinstance(value, dict):
        return False
    if holder in ("properties", "$defs", "definitions", "inputs"):
        return not _SCHEMA_KEYS.isdisjoint(value)
    return value.get("type") == "string" and "value" not in value


def embedded_json(text: str) -> Any:
    """Tool arguments and results are often JSON inside a string. None for any other text."""
    if not text.startswith(("{", "[")):
        return None
    try:
        value = json.loads(text, object_pairs_hook=_without_repeats, parse_constant=int)
    except (ValueError, RecursionError):
        return None
    level = [value]
    for _ in range(_DEEPEST_IN_TEXT):
        inner = (each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list))
        level = [item for items in inner for item in items]
        if not level:
            return value
    return None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """The earlier value of a repeated key would go unread, so such a text is searched as it stands."""
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        raise ValueError
    return mapping


def _rewritten(text: str, before: Any, after: Any) -> str:
    """A replay compares this with what the agent's own serialiser makes of the changed value."""
    pairs = zip(_scalars(before), _scalars(after), strict=True)

    def scalar(written: re.Match[str]) -> str:
        old, new = next(pairs)
        return written[0] if old == new else json.dumps(new, ensure_ascii=written[0].isascii())

    return re.sub(_JSON_SCALAR, scalar, text)


def _scalars(value: Any) -> Iterator[Any]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield key
            yield from _scalars(item)
    elif isinstance(value, list):
        for item in value:
            yield from _scalars(item)
    else:
        yield value


def as_written(scalar: str | float) -> str:
    """Empty for a fraction. Tables turn a phone number into a whole float."""
    if isinstance(scalar, float):
        return str(int(scalar)) if scalar.is_integer() and abs(scalar) < 2**53 else ""
    # Python refuses to write a number of thousands of digits.
    return "" if isinstance(scalar, int) and scalar.bit_length() > 1000 else str(scalar)


def in_type_of(scalar: str | float, text: str) -> str | float:
    """A number stays one if its replacement has only digits."""
    if isinstance(scalar, str) or not text.removeprefix("-").isdecimal():
        return text
    return float(text) if isinstance(scalar, float) else int(text)
