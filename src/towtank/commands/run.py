"""Runs suites, stores each trial and then reports it. Any front end can do so: nothing here owns the process."""

import contextlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from towtank.analysis.gate_planning import plan_gates
from towtank.analysis.gates import gates_wait
from towtank.commands.last_failed import CaseKey, only_failed
from towtank.commands.outputs import Outputs
from towtank.commands.selection import Selected, Selection, load_baseline, showing_notices
from towtank.core.errors import InputError
from towtank.core.options import Options
from towtank.core.result import CaseInfo, TrialResult
from towtank.core.sentences import Sentence, msg
from towtank.core.suite import Suite
from towtank.core.values import data_class
from towtank.core.words import count
from towtank.engine.engine import Engine
from towtank.engine.preparation import PreparedCase
from towtank.intercept.installation import intercept_time
from towtank.report.terminal import TerminalReporter
from towtank.runtime.garbage_collection import make_all_old, sparing_collector
from towtank.store.advice import without_old_advice
from towtank.store.gate_plan import GatePlan, suites_record
from towtank.store.provenance import (
    git_commit,
    input_digests,
    provenance,
    require_unchanged,
    run_to_resume,
    trials_to_redo,
    whereabouts,
)
from towtank.store.run import RUNS, Run, Shard, load_run
from towtank.store.writer import RunWriter

if TYPE_CHECKING:
    from towtank.commands.gate_searches import GateSearch


def _take_each(trials: Iterator[TrialResult], take: Callable[[TrialResult], None]) -> None:
    for trial in trials:
        take(trial)


