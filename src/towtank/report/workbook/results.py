"""The sheets of results: each table of cases as it was written, and one for the cases that came from no table."""

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from towtank.analysis.statistics import grouped
from towtank.core.errors import InputError
from towtank.core.result import CaseResult, TableRows, TrialResult
from towtank.core.sentences import Sentence, Text, joined, lines, msg, width
from towtank.core.trace import Trace
from towtank.core.values import as_text, show
from towtank.files.reading import file_digest
from towtank.files.sheets import workbook_sheets
from towtank.files.table_lines import Line, MergedCell
from towtank.files.tables import delimited_lines, trimmed
from towtank.files.workbooks import Cell, CellStyle, Sheet, Workbook, writing_workbook
from towtank.redaction import Redactor, environment_secrets
from towtank.report.expectation import expected_and_actual
from towtank.report.explanation import representative_trial
from towtank.report.marks import mark_of, with_skipped
from towtank.report.workbook.review import (
    ACCEPTED,
    KEY,
    LABEL,
    NOTE,
    REJECTED,
    Reviews,
    RowKey,
    case_token,
    in_any_language,
    review_digest,
    said_of,
)
from towtank.report.workbook.summary import STATUSES, write_findings, write_summary
from towtank.store.run import Run, read_findings

_ADDED: dict[Text, int] = {
    msg("sheet_outcome", "Outcome"): 12,
    msg("sheet_reply", "Actual reply"): 42,
    msg("sheet_calls", "Actual calls"): 32,
    msg("sheet_reason", "Reason"): 46,
    LABEL: 11,
    NOTE: 22,
    KEY: 0,
}
"""The columns that are added to the testers' own, with their widths."""
_RAN_AS = msg("sheet_ran_as", "Ran as")
_PLAIN = [msg("sheet_id", "ID"), msg("sheet_title", "Title"), msg("sheet_input", "Input")]
_NOT_RUN = msg("sheet_not_run", "not run")
_REVIEW_HINT = msg(
    "sheet_review_hint", "Is this reply right? To apply your labels, save and run: towtank run --recheck FILE.xlsx"
)
_WORDS: dict[bool | None, Text] = {True: ACCEPTED, False: REJECTED, None: ""}
_NARROWEST, _WIDEST = 9, 36


def write_workbook(run: Run, path: str | Path) -> None:
    """One trace is in memory at a time."""
    with writing_workbook(path) as book:
        if findings := read_findings(run):
            write_findings(book, findings)
            return
        results, others, notes = _Results(run), [], []
        for (_, table), cases in grouped((_table_of(case), case) for case in with_skipped(run)).items():
            written = _lines_of(run, table) if table else None
            if table and written:
                _write_table(book, table, written, cases, results)
                continue
            others += cases
            if table:
                notes.append(_table_changed(table.file))
        if others:
            _write_plain(book, others, results)
        write_summary(book, run, notes)


def tables_of(run: Run) -> list[Path | None]:
    """The files that its cases were read from, where they are still there."""
    return list(map(run.locate, {case.info.rows.file for case in with_skipped(run) if case.info.rows}))


def _table_changed(file: str) -> Sentence:
    return msg(
        "sheet_table_changed",
        "{file} has changed or moved since the run, so its cases are listed without its columns.",
        file=file,
    )


