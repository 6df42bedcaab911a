"""The hook that receives the calls of a tool's own function, and reads the tool's arguments from them."""

from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import contextmanager
from types import CodeType, FunctionType
from typing import Any

from towtank.core.lazy_pattern import lazy_pattern
from towtank.core.values import parse_json, plain
from towtank.intercept.children import child
from towtank.intercept.children.child import CodeLocation, HookedTool, closure_of, location_of
from towtank.intercept.flow import CallFlow, RunReal, run_flow, run_flow_async
from towtank.intercept.tools.calls import call_tool, further_in
from towtank.intercept.tools.dispatchers import dispatched_arguments, dispatched_name
from towtank.intercept.tools.finder import ToolFunction, name_of
from towtank.intercept.tools.mcp_client import enters_server_side
from towtank.intercept.tools.tracker import Toolbox
from towtank.patching.function_code import code_lock, original_function, replace_code, replaced_functions, trampoline
from towtank.runtime.recorder import at_call_site, call_site

_JSON_TYPES = (str, int, float, list, tuple, dict, type(None))
_WRAPPED = {"params", "messages", "files"}
_PLUMBING = lazy_pattern(r"Context|Token|Runtime|Manager|Client|Session|Connection|Store|Agent$|Team$")
_END = object()
_MANY_ROWS = 100


