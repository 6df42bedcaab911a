"""The figures of a run. Every planned case is in every denominator, whatever became of it."""

import statistics
from collections import Counter
from collections.abc import Iterable, Sequence
from fractions import Fraction
from math import comb
from typing import Any

from towtank.core.result import CaseResult
from towtank.core.usage import sum_usage
from towtank.core.verdict import STATUSES
from towtank.runs.routing import routing_figures
from towtank.runs.rule_counts import rule_counts
from towtank.runs.run import Run


def summarize(run: Run) -> dict[str, Any]:
    statuses = Counter(case.status for case in run.cases)
    pass_hat_k, pass_at_k = _by_number_of_trials(run.cases)
    return {
        "cases": len(run.cases),
        **{status: statuses[status] for status in STATUSES},
        "pass_rate": float(pass_rate(run.cases)),
        "pass_hat_k": pass_hat_k,
        "pass_at_k": pass_at_k,
        "trials": sum(len(case.trials) for case in run.cases),
        "trials_not_run": sum(case.trials_not_run for case in run.cases),
        "usage": total_usage(run.cases),
        **({"variants": variants} if (variants := by_variant(run)) else {}),
        **({"routing": routing} if (routing := routing_figures(run.cases)) else {}),
        **({"rules": rules} if (rules := rule_counts(run)) else {}),
    }


def by_variant(run: Run) -> dict[str, dict[str, Any]]:
    groups: dict[str, list[CaseResult]] = {}
    for case in run.cases:
        if case.info.variant:
            groups.setdefault(case.info.variant, []).append(case)
    return {name: _variant_figures(cases) for name, cases in groups.items()}


def _variant_figures(cases: list[CaseResult]) -> dict[str, Any]:
    seconds = [trial.duration for case in cases for trial in case.trials]
    return {
        "cases": len(cases),
        "pass": sum(case.status == "pass" for case in cases),
        "pass_rate": float(pass_rate(cases)),
        "median_seconds": statistics.median(seconds) if seconds else None,
        "usage": total_usage(cases),
        **({"routing": routing} if (routing := routing_figures(cases)) else {}),
    }


def total_usage(cases: Iterable[CaseResult]) -> dict[str, Any]:
    return sum_usage(trial.usage for case in cases for trial in case.trials)


def pass_rate(cases: Sequence[CaseResult]) -> Fraction:
    """The weighted share of cases that passed; 0 when there are none."""
    total = _weight(cases)
    return _weight(case for case in cases if case.status == "pass") / total if total else Fraction(0)


def as_written(number: float) -> Fraction:
    """0.95 as 19/20, not as the nearest binary fraction, so that a gate is exact at its boundary."""
    return Fraction(str(number))


def _weight(cases: Iterable[CaseResult]) -> Fraction:
    weights = Counter(case.info.weight for case in cases)
    return sum((as_written(weight) * times for weight, times in weights.items()), Fraction(0))


def _by_number_of_trials(cases: Sequence[CaseResult]) -> tuple[dict[str, float], dict[str, float]]:
    """The chances that all, and that any, of k trials pass: plain means over cases, for each k that all cases have."""
    outcomes = Counter((max(len(case.trials) + case.trials_not_run, 1), case.passes) for case in cases)
    every, some = {}, {}
    for k in range(1, min((trials for trials, _ in outcomes), default=0) + 1):
        all_pass = none_pass = Fraction(0)
        for (trials, passes), times in outcomes.items():
            all_pass += Fraction(times * comb(passes, k), comb(trials, k))
            none_pass += Fraction(times * comb(trials - passes, k), comb(trials, k))
        every[str(k)] = float(all_pass / len(cases))
        some[str(k)] = float(1 - none_pass / len(cases))
    return every, some
