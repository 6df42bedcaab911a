"""The options, the progress and the ending that `audit`, `sweep` and `race` share."""

import sys
from typing import Any, NoReturn

import click

from towtank.cli import OWN_PROCESS
from towtank.cli.options import (
    Flags,
    exit_with,
    file_option,
    from_flags,
    progress_bar,
    repeatable_option,
    together,
)
from towtank.cli.progress import progress_lines
from towtank.cli.workers import engine_maker
from towtank.commands.explorer import Search, SearchOutcome, read_accepted
from towtank.commands.outputs import Outputs
from towtank.commands.selection import showing_notices
from towtank.core.languages import chosen_language
from towtank.core.sentences import Text, msg
from towtank.core.words import count
from towtank.report.findings import (
    emitted_line,
    show_defaults,
    show_remarks,
    show_totals,
)
from towtank.report.screen import Screen
from towtank.runtime.imports import short_path
from towtank.store.records import write_record
from towtank.store.run import Run, load_run

finding_options = together(
    file_option("--emit", "Write the findings as a runnable suite."),
    repeatable_option("--accept", "accept", "ID", "A known finding, which does not fail."),
    file_option("--accept-file", "A file of such ids, one on a line."),
    file_option("--json", "Write the whole result as JSON."),
    file_option("--html", "Write the findings and their trials as HTML."),
    click.option("-v", "--verbose", is_flag=True, help="Explain the harmless defaults too."),
)


class SearchTerminal:
    """The terminal's side of a search. It refuses bad paths before any work, and writes the files at the end."""

    def __init__(self, search: Search, flags: Flags) -> None:
        """`flags` holds those of `finding_options`, and `--workers`."""
        is_own_process = click.get_current_context().obj is OWN_PROCESS
        search.make_engine = engine_maker(flags, may_choose=is_own_process, is_search=True)
        self._search, self._outcome, self._trials = search, search.outcome, 0
        self._outcome.accepted = read_accepted(flags["accept"], flags["accept_file"])
        self._outcome.is_partial |= bool(flags.get("keyword") or flags.get("tags"))
        self.verbose = any(flags.get(name) for name in ("verbose", "probes", "invariants"))
        """What was asked for by name is not folded away."""
        self.screen = Screen(sys.stdout, self._outcome.redactor)
        self._files = from_flags(Outputs, flags).checked(flags["accept_file"], flags["emit"])
        if flags["emit"] is not None:
            search.plan_emit(flags["emit"])

    def run(self) -> SearchOutcome:
        """Shows a count of the trials meanwhile."""
        with showing_notices(), progress_bar(self.screen), progress_lines(self._status):
            return self._search.run(self._count_trial, self.screen.note)

    def finish(self, unit: str) -> NoReturn:
        """`unit` is what was tried, such as "order"."""
        outcome, record = self._outcome, self._outcome.record()
        show_defaults(self.screen, outcome.new_findings, self.verbose)
        self.screen.write()
        show_remarks(self.screen, record, outcome.accepted)
        try:
            self._write_files(record)
        finally:
            if outcome.folder:
                self.screen.write(
                    msg("search_stored_in", "stored in {folder}", folder=short_path(outcome.folder)), "dim"
                )
            show_totals(self.screen, record, unit)
        exit_with(outcome.passed, outcome.interrupted)

    def _count_trial(self, _: object) -> None:
        self._trials += 1
        found = len(self._outcome.findings)
        self.screen.advance_bar(msg("progress_findings", "{findings} found", findings=found) if found else "")

    def _status(self) -> Text:
        if self.screen.has_bar:
            return ""
        return (
            msg("progress_trials", "{trials} so far", trials=count(self._trials, "trial"))
            if self._trials
            else msg("progress_trying_agent", "loading the agent and trying it")
        )

    def _write_files(self, record: dict[str, Any]) -> None:
        outcome, files, emit = self._outcome, self._files, self._search.emit_path
        if files.json is not None:
            write_record(files.json, record)
        if emit and outcome.interrupted and emit.exists():
            self.screen.write(
                msg(
                    "emit_kept_after_interruption",
                    "{file} is left as it was, since the search did not finish.",
                    file=short_path(emit),
                )
            )
        elif emit:
            cases = self._search.emit(outcome.to_emit)
            self.screen.write(emitted_line(emit, cases, msg("no_case_to_emit", "There is no case to emit")))
        if files.html is not None:
            from towtank.report.html.page import write_page

            # Nothing is stored where nothing could be tried, and the page then says why.
            run = load_run(outcome.folder) if outcome.folder else Run("")
            write_page(run, files.html, None, chosen_language(), record)
