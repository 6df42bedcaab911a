"""Results for stubs, in the shape that a tool's annotations and `return` statements show. The tool never runs."""

import ast
import dataclasses
import datetime
import decimal
import enum
import json
import re
import types
import typing
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from towtank.commands.survey.examples import NUMBER, TEXT, publishable
from towtank.core.sentences import msg
from towtank.core.stub import Stub
from towtank.intercept.recording.python_values import TAG, encode
from towtank.intercept.tools.hooks import hook_in, hooks_of
from towtank.runtime.definitions import definition_of

_DEEPEST = 6
_UNKNOWN: Any = object()
_BY_NAME = {
    r"^(return|exit|err|error)_?code$": 0,
    r"(^|_)(count|total|amount|price|balance|quantity)$": NUMBER,
    r"^(ok|success|is_\w+|has_\w+)$": True,
}
_SCALARS = {
    bool: True,
    int: NUMBER,
    float: float(NUMBER),
    decimal.Decimal: decimal.Decimal(NUMBER),
    datetime.date: datetime.date(2025, 1, 15),
    datetime.datetime: datetime.datetime(2025, 1, 15, 10, 30),
    type(None): None,
}


def placeholder(tool: str) -> str:
    """The text for whatever the tool's code does not show."""
    return str(msg("placeholder_result", "result of {tool}", tool=tool))


def stub_returning(tool: str, result: Any) -> Stub:
    """`result` is written as in a recording."""
    return Stub(tool, returns=result, typed=f'"{TAG}"' in json.dumps(result, default=str))


def likely_results(tool: str, args: Mapping[str, Any]) -> list[Any]:
    """The likeliest first. The last is LangChain's content and artifact."""
    text = placeholder(tool)
    results = [text, {"result": text}, encode((text, []))]
    hooks = list(hooks_of(tool))
    if not hooks:
        return results
    # A function that exists knows more than the code of one that is yet to be made.
    made = [(function, hook) for function, hook in hooks if hook is hook_in(function.__code__)]
    function, hook = (made or hooks)[-1]
    definition = definition_of(hook.code)
    hint = _hints(function).get("return") if made else _written_hint(definition, function.__globals__)
    shaped = publishable(encode(_result_of(definition, hint, function.__globals__, args, text)), "")
    return [shaped, *(result for result in results if result != shaped)]


def _result_of(definition: ast.AST | None, hint: Any, names: dict[str, Any], args: Mapping[str, Any], text: str) -> Any:
    """Code goes before an annotation such as `dict`, which says less and is often wrong."""
    if definition and not _has_fields(hint):
        with suppress(TypeError, ValueError):
            result = _Returns(definition, names, args, text).usual()
            if result is not _UNKNOWN and result is not None:
                return result
    return _of_type(hint, text) or text


def _written_hint(definition: ast.AST | None, names: dict[str, Any]) -> Any:
    """The return annotation of a function that is made anew on each call of the one around it."""
    if not isinstance(definition, ast.FunctionDef | ast.AsyncFunctionDef) or definition.returns is None:
        return None
    annotated = types.SimpleNamespace(__annotations__={"return": ast.unparse(definition.returns)})
    return _hints(annotated, names)["return"]


def _hints(owner: Any, names: dict[str, Any] | None = None) -> dict[str, Any]:
    try:
        return typing.get_type_hints(owner, names)
    except Exception:  # An annotation may name what is imported only for type checkers.
        return dict(getattr(owner, "__annotations__", {}))


def _has_fields(kind: Any) -> bool:
    marks = ("__pydantic_fields_set__", "__dataclass_fields__", "__required_keys__")
    return isinstance(kind, type) and any(hasattr(kind, mark) for mark in marks)


def _of_type(hint: Any, text: str, depth: int = 0) -> Any:
    origin, members = typing.get_origin(hint) or hint, typing.get_args(hint)
    if origin is typing.Literal:
        return members[0]
    if depth > _DEEPEST:
        return None
    inner = [_of_type(member, text, depth + 1) for member in members if member not in (type(None), ...)]
    if origin in (typing.Union, types.UnionType):
        return inner[0]
    if not isinstance(origin, type):
        return text
    if origin in _SCALARS:
        return _SCALARS[origin]
    if issubclass(origin, enum.Enum):
        return next(iter(origin), text)
    if _has_fields(origin):
        return _instance(origin, text, depth)
    if issubclass(origin, Mapping):
        return {"result": inner[-1] if inner else text}
    if origin is tuple:
        return tuple(inner or (text, []))
    if origin in (list, Sequence):
        return inner[:1] or [text]
    return text


