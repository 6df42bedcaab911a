"""`towtank shadow`."""

import os
import sys
from typing import Any, NoReturn

import click

from towtank.cli import BAD_INPUT
from towtank.cli.options import (
    Flags,
    exit_with,
    file_option,
    from_flags,
    positive_option,
    repeatable_option,
)
from towtank.commands.arms.comparison import compare_logged_arms
from towtank.commands.arms.metrics import dashboard
from towtank.commands.emit import check_emit_path
from towtank.commands.logs.redaction import LogRedactor, read_entries, require_each_once
from towtank.commands.outputs import GivenPath, Outputs, require_apart
from towtank.commands.selection import load_one_suite, showing_notices
from towtank.commands.shadow.command import Shadow, ShadowPlan
from towtank.core.errors import InputError, Source
from towtank.core.options import Options
from towtank.core.sentences import msg
from towtank.importers.log import BrokenLines
from towtank.report.findings import emitted_line
from towtank.report.screen import Screen
from towtank.report.shadow import ShadowView, show_arms
from towtank.store.records import write_record
from towtank.suite.loader import load_without_cases
from towtank.suite.selection import SUITE_ENDINGS

DEFAULT_QUEUE = 256
_OF_MIRROR = ("host", "queue")
_OF_RUNNING = (*_OF_MIRROR, "port", "baseline", "sample", "concurrency", "timeout", "duration", "sandboxed", "emit")
_ONE_SOURCE = msg(
    "shadow_needs_one_source",
    "give a suite and either logs to replay or --port N for a mirror, or else a log and --arm.",
)


def _print_dashboard(context: click.Context, _: click.Parameter, is_given: bool) -> None:
    if is_given:
        click.echo(dashboard())
        context.exit()


@click.command()
@click.argument("paths", metavar="SUITE [LOG]...", nargs=-1, required=True, type=click.Path(readable=False))
@click.option("--port", metavar="N", type=int, help="Take mirrored requests here, and serve /metrics. 0 is any port.")
@click.option("--host", metavar="ADDRESS", help="The default is 127.0.0.1. Any other than loopback needs a token.")
@click.option("--token", metavar="TEXT", envvar="TOWTANK_TOKEN", help="Required of the proxy. Also TOWTANK_TOKEN.")
@click.option("--baseline", metavar="AGENT|SUITE|LOG", help="What to compare with (default: the replayed log).")
@click.option("--text", metavar="COLUMN|JSONPATH", help="Where the user's text is, in the log or in a body.")
@click.option("--sample", metavar="SHARE", type=float, help="Take this share of the users, the same each time.")
@repeatable_option("--segment", "segments", "FIELD", "Search only this field.")
@click.option("--arm", metavar="FIELD", help="Run nothing, and compare the arms that this field of the logs names.")
@click.option("--arms", metavar="A B", nargs=2, help="With --arm, the two to compare, the baseline first.")
@positive_option("--concurrency", "N", "Requests in flight at once.", int)
@positive_option("--timeout", "SECONDS", "Time limit of one request.")
@positive_option("--queue", "N", "Mirrored requests that may wait (256). More are dropped.", int)
@positive_option("--duration", "SECONDS", "Stop taking requests after this time.")
@click.option("--sandboxed", is_flag=True, help="State that nothing the agent reaches can do harm.")
@file_option("--emit", "Write the failures as a suite, redacted.")
@repeatable_option("--redact", "patterns", "REGEX", "Redact this as well.")
@file_option("--json", "Write the result as JSON.")
@click.option(
    "--dashboard",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_print_dashboard,
    help="Print the Grafana dashboard for /metrics, and exit.",
)
def shadow(paths: tuple[str, ...], **flags: Any) -> None:
    """Send production's requests to the suite's agent, and compare it with a baseline. Only read tools really run.

    \b
    Replay a log:         towtank shadow SUITE LOG
    Take a mirror:        towtank shadow SUITE --port 8910 --baseline shop:agent
    Compare logged arms:  towtank shadow LOG --arm variant

    Exit status: 0 nothing is worse, 1 a regression or too little evidence, 2 bad usage or no request, 130 a replay
    was interrupted. Ctrl-C or SIGTERM ends a mirror, which then exits by its verdict.
    """
    require_apart("emit", flags["emit"], [*paths, flags["baseline"]])
    require_each_once(paths)
    json_path = Outputs(flags["json"]).checked(*paths, flags["baseline"]).json
    act = _shadow if flags["arm"] is None else _compare_arms
    act(paths, flags, json_path, Screen(sys.stdout))


