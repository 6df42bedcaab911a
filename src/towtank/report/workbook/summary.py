"""The summary sheet of a run, and the sheet of a search's findings."""

from collections.abc import Iterator, Sequence

from towtank.analysis.gates import run_passed
from towtank.analysis.summary import summarize
from towtank.core.sentences import Sentence, Text, lines, msg
from towtank.files.workbooks import Cell, CellStyle, Workbook
from towtank.report.marks import marks_of
from towtank.report.summary import shown_gate_results
from towtank.report.workbook.review import KEY
from towtank.store.findings import read_finding
from towtank.store.records import Record
from towtank.store.run import Run

STATUSES: dict[str, tuple[Sentence, CellStyle]] = {
    "pass": (msg("sheet_pass", "pass"), "good"),
    "fail": (msg("sheet_fail", "fail"), "bad"),
    "error": (msg("sheet_error", "error"), "doubtful"),
    "unknown": (msg("sheet_unknown", "unknown"), "doubtful"),
}
_PASS_RATE = msg("sheet_pass_rate", "Pass rate")
_OUTCOME = msg("sheet_outcome", "Outcome")
_REASON = msg("sheet_reason", "Reason")
_WIDTHS = (30, 16, 10, 10, 10, 10, 12)
Rows = Iterator[list[Cell]]


def write_summary(book: Workbook, run: Run, notes: Sequence[Text]) -> None:
    """No heading is a column of cases, so the workbook can be run as it is."""
    sheet, summary = book.sheet(msg("sheet_summary", "Summary"), _WIDTHS), summarize(run)
    tables = [
        _totals(run, summary),
        _gates(run),
        _groups(msg("sheet_by_tag", "By tag"), summary["tags"]),
        _groups(msg("sheet_by_variant", "By variant"), summary.get("variants", {})),
        _marks(run),
        ([Cell(note, "title")] for note in notes),
    ]
    for table in map(list, tables):
        for row in table:
            sheet.add(row)
        if table:
            sheet.add([])


def _totals(run: Run, summary: Record) -> Rows:
    yield [Cell(msg("sheet_verdict", "Verdict"), "header"), Cell(*STATUSES["pass" if run_passed(run) else "fail"])]
    yield [Cell(_PASS_RATE, "header"), Cell(summary["pass_rate"], "percent")]
    counts = {
        msg("sheet_total", "All cases"): summary["cases"] + summary["skipped"],
        msg("sheet_passed", "Passed"): summary["pass"],
        msg("sheet_failed", "Failed"): summary["fail"] - summary["known_failures"],
        msg("sheet_errors", "Errors"): summary["error"],
        msg("sheet_unknowns", "Unknown"): summary["unknown"],
        msg("sheet_known_failures", "Known failures"): summary["known_failures"],
        msg("sheet_skipped_cases", "Skipped cases"): summary["skipped"],
        msg("sheet_started", "Started"): f"{run.started.astimezone():%Y-%m-%d %H:%M}" if run.started else "",
    }
    yield from ([Cell(name, "header"), Cell(value)] for name, value in counts.items())
    yield [Cell(msg("sheet_run", "Run"), "header"), Cell(run.id, "open")]


def _gates(run: Run) -> Rows:
    results = shown_gate_results(run)
    if results:
        yield [Cell(name, "header") for name in (msg("sheet_gate", "Gate"), _OUTCOME, _REASON)]
    for result in results:
        outcome = Cell(*STATUSES["pass" if result.met else "fail"])
        yield [Cell(f"{result.suite} {result.name}".strip()), outcome, Cell(result.sentence, "open")]


def _groups(heading: Sentence, groups: dict[str, Record]) -> Rows:
    if groups:
        names = [heading, msg("sheet_cases_run", "Cases run"), *(name for name, _ in STATUSES.values()), _PASS_RATE]
        yield [Cell(name, "header") for name in names]
    for name, figures in groups.items():
        counts = [Cell(figures[key]) for key in ("cases", *STATUSES)]
        yield [Cell(name), *counts, Cell(figures["pass_rate"], "percent")]


def _marks(run: Run) -> Rows:
    marks = marks_of(run)
    if marks:
        yield [Cell(name, "header") for name in (msg("sheet_marked", "Skipped or known to fail"), _OUTCOME, _REASON)]
    yield from ([Cell(mark.case.id), Cell(mark.outcome), Cell(mark.reason, "open")] for mark in marks)


def write_findings(book: Workbook, record: Record) -> None:
    """What `audit`, `sweep` or `race` found. An error of the test is a row too, so that no sheet is falsely empty."""
    sheet = book.sheet(msg("sheet_findings", "Findings"), (36, 20, 12, 60, 60, 0), 1)
    names: list[Text] = [msg("sheet_finding", "Finding"), msg("sheet_case", "Case"), _OUTCOME, _REASON]
    names += [msg("sheet_how", "How"), KEY]
    sheet.add([Cell(name, "header") for name in names])
    verdict = STATUSES["pass" if record["passed"] else "fail"]
    sheet.add([Cell(record["command"]), Cell(record["suite"]), Cell(*verdict), Cell(""), Cell("")])
    for error in record["errors"]:
        sheet.add([Cell(""), Cell(""), Cell(*STATUSES["error"]), Cell(error), Cell("")])
    for written in record["findings"]:
        finding, outcome = read_finding(written), Cell(*STATUSES["fail"])
        if written["accepted"]:
            outcome = Cell(msg("sheet_finding_accepted", "accepted"), "muted")
        sheet.add([Cell(finding.id), Cell(finding.case), outcome, Cell(finding.sentence), Cell(lines(*finding.how))])
