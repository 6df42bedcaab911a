"""Ending the process promptly, even if an agent's threads have not ended."""

import atexit
import gc
import io
import os
import sys
import threading
from contextlib import suppress
from types import FunctionType

GRACE = 2.0
_STDERR = 2
is_own_process = False
"""Set by the console script. No other program goes on in this process after towtank."""


def prepare_teardown() -> None:
    """An exit handler, to run after all others. It lets Python close what the agent left open, and do little else."""
    # Python empties the modules that outlive `sys.modules`, which closes their files. Nothing else would, since the
    # event loop's thread holds the agent's globals to the end. `sys` itself is emptied last.
    vars(sys)["_towtank_modules"] = list(sys.modules.values())
    if not _has_cleanup_to_do():
        # The search for cycles would go over every object four times, which takes nearly as long as importing an SDK.
        gc.freeze()


def _has_cleanup_to_do() -> bool:
    """Whether a file is open for writing, or the user's code has a `__del__`. A cycle may hold either."""
    for thing in gc.get_objects():
        kind = type(thing)
        if kind is FunctionType and thing.__name__ == "__del__":
            from towtank.runtime.imports import is_user_file

            if is_user_file(thing.__code__.co_filename):
                return True
        elif kind is io.FileIO and not thing.closed and thing.writable() and thing.fileno() > _STDERR:
            return True
    return False


def limit_wait_at_exit(status: int) -> None:
    """Python waits at exit for non-daemon threads and executors. After a moment, this exits with `status` instead."""
    exiting, joined, given_up = threading.Event(), threading.Event(), threading.Event()

    def run_handlers() -> None:
        given_up.wait()
        atexit._run_exitfuncs()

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
            given_up.set()
            handlers.join(5 * GRACE)
            for stream in (sys.stdout, sys.stderr):
                with suppress(OSError, ValueError):
                    stream.flush()
        finally:
            os._exit(status)

    # Both kinds of hook run last in, first out: this one before any thread is joined, and the other after all are.
    threading._register_atexit(exiting.set)  # type: ignore[attr-defined]
    atexit.register(joined.set)
    # Started now, since early releases of Python 3.12 start no thread once the exit has begun.
    handlers = threading.Thread(target=run_handlers, name="exit handlers of towtank", daemon=True)
    handlers.start()
    threading.Thread(target=watch, name="exit of towtank", daemon=True).start()
