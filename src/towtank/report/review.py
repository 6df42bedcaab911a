"""Human review: the card of one verdict, labels as a table for a spreadsheet, and the judge's agreement."""

import csv
import functools
import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from towtank.analysis.review import ReviewItem
from towtank.analysis.statistics import percent
from towtank.core.errors import InputError, Source
from towtank.core.sentences import msg
from towtank.core.trace import Step, Trace
from towtank.core.values import as_text, clip, show
from towtank.core.words import Glossary, count, word
from towtank.files.workbooks import Cell, writing_workbook
from towtank.files.writing import atomic_write
from towtank.report.screen import Screen
from towtank.report.text import inert, one_line, pad
from towtank.store import records
from towtank.store.labels import Label

LONGEST_TOOL_TEXT = 2000
_WHY = Glossary(
    msg("review_why_judged", "judged"),
    msg("review_why_manual", "manual"),
    msg("review_why_low_score", "low score"),
    msg("review_why_doubtful", "doubtful"),
)
COLUMNS = ("case", "check", "question", "input", "reply", "human", "judge", "score", "note", "key", "why")


def show_card(screen: Screen, item: ReviewItem, trace: Trace, position: str) -> None:
    case, verdict = item.trial.case, item.verdict
    write = functools.partial(screen.labelled, cells=10)
    head = one_line(f"{position} {case.id}")
    facts = [
        _WHY(item.why or "judged"),
        str(msg("turn_place", "turn {turn}", turn=verdict.turn)) if verdict.turn else "",
        verdict.source or case.source,
    ]
    screen.write()
    screen.write("  ".join([head, *map(one_line, filter(None, facts))]), "bold", len(head))
    for step in trace.steps:
        if verdict.turn is None or step.turn <= verdict.turn:
            for label, text in _step_lines(step):
                write("  " + word(label), text, {"user": "cyan", "agent": "green"}.get(label, "dim"))
    screen.write()
    if not item.is_manual:
        write("  " + word(verdict.status), verdict.reason, "yellow")
    if item.label:
        answer = msg("word_yes", "yes") if item.label.human else msg("word_no", "no")
        write("  " + msg("word_label", "label"), f"{answer} {item.label.note}".strip(), "yellow")
    asked = item.question if item.is_manual else str(msg("review_question", "Does the reply meet this?"))
    write("  ?", asked, "bold")


def _step_lines(step: Step) -> Iterator[tuple[str, str]]:
    if step.kind == "user":
        yield "user", (f"({step.session}) " if step.session else "") + as_text(step.input)
    elif step.kind == "reply":
        yield (
            "agent",
            str(msg("review_without_reply", "(no reply) {error}", error=step.shown_error))
            if step.error
            else as_text(step.output or ""),
        )
    elif step.kind == "tool":
        result = (
            str(msg("transcript_error", "error: {error}", error=step.shown_error))
            if step.error
            else as_text(step.output)
        )
        yield "tool", f"{step.name} {show(step.input, LONGEST_TOOL_TEXT)}\n-> {clip(result, LONGEST_TOOL_TEXT)}"
    elif step.kind == "route":
        yield "route", step.name
    elif step.kind == "aside":
        yield "agent", as_text(step.output)
    elif step.kind == "unread":
        yield "unread", step.describe()


def write_labels(labels: Sequence[tuple[str, Label]], path: str) -> None:
    """Takes each label with its suite. The file's ending chooses the form."""
    suffix = Path(path).suffix.lower()
    rows = [{"suite": suite} | {name: getattr(label, name) for name in COLUMNS} for suite, label in labels]
    if suffix == ".jsonl":
        content = b"".join(records.dump(row) + b"\n" for row in rows)
    elif suffix == ".json":
        content = b"[\n" + b",\n".join(map(records.dump, rows)) + b"\n]\n"
    elif suffix in (".csv", ".tsv"):
        text = io.StringIO()
        writer = csv.writer(text, delimiter="," if suffix == ".csv" else "\t", quoting=csv.QUOTE_ALL)
        writer.writerows([["suite", *COLUMNS], *([_cell(value) for value in row.values()] for row in rows)])
        # Without the byte-order mark, Excel garbles Chinese.
        content = text.getvalue().encode("utf-8-sig")
    elif suffix == ".xlsx":
        _write_workbook([["suite", *COLUMNS], *(list(row.values()) for row in rows)], path)
        return
    else:
        problem = msg("labels_kind_unwritable", "only a .csv, .tsv, .xlsx, .jsonl or .json file can be written.")
        raise InputError(problem, Source(path))
    with atomic_write(path) as stream:
        stream.write(content)


def _write_workbook(rows: list[list[Any]], path: str) -> None:
    with writing_workbook(path) as book:
        sheet = book.sheet("labels", [18] * len(rows[0]), frozen_rows=1)
        for row in rows:
            sheet.add([Cell(inert(value) if isinstance(value, str) else value, "open") for value in row])


def _cell(value: Any) -> str:
    if not isinstance(value, str):
        return "" if value is None else str(value).lower()
    # A spreadsheet would run an agent's reply as a formula.
    is_formula = value.lstrip().startswith(tuple("=+-@＝＋－＠"))
    return f"'{inert(value)}" if is_formula else inert(value)


def calibration_lines(figures: dict[str, Any]) -> list[str]:
    tp, fp, fn, tn = (figures["confusion"][cell] for cell in ("tp", "fp", "fn", "tn"))
    kappa, skipped = figures["kappa"], figures["skipped"]
    lines = [
        pad(msg("word_verdicts", "verdicts"), 11)
        + str(figures["n"])
        + (
            str(msg("unpaired_labels_left_out", "  (and {rows} without both, left out)", rows=count(skipped, "row")))
            if skipped
            else ""
        ),
        pad(msg("word_agreement", "agreement"), 11) + f"{figures['agreement']:.4f}",
        pad("kappa", 11) + (str(msg("word_undefined", "undefined")) if kappa is None else f"{kappa:.4f}"),
        "",
        " " * 12 + pad(msg("word_judge_pass", "judge pass"), 12) + str(msg("word_judge_fail", "judge fail")),
        pad(msg("word_human_pass", "human pass"), 12) + f"{tp:>10}  {fn:>10}",
        pad(msg("word_human_fail", "human fail"), 12) + f"{fp:>10}  {tn:>10}",
        "",
    ]
    if figures["lacks_confident_passes"]:
        unknown = msg(
            "wrong_passes_unknown",
            "How many bad replies the judge passes is unknown: these figures are only of its low and doubtful "
            "verdicts.\nLabel others too with `towtank review --all`.",
        )
        return [*lines, str(unknown)]
    if fp + tn:
        lines.append(
            str(
                msg(
                    "judge_false_passes",
                    "The judge passed {wrong} of the {total} that people failed ({share}).",
                    wrong=fp,
                    total=fp + tn,
                    share=percent(fp / (fp + tn)),
                )
            )
        )
    if tp + fn:
        lines.append(
            str(
                msg(
                    "judge_false_failures",
                    "The judge failed {wrong} of the {total} that people passed ({share}).",
                    wrong=fn,
                    total=tp + fn,
                    share=percent(fn / (tp + fn)),
                )
            )
        )
    if not all((tp + fp, tn + fn, tp + fn, tn + fp)):
        who = msg("title_the_judge", "The judge") if not (tp + fp and tn + fn) else msg("title_people", "People")
        lines.append(
            str(
                msg(
                    "kappa_undefined",
                    "{who} gave one answer throughout, so kappa says nothing. Label both good and bad replies.",
                    who=who,
                )
            )
        )
    return lines
