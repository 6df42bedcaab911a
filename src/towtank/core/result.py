"""The outcome of a trial and of a case."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct, field

from towtank.core.sentences import Sentence, Text
from towtank.core.trace import Trace
from towtank.core.values import Frozen
from towtank.core.verdict import Status, Verdict, worst


class TableRows(Frozen, frozen=True, gc=False):
    """Where in a table a case is written, so that its results can be put beside its rows."""

    file: str
    digest: str
    encoding: str | None = None
    sheet: str | None = None
    header: int = 0
    """The line of the header."""
    column: str = ""
    """One of its names, which tells a text file's separator."""
    lines: tuple[tuple[int, int], ...] = ()
    """The line of each row, with its turn, or with 0 if the row is the whole case."""


class CaseInfo(Frozen, frozen=True, gc=False):
    """What a stored run keeps of a case's definition."""

    id: str
    suite: str = ""
    weight: float = 1
    tags: tuple[str, ...] = ()
    description: str = ""
    source: str = ""
    planned_trials: int = 1
    variant: str = ""
    passes_needed: int | None = None
    """None where every trial must pass."""
    stop_early: bool = False
    prompts: tuple[str, ...] = ()
    """The labels of the system prompts that its variant puts in."""
    inputs: str = ""
    """A digest of all that the agent is given, by which a recheck knows a changed case. Older runs have none."""
    skip: str | None = None
    """Why it does not run, which may be empty. None for a case that does."""
    known_failure: str | None = None
    """Why it is expected to fail, likewise."""
    precondition: str = ""
    rows: TableRows | None = None

    @property
    def written_id(self) -> str:
        """The id without its variant."""
        return self.id.removesuffix(f"[{self.variant}]") if self.variant else self.id

    @property
    def passes_to_pass(self) -> int:
        return min(self.passes_needed or self.planned_trials, self.planned_trials)

    @property
    def failures_to_fail(self) -> int:
        return self.planned_trials - self.passes_to_pass + 1

    @property
    def key(self) -> tuple[str, str]:
        return self.suite, self.id


class TrialResult(Struct):
    """One attempt at a case: its verdicts, and what it used."""

    case: CaseInfo
    number: int
    """From 1."""
    status: Status
    checks: list[Verdict] = field(default_factory=list)
    """One for each written check."""
    problems: list[Verdict] = field(default_factory=list)
    """What went wrong apart from the checks, such as a crash, a timeout, or a fault that never fired."""
    warnings: list[Text] = field(default_factory=list)
    duration: float = 0.0
    usage: dict[str, Any] = field(default_factory=dict)
    output: str = ""
    """What the agent printed."""
    trace: Trace | None = None
    """None once the trial is stored; `Run.trace_of` reads it back."""
    stored_at: tuple[str, int] | None = None
    attempt: int = 1
    earlier_attempts: Sequence["TrialResult"] = ()
    """Those that failed and were retried. `usage` includes theirs."""
    raw_trace: Trace | None = None
    """Where `trace` is redacted: the values as the agent used them, to make further cases from. Never written."""
    definitions: tuple[str, ...] = ()
    """A digest of each check, where the stored trace alone would not give its verdict again."""

    @property
    def is_stale(self) -> bool:
        """A recheck had no trace that speaks for the case."""
        return not self.checks and any(problem.check == "recheck" for problem in self.problems)

    @property
    def passed_on_retry(self) -> bool:
        return self.status == "pass" and bool(self.earlier_attempts)

    @property
    def objections(self) -> list[Verdict]:
        """Everything that kept the trial from passing."""
        return [*self.problems, *(v for v in self.checks if v.status != "pass" and not v.soft)]

    @property
    def soft_failures(self) -> list[Verdict]:
        failures = []
        for verdict in self.checks:
            if verdict.soft and verdict.status != "pass":
                failures.append(verdict)
        return failures

    @property
    def sentence(self) -> Sentence:
        """Why the trial has its status."""
        return next((verdict.sentence for verdict in self.objections if verdict.status == self.status), Sentence())

    @property
    def reason(self) -> str:
        return str(self.sentence)


class CaseResult(Struct):
    """A case's trials, and the status that follows from them."""

    info: CaseInfo
    trials: list[TrialResult] = field(default_factory=list)

    @property
    def status(self) -> Status:
        """`fail` only if the case would have failed whatever its broken, unknown and missing trials had shown."""
        trials, info = self.trials, self.info
        if len(trials) == 1 == info.planned_trials:
            return trials[0].status
        if info.passes_needed is None:
            status = worst(trial.status for trial in trials)
            return "unknown" if status == "pass" and len(trials) < info.planned_trials else status
        if self.passes >= info.passes_to_pass:
            return "pass"
        if self.failures >= info.failures_to_fail:
            return "fail"
        return "error" if any(trial.status == "error" for trial in trials) else "unknown"

    @property
    def is_known_failure(self) -> bool:
        """It failed as expected. An error, or a lack of evidence, is not the failure that is known."""
        return self.info.known_failure is not None and self.status == "fail"

    @property
    def now_passes(self) -> bool:
        return self.info.known_failure is not None and self.status == "pass"

    @property
    def is_settled(self) -> bool:
        """No further trial could change the status."""
        return self.status in ("pass", "fail")

    @property
    def is_flaky(self) -> bool:
        """The agent both passed and failed. A trial that broke or saw nothing says nothing about the agent."""
        return len(self.trials) > 1 and self.passes > 0 and self.failures > 0

    @property
    def trials_saved(self) -> int:
        """Those that stopping early made needless."""
        return max(self.info.planned_trials - len(self.trials), 0) if self.info.stop_early and self.is_settled else 0

    @property
    def trials_not_run(self) -> int:
        """Those that should have run."""
        missing = self.info.planned_trials - len(self.trials)
        return missing - self.trials_saved if missing > 0 else 0

    @property
    def fair_trials(self) -> list[TrialResult]:
        """Those that run whatever the others show. Take rates and times from these, or stopping early biases them."""
        if not self.info.stop_early:
            return self.trials
        return self.trials[: min(self.info.passes_to_pass, self.info.failures_to_fail)]

    @property
    def passes(self) -> int:
        return [trial.status for trial in self.trials].count("pass")

    @property
    def failures(self) -> int:
        return [trial.status for trial in self.trials].count("fail")
