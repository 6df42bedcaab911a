"""Writing a workbook row by row, so that its size does not matter. Text stays text, whatever it looks like."""

import contextlib
import math
import re
from collections.abc import Iterator, Sequence
from copy import copy
from pathlib import Path
from typing import Any, Literal, NamedTuple

from towtank.core.errors import InputError, Source, missing_extra
from towtank.core.sentences import Text, msg
from towtank.core.values import clip
from towtank.files.table_lines import column_letter
from towtank.files.writing import atomic_write

CellStyle = Literal[
    "plain", "open", "title", "header", "added header", "good", "bad", "doubtful", "muted", "to fill", "percent"
]
"""Text that is `open`, or a `title`, runs on over the empty cells beside it."""
_FILLS = {
    "header": "D9E1F2",
    "added header": "FCE4D6",
    "good": "C6EFCE",
    "bad": "FFC7CE",
    "doubtful": "FFEB9C",
    "muted": "E7E6E6",
    "to fill": "FFFDE7",
}
_LONGEST_CELL = 32_000
_LINE_HEIGHT, _MOST_LINES = 17, 24
"""In points. No row may be higher than 409."""
_LONGEST_TITLE = 31
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")
_LIKE_AN_ESCAPE = re.compile(r"_(?=x[0-9A-Fa-f]{4}_)")


class Cell(NamedTuple):
    """A value, and how it looks."""

    value: Text | float | None
    look: CellStyle = "plain"


def _lines_in(cell: Cell, width: float) -> int:
    """A Chinese character takes two cells of the width, and is three bytes long."""
    if not (cell.value and width) or cell.look in ("open", "title"):
        return 1
    lengths = ((len(line) + len(line.encode(errors="replace"))) / 2 for line in str(cell.value).split("\n"))
    return sum(max(math.ceil(length / (width - 1)), 1) for length in lengths)


