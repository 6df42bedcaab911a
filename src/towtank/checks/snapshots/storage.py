"""The file that holds a snapshot: its name, reading it and writing it."""

import hashlib
import json
import re
import unicodedata
from pathlib import Path
from typing import Any

from towtank.checks.snapshots.diff import (
    Entry,
)
from towtank.core.sentences import msg
from towtank.files.writing import atomic_write
from towtank.store.formats import SNAPSHOT


def name_part(text: str) -> str:
    """For a file's name. Distinct texts stay distinct, also where the file system folds case or normalises Unicode."""
    stem = re.sub(r"[^\w-]+", "-", unicodedata.normalize("NFKC", text).casefold()).strip("-")[:30]
    return stem if stem == text else f"{stem}~{hashlib.sha256(text.encode('utf-8', 'surrogatepass')).hexdigest()[:8]}"


def read_snapshot(path: Path, by: str) -> list[Entry] | None:
    """None if there is no such file."""
    document = SNAPSHOT.read(path)
    if document is None:
        return None
    stored, entries = document.get("by"), document.get("steps")
    if stored != by:
        problem = msg("snapshot_by_other", "this snapshot is by {old}, and the check is by {new}", old=stored, new=by)
        raise SNAPSHOT.refusal(path, problem)
    if not isinstance(entries, list) or not entries or not all(map(_is_entry, entries)):
        problem = msg("snapshot_damaged", 'this snapshot is damaged: "steps" must list turn, after and value')
        raise SNAPSHOT.refusal(path, problem)
    return entries


def _is_entry(entry: Any) -> bool:
    types = {"turn": int, "after": str, "value": object}
    return isinstance(entry, dict) and all(key in entry and isinstance(entry[key], types[key]) for key in types)


def write_snapshot(path: Path, case_id: str, by: str, entries: list[Entry]) -> bool:
    """Whether the file changed. Keys are sorted, so that a review shows real changes only."""
    steps = [entry | {"value": json.loads(json.dumps(entry["value"], sort_keys=True))} for entry in entries]
    content = SNAPSHOT.encode({"case": case_id, "by": by, "steps": steps})
    if path.is_file() and path.read_bytes() == content:
        return False
    with atomic_write(path) as stream:
        stream.write(content)
    return True
