"""Reads the type of a session's context, and that type's fields.

The type comes from what the framework declares: LangGraph's `context_schema` and state, `deps_type`, `Agent[T]` or a
tool's `RunContextWrapper[T]`, Haystack's `state_schema`, DSPy's signature, and the placeholders of ADK and CrewAI.
"""

import dataclasses
import inspect
import re
import sys
import types
import typing
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from towtank.runtime.objects import Ownership, reachable


class Field(NamedTuple):
    """One field of a context's type."""

    hint: Any = Any
    is_required: bool = False


class Keys(NamedTuple):
    """The type of a context that is a mapping, and that no class describes."""

    fields: Mapping[str, Field]
    takes_others: bool = True


def fields_of(kind: Any) -> Mapping[str, Field]:
    keys = keys_of(kind)
    return keys.fields if keys else {}


def keys_of(hint: Any) -> Keys | None:
    """None for a type that is not made from named values."""
    if isinstance(hint, Keys):
        return hint
    kind = typing.get_origin(hint) or hint
    if not isinstance(kind, type) or kind.__module__.partition(".")[0] in sys.stdlib_module_names - {"abc"}:
        return None
    if hasattr(kind, "model_fields"):
        # Settings find their own values, in the environment.
        is_model = not hasattr(kind, "settings_customise_sources")
        fields = kind.model_fields.items()
        named = {each.alias or name: Field(each.annotation, is_model and each.is_required()) for name, each in fields}
        return Keys(named, getattr(kind, "model_config", {}).get("extra") == "allow")
    hints = {name: hint for base in reversed(kind.__mro__) for name, hint in _hints(base).items()}
    if hasattr(kind, "__required_keys__"):
        optional = {name for name, hint in hints.items() if "NotRequired[" in str(hint)}
        return Keys({name: Field(hint, name in kind.__required_keys__ - optional) for name, hint in hints.items()})
    try:
        parameters = inspect.signature(kind).parameters.values()
    except (TypeError, ValueError):
        return None
    if not dataclasses.is_dataclass(kind):
        hints |= _hints(inspect.getattr_static(kind, "__init__"))
    named = {
        each.name: Field(hints.get(each.name, Any), each.default is each.empty)
        for each in parameters
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    }
    return Keys(named, any(each.kind is each.VAR_KEYWORD for each in parameters))


def _hints(owner: Any) -> dict[str, Any]:
    """One by one, since a name that is imported only for type checkers must not hide the others."""
    module = sys.modules.get(getattr(owner, "__module__", ""))
    namespace = getattr(owner, "__globals__", None) or getattr(module, "__dict__", {})
    try:
        hints = dict(inspect.get_annotations(owner))
    except (NameError, TypeError):
        return {}
    for name, hint in hints.items():
        with suppress(Exception):
            holder = types.SimpleNamespace(__annotations__={name: hint})
            hints[name] = typing.get_type_hints(holder, namespace, include_extras=True)[name]
    return hints


def annotation_of(function: Any, parameter: str) -> Any:
    """`dict` where there is none."""
    function = inspect.unwrap(getattr(function, "func", function))
    hint = _hints(function if inspect.isroutine(function) else type(function).__call__).get(parameter, dict)
    return dict if is_anything(hint) else hint


def declared_context(agent: Any, declared: Any, wrappers: tuple[str, ...]) -> Any:
    """The narrowest of the declared type and those that the agent's functions name, as in `RunContext[Deps]`."""
    hints = [hint for function in _own_functions(agent) for hint in _hints(function).values()]
    wrapped = [hint for hint in hints if getattr(typing.get_origin(hint), "__name__", "") in wrappers]
    found: Any = Any
    for kind in (declared, *(argument for hint in wrapped for argument in typing.get_args(hint)[:1])):
        is_narrower = found is Any or found in getattr(kind, "__mro__", ())
        if is_narrower and not (is_anything(kind) or kind in (None, types.NoneType)):
            found = kind
    return found


def _own_functions(agent: Any) -> Iterator[types.FunctionType]:
    """The user's functions that a framework's object holds: its tools, nodes, callbacks and the like."""
    ownership = Ownership()
    held = reachable([agent], ownership, through_globals=False)
    return (each for each in held if type(each) is types.FunctionType and ownership.owns(each))


def own_source(agent: Any) -> str:
    """Of the modules that define those functions."""
    texts = []
    for module in dict.fromkeys(map(inspect.getmodule, _own_functions(agent))):
        with suppress(OSError, TypeError):
            texts.append(inspect.getsource(module))  # type: ignore[arg-type]
    return "\n".join(texts)


def members_of(hint: Any) -> list[Any]:
    """The alternatives of a union, with None last, and without the wrappers that do not change a type."""
    if isinstance(hint, str):
        return [hint, types.NoneType] if re.search(r"\| *None|None *\||Optional\[", hint) else [hint]
    origin = typing.get_origin(hint)
    if origin in (typing.Union, types.UnionType):
        members = [member for each in typing.get_args(hint) for member in members_of(each)]
        return sorted(members, key=lambda member: member is types.NoneType)
    if origin in (typing.Annotated, typing.Required, typing.NotRequired):
        return members_of(typing.get_args(hint)[0])
    return members_of(hint.__supertype__) if isinstance(hint, typing.NewType) else [hint]


def is_anything(hint: Any) -> bool:
    return hint is Any or hint is object or isinstance(hint, typing.TypeVar)
