"""Runs suites, stores the trials and reports them. Every command that runs cases goes through here."""

import contextlib
import functools
import os
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from towtank.cli import FAILED, INTERRUPTED, PASSED
from towtank.cli.selection import Selection, showing_notices
from towtank.core.errors import InputError, Source
from towtank.core.result import CaseInfo
from towtank.core.suite import Suite
from towtank.engine import Engine, Options
from towtank.report import TerminalReporter, again_command, write_json, write_junit
from towtank.runs import Run, RunWriter, load_run, run_passed
from towtank.runs.files import require_writable
from towtank.suite.discovery import SUITE_ENDINGS


@dataclass(frozen=True)
class Outputs:
    json: str | Path | None = None
    junit: str | Path | None = None

    def checked(self) -> "Outputs":
        """Refuses what cannot be written. The paths come back absolute, since an agent may change directory."""
        given = [path for path in (self.json, self.junit) if path is not None]
        if len({os.path.abspath(path) for path in given}) < len(given):
            raise InputError("--json and --junit name the same file. Give each its own.", Source(str(self.json)))
        for path in given:
            # `run --json *.tank.yaml` takes the first suite as the file to write.
            if str(path).lower().endswith(SUITE_ENDINGS):
                raise InputError("this is a suite's name. Write the result to another file.", Source(str(path)))
            require_writable(path)
        return Outputs(*(None if path is None else Path(path).absolute() for path in (self.json, self.junit)))

    def write(self, run: Run, again: Callable[[CaseInfo], str]) -> None:
        if self.json is not None:
            write_json(run, self.json)
        if self.junit is not None:
            write_junit(run, self.junit, again)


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
) -> Outcome:
    """Raises `InputError` for bad input before any trial starts. After Ctrl-C it reports what had finished."""
    selection, options, reporter = selection or Selection(), options or Options(), reporter or TerminalReporter()
    chosen = selection.apply(suites)
    outputs = (outputs or Outputs()).checked()
    again = functools.partial(again_command, options=_flags(options))
    root = Path.cwd()
    writer = None
    interrupted = False
    snapshots: list[str] = []
    try:
        with showing_notices(reporter), Engine(options) as engine, contextlib.ExitStack() as cleanup:
            jobs = [job for suite, cases in chosen for job in engine.prepare(suite, cases)]
            settings = asdict(options) | asdict(selection)
            writer = RunWriter.create([suite for suite, _ in chosen], [job.info for job in jobs], settings, root)
            engine.writer = cleanup.enter_context(writer)
            cleanup.callback(reporter.stop)
            for notice in list(engine.notices):
                reporter.notice(notice)
            reporter.start(writer.run, again)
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
    for notice in (*engine.notices, *snapshots):
        reporter.notice(notice)
    # Ctrl-C can fall between storing a trial and counting it.
    run = load_run(writer.folder) if interrupted else writer.run
    reporter.finish(run, interrupted)
    outputs.write(run, again)
    return Outcome(run, interrupted)


def _flags(options: Options) -> list[str]:
    """The options that can change one case's verdict."""
    given = {"--repeat": options.repeat, "--timeout": options.timeout}
    mode = [] if options.mode == "live" else ["--mode", options.mode, *["--only-missing"] * options.only_missing]
    return mode + [word for flag, value in given.items() if value is not None for word in (flag, f"{value:.15g}")]
