"""`towtank load`."""

import sys
from typing import Any

import click

from towtank.cli.options import (
    exit_with,
    file_option,
    from_flags,
    mode_option,
    positive_option,
    progress_bar,
    real_writes_option,
    repeatable_option,
    selection_options,
)
from towtank.commands.load.command import Load, LoadPlan, read_fault
from towtank.commands.load.tally import VariantTally
from towtank.commands.outputs import Outputs
from towtank.commands.selection import Selection, showing_notices
from towtank.core.options import Options
from towtank.core.sentences import Text, msg
from towtank.report.load import show_load
from towtank.report.screen import Screen
from towtank.report.text import one_line
from towtank.store.records import write_record
from towtank.store.wording import with_sentences


@click.command()
@click.argument("path", metavar="SUITE", type=click.Path())
@selection_options("Only the cases or variants that this selects, as for run.")
@positive_option("--concurrency", "N", "Trials to keep in flight. With --rate, the cap (256).", int)
@positive_option("--rate", "N", "Trials that arrive in a second, however slow the agent is.")
@positive_option("--duration", "SECONDS", "How long to load each variant (10).", default=10.0)
@repeatable_option("--fault", "faults", "STUB", "A stub with a fault, in YAML.")
@positive_option("--timeout", "SECONDS", "Time limit of one trial.")
@mode_option("As for run.")
@real_writes_option
@click.option("--min-success", metavar="SHARE", type=float, help="Fail below this (default: the gate, or else 1).")
@positive_option("--max-p95", "SECONDS", "Fail if the 95th percentile of latency is above this.")
@file_option("--json", "Write the figures as JSON.")
def load(path: str, **flags: Any) -> None:
    """Hold a load on a suite's agent, and report success, latency, retries and fallbacks for each variant.

    \b
    To make 30% of model calls take 3 s:
      --fault '{model: "*", fault: slow, seconds: 3, probability: 0.3}'

    Exit status: 0 every variant met the goal, 1 one did not, 2 bad usage or input, 130 interrupted.
    """
    plan = from_flags(LoadPlan, flags | {"faults": tuple(map(read_fault, flags["faults"]))})
    suite, cases = from_flags(Selection, flags).of_suite(path)
    json_path = Outputs(flags["json"]).checked().json
    screen, noted = Screen(sys.stdout), set()

    def note(text: Text) -> None:
        if text not in noted:
            noted.add(text)
            screen.note(text)

    def start(tally: VariantTally) -> None:
        for text in held.notes:
            note(text)
        amount = (
            msg("load_per_second", "{rate:g} a second", rate=plan.rate)
            if plan.rate
            else msg("load_at_once", "{limit} at once", limit=tally.limit)
        )
        screen.write(
            one_line(
                msg(
                    "load_begins",
                    "Holding {amount} for {duration:g} s on {variant}",
                    amount=amount,
                    duration=plan.duration,
                    variant=tally.variant or suite.name,
                )
            )
        )

    def tick(tally: VariantTally) -> None:
        missed = tally.statuses.total() - tally.statuses["pass"]
        screen.advance_bar(
            msg("load_not_passed", "{missed} not passed", missed=missed) if missed else "", tally.statuses.total()
        )

    held = Load(suite, plan, from_flags(Options, flags), start, tick)
    with progress_bar(screen), showing_notices():
        held.run(cases, note)
    record = held.record()
    show_load(screen, record | {"notes": [text for text in held.notes if text not in noted]})
    if json_path is not None:
        write_record(json_path, with_sentences(record))
    exit_with(record["passed"], held.interrupted)
