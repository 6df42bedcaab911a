"""Removes what towtank started. As a program, it does so when towtank has died and its pipe closes.

It imports only the standard library, so that it starts quickly and outlives any fault in the rest.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from typing import Any, NamedTuple

COMMAND_TIME = 120.0
_DYING_TIME = 2.0


class Leftover(NamedTuple):
    """What a task could not remove. The caller words it, since this module has no catalogue."""

    folder: str = ""
    processes: tuple[int, ...] = ()


def carry_out(task: dict[str, Any]) -> Leftover | str | None:
    """If it failed, gives what is left, or what the command said."""
    if "leader" in task:
        return end_family(**task)
    if "folder" in task:
        shutil.rmtree(task["folder"], ignore_errors=True)
        return Leftover(folder=task["folder"]) if os.path.exists(task["folder"]) else None
    try:
        # In a session of its own, a second Ctrl-C does not reach it.
        done = subprocess.run(
            **task, stdin=subprocess.DEVNULL, capture_output=True, timeout=COMMAND_TIME, start_new_session=True
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    return f"`{' '.join(task['args'])}`: {done.stderr.decode(errors='replace').strip()}" if done.returncode else None


def end_family(leader: int, born: int, mark: str, grace: float) -> Leftover | None:
    """Asks a process and all that it started to end, and kills those that are left after `grace` seconds."""
    family: dict[int, int] = {}
    for sent, seconds in ((signal.SIGTERM, grace), (signal.SIGKILL, _DYING_TIME)):
        deadline, pause = time.monotonic() + seconds, 0.002
        told: set[int] = set()
        while family := _family(leader, born, mark, family):
            for pid in family.keys() - told:
                with suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, sent)
            told.update(family)
            if time.monotonic() >= deadline:
                break
            time.sleep(pause := min(pause * 2, 0.05))
        else:
            return None
    return Leftover(processes=tuple(sorted(family))) if born else None


def birth(pid: int) -> int:
    """When a process began, which tells it from a later one with the same id. It is 0 where there is no /proc."""
    return int(fields[19]) if (fields := _stat(pid)) else 0


def _family(leader: int, born: int, mark: str, known: dict[int, int]) -> dict[int, int]:
    """The living processes that are in the leader's session, carry its mark, or descend from one that does."""
    if not born:
        return _group(leader)
    stats = {int(name): _stat(int(name)) for name in os.listdir("/proc") if name.isdecimal()}
    younger = {pid: stat for pid, stat in stats.items() if stat and int(stat[19]) >= born and not _is_dead(stat)}
    session = leader if birth(leader) in (0, born) else None
    family = {
        pid
        for pid, stat in younger.items()
        if int(stat[3]) == session or known.get(pid) == int(stat[19]) or _is_marked(pid, mark)
    }
    while children := {pid for pid, stat in younger.items() if int(stat[1]) in family} - family:
        family |= children
    return {pid: int(younger[pid][19]) for pid in family}


def _group(leader: int) -> dict[int, int]:
    with suppress(ChildProcessError):
        os.waitpid(leader, os.WNOHANG)
    try:
        os.killpg(leader, 0)
    except (ProcessLookupError, PermissionError):
        return {}
    return {-leader: 0}


def _stat(pid: int) -> list[bytes]:
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            return file.read().rpartition(b")")[2].split()
    except OSError:
        return []


def _is_dead(stat: list[bytes]) -> bool:
    # A process shows as a zombie once its first thread has ended, while the others may still hold its ports.
    return stat[0] in (b"Z", b"X") and int(stat[17]) <= 1


def _is_marked(pid: int, mark: str) -> bool:
    if mark:
        with suppress(OSError), open(f"/proc/{pid}/environ", "rb") as file:
            return f"{mark}=".encode() in file.read()
    return False


def main() -> None:
    for ignored in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(ignored, lambda *_: None)
    tasks: dict[int, Any] = {}
    for line in sys.stdin.buffer:
        # towtank may die in the middle of a line.
        with suppress(ValueError):
            number, task = json.loads(line)
            if task:
                tasks[number] = task
            else:
                tasks.pop(number, None)
    for task in reversed(tasks.values()):
        carry_out(task)


if __name__ == "__main__":
    main()
