"""One run, in its own process. It is the command line's runner, with a reporter that tells the page."""

import contextlib
import copy
import io
import json
import threading
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from towtank.commands.last_failed import CaseKey
from towtank.commands.run import SuiteRunner
from towtank.commands.selection import Selected, Selection, load_suites
from towtank.commands.warm.child import Channel
from towtank.core.errors import InputError, OverLimit
from towtank.core.options import Options
from towtank.core.result import CaseInfo, TrialResult
from towtank.core.sentences import Text, msg
from towtank.core.suite import Case, Suite
from towtank.core.trace import Step
from towtank.engine.preparation import PreparedCase
from towtank.redaction import Redactor
from towtank.redaction.traces import learn_trace, redacted_trace
from towtank.report.html.data import worded
from towtank.report.terminal import TerminalReporter
from towtank.runtime.recorder import Recorder
from towtank.store.records import Record, dump, trace_record
from towtank.store.run import Run
from towtank.workbench.api import shown
from towtank.workbench.runs.data import case_data

_INTERVAL = 0.1
_CASES_PER_SECOND_OF_REST = 10_000
"""The page is sent every status each time, so a large run reports less often."""
_MOST_FOLLOWED = 32
"""Of the trials in flight, so many have their steps sent."""


@dataclass(frozen=True)
class RunRequest:
    """What to run, and how."""

    files: tuple[str, ...]
    cases: tuple[CaseKey, ...] | None
    """None for whole suites, with their gates."""
    options: Options
    first: Collection[CaseKey] = ()
    is_on_save: bool = False


@dataclass
class Progress:
    """What has changed since the job last said."""

    run: str = ""
    planned: int = 0
    done: int = 0
    results: list[Record] = field(default_factory=list)
    running: list[CaseKey] = field(default_factory=list)
    steps: dict[CaseKey, list[Record]] = field(default_factory=dict)
    """Of running cases."""
    notices: list[object] = field(default_factory=list)


def run_cases(channel: Channel, order: RunRequest) -> None:
    reporter = _PageReporter(channel)
    selection = Selection() if order.cases is None else PickedCases(cases=order.cases)
    runner = SuiteRunner(reporter, order.options, selection, gates=order.cases is None, first=order.first)
    runner.is_watched, runner.on_prepared, runner.watch = order.is_on_save, channel.loaded, reporter.following
    runner.run(load_suites(order.files, reporter))


@dataclass(frozen=True)
class PickedCases(Selection):
    """The cases that were picked in the page."""

    cases: tuple[CaseKey, ...] = ()

    def cases_of(self, suite: Suite) -> list[Case]:
        picked = set(self.cases)
        return [case for case in suite.all_cases() if (suite.name, case.id) in picked]

    def apply(self, suites: Sequence[Suite]) -> Selected:
        if not any(map(self.cases_of, suites)):
            raise InputError(msg("picked_cases_gone", "nothing ran: the suite no longer has the chosen cases."))
        return super().apply(suites)


class _InFlight(NamedTuple):
    """A trial that has begun."""

    case: CaseKey
    recorder: Recorder
    redactor: Redactor

    def redacted_steps(self) -> list[Record]:
        # A copy, since the trial's own is learning on another thread.
        trace, redactor = self.recorder.trace(), copy.copy(self.redactor)
        try:
            learn_trace(trace, redactor)
            trace = redacted_trace(trace, redactor)
        except OverLimit:
            return []
        steps: list[Record] = json.loads(dump(trace_record(worded(trace))["steps"]))
        return steps


class _PageReporter(TerminalReporter):
    """Sends `Progress` at intervals, so that neither a step nor a trial waits for the page."""

    def __init__(self, channel: Channel) -> None:
        super().__init__(stream=io.StringIO())
        self._channel = channel
        self._lock = threading.RLock()
        self._run = Run("")
        self._planned = self._done = 0
        self._finished: set[CaseKey] = set()
        self._in_flight: dict[tuple[CaseKey, int], _InFlight] = {}
        self._steps_sent: dict[CaseKey, list[Step]] = {}
        self._told: dict[str, object] = {}

    def notice(self, text: Text) -> None:
        with self._lock:
            self._told.setdefault(str(text), shown(text))
        if self._run.id:
            self._send()

    def start(self, run: Run) -> None:
        self._run, self._planned = run, sum(case.info.planned_trials for case in run.cases)
        self._send()

    def trial(self, trial: TrialResult) -> None:
        with self._lock:
            self._done += 1
            self._finished.add(trial.case.key)
            self._in_flight.pop((trial.case.key, trial.number), None)

    def finish(self, run: Run, interrupted: bool = False, baseline: Run | None = None) -> None:
        """Nothing is left to say: the page reads a finished run from the store."""

    @contextlib.contextmanager
    def following(self, cases: Sequence[PreparedCase], folder: Path) -> Iterator[None]:
        for prepared in cases:
            prepared.loaded.on_trial = self._begin
        ended = threading.Event()

        def send_now_and_then() -> None:
            while not ended.wait(_INTERVAL + len(cases) / _CASES_PER_SECOND_OF_REST):
                self._send()

        threading.Thread(target=send_now_and_then, name="progress of towtank", daemon=True).start()
        try:
            yield
        finally:
            ended.set()
            self._send()

    def _begin(self, case: CaseInfo, number: int, recorder: Recorder, redactor: Redactor) -> None:
        with self._lock:
            self._in_flight[case.key, number] = _InFlight(case.key, recorder, redactor)

    def _send(self) -> None:
        with self._lock:
            finished, self._finished = self._finished, set()
            # Of a case's trials, the oldest is shown.
            running = {trial.case: trial for trial in reversed(self._in_flight.values())}
            progress = Progress(self._run.id, self._planned, self._done, notices=list(self._told.values()))
        progress.running = list(running)[::-1]
        cases = (self._run.find(*key) for key in finished)
        progress.results = [case_data(self._run, case) for case in cases if case]
        steps = {key: list(running[key].recorder.steps) for key in progress.running[:_MOST_FOLLOWED]}
        progress.steps = {
            key: running[key].redacted_steps() for key in steps if steps[key] != self._steps_sent.get(key)
        }
        self._steps_sent = steps
        self._channel.send(progress)
