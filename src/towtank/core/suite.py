"""A suite: an agent, its cases, and what they share."""

from dataclasses import dataclass, field
from pathlib import Path

from towtank.core.agent import AgentSpec
from towtank.core.case import Case, Limits
from towtank.core.check import Check
from towtank.core.errors import Source
from towtank.core.gate import Gate
from towtank.core.shape import HIDDEN, source_field
from towtank.core.stub import Stub, ToolFacts

DEFAULT_TIMEOUT = 60.0
DEFAULT_MAX_STEPS = 100
DEFAULT_CONCURRENCY = 8


@dataclass(slots=True)
class Suite(Limits):
    description: str = ""
    plugins: tuple[str, ...] = ()
    """Modules to import first, for the checks and agent forms that they define."""
    agent: AgentSpec | None = None
    stream: bool = False
    concurrency: int | None = None
    tools: dict[str, ToolFacts] = field(default_factory=dict)
    stubs: tuple[Stub, ...] = ()
    expect: tuple[Check, ...] = ()
    gate: Gate | None = None
    cases: tuple[Case, ...] = ()
    folder: Path = field(default_factory=Path.cwd, compare=False, metadata=HIDDEN)
    """Paths and modules resolve from here, then from the working directory."""
    source: Source | None = source_field()

    def __post_init__(self) -> None:
        self.require_positive("concurrency")

    @property
    def name(self) -> str:
        return self.source.file if self.source else ""
