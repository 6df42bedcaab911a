"""`towtank run --recheck`."""

from collections.abc import Sequence

from towtank.cli.options import Flags, from_flags
from towtank.commands.outputs import Outputs
from towtank.commands.recheck.command import RecheckInterrupted, find_run, first_id, recheck
from towtank.commands.selection import Selection, load_baseline, load_suites, showing_notices
from towtank.core.errors import InputError
from towtank.core.options import Options
from towtank.core.sentences import msg
from towtank.core.suite import Suite
from towtank.report.terminal import TerminalReporter
from towtank.store.run import Run, first_few

_FOR_NEW_TRIALS = (
    *("resume", "shard", "ray", "workers", "watch", "failed"),
    *("spend", "real_writes", "repeat", "prune", "update_snapshots"),
)


def run_recheck(paths: Sequence[str], flags: Flags) -> tuple[Run, bool]:
    """Shows the new run, and writes its files. Returns it, and whether Ctrl-C cut it short."""
    given = ["--" + name.replace("_", "-") for name in _FOR_NEW_TRIALS if flags.get(name)]
    given += ["--mode record"] if flags["mode"] == "record" else []
    if given:
        problem = msg("recheck_runs_nothing", "--recheck runs no agent, so it takes no {flag}. ", flag=given[0])
        raise InputError(problem + msg("leave_one_flag_out", "Leave one of the two out."))
    # The stored run is never replaced, not even by the JSON.
    outputs = from_flags(Outputs, flags).checked(flags["recheck"], runs=[flags["baseline"]])
    reporter = TerminalReporter(flags["verbose"] - flags["quiet"])
    try:
        (run, baseline), is_interrupted = _recheck(paths, flags, reporter), False
    except RecheckInterrupted as stop:
        run, baseline, is_interrupted = stop.run, None, True
    reporter.replay(run, baseline)
    outputs.write(run, baseline)
    return run, is_interrupted


def _recheck(paths: Sequence[str], flags: Flags, reporter: TerminalReporter) -> tuple[Run, Run | None]:
    """The new run and its baseline. The suites and the stored run leave memory before any file is written."""
    options, selection = from_flags(Options, flags), from_flags(Selection, flags)
    suites = load_suites(paths, reporter)
    if flags["recheck"].lower().endswith(".xlsx"):
        from towtank.commands.typed_labels import save_typed_labels

        stored, notices = save_typed_labels(flags["recheck"])
        for notice in notices:
            reporter.notice(str(notice))
    else:
        stored = find_run(flags["recheck"], suites)
    if not paths:
        suites = _suites_of(stored, suites, reporter)
    baseline = load_baseline(options.baseline, [suite.name for suite in suites], before=first_id(stored))
    with showing_notices(reporter):
        run = recheck(
            suites,
            stored,
            options=options,
            selection=selection,
            gates=not flags["no_gates"],
            on_notice=lambda text: reporter.notice(str(text)),
        )
    return run, baseline


def _suites_of(run: Run, found: Sequence[Suite], reporter: TerminalReporter) -> list[Suite]:
    """Those that the run holds. With none, all stay, since a suite may have been renamed."""
    held = [suite for suite in found if suite.name in run.suites]
    if held and (others := [suite.name for suite in found if suite.name not in run.suites]):
        said = msg(
            "recheck_leaves_out", "left out, since the run did not include them: {suites}", suites=first_few(others)
        )
        reporter.notice(str(said))
    return held or list(found)
