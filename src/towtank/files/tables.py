"""Rows of a CSV, TSV or XLSX file, as people save them. Cases, labels and logs are all read here."""

import csv
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from towtank.core.errors import InputError, Source, notify
from towtank.core.sentences import msg
from towtank.files.limits import MAX_COLUMNS, MAX_ROW_BYTES
from towtank.files.reading import BAD_BYTE, open_limited, text_lines, with_line_feeds
from towtank.files.sheets import workbook_sheets
from towtank.files.table_lines import Line, LostCell, column_letter

HEADER_WITHIN = 50
"""The header is looked for among this many rows that hold something."""
Names = Callable[[str], bool]
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200c\u200d\u200e\u200f\u2060"))
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?[,;\t]*[\r\n]*', re.IGNORECASE)
_KEPT_AS_TEXT = re.compile(r'\A="([^"]*)"\Z')
"""How exports keep Excel from dropping an order number's zeros."""
_NOT_TEXT = msg("row_not_text", "this row is not text in the file's encoding. Save the file as UTF-8.")
_MOST_READ_AGAIN = 8 * MAX_ROW_BYTES
_LINE_COST = 64
"""A line takes about this many bytes beside its text."""
TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xlsm")


def header_key(name: str) -> str:
    """The same for `Expected Tools`, `expected-tools`, `expectedTools` and `expected_tools *`."""
    return re.sub(r"[\s_\-.*:]+", "", unicodedata.normalize("NFKC", name).translate(_INVISIBLE)).casefold()


def trimmed(cell: str) -> str:
    return cell.strip().strip("\ufeff\u200b\u200e\u200f\u2060").strip()


def known_in(cells: Iterable[str], known: Names) -> int:
    return sum(map(known, {trimmed(cell) for cell in cells if 0 < len(cell) < 200}))


def delimited_lines(path: Path, file: str, known: Names, encoding: str | None) -> Iterator[Line]:
    with open_limited(path, file, MAX_ROW_BYTES, ends=b"\r\n") as binary:
        stream = text_lines(binary, file, encoding)
        head = list(itertools.islice(stream, 4 * HEADER_WITHIN))
        if not head:
            return
        if head[0].startswith("PK\x03\x04"):
            problem = msg("workbook_as_text", "this is a workbook or an archive, not text. End its name in .xlsx.")
            raise InputError(problem, Source(file))
        if declared := _SEPARATOR_LINE.fullmatch(head[0]):
            separator, head[0] = declared[1], "\n"
        else:
            separator = _separator(head, file, "\t,;|" if path.suffix.lower() == ".tsv" else ",;\t|", known)
        yield from _split_lines(itertools.chain(head, stream), separator, file)


def _separator(head: list[str], file: str, candidates: str, known: Names) -> str:
    """The one that gives the best header. The text below it says little, since sentences hold commas."""

    def score(separator: str) -> tuple[int, int]:
        rows = [line.cells for line in itertools.islice(_split_lines(head, separator, file), HEADER_WITHIN)]
        return max(((known_in(row, known), len(row)) for row in rows), key=lambda pair: pair[0], default=(0, 0))

    return max(candidates, key=score)


def _split_lines(texts: Iterable[str], separator: str, file: str) -> Iterator[Line]:
    # The limit is the process's, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_ROW_BYTES))
    numbered: Iterator[tuple[int, str]] = enumerate(texts, 1)
    again: list[tuple[int, str]] = []
    taken: list[tuple[int, str]] = []
    read_again = 0

    def feed() -> Iterator[str]:
        size = 0
        while line := again.pop() if again else next(numbered, None):
            if not taken:
                size = 0
            size += len(line[1]) + _LINE_COST
            if taken and size > MAX_ROW_BYTES:
                raise csv.Error("end of data")
            taken.append(line)
            yield line[1]

    while True:
        try:
            for cells in csv.reader(feed(), delimiter=separator, strict=True, skipinitialspace=True):
                number, text = taken[0]
                if len(taken) > 1:
                    text = "".join(text for _, text in taken)
                    cells = list(map(with_line_feeds, cells))
                taken.clear()
                if len(cells) > MAX_COLUMNS:
                    wide = msg("row_too_wide", "this row has more than {limit:,} cells. Split it.", limit=MAX_COLUMNS)
                    raise InputError(wide, Source(file, number))
                if '="' in text:
                    cells = [_KEPT_AS_TEXT.sub(r"\1", cell) for cell in cells]
                if BAD_BYTE in text or "\0" in text:
                    yield Line(number, [], _NOT_TEXT)
                elif any(map(str.strip, cells)):
                    yield Line(number, cells)
            return
        except csv.Error as error:
            problem = msg("csv_text_after_quote", "this is not valid CSV: text follows a closing quote.")
            if "end of data" in str(error):
                problem = msg("csv_open_quote", "this is not valid CSV: a quote is never closed.")
            remedy = msg("quote_whole_cell", ' Put the whole cell in quotes, and double each quote inside it ("").')
            yield Line(taken[0][0], [], problem + remedy)
            # An open quote swallows the rows below it, which may well be sound.
            read_again += sum(len(text) + _LINE_COST for _, text in taken[1:])
            if read_again > _MOST_READ_AGAIN:
                problem = msg("csv_many_open_quotes", "too many quotes are never closed for the rest to be read.")
                raise InputError(problem + remedy, Source(file, taken[0][0])) from None
            again += reversed(taken[1:])
            taken.clear()


