"""Results as JSON records and back. The store and `run --json` share these forms."""

import json
from itertools import starmap
from typing import Any

import msgspec

from towtank.core.errors import InputError, Source
from towtank.core.result import CaseInfo, TrialResult
from towtank.core.trace import Step, Trace
from towtank.core.values import UNSET, plain, show
from towtank.core.verdict import STATUSES, Verdict
from towtank.runs.versioned import version_fault

FORMAT = "towtank.run"
VERSION = 1
"""Raised only when an older reader would misread a run. Readers skip keys that they do not know."""

Record = dict[str, Any]

# A value that holds itself ends in RecursionError, which `dump` handles, so every other is spared the search.
_encode = json.JSONEncoder(
    ensure_ascii=False, check_circular=False, allow_nan=False, separators=(",", ":"), default=plain
).encode
_encode_plain = msgspec.json.Encoder(enc_hook=plain).encode
_NUMBER = (int, float)
_CASE_TYPES: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("id", "suite", "variant", "description"), (str,)),
    "weight": _NUMBER,
    "planned_trials": (int,),
}
_TRIAL_TYPES: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("number", "attempt"), (int,)),
    "duration": _NUMBER,
    "usage": (dict, type(None)),
    "warnings": (list,),
    "output": (str,),
}
_DEFAULTS: dict[type, Record] = {}


def _struct_like(row: Any, *always_written: str) -> Any:
    """A named tuple's twin that is encoded as a mapping, without the fields that have their default."""
    defaults = row._field_defaults | dict.fromkeys(always_written, UNSET)
    fields = [(name, Any, defaults[name]) if name in defaults else name for name in row._fields]
    struct = msgspec.defstruct(row.__name__, fields, omit_defaults=True)
    _DEFAULTS[struct] = defaults
    return struct


_StepStruct, _VerdictStruct = _struct_like(Step), _struct_like(Verdict, "check", "reason")


def dump(value: Any) -> bytes:
    """One line of strict JSON in UTF-8."""
    try:
        text = _encode(value)
    except (TypeError, ValueError, RecursionError):
        text = _encode(plain(value))
    # UTF-8 cannot hold a lone surrogate, and Python's escape for one is JSON's too.
    return text.encode("utf-8", "backslashreplace")


def dump_plain(record: Record | list[Record]) -> bytes:
    """As `dump`, and ten times as fast for a record that holds JSON values only."""
    try:
        # msgspec writes an infinite number as null, so any null is checked the slow way.
        if b"null" not in (encoded := _encode_plain(record)):
            return encoded
    except (TypeError, ValueError, OverflowError, RecursionError, msgspec.MsgspecError):
        pass
    return dump(_without_structs(record))


def _without_structs(value: Any, depth: int = 5) -> Any:
    """They lie no deeper than the steps of an earlier attempt's trace."""
    if isinstance(value, msgspec.Struct):
        return _shortened(value)
    if depth and type(value) is dict:
        return {key: _without_structs(item, depth - 1) for key, item in value.items()}
    return [_without_structs(item, depth - 1) for item in value] if depth and type(value) is list else value


def require_readable(header: Any, file: str) -> None:
    if not isinstance(header, dict) or header.get("format") != FORMAT:
        raise InputError("this is not a towtank run. Give a stored run, or a file from `run --json`.", Source(file))
    if fault := version_fault(header):
        raise InputError(f"this run has {fault}. Restore it, or run again.", Source(file))
    if header["version"] > VERSION:
        found = f"this run has format version {header['version']}, and this towtank reads up to {VERSION}"
        raise InputError(f"{found}. Upgrade towtank to open it.", Source(file))


def case_record(info: CaseInfo) -> Record:
    return {
        "id": info.id,
        "suite": info.suite,
        "weight": info.weight,
        "tags": info.tags,
        "description": info.description,
        "source": info.source,
        "planned_trials": info.planned_trials,
        **({"variant": info.variant} if info.variant else {}),
        **({"passes_needed": info.passes_needed} if info.passes_needed else {}),
        **({"stop_early": True} if info.stop_early else {}),
    }


