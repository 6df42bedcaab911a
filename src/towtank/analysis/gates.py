"""Whether a run is good enough: each gate's conditions, held against the evidence. Without evidence none is met."""

import functools
from collections.abc import Iterable, Iterator
from fractions import Fraction

from towtank.analysis.gate_evidence import Evidence, gather_evidence
from towtank.analysis.pairing import is_unfinished, pass_share
from towtank.analysis.statistics import (
    ALPHA,
    as_written,
    grouped,
    pass_rate,
    pass_rate_interval,
    percent,
    places_of,
    samples_needed,
    sign_flip,
)
from towtank.core.gate import Gate
from towtank.core.result import CaseResult
from towtank.core.sentences import Sentence, Text, joined, msg, msg_count
from towtank.core.values import Frozen, plain
from towtank.store.gate_plan import Baseline, GatePlan, PlannedGate
from towtank.store.records import Record, reason_record
from towtank.store.run import (
    Run,
    count_cases,
    first_few,
    shard_of,
    whole_gates,
)

_NO_TRIAL = msg("gate_no_trial", "no trial ran")


class Condition(Frozen, frozen=True):
    """One limit of a gate, and how the run stands against it."""

    key: str
    """The gate's key, such as `pass_rate` or `latency.p95`."""
    met: bool
    value: float | None
    """None where there is no evidence."""
    limit: float
    sentence: Sentence


class GateResult(Frozen, frozen=True):
    """Whether a suite meets one of its gates."""

    suite: str
    gate: Gate | None
    """None for the cases whose failure no gate allows, all of which must pass."""
    met: bool
    pass_rate: float
    sentence: Sentence
    conditions: tuple[Condition, ...]
    case_ids: tuple[str, ...]
    name: str = ""
    """Its key under `gates`; empty for a suite's `gate`, and where there is no gate."""
    baseline: str | None = None
    """The id of the run that it compared with."""

    @property
    def cases(self) -> int:
        return len(self.case_ids)

    @property
    def reason(self) -> str:
        return str(self.sentence)

    def record(self) -> Record:
        return {
            "name": self.name,
            "suite": self.suite,
            "implicit": self.gate is None,
            "tags": list(self.gate.tags if self.gate else ()),
            "cases": self.cases,
            "met": self.met,
            "pass_rate": self.pass_rate,
            **reason_record(self.sentence),
            "conditions": [plain(condition) | reason_record(condition.sentence) for condition in self.conditions],
            "baseline": self.baseline,
        }


def run_passed(run: Run) -> bool:
    """A run without cases has shown nothing, and does not pass. Nor does a shard that is incomplete."""
    if not run.cases or (shard_of(run) and not run.is_complete):
        return False
    return all(result.met for result in check_gates(run))


def check_gates(run: Run) -> list[GateResult]:
    """For each suite, a result for each gate in written order, then one for the cases that are left, if any are.

    A shard cannot speak for a whole gate, so it answers only for failures that no gate could allow.
    """
    # A run only grows, so these counts tell whether it has changed.
    trials = sum([len(case.trials) for case in run.cases])
    return list(_checked(run, len(run.suites), len(run.cases), trials, len(run.searches)))


@functools.lru_cache(1)
def _checked(run: Run, *counts: int) -> list[GateResult]:
    """Cached, since every output asks for the results, and they may read traces."""
    by_suite = grouped((case.info.suite, case) for case in run.cases)
    plans = dict.fromkeys(by_suite, GatePlan()) | whole_gates(run)
    return [each for suite, plan in plans.items() for each in _check_suite(run, suite, plan, by_suite.get(suite, []))]


def gates_wait(run: Run) -> bool:
    """Whether this is a shard with gates, which the merge will check."""
    return shard_of(run) is not None and any(plan.gates for plan in whole_gates(run).values())


def _check_suite(run: Run, suite: str, plan: GatePlan, cases: list[CaseResult]) -> Iterator[GateResult]:
    if not shard_of(run):
        found = gather_evidence(run, cases, [planned.gate for planned in plan.gates])
        for planned, evidence in zip(plan.gates, found, strict=True):
            yield _check_gate(run, suite, planned, evidence, plan.reviewed)
    for planned in plan.gates:
        cases = [case for case in cases if not _may_allow_failure(planned, case)]
    if cases:
        yield _all_must_pass(suite, cases, bool(plan.gates))


