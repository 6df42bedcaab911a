"""What a scripted model says."""

from dataclasses import asdict, field
from typing import Any, ClassVar, Literal

from towtank.core.errors import Source
from towtank.core.sentences import msg
from towtank.core.shape import BadKey, require_not_negative, require_within, source_field
from towtank.core.values import data_class, show, show_call


@data_class(slots=True)
class ScriptedCall:
    """A tool call that the model asks for."""

    shorthand: ClassVar[str] = "tool"

    tool: str
    args: Any = field(default_factory=dict)
    """A mapping; or text, which is sent as it is, so that a script can hold malformed arguments."""
    id: str = ""


@data_class(slots=True)
class ScriptedUsage:
    """The token counts that a reply reports."""

    input_tokens: int = 0
    """Cached ones included."""
    output_tokens: int = 0
    cached_tokens: int = 0

    def __post_init__(self) -> None:
        require_not_negative(**asdict(self))
        if self.cached_tokens > self.input_tokens:
            reason = msg(
                "too_many_cached_tokens", '"cached_tokens" are part of "input_tokens", so they cannot be more.'
            )
            raise BadKey("cached_tokens", reason)


@data_class(slots=True)
class When:
    """The requests that a reply is for. All that is given must hold."""

    shorthand: ClassVar[str] = "prompt"

    prompt: str = ""
    """A text in one of its messages."""
    tool: str = ""
    """A tool that it offers."""
    schema: str = ""
    """The title of the schema that it wants the reply in, or one of its fields."""
    model: str = ""
    """`*` stands for any text."""

    def __post_init__(self) -> None:
        if not (self.prompt or self.tool or self.schema or self.model):
            raise ValueError(msg("when_empty", '"when" needs "prompt", "tool", "schema" or "model".'))


@data_class(slots=True)
class ScriptedReply:
    """The model's answer to one request."""

    shorthand: ClassVar[str] = "text"

    text: str | None = None
    """What the model says. A reply that is only text may be written bare."""
    call: tuple[ScriptedCall, ...] = ()
    """A tool's name, or `{tool, args, id}`. A list is parallel calls. `args` as text is sent unparsed."""
    reasoning: str | None = None
    """What the model thinks."""
    finish: Literal["stop", "length", "filtered"] | None = None
    """`stop`, `length` or `filtered`."""
    usage: ScriptedUsage | None = None
    """`input_tokens` (cached ones included), `output_tokens` and `cached_tokens`. By default they are estimated."""
    raw: Any = None
    """Served as it is: text or a mapping as the body, a list as a stream's events. End Chat's with "[DONE]"."""
    status: int = 200
    """The HTTP status of `raw`."""
    forever: "ScriptedReply | None" = None
    """`forever: REPLY` answers this request and every later one."""
    when: When | None = None
    """The request that it is for."""
    source: Source | None = source_field()

    def __post_init__(self) -> None:
        if self.forever is not None:
            self._require_repeatable(self.forever)
        elif self.raw is not None:
            if self.text is not None or self.call or self.reasoning or self.finish or self.usage:
                reason = msg(
                    "keys_beside_raw", '"raw" is the whole reply. Remove the keys beside it, apart from "status".'
                )
                raise BadKey("raw", reason)
            require_within("status", self.status, 200, 599)
        elif self.status != 200:
            reason = msg("status_without_raw", '"status" goes with "raw". Add the body to send as "raw".')
            raise BadKey("status", reason)
        elif self.text is None and not (self.call or self.reasoning or self.finish):
            reason = msg("reply_empty", 'a scripted reply needs "text" or "call". For an empty reply, write "".')
            raise ValueError(reason)

    def _require_repeatable(self, reply: "ScriptedReply") -> None:
        beside = (self.text, self.call or None, self.reasoning, self.finish, self.usage, self.raw)
        if self.status != 200 or any(value is not None for value in beside):
            reason = msg("keys_beside_forever", '"forever" holds the whole reply. Indent the keys beside it under it.')
            raise BadKey("forever", reason)
        if reply.forever:
            raise BadKey("forever", msg("forever_nested", '"forever" cannot hold another "forever". Remove one.'))
        if any(call.id for call in reply.call):
            reason = msg("id_under_forever", 'a call under "forever" gets a new id each time. Remove its "id".')
            raise BadKey("forever", reason)

    @property
    def aim(self) -> When | None:
        """`when` may stand beside `forever`, or under it."""
        return self.when or (self.forever.when if self.forever else None)

    def for_request(self, request: dict[str, Any]) -> "ScriptedReply":
        """A subclass may make its reply from the request, which is a model step's input."""
        return self

    def describe(self) -> str:
        if self.forever:
            return f"forever {self.forever.describe()}"
        if self.raw is not None:
            return f"raw {show(self.raw, 80)}"
        return ", ".join(show_call(call.tool, call.args) for call in self.call) or show(self.text or "", 80)
