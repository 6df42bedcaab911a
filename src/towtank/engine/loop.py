"""The one event loop that all trials share. A loop for each would break clients that agents build at import."""

import asyncio
import contextvars
import functools
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

from towtank.core.errors import TrialOver
from towtank.core.threads import DaemonExecutor

T = TypeVar("T")


@functools.cache
def shared_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    loop.set_default_executor(DaemonExecutor())
    loop.set_exception_handler(_unless_trial_over)
    threading.Thread(target=_run, args=(loop,), name="towtank-loop", daemon=True).start()
    return loop


def submit(work: Coroutine[Any, Any, T]) -> Future[T]:
    """Runs in an empty context, so that nothing of the caller's leaks into a trial."""
    return contextvars.Context().run(asyncio.run_coroutine_threadsafe, work, shared_loop())


def _run(loop: asyncio.AbstractEventLoop) -> None:
    asyncio.set_event_loop(loop)
    while True:
        # asyncio lets these two out of any task, so one agent's sys.exit() would stop every trial.
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()


def _unless_trial_over(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    if not isinstance(context.get("exception"), TrialOver):
        loop.default_exception_handler(context)
