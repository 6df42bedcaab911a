"""Reads the human's and the judge's verdicts from a table."""

import csv
import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from towtank.core.encoding import MAX_FILE_BYTES, read_text
from towtank.core.errors import InputError, Source
from towtank.core.values import show

COLUMNS = ("human", "judge")
_WORDS = {
    **dict.fromkeys(["true", "1", "1.0", "yes", "y", "pass", "是", "通过"], True),
    **dict.fromkeys(["false", "0", "0.0", "no", "n", "fail", "否", "不通过"], False),
}
_NO_VERDICT = ("", "error", "unknown")

Rows = Iterator[tuple[Source, str, Any]]
"""Each row with its place, and its number in words where it has no line of its own."""


def read_pairs(file: str) -> tuple[list[tuple[bool, bool]], int]:
    """The (human, judge) pairs, and how many rows lack one of the two."""
    suffix = Path(file).suffix.lower()
    readers = {".csv": _cells, ".tsv": _cells, ".jsonl": _lines, ".ndjson": _lines, ".json": _document}
    if suffix not in readers:
        raise InputError("this kind of file cannot be read. Give a .csv, .tsv, .jsonl or .json file.", Source(file))
    pairs, skipped = [], 0
    names: dict[str, None] = {}
    for source, which, row in readers[suffix](read_text(Path(file), file), file):
        if not isinstance(row, dict):
            raise InputError(f'{which}expected a mapping with "human" and "judge", but found {show(row, 60)}.', source)
        cells = {name.strip().casefold(): value for name, value in row.items()}
        names |= dict.fromkeys(cells)
        human, judge = (_verdict(cells.get(name), f'{which}"{name}"', source) for name in COLUMNS)
        if human is None or judge is None:
            skipped += 1
        else:
            pairs.append((human, judge))
    if names and (missing := [name for name in COLUMNS if name not in names]):
        raise InputError(f'there is no column "{missing[0]}". The columns are: {", ".join(names)}.', Source(file))
    if not pairs:
        raise InputError('no row has both a "human" and a "judge" verdict, so nothing was measured.', Source(file))
    return pairs, skipped


def _verdict(value: Any, name: str, source: Source) -> bool | None:
    word = "" if value is None else str(value).strip().casefold()
    if word in _NO_VERDICT:
        return None
    if word not in _WORDS:
        raise InputError(f"{name} must be true or false, but is {show(value, 60)}.", source)
    return _WORDS[word]


def _cells(text: str, file: str) -> Rows:
    first = text.partition("\n")[0]
    # Excel separates with semicolons where the decimal mark is a comma.
    reader = csv.reader(io.StringIO(text), delimiter=max(",\t;", key=first.count), strict=True)
    limit = csv.field_size_limit(MAX_FILE_BYTES)
    try:
        header = [name.strip().casefold() for name in next(reader, [])]
        if twice := [name for name in COLUMNS if header.count(name) > 1]:
            raise InputError(f'two columns are called "{twice[0]}". Keep one.', Source(file, 1))
        line = reader.line_num + 1
        for cells in reader:
            if any(cells[len(header) :]):
                message = f"this row has {len(cells)} cells for {len(header)} columns. Quote text with a separator."
                raise InputError(message, Source(file, line))
            if any(cells):
                yield Source(file, line), "", dict.fromkeys(header, "") | dict(zip(header, cells, strict=False))
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"this is not valid CSV: {error}.", Source(file, reader.line_num)) from None
    finally:
        csv.field_size_limit(limit)


def _lines(text: str, file: str) -> Rows:
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            yield Source(file, number), "", _parse(line, file, number)


def _document(text: str, file: str) -> Rows:
    document = _parse(text, file, 1)
    rows = document.get("labels") if isinstance(document, dict) else document
    if not isinstance(rows, list):
        raise InputError("expected a list of rows, or a file of labels from `towtank review`.", Source(file))
    for number, row in enumerate(rows, 1):
        yield Source(file), f"row {number}: ", row


def _parse(text: str, file: str, first_line: int) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        line = first_line + getattr(error, "lineno", 1) - 1
        raise InputError(f"this is not valid JSON: {getattr(error, 'msg', error)}.", Source(file, line)) from None
