"""The outcome of a trial and of a case."""

from dataclasses import dataclass, field
from typing import Any

from towtank.core.trace import Trace
from towtank.core.verdict import Status, Verdict, worst


@dataclass(frozen=True, slots=True)
class CaseInfo:
    """What a stored run keeps of a case's definition."""

    id: str
    suite: str = ""
    weight: float = 1
    tags: tuple[str, ...] = ()
    description: str = ""
    source: str = ""
    planned_trials: int = 1
    variant: str = ""

    @property
    def key(self) -> tuple[str, str]:
        return self.suite, self.id


@dataclass(slots=True)
class TrialResult:
    case: CaseInfo
    number: int
    """From 1."""
    status: Status
    checks: list[Verdict] = field(default_factory=list)
    """One for each written check."""
    problems: list[Verdict] = field(default_factory=list)
    """What went wrong apart from the checks, such as a crash, a timeout, or a fault that never fired."""
    warnings: list[str] = field(default_factory=list)
    duration: float = 0.0
    usage: dict[str, Any] = field(default_factory=dict)
    output: str = ""
    """What the agent printed."""
    trace: Trace | None = None
    """None once the trial is stored; `Run.trace_of` reads it back."""
    stored_at: tuple[str, int] | None = field(default=None, compare=False)
    attempt: int = 1
    earlier_attempts: list["TrialResult"] = field(default_factory=list)
    """Those that failed and were retried. `usage` includes theirs."""

    @property
    def passed_on_retry(self) -> bool:
        return self.status == "pass" and bool(self.earlier_attempts)

    @property
    def objections(self) -> list[Verdict]:
        """Everything that kept the trial from passing."""
        return [*self.problems, *(v for v in self.checks if v.status != "pass" and not v.soft)]

    @property
    def soft_failures(self) -> list[Verdict]:
        return [verdict for verdict in self.checks if verdict.soft and verdict.status != "pass"]

    @property
    def reason(self) -> str:
        return next((verdict.reason for verdict in self.objections if verdict.status == self.status), "")


@dataclass(slots=True)
class CaseResult:
    info: CaseInfo
    trials: list[TrialResult] = field(default_factory=list)

    @property
    def status(self) -> Status:
        status = worst(trial.status for trial in self.trials)
        return "unknown" if status == "pass" and self.trials_not_run else status

    @property
    def trials_not_run(self) -> int:
        return max(self.info.planned_trials - len(self.trials), 0)

    @property
    def passes(self) -> int:
        return sum(trial.status == "pass" for trial in self.trials)
