"""Runs suites, stores the trials and reports them. Every command that runs cases goes through here."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from towtank.cli import FAILED, INTERRUPTED, PASSED
from towtank.cli.outputs import Outputs
from towtank.cli.selection import Selection, load_baseline, showing_notices
from towtank.core.suite import Suite
from towtank.engine import Engine, Options
from towtank.report import TerminalReporter
from towtank.report.explanation import again_for
from towtank.runs import Run, RunWriter, load_run, run_passed

__all__ = ["Outcome", "Outputs", "run_suites"]


@dataclass(frozen=True)
class Outcome:
    run: Run
    interrupted: bool = False

    @property
    def exit_status(self) -> int:
        return INTERRUPTED if self.interrupted else PASSED if run_passed(self.run) else FAILED


def run_suites(
    suites: Sequence[Suite],
    *,
    selection: Selection | None = None,
    options: Options | None = None,
    outputs: Outputs | None = None,
    reporter: TerminalReporter | None = None,
    more_settings: Mapping[str, Any] | None = None,
    notices: Sequence[str] = (),
    ray: str | None = None,
) -> Outcome:
    """Raises `InputError` for bad input before any trial starts. After Ctrl-C it reports what had finished."""
    selection, options, reporter = selection or Selection(), options or Options(), reporter or TerminalReporter()
    chosen = selection.apply(suites)
    outputs = (outputs or Outputs()).checked(options.baseline)
    baseline = load_baseline(options.baseline, [suite.name for suite, _ in chosen])
    root = Path.cwd()
    writer = None
    interrupted = False
    snapshots: list[str] = []
    try:
        with showing_notices(reporter), _engine(options, ray) as engine, contextlib.ExitStack() as cleanup:
            jobs = [job for suite, cases in chosen for job in engine.prepare(suite, cases)]
            settings = asdict(options) | asdict(selection) | dict(more_settings or {})
            writer = RunWriter.create([suite for suite, _ in chosen], [job.info for job in jobs], settings, root)
            engine.writer = cleanup.enter_context(writer)
            cleanup.callback(reporter.stop)
            for notice in list(engine.notices):
                reporter.notice(notice)
            reporter.start(writer.run, again_for(writer.run))
            for trial in engine.run(jobs):
                writer.add(trial)
                reporter.trial(trial)
                snapshots += [v.reason for v in trial.checks if v.check == "snapshot" and "written" in (v.data or ())]
            for suite, _ in chosen if options.prune else ():
                # A case that did not pass may only have been renamed, and then its old recording is still wanted.
                passed = sum(case.status == "pass" for case in writer.run.cases if case.info.suite == suite.name)
                if passed == len(suite.cases_to_run()):
                    engine.prune_recordings(suite)
    except KeyboardInterrupt:
        if writer is None:
            raise
        interrupted = True
    assert writer is not None
    for notice in (*engine.notices, *snapshots, *notices):
        reporter.notice(notice)
    # Ctrl-C can fall between storing a trial and counting it.
    run = load_run(writer.folder) if interrupted else writer.run
    reporter.finish(run, interrupted, baseline)
    outputs.write(run, baseline)
    return Outcome(run, interrupted)


def _engine(options: Options, ray: str | None) -> Engine:
    if ray is None:
        return Engine(options)
    from towtank.cluster import RayEngine

    return RayEngine(options, ray)
