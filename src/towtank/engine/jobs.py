"""A case made ready to run, and what the cases of a suite share."""

from dataclasses import dataclass, field
from typing import Any

from towtank.core.agent import Driver
from towtank.core.case import Case
from towtank.core.result import CaseInfo
from towtank.core.suite import DEFAULT_MAX_STEPS, DEFAULT_TIMEOUT, Suite
from towtank.core.trace import Trace
from towtank.stubs.toolbox import Toolbox


@dataclass(frozen=True, slots=True)
class Options:
    """Settings from the command line. They override a suite's."""

    repeat: int | None = None
    concurrency: int | None = None
    timeout: float | None = None


@dataclass(eq=False, slots=True)
class Rig:
    """A suite with its agent loaded and its tools hooked."""

    suite: Suite
    options: Options
    driver: Driver
    toolbox: Toolbox
    concurrency: int
    named_tools: set[str] = field(default_factory=set)
    shared: dict[str, Any] = field(default_factory=dict)
    """For `CheckContext.shared`."""


@dataclass(eq=False, slots=True)
class Job:
    rig: Rig
    case: Case
    info: CaseInfo
    traces: tuple[Trace, ...] = ()
    """For a case that is checked against logs: one for each trial."""

    @property
    def suite(self) -> Suite:
        return self.rig.suite

    @property
    def timeout(self) -> float:
        return self.rig.options.timeout or self.case.timeout or self.suite.timeout or DEFAULT_TIMEOUT

    @property
    def max_steps(self) -> int:
        return self.case.max_steps or self.suite.max_steps or DEFAULT_MAX_STEPS
