"""Results as JSON records and back. The store and `run --json` share these forms."""

import json
from typing import Any

from towtank.core.errors import InputError, Source
from towtank.core.result import CaseInfo, TrialResult
from towtank.core.trace import Step, Trace
from towtank.core.values import plain, show
from towtank.core.verdict import STATUSES, Verdict

FORMAT = "towtank.run"
VERSION = 1
"""Raised only when an older reader would misread a run. Readers skip keys that they do not know."""

Record = dict[str, Any]

# A value that holds itself ends in RecursionError, which `dump` handles, so every other is spared the search.
_encode = json.JSONEncoder(
    ensure_ascii=False, check_circular=False, allow_nan=False, separators=(",", ":"), default=plain
).encode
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


def dump(value: Any) -> bytes:
    """One line of strict JSON in UTF-8."""
    try:
        text = _encode(value)
    except (TypeError, ValueError, RecursionError):
        text = _encode(plain(value))
    # UTF-8 cannot hold a lone surrogate, and Python's escape for one is JSON's too.
    return text.encode("utf-8", "backslashreplace")


def require_readable(header: Any, file: str) -> None:
    if not isinstance(header, dict) or header.get("format") != FORMAT or type(header.get("version")) is not int:
        raise InputError("this is not a towtank run. Give a stored run, or a file from `run --json`.", Source(file))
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
    return {
        "number": trial.number,
        "status": trial.status,
        "checks": list(map(_verdict_record, trial.checks)),
        "problems": list(map(_verdict_record, trial.problems)),
        "warnings": trial.warnings,
        "duration": round(trial.duration, 6),
        "usage": trial.usage,
        "output": trial.output,
        **({"attempt": trial.attempt} if trial.attempt > 1 else {}),
    }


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
    record = {"steps": [_step_record(step) for step in trace.steps], "observed": sorted(trace.observed)}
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


def _step_record(step: Step) -> Record:
    """Fields that hold their default are left out. Spelt out, since a loop over them takes three times as long."""
    id, kind, name, input, output, error, parent, session, turn, agent, start, end, usage, by, inferred, meta = step
    record: Record = {"id": id, "kind": kind}
    if name != "":
        record["name"] = name
    if input is not None:
        record["input"] = input
    if output is not None:
        record["output"] = output
    if error is not None:
        record["error"] = error
    if parent is not None:
        record["parent"] = parent
    if session != "":
        record["session"] = session
    if turn != 0:
        record["turn"] = turn
    if agent != "":
        record["agent"] = agent
    if start is not None:
        record["start"] = start
    if end is not None:
        record["end"] = end
    if usage is not None:
        record["usage"] = usage
    if by != "live":
        record["served_by"] = by
    if inferred:
        record["inferred"] = inferred
    if meta is not None:
        record["meta"] = meta
    return record


def _verdict_record(verdict: Verdict) -> Record:
    status, reason, step, data, excuses, check, soft, turn, source = verdict
    record: Record = {"check": check, "status": status, "reason": reason}
    if step is not None:
        record["step"] = step
    if data is not None:
        record["data"] = data
    if excuses is not None:
        record["excuses"] = excuses
    if soft:
        record["soft"] = soft
    if turn is not None:
        record["turn"] = turn
    if source:
        record["source"] = source
    return record


def _known(record: Record, names: tuple[str, ...]) -> Record:
    return {name: value for name, value in record.items() if name in names}
