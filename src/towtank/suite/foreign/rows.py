"""The rows of another tool's table, JSON Lines or list."""

from pathlib import Path
from typing import Any

from towtank.core.errors import InputError, Source
from towtank.core.sentences import sentence_of
from towtank.files.json import json_lines, read_unlocated_json
from towtank.files.reading import read_text
from towtank.files.tables import Names, read_table

LINE_SUFFIXES = (".jsonl", ".ndjson")


def table_rows(path: Path, file: str, known: Names, sheet: str | None = None) -> list[tuple[Any, Source]]:
    return [(row.cells, row.source) for row in read_table(path, file, known, sheet=sheet)]


def line_rows(path: Path, file: str) -> list[tuple[Any, Source]]:
    rows = []
    for line in json_lines(read_text(path, file).split("\n"), read_unlocated_json):
        if line.error:
            raise InputError(sentence_of(line.error), Source(file, line.number))
        rows.append((line.value, Source(file, line.number)))
    return rows
