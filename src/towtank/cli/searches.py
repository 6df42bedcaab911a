"""`towtank audit`, `sweep` and `race`, and the options and the ending that they share."""

import sys
from typing import Any, NoReturn

import click

from towtank.cli import OWN_PROCESS
from towtank.cli.options import (
    Flags,
    agent_options,
    exit_with,
    file_option,
    from_flags,
    mode_option,
    positive_option,
    progress_bar,
    real_writes_option,
    repeatable_option,
    require_factory,
    selection_options,
    together,
)
from towtank.cli.progress import progress_lines
from towtank.cli.workers import engine_maker, workers_option
from towtank.commands.audit.command import Audit, suite_to_audit
from towtank.commands.explorer import Search, SearchOutcome, read_accepted
from towtank.commands.outputs import Outputs
from towtank.commands.race.command import CPU_SECONDS, RaceSearch, RaceSettings
from towtank.commands.race.races import KINDS
from towtank.commands.selection import Selection, showing_notices
from towtank.commands.sweep.command import Sweep
from towtank.commands.sweep.faults import DEFAULT_MAX_PAIRS, SweepSettings
from towtank.commands.sweep.thinning import WHOLE_UP_TO
from towtank.core.languages import chosen_language
from towtank.core.options import Options
from towtank.core.sentences import Text, msg
from towtank.core.words import count
from towtank.report.findings import (
    emitted_line,
    in_full,
    show_audit,
    show_defaults,
    show_finding,
    show_remarks,
    show_sweep_finding,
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


@click.command()
@click.argument("target", metavar="AGENT_OR_SUITE")
@agent_options
@repeatable_option("--probe", "probes", "ID", "Only this probe.")
@positive_option("--concurrency", "N", "Probes in flight at once.", int)
@positive_option("--timeout", "SECONDS", "Time limit of one probe.")
@workers_option
@finding_options
def audit(target: str, factory: bool, method: str | None, text: str | None, **flags: Any) -> None:
    """Play a misbehaving model against an agent, with its tools stubbed and no API key.

    AGENT is module:attribute or file.py:attribute. Of a SUITE, the agent, tools, gateway and environment are used.

    Exit status: 0 no new finding, 1 a probe failed or has no verdict, 2 bad usage or input, 130 interrupted.
    """
    require_factory(method, factory)
    search = Audit(suite_to_audit(target, factory, method), from_flags(Options, flags), flags["probes"], text)
    terminal = SearchTerminal(search, flags)
    outcome = terminal.run()
    show_audit(terminal.screen, outcome.record(), outcome.accepted, terminal.verbose)
    terminal.finish("probe")


@click.command()
@click.argument("path", metavar="SUITE", type=click.Path())
@selection_options()
@repeatable_option("--fault", "faults", "NAME", 'Only this fault, or "all".')
@repeatable_option(
    "--at",
    "targets",
    "TARGET",
    'Only at "model", "tool" or "http" steps, or at a tool or request such as "POST */refunds".',
)
@repeatable_option("--invariant", "invariants", "KIND", "Only findings of this kind.")
@positive_option("--answer-within", "SECONDS", "A later answer is a finding, timeouts included.")
@click.option("--full", is_flag=True, help=f"Try every fault at every step, even if there are over {WHOLE_UP_TO}.")
@click.option("--pairs", is_flag=True, help="Also try a second fault after each one that the agent survived.")
@positive_option("--max-pairs", "N", f"Try at most N pairs (default {DEFAULT_MAX_PAIRS}).", int)
@click.option("--seed", metavar="N", type=int, default=0, help="Picks the pairs where there are more than that.")
@real_writes_option
@mode_option("For cases without a script: call the real model (the default), or start from their recordings.")
@positive_option("--concurrency", "N", "Trials in flight at once.", int)
@positive_option("--timeout", "SECONDS", "Time limit of one trial.")
@workers_option
@finding_options
def sweep(path: str, pairs: bool, **flags: Any) -> None:
    """Try each fitting fault at each step of the cases that pass, and report what breaks.

    Exit status: 0 no new finding, 1 a finding, an error or nothing to try, 2 bad usage or input, 130 interrupted.
    """
    flags["max_pairs"] = flags["max_pairs"] or (DEFAULT_MAX_PAIRS if pairs else 0)
    settings, options = from_flags(SweepSettings, flags), from_flags(Options, flags)
    with progress_lines(lambda: msg("progress_reading_suite", "reading the suite")):
        suite, cases = from_flags(Selection, flags).of_suite(path)
    search = Sweep(suite, cases, settings, options)
    terminal = SearchTerminal(search, flags)
    terminal.screen.write(
        msg("sweep_begins", "sweep {suite}: {cases}", suite=suite.name, cases=count(len(cases), "case")), "bold"
    )
    outcome = terminal.run()
    for warning in outcome.extra["warnings"]:
        terminal.screen.note(warning, "warning")
    for finding in in_full(outcome.new_findings, terminal.verbose):
        evidence = search.found[finding.id]
        terminal.screen.write()
        show_sweep_finding(terminal.screen, finding, len(evidence.cases) - 1)
    terminal.finish("fault")


@click.command()
@click.argument("path", metavar="SUITE", type=click.Path())
@selection_options()
@repeatable_option(
    "--only",
    "only",
    None,
    "Only two customers, two messages in one session, or one request sent twice.",
    type=click.Choice(KINDS),
)
@click.option(
    "--switches", metavar="N", type=click.IntRange(0), default=2, help="Try every order with up to N switches (2)."
)
@click.option("--orders", metavar="N", type=click.IntRange(4), default=60, help="The most orders of one race (60).")
@click.option(
    "--full", is_flag=True, help=f"Go on after {CPU_SECONDS} s of processor time, until every race has ended."
)
@positive_option("--max-orders", "N", "End after about N orders in all, however long they take.", int)
@click.option("--seed", metavar="N", type=int, default=0, help="For the orders beyond that bound (0).")
@positive_option("--timeout", "SECONDS", "Time limit of one order, and so of a deadlock.")
@mode_option("Where a case without a script gets its model's replies, once.")
@real_writes_option
@workers_option
@finding_options
def race(path: str, **flags: Any) -> None:
    """Run cases as concurrent sessions on one agent, in many orders, to find leaks, lost updates and deadlocks.

    Exit status: 0 no finding, 1 findings, 2 bad usage or input, 130 interrupted.
    """
    with progress_lines(lambda: msg("progress_reading_suite", "reading the suite")):
        suite, cases = from_flags(Selection, flags).of_suite(path)
    search = RaceSearch(suite, cases, from_flags(RaceSettings, flags), from_flags(Options, flags))
    terminal = SearchTerminal(search, flags)
    for finding in in_full(terminal.run().new_findings, terminal.verbose):
        terminal.screen.write()
        show_finding(terminal.screen, finding)
    terminal.finish("order")
