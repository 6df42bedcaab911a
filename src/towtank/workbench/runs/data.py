"""Runs and cases as the page lists them."""

from collections import Counter

from towtank.analysis.gates import run_passed
from towtank.core.result import CaseResult
from towtank.report.explanation import representative_trial
from towtank.report.html.happened import what_happened
from towtank.store.records import Record
from towtank.store.run import Run


def case_data(run: Run, case: CaseResult) -> Record:
    """The page's `CaseStatus`."""
    failed = representative_trial(case) if case.status != "pass" else None
    return {
        "run": run.id,
        "suite": case.info.suite,
        "id": case.info.id,
        "status": case.status,
        "trials": len(case.trials),
        "passes": case.passes,
        "seconds": sum(trial.duration for trial in case.trials),
        "happened": what_happened(failed, run.trace_of(failed)) if failed else "",
    }


def run_data(run: Run) -> Record:
    """The page's `RunSummary`."""
    return {
        "id": run.id,
        "started": run.provenance.get("started"),
        "seconds": run.duration,
        "commit": run.provenance.get("git_commit"),
        "mode": run.options.get("mode", "live"),
        "suites": list(dict.fromkeys(case.info.suite for case in run.cases)),
        "cases": len(run.cases),
        "counts": Counter(case.status for case in run.cases if case.trials),
        "complete": run.is_complete,
        "passed": run_passed(run),
    }
