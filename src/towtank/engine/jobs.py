"""A case made ready to run, and what the cases of a suite share."""

from dataclasses import dataclass, field
from typing import Any

from towtank.core.agent import Driver
from towtank.core.case import Case
from towtank.core.errors import InputError
from towtank.core.recording import Mode
from towtank.core.result import CaseInfo
from towtank.core.suite import DEFAULT_MAX_STEPS, DEFAULT_TIMEOUT, Suite
from towtank.core.trace import Trace
from towtank.engine.stage import Stage
from towtank.stubs.recording.case_recording import CaseRecording
from towtank.stubs.recording.secrets import environment_secrets
from towtank.stubs.toolbox import Toolbox


@dataclass(frozen=True, slots=True)
class Options:
    """Settings from the command line. They override a suite's."""

    repeat: int | None = None
    concurrency: int | None = None
    timeout: float | None = None
    mode: Mode = "live"
    only_missing: bool = False
    prune: bool = False

    def require_consistent(self, prefix: str = "--") -> None:
        """`prefix` is how the front end's flags begin."""
        if self.only_missing and self.mode != "record":
            raise InputError(f"{prefix}only-missing needs {prefix}mode record, so nothing ran.")
        if self.prune and self.mode == "live":
            raise InputError(f"{prefix}prune needs {prefix}mode replay or {prefix}mode record, so nothing ran.")


@dataclass(eq=False, slots=True)
class Rig:
    """A suite with its agent loaded and its tools hooked."""

    suite: Suite
    options: Options
    driver: Driver
    toolbox: Toolbox
    concurrency: int
    stage: Stage = field(init=False)
    named_tools: set[str] = field(default_factory=set)
    shared: dict[str, Any] = field(default_factory=dict)
    """For `CheckContext.shared`."""
    secrets: set[str] = field(default_factory=environment_secrets)
    """Read once the agent is imported, since that may load a `.env` file."""

    def __post_init__(self) -> None:
        self.stage = Stage(self.suite, self.driver, self.options.mode)
        if token := self.stage.settings.token:
            self.secrets.add(token)


@dataclass(eq=False, slots=True)
class Job:
    rig: Rig
    case: Case
    info: CaseInfo
    traces: tuple[Trace, ...] = ()
    """For a case that is checked against logs: one for each trial."""
    recording: CaseRecording | None = None

    @property
    def suite(self) -> Suite:
        return self.rig.suite

    @property
    def timeout(self) -> float:
        return self.rig.options.timeout or self.case.timeout or self.suite.timeout or DEFAULT_TIMEOUT

    @property
    def max_steps(self) -> int:
        return self.case.max_steps or self.suite.max_steps or DEFAULT_MAX_STEPS
