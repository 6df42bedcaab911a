"""`towtank review`, which gathers people's labels, and `calibrate`, which measures a judge against them."""

import contextlib
import importlib
import re
import shlex
import sys
from pathlib import Path

import click

from towtank.analysis.review import ReviewItem, calibration, labels_of_run, read_pairs, require_file, review_items
from towtank.cli.options import file_option
from towtank.commands.outputs import require_apart
from towtank.commands.selection import showing_notices
from towtank.core.errors import InputError, Source
from towtank.core.sentences import msg
from towtank.core.words import count
from towtank.files.writing import require_writable
from towtank.report.review import calibration_lines, show_card, write_labels
from towtank.report.screen import Screen
from towtank.report.text import one_line
from towtank.runtime.imports import short_path
from towtank.store.formats import CALIBRATION
from towtank.store.labels import save_label
from towtank.store.records import write_record
from towtank.store.run import Run, load_run

PROMPT = msg("review_prompt", "[y]es [n]o [s]kip [b]ack [q]uit > ")
HELP = msg("review_help", 'Answer y, n, s, b or q. A note may follow y or n, as in "n wrong date".')
_ANSWERS = {
    **{form: word for word in ("yes", "no", "skip", "back", "quit") for form in (word, word[0])},
    "是": "yes",
    "否": "no",
}


@click.command()
@click.argument("which", metavar="[RUN]", required=False)
@click.option("--all", "everything", is_flag=True, help="Also show the verdicts that the judge passed without doubt.")
@click.option("--relabel", is_flag=True, help="Also show those that have a label.")
@click.option("--export", metavar="FILE", help="Ask nothing; write the labels as .csv, .tsv, .xlsx, .jsonl or .json.")
@click.option(
    "--import", "typed", metavar="FILE", help="Ask nothing; save the labels typed into a workbook from --xlsx."
)
def review(which: str | None, everything: bool, relabel: bool, export: str | None, typed: str | None) -> None:
    """Label manual checks, and a judge's low or doubtful verdicts. Each answer is saved at once.

    RUN is a stored run's id or folder, or a file from `run --json` (default: the latest run).
    """
    screen = Screen(sys.stdout)
    run = load_run("latest" if which is None else which) if typed is None else _import(typed, which, screen)
    if export is not None:
        _export(run, export, screen)
    if export is not None or typed is not None:
        return
    items = review_items(run)
    queue = [item for item in items if (item.why or everything) and (relabel or item.label is None)]
    if not queue:
        screen.write(
            msg("nothing_to_review", "Nothing to review in run {run}: {why}", run=run.id, why=_why_nothing(items))
        )
        return
    for file, suite in {item.file: item.trial.case.suite for item in queue}.items():
        require_writable(require_file(file, suite))
    screen.write(
        msg(
            "review_begins",
            "{verdicts} to review in run {run}.\n{help}",
            verdicts=count(len(queue), "verdict"),
            run=run.id,
            help=HELP,
        )
    )
    answered: dict[int, ReviewItem] = {}
    try:
        _step_through(run, queue, answered, screen)
    finally:
        _sum_up(queue, list(answered.values()), run.file or run.id, screen)


def _step_through(run: Run, queue: list[ReviewItem], answered: dict[int, ReviewItem], screen: Screen) -> None:
    at = 0
    while at < len(queue):
        item = queue[at]
        trace = run.trace_of(item.trial)
        show_card(screen, item, trace, f"[{at + 1}/{len(queue)}]")
        answer, note = _ask(screen)
        if answer == "quit":
            return
        if answer in ("yes", "no"):
            label = item.labelled(trace, answer == "yes", note)
            save_label(require_file(item.file, item.trial.case.suite), label)
            item.label, answered[at] = label, item
        at = max(at - 1, 0) if answer == "back" else at + 1


def _ask(screen: Screen) -> tuple[str, str]:
    """Enter alone is no answer, so that a slip accepts nothing."""
    if sys.stdin.isatty():
        # Without readline, a terminal's backspace may take one byte off a Chinese character.
        with contextlib.suppress(ImportError):
            importlib.import_module("readline")
    while True:
        try:
            word, *note = input(str(PROMPT)).split(maxsplit=1) or [""]
        except EOFError:
            return "quit", ""
        except UnicodeDecodeError:
            word = ""
        if answer := _ANSWERS.get(word.casefold().rstrip(",:，：")):
            return answer, "".join(note).strip()
        screen.write(HELP)


