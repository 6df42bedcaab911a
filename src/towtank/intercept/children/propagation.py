"""Gets the parent's hooks into each child process, and decides the calls that come back as it does its own.

A pool's task belongs to the trial that submitted it, so a pool can be shared. Any other process belongs to the trial
that last sent to it by a `multiprocessing` queue or pipe, or else to the one that started it.
"""

import functools
import itertools
import json
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any

from towtank.core.errors import CannotTest, TrialOver
from towtank.core.sentences import msg, sentence_of
from towtank.intercept import clock, guards, http_hooks, network
from towtank.intercept.children import SITE, child
from towtank.intercept.children.child import (
    ChildConfig,
    CodeLocation,
    Packed,
    SiteHandle,
    from_json,
    location_of,
    pack,
    real_path,
    to_json,
)
from towtank.intercept.context import active_contexts, context_of
from towtank.intercept.flow import Forward, run_flow
from towtank.intercept.network import guard
from towtank.intercept.stand_in_keys import StandInKeys, stand_in_keys
from towtank.intercept.tools import hooks, mcp_client
from towtank.intercept.tools.calls import call_tool
from towtank.patching import processes
from towtank.patching.patches import Function, Patches
from towtank.protocols.http import HttpRequest, HttpResponse
from towtank.runtime.recorder import TRIAL_ENDED, CallSite, at_call_site, call_site

if TYPE_CHECKING:
    from multiprocessing.connection import Connection, Listener

_VARIABLE = "TOWTANK_PARENT"
_is_watching = False
_for_fork: dict[int, ChildConfig] = {}
_locations: set[CodeLocation] = set()
"""The code of the tools, in a child."""
_files: set[str] = set()
_lock = threading.Lock()
_listener: "Listener | None" = None
_key = os.urandom(32)
_call_sites: dict[int, CallSite] = {}
_forwards: dict[int, Forward] = {}
"""Requests that a child is sending for real."""
_numbers = itertools.count()


def watch(patches: Patches) -> None:
    global _is_watching
    _is_watching = True
    patches.on_undo.add(_stop_watching)
    processes.add_variables(patches, _program_variables)
    processes.WorkerHooks(lambda: _Message(None, is_inherited=True), _task_wrapper, _Message).install(patches)


def join(config: ChildConfig, *, with_requests: bool = True) -> None:
    """From here on, this process's calls are decided by the parent that gave the config."""
    if config.parent_id == os.getpid():
        return
    child.work_for(config)
    _hook(config.tools)
    if config.day_shift:
        _patch_time_once()
    if config.is_offline:
        network.install(Patches())
        StandInKeys(os.environ.__setitem__).install(Patches())
    if not _is_watching:
        patches = Patches()
        watch(patches)
        mcp_client.watch(patches)
        if with_requests:
            http_hooks.install(patches)


@functools.cache
def _patch_time_once() -> None:
    """A fork may have the patches already. A second layer adds nothing, since towtank's code reads the real time."""
    clock.patch_time(Patches())


def join_as_program(config: Any) -> None:
    """For `site/sitecustomize.py`, which gives the parsed variable."""
    if child.config is None:
        # A program is kept offline by its environment, and an MCP server not at all.
        join(from_json(config), with_requests=False)


def _stop_watching() -> None:
    global _is_watching
    _is_watching = False


class _Message:
    """Unpickles as the bare value, and configures the process that unpickles it."""

    def __init__(self, value: Any, *, is_inherited: bool = False) -> None:
        self._arguments = config_for_child(is_inherited=is_inherited), value

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrive, self._arguments


def _arrive(config: ChildConfig, value: Any) -> Any:
    join(config)
    return value


class _Task:
    """A function that works for the trial that submitted it, in whichever worker it lands."""

    def __init__(self, function: Function, config: ChildConfig, at: CallSite | None = None) -> None:
        self._function, self._config, self._at = function, config, at

    def __reduce__(self) -> tuple[Any, ...]:
        return _Task, (self._function, self._config)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        is_in_child = self._config.parent_id != os.getpid()
        join(self._config)
        try:
            # A pool of threads has the same methods.
            with at_call_site(self._at or call_site.get()):
                return self._function(*args, **kwargs)
        except TrialOver as error:
            # A pool's worker would die of anything but an Exception, and its caller would wait for ever.
            raise CannotTest(sentence_of(error)) from None
        finally:
            if is_in_child:
                child.work_for(self._config._replace(handle=None))


def _task_wrapper() -> Callable[[Function], _Task]:
    return functools.partial(_Task, config=config_for_child(is_inherited=False), at=call_site.get())