def _may_allow_failure(planned: PlannedGate, case: CaseResult) -> bool:
    """A limit on time or cost says nothing of failures, and a baseline nothing of a case that it lacks."""
    is_compared = planned.baseline is not None and case.info.id in planned.baseline.cases
    return (planned.gate.limits_failures or is_compared) and planned.gate.is_over(case.info.tags)


def _check_gate(run: Run, suite: str, planned: PlannedGate, evidence: Evidence, reviewed: frozenset[str]) -> GateResult:
    cases, written = evidence.cases, planned.written_cases or 0
    conditions: tuple[Condition, ...] = ()
    if cases:
        searches = (_search(run, suite, planned, command, len(cases)) for command in planned.gate.searches)
        conditions = (*_conditions(evidence, planned.baseline, reviewed), *searches)
    met = bool(conditions) and all(condition.met for condition in conditions)
    reasons = [condition.sentence for condition in conditions if condition.met == met] or [_why_empty(planned)]
    if 0 < len(cases) < written:
        reasons.append(msg("gate_over_some", "over {cases:,} of its {total:,} cases", cases=len(cases), total=written))
    skipped = [info for info in run.skipped.values() if info.suite == suite and planned.gate.is_over(info.tags)]
    if skipped and not cases:
        reasons = [msg("gate_all_skipped", "it is over no case that ran")]
    if known := sum(case.is_known_failure for case in cases):
        reasons.append(msg("gate_counts_known", "{known} counted as not passed", known=count_known_failures(known)))
    if skipped:
        ids = first_few([info.id for info in skipped])
        reasons.append(msg("gate_skipped", "{cases} skipped ({ids})", cases=count_cases(len(skipped)), ids=ids))
    for tag, close in planned.unused_tags.items():
        hint = msg("gate_tag_hint", ' (did you mean "{tag}"?)', tag=close) if close else ""
        reasons.append(msg("gate_tag_unused", 'no case has the tag "{tag}"', tag=tag) + hint)
    rate, reason = float(pass_rate(cases)), joined("; ", reasons)
    baseline = planned.baseline.run if planned.baseline else None
    return GateResult(suite, planned.gate, met, rate, reason, conditions, _ids(cases), planned.name, baseline)


def count_known_failures(number: int) -> Sentence:
    return msg_count("n_known_failures", "{count} known failure", "{count} known failures", count=number)


def _why_empty(planned: PlannedGate) -> Sentence:
    if not planned.written_cases:
        return msg("gate_over_no_case", "it is over no case")
    cases = count_cases(planned.written_cases)
    if planned.gate.tags:
        first, *others = [f'"{tag}"' for tag in planned.gate.tags]
        cases = msg("gate_cases_tagged", "{cases} tagged {tag}", cases=cases, tag=first)
        cases += joined("", [msg("gate_or_tag", " or {tag}", tag=tag) for tag in others])
    why = msg("gate_cases_left_out", "it is over no case, since this run left out its {cases}. ", cases=cases)
    return why + msg("run_whole_suite", "Run the whole suite to meet it")


def _all_must_pass(suite: str, cases: list[CaseResult], has_gates: bool) -> GateResult:
    not_passed = [case for case in cases if case.status != "pass"]
    failed = [case.info.id for case in not_passed if not case.is_known_failure]
    others = msg_count("n_other_cases", "{count} other case", "{count} other cases", count=len(cases))
    total = others if has_gates else count_cases(len(cases))
    reason = msg("cases_passed", "{passed} of {cases} passed", passed=len(cases) - len(not_passed), cases=total)
    if not has_gates:
        reason += msg("all_must_pass", ", and without a gate all must")
    elif failed:
        reason += msg("failure_not_allowed", ", and no gate allows the failure of {ids}", ids=first_few(failed))
    if known := len(not_passed) - len(failed):
        reason += msg("known_failures_allowed", ", apart from {known}", known=count_known_failures(known))
    rate = float(pass_rate(cases)) if not_passed else 1.0
    condition = Condition("pass_rate", not failed, rate, 1, reason)
    return GateResult(suite, None, not failed, rate, reason, (condition,), _ids(cases))


def _ids(cases: Iterable[CaseResult]) -> tuple[str, ...]:
    return tuple([case.info.id for case in cases])


