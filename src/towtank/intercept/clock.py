"""The time that an agent's code reads: ahead by the waits that were skipped, and on the day that its case fixes.

The patches are the process's, and only runs that need them pay for them. Each offset is one trial's, so trials with
different days run side by side. Two kinds of the agent's code carry no trial: its import, and threads that it starts
itself. They get the day on which the trials agree, and a trial of another day says so. All else reads the real clock.
"""

import asyncio
import sys
import threading
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from towtank.core.sentences import msg
from towtank.core.settings.today import start_of
from towtank.intercept.children import child
from towtank.intercept.context import TrialContext, active_contexts, context_of
from towtank.intercept.fast_forward import FastForward, noting_submitter
from towtank.patching.clock import patch_calendar, patch_clocks
from towtank.patching.patches import Patches
from towtank.patching.threads import wrap_pool_tasks
from towtank.runtime.imports import calling_line, is_user_file
from towtank.runtime.recorder import Recorder, call_site, for_agent, own_work
from towtank.runtime.threads import DaemonExecutor

# These keep timers and connections that outlive a trial.
_NEED_REAL_CLOCKS = sys.stdlib_module_names | {
    *("towtank", "_pytest", "opentelemetry", "anyio", "aiohttp", "grpc", "urllib3", "httpcore", "httpcore2")
}
# These also sign requests, or check certificates and expiry.
_NEED_REAL_DAY = _NEED_REAL_CLOCKS | {
    *("requests", "httpx", "httpx2", "cryptography", "OpenSSL", "jwt", "jose", "authlib", "oauthlib"),
    *("botocore", "aiobotocore", "azure", "msal", "google.auth", "google.oauth2", "volcengine", "tencentcloud"),
    *("aliyunsdkcore", "alibabacloud_credentials", "alibabacloud_openapi_util", "oss2", "langsmith", "langfuse"),
}
# Any other library reads the date for a timestamp of its own, as a logger does.
_DATE_LIBRARIES = frozenset(("arrow", "pendulum", "pandas", "dateutil", "dateparser", "django.utils"))
_day_of_import: ContextVar[str | None] = ContextVar("towtank_day_of_import", default=None)
dates_at_import: WeakKeyDictionary[ModuleType, dict[str, str | None]] = WeakKeyDictionary()
"""For a module of the user's, each line that read the date in an import that it led to, and the `today` that it got."""


@contextmanager
def importing_on(today: str | None) -> Iterator[None]:
    token = _day_of_import.set(today)
    try:
        yield
    finally:
        _day_of_import.reset(token)


def move_calendar(recorder: Recorder, today: str) -> None:
    context = context_of(recorder)
    context.today, context.day_shift = today, start_of(today) - time.time()


def report_dates_of_import(recorder: Recorder, roots: Sequence[object]) -> None:
    """For a trial's end.

    If the agent read the date in the trial too, the earlier one may be a mere timestamp. A case without `today` holds
    on any day. So these two only get a warning.
    """
    context = context_of(recorder)
    for module in (root for root in roots if type(root) is ModuleType):
        for line, today in list(dates_at_import.get(module, {}).items()):
            if today == context.today:
                continue
            reason = msg(
                "date_read_at_import",
                "{line} read the date once, as it was imported, and got another day than this case's\n"
                'Read it inside a function, or run the cases of each "today" with a command of their own.',
                line=line,
            )
            if context.has_read_date or not context.today:
                recorder.warn(reason)
            else:
                recorder.report("unknown", "today", reason)


def patch_time(patches: Patches) -> None:
    patch_clocks(patches, _time_skipped, _timestamp_offset, _skip_sleep, _NEED_REAL_CLOCKS)
    patch_calendar(patches, _calendar_offset, _NEED_REAL_DAY)
    # The hook that every run puts on other pools does the same.
    wrap_pool_tasks(patches, lambda work: noting_submitter(work) if _fast_forward() else work, DaemonExecutor)


