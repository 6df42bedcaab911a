"""From the trials of a case under faults to a few findings, each with the smallest case that shows it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple
from urllib.parse import urlsplit

from towtank.analysis.calls import CALL_KINDS
from towtank.commands.calls import calls_of, has_fired, target_of, trace_of, with_model_pinned, with_user_pinned
from towtank.commands.held_writes import HeldWrites
from towtank.commands.sweep.faults import FaultContext, PlannedFault, SweepSettings, check_of
from towtank.core.finding import Finding
from towtank.core.result import TrialResult
from towtank.core.sentences import Sentence, lines, msg, read_sentence
from towtank.core.stub import Stub
from towtank.core.suite import Case, Check
from towtank.core.trace import Step, Trace
from towtank.core.verdict import Status
from towtank.engine.preparation import PreparedCase
from towtank.intercept.tools.source import always_has_text

_MISREADINGS = ("LookupError", "TypeError", "AttributeError", "ValueError")


@dataclass(eq=False)
class SweptCase:
    """A passing case, made ready to be run under faults."""

    id: str
    case: Case
    """Without its checks, which describe a run in which nothing goes wrong."""
    context: FaultContext
    held: HeldWrites

    @classmethod
    def of(cls, prepared: PreparedCase, trace: Trace) -> "SweptCase":
        """`prepared` and `trace` are the baseline's."""
        held, tools = HeldWrites(trace), prepared.suite.tools
        case = held.without_inner_replies(with_user_pinned(prepared.case, trace))
        if prepared.loaded.options.mode == "replay":
            # A recording answers each call once and belongs to one id. As a script and stubs, it can be emitted too.
            case = with_model_pinned(case, held.trace)
        turns = tuple(replace(turn, expect=()) for turn in case.turns)
        case = replace(
            case,
            description="",
            weight=1,
            retries=0 if prepared.suite.retries else None,
            turns=turns,
            as_written=False,
            stubs=(*case.stubs, *held.stubs(case.stubs, with_reads=True)),
            expect=(),
            timeout=prepared.loaded.options.timeout or case.timeout,
            stand_in=case.is_scripted,
            fast_forward=True,
        )
        is_live = not case.is_scripted and bool(trace.of_kind("model"))
        context = FaultContext(tools, not prepared.loaded.driver.in_process, is_live)
        return cls(prepared.case.id, case, context, held)

    def under(self, faults: Sequence[PlannedFault], check: Check) -> Case:
        fallbacks = (stub for fault in faults for stub in fault.fallbacks)
        stubs = (*(fault.stub for fault in faults), *self.case.stubs, *fallbacks)
        return replace(self.case, id=f"{self.id}~sweep", stubs=stubs, expect=(check,))


class Bug(NamedTuple):
    """Violations that agree on both are one finding, whatever fault or case brought them about."""

    kind: str
    target: str

    @property
    def id(self) -> str:
        """A request goes by its method and path, since a local port changes from run to run."""
        method, _, url = self.target.partition(" ")
        name = f"{method}{urlsplit(url).path}" if "://" in url else self.target
        return f"{self.kind}:{name or 'no-fault'}"


class Diagnosis(NamedTuple):
    """What one trial under faults showed."""

    status: Status
    reason: Sentence = Sentence()
    """Why it is `error` or `unknown`."""
    bugs: Mapping[Bug, Sentence] = {}
    """Each with its evidence."""


def diagnose(result: TrialResult, faults: Sequence[PlannedFault], known: set[Bug]) -> Diagnosis:
    """`known` are the bugs that the case has with no fault added, which no fault is blamed for."""
    trace, verdict = trace_of(result), result.checks[0]
    if result.status == "error" or verdict.status == "error":
        return Diagnosis("error", result.sentence or verdict.sentence)
    bugs: dict[Bug, Sentence] = {}
    struck = [step for fault in faults for step in fault.struck(trace)]
    for broken in (verdict.data or {}).get("violations", ()):
        step = trace.steps[broken["step"] - 1] if broken["step"] else None
        if broken["kind"] == "crash" and step and (unusable := _unusable_placeholder(step, trace)):
            return Diagnosis("unknown", unusable)
        if broken["kind"] == "no_answer" and any(map(_cannot_be_empty, struck)):
            continue
        bug = Bug(broken["kind"], _culprit(step, struck))
        if known.isdisjoint({bug, bug._replace(target="")}):
            bugs.setdefault(bug, lines(read_sentence(broken["sentence"]), *_places(bug, step, result)))
    if bugs:
        return Diagnosis("fail", bugs=bugs)
    if idle := next((fault.name for fault in faults if not fault.struck(trace)), None):
        reason = msg("swept_fault_missed", "the {fault} fault never fired, as this run took another path", fault=idle)
        return Diagnosis("unknown", reason)
    return Diagnosis("unknown", verdict.sentence) if verdict.status == "unknown" else Diagnosis("pass")


