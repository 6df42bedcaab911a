"""Validating JSON values against a JSON Schema or a Pydantic model, field by field."""

import difflib
import json
import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from towtank.checks.schemas.formats import format_checker
from towtank.core.errors import CannotTest, InputError, Source, describe_exception, did_you_mean, nearest
from towtank.core.matching.patterns import NO_SUCH_KEY, Difference
from towtank.core.matching.regexes import compile_regex
from towtank.core.sentences import Sentence, Text, msg
from towtank.core.stub import ToolFacts
from towtank.core.suite import CheckContext
from towtank.core.values import UNSET, clip, plain, show
from towtank.core.words import OR, connected
from towtank.files.reading import read_bytes
from towtank.patching.jsonschema_patterns import LimitedValidator
from towtank.runtime.imports import find_file, resolve, short_path

TYPE_NAMES = {
    "string": msg("type_text", "text"),
    "integer": msg("type_whole_number", "a whole number"),
    "number": msg("type_number", "a number"),
    "boolean": msg("type_flag", "true or false"),
    "array": msg("type_list", "a list"),
    "object": msg("type_mapping", "a mapping"),
}
_THE_SCHEMA = msg("the_schema", "the schema")
_WORDING: dict[str, Callable[[str], Text]] = {
    "const": str,
    "enum": lambda value: msg("schema_enum", "one of {value}", value=value),
    "minimum": lambda value: msg("schema_minimum", "at least {value}", value=value),
    "maximum": lambda value: msg("schema_maximum", "at most {value}", value=value),
    "exclusiveMinimum": lambda value: msg("schema_above", "more than {value}", value=value),
    "exclusiveMaximum": lambda value: msg("schema_below", "less than {value}", value=value),
    "multipleOf": lambda value: msg("schema_multiple", "a multiple of {value}", value=value),
    "minLength": lambda value: msg("schema_min_length", "a length of at least {value}", value=value),
    "maxLength": lambda value: msg("schema_max_length", "a length of at most {value}", value=value),
    "minItems": lambda value: msg("schema_min_items", "a list of at least {value}", value=value),
    "maxItems": lambda value: msg("schema_max_items", "a list of at most {value}", value=value),
    "pattern": lambda value: msg("schema_pattern", "text matching {value}", value=value),
    "format": lambda value: msg("schema_format", "text in the format {value}", value=value),
    "uniqueItems": lambda _: msg("schema_unique", "no item twice"),
}
_OF_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_SCHEMAS = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf", "not")
# Gemini's REST API writes 64-bit numbers as text, and its Python SDK sends keys in snake case.
_COUNTS = ("minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties")
_RESPELT = {f"{key[:3]}_{key[3:].lower()}": key for key in (*_COUNTS, "anyOf")}
_RESPELT |= {"additional_properties": "additionalProperties", "defs": "$defs", "ref": "$ref"}


class Contract(NamedTuple):
    """A declared shape for a JSON value."""

    name: Text
    """The model's or file's name, or "the schema"."""
    violations: Callable[[Any], list[Difference]]
    """One for each field of a JSON value that does not fit. Each prints as a line of a diff."""


def load_contract(declared: Any, folder: Path, source: Source | None = None) -> Contract:
    """From a JSON Schema, the path of one, `module:Model`, or a Pydantic model. Raises InputError."""
    name = declared if isinstance(declared, str) else getattr(declared, "__name__", _THE_SCHEMA)
    if isinstance(declared, str):
        if not re.search("[:：]", declared) or declared.lower().endswith(".json"):
            return _schema_contract(make_validator(read_schema(find_file(declared, folder, source)), source), name)
        declared = resolve(declared, folder, source)
    if isinstance(declared, dict):
        return _schema_contract(make_validator(plain(declared), source), name)
    return _model_contract(declared, source, name)


def result_contract(facts: ToolFacts, folder: Path) -> Contract:
    """Not loaded with the suite: a model's module is often the agent's, whose import needs preparing for."""
    contract: Contract = facts.contract or load_contract(facts.result, folder, facts.result_source)
    facts.contract = contract
    return contract


def _schema_contract(validator: Any, name: Text) -> Contract:
    def violations(value: Any) -> list[Difference]:
        try:
            found = [difference for error in validator.iter_errors(value) for difference in _differences(error)]
        except RecursionError:
            raise CannotTest(endless(name)) from None
        return list({str(difference): difference for difference in found}.values())

    return Contract(name, violations)


def endless(schema: Text = _THE_SCHEMA) -> Sentence:
    return msg("schema_endless", "{schema} refers to itself without end, or the value is too deep", schema=schema)


