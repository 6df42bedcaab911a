"""Spacing out requests. Waiting for a turn is no sign of a hang, so it does not count against a time limit."""

import asyncio
import functools
import math
import threading
import time
from collections import deque
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import NamedTuple

LONGEST_RETRY_AFTER = 120.0
"""Seconds. Up to this, a 429's `Retry-After` holds further requests back, even without `requests_per_minute`."""
_limit: ContextVar[asyncio.Timeout | None] = ContextVar("towtank_time_limit", default=None)


@asynccontextmanager
async def time_limit(seconds: float) -> AsyncIterator[None]:
    """`asyncio.timeout`, which the client extends by its waits and by an endpoint's own `timeout`."""
    async with asyncio.timeout(seconds) as limit:
        token = _limit.set(limit)
        try:
            yield
        finally:
            _limit.reset(token)


def allow(seconds: float) -> None:
    limit = _limit.get()
    if limit and not limit.expired():
        limit.reschedule((limit.when() or 0) + seconds)


async def pause(seconds: float) -> None:
    allow(seconds)
    await asyncio.sleep(seconds)


class Hold(NamedTuple):
    """A server's request to wait, as one worker tells the others of it."""

    base_url: str
    model: str
    seconds: float


_untold: deque[Hold] = deque(maxlen=64)


class RateLimiter:
    """A queue of requests to one model at one address, shared by all trials and event loops of the process."""

    def __init__(self, base_url: str = "", model: str = "") -> None:
        self._base_url, self._model = base_url, model
        self._lock = threading.Lock()
        self._next = self._held_until = 0.0

    async def take_turn(self, per_minute: float | None) -> None:
        for seconds in self.waits(per_minute):
            await pause(seconds)

    def waits(self, per_minute: float | None) -> Iterator[float]:
        """The seconds to wait before one request. A hold that comes meanwhile sends it to the back of the queue."""
        while True:
            with self._lock:
                now = time.monotonic()
                turn = max(now, self._next)
                self._next = turn + (60 / per_minute if per_minute else 0)
            if turn > now:
                yield turn - now
            if self._held_until <= turn:
                return

    def hold(self, seconds: float) -> None:
        """A server that asks one request to wait means all of them."""
        _untold.append(Hold(self._base_url, self._model, seconds))
        self.hold_here(seconds)

    def hold_here(self, seconds: float) -> None:
        with self._lock:
            self._held_until = max(self._held_until, time.monotonic() + seconds)
            self._next = max(self._next, self._held_until)


@functools.cache
def rate_limiter_for(base_url: str, model: str) -> RateLimiter:
    return RateLimiter(base_url, model)


def take_holds() -> list[Hold]:
    """Those that servers have asked of this process since the last call."""
    return [_untold.popleft() for _ in range(len(_untold))]


def heed(holds: Iterable[Hold]) -> None:
    for base_url, model, seconds in holds:
        rate_limiter_for(base_url, model).hold_here(seconds)


def retry_after(headers: dict[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        try:
            seconds = float(headers[name]) * unit
        except KeyError:
            continue
        except ValueError:
            from email.utils import parsedate_to_datetime

            try:
                seconds = parsedate_to_datetime(headers[name]).timestamp() - time.time()
            except (ValueError, OverflowError):
                continue
        if math.isfinite(seconds):
            return max(seconds, 0)
    return None
