"""What a shadow has seen so far, in memory that does not grow with the traffic."""

import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from msgspec import structs

from towtank.checks.manual import Manual
from towtank.checks.rules.check import Rule
from towtank.commands.arms.comparison import comparison_record
from towtank.commands.arms.metrics import Metrics
from towtank.commands.arms.tally import ArmsTally, Observation, observe_entry, observe_trial
from towtank.commands.emit import emit_suite
from towtank.commands.logs.cases import IS_RIGHT, Exchange, case_from, history_of, revealing, with_whole_characters
from towtank.commands.logs.redaction import without_cut_ends
from towtank.commands.shadow.intake import RequestCounts
from towtank.core.check_lists import walk
from towtank.core.errors import InputError
from towtank.core.result import TrialResult
from towtank.core.sentences import Text, msg
from towtank.core.stub import ANY_TOOL, Stub
from towtank.core.suite import Case, Suite
from towtank.core.trace import Trace
from towtank.core.values import clip
from towtank.core.verdict import STATUSES
from towtank.core.words import count
from towtank.importers.entry import LogEntry
from towtank.intercept.real_calls import PLACEHOLDER
from towtank.intercept.tools.finder import does_work
from towtank.redaction import Redact
from towtank.report.shadow import shadow_word
from towtank.store.formats import SHADOW

MOST_TOOLS = 500
FEWEST_EXPECTED = 5
"""In separate samples, a tool that one side never calls is a change only if it should have come up this often."""
FAILURES_KEPT = 100
PROBLEMS_KEPT = 20
FailedRequest = tuple[dict[str, Any], Case]
"""A request that the candidate failed, without personal data: its record, and a case that shows it again."""