def _conditions(evidence: Evidence, baseline: Baseline | None, reviewed: frozenset[str]) -> Iterator[Condition]:
    gate = evidence.gate
    if gate.pass_rate is not None:
        yield _at_least("pass_rate", msg("gate_pass_rate", "pass rate"), pass_rate(evidence.cases), gate.pass_rate)
    if gate.lower_bound is not None:
        yield _lower_bound(evidence.cases, gate.lower_bound)
    if gate.no_regression:
        yield _regression(evidence.cases, baseline, gate.no_regression == "significant")
    if gate.unreviewed_low_scores is not None:
        yield _low_scores(evidence, reviewed, gate.unreviewed_low_scores)
    if gate.latency:
        yield from (_latency(evidence, name, seconds) for name, seconds in gate.latency.limits.items())
    if gate.tool_success is not None:
        yield _tool_success(evidence, gate.tool_success)
    if gate.fallback_rate is not None:
        yield _fallback_rate(evidence, gate.fallback_rate)
    if gate.cost is not None:
        yield _cost(evidence, gate.cost)


def _search(run: Run, suite: str, planned: PlannedGate, command: str, cases: int) -> Condition:
    if search := run.searches.get((suite, planned.name, command)):
        return Condition(command, search.passed, search.faults, 0, search.sentence)
    if cases < (planned.written_cases or 0):
        remedy = msg("run_whole_suite", "Run the whole suite to meet it")
    elif "rechecked" in run.provenance:
        remedy = msg("search_needs_agent", "A recheck runs no agent, so run the suite again")
    elif "inputs" in run.provenance:
        remedy = msg("search_follows_cases", "It runs once all cases have, but not under --watch. See --resume")
    else:
        remedy = msg("search_needs_run", "Only `towtank run` runs it")
    reason = msg("gate_search_not_run", "{command} did not run. ", command=command)
    return Condition(command, False, None, 0, reason + remedy)


def _unknown(key: str, figure: Sentence, limit: float, why: Sentence) -> Condition:
    reason = msg("gate_figure_unknown", "{figure} unknown, since {why}", figure=figure, why=why)
    return Condition(key, False, None, limit, reason)


def _at_least(key: str, figure: Sentence, share: Fraction, least: float, remark: Text = "") -> Condition:
    value, limit = (percent(each, places_of(least)) for each in (share, least))
    reason = msg("gate_needs", "{figure} {value}, needs {limit}", figure=figure, value=value, limit=limit)
    return Condition(key, share >= as_written(least), float(share), least, reason + remark)


def _in_seconds(number: str) -> Sentence:
    return msg("gate_seconds", "{number} s", number=number)


def _allows(figure: Sentence, value: Text, limit: Text) -> Sentence:
    return msg("gate_allows", "{figure} {value}, allows {limit}", figure=figure, value=value, limit=limit)


def _lower_bound(cases: list[CaseResult], least: float) -> Condition:
    low = pass_rate_interval(cases)[0]
    is_too_few = low < least and all(case.status == "pass" for case in cases)
    remark = msg("gate_needs_more_cases", ". Every case passed, so it takes more cases") if is_too_few else ""
    figure = msg("gate_lower_bound", "lower bound of the pass rate")
    return _at_least("lower_bound", figure, as_written(low), least, remark)


def _regression(cases: list[CaseResult], baseline: Baseline | None, only_significant: bool) -> Condition:
    key, figure = "no_regression", msg("gate_regressions", "regressions")
    limit = ALPHA if only_significant else 0
    before = baseline.cases if baseline else {}
    paired = [case for case in cases if case.info.id in before]
    if not paired:
        why = msg("baseline_lacks_cases", "none of its cases passed or failed in the baseline")
        return _unknown(key, figure, limit, why)
    if unfinished := [case.info.id for case in paired if is_unfinished(case)]:
        why = msg("gate_cases_unfinished", "{ids} did not finish", ids=first_few(unfinished))
        return _unknown(key, figure, limit, why)
    regressed = [case.info.id for case in paired if before[case.info.id].passed and case.status != "pass"]
    total = count_cases(len(paired))
    reason = msg("gate_none_regressed", "none of {cases} regressed", cases=total)
    if regressed:
        count, ids = len(regressed), first_few(regressed)
        reason = msg("gate_regressed", "{count} of {cases} regressed ({ids})", count=count, cases=total, ids=ids)
    changes = [pass_share(case) - before[case.info.id].share for case in paired]
    p_value = sign_flip(changes)[0] if sum(changes) < 0 else 1.0
    if p_value < ALPHA:
        reason += msg("run_significantly_worse", ", and the run is significantly worse (p = {p:.2g})", p=p_value)
    elif only_significant and regressed:
        reason += msg("run_not_significantly_worse", ", but the run is not significantly worse")
    elif regressed:
        reason += msg("gate_may_be_flaky", ". For live cases, `towtank compare` tells flaky from regressed")
    met = p_value >= ALPHA and (only_significant or not regressed)
    return Condition(key, met, p_value if only_significant else len(regressed), limit, reason)


