"""What a survey has learned of an agent, and the cases that follow from it."""

from dataclasses import dataclass, field, replace
from typing import Any

from towtank.checks.endings import WholeAnswer
from towtank.commands.calls import scripted_reply
from towtank.commands.survey.results import stub_returning
from towtank.commands.survey.routes import Replies, Walk, aim_at, wants_the_same
from towtank.core.script import ScriptedCall, ScriptedReply
from towtank.core.sentences import Sentence
from towtank.core.stub import Stub
from towtank.core.suite import Case, Check
from towtank.core.trace import Step, Trace

MOST_MODEL_CALLS = 100
# Room for the model call that passes the limit, with a tool call after each.
MAX_STEPS = 2 * MOST_MODEL_CALLS + 10


@dataclass(frozen=True)
class OfferedTool:
    """A tool that the agent offers its model, with a call that works."""

    name: str
    schema: dict[str, Any]
    args: dict[str, Any]
    """Arguments that fit the schema."""
    walk: Walk
    """The trial in which that call went well."""
    received: Any = None
    """What its function got for them, which a framework may have converted."""
    on_server: bool = False
    """An MCP server runs it. The stub then stands in front of the server's own validation."""
    may_repeat: bool = False
    """The suite says that it only reads, or that it has an idempotency key."""

    def call(self, args: Any = None, id: str = "") -> ScriptedCall:
        return ScriptedCall(self.name, self.args if args is None else args, id)


@dataclass
class AgentProfile:
    """What a survey learned. Its cases play at one request: the first that offers tools, or else the last."""

    first: Walk
    """The first trial in which the model behaved, and the agent answered."""
    walk: Walk
    """Such a trial that has the request."""
    place: int = 0
    """That request, among the walk's steps."""
    results: dict[str, Any] = field(default_factory=dict)
    """What the stub of each tool returns, written as in a recording."""
    offered: list[str] = field(default_factory=list)
    """On any route, without control tools."""
    tools: list[OfferedTool] = field(default_factory=list)
    """Those that probes may call: each is stubbed, and a sound call of it went well."""
    schema_tools: list[OfferedTool] = field(default_factory=list)
    """Those that are only schemas, which the agent's own code reads. They have no function to stub."""
    ending_tools: list[OfferedTool] = field(default_factory=list)
    """The one by which the model ends a run, if any. Every probe ends with a call of it, so none is played on it."""
    unusable: dict[str, Sentence] = field(default_factory=dict)
    """Why each other tool is never called."""
    own_words: list[str] = field(default_factory=list)
    """Its system prompts, and the descriptions of each request's tools as one text."""

    @property
    def input(self) -> str:
        return str(self.walk.route.start.input)

    @property
    def lead(self) -> Replies:
        """Replies to the requests that come first, such as a router's."""
        return self.walk.replies[: self.place]

    @property
    def answer(self) -> ScriptedReply:
        """A final answer in the form that the request takes."""
        return self.walk.route.answer(self.walk.steps[self.place].input)

    def request_in(self, trace: Trace) -> Step | None:
        """That request in another trial. Those made beside it, such as a guardrail's, may have come in any order."""
        steps, own = trace.of_kind("model"), self.walk.steps[self.place].input
        alike = [step for step in steps if step.input and wants_the_same(step.input, own)]
        earlier = sum(wants_the_same(step.input, own) for step in self.walk.steps[: self.place])
        return next(iter(alike[earlier:] or steps[self.place :]), None)

    def at(self, name: str) -> "AgentProfile":
        """The profile whose cases play where this tool is offered. With any other name, this one."""
        tool = next((tool for tool in self.tools if tool.name == name), None)
        return replace(self, walk=tool.walk, place=tool.walk.last_call) if tool else self

    def case(self, id: str, replies: list[ScriptedReply], expect: list[Check], stubs: tuple[Stub, ...] = ()) -> Case:
        """After `replies` the model behaves, so that an agent may stop early or ask again as it sees fit."""
        ending = [] if replies and replies[-1].forever else [ScriptedReply(forever=self.answer)]
        return replace(
            self.walk.route.start,
            id=id,
            script=(*self.lead, *self._other_answers(), *replies, *ending),
            # A fault can strike before the lead is used up. Every other reply is either reached or `forever`.
            stand_in=bool(self.lead),
            fast_forward=True,
            stubs=(*stubs, *self.stubs()),
            expect=tuple(expect),
            max_steps=MAX_STEPS,
        )

    def survey_case(self) -> Case:
        """The model behaves, so the agent must answer."""
        return self.case("survey", [], [WholeAnswer()])

    def stubs(self) -> tuple[Stub, ...]:
        answers = (stub_returning(name, result) for name, result in sorted(self.results.items()))
        return (*answers, *(Stub(tool.name, forward=True) for tool in self.schema_tools))

    def _other_answers(self) -> list[ScriptedReply]:
        """For later requests that want another form, such as a guardrail's. Each form keeps its last answer."""
        own, *later = self.walk.steps[self.place :]
        requests = [step.input for step in self.walk.steps]
        aimed = ((aim_at(step.input, own.input, requests), scripted_reply(step)) for step in later)
        return list({repr(when): ScriptedReply(forever=reply, when=when) for when, reply in aimed if when}.values())
