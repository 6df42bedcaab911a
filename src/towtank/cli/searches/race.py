"""`towtank race`."""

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
from towtank.commands.race.command import CPU_SECONDS, RaceSearch, RaceSettings
from towtank.commands.race.races import KINDS
from towtank.commands.selection import Selection
from towtank.core.options import Options
from towtank.core.sentences import msg
from towtank.report.findings import (
    in_full,
    show_finding,
)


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