def read_schema(file: Path) -> Any:
    try:
        return json.loads(read_bytes(file, short_path(file)))
    except (ValueError, RecursionError) as error:
        place = Source(short_path(file), getattr(error, "lineno", 0))
        said = msg("schema_unreadable", "this schema cannot be read: {error}. It must be a JSON file.", error=error)
        raise InputError(said, place) from None


def make_validator(schema: Any, source: Source | None, *, may_be_idle: bool = False) -> Any:
    """`may_be_idle` accepts a schema that constrains nothing, which in a suite is most likely a mistake."""
    import jsonschema
    import referencing.jsonschema

    if not isinstance(schema, dict) or not isinstance(schema.get("$schema", ""), str):
        said = msg(
            "schema_not_mapping", 'a schema must be a mapping such as {{type: object}}, with text for any "$schema".'
        )
        raise InputError(said, source)
    kind = jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)
    try:
        kind.check_schema(schema)
    except (RecursionError, OverflowError):
        said = msg("schema_too_large", "the schema is nested too deep, or a pattern in it is too large.")
        raise InputError(said, source) from None
    except jsonschema.SchemaError as error:
        path, why = error.json_path, clip(error.message)
        said = msg("schema_invalid", "the schema is not valid at {path}: {why}.", path=path, why=why)
        raise InputError(said, source) from None
    if schema and not may_be_idle and not schema.keys() & kind.VALIDATORS.keys():
        said = msg("schema_idle", "the schema has no keyword that constrains anything. ")
        remedy = did_you_mean(next(iter(schema)), kind.VALIDATORS)
        raise InputError(said + (remedy or msg("add_schema_type", 'Add "type" or "properties".')), source)
    # An empty registry, unlike the default one, never fetches a reference.
    registry: Any = referencing.Registry()
    root = referencing.Resource.from_contents(schema, default_specification=referencing.jsonschema.DRAFT202012)
    if slip := next(_slips(root, registry.resolver_with_root(root), () if may_be_idle else kind.VALIDATORS), None):
        raise InputError(slip, source)
    return LimitedValidator(kind(schema, registry=registry, format_checker=format_checker()))


def _slips(resource: Any, resolver: Any, keywords: Collection[str]) -> Iterator[Sentence]:
    """Misspelt keywords, which a validator passes over, and references that lead nowhere."""
    from referencing.exceptions import Unresolvable

    by_folded = {keyword.casefold(): keyword for keyword in keywords}
    for key, value in resource.contents.items() if isinstance(resource.contents, dict) else ():
        if key in ("$ref", "$dynamicRef") and value:
            try:
                resolver.lookup(value)
            except (Unresolvable, ValueError):
                said = msg(
                    "schema_ref_outside", '"{ref}" is not in the schema, and references are never fetched.', ref=value
                )
                yield said + msg("put_under_defs", ' Put it under "$defs".')
        if key not in keywords and not str(key).startswith("x-"):
            for close in difflib.get_close_matches(str(key).casefold(), by_folded, n=1, cutoff=0.85):
                said = msg("schema_keyword_unknown", 'the schema\'s "{key}" constrains nothing. ', key=key)
                yield said + msg("did_you_mean", 'Did you mean "{name}"?', name=by_folded[close])
    for inner in resource.subresources():
        yield from _slips(inner, resolver.in_subresource(inner), keywords)


def _differences(error: Any) -> Iterator[Difference]:
    path, keyword, wanted, value = tuple(error.absolute_path), error.validator, error.validator_value, error.instance
    if keyword == "required" and isinstance(wanted, list):
        strays = [key for key in value if key not in error.schema.get("properties", {})]
        yield from (_missing((*path, key), strays) for key in wanted if key not in value)
    elif keyword == "additionalProperties":
        known, patterns = error.schema.get("properties", {}), error.schema.get("patternProperties", {})
        for key in value:
            if key not in known and not any(compile_regex(pattern).search(key) for pattern in patterns):
                yield Difference((*path, key), NO_SUCH_KEY, value[key])
    elif keyword == "type":
        yield Difference(path, _type_names([wanted]), value)
    elif keyword in ("anyOf", "oneOf") and error.context:
        # An optional field is "this or null". The option of the value's own type says what is really wrong.
        by_type = [inner for inner in error.context if inner.validator == "type" and not inner.relative_path]
        ruled_out = {inner.relative_schema_path[0] for inner in by_type}
        rest = [inner for inner in error.context if inner not in by_type and _option(inner) not in ruled_out]
        if not rest:
            yield Difference(path, _type_names([inner.validator_value for inner in by_type]), value)
            return
        options = [_option(inner) for inner in rest]
        closest = min(options, key=options.count)
        yield from (found for inner in rest if _option(inner) == closest for found in _differences(inner))
    elif keyword in _WORDING:
        yield Difference(path, _WORDING[keyword](show(wanted, 80)), value)
    else:
        fitting = msg("schema_other", "a value that fits {schema}", schema=show({keyword: wanted}, 80))
        yield Difference(path, fitting if keyword else msg("schema_false", "nothing"), value)


