"""The figures of one variant under load, and whether they meet the goal.

Success is passes over all trials and dropped arrivals, with Wilson's interval. Throughput is finished trials a second,
from the first start to the last end. A wait for a shared agent or for the gateway is no latency.
"""

from collections import Counter
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

from towtank.analysis.calls import recovery_of
from towtank.analysis.statistics import Latencies, as_written, percent, samples_needed, wilson_interval
from towtank.commands.calls import has_fired, trace_of
from towtank.core.result import TrialResult
from towtank.core.sentences import Sentence, msg
from towtank.core.stub import Stub
from towtank.core.trace import sum_usage
from towtank.core.verdict import STATUSES

PERCENTILES = (50, 95, 99)
_CALL_COUNTS = ("retries", "fallbacks", "tool_calls", "failed_tool_calls")


@dataclass
class VariantTally:
    """The figures of one variant. A trial is counted and let go, so memory stays flat."""

    variant: str
    limit: int
    """The most trials that may be in flight."""
    unfired: list[Stub]
    statuses: Counter[str] = field(default_factory=Counter)
    latencies: Latencies = field(default_factory=Latencies)
    seconds: float = 0.0
    """From the first start to the last end."""
    agent_seconds: float = 0.0
    held_seconds: float = 0.0
    """For which towtank kept trials from the agent."""
    peak: int = 0
    queued: int = 0
    """Arrivals that waited for a place in flight."""
    dropped: int = 0
    """Arrivals that never got one."""
    longest_lag: float = 0.0
    """Of an arrival that started late although nothing was queued."""
    calls: Counter[str] = field(default_factory=Counter)
    usage: dict[str, Any] = field(default_factory=dict)
    failures: dict[tuple[str, str, str], dict[str, Any]] = field(default_factory=dict)

    def add(self, result: TrialResult, waited: float = 0.0) -> None:
        self.statuses[result.status] += 1
        self.agent_seconds += result.duration
        self.usage = sum_usage([self.usage, result.usage])
        if result.status != "error":
            self.latencies.add(waited + result.duration)
        trace = trace_of(result)
        if recovery := recovery_of(trace):
            self.calls.update(recovery._asdict() | {"seen": 1, "fell_back": bool(recovery.fallbacks)})
        self.unfired = [stub for stub in self.unfired if not has_fired(stub, trace)]
        if result.status != "pass":
            check = next((verdict.check for verdict in result.objections if verdict.status == result.status), "")
            first: dict[str, Any] = {"case": result.case.id, "status": result.status, "check": check}
            first |= {"reason": result.sentence, "code": result.sentence.code, "count": 0}
            self.failures.setdefault((result.case.id, result.status, check), first)["count"] += 1

    @property
    def offered(self) -> int:
        return self.statuses.total() + self.dropped

    @property
    def success(self) -> Fraction:
        return Fraction(self.statuses["pass"], self.offered or 1)

    def misses(self, min_success: float, max_p95: float | None) -> list[Sentence]:
        """Why the goal is not met."""
        if not self.statuses:
            return [msg("no_trial_finished", "no trial finished")]
        misses = [
            msg(
                "load_fault_never_fired",
                'the "{fault}" fault on {target} never fired, so it was not tested',
                fault=s.fault,
                target=s.target,
            )
            for s in self.unfired
        ]
        if self.success < as_written(min_success):
            misses.append(
                msg(
                    "load_success_too_low",
                    "success is {success}, below {min_success}",
                    success=percent(self.success),
                    min_success=percent(min_success, 4),
                )
            )
        if max_p95 is not None:
            p95 = self.latencies.percentile(95)
            if p95 is None:
                misses.append(
                    msg(
                        "p95_lacks_trials",
                        "p95 needs {needed} trials, but has {count}",
                        needed=samples_needed(95),
                        count=len(self.latencies),
                    )
                )
            elif p95 > max_p95:
                misses.append(msg("p95_too_high", "p95 is {p95:.4g} s, above {max_p95:g} s", p95=p95, max_p95=max_p95))
        return misses

    def record(self, misses: list[Sentence]) -> dict[str, Any]:
        trials, calls, seconds = self.statuses.total(), self.calls, self.seconds or 1
        latency = {f"p{each}": self.latencies.percentile(each) for each in PERCENTILES}
        return {
            "variant": self.variant,
            "passed": not misses,
            "misses": misses,
            "trials": trials,
            **{status: self.statuses[status] for status in STATUSES},
            "queued": self.queued,
            "dropped": self.dropped,
            "success_rate": float(self.success),
            "success_interval": wilson_interval(self.statuses["pass"], self.offered),
            "latency": {"samples": len(self.latencies), **latency, "max": self.latencies.longest},
            "seconds": round(self.seconds, 6),
            "throughput": trials / seconds,
            "in_flight": {"limit": self.limit, "peak": self.peak, "mean": self.agent_seconds / seconds},
            **{key: calls[key] if calls else None for key in _CALL_COUNTS},
            "fallback_rate": calls["fell_back"] / calls["seen"] if calls else None,
            "usage": self.usage,
            "failures": sorted(self.failures.values(), key=lambda failure: -failure["count"]),
        }
