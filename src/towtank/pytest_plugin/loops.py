"""Keeps a conversation on the event loop where it began: the test's own, or for a sync test the shared one."""

import asyncio
import signal
import threading
from collections import Counter
from collections.abc import Callable, Coroutine, Generator, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Generic, TypeVar

from towtank.core.errors import InputError, Source
from towtank.core.sentences import msg
from towtank.engine.engine import Engine
from towtank.engine.loop import Watchdog, shared_loop
from towtank.patching.event_loop import callback_stack

T = TypeVar("T")
__tracebackhide__ = True


class HomeLoop:
    """The event loop of one conversation, which its first turn chooses."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._loop: asyncio.AbstractEventLoop | None = None

    @property
    def is_reachable(self) -> bool:
        """Whether work on it can be waited for from here."""
        here = asyncio._get_running_loop()
        if self._loop in (None, here, shared_loop()):
            return True
        return here is None and self._loop is not None and not self._loop.is_closed()

    def block_on(self, work: Coroutine[Any, Any, T]) -> T:
        self._loop = self._loop or shared_loop()
        if self._loop is shared_loop() or self._loop.is_closed():
            return self._engine.start(work).result()
        if self._loop.is_running():
            return asyncio.run_coroutine_threadsafe(work, self._loop).result()
        return self._loop.run_until_complete(work)

    async def wait_for(self, work: Coroutine[Any, Any, T]) -> T:
        self._loop = self._loop or asyncio.get_running_loop()
        if self._loop is shared_loop():
            return await asyncio.wrap_future(self._engine.start(work))
        with _watched(self._loop):
            return await work


_test_loops: Counter[asyncio.AbstractEventLoop] = Counter()
_watches: dict[asyncio.AbstractEventLoop, ExitStack] = {}


@contextmanager
def _watched(loop: asyncio.AbstractEventLoop) -> Iterator[None]:
    """Conversations may overlap on a test's loop, and share one watchdog."""
    if not _test_loops[loop]:
        _watches[loop] = _start_watchdog(loop)
    _test_loops[loop] += 1
    try:
        yield
    finally:
        _test_loops[loop] -= 1
        if not _test_loops[loop]:
            del _test_loops[loop]
            _watches.pop(loop).close()


def _start_watchdog(loop: asyncio.AbstractEventLoop) -> ExitStack:
    """A test's loop cannot move to another thread. But on the main one, a signal gets through to a blocking call.

    Off the main thread, and on Windows, such a loop cannot be freed.
    """
    from towtank.patching.eviction import Evicted

    thread, cleanup, is_asked = threading.current_thread(), ExitStack(), False
    can_signal = thread is threading.main_thread() and hasattr(signal, "pthread_kill")

    def interrupt() -> None:
        nonlocal is_asked
        if can_signal:
            is_asked = True
            signal.pthread_kill(thread.ident or 0, signal.SIGURG)

    def on_signal(*_: object) -> None:
        nonlocal is_asked
        if is_asked and callback_stack(thread):
            is_asked = False
            raise Evicted

    if can_signal:
        cleanup.callback(signal.signal, signal.SIGURG, signal.signal(signal.SIGURG, on_signal) or signal.SIG_DFL)
    cleanup.callback(Watchdog(loop, thread, interrupt, only_agents=True).end)
    return cleanup


class MustAwait(Coroutine[Any, Any, T], Generic[T]):
    """A coroutine that knows whether it was started. Python's own only warns, and the test would pass."""

    def __init__(self, work: Callable[[], Coroutine[Any, Any, T]], source: Source) -> None:
        self._work = work
        self._source = source
        self._started: Coroutine[Any, Any, T] | None = None

    def require_started(self) -> None:
        if self._started is None:
            problem = msg("not_awaited", "this turn was never awaited. In an async test, write `await agent.say(...)`.")
            raise InputError(problem, self._source)

    def __getattr__(self, name: str) -> Any:
        if name in ("text", "trace", "tool_calls", "requests", "expect"):
            self.require_started()
        raise AttributeError(
            str(
                msg(
                    "turn_used_before_await",
                    '"{name}" is not on a coroutine. The turn is the result of `await agent.say(...)`.',
                    name=name,
                )
            )
        )

    def __await__(self) -> Generator[Any, None, T]:
        return self._start().__await__()

    def send(self, value: Any) -> Any:
        return self._start().send(value)

    def throw(self, *error: Any) -> Any:
        return self._start().throw(*error)

    def close(self) -> None:
        if self._started:
            self._started.close()

    def _start(self) -> Coroutine[Any, Any, T]:
        self._started = self._started or self._work()
        return self._started
