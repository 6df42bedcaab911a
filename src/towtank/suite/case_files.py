"""Files of cases: their formats, and the cases in each."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from towtank.core.errors import InputError, Source
from towtank.core.result import TableRows
from towtank.core.sentences import msg, sentence_of
from towtank.core.shape import line_of_key, lines_of
from towtank.files.documents import DOCUMENT_SUFFIXES, read_document
from towtank.files.json import json_lines, read_unlocated_json
from towtank.files.reading import read_text
from towtank.files.tables import TABLE_SUFFIXES, read_table
from towtank.runtime.imports import find_file, short_path
from towtank.store.provenance import file_digest
from towtank.suite.adk import adk_cases, is_adk
from towtank.suite.tables.columns import Columns, TableSettings
from towtank.suite.tables.conversations import cases_in
from towtank.suite.tables.rows import case_in_row

_LINE_SUFFIXES = (".jsonl", ".ndjson")
CASE_FILE_SUFFIXES = (*TABLE_SUFFIXES, *DOCUMENT_SUFFIXES, *_LINE_SUFFIXES)
NO_CASES = msg("no_cases_written", "there are no cases, so nothing would run.")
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


def each_entry(written: Any, source: Source) -> Entries:
    items = written if isinstance(written, list) else [written]
    for index, line in enumerate(lines_of(items, source.line)):
        # Each is let go once built, so that a large suite is never in memory twice.
        item, items[index] = items[index], None
        yield item, Source(source.file, line)


def _entries(path: Path, file: str, settings: TableSettings) -> Entries:
    columns = Columns(settings)
    if path.suffix.lower() in TABLE_SUFFIXES:
        options: dict[str, Any] = {"used": columns.is_read, "encoding": settings.encoding, "sheet": settings.sheet}
        rows = read_table(path, file, columns.is_read, **options)
        yield from cases_in(rows, columns, TableRows(file, file_digest(str(path)), settings.encoding))
        return
    if path.suffix.lower() in _LINE_SUFFIXES:
        entries = _json_rows(read_text(path, file, settings.encoding), file)
    else:
        document = read_document(path, file, settings.encoding)
        if not columns.is_read("query") and is_adk(document, path):
            yield from adk_cases(document, path, file)
            return
        entries = each_entry(_bare(document, file), Source(file, 1))
    for written, source in entries:
        yield case_in_row(written, columns, source), source


def _json_rows(text: str, file: str) -> Entries:
    for line in json_lines(text.split("\n"), read_unlocated_json):
        if line.error:
            raise InputError(sentence_of(line.error), Source(file, line.number))
        yield line.value, Source(file, line.number)


def _bare(document: Any, file: str) -> Any:
    if not isinstance(document, dict) or "cases" not in document:
        return document
    if len(document) > 1:
        problem = msg(
            "case_file_has_keys", 'a file of cases holds only their list. Remove "cases" and the keys beside it.'
        )
        raise InputError(problem, Source(file, line_of_key(document, "cases", 1)))
    return document["cases"]