class Sheet:
    """A sheet that is being written. Its columns and frozen rows are settled before its first row."""

    def __init__(self, sheet: Any, widths: Sequence[float], frozen_rows: int) -> None:
        self._sheet, self._widths = sheet, widths
        self._styles: dict[tuple[CellStyle, bool], Any] = {}
        self._merged: list[str] = []
        self.rows = 0
        for index, width in enumerate(widths):
            column = sheet.column_dimensions[column_letter(index)]
            column.width, column.hidden = width or 10, not width
            # What is typed into a new row keeps its zeros too.
            column.number_format = "@"
        if frozen_rows:
            sheet.freeze_panes = f"A{frozen_rows + 1}"
        sheet.page_setup.orientation, sheet.page_setup.fitToHeight = "landscape", 0
        sheet.sheet_properties.pageSetUpPr.fitToPage = True

    @property
    def title(self) -> str:
        return str(self._sheet.title)

    def add(self, cells: Sequence[Cell]) -> None:
        self.rows += 1
        # Not every program fits a row to its text as it opens the file.
        heights = self._sheet.row_dimensions
        lines = max(map(_lines_in, cells, self._widths), default=1)
        if lines > 1:
            heights[self.rows].height = min(lines, _MOST_LINES) * _LINE_HEIGHT
        self._sheet.append(list(map(self._cell, cells)))
        heights.pop(self.rows, None)

    def merge_down(self, column: int, top: int, bottom: int) -> None:
        """Columns count from 0 and rows from 1, here and below."""
        self._merged.append(f"{column_letter(column)}{top}:{column_letter(column)}{bottom}")

    def filter(self, header: int, columns: int) -> None:
        self._sheet.auto_filter.ref = f"A{header}:{column_letter(columns - 1)}{max(self.rows, header)}"

    def offer(self, column: int, top: int, bottom: int, choices: Sequence[Text] | str = (), hint: Text = "") -> None:
        """A drop-down list of words, or of a range's cells, and a hint. Anything else may be typed too."""
        from openpyxl.worksheet.datavalidation import DataValidation

        rule = DataValidation(allow_blank=True, showInputMessage=bool(hint), prompt=clip(str(hint), 255))
        if choices:
            rule.type = "list"
            rule.formula1 = choices if isinstance(choices, str) else f'"{",".join(map(str, choices))}"'
        rule.add(f"{column_letter(column)}{top}:{column_letter(column)}{max(top, bottom)}")
        self._sheet.data_validations.append(rule)

    def close(self) -> None:
        from openpyxl.worksheet.cell_range import MultiCellRange

        # At once, since adding a range compares it with all the others.
        self._sheet.merged_cells = MultiCellRange(" ".join(self._merged))

    def _cell(self, given: Cell) -> Any:
        from openpyxl.cell import WriteOnlyCell

        cell, value = WriteOnlyCell(self._sheet), given.value
        is_like_formula = False
        if value is None or isinstance(value, int | float):
            cell.value = value
        elif text := str(value):
            text = _NOT_IN_XML.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))
            cell.value = clip(_LIKE_AN_ESCAPE.sub("_x005F_", text), _LONGEST_CELL)
            # The type keeps "=1+1" text when the file is opened, and the prefix when the cell is edited.
            cell.data_type, is_like_formula = "s", text[0] in "=+-@0123456789"
        key = given.look, is_like_formula
        if key not in self._styles:
            self._styles[key] = self._style(*key)
        # Setting a font or a fill hashes it for each cell, which takes longer than writing the cell.
        cell._style = copy(self._styles[key])  # type: ignore[attr-defined]
        return cell

    def _style(self, look: CellStyle, is_like_formula: bool) -> Any:
        from openpyxl.cell import WriteOnlyCell
        from openpyxl.styles import Alignment, Border, Font, PatternFill, Side

        cell: Any = WriteOnlyCell(self._sheet)
        cell.quotePrefix = is_like_formula
        cell.font = Font(name="Calibri", size=11, bold=look in ("title", "header", "added header"))
        if look not in ("open", "title"):
            line = Side("thin", color="BFBFBF")
            cell.alignment = Alignment(horizontal="left", vertical="top", wrap_text=True)
            cell.border = Border(line, line, line, line)
        if look in _FILLS:
            cell.fill = PatternFill("solid", fgColor=_FILLS[look])
        cell.number_format = {"percent": "0.0%", "to fill": "@"}.get(look, "General")
        return cell._style


class Workbook:
    """The sheets that are being written."""

    def __init__(self, book: Any) -> None:
        self._book = book
        self.sheets: list[Sheet] = []

    def sheet(self, title: Text, widths: Sequence[float], frozen_rows: int = 0) -> Sheet:
        """A column without width is hidden. The title is changed as far as spreadsheets ask."""
        stem = re.sub(r"[\\/*?:\[\]'\x00-\x1f]", "_", str(title))
        name, taken = stem[:_LONGEST_TITLE], {sheet.title.lower() for sheet in self.sheets}
        if name.lower() in taken:
            name = f"{stem[: _LONGEST_TITLE - 5]} {len(taken) + 1}"
        self.sheets.append(Sheet(self._book.create_sheet(name), widths, frozen_rows))
        return self.sheets[-1]


def require_workbook_name(path: str | Path) -> None:
    """Refuses what could not be written, or that no spreadsheet would open."""
    if Path(path).suffix.lower() != ".xlsx":
        raise InputError(msg("workbook_name", "a workbook's name ends in .xlsx. Give it one."), Source(str(path)))
    try:
        import openpyxl  # noqa: F401
    except ImportError:
        raise missing_extra(msg("writing_file", "Writing {file}", file=path), "xlsx") from None


@contextlib.contextmanager
def writing_workbook(path: str | Path) -> Iterator[Workbook]:
    require_workbook_name(path)
    import openpyxl

    book = openpyxl.Workbook(write_only=True)
    with atomic_write(path) as stream:
        yield (workbook := Workbook(book))
        for sheet in workbook.sheets:
            sheet.close()
        book.save(stream)
