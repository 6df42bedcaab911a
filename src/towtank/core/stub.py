"""Stubs and facts about tools, as a suite writes them."""

from dataclasses import dataclass
from typing import Any, Literal

from towtank.core.errors import Source, unknown_name
from towtank.core.located import line_of_key
from towtank.core.match import Match
from towtank.core.shape import BadKey, build_fields, source_field
from towtank.core.values import UNSET

TOOL_FAULTS = ("error", "timeout")


@dataclass(slots=True)
class ToolFacts:
    effect: Literal["read", "write"] | None = None
    idempotency_key: str | None = None
    """The argument that makes two calls one effect."""
    at: str | None = None
    """The tool's function as `module:attribute`, where it cannot be found from the agent."""
    source: Source | None = source_field()

    @classmethod
    def from_written(cls, value: Any, file: str, line: int) -> "ToolFacts":
        facts = build_fields(cls, value, file, line, "tools")
        if facts.at and file:
            facts.source = Source(file, line_of_key(value, "at", line))
        return facts


@dataclass(slots=True)
class Stub:
    """A match and an action. The first stub that applies to a call answers it."""

    tool: str
    args: Any = UNSET
    times: int | None = None
    returns: Any = UNSET
    fault: str | None = None
    message: str | None = None
    forward: bool = False
    """Let the real tool run, for calls that the tool's other stubs leave over."""
    source: Source | None = source_field()

    def __post_init__(self) -> None:
        self.match.validate()
        if (self.returns is not UNSET) + (self.fault is not None) + self.forward != 1:
            raise ValueError('a stub needs exactly one of "returns", "fault" and "forward".')
        if self.fault is not None and self.fault not in TOOL_FAULTS:
            raise BadKey("fault", unknown_name("tool fault", self.fault, TOOL_FAULTS))
        if self.times is not None and self.times < 1:
            raise BadKey("times", '"times" must be 1 or more.')

    @property
    def match(self) -> Match:
        return Match("tool", self.tool, self.args)
