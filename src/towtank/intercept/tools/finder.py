"""Finding a tool's function from its name, among the objects that an agent holds, and whether it only steers a run.

A name only makes a tool a candidate: `transfer_to_savings` moves money. Its code decides.
"""

import ast
import functools
import gc
import inspect
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import CodeType, FunctionType, MethodType
from typing import Any, Literal, NamedTuple

from towtank.core.trace import Step
from towtank.intercept.tools.dispatchers import dispatchers_of, has_dispatcher
from towtank.patching.function_code import names_in
from towtank.runtime.definitions import definition_of
from towtank.runtime.frameworks import Framework, Method, all_frameworks, frameworks_of
from towtank.runtime.objects import Ownership, reachable

_FUNCTION_FIELDS = ("func", "function", "fn", "coroutine", "_func", "_fn", "async_fn", "entrypoint", "handler")
# In each group, the first that a class has. A tool may have both a blocking and an async method.
_METHODS = (
    ("_run", "forward", "run", "execute", "call", "invoke", "__call__"),
    ("_arun", "run_async", "arun", "acall"),
    ("run_stream",),
)
_HANDOFFS = ("transfer_to_", "transfer_back_to_")
_ANSWERS = ("final_answer", "final_result")


class ToolFunction(NamedTuple):
    """A function that runs when a tool is used."""

    function: Any
    named_by_receiver: bool = False
    """A method, whose object says which tool it is."""
    nested: bool = False
    """The tool is defined inside this function."""
    form: Literal["function", "class", "dispatcher"] = "function"
    """A `class` is named as the tool is, and this is its method. A `dispatcher` may serve other tools too."""


