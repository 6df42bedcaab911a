"""The course of a sweep (baselines, single faults, outages, pairs, a second look at findings), and what it covered."""

import itertools
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from towtank.commands.agents import trials_at_once
from towtank.commands.calls import calls_of, can_stub, target_of, trace_of
from towtank.commands.emit import unrepeated
from towtank.commands.explorer import Explorer, Search, SearchOutcome
from towtank.commands.held_writes import as_written, run_as_written, way_to_allow
from towtank.commands.sweep.faults import PlannedFault, SweepSettings, check_of, faults_in, outages_from
from towtank.commands.sweep.findings import Bug, Diagnosis, Evidence, SweptCase, diagnose
from towtank.commands.sweep.thinning import Attempt, thinned
from towtank.core.options import Options
from towtank.core.result import TrialResult
from towtank.core.sentences import Sentence, Text, Value, as_sentence, in_english, msg, msg_count
from towtank.core.suite import Case, Suite
from towtank.core.trace import Trace
from towtank.core.verdict import STATUSES, Status
from towtank.core.words import AND, connected, count, word
from towtank.intercept.real_calls import listed
from towtank.intercept.tools.source import handles_errors

MOST_REASONS = 5
_NO_WRITES = msg(
    "no_tool_marked_write",
    "no tool is marked as a write, so a double effect can go unnoticed. Mark them with tools: "
    "{{NAME: {{effect: write}}}}.",
)


class Untested(NamedTuple):
    """A trial that ended as `error` or `unknown`."""

    case: str
    faults: tuple[Sentence, ...]
    status: Status
    reason: Sentence


@dataclass
class SweepCoverage:
    """Counts a sweep's trials, and keeps what it could not try."""

    swept: list[str] = field(default_factory=list)
    skipped: list[dict[str, Any]] = field(default_factory=list)
    statuses: Counter[str] = field(default_factory=Counter)
    untested: list[Untested] = field(default_factory=list)
    unsure_already: dict[str, Sentence] = field(default_factory=dict)
    """By case, why it is `unknown` with no fault."""
    stand_ins: int = 0
    is_live: bool = False
    unopened: set[str] = field(default_factory=set)
    """Held-back tools that make calls of their own."""
    out_of_reach: set[str] = field(default_factory=set)
    pairs: dict[str, int] | None = None

    def skip(self, case: str, reason: Text) -> None:
        self.skipped.append({"case": case, "reason": as_sentence(reason)})

    def report(self, outcome: SearchOutcome) -> None:
        outcome.tried = self.statuses.total()
        self.untested.sort(key=lambda trial: (trial.case, [*map(in_english, trial.faults)]))
        outcome.extra |= {
            "swept": self.swept,
            "skipped": self.skipped,
            "trials": {status: self.statuses[status] for status in STATUSES},
            "untested": [
                {"case": case, "faults": how, "status": status, "reason": why, "code": why.code}
                for case, how, status, why in self.untested
            ],
            "stand_in": self.stand_ins,
            "pairs": self.pairs,
        }
        for reason in dict.fromkeys(case["reason"] for case in self.skipped):
            names = ", ".join(case["case"] for case in self.skipped if case["reason"] == reason)
            outcome.notes.append(
                msg("sweep_skipped", "skipped {names}: {reason}", names=names, reason=_in_a_line(reason))
            )
        outcome.notes += [*self._limits(outcome.tried), *map(_in_a_line, self._untested("unknown"))]
        outcome.errors += self._untested("error")
        if outcome.tried and self.statuses["unknown"] == outcome.tried:
            outcome.errors.append(msg("no_trial_judged", "no trial could be judged, so nothing is known"))

    def _limits(self, tried: int) -> Iterator[Sentence]:
        if self.out_of_reach:
            yield msg(
                "sweep_tools_out_of_reach",
                "no fault was tried on {tools}, which towtank cannot get in front of",
                tools=listed(self.out_of_reach),
            )
        if self.unopened:
            tools, remedy = listed(self.unopened), way_to_allow(min(self.unopened))
            yield msg(
                "sweep_misses_inner_calls",
                "no fault was tried on the calls inside {tools}, since a held-back tool makes none. {remedy}",
                tools=tools,
                remedy=remedy,
            )
        if tried and self.is_live:
            yield msg("sweep_used_live_model", "a live model was asked in each trial")
        if self.pairs:
            yield msg(
                "sweep_pairs_sampled",
                "tried {tried} of {possible} pairs of faults, with seed {seed}",
                tried=self.pairs["tried"],
                possible=self.pairs["possible"],
                seed=self.pairs["seed"],
            )
        if self.stand_ins:
            share = msg(
                "stand_in_share", "{stand_ins} of {trials}", stand_ins=self.stand_ins, trials=count(tried, "trial")
            )
            yield msg(
                "sweep_used_stand_in",
                "a stand-in model took over in {share}. Those tested only your code, not what your model would do",
                share=share,
            )
        elif tried and not self.is_live:
            yield msg("sweep_saw_no_live_model", "no live model was seen, so only your code was tested")

    def _untested(self, status: Status) -> Iterator[Sentence]:
        """A line for each of the commonest reasons."""
        by_reason: dict[tuple[Value, ...], list[Untested]] = {}
        for trial in self.untested:
            if trial.status == status:
                by_reason.setdefault(_without_places(trial.reason), []).append(trial)
        groups = sorted(by_reason.values(), key=len, reverse=True)
        for trials in groups[:MOST_REASONS]:
            yield self._heading(trials) + _in_a_line(trials[0].reason)
        if rest := sum(map(len, groups[MOST_REASONS:])):
            yield msg_count(
                "more_trials_untested",
                "{count} more trial ended as {status}. --json lists them all",
                "{count} more trials ended as {status}. --json lists them all",
                count=rest,
                status=word(status),
            )

    def _heading(self, trials: list[Untested]) -> Sentence:
        """It names a fault only if that is the cause."""
        first = trials[0]
        already = self.unsure_already.get(first.case)
        if already and _without_places(already) == _without_places(first.reason):
            return msg_count(
                "sweep_trials_unsure_already",
                "{count} trial could not be judged, nor can {case} with no fault: ",
                "{count} trials could not be judged, nor can {case} with no fault: ",
                count=len(trials),
                case=first.case,
            )
        return msg_count(
            "sweep_trials_untested",
            "{count} trial ended as {status}, such as {case} with {faults}: ",
            "{count} trials ended as {status}, such as {case} with {faults}: ",
            count=len(trials),
            status=word(first.status),
            case=first.case,
            faults=connected(AND, first.faults),
        )


