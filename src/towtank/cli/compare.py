"""`towtank compare`."""

import sys
from dataclasses import replace
from typing import Any

import click

from towtank.analysis.comparison import Comparison, compare_runs, variant_run
from towtank.analysis.sequential import MOST_TRIALS
from towtank.cli import FAILED, INTERRUPTED, PASSED, UNDECIDED
from towtank.cli.options import file_option, from_flags, positive_option, repeatable_option
from towtank.cli.signals import take_each
from towtank.commands.outputs import Outputs
from towtank.commands.repeat import JOB_FLAG, Side, repeat_suspects, run_job
from towtank.commands.run import SuiteRunner
from towtank.commands.sides import repeat_commands, require_sides
from towtank.core.errors import InputError
from towtank.core.sentences import msg
from towtank.report.comparison import show_comparison
from towtank.report.screen import Screen
from towtank.report.terminal import TerminalReporter
from towtank.store.records import write_record
from towtank.store.run import Run, load_run

_STATUSES = {"passed": PASSED, "failed": FAILED, "undecided": UNDECIDED}


def _run_job(context: click.Context, _option: click.Parameter, is_given: bool) -> None:
    if is_given:
        run_job(sys.stdin.buffer.read().decode(), SuiteRunner(TerminalReporter(-1), take_each=take_each))
        context.exit(PASSED)


def _variables(_context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    variables = {}
    for each in given:
        name, equals, value = each.partition("=")
        if not (name and equals):
            raise InputError(msg("side_variable_malformed", "{flag} takes NAME=VALUE.", flag=option.opts[0]))
        variables[name] = value
    return variables


@click.command()
@click.argument("a", type=click.Path())
@click.argument("b", type=click.Path(), required=False)
@click.option("--only-significant", is_flag=True, help="Fail only when B is worse with p < 0.05.")
@click.option("--variants", nargs=2, metavar="X Y", help="Compare variant X of A with variant Y of B, or of A itself.")
@click.option("--repeat", is_flag=True, help="Run the suspects again on both sides, live, until they are decided.")
@click.option("--a-dir", metavar="FOLDER", type=click.Path(True, file_okay=False), help="Repeat A in this folder.")
@repeatable_option("--a-env", "a_env", "NAME=VALUE", "A variable for the repeats of A.", callback=_variables)
@repeatable_option("--b-env", "b_env", "NAME=VALUE", "A variable for the repeats of B.", callback=_variables)
@positive_option("--max-trials", "N", f"The most repeats of one case on each side (default: {MOST_TRIALS}).", int)
@click.option(JOB_FLAG, is_flag=True, hidden=True, is_eager=True, expose_value=False, callback=_run_job)
@file_option("--json", "Write the comparison as JSON.")
@file_option("--html", "Write B's report with the comparison.")
@file_option("--markdown", "Write the same as Markdown.")
@click.option("-v", "--verbose", is_flag=True, help="Show every case and every line of the prompt diff.")
def compare(a: str, b: str | None, variants: tuple[str, str] | None, verbose: bool, **flags: Any) -> None:
    """Compare run B with the baseline A. Each is a stored run's id or folder, `latest`, or a file from `run --json`.

    Exit status: 0 passed, 1 a case regressed or B is significantly worse, 2 bad usage or input,
    3 not yet decided: live cases flipped, and --repeat tells whether by chance.
    """
    if b is None and not variants:
        raise click.UsageError(
            str(msg("compare_needs_two_runs", "Give two runs, the baseline first, or one run with --variants X Y."))
        )
    _require_consistent(flags)
    outputs = from_flags(Outputs, flags).checked(a, b)
    baseline = load_run(a)
    run = baseline if b is None else load_run(b)
    words = ["towtank", "compare", _lasting_name(a, baseline), *([] if b is None else [_lasting_name(b, run)])]
    if variants:
        baseline, run = variant_run(baseline, variants[0]), variant_run(run, variants[1])
        words += ["--variants", *variants]
    comparison = compare_runs(baseline, run, only_significant=flags["only_significant"])
    sides = Side(flags["a_dir"], flags["a_env"]), Side(None, flags["b_env"])
    most = flags["max_trials"] or MOST_TRIALS
    is_interrupted = False
    if flags["repeat"] and comparison.open_suspects:
        require_sides(comparison, words, sides)
        comparison, is_interrupted = _repeated(comparison, sides, most)
    commands = []
    if not all(suspect.needs_old_service for suspect in comparison.open_suspects):
        longest = max(suspect.tally.trials for suspect in comparison.open_suspects)
        more = ["--max-trials", str(2 * longest)] if longest >= MOST_TRIALS else []
        commands = repeat_commands(comparison, [*words, *more], sides)
    record = comparison.record() | {"commands": commands}
    screen = Screen(sys.stdout)
    if baseline.id == run.id:
        screen.write(msg("compared_with_itself", "warning: A and B are the same run.") + "\n", "yellow")
    show_comparison(record, screen, verbose)
    if outputs.json is not None:
        write_record(outputs.json, record | {"commands": list(map(screen.redacted, commands))})
    replace(outputs, json=None).write(run, baseline, comparison)
    click.get_current_context().exit(INTERRUPTED if is_interrupted else _STATUSES[comparison.verdict])


def _require_consistent(flags: dict[str, Any]) -> None:
    if flags["repeat"] and flags["only_significant"]:
        raise InputError(
            msg("repeat_or_significant", "--only-significant has no suspects for --repeat. Leave one of them out.")
        )
    for name in ("a_dir", "a_env", "b_env", "max_trials"):
        if flags[name] and not flags["repeat"]:
            raise InputError(msg("flag_needs_repeat", "--{flag} goes with --repeat.", flag=name.replace("_", "-")))


def _lasting_name(given: str, run: Run) -> str:
    """`latest` may be another run by the time that a printed command is used."""
    return run.id if given == "latest" and run.folder else given


def _repeated(comparison: Comparison, sides: tuple[Side, Side], most: int) -> tuple[Comparison, bool]:
    """The comparison after its repeats, and whether they were interrupted."""
    progress = Screen(sys.stderr)
    try:
        return repeat_suspects(comparison, sides, lambda said: progress.write(str(said)), most), False
    except KeyboardInterrupt:
        return compare_runs(comparison.a, comparison.b), True
