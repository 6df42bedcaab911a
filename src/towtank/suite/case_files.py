"""Files of cases: their formats, and the cases in each."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from towtank.core.errors import InputError, Source
from towtank.core.result import TableRows
from towtank.core.sentences import msg
from towtank.core.shape import line_of_key
from towtank.files.documents import DOCUMENT_SUFFIXES, LINE_SUFFIXES, each_entry, located_lines, read_document
from towtank.files.reading import file_digest
from towtank.files.tables import TABLE_SUFFIXES, read_table
from towtank.runtime.imports import find_file, short_path
from towtank.suite.adk import adk_cases, is_adk
from towtank.suite.cases import NO_CASES
from towtank.suite.foreign.in_place import InPlace
from towtank.suite.foreign.recognition import ROWS_SNIFFED, is_telling
from towtank.suite.tables.columns import Columns
from towtank.suite.tables.conversations import TableCase, cases_in
from towtank.suite.tables.rows import case_in_row
from towtank.suite.tables.settings import TableSettings

CASE_FILE_SUFFIXES = (*TABLE_SUFFIXES, *DOCUMENT_SUFFIXES, *LINE_SUFFIXES)
Entries = Iterator[tuple[Any, Source]]


def written_cases(name: str, folder: Path, settings: TableSettings, source: Source) -> Entries:
    path = find_file(name, folder, source)
    if path.suffix.lower() not in CASE_FILE_SUFFIXES:
        facts = {"name": name, "suffixes": ", ".join(CASE_FILE_SUFFIXES)}
        problem = msg("case_file_kind", 'cases cannot be read from "{name}". Use a {suffixes} file.', **facts)
        raise InputError(problem, source)
    file, is_empty = short_path(path), True
    for case, at in _entries(path, file, settings):
        if case is not None:
            is_empty = False
            yield case, at
    if is_empty:
        raise InputError(NO_CASES + msg("add_a_case", " Add at least one."), Source(file, 1))


def _entries(path: Path, file: str, settings: TableSettings) -> Entries:
    columns = Columns(settings.columns, settings.has_judge)
    foreign = InPlace(path, file, settings.columns, columns.find, settings.has_judge)
    if path.suffix.lower() in TABLE_SUFFIXES:
        return _table_entries(foreign, columns, settings)
    if path.suffix.lower() in LINE_SUFFIXES:
        entries = located_lines(path, file, settings.encoding)
    else:
        document = read_document(path, file, settings.encoding)
        if not columns.is_read("query") and is_adk(document, path):
            return adk_cases(document, path, file)
        if cases := foreign.cases_in_mapping(document):
            return cases
        entries = each_entry(_bare(document, file), Source(file, 1))
    first = list(itertools.islice(entries, ROWS_SNIFFED))
    entries = itertools.chain(first, entries)
    if tool := foreign.tool([written for written, _ in first]):
        return foreign.cases_in_rows(tool, entries)
    return ((case_in_row(written, columns, source), source) for written, source in entries)


def _table_entries(foreign: InPlace, columns: Columns, settings: TableSettings) -> Entries:
    def is_read(header: str) -> bool:
        return columns.is_read(header) or (is_telling(header) and not columns.is_left_out(header))

    path, file = foreign.path, foreign.file
    rows = read_table(path, file, is_read, used=is_read, encoding=settings.encoding, sheet=settings.sheet)
    first = list(itertools.islice(rows, ROWS_SNIFFED))
    rows, table = itertools.chain(first, rows), TableRows(file, file_digest(path), settings.encoding)
    tool = foreign.tool([row.cells for row in first])
    if tool is None:
        yield from cases_in(rows, columns, table)
        return
    row_at = {row.source: row for row in rows}
    for written, source in foreign.cases_in_rows(tool, ((row.cells, row.source) for row in row_at.values())):
        case, row = TableCase(written), row_at[source]
        known = next(filter(is_read, row.cells))
        case.rows = TableRows(
            file, table.digest, table.encoding, row.sheet, row.header.line, known, ((source.line, 0),)
        )
        yield case, source


def _bare(document: Any, file: str) -> Any:
    if not isinstance(document, dict) or "cases" not in document:
        return document
    if len(document) > 1:
        problem = msg(
            "case_file_has_keys", 'a file of cases holds only their list. Remove "cases" and the keys beside it.'
        )
        raise InputError(problem, Source(file, line_of_key(document, "cases", 1)))
    return document["cases"]