def _compare_arms(logs: tuple[str, ...], flags: Flags, json_path: GivenPath, screen: Screen) -> NoReturn:
    if flag := _first_given(flags, _OF_RUNNING):
        problem = msg(
            "flag_needs_candidate", "--{flag} is for running a candidate, and --arm only reads a log.", flag=flag
        )
        raise InputError(problem + msg("remove_one_flag", " Remove one."))
    if suite := next((log for log in logs if log.lower().endswith(SUITE_ENDINGS)), None):
        raise InputError(msg("arm_given_suite", "--arm runs no agent, so give it only logs."), Source(suite))
    broken, redact = BrokenLines(), LogRedactor(os.urandom(32), flags["patterns"]).value
    entries = (entry for log in logs for entry in read_entries(log, redact, text=flags["text"], on_broken=broken))
    with showing_notices():
        record = compare_logged_arms(
            entries, field=flags["arm"], arms=flags["arms"], by=flags["segments"], patterns=flags["patterns"]
        )
    record["notes"] += broken.notices()
    show_arms(screen, record)
    if json_path:
        write_record(json_path, record | broken.as_json())
    # Too little evidence is no pass.
    exit_with(record["verdict"] == "no_regression")


def _shadow(paths: tuple[str, ...], flags: Flags, json_path: GivenPath, screen: Screen) -> NoReturn:
    _check(paths[1:], flags)
    plan, mirror = from_flags(ShadowPlan, flags), None
    if flags["port"] is not None:
        from towtank.commands.shadow.mirror import Mirror

        mirror = Mirror(flags["host"] or "127.0.0.1", flags["port"], flags["token"])
    suite = load_one_suite(paths[0], load_without_cases)
    emit = None if plan.emit is None else check_emit_path(suite, plan.emit)
    running = Shadow(suite, plan, Options(concurrency=flags["concurrency"], timeout=flags["timeout"]))
    tally, view = running.tally, ShadowView(screen)
    tally.on_failure, tally.on_problem = view.failure, view.problem
    with showing_notices():
        if mirror:
            running.mirror(mirror, flags["queue"] or DEFAULT_QUEUE, view.ready, screen.note)
        else:
            running.replay(paths[1:], screen.note)
    record = tally.record()
    view.ending(record)
    if json_path:
        write_record(json_path, record)
    if emit:
        screen.write(
            emitted_line(
                emit, tally.emit(emit, real_writes=plan.sandboxed), msg("no_request_failed", "No request failed")
            )
        )
    if not (tally.statuses or tally.interrupted):
        click.get_current_context().exit(BAD_INPUT)
    exit_with(record["passed"], tally.interrupted)


def _check(logs: tuple[str, ...], flags: Flags) -> None:
    if flags["arms"]:
        raise InputError(msg("arms_need_arm", "--arms needs --arm FIELD, the field of the log that holds those names."))
    if (flags["port"] is None) != bool(logs):
        raise InputError(_ONE_SOURCE)
    flag = _first_given(flags, _OF_MIRROR)
    if flag and logs:
        problem = msg("mirror_flag", "--{flag} is for a mirror, and has no effect on a replay. Remove it.", flag=flag)
        raise InputError(problem)
    for log in logs:
        if not os.path.exists(log):
            raise InputError(msg("log_missing", "there is no such log."), Source(log))


def _first_given(flags: Flags, names: tuple[str, ...]) -> str | None:
    return next((name for name in names if flags[name] is not None and flags[name] is not False), None)
