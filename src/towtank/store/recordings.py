"""Recordings on disk. Nothing else writes one, so nothing is written unredacted."""

import hashlib
import itertools
import json
import re
import unicodedata
from collections.abc import Callable
from pathlib import Path
from typing import Any

from towtank.core.errors import InputError
from towtank.core.sentences import msg
from towtank.core.values import data_class
from towtank.redaction import Redactor
from towtank.store.formats import RECORDING, StoredFormat, describe_damage
from towtank.store.packaging import committed_path

_POOLED = ("messages", "tools")
_LONGEST_STEM = 50
_DEVICES = re.compile(r"con|prn|aux|nul|(com|lpt)\d")


@data_class(slots=True, eq=False)
class RecordedCall:
    """One call to a model, tool or service, with its outcome."""

    kind: str
    """model, tool or http."""
    request: dict[str, Any]
    outcome: dict[str, Any] | None = None
    """None while the call is under way."""
    inside: str = ""
    """The tool that made this call."""
    batch: int | None = None
    """Shared by the calls of one model reply, which have no order among themselves."""
    rejoined: Callable[[Callable[[Any], Any]], dict[str, Any] | None] | None = None
    """A stream can cut a secret in two. Given a redaction, this gives the outcome anew if its joined text held one."""
    stand_ins: tuple[str, ...] = ()
    """Those for personal data in this call's trial."""
    not_hidden: tuple[str, ...] = ()
    """Digests of the texts that the trial's checks ruled out, and that only look as if a stand-in hid them."""


def canonical(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, sort_keys=True)


def in_stable_order(entries: list[RecordedCall]) -> list[RecordedCall]:
    runs = itertools.groupby(entries, lambda entry: entry.batch or entry)
    return [entry for _, run in runs for entry in sorted(run, key=lambda e: canonical(e.request) if e.batch else "")]


def _written_form(entries: list[RecordedCall]) -> list[dict[str, Any]]:
    """A message or tool is written where it first appears. After that it is named by its number, as in "1-4"."""
    pools: dict[str, dict[str, int]] = {key: {} for key in _POOLED}
    calls = []
    for entry in entries:
        request = entry.request
        if entry.kind == "model":
            request = request | {key: _pooled(request[key], pools[key]) for key in _POOLED}
        inside = {"inside": entry.inside} if entry.inside else {}
        calls.append({"kind": entry.kind, **inside, "request": request, "outcome": entry.outcome})
    return calls


def _read_entries(calls: list[dict[str, Any]], **of_trial: Any) -> list[RecordedCall]:
    """Raises LookupError, TypeError or ValueError for what `_written_form` could not have given."""
    pools: dict[str, list[Any]] = {key: [] for key in _POOLED}
    entries = []
    for call in calls:
        request, outcome = dict(call["request"]), dict(call["outcome"])
        expected = {"returns", "raises"} if call["kind"] == "tool" else {"status", "failure"}
        if expected.isdisjoint(outcome):
            raise KeyError(min(expected))
        if "status" in outcome:
            _require_response(outcome)
        if call["kind"] == "model":
            request |= {key: _unpooled(request[key], pools[key]) for key in _POOLED}
        entries.append(RecordedCall(call["kind"], request, outcome, call.get("inside", ""), **of_trial))
    return entries


def _require_response(outcome: dict[str, Any]) -> None:
    """A wrong type would otherwise be raised inside the agent's client, and be taken for the agent's crash."""
    if type(outcome["status"]) is not int:
        raise ValueError(msg("recorded_status_invalid", '"status" is not a whole number'))
    headers = outcome.get("headers", {})
    if not isinstance(headers, dict) or not all(isinstance(value, str) for value in headers.values()):
        raise ValueError(msg("recorded_headers_invalid", '"headers" does not map names to text'))


def _pooled(items: list[Any], pool: dict[str, int]) -> list[Any]:
    parts: list[Any] = []
    for item in items:
        text = canonical(item)
        number = pool.get(text)
        if number is None:
            pool[text] = len(pool) + 1
            parts.append(item)
        elif parts and isinstance(parts[-1], range) and parts[-1].stop == number:
            parts[-1] = range(parts[-1].start, number + 1)
        else:
            parts.append(range(number, number + 1))
    return [f"{part.start}-{part.stop - 1}" if isinstance(part, range) else part for part in parts]


def _unpooled(parts: list[Any], pool: list[Any]) -> list[Any]:
    items = []
    for part in parts:
        if isinstance(part, str):
            first, last = map(int, part.split("-"))
            if not 1 <= first <= last <= len(pool):
                raise ValueError(msg("recorded_range_invalid", '"{part}" refers to nothing', part=part))
            items += pool[first - 1 : last]
        else:
            pool.append(dict(part))
            items.append(pool[-1])
    return items


def folder_for(suite_folder: Path, suite_name: str) -> Path:
    stem = Path(suite_name).name.removesuffix(".tank.yaml").replace(".", "-")
    return committed_path(suite_folder, "recordings", stem or "suite")


def file_name(case_id: str) -> str:
    """Distinct ids get distinct names, also where the file system folds case or normalises Unicode."""
    stem = re.sub(r"[^\w-]+", "-", unicodedata.normalize("NFKC", case_id).casefold()).strip("-")[:_LONGEST_STEM]
    if stem == case_id and stem and not _DEVICES.fullmatch(stem):
        return f"{stem}.json"
    return f"{stem or 'case'}.{hashlib.sha256(case_id.encode('utf-8', 'surrogatepass')).hexdigest()[:10]}.json"


def read_recording(path: Path) -> list[list[RecordedCall]]:
    """The entries of each recorded trial. There are none if the file is absent."""
    document = RECORDING.read(path) or {"trials": []}
    try:
        return [
            _read_entries(trial["calls"], stand_ins=_stand_ins(trial), not_hidden=tuple(trial.get("not_hidden", ())))
            for trial in document["trials"]
        ]
    except (LookupError, TypeError, ValueError, StopIteration) as error:
        problem = msg("recording_damaged", "this recording is damaged ({cause})", cause=describe_damage(error))
        raise RECORDING.refusal(path, problem) from None


def _stand_ins(trial: dict[str, Any]) -> tuple[str, ...]:
    listed = tuple(trial.get("stand_ins", ()))
    for entry in listed:
        from towtank.redaction.stand_ins import Personal

        Personal(*str.split(entry, " ", 1)).masked()
    return listed


def recorded_case(path: Path) -> str | None:
    """The id of the case that a file records, if it is a recording that this version can read."""
    try:
        return str(read_document(path)["case"])
    except (InputError, KeyError):
        return None


def write_recording(path: Path, case_id: str, trials: list[list[RecordedCall]], redactor: Redactor) -> None:
    """Each trial has redacted its own calls. `redactor` removes what only another trial or a new setting knows."""
    written = []
    for entries in trials:
        trial = {"calls": redactor.without_known(_written_form(entries))}
        for key in ("stand_ins", "not_hidden"):
            if listed := sorted(set().union(*{getattr(entry, key) for entry in entries})):
                trial[key] = listed
        written.append(trial)
    RECORDING.write(path, {"case": case_id, "trials": written})


def write_document(path: Path, redacted: dict[str, Any], kind: StoredFormat = RECORDING) -> None:
    kind.write(path, redacted)


def read_document(path: Path, kind: StoredFormat = RECORDING) -> dict[str, Any]:
    """Empty if there is no such file."""
    return kind.read(path) or {}
