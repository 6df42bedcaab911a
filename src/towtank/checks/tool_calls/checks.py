"""The checks of tool calls: `called`, `not_called` and `calls`.

Taking the first call that fits is wrong: a loose entry would use up the only call that a strict one accepts.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import KW_ONLY
from typing import Any, ClassVar, NamedTuple

from towtank.checks.base import read_as_written
from towtank.checks.layout import explain, found_at, nearest_label, point_at_call
from towtank.checks.tool_calls.patterns import (
    MIN_ZERO,
    CallPattern,
    CountedCall,
    why_mistyped,
    why_undecided,
    why_unseen,
)
from towtank.checks.unread import Evidence
from towtank.core.sentences import Sentence, Text, joined, lines, msg, width
from towtank.core.shape import BadKey
from towtank.core.suite import Check, CheckContext
from towtank.core.trace import Step, Trace
from towtank.core.values import clip, data_class
from towtank.core.verdict import Verdict
from towtank.core.words import OR, connected

_MOST_LISTED = 5
_THE_CALLS = Evidence([], scope="steps", asks_for_tools=True)
_MOST_LINES = 40
_LABELS = {
    "missing": msg("call_missing", "- missing  "),
    "differs": msg("call_differs", "+ differs  "),
    "order": msg("call_out_of_order", "+ order    "),
    "extra": msg("call_extra", "+ extra    "),
    "allowed": msg("call_allowed", "  allowed  "),
    "ok": msg("call_as_expected", "  ok       "),
}
_MOST_REPEATS = 1000


class Slot(NamedTuple):
    """Room for one call."""

    fits: frozenset[int]
    required: bool = True


class _Best(NamedTuple):
    """The best pairing so far, as a chain of one link for each batch."""

    score: tuple[int, int]
    """Required slots filled, then all slots filled."""
    pairs: dict[int, int]
    earlier: "_Best | None"


def pair_off(slots: Sequence[Slot], batches: Sequence[Sequence[int]]) -> dict[int, int]:
    """The call for each slot that gets one, filling as many required slots as can be, and then as many others.

    Slots take calls in the order of the batches; within a batch there is no order. So each batch serves one run of
    neighbouring slots, and `best[n]` is the best that the batches so far can do for the first n slots.
    """
    best = [_Best((0, 0), {}, None)] * (len(slots) + 1)
    for number, batch in enumerate(batches, 1):
        best = _add_batch(slots, frozenset(batch), best, is_last=number == len(batches))
    pairs: dict[int, int] = {}
    link: _Best | None = best[-1]
    while link:
        pairs |= link.pairs
        link = link.earlier
    return pairs


def _add_batch(slots: Sequence[Slot], batch: frozenset[int], before: list[_Best], is_last: bool) -> list[_Best]:
    options = {index: sorted(fits) for index, slot in enumerate(slots) if (fits := slot.fits & batch)}
    usable = list(options)
    after = list(before)
    for first, start in enumerate(usable):
        base = before[start]
        if first and base.score == before[usable[first - 1]].score:
            continue  # The run that starts one slot earlier costs nothing more.
        for last in range(len(usable) - 1 if is_last else first, len(usable)):
            run = sorted(usable[first : last + 1], key=lambda index: not slots[index].required)
            pairs = _maximum_matching(run, options)
            required = sum(slots[index].required for index in pairs)
            score = base.score[0] + required, base.score[1] + len(pairs)
            if score > after[usable[last] + 1].score:
                after[usable[last] + 1] = _Best(score, pairs, base)
            if required == len(batch):
                break
    for end in range(1, len(after)):
        if after[end - 1].score >= after[end].score:
            after[end] = after[end - 1]
    return after


def _maximum_matching(slots: list[int], options: dict[int, list[int]]) -> dict[int, int]:
    """By augmenting paths. A slot never loses its place once it has one, so earlier slots have priority."""
    call_of: dict[int, int] = {}
    slot_of: dict[int, int] = {}
    for slot in slots:
        reached_from: dict[int, int] = {}
        waiting = deque([slot])
        free: int | None = None
        while waiting and free is None:
            current = waiting.popleft()
            for call in options[current]:
                if call not in reached_from:
                    reached_from[call] = current
                    if call not in slot_of:
                        free = call
                        break
                    waiting.append(slot_of[call])
        while free is not None:
            taker = reached_from[free]
            given_up = call_of.get(taker)
            call_of[taker], slot_of[free] = free, taker
            free = given_up
    return call_of


@data_class()
class Called(Check, CountedCall):
    """A tool call matches, as many times as asked."""

    key: ClassVar[str] = "called"
    failure_kind = "missing_call"
    instant: ClassVar[bool] = True
    rests_on = _THE_CALLS

    def __post_init__(self) -> None:
        read_as_written(self)
        super().__post_init__()
        if self.min == 0 and self.max is None:
            raise BadKey("min", MIN_ZERO)

    def tool_names(self) -> Iterable[str]:
        return self.names

    async def evaluate(self, trace: Trace, context: CheckContext) -> Verdict:
        wanted = msg("wants_call", "called {call}", call=self.describe())
        hits = self.matching(trace)
        if hits and self.times is self.min is self.max is context.turn is None and not context.is_inner:
            # The commonest verdict of all is stored without a list of the calls.
            return Verdict("pass", wanted, hits[0].id)
        verdict = _count(self, hits, *self.bounds, wanted + self.describe_count(), trace, context)
        if verdict.status != "fail":
            return verdict
        if context.is_negated and (typo := why_mistyped([self], trace, context.suite.tools)):
            return Verdict("unknown", explain(wanted, typo))
        return verdict.replace(data=self._miss_at(verdict.step, hits, trace))

    def _miss_at(self, step_id: int | None, hits: list[Step], trace: Trace) -> dict[str, Any]:
        """The data of a failure that points at this step."""
        step = next((step for step in trace.tool_calls if step.id == step_id and step.name == self.tool), None)
        if step is None:
            return _miss("missing", self.tool)
        return _miss("extra" if step in hits else "differs", step.name, step.id)


@data_class()
class NotCalled(Check, CallPattern):
    """No tool call matches."""

    key: ClassVar[str] = "not_called"
    failure_kind = "unwanted_call"
    instant: ClassVar[bool] = True
    rests_on = _THE_CALLS

    def __post_init__(self) -> None:
        read_as_written(self)
        if isinstance(self.tool, list) and self.tool:
            self.tool = {"$any_of": self.tool}
        super().__post_init__()

    def tool_names(self) -> Iterable[str]:
        return self.names

    async def evaluate(self, trace: Trace, context: CheckContext) -> Verdict:
        hits = self.matching(trace)
        return _count(self, hits, 0, 0, msg("wants_no_call", "not_called {call}", call=self.describe()), trace, context)


@data_class()
class Calls(Check):
    """The calls pair off one to one with the list."""

    key: ClassVar[str] = "calls"
    failure_kind = "missing_call"
    shorthand: ClassVar[str] = "tools"
    rests_on = _THE_CALLS

    tools: tuple[CountedCall, ...]
    """Entries as for `called`. Each is one call, unless it has a count. `[]` means no call."""
    _: KW_ONLY
    ordered: bool = True
    """The calls come in the list's order. Those of one model reply have none."""
    allow_extra: bool = False
    """Other calls may occur."""
    allow_missing: bool = False
    """Entries may go unmatched."""
    among: tuple[CallPattern, ...] | None = None
    """Only the calls that match one of these are considered."""

    def __post_init__(self) -> None:
        read_as_written(self)
        if self.allow_extra and (self.allow_missing or not any(entry.bounds[0] for entry in self.tools)):
            said = msg("allow_extra_idle", '"allow_extra" with no call required passes whatever is called. Remove it.')
            raise BadKey("allow_extra", said)
        if self.among == ():
            said = msg("among_empty", '"among" is empty, so no call would be considered. Name a tool, or remove it.')
            raise BadKey("among", said)
        for entry in self.tools:
            if entry.bounds[1] == 0:
                said = msg("entry_allows_no_call", "the entry {call} allows no call.", call=entry.describe())
                raise BadKey("tools", said + msg("use_not_called", ' Use "not_called" for that.'))
            if entry.bounds[0] > _MOST_REPEATS:
                said = msg("entry_too_many_calls", "an entry can ask for {most} calls at most.", most=_MOST_REPEATS)
                raise BadKey("tools", said + msg("use_called", ' Use "called" for more.'))

    def tool_names(self) -> Iterable[str]:
        return [name for pattern in (*self.tools, *(self.among or ())) for name in pattern.names]

    async def evaluate(self, trace: Trace, context: CheckContext) -> Verdict:
        wanted = self._describe()
        steps = [s for s in trace.tool_calls if self.among is None or any(p.accepts(s) for p in self.among)]
        if doubt := why_undecided(self.among or (), trace.tool_calls) or why_undecided(self.tools, steps):
            return Verdict("unknown", explain(wanted, doubt))
        entries, slots = self._slots(steps)
        batches = _batches(steps, trace) if self.ordered else [list(range(len(steps)))]
        pairs = pair_off(slots, batches)
        missing = [index for index, slot in enumerate(slots) if slot.required and index not in pairs]
        extra = [] if self.allow_extra else sorted(set(range(len(steps))) - set(pairs.values()))

        in_scope = self.tools if self.allow_extra else self.among or (CallPattern(),)
        if (missing or not self.allow_extra) and (doubt := why_unseen(in_scope, trace)):
            # Unseen calls could fill a gap, but could not take away a call or add one of a tool that is in view.
            surely_missing = any(not slots[i].fits and entries[i].is_visible_in(trace) for i in missing)
            most_placed = len(pair_off([slot._replace(required=False) for slot in slots], batches))
            if not surely_missing and not (extra and most_placed < len(steps)):
                return Verdict("unknown", explain(wanted, doubt))
        if not missing and not extra:
            if self.among and (typo := why_mistyped(self.among, trace, context.suite.tools)):
                return Verdict("unknown", explain(wanted, typo))
            return Verdict("pass", wanted)
        rows = list(_diff(entries, steps, pairs, missing, extra))
        first, *others = (row for row in rows if row.kind not in ("ok", "allowed"))
        # A missing call stands right above its near miss, which says more.
        if first.kind == "missing" and others and others[0].kind in ("differs", "order"):
            first = others[0]
        diff = lines(wanted, *_shortened(rows), "" if steps else msg("no_call_made", "no call was made"))
        reason = Sentence(_LABELS[first.kind].code, rest=(diff,))
        return Verdict("fail", reason, steps[extra[0]].id if extra else None, _miss(first.kind, first.tool, first.step))

    def _slots(self, steps: list[Step]) -> tuple[list[CountedCall], list[Slot]]:
        """An entry gets one slot for each call that it may take."""
        entries, slots = [], []
        for entry in self.tools:
            fits = frozenset(index for index, step in enumerate(steps) if entry.accepts(step))
            least, most = entry.bounds
            if most is None:
                most = 1 if entry.min is None else len(fits)
            for copy in range(max(least, min(most, len(fits)))):
                entries.append(entry)
                slots.append(Slot(fits, required=copy < least and not self.allow_missing))
        return entries, slots

    def _describe(self) -> Sentence:
        listed = joined(", ", [entry.describe() + entry.describe_count() for entry in self.tools])
        text = msg("wants_calls", "calls [{calls}]", calls=clip(str(listed), 100) if len(str(listed)) > 100 else listed)
        if not self.ordered:
            text += msg("calls_any_order", " in any order")
        if self.allow_extra:
            text += msg("calls_others_allowed", ", others allowed")
        if self.allow_missing:
            text += msg("calls_each_optional", ", each optional")
        if self.among:
            text += msg("calls_among", ", among {calls}", calls=connected(OR, [each.describe() for each in self.among]))
        return text


