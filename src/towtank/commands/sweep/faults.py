"""What a sweep tries: which faults fit a step, and each as a stub."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any, Literal

from towtank.analysis.calls import attempt_key
from towtank.checks.base import was_stopped
from towtank.checks.invariants import KINDS, Invariants
from towtank.checks.side_effects import is_unmarked_write
from towtank.commands.calls import calls_of, can_stub, is_known_write, stub_for, target_of
from towtank.core.errors import InputError, unknown_name
from towtank.core.fault import Fault, all_faults, faults_for
from towtank.core.sentences import Sentence, msg
from towtank.core.stub import DeclaredTools, Stub
from towtank.core.trace import Step, Trace

DEFAULT_MAX_PAIRS = 200
_ALL = "all"
_MOST_OUTAGES = 3
_TWO_LAYERS = 4
"""The fewest attempts that retries around an SDK's own retries make."""


@dataclass(frozen=True)
class SweepSettings:
    """What a sweep tries, and what it looks for. An empty choice means the usual faults, or else all."""

    faults: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()
    """Each is "tool", "model", "http", or a pattern over a tool's name or a request's method and URL."""
    invariants: tuple[str, ...] = ()
    max_pairs: int = 0
    seed: int = 0
    answer_within: float | None = None
    """Seconds, on the trial's clock."""
    full: bool = False
    """A large sweep is not thinned."""

    def __post_init__(self) -> None:
        known = {_ALL, *(fault.name for fault in all_faults())}
        for name in self.faults:
            if name not in known:
                raise InputError("--fault: " + unknown_name(msg("noun_fault", "fault"), name, known))
        for kind in self.invariants:
            if kind not in KINDS:
                raise InputError("--invariant: " + unknown_name(msg("noun_invariant", "invariant"), kind, KINDS))

    def faults_for(self, kind: str) -> list[Fault]:
        """The usual ones are what happens in production to code that is set up rightly.

        `unauthorized` is not among them, since stopping loudly is a fair answer to it.
        """
        if not self.faults:
            return [fault for fault in faults_for(kind) if kind in fault.usual]
        return [fault for fault in faults_for(kind) if fault.name in self.faults or _ALL in self.faults]

    def covers(self, kind: str, target: str) -> bool:
        return not self.targets or any(each in (kind, target) or fnmatchcase(target, each) for each in self.targets)


def check_of(kinds: Sequence[str], seconds: float | None) -> Invariants:
    """No kinds means all."""
    return Invariants(only=tuple(kind for kind in KINDS if kind in kinds or not kinds), seconds=seconds)


@dataclass(frozen=True)
class FaultContext:
    """What decides how a fault is written for one case."""

    tools: DeclaredTools
    is_remote: bool
    is_live: bool


@dataclass(frozen=True)
class PlannedFault:
    """One fault at one call, with the stub that injects it."""

    name: str
    target: str
    call: int
    """Among the calls of its target, from 1."""
    lasting: bool
    stub: Stub = field(compare=False)
    fallbacks: tuple[Stub, ...] = field(compare=False, default=())
    """They go after all other stubs."""
    ends_after: int | None = None
    """The number of calls that a lasting fault strikes, if it is an outage that ends."""
    follows: Literal["read", "write", ""] = field(compare=False, default="")
    """What the agent has done by then, apart from asking its model."""

    def describe(self) -> Sentence:
        # Chinese sets a name off with spaces, but not a word of its own.
        named = msg("named_target", "{name}", name=self.target)
        target = msg("the_model", "the model") if self.target == "model" else named
        values = {"fault": self.name, "target": target, "call": self.call}
        if self.ends_after:
            return msg(
                "fault_for_calls",
                "{fault} on {target}, {count} times from call {call}",
                count=self.ends_after,
                **values,
            )
        if self.lasting:
            return msg("fault_from_call", "{fault} on {target}, from call {call} on", **values)
        return msg("fault_at_call", "{fault} on {target}, once, at call {call}", **values)

    def struck(self, trace: Trace) -> list[Step]:
        return [s for s in calls_of(trace) if target_of(s) == self.target and s.fact("fault") == self.name]


def faults_in(trace: Trace, context: FaultContext, settings: SweepSettings, after: int = 0) -> Iterator[PlannedFault]:
    """Each fitting fault at each call after the step `after`, once and lasting."""
    calls, numbers = calls_of(trace), Counter[str]()
    for step in calls:
        target = target_of(step)
        numbers[target] += 1
        if step.id <= after or step.fact("fault") or not (can_stub(step, trace) and settings.covers(step.kind, target)):
            continue
        follows = _done_before(step, trace, context.tools)
        writes = is_known_write(step, trace, context.tools) or is_unmarked_write(step, context.tools)
        for fault in settings.faults_for(step.kind):
            if fault.fits(step) and (writes or not fault.needs_write):
                keys, number = fault.sweep_keys(step, is_remote=context.is_remote), numbers[target]
                # "returns" makes it a stubbed tool, whose other calls must be let through.
                fallbacks = (stub_for(step, forward=True, gives_consent=False),) if "returns" in keys else ()
                for lasting in (False, True):
                    stub = stub_for(step, fault=fault.name, **_when(step, number, lasting, calls, context), **keys)
                    yield PlannedFault(fault.name, target, number, lasting, stub, fallbacks, follows=follows)


def _done_before(step: Step, trace: Trace, tools: DeclaredTools) -> Literal["read", "write", ""]:
    earlier = [call for call in calls_of(trace) if call.id < step.id and call.kind != "model"]
    if any(is_known_write(call, trace, tools) for call in earlier):
        return "write"
    return "read" if earlier else ""


def outages_from(lasting: PlannedFault, trace: Trace) -> list[PlannedFault]:
    """The same fault, ending once the SDK has given up. `trace` is of a trial in which it never ended.

    That trial shows how many attempts that takes: the request changes when the harness starts again, falls back or
    goes on. If the harness only repeats the request, its last attempt gets through.
    """
    struck = lasting.struck(trace)
    if not lasting.lasting or not struck:
        return []
    runs = [len(list(run)) for _, run in itertools.groupby(struck, _request)]
    lengths = [length for length in itertools.accumulate(runs[:-1]) if length > 1][:_MOST_OUTAGES]
    if runs[0] >= _TWO_LAYERS and not any(map(was_stopped, trace.of_kind("reply"))):
        lengths.append(runs[0] - 1)
    return [replace(lasting, ends_after=length, stub=replace(lasting.stub, times=length)) for length in sorted(lengths)]


def _request(step: Step) -> tuple[Any, ...]:
    return step.turn, attempt_key(step), step.input if step.kind == "model" else None


def _when(step: Step, number: int, lasting: bool, calls: list[Step], context: FaultContext) -> dict[str, Any]:
    alike = [other for other in calls if target_of(other) == target_of(step)]
    # Parallel calls start in any order, so their numbers do not tell them apart, but the script's arguments do.
    if len(alike) > 1 and not context.is_live and _has_own_arguments(step, alike, calls):
        return {"args": step.input, "times": None if lasting else 1}
    if number == 1:
        return {"times": None if lasting else 1}
    return {"from_call": number} if lasting else {"on_call": (number,)}


def _has_own_arguments(step: Step, alike: list[Step], calls: list[Step]) -> bool:
    asker = next((other for other in calls if other.id == step.parent and other.kind == "model"), None)
    asked = [call["args"] for call in (asker.output or {}).get("tool_calls") or ()] if asker else []
    if step.kind != "tool" or not isinstance(step.input, dict) or step.input not in asked:
        return False
    return sum(map(Stub(step.name, step.input, forward=True).match.matches, alike)) == 1