def bound_arguments(code: CodeType, args: list[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    bound = dict(zip(code.co_varnames[: code.co_argcount], args, strict=False))
    if more := args[code.co_argcount :]:
        bound[code.co_varnames[code.co_argcount + code.co_kwonlyargcount]] = more
    if code.co_argcount and code.co_varnames[0] in ("self", "cls"):
        del bound[code.co_varnames[0]]
    return bound | kwargs


def tool_input(bound: dict[str, Any], defaults: dict[str, Any], asked: Any) -> Any:
    """The values that the tool really got, without what a framework adds. `asked` is what the model sent, if known."""
    first = next(iter(bound.values()), None)
    if type(first) is dict and first.keys() >= {"toolUseId", "name", "input"}:
        # Strands gives a tool that is written as a spec the whole call, and the run's state after it.
        return plain(first["input"])
    requested = asked if isinstance(asked, dict) else {}
    kept = {}
    for name, value in bound.items():
        is_default = name in defaults and value is defaults[name] and (asked is not None or value is None)
        is_plumbing = not isinstance(value, _JSON_TYPES) and (callable(value) or _PLUMBING.search(type(value).__name__))
        if name in requested or not (is_default or is_plumbing or _is_database(value, bound, asked)):
            kept[name] = plain(value)
    if isinstance(asked, dict) and not kept.keys() & asked.keys():
        # The function takes all arguments as one mapping, model or JSON text, or has its own name for the only one.
        for value in kept.values():
            whole = parse_json(value)
            if isinstance(whole, dict) and (whole.keys() & asked.keys() or (not whole and len(kept) == 1)):
                return whole
        if len(asked) == len(kept) == 1:
            return dict.fromkeys(asked, *kept.values())
    return kept if asked else unwrapped(kept)


def _arguments_held_by(instance: Any, names: list[str], bound: dict[str, Any], asked: Any) -> dict[str, Any]:
    """A class may be the tool's schema too. Its method then takes nothing, or only such things as a connection."""
    if not bound and hasattr(type(instance), "model_fields"):
        return {name: value for name, value in instance if name in instance.model_fields_set}
    # An object that carries the tool's name is the tool itself, and its fields are settings.
    if not isinstance(asked, dict) or not bound.keys().isdisjoint(asked) or name_of(instance) in names:
        return {}
    fields = getattr(instance, "__dict__", {})
    return {name: fields[name] for name in asked} if asked.keys() <= fields.keys() else {}


def _is_database(value: Any, bound: dict[str, Any], asked: Any) -> bool:
    """Whether an argument that the model did not name is the harness's own tables, and not the model's arguments."""
    if not isinstance(value, dict):
        return False
    tables = [table for table in list(value.values()) if isinstance(table, dict | list)]
    if isinstance(asked, dict) and (not asked or asked.keys() <= bound.keys()):
        return bool(tables)
    return sum(map(len, tables)) > _MANY_ROWS and not (isinstance(asked, dict) and _holds(value, asked))


def _holds(value: dict[Any, Any], asked: dict[str, Any]) -> bool:
    return bool(value.keys() & asked.keys()) or value in asked.values()


def unwrapped(args: Any) -> Any:
    """Qwen-Agent gives a tool its arguments as one JSON text, `params`, beside the conversation and its files."""
    if isinstance(args, dict) and isinstance(args.get("params"), str) and args.keys() <= _WRAPPED:
        whole = parse_json(args["params"])
        if isinstance(whole, dict):
            return whole
    return args


class ToolHook:
    """The receiver of the calls of one piece of code, which may serve as several tools."""

    def __init__(self, code: CodeType, defaults: dict[str, Any]) -> None:
        self.code = code
        # Kept apart, since cloudpickle drops the file's name from code that it sends.
        self.place = location_of(code)
        self.defaults = defaults
        self.names: list[str] = []
        self.named_by_receiver = False
        self.form = "function"

    def call(self, probe: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        return run_flow(*self._prepare(probe, args, kwargs))

    async def call_async(self, probe: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        return await run_flow_async(*self._prepare(probe, args, kwargs))

    def call_generator(self, probe: Any, args: list[Any], kwargs: dict[str, Any]) -> Iterator[Any]:
        return _run_generator(*self._prepare(probe, args, kwargs))

    def call_async_generator(self, probe: Any, args: list[Any], kwargs: dict[str, Any]) -> AsyncIterator[Any]:
        return _run_generator_async(*self._prepare(probe, args, kwargs))

    def _prepare(self, probe: Any, args: list[Any], kwargs: dict[str, Any]) -> tuple[CallFlow[Any], Callable[[], Any]]:
        return self._flow(probe, args, kwargs), lambda: original_function(self.code, probe)(*args, **kwargs)

    def _flow(self, probe: Any, args: list[Any], kwargs: dict[str, Any]) -> CallFlow[Any]:
        names, named_by_receiver = self.names, self.named_by_receiver
        if child.config:
            tool = child.tool_at(self.place, closure_of(probe))
            if tool:
                names, named_by_receiver = list(tool.names), tool.named_by_receiver
        if named_by_receiver and args:
            names = [name for name in names if name == name_of(args[0])]
        bound = bound_arguments(self.code, args, kwargs)
        if self.form == "dispatcher" and (wanted := dispatched_name(self.code, bound)):
            names = [name for name in names if name == wanted]
        if not names:
            return (yield RunReal(call_site.get()))
        if enters_server_side(self, names):
            at = call_site.get()
            return (yield RunReal(at and further_in(at, self)))

        def read_input(asked: Any) -> Any:
            given = bound
            if self.form == "dispatcher":
                given = dispatched_arguments(self.code, bound, asked)
            elif self.form == "class" and args:
                given = _arguments_held_by(args[0], names, bound, asked) | bound
            return tool_input(given, self.defaults, asked)

        if child.config:
            return (yield from child.call_tool(self.place, names, read_input))
        return (yield from call_tool(self, names, read_input))


def make_toolbox(roots: Sequence[object]) -> Toolbox:
    return Toolbox(roots, _install)


def _install(name: str, found: ToolFunction) -> None:
    function = found.function
    with code_lock:
        if found.nested:
            replace_code(function, _with_nested_hook(function.__code__, name))
            return
        hook = hook_in(function.__code__)
        if hook is None:
            hook = ToolHook(function.__code__, _defaults(function))
            hook.form = found.form
            replace_code(function, trampoline(function.__code__, hook))
        hook.named_by_receiver |= found.named_by_receiver
        if name not in hook.names:
            hook.names.append(name)


def hooked_code(code: CodeType, function: FunctionType | None) -> CodeType:
    """For a child process, whose hooks get their names from its parent."""
    return trampoline(code, ToolHook(code, _defaults(function) if function else {}))


def hooked_tools() -> dict[CodeLocation, list[HookedTool]]:
    tools: dict[CodeLocation, set[HookedTool]] = {}
    for function in replaced_functions():
        own = hook_in(function.__code__)
        for hook in _hooks_within(function.__code__):
            tool = HookedTool(tuple(hook.names), hook.named_by_receiver, closure_of(function) if hook is own else None)
            tools.setdefault(hook.place, set()).add(tool)
    return {place: list(found) for place, found in tools.items()}


def hooked_code_of(name: str) -> list[CodeType]:
    """The original code of each function that is hooked as this tool."""
    return list(dict.fromkeys(hook.code for _, hook in hooks_of(name)))


def hooks_of(name: str) -> Iterator[tuple[FunctionType, ToolHook]]:
    """Each hook of this tool, with the function that is the tool or that defines it inside."""
    for function in replaced_functions():
        for hook in _hooks_within(function.__code__):
            if name in hook.names:
                yield function, hook


def _hooks_within(code: CodeType) -> Iterator[ToolHook]:
    for const in code.co_consts:
        if isinstance(const, ToolHook):
            yield const
            yield from _hooks_within(const.code)
        elif isinstance(const, CodeType):
            yield from _hooks_within(const)


def hook_in(code: CodeType) -> ToolHook | None:
    return next((const for const in code.co_consts if isinstance(const, ToolHook)), None)


def _with_nested_hook(code: CodeType, name: str) -> CodeType:
    """For a tool that is defined inside another function, and so is made anew on each of its calls."""

    def hooked(const: Any) -> Any:
        if not isinstance(const, CodeType) or hook_in(const):
            return const
        if const.co_name != name:
            return _with_nested_hook(const, name)
        hook = ToolHook(const, {})
        hook.names.append(name)
        return trampoline(const, hook)

    return code.replace(co_consts=tuple(map(hooked, code.co_consts)))


def _defaults(function: FunctionType) -> dict[str, Any]:
    positional = function.__code__.co_varnames[: function.__code__.co_argcount]
    defaults = dict(zip(reversed(positional), reversed(function.__defaults__ or ()), strict=False))
    return defaults | (function.__kwdefaults__ or {})


def _run_generator(flow: CallFlow[Any], real: Callable[[], Iterator[Any]]) -> Iterator[Any]:
    """Runs the flow of a tool that yields. Items pass on as they come, and their list is the step's output."""
    items: list[Any] = []
    need = run_flow(_until_real(flow, None))
    if isinstance(need, RunReal):
        with _reporting_failure(flow, items):
            source = real()
            while True:
                with at_call_site(need.inside):
                    item = next(source, _END)
                if item is _END:
                    break
                items.append(item)
                yield item
        need = run_flow(_until_real(flow, items))
    if need is not items:
        yield from _as_items(need)


async def _run_generator_async(flow: CallFlow[Any], real: Callable[[], AsyncIterator[Any]]) -> AsyncIterator[Any]:
    items: list[Any] = []
    need = await run_flow_async(_until_real(flow, None))
    if isinstance(need, RunReal):
        with _reporting_failure(flow, items):
            source = real()
            while True:
                with at_call_site(need.inside):
                    item = await anext(source, _END)
                if item is _END:
                    break
                items.append(item)
                yield item
        need = await run_flow_async(_until_real(flow, items))
    if need is not items:
        for item in _as_items(need):
            yield item


def _as_items(result: Any) -> list[Any]:
    """A stubbed or replayed list stands for the items, as it does in the step."""
    return result if isinstance(result, list) else [result]


def _until_real(flow: CallFlow[Any], value: Any) -> CallFlow[Any]:
    """Follows the flow up to its `RunReal` or its result, and returns that."""
    try:
        need = flow.send(value)
        while not isinstance(need, RunReal):
            need = flow.send((yield need))
    except StopIteration as done:
        return done.value
    return need


@contextmanager
def _reporting_failure(flow: CallFlow[Any], items: list[Any]) -> Iterator[None]:
    try:
        yield
    except GeneratorExit:
        # The caller had read enough, which is no failure of the tool.
        next(_until_real(flow, items), None)
        raise
    except BaseException as error:
        flow.throw(error)
        raise