@data_class()
class SuiteRunner:
    """One run of some suites, new or resumed."""

    reporter: TerminalReporter
    options: Options = field(default_factory=Options)
    selection: Selection = field(default_factory=Selection)
    outputs: Outputs = field(default_factory=Outputs)
    resume: bool = False
    shard: Shard | None = None
    gates: bool = True
    log: Mapping[str, Any] | None = None
    """Facts of the log that the cases were made from. Its suite's file does not hold them, so it cannot be resumed."""
    shelf: str = RUNS
    """The folder that takes the run: one of the store, or an absolute path."""
    closing_notices: Sequence[str] = ()
    failed: bool = False
    """Only the cases that did not pass when they last ran."""
    first: Collection[CaseKey] = ()
    """The cases to start with."""
    is_watched: bool = False
    """It is one of a series. So nobody resumes it, and once no case is left for `failed`, all run."""
    on_prepared: Callable[[], None] = lambda: None
    """Is called once the agents are imported, before anything is stored or run."""
    make_engine: Callable[[Options], Engine] = Engine
    # A front end that owns the process adds its handling of Ctrl-C and of a frozen interpreter with these three.
    take_each: Callable[[Iterator[TrialResult], Callable[[TrialResult], None]], None] = _take_each
    watch: Callable[[Sequence[PreparedCase], Path], contextlib.AbstractContextManager[None]] | None = None
    """Is entered while the trials run, with the run's folder."""
    on_resume: Callable[[RunWriter], None] | None = None
    interrupted: bool = field(default=False, init=False)

    @sparing_collector()
    def run(self, suites: Sequence[Suite]) -> Run:
        """Raises `InputError` for bad input before any trial starts. After Ctrl-C it reports what had finished."""
        chosen = self.selection.apply(suites)
        if self.failed:
            chosen = only_failed(chosen, Path.cwd(), resumes=self.resume, else_all=self.is_watched)
        tables = {case.rows.file for suite in suites for case in suite.cases if case.rows}
        outputs = self.outputs.checked(*tables, runs=[self.options.baseline])
        self._root, self._settings = Path.cwd(), self._stored_options()
        self._inputs = {} if self.log else input_digests(suite for suite, _ in chosen)
        self._snapshots: list[str] = []
        names = [suite.name for suite, _ in chosen]
        earlier = run_to_resume(names, self._settings, self._root) if self.resume else None
        if self.resume and not earlier:
            self.reporter.notice(
                msg("no_run_to_resume", "there is no run of these suites to resume, so a new one starts")
            )
        baseline = load_baseline(self.options.baseline, names, before=earlier.id if earlier else None)
        self._searches, self._spent = self._plan_searches(chosen), 0.0
        run = self._run_searches(self._run_trials(chosen, earlier))
        self.reporter.finish(run, self.interrupted, baseline)
        try:
            outputs.write(run, baseline)
        except InputError as error:
            remedy = msg(
                "run_is_stored", " The run is stored, and `towtank report {run}` can write its files.", run=run.id
            )
            raise InputError(error.sentence + remedy, error.source) from None
        return run

    def _plan_searches(self, chosen: Selected) -> "list[GateSearch]":
        """Of the shards, the first runs them, over all cases. A saved file starts none, since they write and spend."""
        is_wanted = self.gates and not (self.log or self.is_watched) and (self.shard is None or self.shard.number == 1)
        if not (is_wanted and any(gate.searches for suite, _ in chosen for gate in suite.named_gates.values())):
            return []
        from towtank.commands.gate_searches import gate_searches

        return list(gate_searches(chosen))

    def _run_searches(self, run: Run) -> Run:
        """Those that the run lacks, once its trials are done. They share what is left of the cost cap."""
        waiting, cap = [search for search in self._searches if search.key not in run.searches], self.options.max_cost
        if not waiting or self.interrupted or not run.is_complete or (cap and self._spent >= cap):
            return run
        from towtank.commands.gate_searches import search_options

        options = search_options(self.options, cap and (cap - self._spent) / len(waiting))
        assert run.folder
        with showing_notices(self.reporter), RunWriter.reopen(run.folder) as writer:
            try:
                for search in waiting:
                    writer.add_search(search.run(options, lambda text: self.reporter.notice(text)))
            except KeyboardInterrupt:
                self.interrupted = True
        return writer.run

    def _stored_options(self) -> dict[str, Any]:
        others = {"log": self.log, "shard": self.shard and str(self.shard), "no_gates": not self.gates}
        others["failed"] = self.failed
        return asdict(self.options) | asdict(self.selection) | {key: value for key, value in others.items() if value}

    def _run_trials(self, chosen: Selected, earlier: Run | None) -> Run:
        reporter, writer = self.reporter, None
        shares = [cases for _, cases in chosen]
        if self.shard:
            shares = self.shard.of_each(shares)
        own = [(suite, cases) for (suite, _), cases in zip(chosen, shares, strict=True) if cases]
        try:
            with showing_notices(reporter), self.make_engine(self.options) as engine, contextlib.ExitStack() as cleanup:
                if any(case.today or suite.today for suite, cases in own[1:] for case in cases):
                    # An earlier suite may import the same agent, and what that reads of the date must be seen.
                    intercept_time()
                prepared = [case for suite, cases in own for case in engine.prepare(suite, cases)]
                self.on_prepared()
                planned = [case.info for case in prepared]
                writer = self._writer = self._open(chosen, planned, earlier)
                engine.writer, engine.store = cleanup.enter_context(writer), self._store
                cleanup.callback(reporter.stop)
                if self.shard:
                    reporter.notice(_shard_notice(self.shard, writer.run, chosen))
                for notice in engine.notices:
                    reporter.notice(notice)
                reporter.start(writer.run)
                done = {case.info.key: tuple(case.trials) for case in writer.run.cases if case.trials}
                if self.watch:
                    cleanup.enter_context(self.watch(prepared, writer.folder))
                make_all_old()  # The agent and the prepared cases last as long as the run.
                self.take_each(engine.run(_starting_with(self.first, prepared), done), self._take)
                if self.options.prune:
                    _prune_recordings(engine, [suite for suite, _ in own], writer.run)
        except KeyboardInterrupt:
            if writer is None:
                raise
            self.interrupted = True
        assert writer
        self._spent = engine.budget.spent if engine.budget else 0.0
        for notice in (*without_old_advice(engine.notices), *self._snapshots, *self.closing_notices):
            reporter.notice(notice)
        if self.interrupted and self._inputs and not self.is_watched:
            reporter.notice(msg("offer_resume", "to run the rest, give the same command with --resume"))
        # A second Ctrl-C can fall between storing a trial and counting it.
        return load_run(writer.folder) if self.interrupted else writer.run

    def _open(self, chosen: Selected, planned: Sequence[CaseInfo], earlier: Run | None) -> RunWriter:
        if earlier is None:
            return self._create(chosen, planned)
        require_unchanged(earlier, self._settings, self._inputs, planned, [suite for suite, _ in chosen])
        return self._reopen(earlier, planned)

    def _create(self, chosen: Selected, planned: Sequence[CaseInfo]) -> RunWriter:
        origin = provenance(self._settings) | ({} if self.log else {"inputs": self._inputs})
        suites = [suite for suite, _ in chosen]
        origin |= whereabouts(suites)
        ungated = {suite.name: GatePlan() for suite in suites}
        gates = plan_gates(suites, self.options.baseline, self._root) if self.gates else ungated
        if self.shard:
            origin["merge_gates"], gates = suites_record(gates), ungated
        # Of the shards, the first counts them.
        skipped = [] if self.failed or (self.shard and self.shard.number > 1) else self.selection.skipped(chosen)
        return RunWriter.create(origin, gates, [*planned, *skipped], self._root, self.shelf)

    def _reopen(self, header: Run, planned: Sequence[CaseInfo]) -> RunWriter:
        assert header.folder
        writer, notice = RunWriter.reopen(header.folder), self.reporter.notice
        run = writer.run
        redone = trials_to_redo(run)
        is_over = run.is_complete and not redone and all(search.key in run.searches for search in self._searches)
        if run.provenance.get("git_commit") != git_commit(self._root):
            if is_over:
                writer.close()
                problem = msg(
                    "resume_other_commit",
                    "run {run} finished at another git commit, so it says nothing of this one. ",
                    run=run.id,
                )
                raise InputError(problem + msg("leave_out_resume", "Leave out --resume to start a new run."))
            notice(
                msg(
                    "resumed_across_commits",
                    "run {run} began at another git commit, so its trials may be of two versions of the agent",
                    run=run.id,
                )
            )
        if is_over:
            notice(
                msg(
                    "resumed_run_already_finished",
                    "run {run} had finished, so nothing runs. These are its results",
                    run=run.id,
                )
            )
            return writer
        writer.resume(redone)
        if self.on_resume:
            self.on_resume(writer)
        kept, left = sum(len(case.trials) for case in run.cases), sum(case.trials_not_run for case in run.cases)
        rest = msg("at_most_left", "at most {left}", left=left) if any(info.stop_early for info in planned) else left
        notice(
            msg(
                "resuming_run",
                "resuming run {run}: {kept} kept, {left} to run",
                run=run.id,
                kept=count(kept, "trial"),
                left=rest,
            )
        )
        if redone:
            notice(
                msg(
                    "redoing_stopped_trials",
                    "redoing {trials} that the cost cap stopped or whose files were not written",
                    trials=count(len(redone), "trial"),
                )
            )
        return writer

    def _store(self, trials: Sequence[TrialResult]) -> None:
        try:
            self._writer.add(*trials)
        except InputError as error:
            remedy = msg("trials_are_kept", " The trials stored so far are kept. ")
            remedy += msg("resume_the_rest", "To run the rest, give the same command with --resume.")
            raise InputError(error.sentence + (remedy if self._inputs else ""), error.source) from None

    def _take(self, trial: TrialResult) -> None:
        # A trial is stored before it is reported. The engine has done that, unless it came from a cluster.
        if trial.stored_at is None:
            self._store([trial])
        self.reporter.trial(trial)
        for verdict in trial.checks:
            if verdict.data and verdict.check == "snapshot" and "written" in verdict.data:
                self._snapshots.append(verdict.reason)


