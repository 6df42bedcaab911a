"""A child process's side of a tool call or request: what it is sent, and how it does what its parent decides."""

import functools
import os
import zlib
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import msgspec

from towtank.core.errors import TrialOver
from towtank.core.sentences import Sentence, msg
from towtank.core.values import plain
from towtank.intercept.context import possible_contexts
from towtank.intercept.flow import CallFlow, Forward, Outcome, RunReal, run_flow
from towtank.protocols.http import HttpRequest, HttpResponse
from towtank.runtime.recorder import call_site

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

CodeLocation = tuple[str, str, int]
"""The file, qualified name and first line of a function's code, which are the same in every process."""
real_path = functools.cache(os.path.realpath)
T = TypeVar("T")
_RUN_ENDED = msg("parent_run_ended", "the run that started this process has ended")


class Closure(NamedTuple):
    """What tells the functions that one factory or decorator made from each other."""

    functions: tuple[str, ...]
    texts: tuple[int, ...]
    """Checksums, since a text may be long or secret."""


class HookedTool(NamedTuple):
    """A tool that the parent has hooked."""

    names: tuple[str, ...]
    named_by_receiver: bool
    closure: Closure | None
    """None where every function with this code is the tool."""


class SiteHandle(NamedTuple):
    """Stands for a `CallSite` in the parent, which cannot be sent."""

    number: int
    is_inherited: bool
    """It came with the start of the process and not with a task, so the process may serve other trials too."""


class ChildConfig(NamedTuple):
    """All that a child needs to know: where its parent listens, what to hook, and whom it works for."""

    parent_id: int
    address: str
    key: bytes
    tools: dict[CodeLocation, list[HookedTool]]
    handle: SiteHandle | None
    is_offline: bool = False
    """A script or replay is under way, so the child must ask before it reaches another host."""
    day_shift: float = 0.0
    """As `TrialContext.day_shift`."""


class Packed(NamedTuple):
    """A result or exception, with a substitute for when pickle cannot carry it."""

    pickled: bytes
    substitute: Any
    exception_name: str | None

    def unpack(self) -> Any:
        import pickle

        try:
            return pickle.loads(self.pickled)
        except Exception:
            if self.exception_name is None:
                return self.substitute
            return type(self.exception_name, (Exception,), {})(self.substitute)


def pack(value: Any) -> Packed:
    import pickle

    try:
        pickled = pickle.dumps(value)
    except Exception:
        pickled = b""
    if isinstance(value, BaseException):
        return Packed(pickled, str(value), type(value).__name__)
    return Packed(pickled, None if isinstance(value, HttpResponse | Forward) else plain(value), None)


def to_json(config: ChildConfig) -> dict[str, Any]:
    return config._asdict() | {"key": config.key.hex(), "tools": list(config.tools.items())}


def from_json(fields: dict[str, Any]) -> ChildConfig:
    tools = dict(msgspec.convert(fields["tools"], list[tuple[CodeLocation, list[HookedTool]]]))
    handle = fields["handle"] and SiteHandle(*fields["handle"])
    key = bytes.fromhex(fields["key"])
    return ChildConfig(fields["parent_id"], fields["address"], key, tools, handle, day_shift=fields["day_shift"])


def location_of(code: CodeType) -> CodeLocation:
    return real_path(code.co_filename), code.co_qualname, code.co_firstlineno


def closure_of(function: Any) -> Closure:
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    values = []
    for name in sorted(cells):
        with suppress(ValueError):  # Not assigned yet.
            values.append(cells[name].cell_contents)
    functions = tuple(value.__qualname__ for value in values if type(value) is FunctionType)
    texts = tuple(zlib.crc32(value.encode("utf-8", "replace")) for value in values if type(value) is str)
    return Closure(functions, texts)


config: ChildConfig | None = None
"""The latest one. None in a process that runs its own trials."""
_handle: ContextVar[SiteHandle | None] = ContextVar("towtank_handle")


def work_for(given: ChildConfig) -> None:
    """Threads that have had no config of their own go by the latest."""
    global config
    config = given
    _handle.set(given.handle)


def leave() -> None:
    global config
    config = None


def current() -> ChildConfig:
    assert config
    return config._replace(handle=_handle.get(config.handle))


def tool_at(location: CodeLocation, closure: Closure) -> HookedTool | None:
    """The tool that this function is, if it is one."""
    tools = current().tools.get(location, [])
    # Texts may have changed since the parent saw them, so they only decide between tools.
    alike = [tool for tool in tools if tool.closure is None or tool.closure.functions == closure.functions]
    found = [tool for tool in alike if tool.closure == closure] or alike
    if len({tool.names for tool in found}) > 1:
        reason = msg(
            "child_tool_ambiguous",
            "a child process called one of {tools}, and towtank cannot tell which, so the call was refused\n"
            "Give each of these tools a function of its own.",
            tools=", ".join(sorted({f'"{name}"' for tool in found for name in tool.names})),
        )
        ask(stop_trial, reason)
        raise TrialOver(reason)
    return found[0] if found else None


def call_tool(layer: object, names: list[str], read_input: Callable[[Any], Any]) -> CallFlow[Any]:
    """As `tools.calls.call_tool`, which the parent runs meanwhile. `layer` must be a plain value."""
    return _follow("call", (layer, names), read_input)


def intercept(request: HttpRequest, timeout: float | None) -> CallFlow[Outcome]:
    """As `gateway.intercept`, which the parent runs meanwhile."""
    return _follow("request", (request, timeout))


def ask(function: Callable[..., T], *arguments: Any, needs_trial: bool = True) -> T:
    """Runs one of towtank's functions in the parent, at this code's call site.

    With `needs_trial`, it raises `TrialOver` if the trial has ended.
    """
    result: T = run_flow(_follow("ask", (function, arguments, needs_trial)))
    return result


def stop_trial(reason: Sentence) -> None:
    for context in possible_contexts():
        context.recorder.stop("error", "interception", reason)


def _follow(kind: str, arguments: tuple[Any, ...], read_input: Callable[[Any], Any] = lambda _: None) -> CallFlow[Any]:
    own: Any = None
    with _connect() as parent:
        parent.send((kind, current().handle, *arguments))
        while True:
            order, value = _receive(parent)
            if order == "read_input":
                parent.send(read_input(value))
            elif order == "run":
                try:
                    own = yield from _run_real(*value)
                except BaseException as error:
                    own = error
                    parent.send(("raise", pack(own)))
                else:
                    parent.send(("return", pack(own)))
            else:
                outcome = own if value is None else value.unpack()
                if order == "raise":
                    raise outcome
                return outcome


def _run_real(inside: SiteHandle | None, arguments: tuple[Any, ...]) -> CallFlow[Any]:
    token = _handle.set(inside)
    try:
        return (yield RunReal(call_site.get(), arguments))
    finally:
        # A generator tool may be finished in another context.
        with suppress(ValueError):
            _handle.reset(token)


def _connect() -> "Connection":
    from multiprocessing.connection import Client

    given = current()
    try:
        return Client(given.address, authkey=given.key)
    except (OSError, EOFError):
        raise TrialOver(_RUN_ENDED) from None


def _receive(parent: "Connection") -> Any:
    try:
        return parent.recv()
    except (OSError, EOFError):
        raise TrialOver(_RUN_ENDED) from None
