"""Routes through an agent, and the model that follows one. A route is what the model must say to get somewhere.

A branch is a request whose answer decides where the agent goes on, such as a router's or a guardrail's.
No route reaches a tool that is offered only in a later turn, or one of an agent that is itself a stubbed tool.
"""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import combinations, product
from typing import Any

from towtank.checks.schemas.validation import as_json_schema
from towtank.commands.calls import scripted_reply, trace_of
from towtank.commands.survey.examples import Schema, example, fields, with_value
from towtank.core.messages import forced_tool, wanted_schema
from towtank.core.result import TrialResult
from towtank.core.script import ScriptedCall, ScriptedReply, When
from towtank.core.suite import Case
from towtank.core.trace import Step
from towtank.intercept.models.stand_in import CHINESE_APOLOGY, ENGLISH_APOLOGY, apology
from towtank.protocols.codec import ModelRequest
from towtank.runtime.frameworks import ends_a_run

Request = dict[str, Any]
"""A model step's input."""
Replies = tuple[ScriptedReply, ...]

# These only make the first guess a good one. The other value is tried too.
_STOPS_THE_RUN = re.compile(r"(?i)clarif|unclear|unsafe|jailbr|off_?topic|violat|block|flag|harm|inject|spam|refus")
_LEAVES_A_LOOP = re.compile(r"(?i)_*(finish(ed)?|end|done|stop|complete|结束|完成)_*")
_ASKS_FOR_A_WORD = re.compile(r"(?i)\b(reply|answer|respond|output|return|classify)\b|回答|回复|输出|返回")
_QUOTED_WORD = re.compile(r"""["'`“「]([\w-]{1,24})["'`”」](?!\s*:)|\b(yes|no|YES|NO)\b(?= or |/|\W*$|\.)""")
_MOST_CHOICES = 16
_VISITS_BEFORE_VARYING = 3


@dataclass(frozen=True)
class Route:
    """What the model says to get to one place in an agent. Every other request gets a plain answer."""

    start: Case
    """What the user says, and in which context."""
    opening: Replies = ()
    """The start of a written script."""
    choices: Mapping[str, ScriptedReply] = field(default_factory=dict)
    """The answers at branches, by `kind_of` their requests."""
    calls: tuple[ScriptedCall, ...] = ()
    """Each is made at the first request that offers it, once those before it are made."""
    ending: ScriptedCall | None = None
    """For an agent that takes no plain answer: the call of its own tool that ends a run."""

    def answer(self, request: Request) -> ScriptedReply:
        if self.ending and self.ending.tool in schemas_offered(request):
            return ScriptedReply(call=(self.ending,))
        return answer_to(request)

    def calling(self, call: ScriptedCall) -> "Route":
        return replace(self, calls=(*self.calls, call))

    def script(self) -> Replies:
        return (*self.opening, ScriptedReply(forever=_RouteFollower(self)))


class _RouteFollower(ScriptedReply):
    """A model that follows a route through one trial. It reads each request, so their order does not matter."""

    def __init__(self, route: Route) -> None:
        super().__init__("")
        self._route, self._calls, self._visits = route, list(route.calls), Counter[str]()

    def for_request(self, request: Request) -> ScriptedReply:
        if self._calls and self._calls[0].tool in schemas_offered(request):
            return ScriptedReply(call=(self._calls.pop(0),))
        form = kind_of(request)
        self._visits[form] += 1
        if self._visits[form] > 1 and (others := list(_other_values(request))):
            # A branch that comes round again may be a loop's, which only another answer leaves.
            if leaving := [reply for value, reply in others if _LEAVES_A_LOOP.fullmatch(str(value))]:
                return leaving[0]
            if self._visits[form] > _VISITS_BEFORE_VARYING:
                return others[self._visits[form] % len(others)][1]
        return self._route.choices.get(form) or self._route.answer(request)


@dataclass(frozen=True)
class Walk:
    """A trial that followed a route."""

    route: Route
    trial: TrialResult

    @property
    def has_passed(self) -> bool:
        return self.trial.status == "pass" and bool(self.steps)

    @property
    def steps(self) -> list[Step]:
        """The model calls that were answered."""
        return [step for step in trace_of(self.trial).of_kind("model") if step.input and step.output]

    @property
    def replies(self) -> Replies:
        return tuple(map(scripted_reply, self.steps))

    @property
    def last_call(self) -> int:
        """The place among the steps of the route's last reply, or -1."""
        names = {call.tool for call in self.route.calls}
        calling = (n for n, reply in enumerate(self.replies) if any(call.tool in names for call in reply.call))
        return max(calling, default=len(self.route.opening) - 1)

    @property
    def repeats(self) -> int:
        """How many requests at the end were all made before, although the model had given an answer that would do."""
        if not self.passes_answer_on:
            # An agent may rightly ask again for an answer that it could not use.
            return 0
        requests, replies = [step.input for step in self.steps], self.replies
        for start in range(1, len(requests)):
            answer = replies[start - 1]
            if any(call.tool in schemas_offered(requests[start - 1]) for call in answer.call):
                continue
            if all(request in requests[:start] for request in requests[start:]):
                return len(requests) - start
        return 0

    @property
    def passes_answer_on(self) -> bool:
        return any(text in (trace_of(self.trial).text or "") for text in (ENGLISH_APOLOGY, CHINESE_APOLOGY))

    def other_routes(self, known: set[str]) -> Iterator[Route]:
        """The routes that answer otherwise at the branches which are not `known`. These are then added to it."""
        branches = {kind_of(step.input): step.input for step in self.steps[len(self.route.opening) :]}
        options = {form: _other_answers(request) for form, request in branches.items() if form not in known}
        known.update(branches)
        # Guardrails may all have to agree, so a run that fails is also tried with several answers changed.
        for size in range(1, 2 if self.has_passed else 4):
            for forms in combinations([form for form in options if options[form]], size):
                for answers in list(product(*(options[form] for form in forms)))[:_MOST_CHOICES]:
                    yield replace(self.route, choices={**self.route.choices, **dict(zip(forms, answers, strict=True))})


