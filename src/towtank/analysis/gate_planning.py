"""What gates need from outside a run, found before it starts: their cases, baselines and labels."""

import functools
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path

from towtank.analysis.gates import check_gates
from towtank.analysis.pairing import pair_cases, pass_share
from towtank.core.errors import InputError, Source, nearest
from towtank.core.gate import Gate
from towtank.core.result import CaseInfo, CaseResult
from towtank.core.sentences import msg
from towtank.core.suite import Suite
from towtank.store.gate_plan import Baseline, BaselineCase, GatePlan, PlannedGate
from towtank.store.run import HEADER, RUNS, STORE, Run, load_run, shard_of, stored_runs

LATEST = "latest"


def plan_gates(
    suites: Iterable[Suite], baseline: str | None = None, root: Path = Path(), before: str | None = None
) -> dict[str, GatePlan]:
    """What gates need from outside the run, by suite. `baseline` is the command line's, given in `root`.

    With the id `before`, `latest` is the newest run that is older.
    """
    # Each baseline is loaded once, however many gates name it.
    find = functools.partial(_find_baseline, given=baseline, root=root, before=before, load=functools.cache(load_run))
    return {suite.name: _plan(suite, find) for suite in suites}


def locate_baseline(given: str, root: Path, gate_folder: Path | None = None, source: Source | None = None) -> Path:
    """Takes a file from `run --json`, a run's folder, or its id."""
    for base in filter(None, (gate_folder, root, root / STORE / RUNS)):
        if (base / given).is_file() or (base / given / HEADER).is_file():
            return base / given
    problem = msg("baseline_missing", 'there is no baseline "{baseline}", so nothing ran. ', baseline=given)
    remedy = msg("name_a_baseline", "Give a run's id or folder, or a file from `run --json`. ")
    remedy += msg("first_baseline", "The first baseline is a run without the gate.")
    raise InputError(problem + remedy, source)


def latest_run_of(
    suites: Collection[str], root: Path, before: str | None = None, load: Callable[[Path], Run] = load_run
) -> Run | None:
    """The newest run, older than the id `before`, that has any of these suites and can be a baseline.

    A shard is only a part of one. A run that `no_regression` turned down would let the same regression pass next time.
    """
    runs = (load(folder) for folder in stored_runs(root) if before is None or folder.name < before)
    whole = (run for run in runs if not run.suites.keys().isdisjoint(suites) and not shard_of(run))
    return next((run for run in whole if not _was_turned_down(run, suites)), None)


def _was_turned_down(run: Run, suites: Collection[str]) -> bool:
    """Not by a baseline that had none of its cases, which no later run could meet either."""
    compared = {
        (suite, planned.name)
        for suite in suites
        for planned in run.suites.get(suite, GatePlan()).gates
        if planned.baseline and planned.baseline.cases
    }
    results = (each for each in check_gates(run) if (each.suite, each.name) in compared) if compared else ()
    return any(each.key == "no_regression" and not each.met for result in results for each in result.conditions)


def _find_baseline(
    gate: Gate, suite: Suite, given: str | None, root: Path, before: str | None, load: Callable[[Path], Run]
) -> Run:
    named = gate.baseline if given is None else given
    if named is None:
        problem = msg("baseline_not_given", '"no_regression" has no baseline, so nothing ran. ')
        remedy = msg("add_baseline", 'Give the gate "baseline: FILE", or pass --baseline (in pytest, --tank-baseline).')
        raise InputError(problem + remedy, gate.source)
    if named != LATEST:
        # A gate's own baseline may lie beside its suite.
        return load(locate_baseline(named, root) if given else locate_baseline(named, root, suite.folder, gate.source))
    if run := latest_run_of([suite.name], root, before, load):
        return run
    problem = msg(
        "gate_has_no_latest_run",
        'the baseline is "latest", but {store} has no run of this suite, so nothing ran. ',
        store=STORE,
    )
    remedy = msg("run_without_gate", "Give the path of a run, or run once without the gate.")
    raise InputError(problem + remedy, gate.source)


def _plan(suite: Suite, find_baseline: Callable[[Gate, Suite], Run]) -> GatePlan:
    gates = suite.named_gates
    if not gates:
        return GatePlan()
    cases = suite.cases_to_run()
    tags = {tag for case in cases for tag in case.tags}
    planned = []
    for name, gate in gates.items():
        ids = [case.id for case in cases if gate.is_over(case.tags)]
        unused = {tag: nearest(tag, sorted(tags)) for tag in gate.tags if tag not in tags}
        baseline = _baseline(find_baseline(gate, suite), suite.name, ids) if gate.no_regression else None
        planned.append(PlannedGate(name, gate, len(ids), unused, baseline))
    if all(gate.unreviewed_low_scores is None for gate in gates.values()):
        return GatePlan(tuple(planned))
    from towtank.store.labels import labels_file, read_labels

    return GatePlan(tuple(planned), frozenset(read_labels(labels_file(suite.folder, suite.name))))


def _baseline(run: Run, suite: str, ids: Sequence[str]) -> Baseline:
    # Where the baseline has this very suite, a new case must not take the verdict of a namesake in another.
    candidates = [case for case in run.cases if case.info.suite == suite] or run.cases
    pairs, _, _ = pair_cases(candidates, [CaseResult(CaseInfo(id, suite)) for id in ids])
    known = {pair.id: pair.a for pair in pairs if pair.a.trials and pair.a.is_settled}
    cases = {
        id: BaselineCase(case.status == "pass", *pass_share(case).as_integer_ratio()) for id, case in known.items()
    }
    return Baseline(run.id, cases)
