"""Ending the process although an agent's threads have not."""

import atexit
import os
import sys
import threading
from contextlib import suppress

GRACE = 2.0


def limit_wait_at_exit(status: int) -> None:
    """Python waits at exit for non-daemon threads and executors. After a moment, this exits with `status` instead."""
    exiting, joined = threading.Event(), threading.Event()

    def watch() -> None:
        exiting.wait()
        if joined.wait(GRACE):
            return
        try:
            names = sorted({t.name for t in threading.enumerate() if not t.daemon} - {threading.main_thread().name})
            listed = f" ({', '.join(names[:3])})" if names else ""
            with suppress(OSError, ValueError):
                sys.stderr.write(f"towtank: not waiting for threads that are still running{listed}\n")
            # Coverage, for one, saves its data there. One that joins a thread must not hold the exit either.
            handlers = threading.Thread(target=atexit._run_exitfuncs, daemon=True)
            with suppress(RuntimeError):
                handlers.start()
                handlers.join(5 * GRACE)
            for stream in (sys.stdout, sys.stderr):
                with suppress(OSError, ValueError):
                    stream.flush()
        finally:
            os._exit(status)

    # Both kinds of hook run last in, first out: this one before any thread is joined, and the other after all are.
    threading._register_atexit(exiting.set)  # type: ignore[attr-defined]
    atexit.register(joined.set)
    threading.Thread(target=watch, name="exit of towtank", daemon=True).start()