class ToolIndex:
    """Everything that could be a tool, by name and by how sure that is."""

    def __init__(self, roots: Iterable[object], ownership: Ownership, *, through_globals: bool) -> None:
        self._ownership = ownership
        self._objects: dict[str, list[Any]] = defaultdict(list)
        self._entries: dict[str, list[FunctionType]] = defaultdict(list)
        self._functions: dict[str, list[FunctionType]] = defaultdict(list)
        self._definers: dict[str, list[FunctionType]] = defaultdict(list)
        self._classes: dict[str, list[type]] = defaultdict(list)
        """By `_folded` name."""
        self.declared: set[str] = set()
        """Names of what is plainly a tool: a framework's tool object, or a member of a collection called tools."""
        self.listed: set[str] = set()
        """Names of the tools that the agent's MCP sessions have listed."""
        self._managed: dict[str, ToolFunction] = {}
        self._agents_as_tools = dict(pair for each in all_frameworks() for pair in each.agents_as_tools.items())
        for thing in reachable(roots, ownership, through_globals=through_globals):
            self._note(thing)

    def find(self, name: str, *, before_running: bool) -> list[ToolFunction]:
        """A nested definition counts only before its function has started, since a running call keeps the old code."""
        held = [found for tool in self._objects.get(name, ()) for found in functions_of(tool, self._ownership)]
        if held:
            return held
        if name in self._managed:
            return [self._managed[name]]
        entries = self._entries.get(name, [])
        # When in doubt take every candidate: a wrongly stubbed function shows, where a missed tool would run for real.
        functions = [f for f in entries if f.__name__ == name] or [*entries, *self._functions.get(name, ())]
        definers = self._definers.get(name, []) if before_running else []
        if not functions and name not in self._definers:
            methods = (method for kind in self._classes.get(_folded(name), ()) for method in _own_methods(kind))
            return [ToolFunction(method, form="class") for method in dict.fromkeys(methods)]
        return [*map(ToolFunction, functions), *(ToolFunction(definer, nested=True) for definer in definers)]

    def dispatchers(self, name: str, offer: Mapping[str, Any], tools: Iterable[str]) -> list[ToolFunction]:
        """The last resort for a tool that is offered. None of the known `tools` is taken for one."""
        functions = [each for called in self._functions.keys() - set(tools) for each in self._functions[called]]
        return [ToolFunction(function, form="dispatcher") for function in dispatchers_of(name, offer, functions)]

    def has_dispatcher(self) -> bool:
        return has_dispatcher([each for named in self._functions.values() for each in named])

    def names(self) -> set[str]:
        return self.declared | self._functions.keys() | self._entries.keys()

    def is_bare(self, name: str) -> bool:
        """Whether only a function's own name suggests that it is this tool."""
        return name in self._functions and not (name in self.declared or name in self._objects or name in self._entries)

    def is_held(self, name: str) -> bool:
        """Whether a tool object says which function it runs."""
        return name in self._objects or name in self._managed

    def is_own(self, name: str) -> bool:
        return any(self._ownership.owns(found.function) for found in self.find(name, before_running=False))

    def result_maker(self, name: str) -> Method | None:
        makers = (each.result_maker(tool) for tool in self._objects.get(name, ()) for each in _makers_of(tool))
        return next(filter(None, makers), None)

    def _note(self, thing: Any) -> None:
        kind = type(thing)
        if kind is FunctionType:
            if self._ownership.owns(thing) and not hasattr(thing, "__wrapped__"):
                self._functions[thing.__name__].append(thing)
                for nested in _nested_names(thing.__code__):
                    self._definers[nested].append(thing)
        elif kind is dict:
            self._note_entries(thing)
        elif issubclass(kind, type):
            if self._ownership.owns(thing):
                for called in filter(None, (thing.__name__, name_of(thing), _name_in_property(thing))):
                    self._classes[_folded(called)].append(thing)
        elif kind.__name__ == "ClientSession":
            self.listed.update(listed_by(thing))
        elif managers := [base.__name__ for base in kind.__mro__ if base.__name__ in self._agents_as_tools]:
            for managed, member in getattr(thing, self._agents_as_tools[managers[0]]).items():
                self._managed[managed] = ToolFunction(innermost(type(member).__call__), named_by_receiver=True)
        elif _could_be_tool(kind, self._ownership) and (name := name_of(thing)):
            if _is_tool_class(kind) or _attribute(thing, "description") is not None:
                self._objects[name].append(thing)
            if is_tool_named(thing, name) and not self._is_internal(thing, name):
                self.declared.add(name)

    def _is_internal(self, tool: Any, name: str) -> bool:
        return any(name in each.internal_tools for each in _makers_of(tool)) and not self._ownership.owns(type(tool))

    def _note_entries(self, mapping: dict[Any, Any]) -> None:
        is_namespace = "__name__" in mapping
        for key, value in list(mapping.items()):
            if type(key) is not str:
                continue
            if not is_namespace and (function := self._own_function(value)):
                self._entries[key].append(function)
            elif key.lower().strip("_").endswith("tools") and type(value) in (dict, list, tuple):
                members = value.items() if type(value) is dict else ((None, member) for member in value)
                for name, member in members:
                    if function := self._own_function(member):
                        self.declared.add(name if type(name) is str else function.__name__)

    def _own_function(self, value: Any) -> FunctionType | None:
        function = innermost(value)
        return function if function and self._ownership.owns(function) else None


def functions_of(tool: Any, ownership: Ownership) -> list[ToolFunction]:
    """The code that runs when this function or tool object is used."""
    if function := innermost(tool):
        return [ToolFunction(function)]
    if parts := [part for framework in _makers_of(tool) for part in framework.tool_parts(tool)]:
        return [found for part in parts for found in functions_of(part, ownership)]
    held = [innermost(_attribute(tool, field)) for field in _FUNCTION_FIELDS]
    if any(held):
        return [ToolFunction(function) for function in held if function]
    methods = [_below_wrapt(_attribute(tool, name)) for group in _METHODS for name in _first_present(tool, group)]
    named = name_of(tool) is not None
    functions = zip(methods, map(innermost, methods), strict=True)
    found = [ToolFunction(function, named and function is method) for method, function in functions if function]
    if own := [candidate for candidate in found if ownership.owns(candidate.function)]:
        return own
    # Some frameworks keep the user's function only in a closure.
    for thing in reachable([tool], ownership, through_globals=False, depth=8):
        function = innermost(thing) if type(thing) is FunctionType else None
        if function and ownership.owns(function) and function.__name__ == name_of(tool):
            return [ToolFunction(function)]
    if _attribute(tool, "__wrapped__") is not None and (wrapped := innermost(getattr(tool, "__wrapped__", None))):
        return [ToolFunction(wrapped)]
    # AutoGen's agent tools stream objects of its own, for which no plain value can stand in.
    return [] if _attribute(tool, "run_stream") else found


