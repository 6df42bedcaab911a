"""Noticing that a hooked function is only a namesake of the one that the agent runs for a tool.

A call that the model asked for may never reach the hook for a sound reason too: the harness can deny it. So the hook's
silence alone proves nothing. This looks at what the agent changes while such a call is waiting.
"""

import functools
import itertools
import os
import re
import sys
import traceback
from collections.abc import Iterable
from contextlib import suppress
from types import CodeType, FrameType, ModuleType
from typing import Any

from towtank.core.sentences import Text, lines, msg
from towtank.core.trace import Step
from towtank.core.values import parse_json
from towtank.intercept import guards
from towtank.intercept.children import child
from towtank.intercept.context import TrialContext, context_of
from towtank.intercept.network.guard import is_housekeeping, package_of
from towtank.intercept.tools.hook_reach import CALL_DEPTH, has_table_for, holds_hook, may_come_to_hook
from towtank.intercept.tools.silent_acts import DATABASE_WRITE, NAMESAKE, SEND, USER_CALL, calls_in_doubt
from towtank.intercept.tools.tracker import Act, RequestedCall, advice_to_hook, is_beside
from towtank.runtime import audit_events
from towtank.runtime.imports import is_user_file, place_of
from towtank.runtime.recorder import CallSite, call_site, own_work

# Python's audit events, which are raised before the act.
_PROGRAMS = {"subprocess.Popen", "os.system"}
_CONNECTIONS = {"socket.connect", "sqlite3.connect", "towtank.child_task", SEND}
_SILENT = {NAMESAKE, DATABASE_WRITE, SEND}
_EVENTS = frozenset({"open", "os.remove", "os.rename", USER_CALL, *_PROGRAMS, *_CONNECTIONS, *_SILENT})
_LEAVING = _PROGRAMS | _CONNECTIONS - {"sqlite3.connect"}
_CLIENTS = {"aiohttp", "anyio", "httpcore", "httpcore2", "httpx", "httpx2", "requests", "towtank", "urllib3"}
_JSON_TYPES = (str, int, float, bool, list, dict, type(None))


@functools.cache
def watch() -> None:
    """An audit hook slows the process for good, so this is called only once a model asks for a tool."""
    audit_events.listen(_EVENTS, _audit)


def require_callers(context: TrialContext, model_step: Step, names: Iterable[str]) -> None:
    """Ends the trial before the agent hears of a call that none of its code could bring to the hook."""
    tools = context.tools
    for name in names:
        if name in guards.tools and name in tools.offered and name not in tools.trusted and tools.is_unused(name):
            reason = msg(
                "hook_has_no_caller",
                '"{tool}" must not run for real, but nothing in the agent calls the function that towtank took for it, '
                "so the trial was stopped",
                tool=name,
            )
            raise context.recorder.stop("error", "stub", lines(reason, advice_to_hook(name)), model_step.id)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if child.config:
        return
    at = call_site.get()
    if at is None or own_work.get() or (event == "open" and not _opens_to_write(*arguments)):
        return
    context = context_of(at.recorder)
    if event == USER_CALL:
        _judge_call(context, at, arguments[0])
        return
    waiting = [each for each in context.tools.requested if _could_be_running(each, at)]
    answered = [each for each in context.tools.dispatched if is_beside(each, at) and each.call["name"] in guards.tools]
    innermost_frame = sys._getframe()
    if event in _SILENT:
        suspects = _suspects(context, event, arguments)
        waiting, answered = ([each for each in calls if each.call["name"] in suspects] for calls in (waiting, answered))
        innermost_frame = arguments[0] if arguments else innermost_frame
    frames = [frame for frame, _ in traceback.walk_stack(innermost_frame)] if waiting or answered else []
    inner = itertools.takewhile(lambda frame: not _is_users(frame), frames)
    if not any(map(is_housekeeping, inner)):
        for requested in (*answered, *waiting):
            if context.tools.is_dispatched(requested.call["name"]) and (holder := holder_of(requested, frames)):
                _stop_bypass(context, requested, place_of(holder))
        for requested in waiting:
            _judge(context, requested, event, arguments, frames)


