"""Ending the process promptly, even if an agent's threads have not ended."""

import atexit
import gc
import os
import stat
import sys
import threading
from contextlib import suppress
from types import FunctionType

GRACE = 2.0
is_own_process = False
"""Set by the console script. No other program goes on in this process after towtank."""
_ONLY_DISCONNECT = {"aiohttp", "anthropic", "anyio", "click", "httpcore", "httpx", "openai", "urllib3"}
"""Packages whose finalizers do nothing that the end of the process would not."""
_SAVE_WHEN_FREED = {"dbm", "shelve"}
"""The standard library's only ones that may have something to write, and no file open."""
_never_freed: list[object] = []
_never_freed.append(_never_freed)  # A cycle, which outlives this module.


def leave_to_exit(*things: object) -> None:
    """For plain data that is needed to the end. The system frees at once what Python would free object by object."""
    if is_own_process:
        _never_freed.extend(things)


def prepare_teardown() -> None:
    """An exit handler, to run after all others. It lets Python close what the agent left open, and do little else."""
    # Python empties the modules that outlive `sys.modules`, which closes their files. Nothing else would, since the
    # event loop's thread holds the agent's globals to the end. `sys` itself is emptied last.
    vars(sys)["_towtank_modules"] = list(sys.modules.values())
    # The search for cycles goes over every object four times, which takes nearly as long as importing an SDK.
    if not (_has_open_file() or _has_finalizer()):
        gc.freeze()


def _has_open_file() -> bool:
    """Whether this process has opened a file for writing, and not closed it. Where that cannot be told, it may have."""
    try:
        import fcntl

        descriptors = list(map(int, os.listdir("/dev/fd")))
    except (ImportError, OSError):
        return True
    for descriptor in descriptors:
        with suppress(OSError):
            # Those that came from the parent process are inheritable, and Python's own are not.
            is_own_file = not os.get_inheritable(descriptor) and stat.S_ISREG(os.fstat(descriptor).st_mode)
            if is_own_file and fcntl.fcntl(descriptor, fcntl.F_GETFL) & (os.O_WRONLY | os.O_RDWR):
                return True
    return False


def _has_finalizer() -> bool:
    """Whether an object is left whose `__del__` may have work to do, such as sending what it has buffered."""
    owners = [kind for kind in _classes_under([object]) if _may_have_work(vars(kind).get("__del__"))]
    # By id, since a metaclass may make its classes unhashable.
    finalized = set(map(id, _classes_under(owners)))
    return bool(finalized) and not finalized.isdisjoint(map(id, map(type, gc.get_objects())))


def _may_have_work(finalizer: object) -> bool:
    if not isinstance(finalizer, FunctionType):
        return False
    from towtank.runtime.imports import is_user_file

    package = str(finalizer.__module__).partition(".")[0]
    if package in _SAVE_WHEN_FREED or is_user_file(finalizer.__code__.co_filename):
        return True
    return package not in _ONLY_DISCONNECT and package not in sys.stdlib_module_names


def _classes_under(tops: list[type]) -> list[type]:
    """These classes, and all that inherit from them."""
    waiting, found = list(tops), {}
    while waiting:
        kind = waiting.pop()
        if id(kind) not in found:
            found[id(kind)] = kind
            waiting += type.__subclasses__(kind)
    return list(found.values())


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
                from towtank.core.sentences import msg

                said = msg("threads_left_running", "towtank: not waiting for threads that are still running")
                sys.stderr.write(f"{said}{listed}\n")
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