def innermost(value: Any) -> FunctionType | None:
    """The plain function below any decorators, partial application or binding."""
    for _ in range(20):
        kind = type(value)
        if issubclass(kind, MethodType | staticmethod | classmethod):
            value = value.__func__
        elif issubclass(kind, functools.partial):
            value = value.func
        elif kind is FunctionType and "__wrapped__" not in vars(value):
            return value  # type: ignore[no-any-return]
        elif kind is FunctionType or kind.__module__ == "functools":
            value = getattr(value, "__wrapped__", None)
        else:
            break
    return None


def is_tool_named(thing: Any, name: str) -> bool:
    is_described = _attribute(thing, "description") is not None or _name_from_framework(thing) is not None
    return _is_tool_class(type(thing)) and is_described and name_of(thing) == name


def has_no_caller(function: FunctionType, roots: Iterable[object], ownership: Ownership) -> bool:
    """Whether no code that the agent holds could call the function: none names it, holds it or looks names up."""
    names = {function.__name__, "getattr", "globals", "locals", "vars", "eval", "getmembers", "__dict__"}
    for thing in reachable(roots, ownership, through_globals=True):
        kind = type(thing)
        if kind is FunctionType and thing is not function and ownership.owns(thing):
            if names & names_in(thing.__code__) or innermost(thing) is function:
                return False
        elif kind is dict and "__name__" in thing:
            if any(value is function and key != function.__name__ for key, value in list(thing.items())):
                return False
        elif not issubclass(kind, type) and any(held is function for held in gc.get_referents(thing)):
            return False
    return True


def listed_by(session: Any) -> dict[str, Any]:
    """The output schema, or None, of each tool that an MCP client session has listed."""
    return _attribute(session, "_tool_output_schemas") or {}


def name_of(tool: Any) -> str | None:
    name = _name_from_framework(tool) or _attribute(tool, "name")
    return name if type(name) is str else None


def _name_in_property(kind: type) -> str | None:
    """What a `name` property returns, if that is one written-out text. There may be no instance yet to ask."""
    declared = vars(kind).get("name")
    getter = innermost(declared.fget) if isinstance(declared, property) else None
    if getter is None or getter.__code__.co_names:
        return None
    texts = [const for const in getter.__code__.co_consts if type(const) is str and const != getter.__doc__]
    return texts[0] if len(texts) == 1 else None


def _name_from_framework(tool: Any) -> str | None:
    return next(filter(None, (framework.tool_name(tool) for framework in _makers_of(tool))), None)


def _makers_of(tool: Any) -> list[Framework]:
    return frameworks_of(type(tool)) if _is_tool_class(type(tool)) else []


def _attribute(thing: Any, name: str) -> Any:
    """Avoids `__getattr__`, behind which a lazy proxy might open a connection."""
    value = inspect.getattr_static(thing, name, None)
    if isinstance(value, property) or inspect.ismemberdescriptor(value):
        try:
            return getattr(thing, name)
        except Exception:
            return None
    return value


def _below_wrapt(method: Any) -> Any:
    """Tracers, such as LlamaIndex's own, wrap a method in one of wrapt's proxies."""
    while type(method).__name__ in ("FunctionWrapper", "BoundFunctionWrapper"):
        method = method.__wrapped__
    return method


def _first_present(tool: Any, names: tuple[str, ...]) -> list[str]:
    return [name for name in names if innermost(_below_wrapt(_attribute(tool, name)))][:1]


