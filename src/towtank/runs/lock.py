"""Keeps two processes from writing one run. The system lets go of the lock however its holder ends."""

import errno
import sys
from pathlib import Path
from typing import BinaryIO

from towtank.core.errors import InputError
from towtank.runs.files import explaining_failure

LOCK = "lock"


def hold(folder: Path) -> BinaryIO:
    """The run is this process's until the returned file is closed."""
    with explaining_failure(folder / LOCK):
        file = open(folder / LOCK, "ab", buffering=0)  # noqa: SIM115
    try:
        _lock(file.fileno())
    except OSError as error:
        # Any other error is a file system without locks, on which runs should still work.
        if error.errno in (errno.EACCES, errno.EAGAIN):
            file.close()
            problem = f"another process is still writing run {folder.name}, so nothing ran"
            raise InputError(f"{problem}. Let it finish, or stop it and try again.") from None
    return file


def _lock(descriptor: int) -> None:
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        # Not flock, which a child that the agent forked would keep after this process is killed.
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
