"""Makes a new run from a stored one's traces. No agent is imported or run, and the stored run stays as it is."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from msgspec import structs

from towtank.analysis.gate_planning import LATEST, plan_gates
from towtank.commands.recheck.inputs import why_stale
from towtank.commands.recheck.verdicts import TrialRecheck
from towtank.commands.selection import Selection
from towtank.core.agent import Driver
from towtank.core.check_lists import every_check, that_define
from towtank.core.errors import InputError
from towtank.core.options import Options
from towtank.core.result import CaseResult, TrialResult
from towtank.core.sentences import Sentence, Text, lines, msg
from towtank.core.suite import DEFAULT_CONCURRENCY, Case, Suite
from towtank.core.trace import Trace
from towtank.core.verdict import Verdict
from towtank.engine.costs import Account
from towtank.engine.engine import Engine
from towtank.engine.preparation import LoadedSuite, PreparedCase, prepare_without_agent
from towtank.engine.repeats import passes_needed
from towtank.intercept.tools.hooks import make_toolbox
from towtank.runtime.cost_cap import BUDGET
from towtank.store.gate_plan import GatePlan
from towtank.store.labels import labels_file, read_labels
from towtank.store.provenance import input_digests, provenance
from towtank.store.run import Run, count_cases, first_few, load_run, read_findings, read_header, stored_runs
from towtank.store.writer import RunWriter

_OF_THE_TRACES = ("git_commit", "environments")
"""Provenance that belongs to the run which made the traces."""


class RecheckInterrupted(KeyboardInterrupt):
    """Ctrl-C, with the run as far as it got."""

    def __init__(self, run: Run) -> None:
        self.run = run


def recheck(
    suites: Sequence[Suite],
    run: Run | str = LATEST,
    *,
    options: Options | None = None,
    selection: Selection | None = None,
    gates: bool = True,
    on_notice: Callable[[Text], None] = lambda _: None,
) -> Run:
    """Applies the suites' checks, labels and gates to the traces of `run`, and stores and returns the new run.

    `run` may be an id, a path or `latest`. Raises `InputError` before anything is stored.
    """
    options, selection, root = options or Options(), selection or Selection(), Path.cwd()
    chosen = selection.apply(suites)
    stored = run if isinstance(run, Run) else find_run(run, suites, root)
    if read_findings(stored):
        problem = msg("recheck_of_findings", "run {run} holds findings, which cannot be rechecked. ", run=stored.id)
        raise InputError(problem + msg("give_run_of_suites", "Give one from `towtank run`."))
    original = _original_of(stored, root)
    names = _stored_names([suite for suite, _ in chosen], stored)
    sources = [stored] if original is stored else [stored, original]
    plans = {suite.name: GatePlan() for suite, _ in chosen}
    if gates:
        # The latest run may be the very one, and no run regresses from itself.
        plans = plan_gates([suite for suite, _ in chosen], options.baseline, root, before=first_id(stored))
    on_notice(msg("recheck_begins", "rechecking the traces of run {run}. No agent runs", run=stored.id))
    writer = None
    try:
        with Engine(replace(options, repeat=stored.options.get("repeat"))) as engine:
            jobs = [_SuiteRecheck(engine, suite, cases, names[suite.name], sources) for suite, cases in chosen]
            planned = [prepared.info for job in jobs for prepared in job.cases]
            origin = _provenance(stored, asdict(options) | asdict(selection), gates)
            with RunWriter.create(origin, plans, [*planned, *selection.skipped(chosen)], root) as writer:
                for job in jobs:
                    for trial in job.results():
                        writer.add(trial)
                    for notice in job.finish(writer):
                        on_notice(notice)
    except KeyboardInterrupt:
        if writer is None:
            raise
        raise RecheckInterrupted(load_run(writer.folder)) from None
    if engine.stopped_because:
        on_notice(engine.stopped_because)
    return writer.run


def find_run(given: str, suites: Sequence[Suite], root: Path = Path()) -> Run:
    """`latest` is the newest run of any of these suites."""
    if not given.strip():
        problem = msg("recheck_name_empty", "--recheck was given an empty name. ")
        raise InputError(problem + msg("variable_may_be_unset", "If it comes from a variable, that is not set."))
    names = {suite.name for suite in suites}
    for folder in stored_runs(root):
        if folder.name == given:
            return load_run(folder)
        # pytest names its suites only as it reaches them, so its header has none.
        if given == LATEST and not names.isdisjoint(read_header(folder).suites or load_run(folder).suites):
            return load_run(folder)
    return load_run(given)


def first_id(run: Run) -> str:
    """The id of the run in which the agent made the traces."""
    return str(run.provenance.get("traces_from", run.id))


def _original_of(run: Run, root: Path) -> Run:
    """The run in which the agent ran, if it is still there. A recheck may have left out some of its cases."""
    id = run.provenance.get("traces_from")
    return next((load_run(folder) for folder in stored_runs(root) if folder.name == id), run)


def _stored_names(suites: Sequence[Suite], run: Run) -> dict[str, str]:
    """What the run calls each suite. One alone may have been renamed, or run from another folder."""
    names = {suite.name: suite.name for suite in suites}
    if not names.keys().isdisjoint(run.suites):
        return names
    if len(suites) == 1:
        ids = {case.id for case in suites[0].cases_to_run()}
        alike = {case.info.suite for case in run.cases if case.info.id in ids}
        namesakes = {name for name in alike if Path(name).name == Path(suites[0].name).name}
        if len(namesakes or alike) == 1:
            return {suites[0].name: min(namesakes or alike)}
    problem = msg(
        "recheck_other_suites",
        "run {run} has no case of {suites}, so there is nothing to recheck. ",
        run=run.id,
        suites=first_few(list(names)),
    )
    raise InputError(problem + msg("list_the_runs", "`towtank report --list` shows the stored runs."))


def _provenance(stored: Run, settings: dict[str, Any], gates: bool) -> dict[str, Any]:
    """Without `inputs`, so that `--resume` never takes it for a run of the agent."""
    settings |= {key: stored.options[key] for key in ("mode", "repeat", "timeout") if key in stored.options}
    origin = provenance(settings if gates else settings | {"no_gates": True})
    origin |= {key: stored.provenance[key] for key in _OF_THE_TRACES if key in stored.provenance}
    return origin | {"rechecked": stored.id, "traces_from": first_id(stored)}


@dataclass
class _SuiteRecheck:
    """One suite's cases, each with its stored trials or the reason why it has none."""

    engine: Engine
    suite: Suite
    selected: Sequence[Case]
    stored_name: str
    sources: list[Run]
    """The run that was named, and then the one that it was itself a recheck of."""
    cases: dict[PreparedCase, tuple[Run, CaseResult] | Sentence] = field(default_factory=dict)

    def __post_init__(self) -> None:
        suite = self.suite
        self._labels = read_labels(labels_file(suite.folder, suite.name))
        inputs = self.sources[-1].provenance.get("inputs")
        self._has_same_files = bool(inputs) and input_digests([suite]).items() <= dict(inputs or {}).items()
        for prepared in _prepare(self.engine, suite, self.selected):
            found = self.cases[prepared] = self._stored_case(prepared)
            if not isinstance(found, Sentence):
                _plan_as_stored(prepared, found[1])

    def results(self) -> Iterator[TrialResult]:
        """In written order. Only a few traces are in memory, while their judges are asked together."""
        running: deque[Future[TrialResult]] = deque()
        for prepared, found in self.cases.items():
            if isinstance(found, Sentence):
                yield from _unknown_trials(prepared, found)
                continue
            run, case = found
            first = self.sources[-1].find(self.stored_name, case.info.id)
            as_first_run = {trial.number: [trial] for trial in first.trials} if first and first is not case else {}
            for trial in case.trials:
                versions = [trial, *as_first_run.get(trial.number, ())]
                trace, mode = run.trace_of(trial), run.options.get("mode") or "live"
                check = TrialRecheck(prepared, versions, trace, mode, self._has_same_files)
                running.append(self.engine.start(check.result(self._labels)))
                if len(running) >= prepared.loaded.concurrency:
                    yield running.popleft().result()
        while running:
            yield running.popleft().result()

    def finish(self, writer: RunWriter) -> Iterator[Sentence]:
        """Adds the searches that still hold, and yields what the user should know."""
        suite, original = self.suite, self.sources[-1]
        written = {case.id for case in suite.all_cases()}
        stored = [case.info.id for case in self.sources[0].cases if case.info.suite == self.stored_name]
        if gone := [id for id in stored if id not in written]:
            yield msg(
                "recheck_cases_gone",
                "{suite} no longer has {cases} of that run: {ids}",
                suite=suite.name,
                cases=count_cases(len(gone)),
                ids=first_few(gone),
            )
        # A search rests on the suite's checks and gates too, so it holds only for the very same files.
        has_stale = any(isinstance(found, Sentence) for found in self.cases.values())
        is_whole = len(self.selected) == len(suite.cases_to_run()) and not has_stale
        if not (self._has_same_files and is_whole):
            return
        then = {planned.name: planned.gate for planned in original.suites.get(self.stored_name, GatePlan()).gates}
        today = {planned.name: planned.gate for planned in writer.run.suites[suite.name].gates}
        for search in original.searches.values():
            if search.suite == suite.name and today.get(search.gate) == then.get(search.gate):
                writer.add_search(search)
                yield msg(
                    "recheck_keeps_search",
                    "{command} is not run again. Its result is that of run {run}",
                    command=search.command,
                    run=original.id,
                )

    def _stored_case(self, prepared: PreparedCase) -> tuple[Run, CaseResult] | Sentence:
        why = msg("recheck_case_absent", "not rechecked: run {run} has no trial of this case", run=self.sources[0].id)
        for run in self.sources:
            case = run.find(self.stored_name, prepared.info.id)
            if case and case.trials and not any(trial.is_stale for trial in case.trials):
                stale = why_stale(prepared, case, run, self._has_same_files)
                if stale is None:
                    return run, case
                why = stale
        return lines(why, msg("run_case_again", "Run the case again for a verdict."))


