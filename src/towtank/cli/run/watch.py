"""`towtank run --watch`: runs in a fresh process, and again on each save."""

import contextlib
import os
import queue
import sys
import threading
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NoReturn

from towtank.cli import show_refusal
from towtank.cli.options import Flags, from_flags
from towtank.commands.last_failed import CaseKey
from towtank.commands.outputs import Outputs
from towtank.commands.saves import Saves
from towtank.commands.selection import load_suites
from towtank.commands.warm.child import Channel
from towtank.commands.warm.process import Job, WarmProcess
from towtank.core.errors import InputError
from towtank.core.sentences import Sentence, msg
from towtank.files.watching import stamp_of
from towtank.report.screen import Screen
from towtank.runtime.imports import short_path
from towtank.store.run import first_few

if TYPE_CHECKING:
    from towtank.commands.run import SuiteRunner

MakeRunner = Callable[[Flags], "SuiteRunner"]
_INTERVAL = 0.02
_NOT_REPEATABLE = ("resume", "shard", "ray", "prune", "recheck")


@dataclass(frozen=True)
class _Request:
    """One run, as the front end asks for it."""

    make_runner: MakeRunner
    paths: tuple[str, ...]
    flags: dict[str, Any]
    first: Collection[CaseKey] = ()


class _Results:
    """The output files of a watch. One that a run did not write anew would pass for the verdict on the last save."""

    def __init__(self, flags: Flags) -> None:
        outputs = from_flags(Outputs, flags)
        self._json = outputs.json and os.path.abspath(outputs.json)
        shared = os.environ.get("GITHUB_STEP_SUMMARY")
        self._paths = [os.path.abspath(path) for path in outputs.files.values() if path != shared]
        self._written: dict[str, tuple[int, ...]] = {}

    def remove_outdated(self, job: Job) -> None:
        """Only files that an earlier run wrote, and that nobody has changed since."""
        for path in self._paths:
            status = stamp_of(path).status
            if status == self._written.get(path):
                with contextlib.suppress(OSError):
                    os.remove(path)
            elif path in job.files.written and os.path.isfile(path) and not os.path.islink(path):
                is_baseline = path == self._json and path in job.files.read
                self._written[path] = () if is_baseline else status


def watch(make_runner: MakeRunner, paths: tuple[str, ...], flags: Flags) -> NoReturn:
    """Ends only with Ctrl-C."""
    _require_watchable(flags)
    screen, saves, entered = Screen(sys.stdout), Saves(paths), _lines_entered()
    if (flags["workers"] or 1) > 1:
        screen.note(msg("watch_needs_one_process", "--watch uses no workers, since it must see each file that is read"))
    as_written = dict(flags, real_writes=False, workers=None)
    on_save = dict(as_written, holds_writes=not flags["real_writes"], refuses_live_models=not flags["spend"])
    request, failed = _Request(make_runner, paths, as_written), set[CaseKey]()
    results = _Results(flags)
    with WarmProcess() as warm:
        while True:
            job = warm.start(_run_once, request)
            saved = _wait_for_job(job, saves)
            results.remove_outdated(job)
            for key, has_passed in (job.result or {}).items():
                if has_passed:
                    failed.discard(key)
                else:
                    failed.add(key)
            if not saved:
                _show_crash(job, screen)
            saved |= saves.after_run(job.files)
            if not saved:
                screen.write(str(_waiting_line()), "dim")
            while not saved and entered.empty():
                saved = saves.wait(5 * _INTERVAL)
            screen.write()
            if saved:
                names = first_few(sorted(map(short_path, saved)))
                screen.write(str(msg("watch_changed", "Changed: {files}", files=names)), "bold")
            while not entered.empty():
                entered.get()
            request = replace(request, flags=on_save if saved else as_written, first=failed)


def _require_watchable(flags: Flags) -> None:
    for name in _NOT_REPEATABLE:
        if flags.get(name):
            raise InputError(msg("not_with_watch", "--{flag} does not go with --watch. Leave one out.", flag=name))
    if flags["mode"] == "record" and not (flags["spend"] and flags["real_writes"]):
        reason = msg(
            "watch_would_record",
            "recording on every save calls real models and tools. To allow that, add --spend and --real-writes.",
        )
        raise InputError(reason)


def _wait_for_job(job: Job, saves: Saves) -> set[str]:
    """Waits for the job's end. Saving code stops it, and those files are returned."""
    saved: set[str] = set()
    try:
        while not job.wait(_INTERVAL):
            saved |= saves.during_run(job.files)
            if saved:
                job.stop()
    except KeyboardInterrupt:
        job.stop()
        job.wait()
        raise
    return saved


def _show_crash(job: Job, screen: Screen) -> None:
    if job.failure:
        screen.write(job.failure.rstrip())
    elif job.result is None:
        ending = msg("watch_run_died", "The run's process ended early, with status {status}.", status=job.exit_code)
        screen.write(str(ending), "bold red")


def _waiting_line() -> Sentence:
    if _has_keyboard():
        return msg("watching_with_keys", "Watching for changes. Enter runs the cases as written, and Ctrl-C ends.")
    return msg("watching", "Watching for changes. Ctrl-C ends.")


def _has_keyboard() -> bool:
    if not (sys.stdin and sys.stdin.isatty()):
        return False
    try:
        # Reading would suspend a job in the shell's background.
        return sys.platform == "win32" or os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return False


def _lines_entered() -> "queue.SimpleQueue[bytes]":
    entered: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        # Unbuffered, since Python aborts at exit if a thread holds the lock of `sys.stdin`.
        with contextlib.suppress(OSError), open(0, "rb", buffering=0, closefd=False) as keyboard:
            for line in keyboard:
                entered.put(line)

    if _has_keyboard():
        threading.Thread(target=listen, name="keyboard of towtank", daemon=True).start()
    return entered


def _run_once(channel: Channel, request: _Request) -> dict[CaseKey, bool]:
    """In the job's process. Returns whether each case that ran has passed."""
    try:
        runner = request.make_runner(request.flags)
        runner.first, runner.on_prepared, runner.is_watched = request.first, channel.loaded, True
        run = runner.run(load_suites(request.paths, runner.reporter))
    except InputError as error:
        channel.load_failed()
        show_refusal(error)
        return {}
    return {case.info.key: case.status == "pass" for case in run.cases if case.trials}
