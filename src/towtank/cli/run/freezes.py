"""Handles a run that is frozen by code which keeps the GIL: the sentinel ends it, and `--resume` fails the trial."""

import contextlib
import faulthandler
import functools
import json
import linecache
import mmap
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextvars import Context
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from towtank.core.lazy_pattern import lazy_pattern
from towtank.core.result import TrialResult
from towtank.core.sentences import Sentence, lines, msg, read_sentence
from towtank.core.trace import Trace
from towtank.core.verdict import Verdict
from towtank.core.words import word
from towtank.files.json import appended_lines
from towtank.runtime.imports import is_user_file, short_path
from towtank.runtime.recorder import call_site
from towtank.store.formats import FROZEN_TRIAL

if TYPE_CHECKING:
    from towtank.engine.preparation import PreparedCase
    from towtank.store.writer import RunWriter

GRACE = 10.0
"""Beyond the longest time limit. Loading a large extension module keeps the GIL too."""
_BEAT_INTERVAL = 0.25
_FILE = "frozen.jsonl"
NOTE_SIZE = 4096
_LONGEST_SEED = NOTE_SIZE - 64
_SHOW_CURSOR = "\x1b[?25h"
_FRAME = lazy_pattern(r'^  File "(.*)", line (\d+) in (.*)$', re.M)
_ADVICE = msg(
    "call_keeps_gil",
    "The call keeps the GIL, so nothing can interrupt it. Bound its work, or move it to another process.",
)


@contextlib.contextmanager
def watched(cases: Sequence["PreparedCase"], folder: Path) -> Iterator[None]:
    """For a process that is towtank's to end. Where no sentinel can be had, the run goes on without."""
    runs_python_agent = any(each.loaded.driver.in_process and not each.traces for each in cases)
    with contextlib.ExitStack() as cleanup:
        if sys.platform != "win32" and runs_python_agent:
            with contextlib.suppress(OSError):
                _start_sentinel(cases, folder, cleanup)
        yield


def _start_sentinel(cases: Sequence["PreparedCase"], folder: Path, cleanup: contextlib.ExitStack) -> None:
    from towtank.engine.loop import shared_loop
    from towtank.patching.event_loop import before_each_callback

    file = cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    file.write(bytes(NOTE_SIZE))
    file.flush()
    note = _Note(mmap.mmap(file.fileno(), NOTE_SIZE), all(each.loaded.concurrency == 1 for each in cases))
    facts = os.getpid(), file.fileno(), max(prepared.timeout for prepared in cases) + GRACE, folder
    search_path = Path(__file__).parents[3], *sys.path
    command = [sys.executable, "-I", "-S", *map(str, (Path(__file__).with_name("sentinel.py"), *facts, *search_path))]
    # In a session of its own, which Ctrl-C and Ctrl-Z do not reach.
    child = subprocess.Popen(command, 0, stdin=subprocess.PIPE, pass_fds=[file.fileno()], start_new_session=True)
    cleanup.enter_context(child)
    cleanup.callback(child.kill)
    assert child.stdin
    pipe, ended = child.stdin.fileno(), threading.Event()
    faulthandler.register(signal.SIGURG, pipe)
    cleanup.callback(faulthandler.unregister, signal.SIGURG)

    def beat() -> None:
        with contextlib.suppress(OSError):
            while not ended.wait(_BEAT_INTERVAL):
                os.write(pipe, b"\0")

    heart = threading.Thread(target=beat, name="heartbeat of towtank", daemon=True)
    heart.start()
    cleanup.callback(heart.join, 1)
    cleanup.callback(ended.set)
    cleanup.enter_context(before_each_callback(shared_loop(), note.take))


class _Note:
    """Memory that the sentinel can read: whether a trial has the loop now, then the facts of the last that had it."""

    def __init__(self, memory: mmap.mmap, is_serial: bool) -> None:
        self._memory, self._seed = memory, ""
        of_run = b"%d %d" % (is_serial, threading.main_thread().ident or 0)
        self._heading = functools.cache(lambda thread: b"\1%b %d " % (of_run, thread))

    def take(self, context: Context) -> None:
        at = context.get(call_site)
        if at is None:
            self._memory[0] = False
        elif at.recorder.seed is self._seed:
            self._memory[0] = True
        else:
            self._seed = at.recorder.seed
            text = self._seed.encode("utf-8", "replace")[:_LONGEST_SEED]
            note = self._heading(threading.get_ident()) + text + b"\0"
            self._memory[: len(note)] = note