def _starting_with(first: Collection[CaseKey], cases: list[PreparedCase]) -> list[PreparedCase]:
    """A suite's cases stay together, since its services start once."""
    if not first:
        return cases
    suites = {suite for suite, _ in first}
    in_front = [case for case in cases if case.info.suite in suites]
    in_front.sort(key=lambda case: (case.info.suite, case.info.key not in first))
    return in_front + [case for case in cases if case.info.suite not in suites]


def _prune_recordings(engine: Engine, suites: Sequence[Suite], run: Run) -> None:
    for suite in suites:
        # A case that did not pass may only have been renamed, and then its old recording is still wanted.
        passed = sum(case.status == "pass" for case in run.cases if case.info.suite == suite.name)
        if passed == len(suite.cases_to_run()):
            engine.prune_recordings(suite)


def _shard_notice(shard: Shard, run: Run, chosen: Selected) -> Sentence:
    everything = count(sum(len(cases) for _, cases in chosen), "case")
    if not run.cases:
        return msg(
            "shard_empty",
            "shard {shard} is empty, since there are more shards than the {all_cases}. `merge` still needs it",
            shard=shard,
            all_cases=everything,
        )
    gates = (
        msg("shard_gates_wait", ". Gates are not checked on a shard: `towtank merge` checks them")
        if gates_wait(run)
        else ""
    )
    return msg(
        "shard_size",
        "shard {shard} has {count} of the {all_cases}{gates}",
        shard=shard,
        count=len(run.cases),
        all_cases=everything,
        gates=gates,
    )