def schemas_offered(request: Request) -> dict[str, Schema]:
    """By name, without the tools that are only a form for the answer."""
    tools = (tool for tool in request["tools"] if not _is_for_the_answer(tool, request))
    return {tool["name"]: as_json_schema(tool.get("parameters") or {}) | {"type": "object"} for tool in tools}


def prompt_of(request: Request) -> str:
    """Without what the user said, unless the agent has put that into its own words."""
    system = [message["content"] for message in request["messages"] if message["role"] == "system"]
    return "\n".join(system or [message["content"] for message in request["messages"][:1]])


def kind_of(request: Request) -> str:
    """What tells one kind of request from another."""
    tool, schema = _wanted(request)
    return json.dumps([tool, schema]) if schema else prompt_of(request)[:200]


def is_structured(request: Request) -> bool:
    return bool(_wanted(request)[1])


def wants_the_same(request: Request, other: Request) -> bool:
    """Whether both offer the same tools and ask for the same form of answer, whatever their prompts say."""
    return schemas_offered(request).keys() == schemas_offered(other).keys() and _wanted(request) == _wanted(other)


def aim_at(request: Request, other: Request, siblings: Iterable[Request] = ()) -> When | None:
    """What picks out a request for a structured answer, and not the other, nor at best a sibling."""
    (tool, schema), (other_tool, other_schema) = _wanted(request), _wanted(other)
    if tool:
        return When(tool=tool) if tool != other_tool else None
    own = [name for name in schema.get("properties") or () if name not in (other_schema.get("properties") or ())]
    forms = [_wanted(sibling)[1].get("properties") or () for sibling in siblings]
    return When(schema=min(own, key=lambda name: sum(name in form for form in forms))) if own else None


def answer_to(request: Request) -> ScriptedReply:
    """The stand-in's own, except that a structured one keeps to formats and bounds, since it must be accepted."""
    tool, schema = _wanted(request)
    if schema:
        return _saying(tool, _first_guess(schema))
    return apology(ModelRequest("", request["messages"], tools=request["tools"], params=request.get("params") or {}))


def _other_answers(request: Request) -> list[ScriptedReply]:
    if is_structured(request):
        return [reply for _, reply in _other_values(request)][:_MOST_CHOICES]
    prompt = prompt_of(request)
    if request["tools"] or not _ASKS_FOR_A_WORD.search(prompt):
        return []
    words = dict.fromkeys(quoted or bare for quoted, bare in _QUOTED_WORD.findall(prompt))
    return [ScriptedReply(word) for word in words][:_MOST_CHOICES]


def _other_values(request: Request) -> Iterator[tuple[Any, ScriptedReply]]:
    """Each other value of each flag and enum of a structured answer, and then all flags true, and all false."""
    tool, schema = _wanted(request)
    guess: Any = _first_guess(schema) if schema else None
    members = list(fields(schema, guess))
    flags = [member for member in members if isinstance(member.value, bool)]
    for member in members:
        for value in member.schema.get("enum") or ([True, False] if member in flags else []):
            if value != member.value:
                yield value, _saying(tool, with_value(guess, member.path, value))
    for value in (True, False) if len(flags) > 1 else ():
        for flag in flags:
            guess = with_value(guess, flag.path, value)
        yield value, _saying(tool, guess)


def _first_guess(schema: Schema) -> Any:
    guess = example(schema, text=ENGLISH_APOLOGY)
    for member in list(fields(schema, guess)):
        if member.value is True and "const" not in member.schema and _STOPS_THE_RUN.search(str(member.path[-1])):
            guess = with_value(guess, member.path, False)
    return guess


def _saying(tool: str, value: Any) -> ScriptedReply:
    if tool:
        return ScriptedReply(call=(ScriptedCall(tool, value),))
    return ScriptedReply(json.dumps(value, ensure_ascii=False))


def _wanted(request: Request) -> tuple[str, Schema]:
    """The tool that carries a structured answer, if any, and its schema. That is empty for a plain answer."""
    for tool in request["tools"]:
        if _is_for_the_answer(tool, request):
            return tool["name"], as_json_schema(tool.get("parameters") or {"type": "object"})
    schema = wanted_schema(request.get("params"))
    return "", as_json_schema(schema) if schema else {}


def _is_for_the_answer(tool: dict[str, Any], request: Request) -> bool:
    return bool(tool["name"] == forced_tool(request) or ends_a_run(tool["name"]))