class ShadowTally:
    """The counts, failures and comparison of one shadow."""

    def __init__(self, suite: Suite, redact: Redact, tally: ArmsTally) -> None:
        self.suite, self.redact, self.tally = suite, redact, tally
        self.tool_changes = ToolChanges(suite)
        self.requests = RequestCounts(self._skip)
        self.statuses: Counter[str] = Counter()
        self.failures: dict[tuple[str, ...], FailedRequest] = {}
        self.problems: Counter[str] = Counter()
        """Why requests could not be tested, on either side."""
        self.notes: list[Text] = []
        self.interrupted = False
        self.on_failure: Callable[[dict[str, Any]], None] = lambda _: None
        self.on_problem: Callable[[str], None] = lambda _: None
        self._has_baseline = False
        self._unchecked = 0
        self._failed_alone = 0
        """Requests that the candidate failed, and whose logged answer does not show whether it succeeded."""
        self._metrics: Metrics | None = None
        self._no_metrics = ""
        # A scrape comes on the server's thread.
        self._lock = threading.Lock()

    def keep_metrics(self) -> str:
        """Returns why they cannot be kept, if so."""
        try:
            self._metrics = Metrics(self.tally)
        except InputError as error:
            self._no_metrics = str(error)
        return self._no_metrics

    def exposition(self, accept: str) -> tuple[bytes, str]:
        if self._metrics is None:
            raise InputError(self._no_metrics)
        with self._lock:
            return self._metrics.exposition(accept)

    def logged(self, entry: LogEntry, checked: TrialResult | None) -> Observation:
        """A logged answer succeeds if the log says so and no check fails it."""
        seen = observe_entry(entry, self.tally.by)
        if checked and seen.success and checked.status != "pass":
            self._unchecked += checked.status != "fail"
            return replace(seen, success=checked.status != "fail")
        return seen

    def answered(self, trial: TrialResult) -> Observation:
        """Of a baseline agent."""
        self._note_problem(trial, str(msg("label_the_baseline", "the baseline: ")))
        return observe_trial(trial)

    def add_baseline(self, seen: Observation, trace: Trace) -> None:
        self.tool_changes.add(trace, is_candidate=False)
        self._count(seen, None)

    def add(
        self, place: str, entry: LogEntry, trial: TrialResult, baseline: Observation | None, trace: Trace | None
    ) -> None:
        """`trace` is the baseline's."""
        seen = replace(observe_trial(trial), segments=observe_entry(entry, self.tally.by).segments)
        other = baseline or Observation()
        self._count(baseline, seen)
        # A side that failed is counted for that, and a mended agent may well need other tools.
        if trial.trace and trial.status == "pass":
            if not self.tally.paired:
                self.tool_changes.add(trial.trace, is_candidate=True)
            elif trace and other.success is not False:
                self.tool_changes.add_pair(trace, trial.trace)
        self.requests.count("shadowed")
        self.statuses[trial.status] += 1
        self._failed_alone += trial.status == "fail" and self.tally.paired and other.success is None
        self._note_problem(trial)
        if trial.status == "fail" and len(self.failures) < FAILURES_KEPT and entry.turns not in self.failures:
            record, _ = self.failures[entry.turns] = _failed_request(place, entry, trial, self.suite, self.redact)
            self.on_failure(record)

    def record(self) -> dict[str, Any]:
        comparison = comparison_record(self.tally) if self._has_baseline else None
        changes = self.redact(self.tool_changes.record())
        objections = self._objections(comparison, changes)
        return {
            **SHADOW.header,
            "suite": self.suite.name,
            "passed": not objections,
            "objections": objections,
            "interrupted": self.interrupted,
            "requests": self.requests.counts(),
            "statuses": {status: self.statuses[status] for status in STATUSES},
            "comparison": comparison,
            "tool_changes": changes,
            "failures": [record for record, _ in self.failures.values()],
            "problems": [{"reason": reason, "count": number} for reason, number in self.problems.most_common()],
            "notes": [*map(str, self.notes), *self._remarks()],
        }

    def emit(self, path: Path, *, real_writes: bool) -> int:
        """Writes the failures as a suite, if there are any. Returns their number."""
        cases = [case for _, case in self.failures.values()]
        note = str(
            msg(
                "emitted_shadow_header",
                "Requests that failed under `towtank shadow`, with personal data replaced.",
            )
        )
        emit_suite(self.suite, cases, path, note, real_writes=real_writes)
        return len(cases)

    def _objections(self, comparison: dict[str, Any] | None, changes: list[dict[str, Any]]) -> list[str]:
        if not self.statuses:
            return [str(msg("no_request_shadowed", "no request was shadowed"))]
        found = [str(msg("replay_cut_short", "the replay was cut short"))] if self.interrupted else []
        if comparison and comparison["verdict"] != "no_regression":
            found.append(
                str(msg("word_a_regression", "a regression"))
                if comparison["verdict"] == "regressed"
                else str(msg("too_little_compared", "too little could be compared"))
            )
        # A failure is excused only by a baseline whose own successes are known.
        is_compared = comparison and comparison["measures"]["success"]["direction"]
        failed = self._failed_alone if is_compared else self.statuses["fail"]
        if failed:
            found.append(str(msg("shadow_requests_failed", "{requests} failed", requests=count(failed, "request"))))
        if any(change["unchecked"] for change in changes):
            found.append(str(msg("candidate_calls_other_tools", "the candidate calls other tools than the baseline")))
        if self.problems:
            found.append(
                str(
                    msg(
                        "answers_untested",
                        "{answers} could not be tested",
                        answers=count(self.problems.total(), "answer"),
                    )
                )
            )
        return found

    def _remarks(self) -> list[str]:
        counts = self.requests.counts()
        remarks = [
            str(
                msg(
                    "count_with_first_cause",
                    "{number} {outcome}, the first because {why}",
                    number=counts[key],
                    outcome=shadow_word(key),
                    why=why,
                )
            )
            for key, why in self.requests.first_reasons.items()
        ]
        if self._unchecked:
            logged = count(self._unchecked, "logged answer")
            remarks.append(
                str(
                    msg(
                        "logged_success_trusted",
                        "the log shows too little to check {answers}, so its own word on their success was taken",
                        answers=logged,
                    )
                )
            )
        if not self.suite.expect:
            remarks.append(
                str(
                    msg(
                        "shadow_suite_has_no_checks",
                        'the suite has no "expect" or "rules", so any answer counts as a success',
                    )
                )
            )
        return remarks

    def _note_problem(self, trial: TrialResult, side: str = "") -> None:
        if trial.status not in ("error", "unknown"):
            return
        reason = side + without_cut_ends(self.redact(trial.reason))
        if reason not in self.problems and len(self.problems) >= PROBLEMS_KEPT:
            reason = str(msg("word_other_reasons", "other reasons"))
        self.problems[reason] += 1
        if self.problems[reason] == 1:
            self.on_problem(reason)

    def _count(self, baseline: Observation | None, candidate: Observation | None) -> None:
        self._has_baseline |= baseline is not None and not baseline.is_blank
        with self._lock:
            self.tally.add(baseline, candidate)
            if self._metrics:
                self._metrics.add(baseline, candidate)

    def _skip(self, outcome: str) -> None:
        if self._metrics and outcome != "shadowed":
            self._metrics.skip(outcome)


