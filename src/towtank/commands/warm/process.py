"""The front end's side: a warm process, and the jobs that it starts. Nothing here prints.

with WarmProcess() as warm:
    job = warm.start(function, argument)    # runs function(channel, argument)
    for message in job.messages():
        ...
    job.result
"""

import contextlib
import multiprocessing
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from multiprocessing import reduction, resource_tracker
from typing import Any, Self

from towtank.commands.warm import child, server
from towtank.commands.warm.usage import Imports, TouchedFiles, package_of

_INTERVAL = 0.05
_LONGEST_EXIT = 3.0
"""From a job's last word to the end of its process."""


class _Server:
    """One warm process, and what it has been told to import."""

    def __init__(self, may_fork: bool) -> None:
        context = multiprocessing.get_context("spawn")
        self.control, theirs = context.Pipe()
        self.process = context.Process(target=server.serve, args=(theirs, may_fork), name="MainProcess")
        with theirs, _ctrl_c_held():
            self.process.start()
        self.imports: Imports | None = None
        self.modules: dict[str, None] = {}

    def send(self, request: Imports | bytes, handle: int | None = None) -> None:
        # If it has died, a job that was sent to it finds that out.
        with contextlib.suppress(OSError):
            self.control.send(request)
            if handle is not None:
                reduction.send_handle(self.control, handle, self.process.pid)


@contextlib.contextmanager
def _ctrl_c_held() -> Iterator[None]:
    """A process that starts meanwhile inherits this, and so is not interrupted before it can ignore the signal."""
    if sys.platform == "win32":
        yield
        return
    resource_tracker.ensure_running()
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


