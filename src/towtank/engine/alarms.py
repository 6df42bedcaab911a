"""The time limits of the turns in flight. Few ever fall due, so a loop has one timer for them all."""

import asyncio
import contextvars
import math
import weakref
from collections.abc import Callable

Alarm = Callable[[], object]


class Alarms:
    def __init__(self) -> None:
        self._due: dict[Alarm, float] = {}
        self._timer_at = math.inf

    def set(self, loop: asyncio.AbstractEventLoop, seconds: float, alarm: Alarm) -> None:
        now = loop.time()
        self._due[alarm] = due = now + seconds
        if due < self._timer_at:
            self._wake_at(loop, due)
        elif self._timer_at < now:
            # The watchdog may have put the timer off.
            self._wake_at(loop, now)

    def cancel(self, alarm: Alarm) -> None:
        self._due.pop(alarm, None)

    def _wake_at(self, loop: asyncio.AbstractEventLoop, when: float) -> None:
        self._timer_at = when
        loop.call_at(when, self._ring, loop, when, context=contextvars.Context())

    def _ring(self, loop: asyncio.AbstractEventLoop, when: float) -> None:
        if when != self._timer_at:
            return
        self._timer_at, now = math.inf, max(when, loop.time())
        for alarm in [alarm for alarm, due in self._due.items() if due <= now]:
            del self._due[alarm]
            loop.call_soon(alarm)
        if self._due:
            self._wake_at(loop, min(self._due.values()))


_of_loop: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, Alarms] = weakref.WeakKeyDictionary()


def alarms_of(loop: asyncio.AbstractEventLoop) -> Alarms:
    try:
        return _of_loop[loop]
    except KeyError:
        return _of_loop.setdefault(loop, Alarms())