def _count(
    pattern: CallPattern,
    hits: list[Step],
    least: int,
    most: int | None,
    wanted: Sentence,
    trace: Trace,
    context: CheckContext,
) -> Verdict:
    found = [found_at(step, step.describe()) for step in hits[:_MOST_LISTED]]
    if len(hits) > 1:
        found.append(msg("calls_in_all", "that is {count} calls in all", count=len(hits)))
    if most is not None and len(hits) > most:
        return Verdict("fail", explain(wanted, *found), hits[most].id)
    is_settled = most is None and len(hits) >= least
    doubt = "" if is_settled else why_unseen([pattern], trace) or why_undecided([pattern], trace.tool_calls)
    if not (doubt or least or hits):
        doubt = why_mistyped([pattern], trace, context.suite.tools)
    if doubt:
        return Verdict("unknown", explain(wanted, doubt))
    if len(hits) >= least:
        return Verdict("pass", lines(wanted, *found), hits[0].id if hits else None)
    others = [s for s in trace.tool_calls if not pattern.accepts(s) and (not hits or pattern.match.is_about(s))]
    if not others:
        return Verdict("fail", explain(wanted, *(found or [msg("no_tool_called", "no tool was called")])))
    step = min(others, key=lambda step: _distance(pattern, step))
    differences = pattern.differences(step)
    shown = differences if pattern.match.is_about(step) else differences[:1]
    return Verdict("fail", explain(wanted, *found, point_at_call(nearest_label(step), step, shown)), step.id)