class _Results:
    """The added cells of a run's rows."""

    def __init__(self, run: Run) -> None:
        self._run, self._reviews = run, Reviews(run)
        self.redact: Callable[[str], str] = Redactor(environment_secrets()).message

    def shown(self, case: CaseResult) -> tuple[TrialResult | None, Trace]:
        """The trial that speaks for the case."""
        trial = next((trial for trial in case.trials if trial.status == case.status), None)
        trial = trial or representative_trial(case) or next(iter(case.trials), None)
        return trial, self._run.trace_of(trial) if trial else Trace()

    def cells(self, case: CaseResult, shown: tuple[TrialResult | None, Trace], turn: int, is_last: bool) -> list[Cell]:
        (trial, trace), mark = shown, mark_of(case)
        outcome, look = STATUSES[case.status] if trial else (_NOT_RUN, "muted")
        if mark:
            outcome = mark.outcome
            look = "good" if case.now_passes else "muted"
        remarks: list[Text] = [self.redact(mark.reason)] if mark and is_last else []
        if trial is None:
            return _without_reply(outcome, look, lines(*remarks))
        if is_last and case.info.planned_trials > 1:
            counts = {"passes": case.passes, "trials": case.info.planned_trials, "number": trial.number}
            remarks.append(msg("sheet_trials", "{passes} of {trials} trials passed. This is trial {number}.", **counts))
        key = RowKey(self._run.id, case_token(case.info), trial.number, turn, int(is_last), 0)
        remarks += [
            expected_and_actual(each) for each in (*trial.objections, *trial.soft_failures) if key.shows(each.turn)
        ]
        is_accepted, note = said_of(self._reviews.items(key, trial, trace))
        seen = trace.of_turn(turn) if turn else trace
        return [
            Cell(outcome, look),
            Cell(_replies(seen)),
            Cell("\n".join(_calls(seen))),
            Cell(_unaligned(lines(*dict.fromkeys(remarks)))),
            Cell(_WORDS[is_accepted], "to fill"),
            Cell(note, "to fill"),
            Cell(str(key._replace(shown=review_digest(is_accepted, note))), "open"),
        ]


def _without_reply(outcome: Sentence, look: CellStyle, reason: Text = "") -> list[Cell]:
    return [Cell(outcome, look), Cell(""), Cell(""), Cell(reason), Cell(""), Cell("")]


def _unaligned(reason: Text) -> str:
    """A cell's font is proportional, so a mark under a word would point at another."""
    return re.sub(r"\n +", "\n", re.sub(r"\n *\^", " ←", str(reason)))


def _replies(trace: Trace) -> str:
    return "\n".join(as_text(step.output) for step in trace.said if step.output is not None)


def _calls(trace: Trace) -> Iterator[str]:
    """With their arguments as a tester writes them."""
    for step in trace.tool_calls:
        arguments = show(step.input, 500)
        if isinstance(step.input, dict):
            arguments = ", ".join(f"{name}={show(value, 200)}" for name, value in step.input.items())
        yield f"{step.name}({arguments})" + (f" -> {step.error}" if step.error else "")


def _table_of(case: CaseResult) -> tuple[str, TableRows | None]:
    rows = case.info.rows
    if rows is None:
        return "", None
    return case.info.suite, TableRows(rows.file, rows.digest, rows.encoding, rows.sheet, rows.header)


def _lines_of(run: Run, table: TableRows) -> list[Line] | None:
    """None unless the file is as the run read it, since results beside other rows would mislead."""
    path = run.locate(table.file)
    try:
        if path is None or file_digest(path) != table.digest:
            return None
        if table.sheet is not None:
            return list(workbook_sheets(path, table.file, table.sheet)[0][2])
        known = {case.info.rows.column for case in with_skipped(run) if case.info.rows}
        return list(delimited_lines(path, table.file, known.__contains__, table.encoding))
    except (InputError, OSError):
        return None


def _write_table(
    book: Workbook, table: TableRows, written: list[Line], cases: list[CaseResult], results: _Results
) -> None:
    """A row that ran as several cases, by phrasing or variant, is there once for each."""
    by_number = {line.number: line for line in written}
    above = [line for line in written if line.number < table.header]
    below = [line for line in written if line.number > table.header]
    header = by_number[table.header].cells
    columns = _own_columns(header, max(len(line.cells) for line in written))
    by_first_row = grouped((case.info.rows.lines[0][0], case) for case in cases if case.info.rows)
    names_cases = any(len(group) > 1 for group in by_first_row.values())
    added = ({_RAN_AS: 22} if names_cases else {}) | _ADDED
    widths = [_width_of(column, [by_number[table.header], *below[:200]]) for column in columns]
    sheet = book.sheet(table.sheet or Path(table.file).stem, [*widths, *added.values()], len(above) + 1)
    for line in above:
        sheet.add([Cell(results.redact(cell) if cell else None, "title") for cell in line.cells])
    headings = [Cell(_cell_at(header, column), "header") for column in columns]
    sheet.add([*headings, *(Cell(heading, "added header") for heading in added)])
    rows, done = _OwnRows(sheet, columns, results.redact), set()
    for line in below:
        for case in by_first_row.get(line.number, ()):
            shown, places = results.shown(case), case.info.rows.lines if case.info.rows else ()
            name = [Cell(case.info.id)] if names_cases else []
            for place, (number, turn) in enumerate(places, 1):
                rows.add(by_number[number], [*name, *results.cells(case, shown, turn, place == len(places))])
                done.add(number)
        if line.number not in done:
            rows.add(line, [*([Cell("")] if names_cases else []), *_without_reply(_NOT_RUN, "muted")])
    rows.end_merges()
    _finish(sheet, len(above) + 1, len(columns) + len(added))


