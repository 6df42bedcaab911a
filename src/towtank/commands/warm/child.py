"""One job, in the process that runs it and then ends."""

import atexit
import contextlib
import importlib
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from multiprocessing.connection import Connection
from typing import Any, NoReturn

from towtank.commands.warm.preloading import Preloaded
from towtank.commands.warm.usage import Imports, UsageMonitor, worth_preloading
from towtank.runtime import shutdown

STOPPING_TIME = 10.0
"""For a job that was told to stop, to store its trials and take its services down."""


class Channel:
    """A job's end of its connection to the front end. Messages are pickled, so they hold none of the user's classes."""

    def __init__(self, connection: Connection, usage: UsageMonitor, preloaded: Preloaded) -> None:
        self._connection, self._usage, self._preloaded = connection, usage, preloaded
        self._sending = threading.Lock()
        self._is_loaded = False

    def send(self, message: Any) -> None:
        """From any thread."""
        self._tell("message", message)

    def receive(self) -> Any:
        """Waits for what `Job.send` sends. Raises `EOFError` once the front end is gone."""
        return self._connection.recv()

    def loaded(self) -> None:
        """Call it once the agent is imported, and before anything runs.

        If the warm imports do not suit the user's code as it now is, the job starts over in a process without them.
        """
        if not self._is_loaded:
            imports = self._usage.imports()
            self._require_suitable(imports)
            self._is_loaded = True
            self._tell("loaded", (imports, self._usage.files()))

    def load_failed(self) -> None:
        """Call it before reporting why. The job starts over if the warm imports may be the cause."""
        if self._usage.has_run_user_code and not self._is_loaded:
            self._require_suitable(self._usage.imports())

    def _require_suitable(self, imports: Imports) -> None:
        readers = self._preloaded.readers_of(self._usage.user_variables)
        if readers or not self._preloaded.suits(imports):
            self._tell("unsuitable", readers)
            _exit(0)

    def _tell(self, kind: str, value: Any) -> None:
        with self._sending, contextlib.suppress(OSError):
            self._connection.send((kind, value))

    def _run(self, work: bytes) -> None:
        function, args = pickle.loads(work)
        self._tell("result", function(self, *args))


def run_job(connection: Connection, work: bytes, usage: UsageMonitor, preloaded: Preloaded) -> NoReturn:
    """`work` is a pickled function with its arguments."""
    channel, status = Channel(connection, usage, preloaded), 1
    try:
        _start_afresh(usage)
        channel._tell("started", os.getpid())
        signal.signal(signal.SIGINT, signal.default_int_handler)
        channel._run(work)
        status = 0
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    except BaseException:
        channel._tell("failure", traceback.format_exc())
    finally:
        try:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            _flush()
            channel._tell("used", (worth_preloading(), usage.sources.copy(), usage.files()))
            _run_exit_handlers()
        finally:
            _exit(status)


def _start_afresh(usage: UsageMonitor) -> None:
    if sys.platform != "win32":
        # So that killing the job also ends what it started.
        os.setpgid(0, 0)
    shutdown.is_own_process = True
    usage.reset()
    importlib.invalidate_caches()
    if numpy_random := sys.modules.get("numpy.random"):
        # Python seeds its own generator anew after a fork.
        numpy_random.seed()
    threading.Thread(target=_end_with_front_end, name="front end of towtank", daemon=True).start()


def _end_with_front_end() -> None:
    front_end = multiprocessing.parent_process()
    assert front_end
    front_end.join()
    interrupt(os.getpid())
    time.sleep(STOPPING_TIME)
    kill(os.getpid())


def interrupt(job: int) -> None:
    """As Ctrl-C. Windows has no such signal for one process, so there it is ended at once."""
    with contextlib.suppress(OSError):
        os.kill(job, signal.SIGINT)


def kill(job: int) -> None:
    with contextlib.suppress(OSError):
        if sys.platform == "win32":
            os.kill(job, signal.SIGTERM)
        else:
            os.killpg(job, signal.SIGKILL)


def _run_exit_handlers() -> None:
    """Python's own exit would wait for an agent's threads, and take long to free all modules."""
    handlers = threading.Thread(target=atexit._run_exitfuncs, name="exit handlers of towtank", daemon=True)
    handlers.start()
    handlers.join(shutdown.GRACE)


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()


def _exit(status: int) -> NoReturn:
    _flush()
    os._exit(status)
