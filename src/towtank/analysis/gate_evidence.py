"""The figures that gates are held against, summed over a run's trials, and why one cannot be known."""

import functools
from collections.abc import Callable

from msgspec import Struct, field

from towtank.analysis.calls import recovery_of
from towtank.analysis.statistics import Latencies, grouped
from towtank.core.gate import Gate
from towtank.core.result import CaseResult, TrialResult
from towtank.core.sentences import Sentence, msg
from towtank.core.trace import Trace, is_model_call, model_name, unpriced_fee, was_refused
from towtank.core.values import is_number
from towtank.core.verdict import Verdict
from towtank.store.run import Run

_TOTALS = {"unreviewed_low_scores", "cost"}
"""These count every trial. The rest are rates and times, which stopping early would bias."""
_ReadTraces = Callable[[], list[Trace]]
"""Gives the trace of each attempt of a trial."""


class Evidence(Struct):
    """Sums over the trials of one gate."""

    gate: Gate
    cases: list[CaseResult]
    latencies: Latencies = field(default_factory=Latencies)
    tool_calls: int = 0
    failed_tool_calls: int = 0
    fell_back: int = 0
    cost: float = 0.0
    judged: int = 0
    low_scores: set[str] = field(default_factory=set)
    """The keys that their labels would have."""
    gaps: dict[str, Sentence] = field(default_factory=dict)
    """For each condition, the first reason why its figure cannot be known."""

    @property
    def trials(self) -> int:
        """Those that rates and times are taken from."""
        return sum(len(case.fair_trials) for case in self.cases)


def gather_evidence(run: Run, cases: list[CaseResult], gates: list[Gate]) -> list[Evidence]:
    """A trace is read only if a condition needs it, and once."""
    found = [Evidence(gate, [case for case in cases if gate.is_over(case.info.tags)]) for gate in gates]
    asked = [(evidence, key) for evidence in found for key in _READERS if getattr(evidence.gate, key) is not None]
    if not asked:
        return found
    for case in cases:
        id = case.info.id
        wanted = [(evidence, key) for evidence, key in asked if evidence.gate.is_over(case.info.tags)]
        for position, trial in enumerate(case.trials):
            read = functools.cache(functools.partial(_traces_of, run, trial))
            for evidence, key in wanted:
                counts = position < len(case.fair_trials) or key in _TOTALS
                reader = _add_nothing if trial.is_stale else _READERS[key]
                if counts and (why := reader(evidence, trial, read)):
                    evidence.gaps.setdefault(key, msg("gate_gap_in_case", 'in "{case}" {why}', case=id, why=why))
        if case.trials_not_run:
            for evidence, key in wanted:
                evidence.gaps.setdefault(key, msg("gap_case_unfinished", '"{case}" did not finish', case=id))
    return found


def _traces_of(run: Run, trial: TrialResult) -> list[Trace]:
    return [run.trace_of(attempt) for attempt in (*trial.earlier_attempts, trial)]


def _add_nothing(evidence: Evidence, trial: TrialResult, read: _ReadTraces) -> Sentence | None:
    return msg("gap_not_rechecked", "no trace could be rechecked")


def _add_latency(evidence: Evidence, trial: TrialResult, read: _ReadTraces) -> Sentence | None:
    """Not the trial's duration, which for a logged trace is how long its checks took."""
    trace = read()[-1]
    answered = {(step.session, step.turn): step.end for step in trace.of_kind("reply")}
    asked = grouped(((step.session, step.turn), step.start) for step in trace.of_kind("user") if step.turn)
    for (session, turn), (start, *_) in asked.items():
        end = answered.get((session, turn))
        if start is None or end is None:
            return msg("gap_untimed_reply", "turn {turn} has no timed reply", turn=turn)
        evidence.latencies.add(max(end - start, 0.0))
    return None if asked else msg("gap_no_turn", "no turn began")


def _add_tool_calls(evidence: Evidence, trial: TrialResult, read: _ReadTraces) -> Sentence | None:
    trace = read()[-1]
    evidence.tool_calls += len(trace.tool_calls)
    evidence.failed_tool_calls += sum(bool(step.error) for step in trace.tool_calls)
    return None if trace.sees_tool() else msg("gap_tools_unseen", "not every tool call is visible")


def _add_fallback(evidence: Evidence, trial: TrialResult, read: _ReadTraces) -> Sentence | None:
    recovery = recovery_of(read()[-1])
    evidence.fell_back += bool(recovery and recovery.fallbacks)
    return None if recovery else msg("gap_calls_unseen", "no call is visible")


def _add_cost(evidence: Evidence, trial: TrialResult, read: _ReadTraces) -> Sentence | None:
    """Not from the trial's `usage`, which does not say why it has no cost."""
    for trace in read():
        if "model" not in trace.observed:
            return msg("gap_models_unseen", "model calls are not visible")
        for step in filter(is_model_call, trace.steps):
            usage = step.usage or {}
            if is_number(usage.get("cost")):
                evidence.cost += usage["cost"]
            elif tools := step.fact("billed_tools"):
                return unpriced_fee(model_name(step), tools)
            elif not was_refused(step):
                if {"input_tokens", "output_tokens"} <= usage.keys():
                    return msg("gap_no_price", '"{model}" has no price. Add it under "prices"', model=model_name(step))
                return msg("gap_no_tokens", "a call reports no tokens")
    return None


def _add_scores(evidence: Evidence, trial: TrialResult, read: _ReadTraces) -> Sentence | None:
    scores = [verdict for verdict in trial.checks if _is_score(verdict)]
    evidence.judged += len(scores)
    if any(verdict.status not in ("pass", "fail") for verdict in scores):
        return msg("gap_no_verdict", "the judge gave no verdict")
    # Inside a combination, a low score may pass.
    if any(verdict.status == "fail" or verdict.check in ("not", "any_of") for verdict in scores):
        from towtank.analysis.review import trial_items

        evidence.low_scores.update(item.key for item in trial_items(trial, lambda: read()[-1]) if item.judge is False)
    return None


def _is_score(verdict: Verdict) -> bool:
    data = verdict.data or {}
    return bool(data.get("judged")) and ("threshold" in data or verdict.status == "error")


_READERS = {
    "unreviewed_low_scores": _add_scores,
    "latency": _add_latency,
    "tool_success": _add_tool_calls,
    "fallback_rate": _add_fallback,
    "cost": _add_cost,
}
"""Each adds a trial to the evidence, or says why it cannot."""
