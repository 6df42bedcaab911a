"""The machine-readable result. It holds the whole run, so `load_run` opens it too."""

from pathlib import Path

from towtank.core.result import TrialResult
from towtank.runs import Run, check_gates, records, suite_records, summarize
from towtank.runs.files import atomic_write
from towtank.runs.shards import part_passed


def write_json(run: Run, path: str | Path) -> None:
    """Written one trial at a time, so that only one trace is in memory."""
    head = {
        "format": records.FORMAT,
        "version": records.VERSION,
        "id": run.id,
        "passed": part_passed(run),
        "summary": summarize(run),
        "gates": [result.record() for result in check_gates(run)],
        "duration": run.duration,
        "provenance": run.provenance,
        "suites": suite_records.suites_record(run.suites),
    }
    with atomic_write(path) as stream:
        stream.write(_opened(head, "cases"))
        for position, case in enumerate(run.cases):
            stream.write(b",\n" if position else b"\n")
            stream.write(
                _opened({"id": case.info.id, "status": case.status} | records.case_record(case.info), "trials")
            )
            for number, trial in enumerate(case.trials):
                stream.write((b"," if number else b"") + records.dump(_trial(run, trial)))
            stream.write(b"]}")
        stream.write(b"\n]}\n")


def _opened(record: records.Record, key: str) -> bytes:
    """The record with one more key, whose list is left open."""
    return records.dump({**record, key: []}).removesuffix(b"]}")


def _trial(run: Run, trial: TrialResult) -> records.Record:
    trace = records.trace_record(run.trace_of(trial))
    # Scripts read these of any step without asking whether they are there.
    trace["steps"] = [{"id": 0, "kind": "", "name": "", "input": None, "output": None} | s for s in trace["steps"]]
    record = {**records.trial_record(trial), "reason": trial.reason, **trace}
    if trial.earlier_attempts:
        record["earlier_attempts"] = [_trial(run, earlier) for earlier in trial.earlier_attempts]
    return record