def _cannot_be_empty(struck: Step) -> bool:
    """An agent may rightly give such a result as its answer, as after a hand-over to a person."""
    return struck.kind == "tool" and struck.fact("fault") == "empty" and always_has_text(struck.name)


def _places(bug: Bug, step: Step | None, result: TrialResult) -> list[Sentence]:
    """Where in the agent's code it happened, if that is known."""
    if bug.kind == "no_end":
        return [problem.sentence for problem in result.problems if problem.sentence.find("agent_blocked_loop")]
    return [msg("at_place", "at {place}", place=step.fact("place"))] if step and step.fact("place") else []


def _unusable_placeholder(crash: Step, trace: Trace) -> Sentence | None:
    """Says so if the last result before the crash was made up, and the exception is one of reading a result."""
    calls = [step for step in calls_of(trace) if step.id < crash.id and step.session == crash.session]
    is_misread = not set(crash.fact("raised", ())).isdisjoint(_MISREADINGS)
    if not (calls and is_misread and calls[-1].fact("placeholder") and not calls[-1].error):
        return None
    return msg(
        "placeholder_unusable",
        "{call} was held back, and the agent could not use the placeholder for its result\n"
        "Give it a stub with a realistic result.",
        call=calls[-1].name,
    )


def _culprit(step: Step | None, struck: list[Step]) -> str:
    """The call that the violation is about, or for a reply the last one that a fault struck."""
    if step and step.kind in CALL_KINDS:
        return target_of(step)
    before = [each for each in struck if step is None or each.id < step.id]
    return target_of(max(before, key=lambda each: each.id)) if before else ""


@dataclass
class Evidence:
    """A trial that showed a bug. Only the smallest of each bug is kept."""

    bug: Bug
    swept: SweptCase
    faults: tuple[PlannedFault, ...]
    order: int
    """In which the trials were planned, so that the same one is shown however they finish."""
    result: TrialResult
    reason: Sentence
    cases: set[str]
    """All in which the bug showed."""
    confirmed: Case | None = None
    """Its reproduction, once that has been seen to fail."""

    @property
    def size(self) -> tuple[int, ...]:
        lasting = sum(fault.lasting for fault in self.faults)
        own_faults = sum(bool(stub.fault) for stub in self.swept.case.stubs)
        return len(self.faults) + own_faults, lasting, len(self.swept.case.turns), self.order

    @property
    def name(self) -> str:
        """A team that accepts a crash in an outage has not accepted one at the first error."""
        if self.bug.kind != "crash" or not any(fault.lasting for fault in self.faults):
            return self.bug.id
        return f"{self.bug.id}:{'recovery' if self.faults[0].ends_after else 'lasting'}"

    def reproduction(self, settings: SweepSettings, *, pinned: bool) -> Case:
        """It checks this kind alone, so that it passes once this bug is mended."""
        check = check_of([self.bug.kind], settings.answer_within if self.bug.kind == "late_answer" else None)
        case, trace = self.swept.under(self.faults, check), trace_of(self.result)
        if pinned and self.swept.context.is_live:
            case = replace(with_model_pinned(case, trace), stand_in=True)
        stubs = tuple(_without_idle_faults(case.stubs, trace))
        how = "; ".join(str(fault.describe()) for fault in self.faults) or msg("word_no_fault", "no fault")
        name = re.sub(r"[^\w.]+", "-", self.name)
        return replace(
            case,
            id=name,
            description=str(msg("case_with_faults", "{case} with {faults}", case=self.swept.id, faults=how)),
            stubs=stubs,
        )

    def finding(self, settings: SweepSettings) -> Finding:
        how = tuple(fault.describe() for fault in self.faults) or (msg("no_fault_added", "no fault is added"),)
        case = self.confirmed or self.reproduction(settings, pinned=True)
        return Finding(self.bug.kind, self.swept.id, self.reason, how, case, self.result, self.name)

    def narrowing_flags(self) -> list[str]:
        """Those that make a sweep try only these faults."""
        faults, flags = self.faults, []
        for name in dict.fromkeys(fault.name for fault in faults):
            flags += ["--fault", name]
        for target in dict.fromkeys(fault.target for fault in faults):
            # A local port changes from run to run.
            flags += ["--at", re.sub(r" \S+://[^/]*", " *", target, count=1)]
        return [*flags, "--pairs"] if len(faults) > 1 else flags


def _without_idle_faults(stubs: Sequence[Stub], trace: Trace) -> Iterator[Stub]:
    """A fault of the case's own that the run no longer reaches plays no part, and would keep it `unknown` for good."""
    for stub in stubs:
        if not stub.fault or has_fired(stub, trace):
            yield stub
        elif stub.answers:
            yield replace(stub, fault=None, message=None, raises=None, seconds=None, field=None, to=None)
