"""Results as JSON records and back. The store and `run --json` share these forms.

Every model request repeats the history, so even a list of references for each request would be quadratic. A list is
therefore written as pieces: the index of one value in the pool, or `[list, start, stop]`, a slice of an earlier list.
A pool belongs to one trace, so that each stored trial can be read alone.
"""

import contextlib
import json
import re
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import UNSET, Meta, UnsetType
from msgspec.structs import asdict, astuple, replace

from towtank.core.result import CaseInfo, TrialResult
from towtank.core.sentences import Sentence, Text, as_sentence, msg, read_sentence
from towtank.core.trace import Step, Trace
from towtank.core.values import Stored, plain
from towtank.core.verdict import Status, Verdict
from towtank.files.writing import atomic_write
from towtank.store.migration import migrate_verdict
from towtank.store.wording import reworded, with_sentences

Record = dict[str, Any]

_encode = msgspec.json.Encoder(enc_hook=plain).encode
_encode_sorted = msgspec.json.Encoder(enc_hook=plain, order="sorted").encode
_NOT_FINITE = re.compile(rb"\xcb[\x7f\xff][\xf0-\xff]")
"""How MessagePack begins an infinite number or a NaN."""
_VERDICT_FACTS = ("check", "step", "data", "excuses", "soft", "turn", "source")
_LARGEST = 1e300
"""Any sum of a run's weights or times stays finite."""
Piece = int | list[int]
_POOLED = {"input": ("messages", "tools"), "output": ("messages",)}
"""The lists of a step that go to the pool, besides all of those in `sent`."""


class _TrialFacts(msgspec.Struct):
    """The plain fields of a stored trial. A wrong type would otherwise show only in a later sum, far from the file."""

    number: Annotated[int, Meta(ge=0)]
    status: Status
    warnings: list[Any]
    duration: Annotated[float, Meta(ge=0, lt=_LARGEST)]
    usage: Record | None
    output: str
    attempt: Annotated[int, Meta(ge=0)] = 1
    definitions: tuple[str, ...] = ()


class _StoredCase(CaseInfo, Stored, frozen=True, gc=False):
    """A case's record. These fields have no default here, so they are never left out."""

    suite: str
    weight: float
    tags: tuple[str, ...]
    description: str
    source: str
    planned_trials: int


class _StoredVerdict(Stored, frozen=True, gc=False):
    """A verdict's record, with its reason as in `reason_record`."""

    status: Status
    reason: str
    code: str | UnsetType
    sentence: Sentence | UnsetType
    check: str
    step: int | None = None
    data: Record | None = None
    excuses: int | None = None
    soft: bool = False
    turn: int | None = None
    source: str = ""


def dump(value: Any, *, sort_keys: bool = False) -> bytes:
    """One line of strict JSON in UTF-8."""
    try:
        line = _encode_sorted(value) if sort_keys else _encode(value)
        # msgspec writes a number that is not finite as null, and only its binary format tells the two apart.
        # `rfind` skips through a record's text in half the time that `find` takes.
        if line.rfind(b"null") < 0 or not _NOT_FINITE.search(msgspec.msgpack.encode(value, enc_hook=plain)):
            return line
    except (TypeError, ValueError, OverflowError, RecursionError):
        pass
    # UTF-8 cannot hold a lone surrogate, and Python's escape for one is JSON's too.
    text = json.dumps(plain(value), ensure_ascii=False, separators=(",", ":"), sort_keys=sort_keys)
    return text.encode("utf-8", "backslashreplace")


def write_record(path: str | Path, record: Record) -> None:
    with atomic_write(path, sync=False) as stream:
        stream.write(dump(record) + b"\n")


def reason_record(sentence: Sentence) -> Record:
    """The text, and where any of it is towtank's own, the code and values that it was made from."""
    if _has_code(sentence):
        return {"reason": str(sentence), "code": sentence.code, "sentence": msgspec.to_builtins(sentence)}
    return {"reason": str(sentence)}


def _has_code(sentence: Sentence) -> bool:
    return sentence.code != "" or any(part.code for part in sentence.parts())


