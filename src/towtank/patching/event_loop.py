"""The private parts of asyncio's event loop, for which it has no public way.

Another kind of loop, such as uvloop's, lacks them. It then shows no callbacks and no timers, and is left as it is.
"""

import asyncio
import gc
import heapq
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import Context
from types import FrameType
from typing import Any

from towtank.patching.patches import unsupported

RUNS_A_CALLBACK = asyncio.Handle._run.__code__


class _ReadyQueue(deque[Any]):
    """A deque whose `popleft` can be replaced."""


def new_observable_loop() -> asyncio.AbstractEventLoop:
    """A loop on which `before_each_callback` works. Raises `InputError` if asyncio is not as this module expects."""
    loop = asyncio.new_event_loop()
    if isinstance(loop, asyncio.BaseEventLoop):
        timer = asyncio.TimerHandle(0, print, (), loop)
        for owner, names in (
            (loop, ("_ready", "_scheduled", "_thread_id")),
            (timer, ("_when", "_context", "_callback")),
        ):
            for name in names:
                if not hasattr(owner, name):
                    raise unsupported("asyncio", f"{type(owner).__name__}.{name}")
    vars(loop)["_ready"] = _ReadyQueue()
    _add_main_task(loop)
    return loop


def _add_main_task(loop: asyncio.AbstractEventLoop) -> None:
    """One that never ends, marked as `asyncio.run` marks its own.

    anyio keeps its threads for as long as that task lives. Without one, it starts and ends threads for each trial.
    """
    if mark := getattr(asyncio.base_events, "_run_until_complete_cb", None):
        main = vars(loop)["towtank_main_task"] = loop.create_task(asyncio.Event().wait(), context=Context())
        main.add_done_callback(mark, context=Context())


@contextmanager
def before_each_callback(loop: Any, note: Callable[[Context], None]) -> Iterator[None]:
    """Calls `note` on the loop, with the context that the callback is about to run in."""
    take = loop._ready.popleft

    def take_and_note() -> Any:
        handle = take()
        note(handle._context)
        return handle

    loop._ready.popleft = take_and_note
    try:
        yield
    finally:
        del loop._ready.popleft


def call_next(loop: Any, callback: Callable[[], None]) -> None:
    """As `call_soon`, but ahead of the callbacks that are ready. Call it on the loop."""
    if hasattr(loop, "_ready"):
        loop._ready.appendleft(asyncio.Handle(callback, (), loop, Context()))
    else:
        loop.call_soon(callback)


def ready_contexts(loop: Any) -> list[Context]:
    """The contexts of the callbacks that are ready to run."""
    return [handle._context for handle in list(getattr(loop, "_ready", ())) if not handle.cancelled()]


def timer_contexts(loop: Any, within: float) -> list[Context]:
    """The contexts of the timers that fall due within so many seconds."""
    latest, timers = loop.time() + within, getattr(loop, "_scheduled", ())
    return [timer._context for timer in timers if timer.when() < latest and not timer.cancelled()]


def movable_timers(loop: Any, is_wanted: Callable[[Context], bool]) -> list[asyncio.TimerHandle] | None:
    """The timers of the wanted contexts. None if the loop does not tell, or if one of them cannot be hastened."""
    if not hasattr(loop, "_scheduled"):
        return None
    timers = [timer for timer in loop._scheduled if not timer.cancelled() and is_wanted(timer._context)]
    # When a timer of anyio's fires, it looks at the real clock and sets itself again.
    has_anyio = any(str(getattr(timer._callback, "__module__", "")).startswith("anyio.") for timer in timers)
    return None if has_anyio else timers


def hasten_timers(loop: Any, timers: list[Any], seconds: float) -> None:
    """Call it on the loop."""
    for timer in timers:
        timer._when -= seconds
    heapq.heapify(loop._scheduled)


def postpone_timers(loop: Any, seconds: float) -> None:
    """For a loop that is blocked. One shift for all keeps the heap in order."""
    for timer in list(getattr(loop, "_scheduled", ())):
        timer._when += seconds


def detach_from_thread(loop: Any, error: BaseException) -> None:
    """Lets another thread run a loop whose own is stuck in a callback. The task that is stuck ends with `error`."""
    if task := asyncio.current_task(loop):
        # From Python 3.14 on, the current task is a thread's, and the fresh one has none.
        with suppress(RuntimeError):
            asyncio.tasks._leave_task(loop, task)
        # A task refuses this method, but whoever awaits it must hear of its end.
        asyncio.Future.set_exception(task, error)
    loop._thread_id = None


def callback_stack(thread: threading.Thread) -> list[FrameType]:
    """From a thread's innermost frame to the one in which its loop runs a callback. Empty between callbacks."""
    # A collection inside this call can deadlock Python 3.11.
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        frame = sys._current_frames().get(thread.ident or 0)
    finally:
        if was_enabled:
            gc.enable()
    stack = []
    while frame:
        stack.append(frame)
        if frame.f_code is RUNS_A_CALLBACK:
            return stack
        frame = frame.f_back
    return []


def callback_context(stack: list[FrameType]) -> Context:
    """The context of the callback that a `callback_stack` is of."""
    context: Context = stack[-1].f_locals["self"]._context
    return context