def _judge_call(context: TrialContext, at: CallSite, called: FrameType) -> None:
    """Stops or notes a function that would change memory on a waiting call's arguments.

    A sound harness does that too, to keep a history or a count, and then goes on to the hook.
    """
    frames = [frame for frame, _ in traceback.walk_stack(called)]
    for requested in context.tools.requested:
        name = requested.call["name"]
        runner = next((frame for frame in frames if _was_given(frame, requested.call["args"])), None)
        if not (runner and name in calls_in_doubt(context) and is_beside(requested, at)):
            continue
        if _unhooked_tool_waits(context) or any(holds_hook(frame, name, CALL_DEPTH) for frame in frames):
            continue
        # Imported only now, since few runs come this far.
        from towtank.intercept.tools.source import changes_memory

        act, own_frames = Act(place_of(runner), leaves_process=False), list(filter(_is_users, frames))
        if act in requested.acts or not changes_memory(called.f_code) or has_table_for(own_frames, name):
            continue
        # In a thread or task of its own, the stack does not show the code that goes on afterwards.
        if runner is own_frames[-1] or may_come_to_hook(own_frames, name):
            requested.acts.append(act)
        else:
            _stop_bypass(context, requested, _function_at(runner))


def _was_given(frame: FrameType, asked: Any) -> bool:
    """Whether a function of the user's got these arguments: by name, in one mapping, or under names of its own."""
    if not (asked and isinstance(asked, dict) and _is_users(frame)):
        return False
    parameters = _parameters(frame.f_code)
    given = [frame.f_locals.get(name) for name in parameters]
    # Comparing any other object could run the user's code.
    if not all(type(value) in _JSON_TYPES for value in given):
        return False
    has_values = all(value in given for value in asked.values())
    return given == [asked] or (has_values and (len(given) == len(asked) or parameters >= asked.keys()))


def _parameters(code: CodeType) -> set[str]:
    return set(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]) - {"self", "cls"}


def _unhooked_tool_waits(context: TrialContext) -> bool:
    """An act may then be that tool's, which has no hook to show that it is running."""
    names = (each.call["name"] for each in context.tools.requested)
    return any(name in context.tools.offered and not context.tools.is_hooked(name) for name in names)


def _function_at(frame: FrameType) -> Text:
    return msg("function_at", "{name} at {place}", name=frame.f_code.co_qualname, place=place_of(frame))


def _suspects(context: TrialContext, event: str, arguments: tuple[Any, ...]) -> set[str]:
    """The tools whose work a silent act could be."""
    names = calls_in_doubt(context)
    if event == NAMESAKE:
        return (names - context.policy.schema_tools) & {arguments[0].f_code.co_name.strip("_")}
    if names and event == SEND and is_asking_model(context):
        return set()
    return names


def is_asking_model(context: TrialContext) -> bool:
    """What is sent meanwhile may be that request."""
    return any(step.kind == "model" and step.end is None for step in context.recorder.steps)


def _opens_to_write(path: object, mode: object, flags: int) -> bool:
    return not isinstance(path, int) and path != os.devnull and bool(flags & (os.O_WRONLY | os.O_RDWR))


def _could_be_running(requested: RequestedCall, at: CallSite) -> bool:
    context, name = context_of(at.recorder), requested.call["name"]
    return name in context.policy.schema_tools or (is_beside(requested, at) and context.tools.is_guessed(name))


