"""The figures of a run. Every planned case is in every denominator, whatever became of it.

For c passes in n trials, pass^k is C(c, k) / C(n, k) and pass@k is 1 - C(n - c, k) / C(n, k). Where repeats stop early
at k passes, pass^j is given for j ≤ k and pass@j for j ≤ n - k + 1. Latency, routing and the rates of checks then use
each case's first min(k, n - k + 1) trials.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from itertools import repeat, zip_longest
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from towtank.analysis.prompts import variant_prompts
from towtank.analysis.statistics import estimate, grouped, samples_needed, weighted_share
from towtank.core.result import CaseResult, TrialResult
from towtank.core.trace import sum_usage
from towtank.core.verdict import STATUSES
from towtank.store.run import Run

PERCENTILES = (50, 90, 95, 99)
_OUTCOMES = (*STATUSES, "skipped")
_Kind = tuple[str, str, str, str]
"""A verdict's group, check, rule and outcome."""
_OF_TRIGGERS = ("triggered", "kept", "broken", "undecided")
NOWHERE, UNSEEN = "(none)", "(unknown)"
_USUAL_TOPS = (1, 3, 5)


def summarize(run: Run) -> dict[str, Any]:
    """Plain JSON, whose keys docs/reports.md lists. Rates run from 0 to 1, and intervals are `[low, high]` at 95%."""
    cases = run.cases
    tags = grouped((tag, case) for case in cases if case.info.tags for tag in set(case.info.tags))
    return main_figures(run) | {
        **repeat_figures(cases),
        "latency": _latency_figures(cases),
        "tags": {tag: _case_figures(tags[tag]) for tag in sorted(tags)},
    }


def main_figures(run: Run) -> dict[str, Any]:
    """The summary without the figures of repeats, times and tags."""
    cases = run.cases
    trials = [trial for case in cases for trial in case.trials]
    checks, rule_rates = _check_figures(cases, trials)
    used = {key for group in checks.values() for key in group["by_check"]}
    counted = _rule_counts(cases) if "rule" in used else {}
    rules = {name: counts | {"pass_rate": rule_rates.get(name)} for name, counts in counted.items()}
    known = [case for case in cases if case.info.known_failure is not None]
    short = [case for case in cases if len(case.trials) < case.info.planned_trials]
    varied = grouped((case.info.variant, case) for case in cases if case.info.variant)
    variants = {name: _variant_figures(run, group) for name, group in varied.items()}
    return {
        **_case_figures(cases),
        "skipped": len(run.skipped),
        "known_failures": sum(case.is_known_failure for case in known),
        "now_passing": sum(case.now_passes for case in known),
        "trials": len(trials),
        "trials_not_run": sum(case.trials_not_run for case in short),
        "trials_saved": sum(case.trials_saved for case in short),
        "checks": checks,
        "usage": sum_usage([trial.usage for trial in trials]),
        **({"variants": variants} if variants else {}),
        **(_routing(cases) if "routed" in used else {}),
        **({"rules": rules} if rules else {}),
    }


def _case_figures(cases: Sequence[CaseResult]) -> dict[str, Any]:
    """`{cases, pass, fail, error, unknown, pass_rate, pass_rate_interval, effective_cases}`. The rate is weighted."""
    statuses = [case.status for case in cases]
    passed = [status == "pass" for status in statuses]
    found = estimate(zip(cases, passed, strict=True))
    return {
        "cases": len(cases),
        **{status: statuses.count(status) for status in STATUSES},
        "pass_rate": float(weighted_share(cases, passed)),
        "pass_rate_interval": [found.low, found.high],
        "effective_cases": round(found.effective_cases, 2),
    }


def _variant_figures(run: Run, cases: list[CaseResult]) -> dict[str, Any]:
    latency, repeats, prompts = _latency_figures(cases), repeat_figures(cases), variant_prompts(run, cases)
    return {
        **_case_figures(cases),
        "pass_hat_k": repeats["pass_hat_k"],
        "pass_at_k": repeats["pass_at_k"],
        "latency": latency,
        "median_seconds": latency["p50"],
        "usage": _total_usage(cases),
        **_routing(cases),
        **({"prompts": prompts} if prompts else {}),
    }


def _total_usage(cases: Iterable[CaseResult]) -> dict[str, Any]:
    return sum_usage(trial.usage for case in cases for trial in case.trials)


