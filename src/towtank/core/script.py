"""What a scripted model says."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from towtank.core.errors import Source
from towtank.core.shape import BadKey, source_field
from towtank.core.values import show, show_call


@dataclass(slots=True)
class ScriptedCall:
    shorthand: ClassVar[str] = "tool"

    tool: str
    args: Any = field(default_factory=dict)
    """A mapping; or text, which is sent as it is, so that a script can hold malformed arguments."""
    id: str = ""


@dataclass(slots=True)
class ScriptedUsage:
    input_tokens: int = 0
    """Cached ones included."""
    output_tokens: int = 0
    cached_tokens: int = 0

    def __post_init__(self) -> None:
        if min(self.input_tokens, self.output_tokens, self.cached_tokens) < 0:
            raise ValueError("a number of tokens cannot be negative.")
        if self.cached_tokens > self.input_tokens:
            raise BadKey("cached_tokens", '"cached_tokens" are part of "input_tokens", so they cannot be more.')


@dataclass(slots=True)
class ScriptedReply:
    shorthand: ClassVar[str] = "text"

    text: str | None = None
    call: tuple[ScriptedCall, ...] = ()
    """Several calls in one reply are parallel calls."""
    reasoning: str | None = None
    finish: Literal["stop", "length", "filtered"] | None = None
    usage: ScriptedUsage | None = None
    raw: Any = None
    """Served as it is: text or a mapping as the body, a list as the events of a stream."""
    status: int = 200
    source: Source | None = source_field()

    def __post_init__(self) -> None:
        if self.raw is not None:
            if self.text is not None or self.call or self.reasoning or self.finish or self.usage:
                raise BadKey("raw", '"raw" is the whole reply. Remove the keys beside it, apart from "status".')
            if not 200 <= self.status <= 599:
                raise BadKey("status", f'"status" must be from 200 to 599, but is {self.status}.')
        elif self.status != 200:
            raise BadKey("status", '"status" goes with "raw". Add the body to send as "raw".')
        elif self.text is None and not (self.call or self.reasoning or self.finish):
            raise ValueError('a scripted reply needs "text" or "call". For an empty reply, write "".')

    def describe(self) -> str:
        if self.raw is not None:
            return f"raw {show(self.raw, 80)}"
        return ", ".join(show_call(call.tool, call.args) for call in self.call) or show(self.text or "", 80)