def read_reason(record: Record) -> Text:
    """The stored text stands in for a sentence that is absent or damaged."""
    if "sentence" in record:
        with contextlib.suppress(ValueError):
            return read_sentence(record["sentence"])
    return msgspec.convert(record.get("reason", ""), str)


def stored_case(info: CaseInfo) -> Stored:
    """A case's record for `dump`."""
    return _StoredCase(*astuple(info))


def case_record(info: CaseInfo) -> Record:
    record: Record = msgspec.to_builtins(stored_case(info), enc_hook=plain)
    return record


def read_case(record: Record) -> CaseInfo:
    info = msgspec.convert(record, CaseInfo)
    if not 0 < info.weight < _LARGEST or record["planned_trials"] < 0:
        raise ValueError(msg("stored_weight_invalid", "a case's weight or number of trials is out of range"))
    if info.passes_needed is not None and info.passes_needed < 1:
        raise ValueError(msg("stored_passes_invalid", "the number of passes that a case needs is out of range"))
    # A whole weight stays an integer.
    return replace(info, weight=record["weight"])


def trial_record(trial: TrialResult) -> Record:
    """For `dump`: everything but the trial's case, its trace and its earlier attempts."""
    record: Record = {
        "number": trial.number,
        "status": trial.status,
        "checks": _stored_verdicts(trial.checks),
        "problems": _stored_verdicts(trial.problems) if trial.problems else [],
        "warnings": trial.warnings,
        # `round` with a number of digits goes through text, which is slow.
        "duration": round(trial.duration * 1e6) / 1e6,
        "usage": trial.usage,
        "output": trial.output,
    }
    if trial.warnings:
        record |= with_sentences({"warnings": trial.warnings})
    if trial.attempt > 1:
        record["attempt"] = trial.attempt
    if trial.definitions:
        record["definitions"] = list(trial.definitions)
    return record


def read_trial(record: Record, case: CaseInfo) -> TrialResult:
    record = reworded(record, as_sentence)
    return TrialResult(
        case,
        **asdict(msgspec.convert(record, _TrialFacts)),
        checks=list(map(_read_verdict, record["checks"])),
        problems=list(map(_read_verdict, record["problems"])),
        earlier_attempts=tuple(read_trial(earlier, case) for earlier in record.get("earlier_attempts", ())),
    )


def _stored_verdicts(verdicts: list[Verdict]) -> list[_StoredVerdict]:
    stored = []
    for verdict in verdicts:
        sentence = verdict.sentence
        has_code = _has_code(sentence)
        stored.append(
            _StoredVerdict(
                verdict.status,
                str(sentence),
                sentence.code if has_code else UNSET,
                sentence if has_code else UNSET,
                verdict.check,
                verdict.step,
                None if verdict.data is None else plain(verdict.data),
                verdict.excuses,
                verdict.soft or False,
                verdict.turn,
                verdict.source,
            )
        )
    return stored


def _read_verdict(record: Record) -> Verdict:
    reason = read_reason(record)
    facts = {name: record[name] for name in _VERDICT_FACTS if name in record}
    verdict = Verdict(record["status"], reason, **facts)
    return verdict if isinstance(reason, Sentence) else migrate_verdict(verdict)


def trace_record(trace: Trace) -> Record:
    """A step's fields that have their default are left out."""
    return _with_steps(trace, list(map(_step_record, trace.steps)))


def _step_record(step: Step) -> Any:
    try:
        return msgspec.to_builtins(step, enc_hook=plain)
    except (TypeError, RecursionError):
        return plain(step)


def _with_steps(trace: Trace, steps: list[Any]) -> Record:
    record = {"steps": steps, "observed": sorted(trace.observed)}
    if trace.watched_tools or trace.blind_tools:
        record |= {"watched_tools": sorted(trace.watched_tools), "blind_tools": sorted(trace.blind_tools)}
    return record


def read_trace(record: Record) -> Trace:
    """Types are not checked: a logged trace holds whatever its log did, and a later towtank may add kinds of step."""
    fields = Step.__struct_fields__
    return Trace(
        tuple(Step(**{key: value for key, value in step.items() if key in fields}) for step in record["steps"]),
        frozenset(record["observed"]),
        frozenset(record.get("watched_tools", ())),
        frozenset(record.get("blind_tools", ())),
    )