def _sum_up(queue: list[ReviewItem], answered: list[ReviewItem], which: str, screen: Screen) -> None:
    files = ", ".join(sorted({short_path(item.file) for item in answered if item.file}))
    left = sum(item.label is None for item in queue)
    where = msg("saved_in_files", " in {files}", files=files) if files else ""
    screen.write(
        "\n"
        + str(
            msg(
                "review_progress_saved",
                "Saved {labels}{where}; {left} left.",
                labels=count(len(answered), "label"),
                where=where,
                left=left,
            )
        ),
        "bold",
    )
    if left:
        screen.write(msg("review_can_resume", "The same command goes on from here."))
    if answered:
        suites = dict.fromkeys(item.trial.case.suite for item in answered)
        command = shlex.join(["towtank", "run", *suites, "--recheck", which])
        said = msg("recheck_to_apply", "To apply the labels to this run: {command}", command=command)
        if any(suite.endswith(".py") for suite in suites):
            said = msg("labels_in_next_run", "Manual checks take their labels in the next run.")
        screen.write(str(said))
    if any(not item.is_manual for item in answered):
        screen.write(
            msg(
                "measure_judge_on_all",
                "To measure the judge, label its confident passes too:\n"
                "towtank review --all && towtank review --export labels.csv && towtank calibrate labels.csv",
            )
        )


def _why_nothing(items: list[ReviewItem]) -> str:
    if not items:
        return str(msg("no_verdict_to_review", "it has no manual or judged verdict."))
    labelled = sum(item.label is not None for item in items)
    parts = [
        str(
            msg(
                "review_skips_labelled",
                "{labelled} labelled already (--relabel shows them)",
                labelled=labelled,
            )
        )
        if labelled
        else "",
        str(
            msg(
                "review_skips_clear",
                "{count} neither low nor doubtful (--all shows them)",
                count=len(items) - labelled,
            )
        )
        if labelled < len(items)
        else "",
    ]
    return f"{', '.join(filter(None, parts))}."


def _import(file: str, which: str | None, screen: Screen) -> Run:
    from towtank.commands.typed_labels import save_typed_labels

    run, notices = save_typed_labels(file, None if which is None else load_run(which))
    command = shlex.join(["towtank", "run", *run.suites, "--recheck", run.file or run.id])
    for notice in (*notices, msg("recheck_to_apply", "To apply the labels to this run: {command}", command=command)):
        screen.write(one_line(str(notice)))
    return run


def _export(run: Run, file: str, screen: Screen) -> None:
    if _holds_own_format(Path(file)):
        problem = msg("export_overwrites_own", "this is a run, a suite or a file of labels. Export to another file.")
        raise InputError(problem, Source(file))
    labels = labels_of_run(run)
    write_labels(labels, file)
    screen.write(msg("labels_exported", "Wrote {labels} to {file}.", labels=count(len(labels), "label"), file=file))


def _holds_own_format(path: Path) -> bool:
    if path.name.lower().endswith(".tank.json"):
        return True
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb") as stream:
                return bool(re.match(rb'\s*\{\s*"format":\s*"towtank\.', stream.read(100)))
    return False


@click.command()
@click.argument("file", type=click.Path())
@file_option("--json", "Write the figures as JSON.")
def calibrate(file: str, json: str | None) -> None:
    """Measure a judge against people's labels.

    FILE is CSV, TSV, JSON Lines or JSON with boolean `human` and `judge` in each row, as `review --export` writes.
    """
    require_apart("json", json, [file])
    with showing_notices():
        pairs, skipped, lacks_confident_passes = read_pairs(file)
    figures = calibration(pairs) | {"skipped": skipped, "lacks_confident_passes": lacks_confident_passes}
    click.echo("\n".join(calibration_lines(figures)))
    if json is not None:
        write_record(json, CALIBRATION.header | figures)