def _latency_figures(cases: Iterable[CaseResult]) -> dict[str, float | None]:
    """Seconds for a trial. A percentile is None with too few trials for one to lie beyond it."""
    seconds: list[float] = []
    measured = 0
    for case in cases:
        fair = case.fair_trials
        measured += len(fair)
        # Without this, a case that stops early would count for less than one that does not.
        if case.info.stop_early and fair:
            fair = [fair[n % len(fair)] for n in range(case.info.planned_trials)]
        for trial in fair:
            # As it is stored, so that a run gives the same figures when it is read back.
            seconds.append(round(trial.duration, 6))
    seconds.sort()
    enough = [percent for percent in PERCENTILES if measured >= (1 if percent == 50 else samples_needed(percent))]
    return {
        "mean": math.fsum(seconds) / len(seconds) if seconds else None,
        **{f"p{percent}": _percentile(seconds, percent) if percent in enough else None for percent in PERCENTILES},
    }


def _percentile(ordered: Sequence[float], percent: int) -> float:
    rank, rest = divmod((len(ordered) - 1) * percent, 100)
    return ordered[rank] + (ordered[rank + 1] - ordered[rank]) * rest / 100 if rest else ordered[rank]


def _check_figures(
    cases: Sequence[CaseResult], trials: list[TrialResult]
) -> tuple[dict[str, Any], dict[str, float | None]]:
    """The summary's `checks`, and the pass rate of each rule."""
    seen = Counter(_kinds(trials))
    early = [case for case in cases if case.info.stop_early]
    weights: dict[_Kind, float] = defaultdict(float, seen - Counter(_kinds(t for case in early for t in case.trials)))
    # The fair trials of a case that stops early stand for all that it planned.
    for case in early:
        for kind in _kinds(case.fair_trials):
            weights[kind] += case.info.planned_trials / len(case.fair_trials)

    def tally(kinds: Iterable[_Kind]) -> dict[str, Any]:
        by_outcome = grouped((kind[-1], kind) for kind in kinds)
        counts = {outcome: sum(seen[kind] for kind in by_outcome.get(outcome, ())) for outcome in _OUTCOMES}
        shares = {status: sum(weights[kind] for kind in by_outcome.get(status, ())) for status in STATUSES}
        asked = sum(shares.values())
        return {"verdicts": sum(counts.values()), **counts, "pass_rate": shares["pass"] / asked if asked else None}

    figures = {}
    for group in ("deterministic", "judged", "soft"):
        kinds = [kind for kind in seen if kind[0] == group]
        by_check = grouped((kind[1], kind) for kind in kinds)
        figures[group] = tally(kinds) | {"by_check": {check: tally(by_check[check]) for check in sorted(by_check)}}
    by_rule = grouped((kind[2], kind) for kind in seen)
    return figures, {rule: tally(kinds)["pass_rate"] for rule, kinds in by_rule.items()}


def _kinds(trials: Iterable[TrialResult]) -> Iterator[_Kind]:
    for trial in trials:
        for verdict in trial.checks:
            outcome: str = verdict.status
            group, rule = "deterministic", ""
            if data := verdict.data:
                group = "judged" if data.get("judged") else group
                rule = data.get("rule", "") if verdict.check == "rule" else ""
                outcome = "skipped" if outcome == "unknown" and data.get("skipped") else outcome
            yield "soft" if verdict.soft else group, verdict.check, rule, outcome


def _rule_counts(cases: Iterable[CaseResult]) -> dict[str, dict[str, Any]]:
    """By rule name: what became of its triggers, its verdicts by status, and the cases that broke it.

    `never_triggered` marks a rule that the run did not put to the test, however many cases passed.
    """
    counts: dict[str, dict[str, Any]] = {}
    for case in cases:
        for verdict in (verdict for trial in case.trials for verdict in trial.checks):
            if verdict.check != "rule" or not verdict.data:
                continue
            zeros = dict.fromkeys((*_OF_TRIGGERS, *STATUSES), 0)
            figures = counts.setdefault(verdict.data["rule"], {**zeros, "broken_in": []})
            figures[verdict.status] += 1
            for key in _OF_TRIGGERS:
                figures[key] += verdict.data[key]
            if verdict.status == "fail" and figures["broken_in"][-1:] != [case.info.id]:
                figures["broken_in"].append(case.info.id)
    return {name: figures | {"never_triggered": not figures["triggered"]} for name, figures in counts.items()}


class _Draws(Struct, frozen=True, gc=False):
    """A case's trials, of which any order was as likely as the one that came."""

    trials: int
    passes: int
    last_passed: bool | None = None
    """Where repeats stop early the last trial is the deciding one, so it is held apart from the others."""

    def chances(self, *, passing: bool) -> Iterator[Fraction]:
        """For k from 1, the chance over those orders that the first k trials all passed, or none. It has no bias."""
        alike, chance = self.passes if passing else self.trials - self.passes, Fraction(1)
        for drawn in range(self.trials):
            chance *= Fraction(alike - drawn, self.trials - drawn)
            yield chance
        yield from repeat(chance * (self.last_passed == passing))


