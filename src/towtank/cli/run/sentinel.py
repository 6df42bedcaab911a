"""A process of its own, which ends a run that is frozen by C code that keeps the GIL. No thread of the run could.

It starts with every run of a Python agent, so it imports next to nothing until it has something to say.
"""

import os
import select
import sys

_BEAT = b"\0"
"""What `freezes` writes to this process while the run lives."""
_ANSWERING_TIME = 1.5


def _stacks_once_frozen(run: int, patience: float) -> bytes | None:
    """None once the run has ended."""
    heard, is_asked = b"", False
    while True:
        is_silent = not select.select([0], [], [], _ANSWERING_TIME if heard else patience)[0]
        if os.getppid() != run:
            return None
        if not is_silent:
            if not (part := os.read(0, 2**16)):
                return None
            is_asked &= _BEAT not in part
            heard = heard + part if is_asked else b""
        elif heard:
            return heard
        elif not _is_suspended(run):
            import signal

            # faulthandler answers this without the GIL. A run that is only suspended does not, and beats on waking.
            os.kill(run, signal.SIGURG)
            is_asked = True


def _is_suspended(run: int) -> bool:
    """Where the system tells. Such a run would dump its stacks as it wakes, and moving threads can crash that."""
    try:
        with open(f"/proc/{run}/stat", "rb") as file:
            return file.read().rpartition(b") ")[2].startswith(b"T")
    except OSError:
        return False


def _main(run: int, note: int, patience: float, folder: str, search_path: list[str]) -> None:
    if (stacks := _stacks_once_frozen(run, patience)) is None:
        return
    import signal

    try:
        sys.path += search_path
        from towtank.cli.run.freezes import NOTE_SIZE, report_freeze

        report_freeze(stacks, os.pread(note, NOTE_SIZE, 0), patience, folder)
    finally:
        if os.getppid() == run:
            os.kill(run, signal.SIGKILL)


if __name__ == "__main__":
    _main(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]), sys.argv[4], sys.argv[5:])
