"""A JSON Schema of suites for editors, made from the definitions that the loader reads."""

import ast
import functools
import inspect
import itertools
import types
import typing
from typing import Any, Literal

from towtank.core.agent import AgentSpec
from towtank.core.choice import Choice, load_installed_plugins
from towtank.core.settings.models import Endpoint
from towtank.core.shape import is_required, written_fields
from towtank.core.suite import Case, Suite
from towtank.protocols.apis import askable_apis
from towtank.runtime.definitions import definition_of
from towtank.suite.tables.settings import TableSettings

Schema = dict[str, Any]

MARK = "Written by towtank. `towtank init --schema` writes it anew."
_VARIABLE = r"\$\{.+\}"
# `pattern` applies only to text. One schema with two types gives a plainer message in an editor than `anyOf`.
_SCALARS: dict[Any, Schema] = {
    str: {"type": ["string", "number"]},
    int: {"type": ["integer", "string"], "pattern": rf"^-?\d+$|{_VARIABLE}"},
    float: {"type": ["number", "string"], "pattern": rf"^[-+]?[\d.]+([eE][-+]?\d+)?$|{_VARIABLE}"},
    bool: {"type": ["boolean", "string"], "pattern": f"^(true|false|yes|no|on|off)$|{_VARIABLE}"},
    types.NoneType: {"type": "null"},
    Any: {},
}


def suite_schema() -> Schema:
    """Draft 7, which editors know best. It has the checks and agent forms of the plugins that are loaded."""
    from towtank.checks.rules.check import Rule
    from towtank.suite.common_rules import COMMON_RULE

    load_installed_plugins()
    builder = _Builder()
    suite = builder.mapping(Suite)
    # The loader takes these before it reads the rest.
    keys = suite["properties"]
    keys["folder"] = {"type": "string", "description": "Where paths and modules resolve from, relative to this file."}
    keys |= builder.mapping(TableSettings)["properties"]
    entry = {"if": {"type": "string"}, "else": builder.of(Case)}
    listed = {"if": {"type": "array"}, "then": {"items": entry}, "else": entry}
    keys["cases"] = {"description": "The cases, or files of them.", **listed}
    rule = {"anyOf": [builder.of(Rule), builder.of(str), COMMON_RULE]}
    rules = {"if": {"type": "array"}, "then": {"items": rule}, "else": rule}
    keys["rules"] = _described(rules, keys["rules"].get("description"))
    head = {"$schema": "http://json-schema.org/draft-07/schema#", "$comment": MARK, "title": "towtank suite"}
    # A suite that checks logs or shadow traffic has no cases.
    content = [{"required": [key]} for key in ("cases", "expect", "rules")]
    return head | suite | {"anyOf": content, "definitions": builder.definitions}


class _Builder:
    """Turns type hints into schemas, and collects a definition for each class that it meets."""

    def __init__(self) -> None:
        self.definitions: dict[str, Schema] = {}
        self._names: dict[Any, str] = {}

    def of(self, hint: Any) -> Schema:
        """Follows `shape.converter`."""
        origin, arguments = typing.get_origin(hint), typing.get_args(hint)
        if hint is object:
            return {}
        if hint in _SCALARS:
            return dict(_SCALARS[hint])
        if origin is Literal:
            return {"anyOf": [{"enum": list(arguments)}, {"type": "string", "pattern": _VARIABLE}]}
        if origin in (list, tuple):
            item = self.of(arguments[0])
            return {"if": {"type": "array"}, "then": {"items": item}, "else": item} if item else {}
        if origin is dict:
            return {"type": "object", "additionalProperties": self.of(arguments[1])}
        if origin in (typing.Union, types.UnionType):
            return {"anyOf": [self.of(member) for member in arguments]}
        return self._reference(hint)

    def mapping(self, cls: Any, without: Any = ()) -> Schema:
        fields = {key: pair for key, pair in written_fields(cls).items() if key not in without}
        notes = field_notes(cls)
        keys = {key: _described(self.of(hint), notes.get(field.name)) for key, (field, hint) in fields.items()}
        if issubclass(cls, Endpoint):
            keys["api"] = self.of(Literal[tuple(askable_apis())])
        required = [key for key, (field, _) in fields.items() if is_required(field)]
        schema = {"type": "object", "properties": keys, "additionalProperties": False}
        return schema | {"required": required} if required else schema

    def _reference(self, cls: Any) -> Schema:
        if cls not in self._names:
            numbered = (f"{cls.__name__}{number or ''}" for number in itertools.count())
            name = self._names[cls] = next(name for name in numbered if name not in self._names.values())
            if not hasattr(cls, "__dataclass_fields__"):
                self.definitions[name] = {}  # A plugin's own `from_written` may take anything.
            elif "kinds" in vars(cls):
                self.definitions[name] = self._choice(cls)
            else:
                self.definitions[name] = _described(self._value(cls), summary_of(cls))
        return {"$ref": f"#/definitions/{self._names[cls]}"}

    def _value(self, cls: Any, without: Any = ()) -> Schema:
        shorthand = getattr(cls, "shorthand", "")
        if not shorthand:
            return self.mapping(cls, without)
        short = self.of(written_fields(cls)[shorthand][1])
        if getattr(cls, "always_short", False):
            return short
        # A mapping is always the long form, so its keys are checked even where the short form takes anything.
        return {"if": {"type": "object"}, "then": self.mapping(cls, without), "else": short}

    def _choice(self, family: type[Choice]) -> Schema:
        schema = self.mapping(family)
        shared = list(schema["properties"])
        for key, kind in sorted(family.kinds.items()):
            schema["properties"][key] = _described(self._value(kind, shared), summary_of(kind))
        schema["minProperties"] = 1
        if family is AgentSpec:
            return {"anyOf": [{"type": "string", "description": "module:attribute or file.py:attribute"}, schema]}
        return schema


def _described(schema: Schema, description: str | None) -> Schema:
    if not description:
        return schema
    # Draft 7 ignores whatever stands beside a reference.
    return {"description": description, **({"allOf": [schema]} if "$ref" in schema else schema)}


def summary_of(cls: type) -> str:
    """A dataclass without a docstring is given its signature as one."""
    text = inspect.cleandoc(cls.__doc__ or "")
    return "" if text.startswith(f"{cls.__name__}(") else text


@functools.cache
def _own_notes(cls: type) -> dict[str, str]:
    definition = definition_of(cls)
    if not isinstance(definition, ast.ClassDef):
        return {}
    return {
        ast.unparse(field.target): inspect.cleandoc(note.value.value)
        for field, note in itertools.pairwise(definition.body)
        if isinstance(field, ast.AnnAssign) and isinstance(note, ast.Expr) and isinstance(note.value, ast.Constant)
        if isinstance(note.value.value, str)
    }


def field_notes(cls: Any) -> dict[str, str]:
    """The docstring under each field, which only the source has."""
    return {name: note for base in reversed(cls.__mro__) for name, note in _own_notes(base).items()}