def _agents_context() -> TrialContext | None:
    at = call_site.get()
    return context_of(at.recorder) if at and not own_work.get() else None


def _fast_forward() -> FastForward | None:
    context = _agents_context()
    return context.fast_forward if context else None


def _skip_sleep(seconds: Any, is_async: bool) -> float:
    fast_forward = _fast_forward()
    return fast_forward.skip(seconds, is_async=is_async) if fast_forward else 0.0


def _time_skipped(caller: FrameType) -> float:
    fast_forward = _fast_forward()
    if fast_forward is None:
        return 0.0
    if caller.f_code is asyncio.BaseEventLoop.time.__code__:
        caller = caller.f_back or caller
    if _is_in(caller, _NEED_REAL_CLOCKS):
        return 0.0
    fast_forward.clock_reads += 1
    return fast_forward.ahead


def day_shift() -> float:
    """That of the trial which the running code works for, in this process or its parent."""
    if child.config:
        return child.current().day_shift
    context = _agents_context()
    return context.day_shift if context else 0.0


def _calendar_offset(caller: FrameType) -> float:
    if _is_in(caller, _NEED_REAL_DAY) or own_work.get():
        return 0.0
    if child.config:
        return _time_skipped(caller) + day_shift()
    context = _agents_context()
    today = context.today if context else _day_of_import.get()
    importers = _importers(caller)
    is_for_user = is_user_file(caller.f_code.co_filename) or _is_in(caller, _DATE_LIBRARIES)
    if is_for_user:
        for module in importers:
            dates_at_import.setdefault(module, {})[calling_line()] = today
    if context:
        context.has_read_date |= is_for_user and not importers
        return _time_skipped(caller) + context.day_shift
    if importers and today:
        return start_of(today) - time.time()
    return _shift_without_trial(is_for_user=is_for_user)


def _importers(caller: FrameType) -> list[ModuleType]:
    """The user's modules on the stack, if the innermost import that is under way is of one of theirs."""
    frames = [frame for frame, _ in traceback.walk_stack(caller)]
    imported = next((frame for frame in frames if frame.f_code.co_name == "<module>"), None)
    if imported is None or imported.f_globals.get("__name__") == "__main__":
        return []
    own = [frame for frame in frames if is_user_file(frame.f_code.co_filename)]
    modules = (sys.modules.get(frame.f_globals.get("__name__", "")) for frame in own)
    return [module for module in modules if module] if imported in own else []


def _shift_without_trial(*, is_for_user: bool) -> float:
    """A thread of the agent's own may serve any trial that is under way, whichever of them started it."""
    thread, contexts = threading.current_thread(), active_contexts()
    dated = [context for context in contexts if context.today]
    is_agents = for_agent.get() or not (thread is threading.main_thread() or "towtank" in thread.name)
    line = calling_line() if dated and is_agents else ""
    if not line:
        return 0.0
    if all(context.today == dated[0].today for context in contexts):
        return dated[0].day_shift
    if not is_for_user:
        return 0.0
    reason = msg(
        "date_read_without_trial",
        "{line} read the date in a thread that belongs to no trial, while cases of different days ran\n"
        'Set "concurrency: 1", or use a ThreadPoolExecutor or asyncio.to_thread.',
        line=line,
    )
    for context in dated:
        context.recorder.report("unknown", "today", reason)
    return 0.0


def _timestamp_offset(caller: FrameType) -> float:
    """Only a trial's timestamps move. Other code outlives the trial, and its deadlines would jump."""
    # Installed libraries read timestamps for expiry and signatures far more than for dates.
    is_installed = "-packages" in caller.f_code.co_filename
    return _time_skipped(caller) + (0.0 if is_installed or _is_in(caller, _NEED_REAL_DAY) else day_shift())


def _is_in(frame: FrameType, packages: frozenset[str]) -> bool:
    parts = str(frame.f_globals.get("__name__")).split(".", 2)
    return parts[0] in packages or ".".join(parts[:2]) in packages
