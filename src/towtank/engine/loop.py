"""The event loop that all trials share, and the watchdog that frees it from code that blocks it.

A loop for each trial would break the clients that agents build at import.
"""

import asyncio
import contextvars
import functools
import linecache
import os
import re
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from types import FrameType
from typing import Any, TypeVar

from msgspec import Struct

from towtank.core.errors import CannotTest, TrialOver
from towtank.core.sentences import Sentence, Text, lines, msg
from towtank.core.settings.limits import DEFAULT_TIMEOUT
from towtank.intercept.context import context_of
from towtank.patching import event_loop
from towtank.runtime.imports import is_user_file, place_of
from towtank.runtime.recorder import call_site
from towtank.runtime.threads import DaemonExecutor
from towtank.runtime.trial_clock import NOTABLE_BLOCK, TrialClock

T = TypeVar("T")
_TICK = 0.1
_LONGEST_TICK = 0.5
"""A longer one means that the whole process stood still."""
_DEBUGGERS = ("bdb", "pdb", "ipdb", "pudb", "pydevd", "_pydevd", "debugpy")
"""Time at their prompts counts towards no trial's limit."""
_TAKES_A_LOCK = re.compile(r"^with\b|\.acquire\(")


class TaskLost(CannotTest):
    """Ends a task that blocks a thread which the loop has left."""


class CheckWatch(Struct):
    """What the watchdog knows of a trial while its checks run, when no recorder is at work."""

    limit: float
    blocked_at: Text = ""
    """Set when a check has blocked the loop up to the limit: the place, and advice."""


check_watch: contextvars.ContextVar[CheckWatch | None] = contextvars.ContextVar("towtank_check_watch", default=None)


def submit(work: Coroutine[Any, Any, T]) -> Future[T]:
    """Runs in an empty context, so that nothing of the caller's leaks into a trial."""
    return contextvars.Context().run(asyncio.run_coroutine_threadsafe, work, shared_loop())


def shared_loop() -> asyncio.AbstractEventLoop:
    return shared_watchdog().loop


@functools.cache
def shared_watchdog() -> "Watchdog":
    """The first call starts the loop too."""
    loop = event_loop.new_observable_loop()
    loop.set_default_executor(DaemonExecutor())
    loop.set_exception_handler(_report_unless_trial_over)
    return Watchdog(loop, _start_thread(loop), _move_to_new_thread)


def _start_thread(loop: asyncio.AbstractEventLoop) -> threading.Thread:
    thread = threading.Thread(target=_run_forever, args=(loop,), name="towtank-loop", daemon=True)
    thread.start()
    return thread


def _run_forever(loop: asyncio.AbstractEventLoop) -> None:
    """`cli.run.freezes` knows the loop's thread by this function's name and file."""
    asyncio.set_event_loop(loop)
    while True:
        # asyncio lets these two out of any task, so one agent's sys.exit() would stop every trial.
        with suppress(SystemExit, KeyboardInterrupt, TrialOver):
            loop.run_forever()


def _move_to_new_thread() -> None:
    """The same loop goes on in a fresh thread, so trials in flight, the gateway and the agents' clients all survive."""
    from towtank.patching.eviction import leave_behind

    watchdog = shared_watchdog()
    leave_behind(watchdog.thread, off_limits=os.path.dirname(__file__))
    event_loop.detach_from_thread(watchdog.loop, TaskLost())
    watchdog.thread = _start_thread(watchdog.loop)