class _Frame(NamedTuple):
    """One line of faulthandler's dump."""

    file: str
    line: int
    function: str

    def runs(self, function: str, *path: str) -> bool:
        return self.function == function and self.file.endswith(os.path.join(*path))

    def describe(self) -> Sentence:
        line = linecache.getline(self.file, self.line).strip()
        return msg("blocked_at", "at {place}: {line}", place=f"{short_path(self.file)}:{self.line}", line=line)


def _threads(stacks: bytes) -> dict[int, list[_Frame]]:
    """From faulthandler's dump. The innermost frame is first."""
    _, *parts = re.split(r"(?m)^(?:Current t|T)hread (0x[0-9a-f]+).*$", stacks.decode("unicode_escape", "replace"))
    return {
        int(ident, 16): [_Frame(file, int(line), function) for file, line, function in _FRAME.findall(text)]
        for ident, text in zip(parts[::2], parts[1::2], strict=True)
    }


def _is_suspect(frames: list[_Frame], has_loop: bool) -> bool:
    if any(frame.runs("_run_forever", "engine", "loop.py") for frame in frames):
        # Any other such thread is one that the loop has left behind.
        return has_loop and any(frame.runs("_run", "asyncio", "events.py") for frame in frames)
    return any(is_user_file(frame.file) or frame.runs("work", "runtime", "threads.py") for frame in frames)


def report_freeze(stacks: bytes, note: bytes, seconds: float, folder: str) -> None:
    """In the sentinel. The dump does not say which thread has the GIL, so no trial is blamed if another could be."""
    from towtank.report.text import inert

    facts = note[1:].partition(b"\0")[0].decode("utf-8", "replace") or "0 0 0 "
    is_serial, main, loop, seed = facts.split(" ", 3)
    threads = {
        n: frames for n, frames in _threads(stacks).items() if n != int(main) and _is_suspect(frames, n == int(loop))
    }
    places = [next((frame for frame in frames if is_user_file(frame.file)), frames[0]) for frames in threads.values()]
    where = lines(*dict.fromkeys(place.describe() for place in places), _ADVICE)
    if seed and (is_serial == "1" or (note[0] and list(threads) == [int(loop)])):
        suite, _, rest = seed.partition("\n")
        case, _, number = rest.rpartition("\n")
        reason = lines(
            msg(
                "trial_froze",
                "the trial froze the process for {limit:g} s, which is past every time limit",
                limit=seconds,
            ),
            where,
        )
        record = {"version": FROZEN_TRIAL.version, "suite": suite, "case": case, "number": int(number)}
        with contextlib.suppress(OSError), open(Path(folder, _FILE), "a", encoding="utf-8") as file:
            print(json.dumps(record | {"reason": str(reason), "sentence": msgspec.to_builtins(reason)}), file=file)
        text = f"{str(word('fail')).upper()} {case}  {suite}\n{reason}"
        remedy = msg("resume_skips_frozen_trial", "--resume, which fails this trial without running it")
    else:
        text = str(
            msg(
                "process_frozen",
                "A trial froze the process for {seconds:g} s, which is past every time limit\n{where}",
                seconds=seconds,
                where=where,
            )
        )
        remedy = msg("resume_to_find_frozen_case", "--resume --concurrency 1, which finds its case")
    ending = msg(
        "frozen_run_killed",
        "The run is killed, and its stored trials are kept. To run the rest, give the same command with {remedy}.",
        remedy=remedy,
    )
    # The progress bar has hidden the cursor, and will get no chance to show it again.
    cursor = _SHOW_CURSOR if sys.stderr.isatty() else ""
    print(cursor, inert(text).replace("\n", "\n  "), ending, sep="\n", file=sys.stderr, flush=True)


def fail_frozen(writer: "RunWriter") -> None:
    """Stores the failure of each trial that froze a reopened run, so that it does not start again."""
    try:
        records = [line.value for line in appended_lines(writer.folder / _FILE)]
    except OSError:
        return
    for found in records:
        try:
            case, number = writer.run.find(found["suite"], found["case"]), int(found["number"])
            reason = read_sentence(found["sentence"]) if "sentence" in found else str(found["reason"])
            problem = Verdict("fail", reason, check="timeout")
        except (ValueError, LookupError, TypeError, RecursionError):
            # That trial only runs again.
            continue
        if case and all(trial.number != number for trial in case.trials):
            writer.add(TrialResult(case.info, number, "fail", problems=[problem], trace=Trace((), frozenset())))
