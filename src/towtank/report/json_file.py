"""The machine-readable result. It holds the whole run, so `load_run` opens it too.

Each model step has its whole request, so unlike the store it grows with the square of a conversation's length.
"""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from towtank.analysis.gates import check_gates, run_passed
from towtank.analysis.summary import summarize
from towtank.core.result import TrialResult
from towtank.core.trace import Trace
from towtank.files.writing import atomic_write
from towtank.report.expectation import trial_reason
from towtank.report.marks import with_skipped
from towtank.store import gate_plan, records
from towtank.store.formats import RUN, TRACES
from towtank.store.run import Run

_OF_EVERY_STEP = {"id": 0, "kind": "", "name": "", "input": None, "output": None}


def write_json(run: Run, path: str | Path) -> None:
    """Written one trial at a time, so that only one trace is in memory."""
    head = {
        **RUN.header,
        "id": run.id,
        "passed": run_passed(run),
        "summary": summarize(run),
        "gates": [result.record() for result in check_gates(run)],
        "searches": [search.record() for search in run.searches.values()],
        "duration": run.duration,
        "provenance": run.provenance,
        "suites": gate_plan.suites_record(run.suites),
    }
    with atomic_write(path, sync=False) as stream:
        stream.write(_opened(head, "cases"))
        for position, case in enumerate(with_skipped(run)):
            status = case.status if case.info.skip is None else "skipped"
            facts = {"id": case.info.id, "status": status} | records.case_record(case.info)
            stream.write((b",\n" if position else b"\n") + _opened(facts, "trials"))
            for number, trial in enumerate(case.trials):
                stream.write((b"," if number else b"") + records.dump(_trial(run, trial)))
            stream.write(b"]}")
        stream.write(b"\n]}\n")


def write_traces(
    traces: Iterable[tuple[dict[str, Any], Trace]], path: str | Path, closing: Callable[[], dict[str, Any]]
) -> None:
    """`closing` gives the keys that are known only once all traces have been read."""
    with atomic_write(path, sync=False) as stream:
        stream.write(_opened(TRACES.header, "traces"))
        for position, (head, trace) in enumerate(traces):
            stream.write((b",\n" if position else b"\n") + records.dump(head | _exported_trace(trace)))
        stream.write(b"\n]," + records.dump(closing())[1:] + b"\n")


def _opened(record: records.Record, key: str) -> bytes:
    """The record with one more key, whose list is left open."""
    return records.dump({**record, key: []}).removesuffix(b"]}")


def _trial(run: Run, trial: TrialResult) -> records.Record:
    record = records.trial_record(trial) | {"reason": trial_reason(trial), "code": trial.sentence.code}
    record |= _exported_trace(run.trace_of(trial))
    if trial.earlier_attempts:
        record["earlier_attempts"] = [_trial(run, earlier) for earlier in trial.earlier_attempts]
    return record


def _exported_trace(trace: Trace) -> records.Record:
    """Unlike a stored one, each step has the keys that scripts read without asking whether they are there."""
    record = records.trace_record(trace)
    record["steps"] = [_OF_EVERY_STEP | step for step in record["steps"]]
    return record
