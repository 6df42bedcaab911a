"""What the engine needs from a driver."""

import base64
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

from msgspec import Struct, field

from towtank.core.choice import Choice
from towtank.core.errors import CannotTest, Source
from towtank.core.registry import Registry
from towtank.core.sentences import Sentence, Text, msg
from towtank.core.shape import source_field
from towtank.core.trace import Unread
from towtank.core.values import UNSET, data_class

NO_PLACE_FOR_ARGUMENTS = msg(
    "variant_args_unusable", 'a variant\'s "args" need an agent that is a function or a factory'
)


class Answer(Struct):
    """An agent's reply to one turn, with whatever it reported about itself."""

    reply: Any
    tool_calls: list[dict[str, Any]] | None = None
    """`{name, args, result}` or `{name, args, error}`. An empty list says that no tool ran; None says nothing.

    `args` is None where the agent did not report them. `unanswered: True` says that the outcome is not known.
    """
    route: Any = None
    state: Any = UNSET
    asides: Sequence[str] = ()
    """Other texts that the user saw in this turn, such as a remark beside a tool call."""
    media: Sequence[dict[str, Any]] = ()
    """As in `Step.media`."""
    unread: Sequence[Unread] = ()


class Attachment(NamedTuple):
    """An image or file that goes with the user's text."""

    path: Path
    media_type: str
    data: bytes

    @property
    def kind(self) -> str:
        """As a `type` in `Step.media`."""
        kind = self.media_type.partition("/")[0]
        return kind if kind in ("image", "audio", "video") else "file"

    @property
    def encoded(self) -> str:
        return base64.b64encode(self.data).decode()

    @property
    def url(self) -> str:
        return f"data:{self.media_type};base64,{self.encoded}"

    def refused(self, why: Sentence) -> CannotTest:
        return CannotTest(
            msg("attachment_refused", 'the turn attaches "{name}", but {why}', name=self.path.name, why=why)
        )


class SessionOptions(Struct):
    """What a driver is told when a session starts."""

    session_id: str
    history: Sequence[dict[str, Any]] = ()
    stream: bool = False
    max_context_tokens: int | None = None
    watch: Callable[[object], None] = lambda _: None
    """Call with any object made for this session, before it runs, so that its tools are intercepted."""
    arguments: Mapping[str, Any] = {}
    """A variant's keyword arguments for the factory or function."""
    shared: bool = False
    """Talk to the agent object itself and not to a copy, as a server with one global agent would."""
    headers: Mapping[str, str] = {}
    """For an agent in another process to pass on, so that its requests and spans can be matched to the trial."""
    user_id: str = ""
    """The same in all of one user's sessions in a trial. Without one, the session is a user of its own."""
    agent: str = ""
    """Which of the suite's `agents` is addressed, if any."""
    common: dict[Any, Any] = field(default_factory=dict)
    """The same for all of the trial's sessions, for what a driver keeps between them."""
    context: Any = UNSET
    """The suite's and the case's `context` as one, with each `factory` imported. It must not be changed."""

    def __post_init__(self) -> None:
        self.user_id = self.user_id or self.session_id


class Session:
    """One conversation with the agent. Where a case's turns overlap, so do the calls of `say`."""

    subject: object = None
    """The Python object that is spoken to, for a state probe."""
    needs_closing: bool = True
    """False if it holds nothing, not even a thread."""
    excuses: Mapping[str, Sentence] = {}
    """Texts which show that an exception of the agent's comes of what towtank gave it, each with the explanation."""

    async def say(self, text: str) -> Answer:
        """Raise `AgentFailure` when the agent reports a failure, and `CannotTest` when it cannot be reached."""
        raise NotImplementedError

    async def say_with(self, text: str, attached: Sequence[Attachment]) -> Answer:
        """As `say`, for a turn with attachments. Raise `Attachment.refused` for one that cannot be sent."""
        why = msg(
            "agent_takes_no_files", 'this kind of agent is sent only text. Wrap it in a function with "attachments".'
        )
        raise attached[0].refused(why)

    async def close(self) -> None:
        """Called once, also after a failure or a timeout."""


class EntryPoint(NamedTuple):
    """Where towtank enters an agent's code in this process."""

    target: Any
    is_factory: bool = False
    method: str | None = None
    """Of what the factory makes."""


class Driver:
    """A loaded agent, shared by all the trials of a suite."""

    roots: Sequence[object] = ()
    """Objects in this process from which the agent's tools can be reached."""
    entries: Sequence[EntryPoint] = ()
    in_process: bool = True
    drives_framework: bool = False
    """Whether the agent is a framework's object. For a factory, that is known once it has made one."""
    context_type: Any = None
    """That of the context which the agent takes, if it takes one. It is known when `drives_framework` is."""

    def start(self, variables: Mapping[str, str]) -> None:
        """Called before the first session, outside the event loop, once the gateway and the environment are up.

        `variables` are theirs, for `${NAME}` and for a child process. Raise `InputError` for one that is missing.
        """

    async def open(self, options: SessionOptions) -> Session:
        raise NotImplementedError

    def forget(self) -> None:
        """Puts the agent back as it was before any `shared` session. Call it while none is open."""

    async def close(self) -> None:
        """Called once, when the run ends."""


@data_class()
class AgentSpec(Choice):
    """How a suite names its agent. A subclass is a dataclass with a `key`."""

    noun: ClassVar[Sentence] = msg("noun_agent_form", "agent form")
    example: ClassVar[Text] = msg("agent_form_example", '"shop:agent" or {{factory: "shop:make_agent"}}')
    kinds: ClassVar[Registry] = Registry("towtank.drivers")
    is_python_object: ClassVar[bool] = False
    """The form names an object that towtank imports."""
    is_service: ClassVar[bool] = False
    """The form names a server, whose code towtank cannot see."""

    _: KW_ONLY
    source: Source | None = source_field()

    def load(self, folder: Path) -> Driver:
        """Runs before any trial, outside the event loop. Raise `InputError` if the agent cannot be found."""
        raise NotImplementedError

    @classmethod
    def from_written(cls, value: Any, file: str, line: int) -> Self:
        return super().from_written({"python": value} if isinstance(value, str) else value, file, line)
