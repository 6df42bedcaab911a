"""Recordings on disk. Nothing else writes one, so nothing is written unredacted."""

import hashlib
import re
import unicodedata
from dataclasses import replace
from pathlib import Path
from typing import Any

from towtank.core.errors import InputError, describe_exception
from towtank.core.secrets import Secrets
from towtank.runs.files import atomic_write
from towtank.runs.versioned import Versioned
from towtank.stubs.recording.entries import Entry, read_entries, written_form

FORMAT = "towtank.recording"
_RECORDING = Versioned(FORMAT, 1, "recording", "record it again with --mode record")
_LONGEST_STEM = 50
_DEVICES = re.compile(r"con|prn|aux|nul|(com|lpt)\d")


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
    if not (document := read_document(path)):
        return []
    try:
        return [read_entries(trial["calls"]) for trial in document["trials"]]
    except (LookupError, TypeError, ValueError) as error:
        raise _RECORDING.refusal(path, f"is damaged ({describe_exception(error)})") from None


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
    with atomic_write(path) as stream:
        stream.write(_RECORDING._replace(format=kind).encode(redacted))


def _rejoined(entry: Entry, secrets: Secrets) -> Entry:
    outcome = entry.rejoined(secrets.redact) if entry.rejoined else None
    return replace(entry, outcome=outcome) if outcome else entry


def read_document(path: Path, kind: str = FORMAT) -> dict[str, Any]:
    """Empty if there is no such file."""
    return _RECORDING._replace(format=kind).read(path) or {}