def _is_started_by_towtank() -> bool:
    """Such as a `command` agent, whose tools are its own affair."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe()))
    outside_hooks = (name for name in modules if not name.startswith(("towtank.intercept.", "towtank.patching.")))
    return next(outside_hooks, "").startswith("towtank.")


def _program_variables(inherited: Mapping[Any, Any]) -> dict[str, str]:
    """What makes any Python that a trial's program starts take the trial's day, and ask about its tools."""
    if call_site.get() is None and child.config is None:
        return {}
    config = config_for_child(is_inherited=True)
    if _is_started_by_towtank():
        return {}
    keys = stand_in_keys(dict(os.environ) | dict(inherited)) if config.is_offline else {}
    if not (config.tools or config.day_shift):
        return keys
    path = os.pathsep.join(filter(None, [SITE, inherited.get("PYTHONPATH")]))
    return keys | {"PYTHONPATH": path, _VARIABLE: json.dumps(to_json(config))}


def _before_fork() -> None:
    # A worker of towtank's own runs whole trials, and decides their calls itself.
    if _is_watching and not _is_started_by_towtank():
        # Python ignores an error here. The child is then left with no address, and refuses every tool that it has.
        _for_fork[threading.get_ident()] = ChildConfig(os.getpid(), "", b"", hooks.hooked_tools(), None)
        _for_fork[threading.get_ident()] = config_for_child(is_inherited=True)


def _after_fork_in_child() -> None:
    global _listener, _lock
    if _listener:
        # If the child kept the socket open, it would wait there for a parent that has gone.
        _listener.close()
    _listener, _lock = None, threading.Lock()
    if config := _for_fork.pop(threading.get_ident(), None):
        join(config)


def _hook(locations: Iterable[CodeLocation]) -> None:
    """Hooks the functions with this code: those that exist, and those of modules that are imported later."""
    if _locations.issuperset(locations):
        return
    if not _locations:
        processes.rewrite_imported_code(Patches(), _if_file_of_tools)
    _locations.update(locations)
    _files.update(file for file, _, _ in locations)
    processes.rewrite_live_functions(Patches(), _if_file_of_tools)


def _if_file_of_tools(code: CodeType, function: FunctionType | None = None) -> CodeType:
    return with_hooks(code, function) if real_path(code.co_filename) in _files else code


def with_hooks(code: CodeType, function: FunctionType | None = None) -> CodeType:
    """The code, with a trampoline for itself or for the functions that it defines, where those are tools."""
    if hook := hooks.hook_in(code):
        hook.code = _with_inner_hooks(hook.code)
        return code
    code = _with_inner_hooks(code)
    return hooks.hooked_code(code, function) if location_of(code) in _locations else code


def _with_inner_hooks(code: CodeType) -> CodeType:
    consts = tuple(with_hooks(const) if isinstance(const, CodeType) else const for const in code.co_consts)
    is_changed = any(new is not old for new, old in zip(consts, code.co_consts, strict=True))
    return code.replace(co_consts=consts) if is_changed else code


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=lambda: _for_fork.pop(threading.get_ident(), None),
        after_in_child=_after_fork_in_child,
    )


def config_for_child(*, is_inherited: bool) -> ChildConfig:
    """For a child that is to work where the calling code is. A child passes its own config on."""
    if child.config:
        given = child.current()
        if is_inherited and given.handle:
            return given._replace(handle=given.handle._replace(is_inherited=True))
        return given
    handle, tools = _handle(is_inherited=is_inherited), hooks.hooked_tools()
    return ChildConfig(os.getpid(), _address(), _key, tools, handle, guard.is_in_force(), clock.day_shift())


def _handle(*, is_inherited: bool) -> SiteHandle | None:
    at = call_site.get()
    if at is None:
        return None
    number = next(_numbers)
    _call_sites[number] = at
    at.recorder.when_over(lambda: _call_sites.pop(number))
    return SiteHandle(number, is_inherited)


def _address() -> str:
    """One listener serves until the process ends, because a pool can outlive a run."""
    from multiprocessing.connection import Listener

    global _listener
    with _lock:
        if _listener is None:
            try:
                _listener = Listener(backlog=128, authkey=_key)
            except OSError as error:
                reason = msg(
                    "cannot_listen_for_children",
                    "towtank cannot listen for the tool calls of a child process: {error}\nCheck TMPDIR.",
                    error=error,
                )
                if at := call_site.get():
                    at.recorder.stop("error", "interception", reason)
                raise CannotTest(reason) from None
            threading.Thread(target=_accept, args=(_listener,), name="towtank children", daemon=True).start()
        return str(_listener.address)


def _accept(listener: "Listener") -> None:
    from multiprocessing import AuthenticationError

    while True:
        with suppress(EOFError, ConnectionError, AuthenticationError):
            threading.Thread(target=_serve, args=(listener.accept(),), name="towtank-child", daemon=True).start()


def _serve(connection: "Connection") -> None:
    # A child that has died needs no answer.
    with connection, suppress(EOFError, OSError):
        kind, handle, *arguments = connection.recv()
        handle = handle and SiteHandle(*handle)
        if kind == "unhooked":
            call_site.set(_call_sites.get(handle.number) if handle else None)
            connection.send(_admit_unhooked(*arguments))
        else:
            _ChildCall(connection, handle).answer(kind, arguments)


def _admit_unhooked(file: str, cause: str) -> bool:
    """Whether a Python that cannot import towtank may load this file of tools."""
    hooked = hooks.hooked_tools()
    names = {name for location, tools in hooked.items() if location[0] == file for tool in tools for name in tool.names}
    if guarded := sorted(names & guards.tools):
        reason = msg(
            "child_cannot_import_towtank",
            '"{tool}" must not run for real, but a child process loads it with a Python that cannot import towtank '
            "({cause}), so that process was stopped\nInstall towtank there.",
            tool=guarded[0],
            cause=cause,
        )
        child.stop_trial(reason)
        return False
    for context in active_contexts():
        context.tools.unseen |= names
    return True


def _call_site_of(handle: SiteHandle | None, names: list[str]) -> CallSite | None:
    """None if the call cannot be told to be one trial's."""
    if handle is None:
        return None
    at = _call_sites.get(handle.number)
    if at is None and not (handle.is_inherited and active_contexts()):
        raise TrialOver(TRIAL_ENDED)
    if at and handle.is_inherited and "model" in at.recorder.observed:
        asking = [context for context in active_contexts() if any(map(context.tools.is_requested, names))]
        if asking and context_of(at.recorder) not in asking:
            return None  # The process is shared, and works for another trial than the one that started it.
    return at