def _own_methods(kind: type) -> list[FunctionType]:
    """Not inherited ones, which the other tools of its base would share."""
    groups = ([innermost(vars(kind).get(name)) for name in group] for group in _METHODS[:2])
    return [method for group in groups for method in [*filter(None, group)][:1]]


def _folded(name: str) -> str:
    """The same for `find_crate`, `FindCrate` and `FindCrateTool`."""
    return re.sub(r"[\W_]", "", name).lower().removesuffix("tool")


def _is_tool_class(kind: type) -> bool:
    return any(base.__name__.endswith(("Tool", "ToolBase", "Function")) for base in kind.__mro__)


def _could_be_tool(kind: type, ownership: Ownership) -> bool:
    return kind.__module__ != "builtins" and (_is_tool_class(kind) or ownership.owns(kind))


def _nested_names(code: CodeType) -> Iterator[str]:
    for const in code.co_consts:
        if isinstance(const, CodeType):
            if const.co_flags & inspect.CO_OPTIMIZED:
                yield const.co_name
            yield from _nested_names(const)


def uses_mcp(roots: Sequence[object]) -> bool:
    """Whether the agent's own code refers to an MCP client. Frameworks import one whether it is used or not."""
    return "mcp" in sys.modules and any(
        "mcp" in f"{kind.__module__}.{kind.__name__}".lower()
        for thing in reachable(roots, Ownership(roots), through_globals=True)
        for kind in _kinds(thing)
    )


def _kinds(thing: object) -> Iterator[Any]:
    members = list(thing.values()) if type(thing) is dict else ()
    for each in (thing, *members):
        yield each if issubclass(type(each), type | FunctionType) else type(each)


def has_control_name(name: str) -> bool:
    return bool(_package_that_makes(name)) or _is_answer(name) or name.startswith(_HANDOFFS)


def steers_without_function(name: str) -> bool:
    """For a candidate whose function is nowhere to be found: a form for the answer, or a framework's own."""
    return _is_answer(name) or _package_that_makes(name) in sys.modules


def only_steers(name: str, function: FunctionType) -> bool:
    module, maker = str(function.__globals__.get("__name__")), _package_that_makes(name)
    if maker and module.startswith(f"{maker}."):
        return True
    if "handoff" in module and any(module.partition(".")[0] in each.handoff_packages for each in all_frameworks()):
        return True
    return _only_builds_a_value(function)


def does_work(call: Step) -> bool:
    """A guess for a logged call, whose code is not at hand. Nothing runs on the strength of it."""
    name = call.name
    arguments = set(call.input) if isinstance(call.input, dict) else set()
    has_own_arguments = name.startswith(_HANDOFFS) and bool(arguments - {"agent_name"})
    return bool(name) and (has_own_arguments or not has_control_name(name))


def _package_that_makes(name: str) -> str | None:
    package = next((each.packages[0] for each in all_frameworks() if name in each.control_tools), None)
    # Anybody may call a tool `submit`.
    is_plain_word = name.isalpha() and name.islower()
    return None if is_plain_word and package not in sys.modules else package


def _is_answer(name: str) -> bool:
    return name in _ANSWERS or name.startswith("final_result_")


@functools.lru_cache(maxsize=256)
def _only_builds_a_value(function: FunctionType) -> bool:
    """Whether its source stores nothing outside itself and calls no code that could."""
    definition = definition_of(function)
    if not isinstance(definition, ast.FunctionDef | ast.AsyncFunctionDef):
        return False
    for node in (node for statement in definition.body for node in ast.walk(statement)):
        if isinstance(node, ast.stmt) and not isinstance(node, ast.Return | ast.Assign | ast.Expr | ast.If | ast.Pass):
            return False
        if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
            return False
        if isinstance(node, ast.Await) or (isinstance(node, ast.Call) and not _builds_a_result(node, function)):
            return False
    return True


def _builds_a_result(call: ast.Call, function: FunctionType) -> bool:
    called = function.__globals__.get(call.func.id) if isinstance(call.func, ast.Name) else None
    package = called.__module__.partition(".")[0] if isinstance(called, type) else None
    return any(package in framework.result_packages for framework in all_frameworks())
