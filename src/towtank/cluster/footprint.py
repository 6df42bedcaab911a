"""What an agent has, or touches, outside its own objects: threads, open files, connections and programs.

One process keeps an agent's use of these in step, by its locks or by its one event loop. Several would not.
"""

import contextlib
import os
import random
import socket
import stat
import sys
import threading
import traceback
from collections.abc import Iterator
from typing import Any, NamedTuple

from towtank.core.errors import InputError
from towtank.core.sentences import Text, msg
from towtank.intercept.network.guard import is_housekeeping
from towtank.intercept.network.programs import proxy_sockets
from towtank.runtime import audit_events
from towtank.runtime.imports import is_user_file, place_of, short_path
from towtank.runtime.recorder import Recorder, call_site

_WRITES = os.O_WRONLY | os.O_RDWR
_PROGRAM_EVENTS = frozenset(("subprocess.Popen", "os.system", "os.posix_spawn", "os.fork"))
_FILE_EVENTS = frozenset(("open", "os.rename", "sqlite3.connect"))
_UNDRAWN = 624
"""The position in the state of `random` just after it was seeded."""
CONNECTED = msg("agent_connects", "the agent uses a connection, such as to a live model or a database")


class Descriptor(NamedTuple):
    """An open file, pipe or socket."""

    number: int
    inode: int
    kind: str
    """`listener`, `connection`, `store` for a file that may be changed in place, or `other`."""


def open_descriptors() -> set[Descriptor]:
    """Without logs and devices, which processes can share. Empty where the system does not list them."""
    found = set()
    with contextlib.suppress(OSError):
        for number in map(int, os.listdir("/dev/fd")):
            with contextlib.suppress(OSError):
                facts = os.fstat(number)
                if kind := _kind_of(number, facts.st_mode):
                    found.add(Descriptor(number, facts.st_ino, kind))
    return found


def _kind_of(number: int, mode: int) -> str:
    import fcntl

    if stat.S_ISSOCK(mode):
        was_blocking, opened = os.get_blocking(number), socket.socket(fileno=number)
        try:
            # The event loop and towtank's hooks have sockets too.
            if opened.family == socket.AF_UNIX or number in [own.fileno() for own in proxy_sockets]:
                return "other"
            return "listener" if opened.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN) else "connection"
        finally:
            # A default timeout, which the agent may have set, changes this.
            os.set_blocking(opened.detach(), was_blocking)
    flags = fcntl.fcntl(number, fcntl.F_GETFL)
    if stat.S_ISCHR(mode) or (flags & os.O_APPEND and not flags & os.O_RDWR):
        return ""
    return "store" if stat.S_ISREG(mode) and flags & _WRITES else "other"


def has_foreign_threads() -> bool:
    """The agent's or a library's, native ones included. A fork would leave them behind with their locks held."""
    others = [thread for thread in threading.enumerate() if thread is not threading.current_thread()]
    if any("towtank" not in thread.name and not type(thread).__module__.startswith("rich.") for thread in others):
        return True
    try:
        return len(os.listdir("/proc/self/task")) > len(others) + 1
    except OSError:
        return True


class ImportEffects:
    """What the imports since it was made have left in this process."""

    def __init__(self) -> None:
        self._descriptors, self._random_state = open_descriptors(), random.getstate()

    def opened(self) -> set[str]:
        """The kinds of descriptor."""
        return {each.kind for each in open_descriptors() - self._descriptors}

    def seeded_random(self) -> bool:
        state = random.getstate()
        return state != self._random_state and state[1][-1] == _UNDRAWN


class ImportGuard:
    """Keeps a worker's import of the agent from writing or connecting, which the driver's has done already."""

    def __init__(self) -> None:
        self._refusal: InputError | None = None

    @contextlib.contextmanager
    def refusing(self) -> Iterator[None]:
        """Raises `InputError` if an import in the block tried, whatever its code made of the refusal."""
        audit_events.listen({*_FILE_EVENTS, "os.remove", "socket.connect"}, self._on_event)
        try:
            yield
        finally:
            audit_events.stop_listening(self._on_event)
        if self._refusal:
            raise self._refusal

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if not _may_change_outside(event, arguments):
            return
        # A library's own import may fill its caches, and processes can share a log.
        for frame, _ in traceback.walk_stack(sys._getframe()):
            if is_housekeeping(frame):
                return
            if frame.f_code.co_name == "<module>" and is_user_file(frame.f_code.co_filename):
                reason = msg(
                    "import_acts", "the agent writes or connects as it is imported, at {place}", place=place_of(frame)
                )
                self._refusal = InputError(reason)
                raise self._refusal


def _may_change_outside(event: str, arguments: tuple[Any, ...]) -> bool:
    if event == "open":
        return bool(arguments[2] & _WRITES) and not isinstance(arguments[0], int) and arguments[0] != os.devnull
    return event != "sqlite3.connect" or arguments[0] not in ("", ":memory:")


class TrialWatcher:
    """Notices trials that can reach each other through the world outside the process."""

    def __init__(self, *, counts_programs: bool) -> None:
        self.evidence: Text = ""
        self._counts_programs = counts_programs
        self._readers: dict[str, set[int]] = {}
        self._writers: dict[str, set[int]] = {}
        self._trials: dict[int, Recorder] = {}
        """Held, so that no two have the same id."""

    def start(self) -> None:
        audit_events.listen({*_FILE_EVENTS, *_PROGRAM_EVENTS, "socket.connect"}, self._on_event)

    def stop(self) -> None:
        audit_events.stop_listening(self._on_event)
        self._trials.clear()

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        at = call_site.get()
        if at is None:
            return
        trial = at.recorder
        self._trials[id(trial)] = trial
        if event == "open":
            access = arguments[2] & (_WRITES | os.O_RDONLY)
            self._note_file(arguments[0], trial, reads=access != os.O_WRONLY, writes=access != os.O_RDONLY)
        elif event == "os.rename":
            self._note_file(arguments[1], trial, reads=False, writes=True)
        elif event == "sqlite3.connect" and arguments[0] not in ("", ":memory:"):
            self._note_file(arguments[0], trial, reads=True, writes=True)
        elif event == "socket.connect":
            self.evidence = CONNECTED
        elif event in _PROGRAM_EVENTS and self._counts_programs:
            self.evidence = msg("agent_starts_programs", "the agent starts other programs")

    def _note_file(self, given: Any, trial: Recorder, *, reads: bool, writes: bool) -> None:
        path = "" if isinstance(given, int) else os.fsdecode(given)
        if not path or path == os.devnull or "__pycache__" in path:
            return
        readers, writers = self._readers.setdefault(path, set()), self._writers.setdefault(path, set())
        if reads:
            readers.add(id(trial))
        if writes:
            writers.add(id(trial))
        if readers and writers and len(readers | writers) > 1:
            self.evidence = msg("trials_share_file", "they read and write the file {file}", file=short_path(path))
