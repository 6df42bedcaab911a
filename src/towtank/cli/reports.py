"""`towtank report` and `merge`, which read stored runs."""

import sys
from pathlib import Path
from typing import Any

import click

from towtank.analysis.gates import run_passed
from towtank.cli.options import (
    exit_with,
    from_flags,
    output_options,
    quiet_option,
    verbose_option,
)
from towtank.commands.outputs import Outputs, require_output_name
from towtank.commands.selection import load_baseline
from towtank.core.errors import InputError
from towtank.core.sentences import msg
from towtank.core.words import count
from towtank.report.findings import show_findings
from towtank.report.screen import Screen
from towtank.report.terminal import TerminalReporter, heading, show_runs
from towtank.report.text import one_line
from towtank.report.transcript import show_cases
from towtank.store.run import load_run, read_findings
from towtank.store.shards import load_shards, merge_shards


@click.command()
@click.argument("which", metavar="[RUN]", required=False)
@click.option(
    "-k", "keyword", metavar="TEXT", help="Show the steps of the case with this id, or of those that hold it."
)
@click.option("--trial", metavar="N", type=click.IntRange(1), help="With -k: this trial, not the one that tells most.")
@click.option("--list", "listing", is_flag=True, help="List the stored runs, newest first.")
@click.option("--baseline", metavar="RUN", help="Also say what changed since this run.")
@output_options
@click.option("--otlp", metavar="FILE|URL", help="Export the trials as OpenTelemetry spans. A .pb file is protobuf.")
@click.option("-v", "--verbose", is_flag=True, help="Leave nothing out. With -k, add each request to the model.")
@quiet_option
def report(which: str | None, keyword: str | None, baseline: str | None, otlp: str | None, **flags: Any) -> None:
    """Show a run in the terminal, or write it to files. Exits 0 whatever the run's verdict.

    RUN is a stored run's id or folder, or a file from `run --json` (default: the latest run).
    """
    screen, outputs = Screen(sys.stdout), from_flags(Outputs, flags)
    trial, verbose, quiet = flags["trial"], flags["verbose"], flags["quiet"]
    if trial and keyword is None:
        raise InputError(msg("trial_needs_case", "--trial is a trial of one case. Name the case with -k."))
    if keyword is not None and (outputs.files or baseline or otlp):
        problem = msg("case_or_run", "-k shows a case in the terminal, while files and --baseline are of a whole run. ")
        raise InputError(problem + msg("ask_for_one", "Ask for one."))
    if flags["listing"]:
        if which or keyword or baseline or outputs.files or otlp:
            raise InputError(msg("list_stands_alone", "--list shows all stored runs, and takes no run, case or file."))
        show_runs(screen, verbose)
        return
    run = load_run("latest" if which is None else which)
    findings = read_findings(run)
    if findings and baseline is not None:
        problem = msg("findings_have_no_baseline", "--baseline compares runs of suites, not findings. ")
        raise InputError(problem + msg("use_accept", "To pass over known ones, use --accept."))
    earlier = load_baseline(baseline, run.suites, before=run.id)
    checked = outputs.checked(runs=[which, baseline])
    if otlp is not None:
        require_output_name("otlp", otlp, [which, baseline, *outputs.files.values()])
    if outputs.files or otlp:
        checked.write(run, earlier)
        done = [str(msg("file_written", "wrote {path}", path=path)) for path in outputs.files.values()]
        if otlp:
            from towtank.report.otlp import export_otlp

            done.append(export_otlp(run, otlp))
        for line in () if quiet else done:
            # Not on stdout, which may be the file.
            Screen(sys.stderr).write(one_line(line))
    elif keyword is not None:
        show_cases(screen, run, keyword, trial, verbose)
    elif findings:
        screen.write(heading(run), "bold")
        show_findings(screen, findings, verbose)
    else:
        if not quiet:
            screen.write(heading(run), "bold")
        TerminalReporter(verbose - quiet).replay(run, earlier)


@click.command()
@click.argument("shards", metavar="RUN...", nargs=-1, required=True, type=click.Path())
@click.option("--baseline", metavar="RUN", help="Also say what changed since this run.")
@output_options
@verbose_option
@quiet_option
def merge(shards: tuple[str, ...], baseline: str | None, verbose: bool, quiet: bool, **files: Any) -> None:
    """Join the shards of `run --shard I/N` into one stored run, and check its gates.

    Each RUN is a stored run's id or folder, or a file from `run --json`.

    Exit status: 0 passed, 1 failed, 2 a shard is missing, doubled, unfinished or of another run.
    """
    outputs = Outputs(**files).checked(*shards, runs=[baseline])
    parts = load_shards(shards)
    earlier = load_baseline(baseline, parts[0].run.suites)
    run = merge_shards(parts, Path.cwd())
    reporter = TerminalReporter(verbose - quiet)
    empty = sum(not part.run.cases for part in parts)
    remark = str(msg("shards_empty", ", {empty} of them empty", empty=empty)) if empty else ""
    reporter.notice(
        msg(
            "shards_merged",
            "merged {cases} from {shards}{remark}",
            cases=count(len(run.cases), "case"),
            shards=count(len(parts), "shard"),
            remark=remark,
        )
    )
    reporter.replay(run, earlier)
    outputs.write(run, earlier)
    exit_with(run_passed(run))