def _option(error: Any) -> Any:
    return error.relative_schema_path[0] if error.relative_schema_path else None


def _type_names(types: list[Any]) -> Sentence:
    names = [str(name) for entry in types for name in (entry if isinstance(entry, list) else [entry])]
    return connected(OR, [TYPE_NAMES.get(name, name) for name in dict.fromkeys(names)])


def _missing(path: tuple[Any, ...], strays: list[str]) -> Difference:
    close = nearest(path[-1], strays)
    hint = msg("key_maybe_renamed", ' (is it now "{key}"?)', key=close) if close else ""
    return Difference(path, msg("schema_required", "a value") + hint, UNSET)


def _model_contract(model: Any, source: Source | None, name: Text) -> Contract:
    if not isinstance(model, type) and not hasattr(model, "__origin__"):
        values = {"name": name, "found": show(model, 60)}
        said = msg("not_a_schema", "{name} must be a Pydantic model or a JSON Schema, but is {found}.", **values)
        raise InputError(said, source)
    try:
        import pydantic

        adapter: Any = pydantic.TypeAdapter(model)
    except Exception as error:
        why = clip(describe_exception(error).partition("\n")[0])
        said = msg("model_unusable", "{name} cannot be used as a Pydantic model: {why}", name=name, why=why)
        raise InputError(said, source) from None
    # A result that was itself a model is recorded under its fields' names. Pydantic takes `by_name` from 2.11.
    by_name = {"by_name": True} if tuple(map(int, pydantic.VERSION.split(".")[:2])) >= (2, 11) else {}

    def violations(value: Any) -> list[Difference]:
        try:
            # Strict, or "128.5" would pass for a number. As JSON, so that a date may still be text.
            adapter.validate_json(json.dumps(value), strict=True, **by_name)
        except pydantic.ValidationError as refusal:
            return [_model_difference(error) for error in refusal.errors()]
        return []

    return Contract(name, violations)


def _model_difference(error: Any) -> Difference:
    path, value = tuple(error["loc"]), plain(error["input"])
    if error["type"] == "missing":
        return _missing(path, list(value) if isinstance(value, dict) else [])
    if error["type"] == "extra_forbidden":
        return Difference(path, NO_SUCH_KEY, value)
    wanted = error["msg"].removeprefix("Input should be ")
    if wanted == error["msg"]:
        wanted = msg("valid_value", "a valid value ({why})", why=wanted)
    return Difference(path, wanted, value)


def as_json_schema(schema: Any) -> Any:
    """Gemini takes OpenAPI's dialect, with `STRING` and `nullable`. A JSON Schema comes back unchanged."""
    if isinstance(schema, list):
        return [as_json_schema(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    result: dict[str, Any] = {}
    for written, value in schema.items():
        key = _RESPELT.get(str(written), str(written))
        if key in _OF_SCHEMAS and isinstance(value, dict):
            value = {name: as_json_schema(inner) for name, inner in value.items()}
        elif key in _SCHEMAS:
            value = as_json_schema(value)
        elif key in _COUNTS and isinstance(value, str) and value.isdecimal():
            value = int(value)
        elif key == "$ref" and written == "ref" and isinstance(value, str):
            value = value.replace("#/defs/", "#/$defs/")
        elif key == "type" and isinstance(value, str) and value.isupper():
            value = value.lower()
        result[key] = value
    if result.get("type") in ("type_unspecified", "any"):  # The second is smolagents' word.
        del result["type"]
    if result.get("type") in ("integer", "number") and isinstance(options := result.get("enum"), list):
        result["enum"] = [int(o) if isinstance(o, str) and o.removeprefix("-").isdecimal() else o for o in options]
    if result.pop("nullable", None) is True:
        if isinstance(result.get("type"), str):
            result["type"] = [result["type"], "null"] if result["type"] != "null" else "null"
        for key, nothing in (("enum", None), ("anyOf", {"type": "null"})):
            if isinstance(result.get(key), list):
                result[key] = [*result[key], nothing]
    return result


def argument_contract(tool: dict[str, Any], context: CheckContext) -> Contract | Sentence:
    """Or why its schema cannot be used. Each distinct schema is compiled once in a run."""
    known: dict[str, Contract | Sentence] = context.shared.setdefault("offered schemas", {})
    schema = tool.get("parameters") or {}
    key = json.dumps(schema)
    if key not in known:
        try:
            known[key] = _schema_contract(make_validator(as_json_schema(schema), None, may_be_idle=True), _THE_SCHEMA)
        except InputError as error:
            known[key] = error.sentence
    return known[key]
