"""Whether a run is good enough. Each suite answers for its own cases."""

import math
from dataclasses import dataclass
from fractions import Fraction

from towtank.core.gate import Gate
from towtank.core.result import CaseResult
from towtank.core.values import count
from towtank.runs.run import Run
from towtank.runs.summary import as_written, pass_rate


@dataclass(frozen=True, slots=True)
class GateResult:
    suite: str
    gate: Gate | None
    """None where the suite has no gate, so that every case must pass."""
    met: bool
    pass_rate: float
    reason: str


def check_gates(run: Run) -> list[GateResult]:
    """One result for each suite that has cases in the run."""
    by_suite: dict[str, list[CaseResult]] = {}
    for case in run.cases:
        by_suite.setdefault(case.info.suite, []).append(case)
    return [_check(suite, run.suites.get(suite), cases) for suite, cases in by_suite.items()]


def run_passed(run: Run) -> bool:
    """A run without cases has shown nothing, and does not pass."""
    return bool(run.cases) and all(result.met for result in check_gates(run))


def percent(share: float | Fraction, places: int = 1) -> str:
    """Rounded down, so that a miss never reads as 100%, or as the rate that it missed."""
    exact = share if isinstance(share, Fraction) else as_written(share)
    return f"{math.floor(exact * 100 * 10**places) / 10**places:.10g}%"


def _check(suite: str, gate: Gate | None, cases: list[CaseResult]) -> GateResult:
    rate = pass_rate(cases)
    if gate is None:
        passed = sum(case.status == "pass" for case in cases)
        reason = f"{passed} of {count(len(cases), 'case')} passed, and without a gate all must"
        return GateResult(suite, None, passed == len(cases), float(rate), reason)
    needed = as_written(gate.pass_rate)
    places = next((places for places in range(1, 8) if (needed * 100 * 10**places).denominator == 1), 8)
    reason = f"pass rate {percent(rate, places)}, needs {percent(needed, places)}"
    return GateResult(suite, gate, rate >= needed, float(rate), reason)
