"""Child processes, and the promise that whatever is started is removed however towtank ends."""

import atexit
import itertools
import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from towtank.core.errors import CannotTest, InputError, Source
from towtank.core.sentences import Sentence, msg
from towtank.drivers.process import reaper

ANSWER_TIME = 60.0
TAIL_LINES = 20
TAIL_BYTES = 4000
_GIVE_PATH = msg("give_path_from_suite", " Give a path from the suite's folder.")


class _Reaper:
    """The pipe to the one program that holds this process's unfinished clean-ups."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def tell(self, number: int, task: dict[str, Any] | None) -> None:
        with self._lock:
            self._process = self._process or subprocess.Popen(
                [sys.executable, "-I", "-S", reaper.__file__],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                start_new_session=True,
            )
            assert self._process.stdin
            line = json.dumps([number, task]).encode() + b"\n"
            with suppress(BrokenPipeError):
                while line:
                    line = line[os.write(self._process.stdin.fileno(), line) :]

    def finish(self) -> None:
        """Waits, so that nothing is left by the time the user has the prompt back."""
        with self._lock:
            process, self._process = self._process, None
        if process:
            with suppress(KeyboardInterrupt):
                process.communicate()

    def disown(self) -> None:
        """A forked copy of this process would keep the pipe open."""
        if self._process and self._process.stdin:
            self._process.stdin.close()
        self._lock, self._process = threading.Lock(), None


_reaper = _Reaper()
_numbers = itertools.count()
atexit.register(_reaper.finish)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reaper.disown)


class Cleanup:
    """A task for `reaper.carry_out`. If this process never gets to run it, the reaper does, the latest first."""

    def __init__(self, **task: Any) -> None:
        self._task: dict[str, Any] | None = task
        self._number = next(_numbers)
        self._lock = threading.Lock()
        _reaper.tell(self._number, task)

    def run(self) -> str | None:
        """Safe to repeat. Gives the reason if it failed."""
        with self._lock:
            if self._task is None:
                return None
            failure = reaper.carry_out(self._task)
            self.dismiss()
            return str(_still_there(failure)) if isinstance(failure, reaper.Leftover) else failure

    def dismiss(self) -> None:
        self._task = None
        _reaper.tell(self._number, None)


def _still_there(left: reaper.Leftover) -> Sentence:
    if left.folder:
        return msg("folder_not_deleted", "{folder} could not be deleted", folder=left.folder)
    return msg("processes_not_ended", "the processes {ids} could not be ended", ids=list(left.processes))


class ChildProcess:
    """A program in a session of its own, never run through a shell."""

    def __init__(
        self, words: Sequence[str], cwd: Path, env: Mapping[str, str], grace: float, marked: bool = True, **streams: Any
    ) -> None:
        """`marked` finds even the daemons that it starts, by a variable that they inherit."""
        mark = f"TOWTANK_CHILD_{secrets.token_hex(8)}" if marked else ""
        full = {**os.environ, **env, **({mark: "1"} if mark else {})}
        streams.setdefault("stdin", subprocess.DEVNULL)
        try:
            self.process = subprocess.Popen(words, cwd=cwd, env=full, start_new_session=True, bufsize=0, **streams)
        except (OSError, ValueError) as error:
            facts = {"program": words[0], "cause": getattr(error, "strerror", error)}
            raise CannotTest(msg("program_not_started", '"{program}" could not be started: {cause}', **facts)) from None
        self._cleanup = Cleanup(leader=self.process.pid, born=reaper.birth(self.process.pid), mark=mark, grace=grace)

    def ending(self) -> Sentence | None:
        """How it ended, if it has."""
        status = self.process.poll()
        if status is None:
            return None
        if status >= 0:
            return exited(status)
        name = signal.strsignal(-status)
        return msg("process_signalled", "was ended by signal {number} ({name})", number=-status, name=name)

    def end(self) -> str | None:
        failure = self._cleanup.run()
        self.process.poll()
        return failure

    def release(self) -> None:
        """Lets what it started live on."""
        self._cleanup.dismiss()


def call(
    words: list[str], cwd: Path, env: Mapping[str, str] | None = None, seconds: float = ANSWER_TIME, given: str = ""
) -> subprocess.CompletedProcess[str]:
    """Runs a program to its end, with `given` as its input."""
    # Files and not pipes, which an engine's daemons would inherit and hold open.
    with tempfile.TemporaryFile() as stdin, tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        stdin.write(given.encode())
        stdin.seek(0)
        child = ChildProcess(words, cwd, env or {}, grace=2, marked=False, stdin=stdin, stdout=output, stderr=errors)
        try:
            status = child.process.wait(seconds)
            child.release()
        except subprocess.TimeoutExpired:
            late = msg(
                "program_too_slow", "{program} did not finish in {seconds:g} s", program=words[0], seconds=seconds
            )
            return subprocess.CompletedProcess(words, 1, "", str(late))
        finally:
            child.end()
        output.seek(0)
        errors.seek(0)
        printed = (file.read().decode(errors="replace") for file in (output, errors))
        return subprocess.CompletedProcess(words, status, *printed)


def exited(status: int | None) -> Sentence:
    return msg("process_exited", "exited with status {status}", status=status)


def require_posix(what: Sentence, source: Source | None) -> None:
    if os.name != "posix":
        problem = msg("needs_posix", "{what} needs Linux or macOS. On Windows, run towtank in WSL.", what=what)
        raise InputError(problem, source)


def working_folder(folder: Path, cwd: str | None, source: Source | None) -> Path:
    path = (folder / (cwd or "")).absolute()
    if not path.is_dir():
        raise InputError(msg("cwd_missing", '"cwd" is {path}, which is not a folder.', path=path) + _GIVE_PATH, source)
    return path


def require_program(program: str, cwd: Path, env: Mapping[str, str], source: Source | None) -> None:
    path = cwd / program
    if os.sep not in program:
        if not shutil.which(program, path=env.get("PATH")):
            problem = msg("program_not_on_path", 'the program "{name}" is not on the PATH.', name=program)
            raise InputError(problem + msg("install_program", " Install it, or give its path."), source)
    elif not path.is_file():
        raise InputError(msg("program_missing", "the program {path} does not exist.", path=path) + _GIVE_PATH, source)
    elif not os.access(path, os.X_OK):
        problem = msg(
            "not_executable", "{path} is not executable. Put its interpreter first, or run chmod +x.", path=path
        )
        raise InputError(problem, source)


def last_lines(text: str) -> str:
    """Indented, to follow a colon in a message."""
    return "".join(f"\n  {line}" for line in text[-TAIL_BYTES:].strip().splitlines()[-TAIL_LINES:])
