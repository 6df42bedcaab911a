"""Observes what each side did with a request, and counts it in memory that does not grow with the traffic."""

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from towtank.analysis.calls import recovery_of
from towtank.analysis.two_samples import LatencySides, Sides
from towtank.commands.logs.redaction import is_personal
from towtank.core.result import TrialResult
from towtank.core.sentences import msg
from towtank.core.trace import Trace
from towtank.core.values import as_text, clip, parse_json
from towtank.importers.columns import columns_for, normalized_cell
from towtank.importers.entry import LogEntry, satisfied
from towtank.redaction.names import REDACTED
from towtank.redaction.traces import digest

TOOL = "tool"
"""The segment field under which requests are grouped by the tools that they used."""
_LONGEST_NAME = 120
_DEEPEST = 3
_SUCCESS = ("success", "ok", "成功")
_FALLBACK = ("fallback", "is_fallback", "fell_back", "兜底", "降级")
_NO_SEGMENTS = (
    # Splitting by an outcome would find a change every time: what failed on one side can only do better on the other.
    *("error", "status", "status_code", "rating", "feedback", "comment", "complaint", "praise", *_SUCCESS, *_FALLBACK),
    *("latency", "latency_ms", "usage", "input", "reply", "tool_calls", "history"),
    *("id", "user", "session", "time", "arm"),
)
_FLAGS = {
    **dict.fromkeys(("true", "1", "yes", "y", "ok", "success", "succeeded", "是", "成功"), True),
    **dict.fromkeys(("false", "0", "no", "n", "error", "failed", "failure", "timeout", "否", "失败"), False),
}
MOST_FIELDS = 30
MOST_VALUES = 500
"""For each field. A found field with more is taken for an identifier; of a given one, later values are left out."""
_SHORTEST = 0.001
"""Seconds. Latency is averaged as a logarithm, which 0 does not have."""

Scores = dict[str, tuple[float, float]]
Group = defaultdict[str, Sides]


@dataclass(frozen=True, slots=True)
class Observation:
    """What one side did with one request. None means not seen, and is never counted as zero."""

    success: bool | None = None
    latency: float | None = None
    """Seconds."""
    tools: tuple[tuple[str, bool], ...] = ()
    """Each call's tool, and whether it worked."""
    fallback: bool | None = None
    """The request was answered although a failed call was given up."""
    feedback: bool | None = None
    """Whether the user was content."""
    segments: Mapping[str, str] = field(default_factory=dict)

    @property
    def is_blank(self) -> bool:
        return not self.tools and all(x is None for x in (self.success, self.latency, self.fallback, self.feedback))


def observe_trial(trial: TrialResult) -> Observation:
    """Call it while the trial still has its trace. Only a pass is a success."""
    return replace(_observe_trace(trial.trace), success=trial.status == "pass", latency=trial.duration)


def observe_entry(entry: LogEntry, by: Sequence[str] = ()) -> Observation:
    """`by` is the tally's. Without it, the segments are the fields that are no outcome, text, time or identifier."""
    seen = _observe_trace(entry.trace)
    if _only_names(entry.get("tool_calls")):
        seen = replace(seen, tools=(), fallback=None)
    fallback = _flag(entry, _FALLBACK)
    fields = {name: entry.label(name) for name in by if name != TOOL} if by else _descriptive(entry.fields)
    return replace(
        seen,
        success=_success(entry, seen.success),
        latency=entry.latency,
        fallback=seen.fallback if fallback is None else fallback,
        feedback=satisfied(entry),
        segments=dict(_segments(fields)),
    )


def _observe_trace(trace: Trace | None) -> Observation:
    """Success here is that every turn was answered without an error."""
    if trace is None:
        return Observation()
    replies, recovery = trace.of_kind("reply"), recovery_of(trace)
    return Observation(
        success=not any(step.error for step in replies) if replies else None,
        tools=tuple((clip(step.name, _LONGEST_NAME), not step.error) for step in trace.tool_calls),
        fallback=None if recovery is None else recovery.fallbacks > 0,
    )


