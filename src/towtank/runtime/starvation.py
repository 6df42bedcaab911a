"""Measures the time that this process loses to a busy machine, so that a slow agent is not taken for a hung one."""

import contextvars
import functools
import os
import threading
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

_TICK = 0.5
_MOST_LOST = 0.9
"""Of any stretch of time. So a time limit still runs out, at worst ten times later."""


class StarvationMeter:
    """Counts the seconds in which the process had work to do, and got no processor.

    A thread that waits for a lock, a timer or a socket asks for none, so a real hang adds nothing.
    """

    def __init__(self, *, counts_children: bool) -> None:
        """`counts_children` is for an agent in a process that this one has started."""
        self._counts_children = counts_children
        self.seconds = 0.0
        """Up to the last `update`."""
        self._lock = threading.Lock()
        self._time, self._cpu_time, self._queued = time.monotonic(), time.process_time(), self._seconds_queued()

    def update(self) -> None:
        with self._lock:
            now, cpu_time, queued = time.monotonic(), time.process_time(), self._seconds_queued()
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

    def _seconds_queued(self) -> dict[str, float]:
        """How long each thread has been ready to run without running. Only Linux tells."""
        queued = {}
        for process in _family() if self._counts_children else [os.getpid()]:
            with suppress(OSError):
                for thread in list(Path(f"/proc/{process}/task").iterdir()):
                    with suppress(OSError, IndexError, ValueError):
                        queued[thread.name] = _seconds_in_queue(thread)
        return queued


@functools.cache
def shared_meter(*, counts_children: bool) -> StarvationMeter:
    """The first call starts it, outside any trial's context."""
    meter = StarvationMeter(counts_children=counts_children)
    thread = threading.Thread(target=meter.keep_updating, name="starvation meter of towtank", daemon=True)
    contextvars.Context().run(thread.start)
    return meter


def seconds_idle() -> float:
    """A clock of the calling thread that stands while the thread works, and on Linux while it waits for a processor."""
    idle = time.perf_counter() - time.thread_time()
    with suppress(OSError, IndexError, ValueError):
        idle -= _seconds_in_queue(Path("/proc/thread-self"))
    return idle


def _seconds_in_queue(thread: Path) -> float:
    return int((thread / "schedstat").read_bytes().split()[1]) / 1e9


def _family() -> list[int]:
    """The ids of this process and its descendants. Not every kernel lists a process's children."""
    children = defaultdict(list)
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, IndexError, ValueError):
            parent = int((process / "stat").read_bytes().rpartition(b")")[2].split()[1])
            children[parent].append(int(process.name))
    family = [os.getpid()]
    for member in family:
        family += children.pop(member, [])
    return family
