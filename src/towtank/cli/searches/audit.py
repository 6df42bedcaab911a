"""`towtank audit`."""

from typing import Any

import click

from towtank.cli.options import (
    agent_options,
    from_flags,
    positive_option,
    repeatable_option,
    require_factory,
)
from towtank.cli.searches.terminal import SearchTerminal, finding_options
from towtank.cli.workers import workers_option
from towtank.commands.audit.command import Audit, suite_to_audit
from towtank.core.options import Options
from towtank.report.findings import (
    show_audit,
)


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
