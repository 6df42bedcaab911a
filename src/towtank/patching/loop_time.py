"""Stopping the clock that asyncio's timers go by."""

import asyncio
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from towtank.patching.patches import Patches


class LoopTime:
    """The time of every event loop in the process. While it stands, no timeout of asyncio, anyio or aiohttp fires."""

    def __init__(self, patches: Patches) -> None:
        self._lock = threading.Lock()
        self._stops = 0
        self._reading: tuple[float, float | None] = (0.0, None)
        """The seconds that it is behind, and the time at which it stands. One value, so that reading needs no lock."""
        patches.set(asyncio.BaseEventLoop, "time", lambda loop: self.now())

    def now(self) -> float:
        behind, standing_at = self._reading
        return time.monotonic() - behind if standing_at is None else standing_at

    @contextmanager
    def stopped(self) -> Iterator[None]:
        """Stops may overlap."""
        with self._lock:
            self._stops += 1
            self._reading = (0.0, self.now())
        try:
            yield
        finally:
            with self._lock:
                self._stops -= 1
                if not self._stops:
                    self._reading = (time.monotonic() - self.now(), None)
