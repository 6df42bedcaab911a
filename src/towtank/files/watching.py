"""Noticing that files have changed. It polls, which also works on a container's mount and a network drive."""

import hashlib
import os
import stat
import time
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

_INTERVAL = 0.01
_REST_PER_WORK = 20
"""Polling rests this many times as long as it worked, so a large project costs no more CPU than a small one."""
_LONGEST_SETTLING = 0.5
_COARSEST_CLOCK = 2.5
"""Some file systems keep times to two seconds. Within that span, only its content shows that a file has changed."""
_LARGEST_HASHED = 2**20


class Stamp(NamedTuple):
    """What a file was like at one moment."""

    status: tuple[int, ...] = ()
    """Empty for a file that is missing."""
    digest: bytes = b""
    """Only of a file that had just been written."""


def stamp_of(path: str) -> Stamp:
    try:
        found = os.stat(path)
    except (OSError, ValueError):
        return Stamp()
    status = found.st_mtime_ns, found.st_ctime_ns, found.st_size, found.st_ino
    is_recent = abs(time.time() - found.st_mtime) < _COARSEST_CLOCK
    if is_recent and stat.S_ISREG(found.st_mode) and found.st_size <= _LARGEST_HASHED:
        return Stamp(status, _digest(path))
    return Stamp(status)


def _digest(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return hashlib.sha256(file.read()).digest()
    except OSError:
        return b""


def differs(path: str, before: Stamp, now: Stamp) -> bool:
    if before.status != now.status:
        return True
    return bool(before.digest) and before.digest != (now.digest or _digest(path))


class FileWatcher:
    """Tells which files were saved, created or deleted. For one thread at a time."""

    def __init__(self, search: Callable[[], Iterable[str]]) -> None:
        """`search` lists files by their absolute paths. It is called again and again, to find new ones."""
        self._search = search
        self._found = {path: stamp_of(path) for path in search()}
        self._followed: dict[str, Stamp] = {}
        self._next_search = self._next_look = 0.0

    def follow(self, files: Mapping[str, Stamp]) -> None:
        """Also watches these, and more often. One that is no longer as it was stamped counts as changed."""
        for path, stamp in files.items():
            self._followed.setdefault(path, self._found.pop(path, stamp))

    def changes(self, timeout: float = 0) -> set[str]:
        """Those since the last call. Waits so long for one, and then until the editor has finished writing."""
        deadline = time.monotonic() + timeout
        while not (changed := self._look()):
            if time.monotonic() >= deadline:
                return changed
            time.sleep(_INTERVAL)
        deadline = time.monotonic() + _LONGEST_SETTLING
        while time.monotonic() < deadline:
            time.sleep(_INTERVAL)
            self._next_look = 0
            if not (more := self._look()):
                break
            changed |= more
        return changed

    def all_changes(self) -> set[str]:
        """As `changes`, but no file is put off until its turn."""
        self._next_search = self._next_look = 0
        return self.changes()

    def _look(self) -> set[str]:
        changed = set()
        if (began := time.monotonic()) >= self._next_look:
            changed |= _restamp(self._followed)
            self._next_look = began + (time.monotonic() - began) * _REST_PER_WORK
        if (began := time.monotonic()) >= self._next_search:
            for path in self._search():
                if path not in self._followed:
                    self._found.setdefault(path, Stamp())
            changed |= _restamp(self._found)
            self._found = {path: stamp for path, stamp in self._found.items() if stamp.status}
            self._next_search = began + (time.monotonic() - began) * _REST_PER_WORK
        return changed


def _restamp(stamps: dict[str, Stamp]) -> set[str]:
    """Brings the stamps up to date, and returns the files that have changed."""
    changed = set()
    for path, before in stamps.items():
        stamps[path] = now = stamp_of(path)
        if differs(path, before, now):
            changed.add(path)
    return changed