def _low_scores(evidence: Evidence, reviewed: frozenset[str], most: int) -> Condition:
    key = "unreviewed_low_scores"
    if key in evidence.gaps or not evidence.judged:
        why = evidence.gaps.get(key, msg("gate_nothing_judged", "no reply was judged"))
        return _unknown(key, msg("gate_low_scores", "low scores"), most, why)
    low = len(evidence.low_scores - reviewed)
    reason = msg_count("n_low_scores", "{count} unreviewed low score", "{count} unreviewed low scores", count=low)
    reason += msg("low_scores_allowed", ", allows {limit}", limit=most)
    if low > most:
        reason += msg("label_then_recheck", ". Label them with `towtank review`, then run with `--recheck latest`")
        reason += msg("label_needs_same_reply", ". A new run needs a recording to give the same replies")
    return Condition(key, low <= most, low, most, reason)


def _latency(evidence: Evidence, name: str, most: float) -> Condition:
    key, figure = f"latency.{name}", msg("gate_latency", "{percentile} latency", percentile=name)
    latencies = evidence.latencies
    if gap := evidence.gaps.get("latency"):
        return _unknown(key, figure, most, gap)
    seconds = latencies.longest if name == "max" else latencies.percentile(int(name[1:]))
    if seconds is None:
        needed = 1 if name == "max" else samples_needed(int(name[1:]))
        turns = msg_count("n_turns", "{count} turn", "{count} turns", count=needed)
        why = msg("gate_too_few_turns", "it takes {turns} and has {found}. ", turns=turns, found=len(latencies))
        why += msg("add_cases_or_repeats", "Add cases or repeats")
        return _unknown(key, figure, most, why)
    reason = _allows(figure, _in_seconds(_beside(seconds, most)), _in_seconds(f"{most:.15g}"))
    return Condition(key, seconds <= most, seconds, most, reason)


def _tool_success(evidence: Evidence, least: float) -> Condition:
    key, figure = "tool_success", msg("gate_tool_success", "tool success")
    if key in evidence.gaps or not evidence.tool_calls:
        return _unknown(key, figure, least, evidence.gaps.get(key, msg("gate_no_tool_call", "no tool was called")))
    return _at_least(key, figure, 1 - Fraction(evidence.failed_tool_calls, evidence.tool_calls), least)


def _fallback_rate(evidence: Evidence, most: float) -> Condition:
    key, figure = "fallback_rate", msg("gate_fallback_rate", "fallback rate")
    if key in evidence.gaps or not evidence.trials:
        return _unknown(key, figure, most, evidence.gaps.get(key, _NO_TRIAL))
    rate, places = Fraction(evidence.fell_back, evidence.trials), places_of(most)
    reason = _allows(figure, percent(rate, places, up=True), percent(most, places))
    return Condition(key, rate <= as_written(most), float(rate), most, reason)


def _cost(evidence: Evidence, most: float) -> Condition:
    key, figure = "cost", msg("gate_cost", "cost")
    if key in evidence.gaps or not evidence.trials:
        return _unknown(key, figure, most, evidence.gaps.get(key, _NO_TRIAL))
    cost = round(evidence.cost, 9)
    return Condition(key, cost <= most, cost, most, _allows(figure, _beside(cost, most), f"{most:.15g}"))


def _beside(value: float, most: float) -> str:
    """Four digits, or all of them where four would put it on the wrong side of its limit."""
    short = float(f"{value:.4g}")
    return f"{short if (short <= most) == (value <= most) else value:.9f}".rstrip("0").rstrip(".")
