"""Labels as a table for a spreadsheet or a script."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from towtank.core.errors import InputError, Source
from towtank.report.text import inert
from towtank.runs import records
from towtank.runs.files import atomic_write
from towtank.runs.labels import Label

COLUMNS = ("case", "check", "question", "input", "reply", "human", "judge", "score", "note", "key")


def write_labels(labels: Sequence[tuple[str, Label]], path: str) -> None:
    """Takes each label with its suite. The file's ending chooses the form."""
    suffix = Path(path).suffix.lower()
    rows = [{"suite": suite} | {name: getattr(label, name) for name in COLUMNS} for suite, label in labels]
    if suffix == ".jsonl":
        content = b"".join(records.dump(row) + b"\n" for row in rows)
    elif suffix == ".json":
        content = b"[\n" + b",\n".join(map(records.dump, rows)) + b"\n]\n"
    elif suffix in (".csv", ".tsv"):
        text = io.StringIO()
        writer = csv.writer(text, delimiter="," if suffix == ".csv" else "\t", quoting=csv.QUOTE_ALL)
        writer.writerows([["suite", *COLUMNS], *([_cell(value) for value in row.values()] for row in rows)])
        # Without the byte-order mark, Excel garbles Chinese.
        content = text.getvalue().encode("utf-8-sig")
    else:
        raise InputError("this kind of file cannot be written. Name a .csv, .tsv, .jsonl or .json file.", Source(path))
    with atomic_write(path) as stream:
        stream.write(content)


def _cell(value: Any) -> str:
    if not isinstance(value, str):
        return "" if value is None else str(value).lower()
    # A spreadsheet would run an agent's reply as a formula.
    is_formula = value.lstrip().startswith(tuple("=+-@＝＋－＠"))
    return "'" * is_formula + inert(value)
