"""The time that an agent's code reads: ahead by the waits that were skipped, and on the day that its case fixes.

The patches are the process's, and only runs that need them pay for them. Each offset is one trial's, so trials with
different days run side by side, and all other code reads the real clock.
"""

import asyncio
import sys
import time
from types import FrameType
from typing import Any

from towtank.intercept.context import TrialContext, context_of
from towtank.intercept.fast_forward import FastForward, noting_submitter
from towtank.intercept.installation import intercept_also
from towtank.patching.clock import patch_calendar, patch_clocks
from towtank.patching.patches import Patches
from towtank.patching.threads import wrap_pool_tasks
from towtank.runtime.recorder import Recorder, call_site, own_work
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


def intercept_time() -> None:
    intercept_also(_patch_time)


def move_calendar(recorder: Recorder, to: float) -> None:
    intercept_time()
    context_of(recorder).day_shift = to - time.time()


def _patch_time(patches: Patches) -> None:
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


def _day_shift(caller: FrameType) -> float:
    context = _agents_context()
    return context.day_shift if context and context.day_shift and not _is_in(caller, _NEED_REAL_DAY) else 0.0


def _calendar_offset(caller: FrameType) -> float:
    return 0.0 if _is_in(caller, _NEED_REAL_DAY) else _time_skipped(caller) + _day_shift(caller)


def _timestamp_offset(caller: FrameType) -> float:
    # Installed libraries read timestamps for expiry and signatures far more than for dates.
    is_installed = "-packages" in caller.f_code.co_filename
    return _time_skipped(caller) + (0.0 if is_installed else _day_shift(caller))


def _is_in(frame: FrameType, packages: frozenset[str]) -> bool:
    parts = str(frame.f_globals.get("__name__")).split(".", 2)
    return parts[0] in packages or ".".join(parts[:2]) in packages
