"""Whether some code of the agent's could go on to call a hooked tool. Objects are read, and none of their code runs."""

import dis
import functools
import inspect
import sys
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType, FunctionType
from typing import Any

from towtank.intercept.network.guard import package_of
from towtank.intercept.tools import hooks
from towtank.intercept.tools.finder import innermost, is_tool_named
from towtank.patching.function_code import names_in
from towtank.runtime.imports import is_user_file
from towtank.runtime.objects import Ownership, reachable

CALL_DEPTH = 3
_NESTING = 6


def holds_hook(frame: FrameType, name: str, depth: int) -> bool:
    """Whether the frame's code has the hooked tool at hand, itself or through `depth` calls, and so may yet call it."""
    if package_of(frame) == "towtank":
        return False
    if not is_user_file(frame.f_code.co_filename):
        return any(is_tool_named(value, name) for value in list(frame.f_locals.values()))
    values = [*frame.f_locals.values()]
    return leads_to_hook(_used(frame.f_code, frame.f_globals, values, name), name, depth)


def leads_to_hook(values: list[Any], name: str, depth: int) -> bool:
    for value in values:
        if _is_hooked_as(value.get(name) if type(value) is dict else value, name):
            return True
    for function in _functions_among(values) if depth else ():
        if leads_to_hook(_used(function.__code__, function.__globals__, values[:1], name), name, depth - 1):
            return True
    return False


def has_table_for(frames: list[FrameType], name: str) -> bool:
    """Whether the frames can get at a registry that has the hooked tool under its name, however that is wrapped."""
    entries = [table[name] for table in _within_reach(frames, name) if type(table) is dict and name in table]
    return any(_is_hooked_as(thing, name) for thing in _held_by(entries, name))


def may_come_to_hook(frames: list[FrameType], name: str, roots: Iterable[object] = ()) -> bool:
    """Whether they can get at the hooked tool at all. It may be in a list or a class only to serve as a schema."""
    return any(_is_hooked_as(thing, name) for thing in _within_reach(frames, name, roots))


def _is_hooked_as(thing: Any, name: str) -> bool:
    function = innermost(thing)
    hook = function and hooks.hook_in(function.__code__)
    return bool(hook and name in hook.names) or is_tool_named(thing, name)


def _within_reach(frames: list[FrameType], tool: str, roots: Iterable[object] = ()) -> Iterator[Any]:
    values = list(roots)
    for frame in frames:
        values += _used(frame.f_code, frame.f_globals, [*frame.f_locals.values()], tool)
    return _held_by(values, tool)


def _held_by(values: list[Any], tool: str) -> Iterator[Any]:
    """The values, all that is inside them, and the same for what the user's functions among these use."""
    for _ in range(CALL_DEPTH):
        held = list(reachable(values, Ownership(), through_globals=False, depth=_NESTING))
        yield from held
        values = []
        for function in _functions_among(held):
            values += _used(function.__code__, function.__globals__, [], tool)


def _used(code: CodeType, namespace: dict[str, Any], own: list[Any], tool: str) -> list[Any]:
    """The objects that the code can get at, found without running any of theirs."""
    names = names_in(code)
    values = [*own, *(namespace[name] for name in _globals_of(code) if name in namespace)]
    values += [sys.modules[name] for name in _imports_of(code) if name in sys.modules]
    if "globals" in names:
        values.append(namespace)
    if "getattr" in names:
        names |= {tool}
    attributes = (inspect.getattr_static(value, name, None) for value in values for name in names)
    return [*values, *(attribute for attribute in attributes if attribute is not None)]


@functools.lru_cache(maxsize=1024)
def _globals_of(code: CodeType) -> frozenset[str]:
    """Without the names of attributes: `payments.refund` is not the module's own `refund`."""
    loaded, is_in_list = set(), False
    for instruction in reversed(list(dis.get_instructions(code))):
        if instruction.opname not in ("LOAD_GLOBAL", "LOAD_NAME"):
            is_in_list = instruction.opname == "BUILD_LIST"
        elif not is_in_list:
            # A tool in a list, as in `bind_tools([refund])`, may serve only as a schema.
            loaded.add(instruction.argval)
    return frozenset(loaded).union(*(_globals_of(const) for const in code.co_consts if isinstance(const, CodeType)))


@functools.lru_cache(maxsize=1024)
def _imports_of(code: CodeType) -> list[str]:
    return [each.argval for each in dis.get_instructions(code) if each.opname == "IMPORT_NAME"]


def _functions_among(values: list[Any]) -> Iterator[FunctionType]:
    for function in dict.fromkeys(filter(None, map(innermost, values))):
        if is_user_file(function.__code__.co_filename):
            yield function
