"""Reading the sheets of a workbook as lines of text, with each value as its author saw it."""

import datetime
import io
import itertools
import re
import sys
import warnings
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

from towtank.core.errors import InputError, Source, describe_exception, missing_extra, unknown_name
from towtank.core.sentences import msg
from towtank.files.limits import MAX_WORKBOOK_BYTES, MAX_WORKBOOK_CELLS, mebibytes
from towtank.files.reading import read_bytes, with_line_feeds
from towtank.files.table_lines import Line, LostCell, MergedCell

_CELL = re.compile(rb"<(?:\w{1,40}:)?c[\s/>]")
_FORMULA = re.compile(rb"<(?:\w{1,40}:)?f[\s/>]")
# Each cell of these ranges counts, since a short file can name billions.
_RANGE = re.compile(rb"""<(?:\w{1,40}:)?(?:mergeCell|hyperlink|comment)\s[^<]*?\bref\s*=\s*["']([^"'<]*)""")
_EXACT_BELOW = 10**15
_ESCAPE = re.compile(r"_x(00[01][0-9A-Fa-f])_")
_DECORATION = re.compile(r'\[[^\]]*\]|_.|\*.|["\\]')


def workbook_sheets(path: Path, file: str, sheet: str | None) -> list[tuple[str, bool, Iterator[Line]]]:
    """Each sheet's name, whether it is hidden, and its rows."""
    try:
        import openpyxl
    except ImportError:
        raise missing_extra(msg("reading_file", "Reading {file}", file=file), "xlsx") from None
    data = read_bytes(path, file)
    if not data.startswith(b"PK"):
        problem = msg("not_a_workbook", "this file is not a workbook.")
        if data.startswith(b"\xd0\xcf"):
            problem = msg("workbook_old_or_locked", "this file is an old .xls workbook, or has a password.")
        raise InputError(problem + msg("save_as_xlsx", " Save it as a plain .xlsx, or as CSV."), Source(file))
    try:
        has_formulas = _scan(data, file)
        with warnings.catch_warnings(action="ignore"):  # They concern styles and drop-down lists.
            sheets = openpyxl.load_workbook(io.BytesIO(data), read_only=True).worksheets
            names = [each.title for each in sheets]
            if sheet is not None and sheet not in names:
                raise InputError(unknown_name(msg("noun_sheet", "sheet"), sheet, names), Source(file))
            return [
                (each.title, sheet is None and each.sheet_state != "visible", iter(_sheet_lines(each, has_formulas)))
                for each in sheets
                if sheet in (None, each.title)
            ]
    except InputError:
        raise
    except Exception as error:
        cause = describe_exception(error)
        problem = msg(
            "workbook_broken", "this workbook cannot be opened ({cause}). Save it again as .xlsx.", cause=cause
        )
        raise InputError(problem, Source(file)) from None


def _scan(data: bytes, file: str) -> bool:
    """Whether the workbook has a formula. Refuses one that would fill the memory, before it is read."""
    import zipfile

    remedy = msg("save_as_csv", " Save the sheet as CSV, which may be of any size.")
    size = cells = 0
    has_formulas = False
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        for member in archive.infolist():
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError(msg("workbook_odd_packing", "it is packed in a way that spreadsheets do not use"))
            if "/media/" in member.filename and member.file_size <= 20 * member.compress_size:
                continue  # Pictures hold no cells, and take no more room than they do in the file.
            # The size that the archive states may be wrong.
            member.file_size = sys.maxsize
            content = bytearray()
            with archive.open(member) as stream:
                while piece := stream.read(2**20):
                    content += piece
                    size += len(piece)
                    if size > MAX_WORKBOOK_BYTES:
                        limit = mebibytes(MAX_WORKBOOK_BYTES)
                        problem = msg("workbook_too_large", "this workbook unpacks to more than {limit}.", limit=limit)
                        raise InputError(problem + remedy, Source(file))
            has_formulas = has_formulas or bool(_FORMULA.search(content))
            cells += sum(_area(found[1].decode()) for found in _RANGE.finditer(content))
            cells += sum(1 for _ in itertools.islice(_CELL.finditer(content), MAX_WORKBOOK_CELLS + 1))
            if cells > MAX_WORKBOOK_CELLS:
                problem = msg(
                    "workbook_too_many_cells",
                    "this workbook has more than {limit:,} cells, counting merged ones.",
                    limit=MAX_WORKBOOK_CELLS,
                )
                raise InputError(problem + remedy, Source(file))
    return has_formulas


def _area(reference: str) -> int:
    from openpyxl.utils.cell import range_boundaries

    left, top, right, bottom = range_boundaries(reference)
    return (abs((right or 16_384) - (left or 1)) + 1) * (abs((bottom or 1_048_576) - (top or 1)) + 1)


def _parser(sheet: Any, *, data_only: bool) -> Any:
    """Streams the cells that the file holds, each with either its formula or its stored result.

    A whole worksheet takes five times the memory, and a read-only one keeps no merged cells or hidden rows.
    """
    from openpyxl.worksheet._reader import WorkSheetParser

    book = sheet.parent
    formats = book._date_formats, book._timedelta_formats
    return WorkSheetParser(sheet._get_source(), sheet._shared_strings, data_only, book.epoch, *formats)