def _judge(
    context: TrialContext, requested: RequestedCall, event: str, arguments: Any, frames: list[FrameType]
) -> None:
    """Refuses the act, or notes it, if it may be the work of the requested tool."""
    name = requested.call["name"]
    if name in context.policy.schema_tools:
        reason = msg(
            "schema_tool_acts",
            '"{tool}" has no function to stub, and the agent was stopped as it acted on the call ({event})',
            tool=name,
            event=event,
        )
        raise context.recorder.stop("error", "stub", lines(reason, advice_to_hook(name)), requested.model_step.id)
    runner = next((frame for frame in frames if _runs(frame, requested, event)), None)
    if runner and not any(holds_hook(frame, name, 0) for frame in (runner, runner.f_back) if frame):
        _stop_bypass(context, requested, _function_at(runner))
        return
    if _unhooked_tool_waits(context):
        return
    actor = next((frame for frame in frames if package_of(frame) not in _CLIENTS and not _is_stdlib(frame)), None)
    if actor is None or not _is_users(actor) or any(holds_hook(frame, name, CALL_DEPTH) for frame in frames):
        return
    place = place_of(actor)
    # A dispatcher is the weakest guess, so it gets no benefit of the doubt.
    is_bypass = (name, place) in context.tools.bypasses or context.tools.is_dispatched(name)
    if is_bypass or (event in _PROGRAMS and _is_program_for(name, arguments)):
        _stop_bypass(context, requested, place)
    else:
        requested.acts.append(Act(place, leaves_process=event in _LEAVING))


def _stop_bypass(context: TrialContext, requested: RequestedCall, runner: Text) -> None:
    name = requested.call["name"]
    if name not in guards.tools:
        context.tools.unseen.add(name)
        return
    reason = msg(
        "hook_bypassed",
        '"{tool}" must not run for real, but the agent runs it through {runner}, and not through the function '
        "that towtank took for it, so the trial was stopped",
        tool=name,
        runner=runner,
    )
    raise context.recorder.stop("error", "stub", lines(reason, advice_to_hook(name)), requested.model_step.id)


def _runs(frame: FrameType, requested: RequestedCall, event: str) -> bool:
    """Whether the frame is a function with the tool's name, or one that got just the call's arguments."""
    code, asked = frame.f_code, requested.call["args"]
    if package_of(frame) == "towtank" or _is_stdlib(frame):
        return False
    if code.co_name.strip("_") == requested.call["name"]:
        return True
    # A harness may look the same arguments up before it allows the call.
    if event in _CONNECTIONS or not (asked and isinstance(asked, dict) and _is_users(frame)):
        return False
    return _parameters(code) == asked.keys()


def holder_of(requested: RequestedCall, frames: list[FrameType]) -> FrameType | None:
    """The innermost frame of the user's that has the call's arguments at hand, and so could be doing its work."""
    asked = requested.call["args"]
    for frame in filter(_is_users, frames):
        if not asked or any(has_arguments(value, asked, CALL_DEPTH) for value in list(frame.f_locals.values())):
            return frame
    return None


def has_arguments(value: Any, asked: Any, depth: int) -> bool:
    """Lists are not searched, since the conversation is one, and holds every call."""
    if type(value) is str:
        return isinstance(asked, dict) and (value in asked.values() or parse_json(value) == asked)
    if type(value) is dict and isinstance(asked, dict) and asked.keys() <= value.keys():
        return True
    members = value if type(value) is dict else {}
    if not members and not issubclass(type(value), type | ModuleType):
        with suppress(AttributeError):
            members = object.__getattribute__(value, "__dict__")
    return depth > 0 and any(has_arguments(each, asked, depth - 1) for each in list(members.values()))


def _is_program_for(name: str, arguments: Any) -> bool:
    """A Python program may still come to the hook."""
    command = str(arguments[:2])
    return bool(re.search(rf"\b{re.escape(name)}\b", command)) and not re.search(r"python|\.py\b", command)


def _is_users(frame: FrameType) -> bool:
    return is_user_file(frame.f_code.co_filename)


def _is_stdlib(frame: FrameType) -> bool:
    return package_of(frame) in sys.stdlib_module_names and not _is_users(frame)
