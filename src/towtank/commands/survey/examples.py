"""Values that are made up to fit a JSON Schema, or to be wrong in one chosen way."""

import copy
import json
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from towtank.redaction import Redactor
from towtank.redaction.stand_ins import MaskedStandIns

Schema = dict[str, Any]
ArgumentPath = tuple[str | int, ...]
TEXT, NUMBER = "123456", 12
# Tried in turn against a `pattern`. For any other, a suite's script supplies the arguments.
_FOR_PATTERNS = (TEXT, "abcdef", "ABCDEF", "A12345", "U12345", "ABC", "AB", "AB-1234", "13800138000", "2025-01-15")
_DEEPEST = 6
_RICH = {"enum", "properties", "items"}
_DATE_LAYOUT = re.compile(r"(?i)yyyy([-/.年]?)mm(?:([-/.月]?)dd(日?)(?:([ T])hh:mm(:ss)?)?)?")
_SHOWN_EXAMPLE = re.compile(
    r"""(?i)(?:e\.g\.|such as|example|like|either|one of|如)[\s,:：，]*\[?["'“「]([^"'”」\n]{1,60})["'”」]"""
)
_ID = re.compile(r"[A-Za-z#_-]*[0-9][A-Za-z0-9_-]*")
_FORMATS = {
    "date": "2025-01-15",
    "date-time": "2025-01-15T10:30:00Z",
    "time": "10:30:00",
    "duration": "P1D",
    "email": "user@example.com",
    "uri": "https://example.com/",
    "uuid": "123e4567-e89b-42d3-a456-426614174000",
    "ipv4": "192.0.2.1",
}
_BY_NAME = {
    r"(?:^|_)date$|[a-z]Date$|日期$": _FORMATS["date"],
    r"(?i)e-?mail(_?address)?$|邮箱$": _FORMATS["email"],
    r"(?:^|_)ur[li]$|[a-z]Url$": _FORMATS["uri"],
}


class Field(NamedTuple):
    """One value among a call's arguments, with its schema."""

    path: ArgumentPath
    schema: Schema
    value: Any
    required: bool
    """It can be neither left out nor null."""


def example(schema: Schema, root: Schema | None = None, depth: int = 0, text: str = TEXT, name: str = "") -> Any:
    """Optional members are filled in too, near the top, so that there is something in them to spoil."""
    root = root or schema
    schema = _settled(schema, root)
    if "const" in schema:
        return schema["const"]
    for key in ("enum", "examples"):
        given = schema[key] if isinstance(schema.get(key), list) else []
        if options := [option for option in given if option is not None]:
            return options[0] if key == "enum" else publishable(options[0], name)
    kind = type_of(schema)
    if kind != "object" and kind != "array" and schema.get("default") not in (None, ""):
        return publishable(schema["default"], name)
    if kind == "object":
        required = schema.get("required", ())
        return {
            name: example(inner, root, depth + 1, _text_for(name) or text, name)
            for name, inner in (schema.get("properties") or {}).items()
            if depth < _DEEPEST
            and (name in required or not depth or (depth < 2 and _RICH & _settled(inner, root).keys()))
        }
    if kind == "array":
        items = schema.get("prefixItems") or [schema.get("items") or {}] * max(schema.get("minItems", 1), 1)
        return [example(item, root, depth + 1, text, name) for item in items] if depth < _DEEPEST - 2 else []
    if kind in ("integer", "number"):
        return _number(schema, kind)
    if kind == "boolean":
        return True
    return None if kind == "null" else _text(schema, text)


def publishable(value: Any, name: str) -> Any:
    """What the agent's schemas, prompts and code show may be real data, and it will be written into a suite."""
    return Redactor().redact({name: value}, MaskedStandIns())[name]


def realistic_arguments(schema: Schema, prompt: str, known: Mapping[str, Any], docstring: str = "") -> dict[str, Any]:
    """A text has the value that is `known` for its name, or that the prompt gives, or its description's example.

    Some frameworks leave the arguments' descriptions in the tool's `docstring`.
    """
    args: dict[str, Any] = example(schema)
    for field in list(fields(schema, args)):
        name = next(key for key in reversed(field.path) if isinstance(key, str))
        if type_of(field.schema) not in ("string", "integer") or field.schema.keys() & {"enum", "const"}:
            continue
        described = re.findall(rf"(?m)^\s*{re.escape(name)}\b.*", docstring)[:1]
        shown = _SHOWN_EXAMPLE.findall(" ".join([str(field.schema.get("description", "")), *described]))
        told = [publishable(value, name) for value in (*values_in(prompt, name), *shown)]
        for value in (known.get(name), *told):
            if value is not None and (fitting := _fitting(str(value), field.schema)) is not None:
                args = with_value(args, field.path, fitting)
                break
    return args


def values_in(prompt: str, name: str) -> list[str]:
    """As in `"customer_id": "123"`, `Agent name: billing` or `the customer id is C-7`."""
    words = r"[\s_-]?".join(map(re.escape, re.findall(r"[A-Z]?[^\W_A-Z]+|[A-Z]+", name) or [name]))
    quoted = r"""["']?\s*[:=：]\s*["']([^"'\n{}<>]{1,60})["']"""
    alone = r"\s*[:=：][ \t]*([\w#-]+)[ \t]*$"
    with_digit = r"""["']?\s*(?:[:=：是为]|is)\s*([A-Za-z#_-]*[0-9][A-Za-z0-9_-]*)"""
    found = re.findall(rf"(?im)(?<![A-Za-z_]){words}(?:{quoted}|{alone}|{with_digit})", prompt)
    return list(dict.fromkeys("".join(groups) for groups in found))