def _instance(kind: Any, text: str, depth: int) -> Any:
    """Made without its constructor, which is the user's code."""
    if hasattr(kind, "model_construct"):
        hints = {name: field.annotation for name, field in kind.model_fields.items() if field.is_required()}
        return kind.model_construct(**{name: _of_type(hint, text, depth + 1) for name, hint in hints.items()})
    values = {name: _of_type(hint, text, depth + 1) for name, hint in _hints(kind).items()}
    if not dataclasses.is_dataclass(kind):
        return values
    made: Any = object.__new__(typing.cast(type, kind))
    for field in dataclasses.fields(kind):
        value = values.get(field.name, text) if field.default is dataclasses.MISSING else field.default
        object.__setattr__(made, field.name, value)
    return made


class _Returns:
    """Reads what a function returns from its source."""

    def __init__(self, definition: ast.AST, names: dict[str, Any], args: Mapping[str, Any], text: str) -> None:
        self._names, self._args, self._text = names, args, text
        self._returned: list[ast.expr] = []
        self._assigned: dict[str, ast.expr] = {}
        for node in _usual_path(definition):
            if isinstance(node, ast.Return) and node.value:
                self._returned.append(node.value)
            elif isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
                target = node.targets[0] if isinstance(node, ast.Assign) else node.target
                self._assigned.setdefault(ast.unparse(target), node.value)

    def usual(self) -> Any:
        """Refusals return early, so the last `return` that tells of no failure is taken for the usual one."""
        values = [self._value(node) for node in reversed(self._returned)]
        failures = ("error", "fail", "not found", "invalid", "unknown", "sorry", "错误", "失败", "未找到", "不存在")
        for value in values:
            opening = str(value)[:40].lower()
            if value and not any(word in opening for word in failures):
                return value
        return _UNKNOWN

    def _value(self, node: ast.expr, depth: int = 0) -> Any:
        def inner(child: ast.expr, unknown: Any = self._text) -> Any:
            value = self._value(child, depth + 1) if depth < _DEEPEST else _UNKNOWN
            return unknown if value is _UNKNOWN else value

        match node:
            case ast.Constant(value):
                return value
            case ast.JoinedStr(parts):
                return "".join(str(inner(part, TEXT)) for part in parts)
            case ast.FormattedValue(value) | ast.Await(value) | ast.IfExp(body=value):
                return inner(value, _UNKNOWN)
            case ast.Name(name) if name in self._args:
                return self._args[name]
            case ast.Name(name) if name in self._assigned:
                # What starts empty is filled later.
                return inner(self._assigned[name], _UNKNOWN) or _UNKNOWN
            case ast.Dict(keys, values):
                members = {str(inner(key)): value for key, value in zip(keys, values, strict=True) if key}
                return {name: inner(value, self._by_name(name)) for name, value in members.items()}
            case ast.List(items):
                return [inner(item) for item in items]
            case ast.ListComp(item):
                return [inner(item)]
            case ast.Tuple(items):
                return tuple(inner(item) for item in items)
            case ast.Compare():
                return True
            case ast.Call(ast.Name("dict"), [], keywords):
                return {each.arg: inner(each.value, self._by_name(each.arg)) for each in keywords if each.arg}
            case ast.Call(ast.Name("len" | "int" | "float" | "round" | "sum")):
                return NUMBER
            case ast.Call(ast.Name(name)) if _has_fields(self._names.get(name)):
                return _of_type(self._names[name], self._text)
            case ast.Call(ast.Attribute(attr="dumps"), [value, *_]):
                return json.dumps(inner(value, {"result": self._text}), ensure_ascii=False, default=str)
        return _UNKNOWN

    def _by_name(self, key: str) -> Any:
        return next((value for pattern, value in _BY_NAME.items() if re.search(pattern, key)), self._text)


def _usual_path(node: ast.AST) -> Iterator[ast.AST]:
    """In the order of the source, without exception handlers and inner functions."""
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.ExceptHandler | ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield child
            yield from _usual_path(child)