def _report_unless_trial_over(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    if not isinstance(context.get("exception"), TrialOver | TaskLost):
        loop.default_exception_handler(context)


class Watchdog:
    """A thread that notices code which blocks a loop, where no timer can fire, and ends it when its time is up.

    It asks the loop for a sign of life ten times a second, so it adds nothing to a trial that behaves.
    """

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        thread: threading.Thread,
        last_resort: Callable[[], None],
        *,
        only_agents: bool = False,
    ) -> None:
        """`last_resort` frees the loop from a call that no exception reaches.

        `only_agents` is for a test's own loop, which the test may block as it likes.
        """
        self.loop, self.thread = loop, thread
        self.is_impatient = False
        """After Ctrl-C, nobody wants to wait for a time limit."""
        self._last_resort, self._only_agents = last_resort, only_agents
        self._ended, self._answered = threading.Event(), threading.Event()
        self._excused_to = 0.0
        threading.Thread(target=self._watch, name="watchdog of towtank", daemon=True).start()

    def end(self) -> None:
        self._ended.set()

    def _watch(self) -> None:
        while not self._ended.is_set():
            self._answered.clear()
            # A block may have begun just after the last answer, and bystanders get the benefit of the doubt.
            self._excused_to = time.monotonic() - _TICK
            try:
                self.loop.call_soon_threadsafe(self._answered.set)
            except RuntimeError:
                return
            self._ended.wait(_TICK)
            while not (self._answered.is_set() or self._ended.is_set()):
                self._follow_callback()

    def _follow_callback(self) -> None:
        """Stays with the callback that is running until it ends. A loop that is only busy moves on at once."""
        stack = event_loop.callback_stack(self.thread)
        if not stack:
            self._answered.wait(_TICK)
            return
        context = event_loop.callback_context(stack)
        at, watch = context.get(call_site), context.get(check_watch) or CheckWatch(DEFAULT_TIMEOUT)
        clock = context_of(at.recorder).clock if at else None
        lasted, has_warned = 0.0, False
        while not self._answered.wait(_TICK) and (stack := self._still_in(stack)):
            passed = self._excuse()
            if _is_debugged(stack) or (self._only_agents and not clock):
                continue
            lasted += passed
            if clock:
                clock.own_blocks += passed
            if lasted < NOTABLE_BLOCK:
                continue
            if self.is_impatient or (clock.is_up(lasted) if clock else lasted >= watch.limit):
                if clock:
                    _fail_agent(clock, stack)
                else:
                    watch.blocked_at = _blocked_at(stack)
                self._evict(stack, lasted, clock.break_locks if clock else None)
                return
            frame = user_frame(stack)
            if clock and frame and not (has_warned or _is_importing(stack)):
                has_warned = True
                warning = msg(
                    "agent_stalled_other_trials",
                    "the agent blocked the event loop at {place}, and every trial with it",
                    place=place_of(frame),
                )
                clock.block_warnings += (warning,)
                clock.recorder.warn(warning)

    def _evict(self, stack: list[FrameType], lasted: float, break_locks: Callable[[], None] | None) -> None:
        from towtank.patching.eviction import raise_in

        # Or the timeouts inside other trials would all fire at once.
        event_loop.postpone_timers(self.loop, lasted + 3 * _TICK)
        if break_locks:
            break_locks()
            self._answered.wait(_TICK)
        if self._still_in(stack):
            raise_in(self.thread)
            self._answered.wait(2 * _TICK)
        self._excuse()
        if self._still_in(stack):
            self._last_resort()
            self._excuse()

    def _still_in(self, earlier: list[FrameType]) -> list[FrameType]:
        """The stack now. It is empty once the loop has left the callback of the earlier one."""
        stack = event_loop.callback_stack(self.thread)
        return stack if stack and stack[-1] is earlier[-1] else []

    def _excuse(self) -> float:
        """Excuses the time since the last call to every trial, and returns it."""
        now = time.monotonic()
        passed, self._excused_to = min(now - self._excused_to, _LONGEST_TICK), now
        TrialClock.blocked += passed
        return passed


def _fail_agent(clock: TrialClock, stack: list[FrameType]) -> None:
    recorder, limit = clock.recorder, clock.limit
    recorder.warnings[:] = [text for text in recorder.warnings if text not in clock.block_warnings]
    reason = msg("agent_blocked_loop", "the agent blocked the event loop until the limit of {limit:g} s", limit=limit)
    recorder.report("fail", "deadlock" if clock.break_locks else "timeout", lines(reason, _blocked_at(stack)))
    recorder.end()


def _blocked_at(stack: list[FrameType]) -> Sentence:
    frame = user_frame(stack) or stack[0]
    line = linecache.getline(frame.f_code.co_filename, frame.f_lineno or 0).strip()
    if _TAKES_A_LOCK.search(line):
        advice = msg(
            "use_async_lock", "Async code that holds a threading.Lock across an await does that. Use asyncio.Lock."
        )
    else:
        advice = msg("blocking_call_advice", "Await the call's async form, or move it to asyncio.to_thread.")
    return lines(msg("blocked_at", "at {place}: {line}", place=place_of(frame), line=line), advice)


def _is_debugged(stack: list[FrameType]) -> bool:
    return any(str(frame.f_globals.get("__name__")).startswith(_DEBUGGERS) for frame in stack)


def _is_importing(stack: list[FrameType]) -> bool:
    return any(frame.f_code.co_filename.startswith("<frozen importlib") for frame in stack)


def user_frame(stack: list[FrameType]) -> FrameType | None:
    """The innermost frame of the user's own code."""
    return next((frame for frame in stack if is_user_file(frame.f_code.co_filename)), None)