def _without_places(reason: Sentence) -> tuple[Value, ...]:
    """A fault shifts the numbers of later steps, which does not make their reason another."""
    said: list[Value] = []
    for part in reason.parts():
        if part.code != "step_place":
            own = (each for each in (*part.values.values(), *part.rest) if not isinstance(each, Sentence))
            said += [part.code, *own]
    return tuple(said)


def _in_a_line(text: Text) -> Sentence:
    return msg("as_clauses", "{text:list}", text=text)


class Sweep(Search):
    """Tries each fitting fault at each call of the cases that pass."""

    def __init__(self, suite: Suite, cases: Sequence[Case], settings: SweepSettings, options: Options) -> None:
        is_live = options.mode == "live" and not all(case.is_scripted or case.logged_traces for case in cases)
        options = replace(options, concurrency=trials_at_once(suite, options.concurrency, is_live=is_live))
        # Generated cases put stubs both before and after the suite's, so each carries all of its own.
        setting = unrepeated(suite, stubs=(), expect=(), gate=None, gates={}, hold_writes=True)
        is_narrowed = bool(settings.faults or settings.targets or settings.invariants)
        super().__init__(SearchOutcome("sweep", suite, is_partial=is_narrowed), setting, options)
        self.found: dict[str, Evidence] = {}
        """By the id of the finding, once the sweep has ended."""
        self._cases, self._settings, self._coverage = cases, settings, SweepCoverage()
        self._check = check_of(settings.invariants, settings.answer_within)
        self._evidence: dict[Bug, Evidence] = {}
        self._without_fault: dict[SweptCase, set[Bug]] = {}
        self._orders = itertools.count()
        self.outcome.extra["warnings"] = []

    def explore(self, explorer: Explorer) -> None:
        self._explorer = explorer
        try:
            singles = self._within_bound(self._plan(list(self._passing_cases())))
            pairs = self._try_singles(singles)
            if self._settings.max_pairs:
                self._try_pairs(pairs, set(singles))
            self._confirm()
        finally:
            for _, evidence in sorted(self._evidence.items()):
                finding = replace(evidence.finding(self._settings), again=self._again(evidence))
                self.outcome.add(finding)
                self.found[finding.id] = evidence
            self._coverage.report(self.outcome)
            self.outcome.is_partial |= bool(self._coverage.skipped)

    def _passing_cases(self) -> Iterator[SweptCase]:
        """Runs each case once as it is written."""
        suite, skip, baselines = self.outcome.suite, self._coverage.skip, []
        for case in self._cases:
            if case.logged_traces:
                skip(case.id, msg("case_only_checks_log", "it checks a log, so no agent runs"))
            else:
                stubs, expect = (*case.stubs, *suite.stubs), (*case.expect, *suite.expect)
                baselines.append(unrepeated(as_written(case, suite), stubs=stubs, expect=expect))
        if not baselines:
            return
        for prepared, result in run_as_written(self._explorer.engine, self._explorer.prepare(baselines, self.setting)):
            if result.status != "pass":
                skip(
                    prepared.case.id,
                    msg(
                        "case_fails_without_faults",
                        "it does not pass as it is ({status}): {why}",
                        status=word(result.status),
                        why=result.sentence,
                    ),
                )
            elif any(step.error for step in trace_of(result).of_kind("reply")):
                skip(
                    prepared.case.id,
                    msg("case_expects_exception", "it expects an exception, so a crash would prove nothing"),
                )
            else:
                yield SweptCase.of(prepared, trace_of(result))

    def _plan(self, cases: list[SweptCase]) -> list[Attempt]:
        """A run with no fault shows what is wrong already, and that the added stubs do no harm."""
        coverage, planned = self._coverage, dict[SweptCase, list[PlannedFault]]()
        for (swept, _), result, diagnosis in self._attempt([Attempt(swept, ()) for swept in cases]):
            if _is_broken(result, diagnosis):
                coverage.skip(swept.id, swept.held.explain(result.sentence))
                continue
            self._without_fault[swept] = set(diagnosis.bugs)
            if diagnosis.status == "unknown":
                coverage.unsure_already[swept.id] = diagnosis.reason
            trace = trace_of(result)
            calls = calls_of(trace)
            if _may_hide_a_write(self.outcome.suite, trace):
                self.outcome.extra["warnings"] = [_NO_WRITES]
            coverage.unopened |= swept.held.tools_with_calls
            coverage.out_of_reach |= {step.name for step in calls if not can_stub(step, trace)}
            for name in sorted(filter(handles_errors, {step.name for step in trace.tool_calls})):
                self.outcome.note(
                    msg(
                        "tool_catches_every_exception",
                        "{tool} was not made to raise, since it catches every exception itself",
                        tool=name,
                    )
                )
            if gone := ", ".join(sorted(set(map(target_of, swept.held.reached)) - set(map(target_of, calls)))):
                cause = (
                    msg("model_may_vary", "the model may vary")
                    if swept.context.is_live
                    else msg("agent_may_keep_state", "the agent may keep state between trials")
                )
                self.outcome.note(
                    msg(
                        "sweep_call_not_repeated",
                        "no fault was tried on {calls} in {case}: a second run made no such call, so {cause}",
                        calls=gone,
                        case=swept.id,
                        cause=cause,
                    )
                )
            planned[swept] = list(faults_in(trace, swept.context, self._settings))
            if not planned[swept]:
                why = (
                    msg("no_chosen_fault_fits", "none of the chosen faults fits its calls")
                    if calls
                    else msg("case_calls_unseen", "none of its calls can be seen")
                )
                coverage.skip(swept.id, why)
        cases = list(filter(planned.get, cases))
        coverage.swept = [swept.id for swept in cases]
        coverage.is_live = any(swept.context.is_live for swept in cases)
        return [Attempt(swept, (fault,)) for swept in cases for fault in planned[swept]]

    def _within_bound(self, singles: list[Attempt]) -> list[Attempt]:
        """Whoever names the faults, or asks for pairs, gets them all."""
        settings = self._settings
        chosen = singles if settings.full or settings.faults or settings.max_pairs else thinned(singles)
        if left_out := len(singles) - len(chosen):
            self.outcome.leave_out(
                msg(
                    "sweep_thinned",
                    "{count} of {planned} faults were not tried. Every call of every case was struck, and every "
                    "tool and the model met each of their faults, but not at every call. --full tries them all",
                    count=left_out,
                    planned=len(singles),
                )
            )
        return chosen

    def _try_singles(self, singles: list[Attempt]) -> list[Attempt]:
        """Returns the pairs. A second fault strikes what follows the first, retries and fallbacks included."""
        followers: dict[Attempt, list[PlannedFault]] = {}
        outages: dict[Attempt, list[PlannedFault]] = {}
        for attempt, trace, diagnosis in self._try(singles):
            outages[attempt] = outages_from(attempt.faults[0], trace)
            if self._settings.max_pairs and diagnosis.status == "pass":
                after = attempt.faults[0].struck(trace)[0].id
                followers[attempt] = list(faults_in(trace, attempt.swept.context, self._settings, after))
        list(self._try([Attempt(each.swept, (outage,)) for each in singles for outage in outages.get(each, ())]))
        return [Attempt(each.swept, (*each.faults, then)) for each in singles for then in followers.get(each, ())]

    def _try_pairs(self, pairs: list[Attempt], tried: set[Attempt]) -> None:
        settings, known = self._settings, set(self._evidence)
        chosen = sorted(random.Random(settings.seed).sample(range(len(pairs)), min(settings.max_pairs, len(pairs))))
        self._coverage.pairs = {"tried": 0, "possible": len(pairs), "seed": settings.seed}
        for _ in self._try([pairs[index] for index in chosen]):
            self._coverage.pairs["tried"] += 1
        # The first of a pair did no harm alone. The second may not have been tried alone yet.
        fresh = [evidence for bug, evidence in self._evidence.items() if bug not in known]
        alone = dict.fromkeys(Attempt(seen.swept, seen.faults[1:]) for seen in fresh)
        list(self._attempt([each for each in alone if each not in tried]))

    def _again(self, evidence: Evidence) -> str:
        within = self._settings.answer_within
        words = ["--answer-within", f"{within:g}"] if within else []
        words += ["-k", evidence.swept.id, *evidence.narrowing_flags(), "--invariant", evidence.bug.kind]
        return self.command_with(*words)

    def _confirm(self) -> None:
        """Runs what would be emitted. A live model's replies are its script, unless the bug then goes away."""
        for pinned in (True, False):
            unconfirmed = (each for each in self._evidence.values() if each.confirmed is None)
            waiting = [each for each in unconfirmed if pinned or each.swept.context.is_live]
            cases = [evidence.reproduction(self._settings, pinned=pinned) for evidence in waiting]
            for evidence, case, result in zip(waiting, cases, self._explorer.run(cases, self.setting), strict=True):
                if result.checks[0].status == "fail":
                    evidence.confirmed = case
        for _, evidence in sorted(self._evidence.items()):
            if evidence.confirmed is None:
                cause = msg("word_chance", "chance")
                if self.options.concurrency != 1:
                    cause += msg(
                        "or_on_concurrent_trials",
                        ", or on the trials beside it. Try --concurrency 1, and `towtank race`",
                    )
                self.outcome.note(
                    msg(
                        "finding_not_repeated",
                        "{finding} did not show again in a second run, so it depends on {cause}",
                        finding=evidence.name,
                        cause=cause,
                    )
                )
            elif evidence.swept.context.is_live and not evidence.confirmed.is_scripted:
                self.outcome.note(
                    msg(
                        "finding_needs_live_model",
                        "{finding} shows only with the live model, so a case for it has no script. "
                        "Record that case before you replay it",
                        finding=evidence.name,
                    )
                )

    def _try(self, attempts: list[Attempt]) -> Iterator[tuple[Attempt, Trace, Diagnosis]]:
        """As `_attempt`, for the trials that count as tries."""
        for attempt, result, diagnosis in self._attempt(attempts):
            self._coverage.statuses[diagnosis.status] += 1
            if diagnosis.status in ("error", "unknown"):
                how = tuple(fault.describe() for fault in attempt.faults)
                self._coverage.untested.append(Untested(attempt.swept.id, how, diagnosis.status, diagnosis.reason))
            self._coverage.stand_ins += any(step.fact("stand_in") for step in trace_of(result).steps)
            yield attempt, trace_of(result), diagnosis

    def _attempt(self, attempts: list[Attempt]) -> Iterator[tuple[Attempt, TrialResult, Diagnosis]]:
        """Runs them, and keeps the evidence of each bug."""
        cases = [attempt.swept.under(attempt.faults, self._check) for attempt in attempts]
        plans = {id(case): (attempt, next(self._orders)) for case, attempt in zip(cases, attempts, strict=True)}
        for case, result in self._explorer.stream(cases, self.setting):
            attempt, order = plans[id(case)]
            known = self._without_fault.get(attempt.swept, set())
            if not self._settings.answer_within and any(fault.ends_after for fault in attempt.faults):
                # Waiting an outage out is no fault, unless the user has set a limit.
                known = known | {Bug("late_answer", "")}
            diagnosis = diagnose(result, attempt.faults, known)
            if attempt.faults or not _is_broken(result, diagnosis):
                for bug, reason in diagnosis.bugs.items():
                    new = Evidence(bug, *attempt, order, result, reason, {attempt.swept.id})
                    old = self._evidence.get(bug, new)
                    smallest = new if new.size < old.size else old
                    self._evidence[bug] = replace(smallest, cases=old.cases | new.cases)
            yield attempt, result, diagnosis


def _may_hide_a_write(suite: Suite, trace: Trace) -> bool:
    """No tool is marked as a write, and the suite does not say that those in use only read."""
    effects = {name: facts.effect for name, facts in suite.tools.items() if facts.effect}
    if "write" in effects.values():
        return False
    return not effects or any(call.name not in effects for call in trace.tool_calls)


def _is_broken(without_fault: TrialResult, diagnosis: Diagnosis) -> bool:
    """Then towtank's own stubs are to blame, and the trial shows no bug of the agent's."""
    return bool(without_fault.problems) or diagnosis.status == "error"
