"""`towtank trace`."""

import sys
from pathlib import Path
from typing import Any

import click

from towtank.cli.options import from_flags, output_options
from towtank.cli.run.command import exit_with_verdict
from towtank.cli.signals import take_each
from towtank.commands.outputs import Outputs
from towtank.commands.selection import showing_notices
from towtank.commands.trace import redacted_traces, suite_of_log
from towtank.core.errors import InputError
from towtank.core.sentences import msg
from towtank.importers.log import BrokenLines, matching_keyword, read_log, with_ids
from towtank.report.json_file import write_traces
from towtank.report.screen import Screen
from towtank.report.terminal import TerminalReporter
from towtank.report.text import one_line
from towtank.report.transcript import TraceList
from towtank.runtime.imports import short_path

SHOWN = 20


@click.command()
@click.argument("file", metavar="FILE", type=click.Path(readable=False))
@click.option("--check", "suite", metavar="SUITE", help="Apply this suite's expect, rules and gates to each trace.")
@click.option("--text", metavar="COLUMN", help="The column that holds the user's text (default: input).")
@click.option("-k", "keyword", metavar="TEXT", help="Only the trace with this id, or else those whose steps hold it.")
@click.option("--no-gates", is_flag=True, help="With --check: leave the gates out, so that every trace must pass.")
@output_options
@click.option("-v", "--verbose", is_flag=True, help="Leave nothing out, and add each request to the model.")
@click.option("-q", "--quiet", is_flag=True, help="Show only the totals, and with --check one line for a failure.")
def trace(file: str, suite: str | None, text: str | None, verbose: bool, quiet: bool, **flags: Any) -> None:
    """Show the traces in a log or export, or check each of them. No agent runs.

    FILE holds rows, messages, spans or a VCR cassette; its format is told from its content.
    A broken line is reported and counted, and the rest is kept.
    """
    outputs, broken, reporter = from_flags(Outputs, flags), BrokenLines(), TerminalReporter(verbose - quiet)
    if suite is None and (needless := sorted(outputs.files.keys() - {"json"})):
        problem = msg("output_needs_check", "--{flag} reports checks. ", flag=needless[0])
        raise InputError(problem + msg("add_check_flag", "Add --check SUITE, or use --json for the traces alone."))
    if suite is None and flags["no_gates"]:
        raise InputError(msg("no_gates_needs_check", "--no-gates leaves out a suite's gates. Add --check SUITE."))
    outputs = outputs.checked(file)
    entries = matching_keyword(with_ids(read_log(file, text=text, on_broken=broken)), flags["keyword"])
    if suite is not None:
        # The engine is slow to import, and showing traces needs none.
        from towtank.commands.run import SuiteRunner

        name = short_path(Path(file))
        with showing_notices(reporter):
            made = suite_of_log(Path(suite), name, entries)
        runner = SuiteRunner(reporter, outputs=outputs, gates=not flags["no_gates"], take_each=take_each)
        runner.log, runner.closing_notices = {"file": name, "text": text, **broken.as_json()}, broken.notices()
        exit_with_verdict(runner.run([made]), runner.interrupted)

    most = None if verbose else SHOWN
    listing = TraceList(Screen(sys.stdout), 0 if quiet or outputs.json else most, verbose)
    with showing_notices(reporter):
        traces = listing.showing(redacted_traces(entries))
        if outputs.json:
            write_traces(traces, outputs.json, broken.as_json)
        else:
            for _ in traces:
                pass
    # With --json, stdout may be the file.
    notes = Screen(sys.stderr if outputs.json else sys.stdout)
    listing.finish(notes)
    for notice in broken.notices(len(broken.errors) if verbose else 10):
        notes.write(one_line(notice), "yellow")