def _prepare(engine: Engine, suite: Suite, cases: Sequence[Case]) -> list[PreparedCase]:
    """With no driver and no tools, so these cases can only be checked."""
    engine.environment.load_dotenv(suite.folder)
    concurrency = engine.options.concurrency or suite.concurrency or DEFAULT_CONCURRENCY
    loaded = LoadedSuite(suite, engine.options, Driver(), make_toolbox(()), concurrency)
    if engine.budget:
        loaded.shared[BUDGET] = Account(engine.budget, suite.prices)
    checks = every_check(suite.expect, cases)
    for check in that_define("require_settings", checks):
        check.require_settings(suite)
    return prepare_without_agent(loaded, cases, checks)


def _plan_as_stored(prepared: PreparedCase, stored: CaseResult) -> None:
    """A lower `repeat` drops no stored trial. With a higher one, the missing trials count as not run."""
    trials = max(prepared.info.planned_trials, stored.info.planned_trials)
    needed = passes_needed(prepared.suite, prepared.case, trials)
    prepared.info = structs.replace(
        prepared.info, planned_trials=trials, passes_needed=needed, stop_early=stored.info.stop_early
    )


def _unknown_trials(prepared: PreparedCase, why: Sentence) -> Iterator[TrialResult]:
    for number in range(1, prepared.info.planned_trials + 1):
        problem = Verdict("unknown", why, check="recheck")
        yield TrialResult(prepared.info, number, "unknown", problems=[problem], trace=Trace())