def _sheet_lines(sheet: Any, has_formulas: bool) -> list[Line]:
    from openpyxl.cell.read_only import ReadOnlyCell

    formulas = set()
    for _, cells in _parser(sheet, data_only=False).parse() if has_formulas else ():
        formulas |= {(cell["row"], cell["column"]) for cell in cells if cell["data_type"] == "f"}
    rows: dict[int, dict[int, str]] = {}
    parser = _parser(sheet, data_only=True)
    for _, cells in parser.parse():
        for cell in cells:
            if text := _cell_text(ReadOnlyCell(sheet, **cell), (cell["row"], cell["column"]) in formulas):
                rows.setdefault(cell["row"], {})[cell["column"]] = text
    for merged in parser.merged_cells.mergeCell if parser.merged_cells else ():
        _spread(merged, rows)
    lines = []
    for number in sorted(rows):
        texts = rows.pop(number)
        if any(map(str.strip, texts.values())):
            is_hidden = parser.row_dimensions.get(str(number), {}).get("hidden") in ("1", "true")
            lines.append(Line(number, [texts.get(at, "") for at in range(1, max(texts) + 1)], is_hidden=is_hidden))
    return lines


def _spread(merged: Any, rows: dict[int, dict[int, str]]) -> None:
    """A cell merged downwards speaks for each of its rows. One merged across belongs to its first column."""
    text = rows.get(merged.min_row, {}).get(merged.min_col, "")
    for row in filter(rows.__contains__, range(merged.min_row, merged.max_row + 1)):
        # The file may still hold what the merging covered.
        cells = rows[row] = {at: cell for at, cell in rows[row].items() if not merged.min_col <= at <= merged.max_col}
        if text and row == merged.min_row:
            cells[merged.min_col] = text
        elif text and cells:
            cells[merged.min_col] = text if type(text) is LostCell else MergedCell(text)


def _cell_text(cell: Any, is_formula: bool) -> str:
    value, where = cell.value, cell.coordinate
    if value is None:
        # A formula whose stored result is empty text has the type "str".
        if not is_formula or cell.data_type == "str":
            return ""
        lost = msg("cell_not_computed", "cell {cell} holds a formula with no stored result.", cell=where)
        remedy = msg("compute_cell", " Open the file in a spreadsheet program and save it, or format the cell as text.")
        return LostCell.because(lost + remedy)
    if cell.data_type == "e":
        lost = msg("cell_holds_error", "cell {cell} holds the error {error}.", cell=where, error=value)
        return LostCell.because(lost + msg("mend_formula", " Mend its formula, or type the value."))
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):
        return with_line_feeds(_ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), value))
    try:
        shape = _DECORATION.sub("", cell.number_format.split(";")[0])
    except IndexError:  # The cell names a format that the file lacks.
        shape = ""
    if not isinstance(value, int | float):
        return _moment(value, shape)
    if abs(value) >= _EXACT_BELOW:
        lost = msg(
            "cell_rounded",
            "cell {cell} holds {number} as a number, of which Excel keeps only 15 digits. "
            "Format the cell as text, and type it again.",
            cell=where,
            number=f"{Decimal(value):.0f}",
        )
        return LostCell.because(lost)
    return _number(Decimal(f"{value:.15g}"), shape)


def _number(number: Decimal, shape: str) -> str:
    """A format may add zeros or a percent sign, but never rounds digits away."""
    if re.fullmatch(r"0+([- ]0+)+", shape) and str(number).isdecimal() and len(str(number)) <= shape.count("0"):
        digits = iter(str(number).zfill(shape.count("0")))
        return "".join(next(digits) if mark == "0" else mark for mark in shape)
    padding = re.fullmatch(r"([A-Z]*-?)(0+)(?:\.(0+))?(%?)", shape.strip())
    if not padding:
        return f"{number:f}"
    prefix, before, after, percent = padding.groups("")
    whole, _, fraction = f"{abs(number * 100 if percent else number).normalize():f}".partition(".")
    digits_shown = f"{whole.zfill(len(before))}.{fraction.ljust(len(after), '0')}".rstrip(".")
    sign = "-" if number < 0 else ""
    return f"{sign}{prefix}{digits_shown}{percent}"


def _moment(value: Any, shape: str) -> str:
    """ISO, since most date formats show differently on each machine. A Chinese one does not, and is kept."""
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(round(value.total_seconds()), 60)
        return f"{minutes // 60}:{minutes % 60:02}" + (f":{seconds:02}" if seconds or "s" in shape else "")
    if isinstance(value, datetime.time):
        return value.isoformat("seconds" if value.second or "s" in shape else "minutes")
    if re.fullmatch(r"(y+年)?m{1,2}月(d{1,2}日)?", shape):
        parts = {"y": value.year, "m": value.month, "d": value.day}
        return re.sub(r"y+|m+|d+", lambda part: str(parts[part[0][0]]).zfill(len(part[0])), shape)
    return str(value).removesuffix(" 00:00:00")
