"""The rows of a table as cases. Rows under one merged id are the turns of one conversation."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from towtank.core.errors import InputError, Source
from towtank.core.result import TableRows
from towtank.core.sentences import msg
from towtank.core.shape import LocatedDict
from towtank.files.table_lines import MergedCell
from towtank.files.tables import Row, header_key
from towtank.suite.tables.columns import CASE_KEYS, Columns
from towtank.suite.tables.rows import (
    add_checks,
    has_something_to_run,
    listed,
    row_values,
    skip_of,
    split_input,
    with_case_keys,
)

_OF_THE_CASE = (CASE_KEYS | {"enabled"}) - {"input", "script", "expect"}
_OF_THE_ENDING = ("expected_result", "expected_reply", "requirement", "expected_answer_contains")
_OF_ANY_TURN = ("expected_tools", "expected_params", "expected_route", "threshold", "candidates_top")
_EXPECTATIONS = (*_OF_THE_ENDING, *_OF_ANY_TURN, "forbidden_tools", "forbidden_keywords")
_OWN_CASE = msg(
    "row_without_id",
    'a row without an id is a case of its own. For the turns of one conversation, number them in a "turn" column.',
)
_TURN_WITH_OWN_ID = msg(
    "turn_with_own_id",
    "a row with an id of its own starts a new conversation. To go on with one, repeat its id or leave the cell empty.",
)


class TableCase(LocatedDict):
    """A case as it is written, with the rows that it came from."""

    __slots__ = ("rows",)
    rows: TableRows


class _Entry(NamedTuple):
    """A row, with the value and the header of each column that it fills."""

    row: Row
    values: dict[str, Any]
    headers: dict[str, str]

    def is_merged(self, column: str) -> bool:
        return column in self.headers and isinstance(self.row.cells[self.headers[column]], MergedCell)


def cases_in(rows: Iterable[Row], columns: Columns, table: TableRows) -> Iterator[tuple[TableCase, Source]]:
    """`table` says which file the rows are of."""
    group: list[_Entry] = []
    for row in rows:
        entry = _Entry(row, *row_values(row.cells, columns, row.source, row.header))
        if group and _continues_case(group, entry, columns):
            group.append(entry)
        elif has_something_to_run(row.cells, entry.values, columns, row.source):
            if group:
                yield _case(group, columns, table)
            group = [entry]
    if group:
        yield _case(group, columns, table)


def _continues_case(group: list[_Entry], entry: _Entry, columns: Columns) -> bool:
    """Saved as CSV, a merged id is empty in all rows but its first. An id that is typed twice may be a slip."""
    first, values, source = group[0], entry.values, entry.row.source
    if entry.row.header != first.row.header or values.keys() <= _OF_THE_CASE:
        return False
    number, last = values.get("turn"), group[-1].values.get("turn")
    if values.get("id") not in (None, first.values.get("id")):
        if last and number == last + 1:
            columns.notify_once(_TURN_WITH_OWN_ID, source)
        return False
    if last and number == last + 1:
        return True
    if last and number and not entry.is_merged("turn"):
        if number == 1:
            return False
        problem = msg(
            "turn_out_of_order", "turn {number} follows turn {last}. Put the rows in order.", number=number, last=last
        )
        raise InputError(problem, source)
    if "id" in values or "id" not in first.values:
        return entry.is_merged("id")
    if values.get("description") not in (None, first.values.get("description")):
        return False
    # Under the suite's own key, ids are optional, as they are in a suite.
    if header_key(first.headers["id"]) in ("id", "caseid"):
        columns.notify_once(_OWN_CASE, source)
        return False
    return True


def _case(group: list[_Entry], columns: Columns, table: TableRows) -> tuple[TableCase, Source]:
    first = group[0].row
    if len(group) == 1:
        values, turns = group[0].values, [0]
        split_input(values, first.source)
        add_checks(values, columns, first.source, is_skipped=bool(skip_of(values)))
    else:
        values, turns = _conversation(_merged_again(group), columns)
    case = TableCase(with_case_keys(values, columns, first.source))
    case.lines = [first.source.line] * len(case)
    lines = tuple((entry.row.source.line, turn) for entry, turn in zip(group, turns, strict=True))
    known = next(iter(group[0].headers.values()))
    case.rows = TableRows(table.file, table.digest, table.encoding, first.sheet, first.header.line, known, lines)
    return case, first.source


def _merged_again(group: list[_Entry]) -> list[_Entry]:
    """Saved as CSV, a merged cell is left in its first row. That is assumed if no later row expects anything."""
    first, *others = group
    headers = {column: header for column, header in first.headers.items() if column in _EXPECTATIONS}
    if first.row.sheet is not None or "id" not in first.values:
        return group
    for entry in others:
        is_blank = not any(entry.row.cells[header].strip() for header in headers.values())
        if not is_blank or entry.values.keys() & {"id", "expect", *_EXPECTATIONS}:
            return group
    values = {column: value for column, value in first.values.items() if column in headers}
    cells = {header: MergedCell(first.row.cells[header]) for header in headers.values()}
    merged = [first]
    for entry in others:
        row = entry.row._replace(cells=entry.row.cells | cells)
        merged.append(_Entry(row, entry.values | values, entry.headers | headers))
    return merged


def _conversation(group: list[_Entry], columns: Columns) -> tuple[dict[str, Any], list[int]]:
    """The case's values, and the turn of each row. A row that says nothing adds checks to the turn above it."""
    first, *others = group
    # What is merged over all of the rows is expected of the conversation, and not of each turn.
    shared = [column for column in (*_OF_THE_ENDING, *_OF_ANY_TURN) if all(each.is_merged(column) for each in others)]
    case = {column: first.values[column] for column in shared if column in first.values}
    is_skipped = any(skip_of(entry.values) for entry in group)
    add_checks(case, columns, first.row.source, is_skipped=is_skipped)
    turns: list[dict[str, Any]] = []
    numbers = []
    for entry in group:
        source = entry.row.source
        own = {column: value for column, value in entry.values.items() if column not in (*shared, "turn")}
        for column in [column for column in own if column in _OF_THE_CASE]:
            _add_to_case(case, column, own.pop(column), entry)
        split_input(own, source)
        if "history" in own:
            _add_to_case(case, "history", own.pop("history"), entry)
        add_checks(own, columns, source, is_skipped=is_skipped)
        said = own.pop("input", None)
        if said is not None and not (turns and entry.is_merged("input")):
            turns.append(turn := LocatedDict(say=said, **own))
            turn.lines = [source.line] * len(turn)
        elif turns and (own or said is not None):
            turns[-1] |= {key: [*listed(turns[-1].get(key, [])), *listed(value)] for key, value in own.items()}
        elif turns:
            has_something_to_run(entry.row.cells, {}, columns, source)
        numbers.append(len(turns))
    return case | {"turns": turns}, numbers


def _add_to_case(case: dict[str, Any], column: str, value: Any, entry: _Entry) -> None:
    known = case.setdefault(column, value)
    if column == "tags":
        case[column] = [*listed(known), *(tag for tag in listed(value) if tag not in listed(known))]
    elif known != value and column != "description":
        problem = msg(
            "turns_disagree",
            'the rows of one conversation differ in "{column}", which holds for the whole case. Give it once.',
            column=entry.headers.get(column, column),
        )
        raise InputError(problem, entry.row.source)