def _own_columns(header: list[str], count: int) -> list[int]:
    """A workbook of results may be run again. Its old results then give way to the new."""
    names = [trimmed(name) for name in header]
    if KEY not in names:
        return list(range(count))
    headings, end = in_any_language(_RAN_AS, *_ADDED), names.index(KEY)
    old = {index for index in range(end - len(_ADDED), end + 1) if index >= 0 and names[index] in headings}
    return [index for index in range(count) if index not in old]


def _cell_at(cells: list[str], column: int) -> str:
    return cells[column] if column < len(cells) else ""


def _width_of(column: int, sample: list[Line]) -> int:
    """The heading leaves room for the filter's button."""
    heading, *texts = (max(map(width, _cell_at(line.cells, column)[:200].split("\n"))) for line in sample)
    return min(max(heading + 4, *(text + 2 for text in texts), _NARROWEST), _WIDEST)


class _OwnRows:
    """Writes the testers' cells, and merges those that were merged."""

    def __init__(self, sheet: Sheet, columns: list[int], redact: Callable[[str], str]) -> None:
        self._sheet, self._columns, self._redact = sheet, columns, redact
        self._tops: dict[int, tuple[int, str]] = {}
        """For each place in a row, the row in which its latest text stands, and that text."""

    def add(self, line: Line, results: list[Cell]) -> None:
        cells = []
        for place, column in enumerate(self._columns):
            text = _cell_at(line.cells, column)
            if isinstance(text, MergedCell) and place in self._tops and self._tops[place][1] == text:
                text = ""
            else:
                self._end_merge(place)
                self._tops[place] = self._sheet.rows + 1, text
            cells.append(Cell(text and self._redact(text)))
        self._sheet.add([*cells, *results])

    def end_merges(self) -> None:
        for place in self._tops:
            self._end_merge(place)

    def _end_merge(self, place: int) -> None:
        if place in self._tops and self._tops[place][0] < self._sheet.rows:
            self._sheet.merge_down(place, self._tops[place][0], self._sheet.rows)


def _write_plain(book: Workbook, cases: Sequence[CaseResult], results: _Results) -> None:
    """A row for each turn."""
    names_suites = len({case.info.suite for case in cases}) > 1
    sheet = book.sheet(msg("sheet_cases", "Cases"), [24, 28, 36, *_ADDED.values()], 1)
    sheet.add([*(Cell(name, "header") for name in _PLAIN), *(Cell(name, "added header") for name in _ADDED)])
    for case in cases:
        info, shown = case.info, results.shown(case)
        said = grouped((step.turn, as_text(step.input)) for step in shown[1].of_kind("user") if step.turn)
        turns = sorted(said) or [0]
        name = joined("\n", [info.id, info.suite if names_suites else ""])
        for turn in turns:
            own = [Cell(name), Cell(results.redact(info.description)), Cell("\n".join(said.get(turn, ())))]
            sheet.add([*own, *results.cells(case, shown, turn if len(turns) > 1 else 0, turn == turns[-1])])
    _finish(sheet, 1, len(_PLAIN) + len(_ADDED))


def _finish(sheet: Sheet, header: int, columns: int) -> None:
    label = columns - len(_ADDED) + list(_ADDED).index(LABEL)
    sheet.offer(label, header + 1, sheet.rows, [ACCEPTED, REJECTED], _REVIEW_HINT)
    sheet.filter(header, columns)