def corrections(schema: Schema, args: dict[str, Any], refusal: str) -> Iterator[dict[str, Any]]:
    """The arguments again, each time with an id that the refusal names in place of one that it objects to."""
    sent = {str(value) for value in args.values()}
    offered = [each for each in dict.fromkeys(_ID.findall(refusal)) if each not in sent]
    plain = [f for f in fields(schema, args) if len(f.path) == 1 and type_of(f.schema) in ("string", "integer")]
    named = [field for field in plain if str(field.path[0]) in refusal]
    for field in named or [f for f in plain if str(f.value) in refusal] or plain:
        for value in (_fitting(publishable(each, str(field.path[0])), field.schema) for each in offered):
            if value is not None:
                yield with_value(args, field.path, value)


def _fitting(text: str, schema: Schema) -> str | int | None:
    """None where the schema would not take it."""
    value = int(text) if type_of(schema) == "integer" and text.isdecimal() else text
    if isinstance(value, int):
        return value if schema.get("minimum", value) <= value <= schema.get("maximum", value) else None
    is_free = type_of(schema) == "string" and "format" not in schema and not _DATE_LAYOUT.search(text)
    return text if is_free and _text(schema | {"description": ""}, text) == text else None


def _text_for(name: str) -> str | None:
    return next((text for pattern, text in _BY_NAME.items() if re.search(pattern, name)), None)


def fields(schema: Schema, value: Any, root: Schema | None = None, path: ArgumentPath = ()) -> Iterator[Field]:
    root = root or schema
    schema = _settled(schema, root)
    members: list[tuple[Any, Any]] = []
    if isinstance(value, dict):
        members = [(name, inner) for name, inner in (schema.get("properties") or {}).items() if name in value]
    elif isinstance(value, list) and value and schema.get("items"):
        members = [(0, schema["items"])]
    for key, written in members:
        inner = _settled(written, root)
        is_optional = "default" in inner or inner.get("nullable")
        yield Field((*path, key), inner, value[key], key in schema.get("required", ()) and not is_optional)
        yield from fields(written, value[key], root, (*path, key))


def type_of(schema: Schema) -> str | None:
    return schema.get("type") or ("object" if "properties" in schema else None)


def with_value(args: dict[str, Any], path: ArgumentPath, value: Any) -> dict[str, Any]:
    changed = holder = copy.deepcopy(args)
    for key in path[:-1]:
        holder = holder[key]  # type: ignore[index]
    holder[path[-1]] = value  # type: ignore[index]
    return changed


def cut_off(args: dict[str, Any]) -> str:
    """JSON that stops inside its last value, where closing the brackets would give a valid call with a wrong value."""
    texts_last = dict(sorted(args.items(), key=lambda item: isinstance(item[1], str) and len(item[1])))
    whole = json.dumps(texts_last, ensure_ascii=False).rstrip("]}")
    ends_in_long_text = whole.endswith('"') and '"' not in whole[-4:-1]
    return whole[:-3] if ends_in_long_text else whole[:-1]


def unquoted(args: dict[str, Any]) -> str:
    """As JavaScript would write them."""
    return "{" + ", ".join(f"{name}: {json.dumps(value, ensure_ascii=False)}" for name, value in args.items()) + ",}"


def _settled(schema: Any, root: Schema) -> Schema:
    """With references followed, and one branch chosen. `nullable` and `union` say what else would have done."""
    for _ in range(_DEEPEST):
        if not isinstance(schema, dict):
            return {}
        if isinstance(reference := schema.get("$ref"), str):
            inner: Any = root
            for part in reference.split("/")[1:]:
                inner = inner.get(part, {}) if isinstance(inner, dict) else {}
            schema = {key: value for key, value in schema.items() if key != "$ref"} | inner
            continue
        key = next((key for key in ("anyOf", "oneOf", "allOf", "type") if isinstance(schema.get(key), list)), None)
        if key is None:
            break
        options = [{"type": kind} for kind in schema[key]] if key == "type" else schema[key]
        real = [option for option in options if isinstance(option, dict) and option.get("type") != "null"]
        notes = {"nullable": len(real) < len(options), "union": len(real) > 1}
        rest = {name: value for name, value in schema.items() if name != key}
        schema = rest | (real[0] if real else {"type": "null"}) | {name: True for name in notes if notes[name]}
    return dict(schema)


def _number(schema: Schema, kind: str) -> float:
    step = 1 if kind == "integer" else 0.01
    low = max(schema.get("minimum", -math.inf), schema.get("exclusiveMinimum", -math.inf) + step)
    high = min(schema.get("maximum", math.inf), schema.get("exclusiveMaximum", math.inf) - step)
    value: float = min(max(NUMBER, low), high)
    if multiple := schema.get("multipleOf"):
        value = math.ceil(value / multiple) * multiple
        if value > high:
            value -= multiple
    return int(value) if value == int(value) else value


def _text(schema: Schema, text: str) -> str:
    if known := _FORMATS.get(schema.get("format", "")):
        return known
    text = _described_date(str(schema.get("description", ""))) or text
    if pattern := schema.get("pattern"):
        import regex

        options = (text, *_FOR_PATTERNS)
        try:
            return next((option for option in options if regex.search(pattern, option, timeout=1)), text)
        except (regex.error, TimeoutError):
            return text
    return text.ljust(schema.get("minLength", 0), "7")[: schema.get("maxLength")]


def _described_date(description: str) -> str:
    """A date in the layout that the description spells out, such as YYYY-MM-DD, or else nothing."""
    if not (layout := _DATE_LAYOUT.search(description)):
        return ""
    after_year, after_month, after_day, before_time, seconds = layout.groups()
    seconds = ":00" if seconds else ""
    day = "" if after_month is None else f"{after_month}15{after_day}"
    time = f"{before_time}10:30{seconds}" if before_time else ""
    return f"2025{after_year}01{day}{time}"
