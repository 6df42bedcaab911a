"""Measures the time that this process loses to a busy machine, so that a slow agent is not taken for a hung one."""

import contextvars
import functools
import threading
import time
from contextlib import suppress
from pathlib import Path

_TICK = 0.5
_MOST_LOST = 0.9
"""Of any stretch of time. So a time limit still runs out, at worst ten times later."""


class StarvationMeter:
    """Counts the seconds in which the process had work to do, and got no processor.

    A thread that waits for a lock, a timer or a socket asks for none, so a real hang adds nothing.
    """

    def __init__(self) -> None:
        self.seconds = 0.0
        """Up to the last `update`."""
        self._lock = threading.Lock()
        self._time, self._cpu_time, self._queued = time.monotonic(), time.process_time(), _seconds_queued()

    def update(self) -> None:
        with self._lock:
            now, cpu_time, queued = time.monotonic(), time.process_time(), _seconds_queued()
            passed = now - self._time
            in_queue = sum(max(0.0, seconds - self._queued.get(thread, 0.0)) for thread, seconds in queued.items())
            # A late tick shows on any system that the process stood still, unless its own work kept the tick waiting.
            stood_still = passed - _TICK - (cpu_time - self._cpu_time)
            self.seconds += min(max(in_queue, stood_still), _MOST_LOST * passed)
            self._time, self._cpu_time, self._queued = now, cpu_time, queued

    def keep_updating(self) -> None:
        pause = threading.Event()
        while not pause.wait(_TICK):
            self.update()


@functools.cache
def shared_meter() -> StarvationMeter:
    """The first call starts it, outside any trial's context."""
    meter = StarvationMeter()
    thread = threading.Thread(target=meter.keep_updating, name="starvation meter of towtank", daemon=True)
    contextvars.Context().run(thread.start)
    return meter


def _seconds_queued() -> dict[str, float]:
    """How long each thread has been ready to run without running. Only Linux tells."""
    queued = {}
    for thread in Path("/proc/self/task").glob("*"):
        with suppress(OSError, IndexError, ValueError):
            queued[thread.name] = int((thread / "schedstat").read_bytes().split()[1]) / 1e9
    return queued
