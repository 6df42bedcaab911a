"""What a scripted model says."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

from towtank.core.errors import Source
from towtank.core.shape import source_field
from towtank.core.values import show, show_call


@dataclass(slots=True)
class ScriptedCall:
    shorthand: ClassVar[str] = "tool"

    tool: str
    args: Any = field(default_factory=dict)
    """A mapping; or text, which is sent as it is, so that a script can hold malformed arguments."""
    id: str = ""


@dataclass(slots=True)
class ScriptedReply:
    shorthand: ClassVar[str] = "text"

    text: str | None = None
    call: tuple[ScriptedCall, ...] = ()
    """Several calls in one reply are parallel calls."""
    source: Source | None = source_field()

    def __post_init__(self) -> None:
        if self.text is None and not self.call:
            raise ValueError('a scripted reply needs "text" or "call". For an empty reply, write "".')

    def describe(self) -> str:
        return ", ".join(show_call(call.tool, call.args) for call in self.call) or show(self.text, 80)
