"""Writing files safely: nobody sees half of one, and no two processes write one at once."""

import contextlib
import errno
import os
import shutil
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from towtank.core.errors import InputError, Source
from towtank.core.sentences import Text, msg

if sys.platform == "win32":
    import msvcrt
else:
    import fcntl

WAITING_TIME = 30.0

# The system's locks belong to the process, so they do not keep its threads apart.
_editing = threading.Lock()


@contextlib.contextmanager
def atomic_write(path: str | Path, *, sync: bool = True) -> Iterator[BinaryIO]:
    """The file keeps its old content unless the block ends well, and always its permissions. Missing folders are made.

    A power cut after the rename could leave neither the old content nor the new, so the new is synced first.
    What can be made again, such as a report, need not wait for that.
    """
    with explaining_failure(path):
        if _is_stream(Path(path)):
            with open(path, "ab") as stream:
                yield stream
            return
        with _draft(Path(path)) as (draft, target):
            with open(draft, "wb") as stream:
                is_replacing = target.is_file()
                if is_replacing:
                    # Some file systems have no permissions.
                    with contextlib.suppress(OSError):
                        shutil.copymode(target, draft)
                yield stream
                if sync and is_replacing:
                    _sync(stream)
            os.replace(draft, target)


def require_writable(path: str | Path) -> None:
    """Finds out now, not after a long run, whether `atomic_write` can write here."""
    with explaining_failure(path):
        if Path(path).is_dir():
            problem = msg("output_is_folder", "this is a folder. Give the name of a file to write.")
            raise InputError(problem, Source(str(path)))
        if not _is_stream(Path(path)):
            with _draft(Path(path)) as (draft, _):
                draft.touch()


@contextlib.contextmanager
def explaining_failure(path: str | Path) -> Iterator[None]:
    """Turns an OSError in the block into a refusal that names the path."""
    try:
        yield
    except OSError as error:
        raise cannot_write(path, error) from error


def cannot_write(path: str | Path, error: OSError) -> InputError:
    cause: Text = error.strerror or str(error)
    if isinstance(error, FileExistsError):
        cause = msg("file_in_place_of_folder", "a file stands where a folder is needed")
    remedy = msg("check_path_and_space", "Check the path, its permissions and the free space.")
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        remedy = msg("disk_full", "Free some space on this disk.")
    problem = msg("cannot_write", "cannot write here: {cause}. {remedy}", cause=cause, remedy=remedy)
    return InputError(problem, Source(str(path)))


def _sync(stream: BinaryIO) -> None:
    stream.flush()
    try:
        os.fsync(stream.fileno())
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise


def _is_stream(path: Path) -> bool:
    """A pipe or a device must be written to, not replaced."""
    return str(path) in ("/dev/stdout", "/dev/stderr") or path.is_fifo() or path.is_char_device()


@contextlib.contextmanager
def _draft(path: Path) -> Iterator[tuple[Path, Path]]:
    target = Path(os.path.realpath(path))
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".towtank-{os.urandom(6).hex()}.tmp")
    try:
        yield draft, target
    finally:
        draft.unlink(missing_ok=True)


def lock_run_folder(folder: Path) -> BinaryIO:
    """The run is this process's until the returned file is closed. The system frees a lock however its holder ends."""
    with explaining_failure(folder / "lock"):
        file = _try_lock(folder / "lock")
    if file is None:
        held = msg("run_locked", "another process is still writing run {run}, so nothing ran.", run=folder.name)
        raise InputError(held + msg("let_run_finish", " Let it finish, or stop it and try again."))
    return file


@contextlib.contextmanager
def locked_for_editing(path: Path) -> Iterator[None]:
    """Waits for the turn to read, change and replace a file. The lock is removed after, as the folder is committed."""
    target = Path(os.path.realpath(path))
    lock = target.with_name(f".{target.name}.lock")
    with _editing, explaining_failure(path):
        target.parent.mkdir(parents=True, exist_ok=True)
        with _wait_for(lock, path):
            try:
                yield
            finally:
                # Windows removes no file that is open.
                with contextlib.suppress(OSError):
                    lock.unlink()


def _wait_for(lock: Path, path: Path) -> BinaryIO:
    deadline = time.monotonic() + WAITING_TIME
    while time.monotonic() < deadline:
        try:
            file = _try_lock(lock)
        except PermissionError:
            # In a folder that users share, the lock may be another's for the moment.
            if not os.access(lock.parent, os.W_OK):
                raise
            file = None
        if file:
            # The last holder may have removed the file between its opening and its locking.
            with contextlib.suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(file.fileno()), lock.stat()):
                    return file
            file.close()
        time.sleep(0.005)
    problem = msg("file_locked", "another process still holds {lock}, so this file was left as it is. ", lock=lock.name)
    remedy = msg("wait_or_remove_lock", "Let that process finish, or remove the lock if it has ended.")
    raise InputError(problem + remedy, Source(str(path)))


def _try_lock(path: Path) -> BinaryIO | None:
    """None if another process has the lock."""
    file = open(path, "ab", buffering=0)  # noqa: SIM115
    try:
        if sys.platform == "win32":
            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            # Not flock, which a child that the agent forked would keep after this process is killed.
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        # Any other error is a file system without locks, on which towtank should still work.
        if error.errno in (errno.EACCES, errno.EAGAIN):
            file.close()
            return None
    return file
