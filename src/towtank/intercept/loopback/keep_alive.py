"""Keeps a client in another process from timing out while its request waits for a person."""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from aiohttp import web

from towtank.intercept.context import context_of
from towtank.runtime.recorder import Recorder

_INTERVAL = 0.25
_INTERIM = b"HTTP/1.1 102 Processing\r\n\r\n"


@contextmanager
def kept_alive(incoming: web.Request, recorder: Recorder) -> Iterator[None]:
    """Interim responses restart a read timeout. A thread times them, since the loop's timers stand meanwhile."""
    if not (context_of(recorder).answer_call and _skips_interim_responses(incoming)):
        yield
        return
    loop, is_answered = asyncio.get_running_loop(), threading.Event()

    def send() -> None:
        if recorder.is_paused and incoming.transport and not is_answered.is_set():
            incoming.transport.write(_INTERIM)

    def keep_sending() -> None:
        with suppress(RuntimeError):  # The loop has closed.
            while not is_answered.wait(_INTERVAL):
                loop.call_soon_threadsafe(send)

    threading.Thread(target=keep_sending, name="keep-alive of towtank", daemon=True).start()
    try:
        yield
    finally:
        is_answered.set()


def _skips_interim_responses(incoming: web.Request) -> bool:
    """httpx does, and so the vendors' Python SDKs. `http.client` would take one for the answer."""
    headers = incoming.headers
    return headers.get("x-stainless-lang") == "python" or headers.get("user-agent", "").startswith("python-httpx")
