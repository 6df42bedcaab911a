"""A YAML, JSON or JSON Lines file as located values."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from towtank.core.errors import InputError, Source
from towtank.core.sentences import sentence_of
from towtank.core.shape import lines_of
from towtank.files.json import json_lines, read_json, read_unlocated_json
from towtank.files.reading import read_text

DOCUMENT_SUFFIXES = (".yaml", ".yml", ".json")
LINE_SUFFIXES = (".jsonl", ".ndjson")


def is_json(path: Path) -> bool:
    return path.suffix.lower() == ".json"


def read_document(path: Path, file: str, encoding: str | None = None) -> Any:
    """None stands for an empty file. `file` is the name to use in messages."""
    text = read_text(path, file, encoding)
    if is_json(path):
        return read_json(text, file)
    from towtank.files.yaml import read_yaml

    return read_yaml(text, file)


def located_lines(path: Path, file: str, encoding: str | None = None) -> Iterator[tuple[Any, Source]]:
    """The values of a JSON Lines file, each with its line."""
    for line in json_lines(read_text(path, file, encoding).split("\n"), read_unlocated_json):
        if line.error:
            raise InputError(sentence_of(line.error), Source(file, line.number))
        yield line.value, Source(file, line.number)


def located_items(written: Any, source: Source) -> list[tuple[Any, Source]]:
    """The items of a list, or a lone value, each with where it is written."""
    items = written if isinstance(written, list) else [written]
    return [(item, Source(source.file, line)) for item, line in zip(items, lines_of(items, source.line), strict=True)]


def each_entry(written: Any, source: Source) -> Iterator[tuple[Any, Source]]:
    """As `located_items`, but the list lets go of each, so that a large suite is never in memory twice."""
    items = written if isinstance(written, list) else [written]
    for index, line in enumerate(lines_of(items, source.line)):
        item, items[index] = items[index], None
        yield item, Source(source.file, line)
