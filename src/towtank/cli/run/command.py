"""`towtank run`."""

from typing import TYPE_CHECKING, Any, NoReturn

import click

from towtank.cli import BAD_INPUT, OWN_PROCESS
from towtank.cli.options import (
    Flags,
    exit_with,
    from_flags,
    mode_option,
    output_options,
    positive_option,
    quiet_option,
    selection_options,
    verbose_option,
)
from towtank.cli.workers import engine_maker, workers_option
from towtank.commands.outputs import Outputs
from towtank.core.errors import InputError
from towtank.core.options import Options
from towtank.core.sentences import msg
from towtank.runtime.garbage_collection import collector_paused
from towtank.runtime.shutdown import leave_to_exit

if TYPE_CHECKING:
    from towtank.commands.run import SuiteRunner
    from towtank.store.run import Run


@click.command()
@click.argument("paths", metavar="[PATH]...", nargs=-1, type=click.Path())
@selection_options("Only the case with this id, or else those that mention it. Takes and, or, not.")
@click.option("--failed", is_flag=True, help="Only the cases that did not pass when they last ran.")
@click.option("--watch", is_flag=True, help="Run, then again on each save, the last failures first.")
@click.option("--spend", is_flag=True, help="With --watch: let a save ask live models.")
@click.option("--real-writes", is_flag=True, help="With --watch: let a save run tools and requests that may write.")
@positive_option("--repeat", "N", "Trials of each case.", int)
@positive_option("--concurrency", "N", "Trials in flight at once.", int)
@positive_option("--timeout", "SECONDS", "Time limit of one trial.")
@mode_option("Call real models and tools (the default), also record them, or replay the recordings.", records=True)
@click.option("--only-missing", is_flag=True, help="With --mode record: replay what is recorded, and record the rest.")
@click.option("--prune", is_flag=True, help="Remove from the recordings what passing cases no longer use.")
@click.option("--update-snapshots", is_flag=True, help="Write the files that snapshot checks compare with.")
@click.option("--baseline", metavar="RUN", help="Say what changed since this run. no_regression gates use it too.")
@click.option("--no-gates", is_flag=True, help="Leave the gates out, so that every selected case must pass.")
@click.option("--resume", is_flag=True, help="Go on with the last run of these suites, and run only what it lacks.")
@click.option("--recheck", metavar="RUN", help="Apply today's checks, labels and gates to that run's stored traces.")
@click.option("--shard", metavar="I/N", help="Run part I of N. `towtank merge` joins the parts and checks the gates.")
@positive_option("--max-cost", "AMOUNT", "Start no more trials once the run has cost this much.")
@workers_option
@click.option("--ray", metavar="ADDRESS", help="Run the trials on this Ray cluster.")
@output_options
@verbose_option
@quiet_option
def run(paths: tuple[str, ...], **flags: Any) -> None:
    """Run suites. A PATH is a suite, or a folder to search for *.tank.yaml and *.tank.json (default: this one).

    Exit status: 0 passed, 1 failed, 2 bad usage or input, 130 interrupted.
    """
    from_flags(Options, flags).require_consistent()
    if flags["recheck"] is not None:
        from towtank.cli.run.recheck import run_recheck

        exit_with_verdict(*run_recheck(paths, flags))
    if flags["watch"]:
        from towtank.cli.run.watch import watch

        watch(make_runner, paths, flags)
    if flags["spend"] or flags["real_writes"]:
        flag = "--spend" if flags["spend"] else "--real-writes"
        raise InputError(msg("needs_watch", "{flag} goes with --watch. Any other run is as it is written.", flag=flag))
    runner = make_runner(flags, is_own_process=click.get_current_context().obj is OWN_PROCESS)
    from towtank.commands.selection import load_suites

    suites = load_suites(paths, runner.reporter)
    finished = runner.run(suites)
    leave_to_exit(suites, finished)
    exit_with_verdict(finished, runner.interrupted)


def make_runner(flags: Flags, is_own_process: bool = True) -> "SuiteRunner":
    with collector_paused():
        from towtank.cli.run import freezes
        from towtank.cli.signals import take_each
        from towtank.commands.run import SuiteRunner
        from towtank.commands.selection import Selection
        from towtank.report.terminal import TerminalReporter
        from towtank.store.run import Shard

    options, selection, outputs = from_flags(Options, flags), from_flags(Selection, flags), from_flags(Outputs, flags)
    shard, ray = flags["shard"], flags["ray"]
    part = None if shard is None else Shard.parse(shard)
    reporter = TerminalReporter(flags["verbose"] - flags["quiet"])
    runner = SuiteRunner(reporter, options, selection, outputs, flags["resume"], part, gates=not flags["no_gates"])
    runner.take_each, runner.on_resume, runner.failed = take_each, freezes.fail_frozen, flags["failed"]
    if is_own_process and not ray:
        runner.watch = freezes.watched
    # A watch must see each file that a trial reads.
    runner.make_engine = engine_maker(flags, may_choose=is_own_process and not flags["watch"])
    return runner


def exit_with_verdict(run: "Run", interrupted: bool) -> NoReturn:
    from towtank.analysis.gates import run_passed

    if not (run.cases or interrupted):  # An empty shard.
        click.get_current_context().exit(BAD_INPUT)
    exit_with(run_passed(run), interrupted)