class Row(NamedTuple):
    """A row of a table, by column."""

    source: Source
    """The line on which the row starts, or its number in a sheet. Of several sheets, the file is `book.xlsx[Sheet]`."""
    cells: dict[str, str]
    """Every column that has a header, in order. An empty cell is empty text, and text is not trimmed."""
    header: Source
    sheet: str | None = None


class _Table(NamedTuple):
    """A header and the lines below it. It is recognised if the header has a known column."""

    header: Line
    lines: Iterator[Line]
    is_recognised: bool
    sheet: str | None = None


def read_table(
    path: Path,
    file: str,
    known: Names,
    *,
    used: Names = lambda name: True,
    encoding: str | None = None,
    sheet: str | None = None,
    on_broken: Callable[[InputError], object] | None = None,
) -> Iterator[Row]:
    """The rows that hold something. A text file is streamed, and a workbook is read whole.

    `file` is the name to use in messages. `known` says whether a header is one that the caller looks for (compare
    through `header_key`): it tells the header from a title above it, the separator, and which sheets are tables.
    With no known header, the first row with the most cells is taken, so that the caller can list the columns.

    A row that cannot be read raises InputError, or is passed to `on_broken` and left out. A cell whose value is lost,
    such as a long number that Excel rounded, breaks its row only in a column that is `used`; in another it is empty.
    """
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        tables = _sheets(path, file, known, sheet)
    elif sheet is not None:
        raise InputError(msg("sheet_without_workbook", 'only a workbook has sheets. Remove "sheet".'), Source(file))
    else:
        table = _table(delimited_lines(path, file, known, encoding), file, known)
        tables = {file: table} if table else {}
    for name, table in tables.items():
        for row in _rows(table, name, lambda column: known(column) and used(column), used):
            if isinstance(row, Row):
                yield row
            elif on_broken:
                on_broken(row)
            else:
                raise row


def _sheets(path: Path, file: str, known: Names, sheet: str | None) -> dict[str, _Table]:
    sheets = workbook_sheets(path, file, sheet)
    filled = [(name, is_hidden, table) for name, is_hidden, lines in sheets if (table := _table(lines, file, known))]
    visible = {name: table for name, is_hidden, table in filled if not is_hidden}
    chosen = {name: table for name, table in visible.items() if table.is_recognised} or dict(list(visible.items())[:1])
    for name, is_hidden, _ in filled:
        if is_hidden:
            notify(msg("sheet_hidden", 'the sheet "{name}" is not read, since it is hidden.', name=name), Source(file))
        elif name not in chosen:
            skipped = msg("sheet_skipped", 'the sheet "{name}" is not read, since it has no known column.', name=name)
            notify(skipped, Source(file))
    return {
        f"{file}[{name}]" if len(filled) > 1 else file: table._replace(sheet=name) for name, table in chosen.items()
    }


def _table(lines: Iterator[Line], file: str, known: Names) -> _Table | None:
    if not (head := list(itertools.islice(lines, HEADER_WITHIN))):
        return None
    hits = [known_in(line.cells, known) for line in head]
    if any(hits):
        at = next(index for index, count in enumerate(hits) if count)
        best = hits.index(max(hits))
        # A short line above the table, such as "id, 7", may also hold a known word.
        if hits[at] == 1 and _filled(head[at]) < _filled(head[best]):
            at = best
        # Of a header in two tiers or two languages, the lower row counts.
        if at + 1 < len(head) and hits[at + 1] >= hits[at] > 1:
            at += 1
    elif head[0].problem:
        raise InputError(head[0].problem, Source(file, head[0].number))
    else:
        at = max(range(len(head)), key=lambda index: len(head[index].cells))
    return _Table(head[at], itertools.chain(head[at + 1 :], lines), any(hits))


def _filled(line: Line) -> int:
    return sum(bool(cell.strip()) for cell in line.cells)


def _rows(table: _Table, file: str, is_single: Names, used: Names) -> Iterator[Row | InputError]:
    names, header = [trimmed(cell) for cell in table.header.cells], Source(file, table.header.number)
    keys = [header_key(name) for name in names]
    for index, name in enumerate(names):
        if name and keys.index(keys[index]) < index and is_single(name):
            raise InputError(msg("duplicate_column", 'two columns are called "{name}". Keep one.', name=name), header)
    unnamed = [index for index, name in enumerate(names) if not name]
    first = next((index for index, name in enumerate(names) if name), 0)
    hidden = []
    for number, cells, problem, is_hidden in table.lines:
        # A header may come again, where two files were joined.
        if len(cells) > first and trimmed(cells[first]) == names[first] and list(map(trimmed, cells)) == names:
            continue
        row = dict(zip(names, cells + [""] * (len(names) - len(cells)), strict=False))
        row.pop("", None)
        # Cells to the left of the first header are a margin, or the index that pandas writes.
        for index in (*unnamed[first:], *range(len(names), len(cells))):
            if not problem and index < len(cells) and cells[index].strip():
                problem = msg(
                    "cell_without_header",
                    "this row has {cells} cells for {columns} columns: column {letter} has no header. "
                    "Give it one, or quote text that holds the separator.",
                    cells=len(cells),
                    columns=len(names) - len(unnamed),
                    letter=column_letter(index),
                )
        for name, cell in row.items():
            if type(cell) is LostCell:
                row[name] = ""
                if used(name):
                    problem = problem or cell.reason
        if is_hidden:
            hidden.append(number)
        source = Source(file, number)
        yield InputError(problem, source) if problem else Row(source, row, header, table.sheet)
    if hidden:
        read = msg("rows_hidden", "hidden rows are read like the others ({count} here).", count=len(hidden))
        notify(read + msg("delete_hidden_rows", " Delete any to omit."), Source(file, hidden[0]))