def pack(trace: Trace) -> Record:
    """A trace's record for `dump`, with its repeated lists in a pool. A step that has none is left as it is."""
    pool, steps = None, []
    for step in trace.steps:
        given, made = step.input, step.output
        was_given_lists = type(given) is dict and ("messages" in given or "tools" in given)
        if was_given_lists or (type(made) is dict and ("messages" in made or "tools" in made)):
            pool = pool or _Pool()
            steps.append(pool.take_lists(step))
        else:
            steps.append(step)
    record = _with_steps(trace, steps)
    if pool and pool.values:
        record["pool"] = pool.values
    return record


def unpack(trace: Record) -> None:
    values = trace.pop("pool", [])
    lists: list[list[Any]] = []
    for step in trace["steps"]:
        for side, key in step.pop("pooled", ()):
            items = []
            for piece in step[side][key]:
                items += [values[piece]] if isinstance(piece, int) else lists[piece[0]][piece[1] : piece[2]]
            lists.append(items)
            step[side][key] = items


class _Pool:
    """The distinct values of a trace's lists, and the lists so far as indices into them."""

    def __init__(self) -> None:
        self.values: list[Any] = []
        self._indices: dict[bytes, int] = {}
        self._lists: list[list[int]] = []
        self._seen: dict[int, tuple[int, int]] = {}
        """For each value, the latest list that held it and its first position there."""
        self._beginnings: dict[tuple[int, int], int] = {}
        """Numbers every beginning of a list: a beginning and one more value give the next."""
        self._owners: list[int] = []
        """For each beginning, the list that first had it."""

    def take_lists(self, step: Step) -> Any:
        """Returns the step's record, with pieces in place of its lists."""
        sides = {"input": step.input, "output": step.output, "sent": step.sent}
        pooled = []
        for side, holder in sides.items():
            if not isinstance(holder, dict):
                continue
            for key in _POOLED.get(side, holder):
                items = holder.get(key)
                if isinstance(items, list) and items:
                    sides[side] = sides[side] | {key: self._add(items)}
                    pooled.append([side, key])
        record = _step_record(replace(step, **sides))
        if pooled:
            record["pooled"] = pooled
        return record

    def _add(self, items: list[Any]) -> list[Piece]:
        indices = [self._index(item) for item in items]
        at, owner = self._known_beginning(indices)
        pieces: list[Piece] = [[owner, 0, at]] if at else []
        while at < len(indices):
            # A changing system prompt or a sliding window moves the history away from the beginning.
            number, start, length = self._known_slice(indices, at)
            pieces.append([number, start, start + length] if length > 1 else indices[at])
            at += max(length, 1)
        for position in reversed(range(len(indices))):
            self._seen[indices[position]] = len(self._lists), position
        self._lists.append(indices)
        return pieces

    def _index(self, item: Any) -> int:
        # Unlike equality, JSON tells 1 from 1.0 and true.
        index = self._indices.setdefault(dump(item), len(self.values))
        if index == len(self.values):
            self.values.append(item)
        return index

    def _known_beginning(self, indices: list[int]) -> tuple[int, int]:
        """The length of the longest beginning that an earlier list shares, and that list. Notes the longer ones."""
        beginning, length, owner = -1, 0, 0
        for index in indices:
            beginning = self._beginnings.setdefault((beginning, index), len(self._owners))
            if beginning == len(self._owners):
                self._owners.append(len(self._lists))
            else:
                length, owner = length + 1, self._owners[beginning]
        return length, owner

    def _known_slice(self, indices: list[int], at: int) -> tuple[int, int, int]:
        if indices[at] not in self._seen:
            return 0, 0, 0
        number, start = self._seen[indices[at]]
        earlier = self._lists[number]
        length, most = 1, min(len(earlier) - start, len(indices) - at)
        while length < most and earlier[start + length] == indices[at + length]:
            length += 1
        return number, start, length