def _report_to_parent(number: int, ending: HttpResponse | BaseException) -> None:
    child.ask(_note_ending, number, pack(ending), needs_trial=False)


def _note_ending(number: int, ending: Packed) -> None:
    _forwards.pop(number).report(ending.unpack())


class _ChildCall:
    """One call. A result or exception of the real tool that no fault has changed is not sent back."""

    def __init__(self, connection: "Connection", handle: SiteHandle | None) -> None:
        self._connection, self._handle = connection, handle
        self._own: Any = object()

    def answer(self, kind: str, arguments: list[Any]) -> None:
        handlers: dict[str, Function] = {"call": self._call_tool, "request": self._intercept, "ask": self._ask}
        try:
            order, outcome = "return", handlers[kind](*arguments)
        except BaseException as error:
            order, outcome = "raise", error
        self._connection.send((order, None if outcome is self._own else pack(outcome)))

    def _call_tool(self, layer: object, names: list[str]) -> Any:
        if self._handle and self._handle.is_inherited and mcp_client.is_forwarding(names):
            # The child is the MCP server, and its client has recorded the call.
            return self._run_real()
        at = _call_site_of(self._handle, names)
        call_site.set(at)
        # A tool that calls itself in a child comes through the same layer again.
        entered = (own for own in getattr(at, "layers", ()) if isinstance(own, hooks.ToolHook))
        layer = next((own for own in entered if own.place == layer), layer)
        return run_flow(call_tool(layer, names, self._read_input), self._run_real)

    def _intercept(self, request: HttpRequest, timeout: float | None) -> Any:
        call_site.set(_call_site_of(self._handle, []))
        # Imported at the first request, as by the HTTP hooks.
        from towtank.intercept.http import gateway

        outcome = run_flow(gateway.intercept(request, timeout), self._run_real)
        if not isinstance(outcome, Forward):
            return outcome
        number = next(_numbers)
        _forwards[number] = outcome
        report = functools.partial(_report_to_parent, number)
        return Forward(outcome.request, [report], [report])

    def _ask(self, function: Function, arguments: tuple[Any, ...], needs_trial: bool) -> Any:
        known = _call_sites.get(self._handle.number) if self._handle else None
        call_site.set(_call_site_of(self._handle, []) if needs_trial else known)
        return function(*arguments)

    def _read_input(self, asked: Any) -> Any:
        self._connection.send(("read_input", asked))
        return self._connection.recv()

    def _run_real(self, *arguments: Any) -> Any:
        self._connection.send(("run", (_handle(is_inherited=False), arguments)))
        try:
            how, packed = self._connection.recv()
        except (EOFError, OSError):
            raise ChildProcessError("the process ended during the call") from None
        self._own = packed.unpack()
        if how == "raise":
            raise self._own
        return self._own
