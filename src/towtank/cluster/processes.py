"""Workers as processes of this machine: forked from a template where that is safe, and otherwise started anew."""

import atexit
import contextlib
import json
import os
import signal
import socket
import struct
import subprocess
import sys
import traceback
import warnings
from collections.abc import Callable
from concurrent.futures import Future
from typing import IO, Any, NoReturn

from towtank.cluster.pool import DIED, WorkerLost
from towtank.cluster.worker import Worker
from towtank.core.errors import InputError
from towtank.engine import loop
from towtank.patching.processes import end_with_parent
from towtank.runtime import garbage_collection, shutdown
from towtank.runtime.threads import SessionThread

_NUMBER = struct.Struct("!q")
_SPAWNED = """\
import json, signal, sys
signal.signal(signal.SIGINT, lambda *_: None)
sys.path[:], sys.argv[:], parent = json.loads(sys.argv[1])
from towtank.cluster.processes import serve_on_standard_streams
serve_on_standard_streams(parent)
"""
"""Not `multiprocessing`, which would import the user's main module again and leave a tracker process behind."""


class ProcessLink:
    """The `Link` to a process. A thread makes each call, so a worker that has frozen cannot hold the driver up."""

    def __init__(self, calls: IO[bytes], answers: IO[bytes], end: Callable[[], None]) -> None:
        self._calls, self._answers, self._end = calls, answers, end
        self._thread = SessionThread()

    def send(self, call: bytes) -> Future[bytes]:
        return self._thread.submit(self._make_call, call)

    def read(self, answered: Future[bytes]) -> bytes:
        try:
            return answered.result()
        except (EOFError, OSError):
            raise WorkerLost(DIED) from None

    def explain(self, refusal: InputError) -> InputError:
        return refusal

    def kill(self) -> None:
        self._end()
        self._thread.submit(self._close)
        self._thread.close()

    def _make_call(self, call: bytes) -> bytes:
        _write(self._calls, call)
        return _read(self._answers)

    def _close(self) -> None:
        with self._answers, contextlib.suppress(OSError):
            self._calls.close()


def spawn() -> ProcessLink:
    """A fresh interpreter, which imports the agent for itself."""
    flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    # With -P, a file of the user's cannot stand in for a module of Python's.
    command = [sys.executable, *flags, "-P", "-c", _SPAWNED, json.dumps([sys.path, sys.argv, os.getpid()], default=str)]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert process.stdin and process.stdout

    def end() -> None:
        process.kill()
        process.wait()

    return ProcessLink(process.stdin, process.stdout, end)


class Template:
    """A copy of this process from before its first trial, which waits to be forked into workers.

    The driver cannot be forked later on: by then the agent has threads, and objects that belong to the event loop.
    """

    def __init__(self) -> None:
        self._socket, theirs = _socket_pair()
        parent = os.getpid()
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(OSError, ValueError):
                stream.flush()
        # Ctrl-C must not unwind the copy into the driver's code.
        blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            with warnings.catch_warnings():
                # Python warns of any thread. Those that there are belong to towtank, and are idle.
                warnings.simplefilter("ignore", DeprecationWarning)
                self._id = os.fork()
            if not self._id:
                _run_and_exit(self._serve_forks, theirs, parent)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
            theirs.close()

    def fork(self) -> ProcessLink:
        """Raises `OSError` or `EOFError` if the template is gone."""
        ours, theirs = _socket_pair()
        with ours, theirs:
            socket.send_fds(self._socket, [b"\0"], [theirs.fileno()])
            reply = self._socket.recv(_NUMBER.size, socket.MSG_WAITALL)
            if len(reply) < _NUMBER.size:
                raise EOFError
            (worker,) = _NUMBER.unpack(reply)

            def end() -> None:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(worker, signal.SIGKILL)

            return ProcessLink(ours.makefile("wb"), ours.makefile("rb"), end)

    def close(self) -> None:
        """Returns once the template and its workers are gone."""
        # A process that the agent forked may hold the socket too, so closing it might not be noticed.
        with self._socket, contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        with contextlib.suppress(ChildProcessError):
            os.waitpid(self._id, 0)

    def _serve_forks(self, requests: socket.socket, parent: int) -> None:
        self._socket.close()
        _follow(parent)
        _leave_driver_behind()
        template, workers = os.getpid(), []
        while descriptors := socket.recv_fds(requests, 1, 1)[1]:
            with socket.socket(fileno=descriptors[0]) as link:
                link.set_inheritable(False)
                link.setblocking(True)
                workers.append(os.fork())
                if not workers[-1]:
                    requests.close()
                    _run_and_exit(_serve_forked, link, template)
            requests.sendall(_NUMBER.pack(workers[-1]))
        # None is waited for until now, so that the driver never signals an id which has gone to another process.
        for worker in workers:
            os.kill(worker, signal.SIGKILL)
        for worker in workers:
            os.waitpid(worker, 0)


def _socket_pair() -> tuple[socket.socket, socket.socket]:
    """Without the default timeout that an agent may have set."""
    pair = socket.socketpair()
    for end in pair:
        end.setblocking(True)
    return pair


def serve_on_standard_streams(parent: int) -> NoReturn:
    """In a spawned worker. The streams are taken over, so that what the agent prints stays out of the answers."""
    calls, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    _follow(parent)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    _run_and_exit(_serve, calls, answers)


def _serve_forked(link: socket.socket, template: int) -> None:
    _follow(template)
    # Python gives each child new random numbers, and NumPy does not.
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    _serve(link.makefile("rb"), link.makefile("wb"))


@garbage_collection.sparing_collector()
def _serve(calls: IO[bytes], answers: IO[bytes]) -> None:
    shutdown.is_own_process = True
    worker = Worker()
    while not worker.is_closed:
        answer = worker.answer(_read(calls))
        if worker.is_closed:
            # The driver ends this process as soon as it has the answer.
            atexit._run_exitfuncs()
        _write(answers, answer)
        worker.start_waiting()


def _run_and_exit(work: Callable[..., None], *arguments: Any) -> NoReturn:
    try:
        # These two mean that the driver has gone.
        with contextlib.suppress(EOFError, ConnectionError):
            work(*arguments)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


def _follow(parent: int) -> None:
    """Ctrl-C is for the driver to act on. On Linux its death ends this process too, even one that has frozen."""
    # Not SIG_IGN, which the agent's own child processes would inherit.
    signal.signal(signal.SIGINT, lambda *_: None)
    if sys.platform == "linux":
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
        end_with_parent()
        if os.getppid() != parent:
            os._exit(0)


def _leave_driver_behind() -> None:
    """Drops what a fork copies, but only the driver may use."""
    # The collector would touch every page that the copies share, and might close what the driver still has open.
    garbage_collection.freeze()
    loop.shared_watchdog.cache_clear()
    atexit._clear()
    if helpers := sys.modules.get("multiprocessing.util"):
        atexit.register(helpers._exit_function)


def _write(stream: IO[bytes], message: bytes) -> None:
    stream.write(_NUMBER.pack(len(message)) + message)
    stream.flush()


def _read(stream: IO[bytes]) -> bytes:
    head = stream.read(_NUMBER.size)
    if len(head) == _NUMBER.size:
        (size,) = _NUMBER.unpack(head)
        message = stream.read(size)
        if len(message) == size:
            return message
    raise EOFError
