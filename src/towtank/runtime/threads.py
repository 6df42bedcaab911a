"""Running blocking code from the event loop, on threads that can be abandoned when the code hangs."""

import asyncio
import contextvars
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from msgspec import Struct

T = TypeVar("T")
SESSION_THREAD = "towtank-session"
_running: set[object] = set()


class counted_as_running(Struct, eq=False):
    """A context in which an agent's code runs."""

    def __enter__(self) -> None:
        _running.add(self)

    def __exit__(self, *_: object) -> None:
        _running.discard(self)


def anything_running() -> bool:
    """After a run, this means that an agent has outlived its trial."""
    return bool(_running)


def _task(function: Callable[..., T], args: Any, kwargs: Any) -> tuple[Future[T], Callable[[], None]]:
    future: Future[T] = Future()
    context = contextvars.copy_context()

    def work() -> None:
        if not future.set_running_or_notify_cancel():
            return
        try:
            with counted_as_running():
                result = context.run(function, *args, **kwargs)
        except StopIteration as error:
            # An asyncio future refuses this one exception, and its waiter would hang.
            future.set_exception(RuntimeError("StopIteration was raised").with_traceback(error.__traceback__))
        except BaseException as error:
            future.set_exception(error)
        else:
            future.set_result(result)

    return future, work


class DaemonExecutor(ThreadPoolExecutor):
    """A thread for each call, so that calls that hang cannot starve the others or hold the exit."""

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future, work = _task(fn, args, kwargs)
        threading.Thread(target=work, name="towtank-call", daemon=True).start()
        return future


_daemons = DaemonExecutor()


async def in_thread(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    return await asyncio.wrap_future(_daemons.submit(function, *args, **kwargs))


class SessionThread:
    """One thread for all of a session's blocking calls, since things like SQLite connections are bound to one."""

    _work: queue.SimpleQueue[Callable[[], None] | None] | None = None
    _last: Future[Any] | None = None

    @property
    def is_busy(self) -> bool:
        return self._last is not None and not self._last.done()

    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        if self._work is None:
            self._work = queue.SimpleQueue()
            threading.Thread(target=self._serve, args=(self._work,), name=SESSION_THREAD, daemon=True).start()
        future, work = _task(function, args, kwargs)
        self._last = future
        self._work.put(work)
        return future

    async def run(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        return await asyncio.wrap_future(self.submit(function, *args, **kwargs))

    def close(self) -> None:
        if self._work is not None:
            self._work.put(None)
            self._work = None

    @staticmethod
    def _serve(work: "queue.SimpleQueue[Callable[[], None] | None]") -> None:
        while (call := work.get()) is not None:
            call()
