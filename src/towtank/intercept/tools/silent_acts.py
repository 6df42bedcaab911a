"""Audit events for acts that Python has none for: calling a function of the user's, and using an open connection.

It takes a profiler to see them, which slows its thread. So that is on only while a tool that must not run waits for a
hook that no call has yet reached.
"""

import asyncio
import functools
import itertools
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from towtank.core.errors import TrialOver
from towtank.core.lazy_pattern import lazy_pattern
from towtank.intercept import guards
from towtank.intercept.children import child
from towtank.intercept.context import TrialContext, active_contexts, context_of
from towtank.intercept.tools.hooks import hook_in
from towtank.patching.event_loop import call_next
from towtank.runtime.imports import is_user_file
from towtank.runtime.recorder import call_site

NAMESAKE, USER_CALL, DATABASE_WRITE = "towtank.namesake", "towtank.user_call", "towtank.database_write"
"""Each comes with the frame of the user's code that acts."""
SEND = "towtank.send"
"""The hooks on sockets raise this one."""
_DATABASE_METHOD = lazy_pattern(r"(?i)\w*(connection|cursor|session)\.(execute(many|script)?|commit)")
_WRITING_SQL = lazy_pattern(r"(?i)\s*((insert|replace)\s+(or\s+\w+\s+)?into|update\s+\S+\s+set|delete\s+from)\b")
_EVENTS_BETWEEN_CHECKS = 100


def calls_in_doubt(context: TrialContext) -> set[str]:
    """The tools that the model has just asked for, that must not run, and that no hook has been seen to hold."""
    tools, schemas = context.tools, context.policy.schema_tools
    names = {each.call["name"] for each in (*tools.requested, *tools.dispatched)} - tools.trusted
    return {name for name in names if name in schemas or (name in guards.tools and tools.is_guessed(name))}


def watch_thread() -> None:
    """Ends by itself. The user's own profiler is left alone."""
    at = call_site.get()
    if at and calls_in_doubt(context_of(at.recorder)):
        _start()


def _start() -> None:
    if sys.getprofile() is None:
        sys.setprofile(functools.partial(_profile, itertools.count()))


def _profile(events: Iterator[int], frame: FrameType, event: str, called: Any) -> None:
    if next(events) % _EVENTS_BETWEEN_CHECKS == 0 and not _is_needed():
        sys.setprofile(None)
    if event == "c_call":
        _note_method(frame, getattr(called, "__qualname__", ""))
    elif event == "call" and is_user_file(frame.f_code.co_filename):
        _note_function(frame)
    elif event == "call":
        _note_method(frame.f_back, frame.f_code.co_qualname)


def _is_needed() -> bool:
    return not child.config and any(map(calls_in_doubt, active_contexts()))


def _note_function(frame: FrameType) -> None:
    at, code = call_site.get(), frame.f_code
    names = calls_in_doubt(context_of(at.recorder)) if at else set()
    if names and not hook_in(code):
        _audit(NAMESAKE if code.co_name.strip("_") in names else USER_CALL, frame)


def _note_method(caller: FrameType | None, method: str) -> None:
    """A profiler is not told the statement, so the caller's own texts must show that it writes."""
    if caller and _DATABASE_METHOD.fullmatch(method) and is_user_file(caller.f_code.co_filename):
        texts = (const for const in caller.f_code.co_consts if isinstance(const, str))
        if method.endswith("commit") or any(map(_WRITING_SQL.match, texts)):
            _audit(DATABASE_WRITE, caller)


def _audit(event: str, frame: FrameType) -> None:
    try:
        sys.audit(event, frame)
    except TrialOver:
        # Python drops a profiler that raises, and the next trial on this loop may be about to do the same.
        if loop := asyncio._get_running_loop():
            call_next(loop, _start)
        raise
