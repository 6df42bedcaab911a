"""A stored run, one of its cases, and how either differs from an earlier run."""

import functools
import tempfile
from collections.abc import Iterable
from pathlib import Path

import msgspec
from aiohttp import web

from towtank.analysis.comparison import compare_runs
from towtank.analysis.divergence import PromptChanges, VolatileMask
from towtank.analysis.gates import check_gates
from towtank.analysis.pairing import Pair, pair_cases
from towtank.core.errors import InputError
from towtank.core.result import CaseResult, TrialResult
from towtank.core.sentences import msg
from towtank.files.watching import stamp_of
from towtank.report.explanation import again_for, representative_trial
from towtank.report.html.data import attempt_data, localized, worded
from towtank.report.html.set_aside import set_aside_data
from towtank.store.records import Record, pack
from towtank.store.run import Run, load_run
from towtank.workbench.api import Api
from towtank.workbench.bench import Workbench
from towtank.workbench.runs.data import case_data, run_data

api = Api()
_MOST_PROMPTS_READ = 500
"""Of a comparison's cases, so many have their requests compared."""


class OfRun(msgspec.Struct):
    """A run by its id, and perhaps one to compare it with."""

    run: str
    baseline: str = ""


class OfCase(OfRun, kw_only=True):
    """One case of a run. Without a number, the trial is the one that tells most."""

    suite: str
    case: str
    trial: int = 0


def stored_run(bench: Workbench, id: str) -> Run:
    return _load(*_stamped(bench, id))


def run_in_full(bench: Workbench, id: str) -> Record:
    """The page's `StoredRun`."""
    return _in_full(*_stamped(bench, id))


def _stamped(bench: Workbench, id: str) -> tuple[Path, tuple[object, ...]]:
    """A run's folder, and the stamps that tell a cache when its files have changed."""
    folder = bench.project.run_folder(id)
    return folder, tuple(stamp_of(str(file)).status for file in sorted(folder.glob("*.json*")))


@functools.lru_cache(4)
def _load(folder: Path, stamps: tuple[object, ...]) -> Run:
    return load_run(folder)


@functools.lru_cache(4)
def _in_full(folder: Path, stamps: tuple[object, ...]) -> Record:
    run = _load(folder, stamps)
    gates = [localized(gate.record()) for gate in check_gates(run) if gate.gate]
    results = [case_data(run, case) for case in run.cases]
    return run_data(run) | {"gates": gates, "results": results, "set_aside": set_aside_data(run)}


@api.get("runs/one")
def one_run(bench: Workbench, asked: OfRun) -> Record:
    return run_in_full(bench, asked.run)


@api.get("runs/failures")
def failures(bench: Workbench, asked: OfRun) -> Record:
    """As `runs/one`, with only the results that did not pass."""
    run = run_in_full(bench, asked.run)
    return run | {"results": [case for case in run["results"] if case["trials"] and case["status"] != "pass"]}


@api.get("runs/comparison")
def comparison(bench: Workbench, asked: OfRun) -> Record:
    compared = compare_runs(stored_run(bench, asked.baseline), stored_run(bench, asked.run))
    # A prompt that has changed is worth seeing also where no verdict has.
    changed_first = sorted(compared.pairs, key=lambda pair: not pair.change)[:_MOST_PROMPTS_READ]
    before = [[pair.b.info.suite, pair.id, pair.a.status] for pair in compared.pairs]
    prompts = _prompt_changes(compared.a, compared.b, changed_first)
    record: Record = localized(compared.record())
    return record | {"prompt_changes": prompts, "before": before}


@api.get("runs/case")
def one_case(bench: Workbench, asked: OfCase) -> Record:
    run = stored_run(bench, asked.run)
    case = run.find(asked.suite, asked.case)
    if not (case and case.trials):
        raise InputError(msg("case_not_in_run", 'run {run} has no trial of "{case}".', run=run.id, case=asked.case))
    trial = next((each for each in case.trials if each.number == asked.trial), _shown_trial(case))
    data = {
        "result": case_data(run, case),
        "started": run.provenance.get("started"),
        "description": case.info.description,
        "trials": [{"number": each.number, "status": each.status} for each in case.trials],
        "attempts": [attempt_data(each, run.trace_of(each)) for each in (*trial.earlier_attempts, trial)],
        "again": again_for(run)(case.info),
    }
    return data | {"before": _before(stored_run(bench, asked.baseline), run, case) if asked.baseline else None}


@api.get("runs/report")
def report(bench: Workbench, asked: OfRun) -> web.Response:
    """The static report, which brings its own content policy."""
    from towtank.report.html.page import write_html

    baseline = stored_run(bench, asked.baseline) if asked.baseline else None
    with tempfile.TemporaryDirectory(dir=bench.project.state_folder("reports")) as folder:
        write_html(stored_run(bench, asked.run), page := Path(folder, "report.html"), baseline=baseline)
        headers = {"Content-Security-Policy": "frame-ancestors 'none'"}
        return web.Response(body=page.read_bytes(), content_type="text/html", headers=headers)


def _shown_trial(case: CaseResult) -> TrialResult:
    return representative_trial(case) or case.trials[0]


def _before(baseline: Run, run: Run, case: CaseResult) -> Record | None:
    pairs, _, _ = pair_cases(baseline.cases, run.cases)
    pair = next((pair for pair in pairs if pair.b is case and pair.a.trials), None)
    if pair is None:
        return None
    trace = worded(baseline.trace_of(_shown_trial(pair.a)))
    return {"status": pair.a.status, "trace": pack(trace), "prompt_changes": _prompt_changes(baseline, run, [pair])}


def _prompt_changes(a: Run, b: Run, pairs: Iterable[Pair]) -> list[Record]:
    changes = PromptChanges()
    for pair in pairs:
        traces = a.trace_of(_shown_trial(pair.a)), b.trace_of(_shown_trial(pair.b))
        changes.add(pair.id, *traces, VolatileMask((a, b), traces))
    return changes.records()