class ToolChanges:
    """Counts the requests in which only one side calls a tool. A side that hides its calls differs from none."""

    def __init__(self, suite: Suite) -> None:
        self._suite = suite
        self._differing = Counter[str](), Counter[str]()
        """For the baseline and the candidate, the pairs in which only that side called each tool."""
        self._used = Counter[str](), Counter[str]()
        self._requests = [0, 0]

    def add_pair(self, baseline: Trace, candidate: Trace) -> None:
        a, b = _called(baseline), _called(candidate)
        _count(self._differing[0], {name for name in a - b if candidate.sees_tool(name)})
        _count(self._differing[1], {name for name in b - a if baseline.sees_tool(name)})

    def add(self, trace: Trace, *, is_candidate: bool) -> None:
        """One request of a separate sample."""
        if trace.sees_tool() or trace.watched_tools:
            self._requests[is_candidate] += 1
            _count(self._used[is_candidate], _called(trace))

    def record(self) -> list[dict[str, Any]]:
        """`unchecked` marks a change of which nothing in the suite says whether it is right."""
        named = {name for check in walk(self._suite.expect) for name in check.tool_names()}
        reads = {name for name, facts in self._suite.tools.items() if facts.effect == "read"}
        # A live model varies in what it looks up, so with checks on the outcome only writes count.
        excused = named | reads if self._suite.expect else set()
        return [
            {"tool": clip(name, 120), "only_in": side, "requests": number, "unchecked": name not in excused}
            for side, counts in (("candidate", self._only_in(1)), ("baseline", self._only_in(0)))
            for name, number in sorted(counts.items(), key=lambda item: (-item[1], item[0]))
        ]

    def _only_in(self, side: int) -> dict[str, int]:
        found = dict(self._differing[side])
        for name, number in self._used[side].items():
            expected = number / self._requests[side] * self._requests[1 - side]
            if name not in self._used[1 - side] and expected >= FEWEST_EXPECTED:
                found[name] = number
        return found


def _failed_request(place: str, entry: LogEntry, trial: TrialResult, suite: Suite, redact: Redact) -> FailedRequest:
    trace = trial.raw_trace or trial.trace or Trace()
    calls = [call for call in trace.tool_calls if call.name in trace.watched_tools]
    values = [[call.input, call.output, call.error] for call in calls]
    # All at once, so that what one part shows to be personal is replaced in the others.
    parts = redact([list(entry.turns), history_of(entry), values, trial.reason, revealing(trace.steps)])
    turns, history, values, reason = with_whole_characters(parts[:-1])
    reason = without_cut_ends(reason)
    calls = [structs.replace(call, input=a, output=b, error=c) for call, (a, b, c) in zip(calls, values, strict=True)]
    exchanges = [Exchange(said, tuple(c for c in calls if c.turn == n)) for n, said in enumerate(turns, 1)]
    drafted = case_from(exchanges, history)
    # What the candidate did was wrong, so the suite's checks take the place of those drafted from it.
    checks = tuple(check for check in suite.expect if not isinstance(check, Rule))
    case = replace(
        drafted,
        description=reason.partition("\n")[0],
        tags=("shadow",),
        turns=tuple(replace(turn, expect=()) for turn in drafted.turns),
        stubs=(*drafted.stubs, *_held_back(trace, suite)),
        expect=checks if suite.expect else (Manual(str(IS_RIGHT)),),
    )
    return {"case": case.id, "place": place, "input": turns[-1], "reason": reason, "code": trial.sentence.code}, case


def _held_back(trace: Trace, suite: Suite) -> list[Stub]:
    """`run` honours `forward` stubs, so further stubs see to it that only the read tools are left to run."""
    reads = {name for name, facts in suite.tools.items() if facts.effect == "read"}
    named = {stub.tool for stub in suite.stubs if stub.answers}
    forwarded = {stub.tool for stub in suite.stubs if stub.forward and stub.tool}
    if not (suite.agent and suite.agent.is_python_object):
        # Of another process's tools, only those behind the gateway can be stubbed.
        return [Stub(name, returns=PLACEHOLDER) for name in sorted(trace.watched_tools - reads - (named - forwarded))]
    stubs = [Stub(name, returns=PLACEHOLDER) for name in sorted(forwarded - reads - {ANY_TOOL})]
    if ANY_TOOL in named - forwarded:
        return stubs
    # A case's stubs come first, and must not hide the suite's own for a read tool.
    free = reads - {stub.tool for stub in suite.stubs}
    stubs += [Stub(name, forward=True) for name in sorted(free)]
    return [*stubs, Stub(ANY_TOOL, returns=PLACEHOLDER)]


def _called(trace: Trace) -> set[str]:
    return {call.name for call in trace.tool_calls if does_work(call)}


def _count(counts: Counter[str], names: set[str]) -> None:
    counts.update(name if name in counts or len(counts) < MOST_TOOLS else "(other)" for name in names)
