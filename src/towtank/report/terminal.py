"""A run in the terminal, while it goes on or once it is stored."""

import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import TextIO

from towtank.analysis.gates import run_passed
from towtank.analysis.replay_misses import miss_cause
from towtank.core.errors import InputError
from towtank.core.result import CaseInfo, CaseResult, TrialResult
from towtank.core.sentences import Text, msg
from towtank.core.values import clip
from towtank.core.words import Glossary, aside, count, seconds, word
from towtank.report.expectation import trial_reason
from towtank.report.explanation import again_command, again_for, explain, headline
from towtank.report.screen import LABELS, STATUS_STYLES, Screen
from towtank.report.summary import summary_lines
from towtank.report.text import aligned, first_line, one_line
from towtank.runtime.imports import short_path
from towtank.store.records import Record
from towtank.store.run import EXPLORED, STORE, Run, load_run, read_findings, shard_of, stored_runs

EXPLAINED = 20
"""Cases that are explained in full. Later ones get a line each, up to `LISTED`."""
LISTED = 50
WARNINGS = 10
RUNS_LISTED = 20
_VERDICTS = Glossary(
    msg("run_verdict_passed", "passed"),
    msg("run_verdict_failed", "failed"),
    msg("run_verdict_interrupted", "interrupted"),
    msg("run_verdict_unfinished", "unfinished"),
    msg("run_verdict_damaged", "damaged"),
)


class TerminalReporter:
    """Shows trials as they end. Below verbosity 0 a failure takes one line; above it all is shown, uncapped."""

    def __init__(self, verbosity: int = 0, stream: TextIO | None = None) -> None:
        self._verbosity = verbosity
        self._screen = Screen(stream or sys.stdout)
        self._again: Callable[[CaseInfo], str] = again_command
        self._notices: set[str] = set()
        self._failures: set[tuple[str, str, str]] = set()
        self._miss_causes: set[str] = set()
        self._soft_cases: set[tuple[str, str]] = set()
        self._warnings: dict[Text, dict[tuple[str, str], None]] = {}
        self._hidden: Counter[str] = Counter()
        self._not_passed = 0
        self._needs_gap = False

    def notice(self, text: Text) -> None:
        if str(text) not in self._notices:
            self._notices.add(str(text))
            label = str(LABELS("note: "))
            self._screen.write(f"{label}{text}", "cyan", len(label.rstrip()))

    def start(self, run: Run) -> None:
        """Also shows the trials that a resumed run already has."""
        self._again = again_for(run)
        if self._verbosity >= 0:
            trials = sum(case.info.planned_trials for case in run.cases)
            repeats = aside(count(trials, "trial")) if trials != len(run.cases) else ""
            self._block(
                str(
                    msg(
                        "run_begins",
                        "Running {cases}{repeats} from {suites}",
                        cases=count(len(run.cases), "case"),
                        repeats=repeats,
                        suites=one_line(_suites_of(run)),
                    )
                )
            )
            self._screen.start_bar(trials)
        self._show_stored(run.cases)

    def trial(self, trial: TrialResult) -> None:
        if trial.status == "pass":
            self._passed(trial)
        elif trial.status == "fail" and trial.case.known_failure is not None and self._verbosity <= 0:
            pass  # The summary names it.
        else:
            self._not_passed += 1
            self._failed(trial)
        self._screen.advance_bar(
            msg("terminal_not_passed", "{not_passed} not passed", not_passed=self._not_passed)
            if self._not_passed
            else ""
        )

    def replay(self, run: Run, baseline: Run | None = None) -> None:
        """Shows a run that has ended, with the heaviest cases first."""
        self._again = again_for(run)
        self._needs_gap = self._verbosity >= 0
        self._show_stored(sorted(run.cases, key=lambda case: -case.info.weight))
        self.finish(run, baseline=baseline)

    def stop(self) -> None:
        """Gives the terminal back. Safe to call at any time."""
        self._screen.stop_bar()

    def finish(self, run: Run, interrupted: bool = False, baseline: Run | None = None) -> None:
        self.stop()
        write = self._screen.write
        if self._verbosity >= 0:
            write()
            self._show_warnings()
        for what, number in self._hidden.items():
            self._screen.left_out(number, f"more {what}")
        for search in run.searches.values() if self._verbosity >= 0 else ():
            from towtank.report.searches import search_title, show_search

            write(one_line(str(search_title(search))), "bold")
            show_search(self._screen, search, self._verbosity > 0)
            write()
        if run.folder and self._verbosity >= 0:
            write(msg("search_stored_in", "stored in {folder}", folder=short_path(run.folder)), "dim")
        *details, totals = summary_lines(run, verbose=self._verbosity > 0)
        if baseline:
            from towtank.report.comparison import baseline_lines

            details += baseline_lines(baseline, run)
        for line in details:
            write(line)
        if interrupted:
            write(msg("run_interrupted", "Interrupted. Every finished trial is kept."), "bold yellow")
        write(totals, "bold green" if run_passed(run) and not interrupted else "bold red")

    def _show_stored(self, cases: list[CaseResult]) -> None:
        for case in cases:
            for trial in case.trials:
                self.trial(trial)

    def _passed(self, trial: TrialResult) -> None:
        if self._verbosity > 0:
            if trial.soft_failures or trial.warnings:
                self._explain(trial)
            else:
                self._line(trial, str(seconds(trial.duration)))
            return
        for warning in trial.warnings:
            self._warnings.setdefault(warning, {})[trial.case.key] = None
        if self._verbosity == 0 and trial.soft_failures and trial.case.key not in self._soft_cases:
            self._soft_cases.add(trial.case.key)
            if len(self._soft_cases) <= EXPLAINED:
                self._explain(trial)
            else:
                self._hidden["soft failure"] += len(trial.soft_failures)

    def _failed(self, trial: TrialResult) -> None:
        cause = miss_cause(trial)
        if cause and self._verbosity == 0:
            # The summary names the other cases.
            if cause in self._miss_causes:
                return
            self._miss_causes.add(cause)
        # Repeats tend to fail alike, so each case is shown once for each status.
        key = *trial.case.key, trial.status
        is_new = key not in self._failures
        self._failures.add(key)
        if self._verbosity > 0 or (is_new and self._verbosity == 0 and len(self._failures) <= EXPLAINED):
            self._explain(trial)
        elif is_new and len(self._failures) <= LISTED:
            self._line(trial, clip(first_line(trial_reason(trial)), 120))
        else:
            self._hidden["failure" if is_new else "failed repeat"] += 1

    def _explain(self, trial: TrialResult) -> None:
        self._screen.write()
        self._block(explain(trial, self._again(trial.case)), STATUS_STYLES[trial.status], len(str(word(trial.status))))

    def _block(self, text: str, style: str = "", styled: int | None = None) -> None:
        self._screen.write(text, style, styled)
        self._needs_gap = True

    def _line(self, trial: TrialResult, detail: str) -> None:
        if self._needs_gap:
            self._screen.write()
            self._needs_gap = False
        self._screen.write(f"{headline(trial)}  {detail}", STATUS_STYLES[trial.status], len(str(word(trial.status))))

    def _show_warnings(self) -> None:
        for warning, cases in list(self._warnings.items())[:WARNINGS]:
            others = (
                str(msg("terminal_further_cases", " and {cases}", cases=count(len(cases) - 1, "other case")))
                if len(cases) > 1
                else ""
            )
            self._screen.note(clip(f"{next(iter(cases))[1]}{others}: {warning}", 500), "warning")
        if len(self._warnings) > WARNINGS:
            self._hidden["warning"] = len(self._warnings) - WARNINGS


