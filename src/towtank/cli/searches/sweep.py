"""`towtank sweep`."""

from typing import Any

import click

from towtank.cli.options import (
    from_flags,
    mode_option,
    positive_option,
    real_writes_option,
    repeatable_option,
    selection_options,
)
from towtank.cli.progress import progress_lines
from towtank.cli.searches.terminal import SearchTerminal, finding_options
from towtank.cli.workers import workers_option
from towtank.commands.selection import Selection
from towtank.commands.sweep.command import Sweep
from towtank.commands.sweep.faults import DEFAULT_MAX_PAIRS, SweepSettings
from towtank.commands.sweep.thinning import WHOLE_UP_TO
from towtank.core.options import Options
from towtank.core.sentences import msg
from towtank.core.words import count
from towtank.report.findings import (
    in_full,
    show_sweep_finding,
)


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