def repeat_figures(cases: Sequence[CaseResult]) -> dict[str, Any]:
    """`pass_hat_k` and `pass_at_k` are plain means over cases, for each k that every case can speak for."""
    draws = [_draws(case) for case in cases]
    counts = Counter(draws)
    limits = {_largest_k(case) for case in cases} or {(0, 0)}

    def means(most: int, *, passing: bool) -> Iterator[tuple[int, Fraction]]:
        series = [(times, each.chances(passing=passing)) for each, times in counts.items()]
        for k in range(1, most + 1):
            yield k, sum((times * next(chances) for times, chances in series), Fraction()) / len(cases)

    figures: dict[str, Any] = {
        "pass_hat_k": {str(k): float(mean) for k, mean in means(min(a for a, _ in limits), passing=True)},
        "pass_at_k": {str(k): float(1 - mean) for k, mean in means(min(b for _, b in limits), passing=False)},
        "flaky": [],
    }
    repeats = max((case.info.planned_trials for case in cases), default=0)
    if repeats > 1:
        shares = {each: float(next(each.chances(passing=True))) for each in counts}
        found = estimate(zip(cases, map(shares.__getitem__, draws), strict=True), repeats)
        figures["trial_pass_rate"] = {
            "rate": found.rate,
            "interval": [found.low, found.high],
            "standard_error": found.standard_error,
        }
        figures["flaky"] = [
            {"suite": case.info.suite, "id": case.info.id, "passes": case.passes, "trials": len(case.trials)}
            for case in cases
            if case.is_flaky
        ]
    return figures


def _draws(case: CaseResult) -> _Draws:
    lost = case.trials_not_run
    if case.info.stop_early and case.trials and not lost:
        last_passed = case.trials[-1].status == "pass"
        return _Draws(len(case.trials) - 1, case.passes - last_passed, last_passed)
    return _Draws(max(len(case.trials) + lost, 1), case.passes)


def _largest_k(case: CaseResult) -> tuple[int, int]:
    """For pass^k and pass@k. A streak longer than the one that stops the repeats can never be seen."""
    if case.info.stop_early:
        return case.info.passes_to_pass, case.info.failures_to_fail
    trials = max(len(case.trials), case.info.planned_trials) or 1
    return trials, trials


def _routing(cases: Sequence[CaseResult]) -> dict[str, Any]:
    figures = routing_figures([_fair_part(case) if case.info.stop_early else case for case in cases])
    return {"routing": figures} if figures else {}


def _fair_part(case: CaseResult) -> CaseResult:
    certain = min(case.info.passes_to_pass, case.info.failures_to_fail)
    return CaseResult(replace(case.info, planned_trials=certain, stop_early=False), case.fair_trials)


def routing_figures(cases: Iterable[CaseResult]) -> dict[str, Any]:
    """Each `routed` check of each trial is one decision. One whose route was not seen counts as a miss."""
    decisions = list(_decisions(cases))
    if not decisions:
        return {}
    seen = [data for data in decisions if "ranks" in data]
    # The least k at which a decision is right. Several intents in the first places are right at any k.
    ranked = [data["ranks"] for data in seen if None not in data["ranks"]]
    needed = Counter(1 if max(ranks) == len(ranks) else max(ranks) for ranks in ranked)
    longest = max((data["candidates"] for data in seen), default=1)
    tops = {1, *(k for k in _USUAL_TOPS if k <= longest), *(data["top"] for data in decisions if "top" in data)}
    confusion: dict[str, dict[str, int]] = {}
    for (expected, routed), times in sorted(Counter(pair for data in decisions for pair in _pairs(data)).items()):
        confusion.setdefault(expected, {})[routed] = times
    return {
        "decisions": len(decisions),
        "exact": needed[1],
        "unseen": len(decisions) - len(seen),
        "accuracy": needed[1] / len(decisions),
        "top_k_accuracy": {
            str(k): sum(times for least, times in needed.items() if least <= k) / len(decisions) for k in sorted(tops)
        },
        "confusion": confusion,
    }


def _decisions(cases: Iterable[CaseResult]) -> Iterator[dict[str, Any]]:
    for case in cases:
        for trial in case.trials:
            for verdict in trial.checks:
                if verdict.check == "routed":
                    data = verdict.data or {}
                    yield data
                    if trial is case.trials[0]:
                        yield from [{"expected": data.get("expected", [UNSEEN])}] * case.trials_not_run


def _pairs(data: dict[str, Any]) -> list[tuple[str, str]]:
    """One cell for each expected route. Those that were missed pair, in order, with the routes taken in their place."""
    expected = data.get("expected", [UNSEEN])
    if "routed" not in data:
        return [(name, UNSEEN) for name in expected]
    missed = [name for name in expected if name not in data["routed"]]
    instead = [name for name in data["routed"] if name not in expected]
    return [
        *((name, name) for name in expected if name not in missed),
        *zip_longest(missed, instead, fillvalue=NOWHERE),
    ]