class WarmProcess:
    """Starts jobs, each in a process of its own. It learns from each what to import ahead of the next.

    Any thread may use it, and jobs may overlap. They have this process's directory, environment and output streams.
    """

    def __init__(self, *, may_fork: bool = True) -> None:
        self._may_fork = may_fork
        self._lock = threading.RLock()
        self._server = _Server(may_fork)
        self._retired: list[_Server] = []
        self._jobs: list[Job] = []
        self._left_out: set[str] = set()
        """Packages whose import reads a variable that the user's code sets."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start(self, function: Callable[..., Any], *args: Any) -> "Job":
        """Runs `function(channel, *args)`, with a `child.Channel`. The function is one at the top of a module."""
        with self._lock:
            job = Job(self, pickle.dumps((function, args)))
            self._jobs = [*(other for other in self._jobs if not other.has_ended), job]
        return job

    def close(self) -> None:
        """Kills the jobs that still run."""
        for job in self._jobs:
            job.kill()
        for each in (self._server, *self._retired):
            each.control.close()
            each.process.kill()
            each.process.join()

    def _submit(self, handle: int, work: bytes, *, is_cold: bool) -> _Server:
        with self._lock:
            if is_cold or not self._server.process.is_alive():
                self._replace_server()
            self._server.send(work, handle)
            return self._server

    def _stand_by_for(self, used: _Server) -> None:
        """That one has become a job."""
        with self._lock:
            if used is self._server:
                self._replace_server()
                if used.imports:
                    self._preload(replace(used.imports, modules=list(used.modules)))

    def _preload(self, imports: Imports) -> None:
        with self._lock:
            if self._server.imports and not self._server.imports.has_surroundings_of(imports):
                self._replace_server()
            known = self._server.modules
            new = [name for name in imports.modules if name not in known and package_of(name) not in self._left_out]
            if new:
                known.update(dict.fromkeys(new))
                self._server.imports = imports
                self._server.send(replace(imports, modules=new))

    def _replace_server(self) -> None:
        """The old one ends by itself, once its jobs have."""
        self._server.control.close()
        self._retired = [each for each in (*self._retired, self._server) if each.process.is_alive()]
        self._server = _Server(self._may_fork)


class Job:
    """A function that runs in a fresh process. One thread reads its messages, and any may send, stop or kill."""

    def __init__(self, warm: WarmProcess, work: bytes) -> None:
        self.result: Any = None
        """What the function returned."""
        self.failure = ""
        """The traceback, if it raised."""
        self.exit_code: int | None = None
        """Negative for a signal."""
        self.has_ended = False
        self.files = TouchedFiles()
        """What it has read and written: once it is loaded, and again at its end."""
        self._warm, self._work = warm, work
        self._imports: Imports | None = None
        self._sent: list[Any] = []
        """What a job that starts over must be sent again."""
        self._deadline = float("inf")
        """When it is killed."""
        self._is_stopped = False
        self._lock = threading.RLock()
        self._launch(is_cold=False)

    def send(self, message: Any) -> None:
        """For `Channel.receive`. A job that has ended gets nothing."""
        with self._lock, contextlib.suppress(OSError):
            if self._imports is None:
                self._sent.append(message)
            self._connection.send(message)

    def messages(self, timeout: float | None = None) -> Iterator[Any]:
        """What it sends, until it ends or this much time has passed. Only reading them moves a job along."""
        until = time.monotonic() + (float("inf") if timeout is None else timeout)
        while not self.has_ended:
            kind, value = self._next(min(max(until - time.monotonic(), 0), _INTERVAL))
            if kind == "message":
                yield value
            elif kind:
                self._note(kind, value)
            if time.monotonic() >= self._deadline:
                self.kill()
            if time.monotonic() >= until:
                return

    def wait(self, timeout: float | None = None) -> bool:
        """Whether it has ended. Messages that come meanwhile are dropped."""
        for _ in self.messages(timeout):
            pass
        return self.has_ended

    def stop(self) -> None:
        """As Ctrl-C would, so that finished trials are kept. It is killed if that takes too long."""
        with self._lock:
            if not self._is_stopped and not self.has_ended:
                self._is_stopped = True
                self._deadline = min(self._deadline, time.monotonic() + child.STOPPING_TIME)
                if self._process:
                    child.interrupt(self._process)

    def kill(self) -> None:
        """With the processes that it started."""
        with self._lock:
            self._deadline = 0
            if self._process and not self.has_ended:
                child.kill(self._process)

    def _launch(self, *, is_cold: bool) -> None:
        self._process, self._is_in_place = 0, False
        self._connection, theirs = multiprocessing.Pipe()
        with theirs:
            self._server = self._warm._submit(theirs.fileno(), self._work, is_cold=is_cold)
        self._is_cold = is_cold
        for message in self._sent:
            with contextlib.suppress(OSError):
                self._connection.send(message)

    def _next(self, timeout: float) -> tuple[str, Any]:
        process = self._server.process
        # A process that the job has forked may keep the connection open.
        is_over = self._is_in_place and not process.is_alive()
        with contextlib.suppress(EOFError, OSError, pickle.UnpicklingError):
            if self._connection.poll(timeout):
                kind, value = self._connection.recv()
                return kind, value
            if not is_over:
                return "", None
        if not self._process:
            # The warm process died, or became another job, before it got to this one.
            return "unsuitable", set()
        if self._is_in_place:
            process.join(_LONGEST_EXIT)
        return "ended", process.exitcode

    def _note(self, kind: str, value: Any) -> None:
        with self._lock:
            if kind == "in_place":
                self._is_in_place = True
                self._process = self._server.process.pid or 0
                self._warm._stand_by_for(self._server)
            elif kind == "started":
                self._process = value
                if self._is_stopped:
                    # Nothing has run yet, so there is nothing to keep.
                    self.kill()
            elif kind == "unsuitable":
                self._warm._left_out |= value
                self._start_over()
            elif kind == "loaded":
                self._imports, self.files = value
                self._warm._preload(value[0])
            elif kind == "result":
                self.result = value
            elif kind == "failure":
                self.failure = value
            elif kind == "used":
                modules, sources, self.files = value
                self._deadline = min(self._deadline, time.monotonic() + _LONGEST_EXIT)
                if self._imports:
                    self._warm._preload(replace(self._imports, modules=modules, sources=sources))
            elif kind == "ended":
                self._end(value)

    def _start_over(self) -> None:
        if self._is_cold or self._is_stopped or not self._deadline:
            self._end(self._server.process.exitcode)
        else:
            self._connection.close()
            self._launch(is_cold=True)

    def _end(self, exit_code: int | None) -> None:
        if self._is_in_place or exit_code is None:
            # No warm process is there to end what the job left running.
            self.kill()
        self._connection.close()
        self.exit_code, self.has_ended = exit_code, True