def _segments(fields: Mapping[str, Any], prefix: str = "", depth: int = _DEEPEST) -> Iterator[tuple[str, str]]:
    """Texts, whole numbers and booleans, with nested names joined by dots."""
    for name, value in fields.items():
        if isinstance(value, Mapping) and depth > 1:
            yield from _segments(value, f"{prefix}{name}.", depth - 1)
        elif isinstance(value, str | int) and value != "":
            yield clip(f"{prefix}{name}", _LONGEST_NAME), clip(as_text(value), _LONGEST_NAME)


def _success(entry: LogEntry, answered: bool | None) -> bool | None:
    stated, error = _flag(entry, _SUCCESS), entry.get("error")
    if stated is not None:
        return stated
    if error and _word(error) not in ("false", "0", "none", "null"):
        return False
    status = _word(entry.get("status") or entry.get("status_code"))
    if len(status) == 3 and status.isdecimal():
        return int(status) < 400
    if status in _FLAGS and not status.isdecimal():
        return _FLAGS[status]
    entry.note_unread("status", status, msg("example_status", "ok, error or an HTTP status"))
    # An error column that is empty says that nothing went wrong, also in a log that keeps no replies.
    if entry.get("reply") is None and columns_for("error", tuple(entry.fields)):
        return True
    return answered


def _flag(entry: LogEntry, names: tuple[str, ...]) -> bool | None:
    for name in names:
        value = entry.get(name)
        if value is None:
            continue
        if _word(value) in _FLAGS:
            return _FLAGS[_word(value)]
        entry.note_unread(name, value, msg("example_flag", "true or false"))
    return None


def _word(value: Any) -> str:
    """A data frame writes the whole numbers of a column with gaps as 0.0 or 500.0."""
    return normalized_cell(value).removesuffix(".0").removesuffix(",0")


def _only_names(written: Any) -> bool:
    """A bare list of tools does not say whether they worked."""
    calls = parse_json(written)
    return isinstance(calls, str) or (isinstance(calls, list) and bool(calls) and isinstance(calls[0], str))


def _descriptive(fields: dict[str, Any]) -> dict[str, Any]:
    kept = {name: fields[name] for name in _descriptive_names(tuple(fields))}
    if isinstance(kept.get("metadata"), dict):
        kept["metadata"] = _descriptive(kept["metadata"])
    return kept


@functools.lru_cache(maxsize=256)
def _descriptive_names(names: tuple[str, ...]) -> list[str]:
    others = {name for fact in _NO_SEGMENTS for name in columns_for(fact, names)}
    return [name for name in names if name not in others]