def _miss(kind: str, tool: object, step: int | None = None) -> dict[str, Any]:
    """The `data` by which a run's failures are sorted. `kind` is "missing", "differs", "order" or "extra"."""
    return {"miss": {"kind": kind, "tool": tool if isinstance(tool, str) else "", "step": step}}


def _distance(pattern: CallPattern, step: Step) -> tuple[bool, float, int, float]:
    """Orders near misses: the right tool first, then the fewest differing fields, then the likeliest typo."""
    from difflib import SequenceMatcher

    about = pattern.match.is_about(step)
    by_name = 0.0 if about else -SequenceMatcher(None, str(pattern.tool), step.name).ratio()
    by_text = -SequenceMatcher(None, str(pattern.describe())[:200], step.describe()[:200]).quick_ratio()
    return not about, by_name, len(pattern.differences(step)), by_text


def _batches(steps: list[Step], trace: Trace) -> list[list[int]]:
    """The calls of one model reply form a batch. Any other call is a batch alone."""
    models = {step.id for step in trace.of_kind("model")}
    batches: dict[int | None, list[int]] = {}
    for index, step in enumerate(steps):
        batches.setdefault(step.parent if step.parent in models else step.id, []).append(index)
    return list(batches.values())


class _Row(NamedTuple):
    """A row of the diff of expected and actual calls."""

    kind: str
    tool: object
    step: int | None
    text: Sentence