def heading(run: Run) -> str:
    commit = run.provenance.get("git_commit")
    return one_line(
        "  ".join(
            filter(
                None,
                [
                    str(msg("run_title", "Run {run}", run=run.id)),
                    _started(run),
                    commit and str(msg("terminal_commit", "commit {commit}", commit=str(commit)[:12])),
                ],
            )
        )
    )


def show_runs(screen: Screen, everything: bool) -> None:
    """The store's runs, newest first."""
    folders = sorted([*stored_runs(), *stored_runs(shelf=EXPLORED)], key=lambda folder: folder.name, reverse=True)
    if not folders:
        screen.write(
            msg(
                "no_stored_runs",
                "There is no run in {store} of the working directory. Start one with `towtank run`.",
                store=STORE,
            )
        )
        return
    shown = folders if everything else folders[:RUNS_LISTED]
    head, *rows = aligned(
        [
            [
                msg("column_run", "run"),
                msg("column_started", "started"),
                msg("column_verdict", "verdict"),
                msg("column_result", "result"),
                msg("column_subject", "of"),
            ],
            *map(_run_row, shown),
        ]
    )
    screen.write("\n".join([head, *rows]), "dim", len(head))
    screen.left_out(len(folders) - len(shown), "older run")


def _run_row(folder: Path) -> list[str]:
    try:
        run = load_run(folder)
        findings = read_findings(run)
        return [run.id, _started(run), *(_findings_cells(findings) if findings else _run_cells(run))]
    except InputError:
        return [folder.name, "", str(_VERDICTS("damaged")), "", ""]


def _findings_cells(record: Record) -> list[str]:
    from towtank.report.findings import findings_total

    verdict = "passed" if record["passed"] else "failed"
    what = clip(f"{record['command']} {record['suite']}", 60)
    return [str(_VERDICTS("interrupted" if record["interrupted"] else verdict)), findings_total(record), what]


def _run_cells(run: Run) -> list[str]:
    verdict = "unfinished"
    if run.duration is not None and run.is_complete:
        verdict = "passed" if run_passed(run) else "failed"
    passed, shard = sum(case.status == "pass" for case in run.cases), shard_of(run)
    what = clip(_suites_of(run), 60) + (str(msg("terminal_shard", ", shard {shard}", shard=shard)) if shard else "")
    return [
        str(_VERDICTS(verdict)),
        str(msg("terminal_cases_passed", "{passed} of {count} passed", passed=passed, count=len(run.cases))),
        what,
    ]


def _suites_of(run: Run) -> str:
    return next(iter(run.suites)) if len(run.suites) == 1 else str(count(len(run.suites), "suite"))


def _started(run: Run) -> str:
    """In local time."""
    return f"{run.started.astimezone():%Y-%m-%d %H:%M}" if run.started else ""