class ArmsTally:
    """The counts of two sides. In a `paired` tally both serve each request, and in any other they are two arms.

    `by` names the fields to look for segments in. Without it, every field with few enough values is searched.
    `patterns` match what is private, besides personal data and keys.
    """

    def __init__(self, *, paired: bool, by: Sequence[str] = (), patterns: Sequence[str] = ()) -> None:
        self.paired, self.by, self.names = paired, tuple(by), ("baseline", "candidate")
        self._patterns = tuple(patterns)
        self.requests = [0, 0]
        self.whole: Group = defaultdict(Sides)
        self.timings = LatencySides()
        self.unmatched: Group = defaultdict(Sides)
        """What only one side of a pair showed. It is reported where no pair has the measure, and never compared."""
        self.unmatched_timings = LatencySides()
        self.segments: dict[str, dict[str, Group]] = {}
        self.crowded_fields: set[str] = set()
        self.personal_fields: set[str] = set()
        """Found ones that are not searched, since a named segment would show their value."""
        self.has_more_fields = False
        self._calls_beside: defaultdict[str, Group] = defaultdict(lambda: defaultdict(Sides))
        """For each tool, the calls of the requests that used it: `all` of them, and those of `others`."""

    def add(self, baseline: Observation | None, candidate: Observation | None) -> None:
        """One request, with None for a side that did not get it. Its segments may be on either observation."""
        for side, seen in enumerate((baseline, candidate)):
            self.requests[side] += seen is not None and not (self.paired and seen.is_blank)
        baseline, candidate = baseline or Observation(), candidate or Observation()
        a, b = _scores(baseline), _scores(candidate)
        # Each side makes its own tool calls, so those have no partner and all of them count.
        alone = (a.keys() ^ b.keys()) - {"tool_success"} if self.paired else set()
        _count(self.unmatched, *({name: side.pop(name) for name in alone & side.keys()} for side in (a, b)))
        (self.unmatched_timings if "latency" in alone else self.timings).add(baseline.latency, candidate.latency)
        _count(self.whole, a, b)
        for column, value in {**candidate.segments, **baseline.segments}.items():
            is_wanted = column != TOOL and (not self.by or column in self.by)
            group = self._group(column, self.label(column, value)) if is_wanted else None
            if group is not None:
                _count(group, a, b)
        for tool in dict.fromkeys(name for name, _ in (*baseline.tools, *candidate.tools)):
            if (group := self._group(TOOL, tool)) is not None:
                _count(group, _of_tool(a, baseline, tool), _of_tool(b, candidate, tool))
                _count(self._calls_beside[tool], _beside(baseline, tool), {})
                _count(self._calls_beside[tool], {}, _beside(candidate, tool))

    def label(self, field: str, value: str) -> str:
        """What a segment is called. A private value of a given field gets a name that tells it from the others."""
        if field in self.by and _is_private(field, value, self._patterns):
            return f"{REDACTED}-{digest(value)[:8]}"
        return value

    def swap_sides(self) -> None:
        """For arms that are told apart only once the whole log has been read."""
        assert not self.paired
        self.names = self.names[1], self.names[0]
        self.requests.reverse()
        self.timings.baseline, self.timings.candidate = self.timings.candidate, self.timings.baseline
        segments = (group for groups in self.segments.values() for group in groups.values())
        for group in (self.whole, *self._calls_beside.values(), *segments):
            for sides in group.values():
                sides.baseline, sides.candidate = sides.candidate, sides.baseline

    def elsewhere(self, field: str, value: str, measure: str) -> Sides:
        """The measure over all that is not in the segment."""
        if (field, measure) == (TOOL, "tool_success"):
            # A request may have called other tools as well, and then it stays, with those calls.
            return self.whole[measure] - self._calls_beside[value]["all"] + self._calls_beside[value]["others"]
        return self.whole[measure] - self.segments[field][value][measure]

    def _group(self, field: str, value: str) -> Group | None:
        is_given = field == TOOL or field in self.by
        if field not in self.segments:
            if not is_given and len(self.segments) >= MOST_FIELDS:
                self.has_more_fields = True
                return None
            self.segments[field] = {}
        groups = self.segments[field]
        if value not in groups:
            if field in self.crowded_fields or field in self.personal_fields:
                return None
            if not is_given and _is_private(field, value, self._patterns):
                self.personal_fields.add(field)
                groups.clear()
                return None
            if len(groups) >= MOST_VALUES:
                self.crowded_fields.add(field)
                if not is_given:
                    groups.clear()
                return None
            groups[value] = defaultdict(Sides)
        return groups[value]


@functools.lru_cache(maxsize=4096)
def _is_private(field: str, value: str, patterns: tuple[str, ...]) -> bool:
    return is_personal(value, field.rpartition(".")[2], patterns)


def _count(group: Group, a: Scores, b: Scores) -> None:
    for name, score in a.items():
        group[name].baseline.add(*score)
    for name, score in b.items():
        group[name].candidate.add(*score)
        if name in a and name != "tool_success":
            group[name].differences.add(score[0] - a[name][0])


def _scores(seen: Observation) -> Scores:
    shares = {"success": seen.success, "fallback_rate": seen.fallback, "feedback": seen.feedback}
    scores: Scores = {name: (int(value), 1) for name, value in shares.items() if value is not None}
    if seen.latency is not None:
        scores["latency"] = math.log(max(seen.latency, _SHORTEST)), 1
    if seen.tools:
        scores["tool_success"] = sum(worked for _, worked in seen.tools), len(seen.tools)
    return scores


def _of_tool(scores: Scores, seen: Observation, tool: str) -> Scores:
    """A tool answers for the requests that used it, but only for its own calls."""
    calls = Counter(worked for name, worked in seen.tools if name == tool)
    others = {name: score for name, score in scores.items() if name != "tool_success"}
    return {**others, "tool_success": (calls[True], calls.total())} if calls else others


def _beside(seen: Observation, tool: str) -> Scores:
    calls = {"all": [worked for _, worked in seen.tools], "others": [ok for name, ok in seen.tools if name != tool]}
    return {name: (sum(worked), len(worked)) for name, worked in calls.items() if worked}