def _diff(
    entries: Sequence[CallPattern], steps: list[Step], pairs: dict[int, int], missing: list[int], extra: list[int]
) -> Iterator[_Row]:
    """One row for each actual call, in order. A missing entry goes above its nearest miss, or where it was due."""
    unpaired = sorted(set(range(len(steps))) - set(pairs.values()))
    nearest_of: dict[int, int] = {}
    due_before: dict[int, list[int]] = {}
    for slot in missing:
        entry = entries[slot]
        if near := [call for call in unpaired if call not in nearest_of and entry.match.is_about(steps[call])]:
            position = min(near, key=lambda call: _distance(entry, steps[call]))
            nearest_of[position] = slot
        else:
            position = max((call + 1 for earlier, call in pairs.items() if earlier < slot), default=0)
        due_before.setdefault(position, []).append(slot)

    column = max((width(step.place) + 2 for step in steps), default=0)
    for call, step in enumerate([*steps, None]):
        for slot in sorted(due_before.get(call, []), key=lambda slot: slot == nearest_of.get(call)):
            entry = entries[slot]
            yield _Row("missing", entry.tool, None, _LABELS["missing"] + " " * column + entry.describe())
        if step is None:
            break
        found = entries[nearest_of[call]].differences(step) if call in nearest_of else []
        if call in nearest_of:
            kind = "differs" if found else "order"
        elif call in extra:
            kind = "extra"
        else:
            kind = "allowed" if call in unpaired else "ok"
        label = _LABELS[kind] + step.place + " " * (column - width(step.place))
        yield _Row(kind, step.name, step.id, point_at_call(label, step, found))


def _shortened(rows: list[_Row]) -> list[Text]:
    """Keeps the rows that are wrong and two on each side."""
    kept: list[Text] = []
    for index, row in enumerate(rows):
        if any(near.kind not in ("ok", "allowed") for near in rows[max(index - 2, 0) : index + 3]):
            kept.append(row.text)
        elif kept[-1:] != ["  …"]:
            kept.append("  …")
    shown = str(lines(*kept)).split("\n")
    hidden = len(shown) - _MOST_LINES
    if hidden <= 1:
        return kept
    return [*shown[:_MOST_LINES], msg("diff_cut", "  … and {count} more lines", count=hidden)]