def _require_types(record: Record, types: dict[str, tuple[type, ...]]) -> None:
    """A wrong type would otherwise only show in some later sum, far from the file."""
    for key, value in record.items():
        kinds = types.get(key)
        if kinds and (type(value) not in kinds or (type(value) in _NUMBER and not 0 <= value < 1e300)):
            raise ValueError(f'"{key}" is {show(value, 40)}')


def read_case(record: Record) -> CaseInfo:
    _require_types(record, _CASE_TYPES)
    if not all(type(tag) is str for tag in record["tags"]):
        raise ValueError("a tag is not text")
    if not record["weight"] > 0 or not record["planned_trials"] >= 0:
        raise ValueError("a case's weight or number of trials is out of range")
    if (needed := record.get("passes_needed")) is not None and not needed >= 1:
        raise ValueError("the number of passes that a case needs is out of range")
    return CaseInfo(
        record["id"],
        record["suite"],
        record["weight"],
        tuple(record["tags"]),
        record["description"],
        record["source"],
        record["planned_trials"],
        record.get("variant", ""),
        needed,
        record.get("stop_early", False),
    )


def trial_record(trial: TrialResult) -> Record:
    """Everything but the trial's case, its trace and its earlier attempts."""
    record = trial_to_encode(trial)
    return record | {key: list(map(_shortened, record[key])) for key in ("checks", "problems")}


def trial_to_encode(trial: TrialResult) -> Record:
    """As `trial_record`, for `dump_plain` alone: the verdicts are structs."""
    record = {
        "number": trial.number,
        "status": trial.status,
        "checks": _verdict_structs(trial.checks),
        "problems": trial.problems and _verdict_structs(trial.problems),
        "warnings": trial.warnings,
        "duration": round(trial.duration, 6),
        "usage": trial.usage and plain(trial.usage),
        "output": trial.output,
    }
    if trial.attempt > 1:
        record["attempt"] = trial.attempt
    return record


def _verdict_structs(verdicts: list[Verdict]) -> list[Any]:
    structs = list(starmap(_VerdictStruct, verdicts))
    for struct in structs:
        if struct.data:
            struct.data = plain(struct.data)
    return structs


def read_trial(record: Record, case: CaseInfo) -> TrialResult:
    _require_types(record, _TRIAL_TYPES)
    if record["status"] not in STATUSES:
        raise ValueError(f"there is no status {record['status']!r}")
    return TrialResult(
        case,
        record["number"],
        record["status"],
        checks=[Verdict(**_known(verdict, Verdict._fields)) for verdict in record["checks"]],
        problems=[Verdict(**_known(verdict, Verdict._fields)) for verdict in record["problems"]],
        warnings=record["warnings"],
        duration=record["duration"],
        usage=record["usage"],
        output=record["output"],
        attempt=record.get("attempt", 1),
        earlier_attempts=[read_trial(earlier, case) for earlier in record.get("earlier_attempts", ())],
    )


def trace_record(trace: Trace) -> Record:
    record = trace_to_encode(trace)
    return record | {"steps": list(map(_shortened, record["steps"]))}


def trace_to_encode(trace: Trace) -> Record:
    """As `trace_record`, for `dump_plain` alone: the steps are structs."""
    record = {"steps": list(starmap(_StepStruct, trace.steps)), "observed": sorted(trace.observed)}
    if trace.watched_tools or trace.blind_tools:
        return record | {"watched_tools": sorted(trace.watched_tools), "blind_tools": sorted(trace.blind_tools)}
    return record


def read_trace(record: Record) -> Trace:
    return Trace(
        tuple(Step(**_known(step, Step._fields)) for step in record["steps"]),
        frozenset(record["observed"]),
        frozenset(record.get("watched_tools", ())),
        frozenset(record.get("blind_tools", ())),
    )


def _shortened(struct: Any) -> Record:
    """What the encoder writes of a struct."""
    fields = zip(struct.__struct_fields__, msgspec.structs.astuple(struct), strict=True)
    defaults = _DEFAULTS[type(struct)]
    return {name: value for name, value in fields if not _is_same(value, defaults.get(name, UNSET))}


def _is_same(value: Any, default: Any) -> bool:
    return type(value) is type(default) and value == default


def _known(record: Record, names: tuple[str, ...]) -> Record:
    return {name: value for name, value in record.items() if name in names}
