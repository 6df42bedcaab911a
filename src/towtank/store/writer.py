"""Stores a run as it goes: a header, then one line for each finished trial."""

import contextlib
import datetime
import os
import re
import shutil
import threading
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, BinaryIO, Self

from towtank.core.errors import InputError
from towtank.core.result import CaseInfo, TrialResult
from towtank.core.values import plain
from towtank.files.writing import atomic_write, cannot_write, explaining_failure, lock_run_folder
from towtank.redaction import Redactor, environment_secrets
from towtank.store import gate_plan, records
from towtank.store.formats import RUN
from towtank.store.gate_plan import GatePlan
from towtank.store.records import pack
from towtank.store.run import HEADER, RUNS, STORE, Run, load_run, read_header
from towtank.store.searches import SearchResult

TRIALS = "trials.jsonl"


class RunWriter:
    """Appends to a stored run.

    Each process has a file of its own. `run` holds what this one wrote; `load_run(folder)` holds it all.
    """

    def __init__(self, run: Run, folder: Path, file_name: str, claim: BinaryIO | None = None) -> None:
        self.run = run
        self.folder = folder
        self.part = Path(file_name).stem.partition("-")[2]
        """Empty for the process that created the run."""
        self._path = str(folder / file_name)
        self._began = time.perf_counter()
        self._lock = threading.RLock()
        self._claim = claim
        with explaining_failure(self._path):
            # Unbuffered, so that a line is the system's to keep before `add` returns.
            self._file = open(self._path, "a+b", buffering=0)  # noqa: SIM115
            self._size = _end_of_last_line(self._file)
            self._file.truncate(self._size)

    @classmethod
    def create(
        cls,
        origin: dict[str, Any],
        gates: Mapping[str, GatePlan] | None = None,
        planned: Iterable[CaseInfo] = (),
        root: Path = Path(),
        shelf: str = RUNS,
    ) -> Self:
        """Starts a run in the store of `root`. `origin` is its provenance, and `gates` has a plan for each suite."""
        # Ids sort by time, which is how the latest run is found.
        id = f"{datetime.datetime.now(datetime.UTC):%Y%m%d-%H%M%S-%f}-{os.urandom(2).hex()}"
        store = root.absolute() / STORE
        folder = store / shelf / id
        run = Run(id, origin, dict(gates or {}), folder)
        header = RUN.header | {"id": id, "provenance": origin} | _plan_record(run.suites, run.plan(planned))
        with explaining_failure(store):
            folder.mkdir(parents=True)
        with contextlib.ExitStack() as undo:
            undo.callback(shutil.rmtree, folder, ignore_errors=True)
            keep_out_of_git(store)
            # Before the header, which is what makes the run visible to others.
            claim = undo.enter_context(lock_run_folder(folder))
            records.write_record(folder / HEADER, header)
            writer = cls(run, folder, TRIALS, claim)
            undo.pop_all()
        return writer

    @classmethod
    def reopen(cls, folder: Path) -> Self:
        """Takes over a run that no process writes any more. `run` holds all that it has."""
        with contextlib.ExitStack() as undo:
            claim = undo.enter_context(lock_run_folder(folder))
            writer = cls(load_run(folder), folder, TRIALS, claim)
            undo.pop_all()
        return writer

    @classmethod
    def join(cls, folder: str | Path, part: str) -> Self:
        """Adds to a run that another process created. `part` must differ between writers that are open at once."""
        folder = Path(folder).absolute()
        name = re.sub(r"[^\w.-]", lambda match: f"%{ord(match[0]):x}", part)
        return cls(read_header(folder), folder, f"trials-{name}.jsonl")

    def plan(self, gates: Mapping[str, GatePlan], planned: Iterable[CaseInfo]) -> None:
        """Adds suites and cases that were not known at the start. Those that are known already are skipped."""
        with self._lock:
            suites = {name: plan for name, plan in gates.items() if name not in self.run.suites}
            self.run.suites.update(suites)
            cases = self.run.plan(planned)
            if suites or cases:
                self._append({"type": "plan", **_plan_record(suites, cases)})

    def add(self, *trials: TrialResult) -> None:
        """Stores the trials in one write, and drops their traces from memory. `Run.trace_of` reads one back."""
        lines = [self._trial_line(trial) for trial in trials]
        with self._lock:
            run = self.run
            if unplanned := [trial.case for trial in trials if not run.find(trial.case.suite, trial.case.id)]:
                self.plan({}, unplanned)
            offset = self._write(b"\n".join([*lines, b""]))
            for place, trial in enumerate(trials):
                trial.stored_at, trial.trace, trial.raw_trace = (self._path, offset), None, None
                for earlier in trial.earlier_attempts:
                    earlier.stored_at, earlier.trace, earlier.raw_trace = trial.stored_at, None, None
                run.add(trial)
                offset += len(lines[place]) + 1

    def add_search(self, search: SearchResult) -> None:
        with self._lock:
            self._append({"type": "search", **search.record()})
            self.run.add_search(search)

    def note_environment(self, suite: str, facts: Mapping[str, Any]) -> None:
        """What a suite ran against, such as an image's digest."""
        facts = Redactor(environment_secrets()).redact(plain(facts))
        with self._lock:
            self.run.note_environment(suite, dict(facts))
            self._append({"type": "environment", "suite": suite, "facts": facts})

    def resume(self, dropped: Iterable[TrialResult]) -> None:
        """Notes that a reopened run goes on, and that these stored trials no longer count."""
        keys = [(*trial.case.key, trial.number) for trial in dropped]
        with self._lock:
            self._append({"type": "resume", "dropped": keys})
            self._began -= self.run.duration or 0.0
            self.run.resume(keys)

    def close(self, duration: float | None = None) -> None:
        """`duration` is for a run whose trials ran elsewhere."""
        with self._lock:
            if not self._file.closed:
                with self._claim or contextlib.nullcontext(), self._file:
                    if self.run.duration is None:
                        self.run.duration = duration or round(time.perf_counter() - self._began, 6)
                        self._append({"type": "end", "duration": self.run.duration})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        # On a full disk the last line fails too, which must not hide the first failure.
        with contextlib.suppress(InputError) if failure else contextlib.nullcontext():
            self.close()

    def _trial_line(self, trial: TrialResult) -> bytes:
        record = {"type": "trial", "suite": trial.case.suite, "case": trial.case.id, **self._attempt_record(trial)}
        if trial.earlier_attempts:
            record["earlier_attempts"] = list(map(self._attempt_record, trial.earlier_attempts))
        return records.dump(record)

    def _attempt_record(self, attempt: TrialResult) -> records.Record:
        record = records.trial_record(attempt)
        record["trace"] = pack(self.run.trace_of(attempt))
        return record

    def _append(self, record: records.Record) -> None:
        self._write(records.dump(record) + b"\n")

    def _write(self, lines: bytes) -> int:
        """Returns the offset of the first line."""
        rest, offset = lines, self._size
        try:
            while rest:
                rest = rest[self._file.write(rest) :]
            self._size += len(lines)
        except BaseException as error:
            # A full disk or Ctrl-C must not leave half a line for the next one to continue.
            if rest:
                with contextlib.suppress(OSError):
                    self._file.truncate(offset)
            else:
                self._size = offset + len(lines)
            if isinstance(error, OSError):
                raise cannot_write(self._path, error) from error
            raise
        return offset


def _plan_record(suites: Mapping[str, GatePlan], cases: Iterable[CaseInfo]) -> records.Record:
    return {"suites": gate_plan.suites_record(suites), "cases": list(map(records.stored_case, cases))}


def _end_of_last_line(file: BinaryIO) -> int:
    end = file.seek(0, os.SEEK_END)
    while end:
        start = file.seek(max(end - 2**16, 0))
        if (at := file.read(end - start).rfind(b"\n")) >= 0:
            return start + at + 1
        end = start
    return 0


def keep_out_of_git(store: Path) -> None:
    if not (store / ".gitignore").exists():
        with atomic_write(store / ".gitignore") as stream:
            stream.write(b"*\n")
