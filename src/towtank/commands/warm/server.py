"""The warm process. It imports what it is told to, never runs the user's code, and forks for each job.

Where it cannot fork safely it becomes the job, and the front end starts another to stand by.
"""

import contextlib
import gc
import os
import signal
import sys
import threading
from multiprocessing import reduction
from multiprocessing.connection import Connection

from towtank.commands.warm.child import kill, run_job
from towtank.commands.warm.preloading import Preloaded
from towtank.commands.warm.usage import Imports, UsageMonitor

_REAPING_INTERVAL = 0.01


def serve(control: Connection, may_fork: bool) -> None:
    """Takes `Imports`, or a job's work and then its connection. Ends after `control` and its jobs have."""
    # Only the front end hears Ctrl-C, and it passes that on.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform != "win32":
        os.setpgid(0, 0)
        # Outside the terminal's foreground, `stty tostop` would suspend a job that prints.
        signal.signal(signal.SIGTTOU, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    usage = UsageMonitor()
    preloaded = Preloaded(usage)
    jobs: dict[int, Connection] = {}
    # The front end may be gone at any moment.
    with contextlib.suppress(EOFError, OSError):
        while True:
            while jobs and not control.poll(_REAPING_INTERVAL):
                _reap(jobs, os.WNOHANG)
            request = control.recv()
            if isinstance(request, Imports):
                preloaded.add(request)
                # A job's collector would otherwise soon go over, and so copy, all that is imported.
                gc.collect()
                continue
            connection, work = type(control)(reduction.recv_handle(control)), request
            if sys.platform != "win32":
                os.set_inheritable(connection.fileno(), False)
            if preloaded.is_outdated():
                connection.send(("unsuitable", set()))
                connection.close()
            elif not (may_fork and _is_safe_to_fork()):
                control.close()
                connection.send(("in_place", None))
                run_job(connection, work, usage, preloaded)
            elif process := os.fork():
                jobs[process] = connection
            else:
                for inherited in (control, *jobs.values()):
                    inherited.close()
                run_job(connection, work, usage, preloaded)
    while jobs:
        _reap(jobs, 0)
    os._exit(0)


def _is_safe_to_fork() -> bool:
    """A thread that an import started would be missing in the child. macOS's own libraries crash after a fork."""
    return hasattr(os, "fork") and sys.platform != "darwin" and threading.active_count() == 1


def _reap(jobs: dict[int, Connection], flags: int) -> None:
    for process in list(jobs):
        ended, status = os.waitpid(process, flags)
        if ended:
            kill(process)
            with jobs.pop(process) as connection, contextlib.suppress(OSError):
                connection.send(("ended", os.waitstatus_to_exitcode(status)))
