"""Recognises a dispatcher: one function that does the work of tools which have no function of their own.

A name and a signature only suggest one. The agent must also use what it returns, and `namesakes` watches each call.
"""

import ast
import dis
import inspect
import itertools
from collections.abc import Collection, Iterator, Mapping
from types import CodeType, FunctionType
from typing import Any

from towtank.core.lazy_pattern import lazy_pattern
from towtank.core.values import parse_json
from towtank.patching.function_code import names_in, original_code
from towtank.runtime.definitions import definition_of

_NAMES = ("name", "tool", "tool_name", "function_name", "func_name", "fn_name", "action", "action_name")
_ARGUMENTS = lazy_pattern(r"(tool_|func\w*_|fn_|action_)?(args|arguments|inputs?|params|parameters|kwargs|payload)")
_DISPATCHER = lazy_pattern(
    r"_?a?(dispatch|execute|exec|run|call|invoke|handle|process|use)(_(tool|function|action|command|shell|call)s?)*"
)
"""Nothing more, since a function such as `run_hooks` or `handle_approval` is not the one that does the work."""
_STARTS_PROGRAMS = {"subprocess", "system", "popen", "create_subprocess_shell"}


def dispatchers_of(name: str, offer: Mapping[str, Any], functions: Collection[FunctionType]) -> list[FunctionType]:
    """`offer` has the schema of each tool in the request, and is empty if any of them has a function of its own."""
    codes = _candidates(functions)
    told = [function for function, code in codes.items() if _parameters_by_role(code)]
    if naming_it := [function for function in told if names_tool(function, name)]:
        return naming_it
    if name not in offer:
        return []
    if told:
        # Code that tests for the tool's name may well do its work too.
        return [] if any(_tests_for(original_code(each), name) for each in functions) else told
    required = offer[name].get("required") if len(offer) == 1 and isinstance(offer[name], dict) else None
    if not required or not isinstance(required, list):
        return []
    runners = [function for function, code in codes.items() if _takes(code, list(map(str, required)))]
    return [function for function in runners if not function.__name__.startswith("_")] or runners


def names_tool(dispatcher: FunctionType, name: str) -> bool:
    return name in _texts(original_code(dispatcher))


def has_dispatcher(functions: Collection[FunctionType]) -> bool:
    """Whether one of them may turn out to be one, once a request shows the tools."""
    codes = _candidates(functions).values()
    return any(_parameters_by_role(code) or _keys_read(code) or _starts_programs(code) for code in codes)


def dispatched_name(code: CodeType, bound: dict[str, Any]) -> str | None:
    """The tool that a call of a dispatcher is for. None if the dispatcher is not told."""
    roles = _parameters_by_role(code)
    name = bound.get(roles[0]) if roles else None
    return name if isinstance(name, str) else None


def dispatched_arguments(code: CodeType, bound: dict[str, Any], asked: Any) -> dict[str, Any]:
    """The tool's own arguments, out of all that its dispatcher got."""
    if roles := _parameters_by_role(code):
        given = parse_json(bound.get(roles[1], {key: value for key, value in bound.items() if key != roles[0]}))
        return given if isinstance(given, dict) else {roles[1]: given}
    action = next(iter(bound.values()), None)
    if not isinstance(action, dict):
        return bound
    # A harness keeps notes of its own there, such as the call's id.
    return {key: value for key, value in action.items() if not isinstance(asked, dict) or key in asked}


def _candidates(functions: Collection[FunctionType]) -> dict[FunctionType, CodeType]:
    named = [each for each in functions if _DISPATCHER.fullmatch(each.__name__)]
    used = {name for name in {each.__name__ for each in named} if _gives_results(name, functions)}
    return {each: original_code(each) for each in named if each.__name__ in used}


def _gives_results(name: str, functions: Collection[FunctionType]) -> bool:
    """Not if nothing refers to it, or its callers only drop or test what it returns, as with a log or an approval."""
    for code in map(original_code, functions):
        if name not in names_in(code) and name not in code.co_freevars:
            continue
        tree = definition_of(code)
        if tree is None:
            continue
        unused = {value.func for value in _unused_values(tree) if isinstance(value, ast.Call)}
        for node in ast.walk(tree):
            if name in (getattr(node, "id", None), getattr(node, "attr", None)) and node not in unused:
                return True
    return False


def _unused_values(tree: ast.AST) -> Iterator[ast.expr]:
    for node in ast.walk(tree):
        values: list[ast.expr] = []
        match node:
            case ast.Expr(value) | ast.UnaryOp(ast.Not(), value):
                values = [value]
            case ast.If(test) | ast.IfExp(test) | ast.While(test) | ast.Assert(test):
                values = test.values if isinstance(test, ast.BoolOp) else [test]
            case ast.BoolOp(ast.And(), operands):
                values = operands[:-1]
        yield from (value.value if isinstance(value, ast.Await) else value for value in values)


def _parameters(code: CodeType) -> list[str]:
    return [name for name in code.co_varnames[: code.co_argcount] if name not in ("self", "cls")]


def _parameters_by_role(code: CodeType) -> tuple[str, str] | None:
    """The names of the two parameters in `execute(name, arguments)` or `execute(name, **arguments)`."""
    names = _parameters(code)
    if code.co_flags & inspect.CO_VARKEYWORDS:
        names.append("kwargs")
    tool = next((name for name in names if name in _NAMES), None)
    arguments = next((name for name in names if _ARGUMENTS.fullmatch(name)), None)
    return (tool, arguments) if tool and arguments else None


def _texts(code: CodeType) -> set[Any]:
    """Its constants, with those of `name in (...)`."""
    groups = [each if isinstance(each, tuple | frozenset) else (each,) for each in code.co_consts]
    return {text for group in groups for text in group if isinstance(text, str)}


def _tests_for(code: CodeType, name: str) -> bool:
    pairs = itertools.pairwise(dis.get_instructions(code)) if name in _texts(code) else ()
    compared = (first.argval for first, then in pairs if then.opname in ("COMPARE_OP", "CONTAINS_OP"))
    return any(name in each if isinstance(each, tuple | frozenset) else each == name for each in compared)


def _takes(code: CodeType, keys: Collection[str]) -> bool:
    """Whether it reads these keys from its first argument, or takes them by name and starts a program."""
    if _parameters(code)[: len(keys)] == list(keys):
        return _starts_programs(code)
    return _keys_read(code).issuperset(keys)


def _starts_programs(code: CodeType) -> bool:
    return not _STARTS_PROGRAMS.isdisjoint(code.co_names)


def _keys_read(code: CodeType) -> set[str]:
    """Those that it looks up in its first argument."""
    names, read, loaded = _parameters(code), set(), None
    for instruction in dis.get_instructions(code):
        if instruction.opname == "LOAD_CONST" and [loaded] == names[:1] and isinstance(instruction.argval, str):
            read.add(instruction.argval)
        if instruction.argval != "get":
            is_local = instruction.opname.startswith(("LOAD_FAST", "LOAD_DEREF"))
            loaded = instruction.argval if is_local else None
    return read
