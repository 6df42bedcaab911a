"""Recordings on disk. Nothing else writes one, so nothing is written unredacted."""

import hashlib
import json
import re
import unicodedata
from dataclasses import replace
from pathlib import Path
from typing import Any

from towtank.core.errors import InputError, Source, describe_exception
from towtank.core.imports import short_path
from towtank.core.secrets import Secrets
from towtank.runs.files import atomic_write
from towtank.stubs.recording.entries import Entry, read_entries, written_form

FORMAT = "towtank.recording"
VERSION = 1
_LONGEST_STEM = 50
_DEVICES = re.compile(r"con|prn|aux|nul|(com|lpt)\d")
_REMEDY = "Restore the file, or record it again with --mode record."


def folder_for(suite_folder: Path, suite_name: str) -> Path:
    stem = Path(suite_name).name.removesuffix(".tank.yaml").replace(".", "-")
    return suite_folder / "recordings" / (stem or "suite")


def file_name(case_id: str) -> str:
    """Distinct ids get distinct names, also where the file system folds case or normalises Unicode."""
    stem = re.sub(r"[^\w-]+", "-", unicodedata.normalize("NFKC", case_id).casefold()).strip("-")[:_LONGEST_STEM]
    if stem == case_id and stem and not _DEVICES.fullmatch(stem):
        return f"{stem}.json"
    return f"{stem or 'case'}.{hashlib.sha256(case_id.encode('utf-8', 'surrogatepass')).hexdigest()[:10]}.json"


def read_recording(path: Path) -> list[list[Entry]]:
    """The entries of each recorded trial. There are none if the file is absent."""
    if not path.exists():
        return []
    document = read_document(path)
    try:
        return [read_entries(trial["calls"]) for trial in document["trials"]]
    except (LookupError, TypeError, ValueError) as error:
        message = f"this recording is damaged ({describe_exception(error)}). {_REMEDY}"
        raise InputError(message, Source(short_path(path))) from None


def recorded_case(path: Path) -> str | None:
    """The id of the case that a file records, if it is a recording that this version can read."""
    try:
        return str(read_document(path)["case"])
    except (InputError, KeyError):
        return None


def write_recording(path: Path, case_id: str, trials: list[list[Entry]], secrets: Secrets) -> None:
    for entries in trials:
        secrets.learn_fields([call["request"] for call in written_form(entries)])
        secrets.learn_fields([entry.outcome for entry in entries])
    calls = [written_form([_rejoined(entry, secrets) for entry in entries]) for entries in trials]
    written = [{"calls": secrets.redact(trial)} for trial in calls]
    write_document(path, {"case": case_id, "trials": written})


def write_document(path: Path, redacted: dict[str, Any], kind: str = FORMAT) -> None:
    document = {"format": kind, "version": VERSION, **redacted}
    with atomic_write(path) as stream:
        # A lone surrogate has no UTF-8 form, but its backslash escape is valid JSON.
        stream.write(json.dumps(document, ensure_ascii=False, indent=1).encode("utf-8", "backslashreplace") + b"\n")


def _rejoined(entry: Entry, secrets: Secrets) -> Entry:
    outcome = entry.rejoined(secrets.redact) if entry.rejoined else None
    return replace(entry, outcome=outcome) if outcome else entry


def read_document(path: Path, kind: str = FORMAT) -> dict[str, Any]:
    file = short_path(path)
    try:
        document = json.loads(path.read_bytes())
    except json.JSONDecodeError as error:
        raise InputError(f"this recording is not JSON: {error.msg}. {_REMEDY}", Source(file, error.lineno)) from None
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"this recording cannot be read: {error}. {_REMEDY}", Source(file)) from None
    if not isinstance(document, dict) or document.get("format") != kind:
        raise InputError(f"this is not a towtank recording. {_REMEDY}", Source(file))
    if document.get("version") != VERSION:
        message = f"this recording has format version {document.get('version')}, and this towtank reads {VERSION}."
        raise InputError(f"{message} Upgrade towtank, or record it again with --mode record.", Source(file))
    return document
