"""The checks of who handles a request: `routed`, `agent_order` and `handoffs`."""

import itertools
import re
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from itertools import zip_longest
from typing import Any, ClassVar, NamedTuple

from towtank.checks.base import asks_nothing, read_as_written, wrong_form
from towtank.checks.layout import at_step, explain, found_at
from towtank.checks.unread import REPORT_CALLS, Undecided, calls_unseen
from towtank.core.errors import did_you_mean
from towtank.core.sentences import Sentence, Text, joined, lines, msg, msg_count, sentence_of
from towtank.core.shape import BadKey, require_not_negative
from towtank.core.suite import Check, CheckContext
from towtank.core.trace import Step, Trace
from towtank.core.values import as_text, clip, is_number, parse_json, show
from towtank.core.verdict import Status, Verdict, worst
from towtank.core.words import AND, connected

_UNSEEN = msg("agents_unseen", "no agents were seen. They show for the supported frameworks, and in a service's spans.")
_ARROW = re.compile(r"\s*(?:->|→)\s*")
_Edge = tuple[str, str]
_NAME_KEYS = ("name", "route", "intent")
_MOST_LISTED = 5


@dataclass
class AgentOrder(Check):
    """The named agents acted in this order. Agents that are not named are left out of account."""

    key: ClassVar[str] = "agent_order"
    failure_kind = "wrong_route"
    shorthand: ClassVar[str] = "agents"

    agents: tuple[str | tuple[str, ...], ...]
    """An inner list is agents that all act, in any order."""
    allow_extra: bool = False
    """The named agents may also act at other times."""

    def __post_init__(self) -> None:
        read_as_written(self)
        if not self.agents or not all(self.agents):
            raise BadKey("agents", asks_nothing(self.key, "[researcher, writer]"))

    async def evaluate(self, trace: Trace, context: CheckContext) -> Verdict:
        stages = [(stage,) if isinstance(stage, str) else stage for stage in self.agents]
        named = {name for stage in stages for name in stage}
        wanted = msg("wants_order", "agents act in the order {order}", order=" → ".join(map(" + ".join, stages)))
        addressed = any(step.fact("addressed") for step in trace.steps) and named <= context.suite.agents.keys()
        if "agent" not in trace.observed and not addressed:
            return Verdict("unknown", explain(wanted, _UNSEEN))
        everyone = [step for step in trace.steps if step.kind in ("agent", "model") and _actor(step)]
        acts = _runs([step for step in everyone if _actor(step) in named])
        names = list(map(_actor, acts))
        actual = " → ".join(map(_actor, _runs(everyone))) or msg("nobody", "nobody")
        seen = lines(wanted, msg("actual_order", "they acted as {order}", order=actual))
        if absent := [name for stage in stages for name in stage if name not in names]:
            hint = did_you_mean(absent[0], set(map(_actor, everyone)) - named) or ""
            said = msg("agent_never_acted", "{agent} never acted", agent=absent[0])
            last_act = acts[-1].id if acts else 0
            astray = next((step.id for step in everyone if step.id > last_act and step.fact("handoff")), None)
            return Verdict("fail", explain(seen, joined(". ", [said, hint])), astray)
        ends = {0}
        for stage in stages:
            further = {end for start in ends for end in self._ends(names, start, set(stage))}
            if not further:
                return self._out_of_turn(seen, acts, max(ends), stage)
            ends = further
        if self.allow_extra or len(acts) in ends:
            return Verdict("pass", seen)
        extra = acts[max(ends)]
        said = msg("agent_acted_again", "{agent} acted again at {place}", agent=_actor(extra), place=extra.place)
        return Verdict("fail", explain(seen, said), extra.id)

    def _ends(self, names: list[str], start: int, stage: set[str]) -> list[int]:
        """Where a stage that begins at `start` can end."""
        ends, left = [], set(stage)
        for index in range(start, len(names)):
            if names[index] not in stage and not self.allow_extra:
                break
            left.discard(names[index])
            if not left:
                ends.append(index + 1)
                if self.allow_extra:
                    break
        return ends

    def _out_of_turn(self, seen: Sentence, acts: list[Step], start: int, stage: tuple[str, ...]) -> Verdict:
        early = None if self.allow_extra else next((s for s in acts[start:] if _actor(s) not in stage), None)
        done = {_actor(step) for step in acts[start:] if early is None or step.id < early.id}
        due = " + ".join(name for name in stage if name not in done)
        if early:
            said = msg("agent_too_early", "{agent} acted at {place}", agent=_actor(early), place=early.place)
            return Verdict("fail", explain(seen, said + msg("agent_due", ", where {due} was due", due=due)), early.id)
        last = acts[start - 1]
        said = msg("agent_did_not_follow", "{due} did not act after {agent}", due=due, agent=_actor(last))
        return Verdict("fail", explain(seen, said), last.id)


@dataclass
class Handoffs(Check):
    """The handoffs are exactly these, or only allowed ones, or few enough."""

    key: ClassVar[str] = "handoffs"
    failure_kind = "wrong_route"
    shorthand: ClassVar[str] = "exactly"

    exactly: tuple[str, ...] | None = None
    """Each is `from -> to`, or a longer chain. `*` is any agent, and `[]` means no handoff."""
    allowed: tuple[str, ...] | None = None
    """Every handoff is one of these."""
    max: int | None = None
    """The most handoffs."""

    def __post_init__(self) -> None:
        read_as_written(self)
        if self.exactly is None and self.allowed is None and self.max is None:
            raise ValueError(asks_nothing(self.key, "[triage -> billing]") + msg("or_no_handoff", ", or [] for none."))
        require_not_negative(max=self.max)
        for key in ("exactly", "allowed"):
            for chain in getattr(self, key) or ():
                names = _ARROW.split(chain.strip())
                if len(names) < 2 or not all(names):
                    raise BadKey(key, wrong_form(self.key, '"triage -> billing"', chain))

    async def evaluate(self, trace: Trace, context: CheckContext) -> Verdict:
        wanted = self._describe()
        if "agent" not in trace.observed:
            return Verdict("unknown", explain(wanted, _UNSEEN))
        steps = [step for step in trace.of_kind("agent") if step.fact("handoff")]
        reason = lines(wanted, msg("actual_handoffs", "the handoffs were: {all}", all=_shown(list(map(_edge, steps)))))
        for index, step in enumerate(steps):
            if objection := self._objection(index, step):
                return Verdict("fail", explain(reason, objection), step.id)
        if missing := _edges(self.exactly or ())[len(steps) :]:
            said = msg("handoff_missing", "{handoff} did not happen", handoff=_shown(missing))
            return Verdict("fail", explain(reason, said))
        blind = next((step for step in steps if not _edge(step)[0]), None)
        if blind and any(giver != "*" for giver, _ in _edges((*(self.exactly or ()), *(self.allowed or ())))):
            said = msg("handoff_source_unseen", "the trace does not say who handed over to {agent}", agent=blind.name)
            return Verdict("unknown", explain(reason, said), blind.id)
        return Verdict("pass", reason)

    def _objection(self, index: int, step: Step) -> Text:
        this = msg("handoff_at", "{handoff} at {place}", handoff=_shown([_edge(step)]), place=step.place)
        due = _edges(self.exactly or ())[index : index + 1]
        if self.allowed is not None and not any(_fits(edge, step) for edge in _edges(self.allowed)):
            return msg("handoff_not_allowed", "{handoff} is not allowed", handoff=this)
        if self.exactly is not None and not due:
            return msg("handoff_unexpected", "{handoff} was not expected", handoff=this)
        if due and not _fits(due[0], step):
            return msg("handoff_differs", "{handoff} came in place of {due}", handoff=this, due=_shown(due))
        return msg("handoff_too_many", "{handoff} is one too many", handoff=this) if index == self.max else ""

    def _describe(self) -> Sentence:
        parts = [] if self.exactly is None else [_shown(_edges(self.exactly))]
        if self.allowed is not None:
            parts.append(msg("only_handoffs", "only {handoffs}", handoffs=_shown(_edges(self.allowed))))
        if self.max is not None:
            most = msg_count("most_handoffs", "at most {count} handoff", "at most {count} handoffs", count=self.max)
            parts.append(most)
        return msg("wants_handoffs", "handoffs: {conditions}", conditions=joined("; ", parts))


def _actor(step: Step) -> str:
    return step.name if step.kind == "agent" else step.agent


def _runs(steps: list[Step]) -> list[Step]:
    """The first step of each stretch in which one agent acts."""
    return [next(run) for _, run in itertools.groupby(steps, _actor)]


def _edges(chains: tuple[str, ...]) -> list[_Edge]:
    names = (_ARROW.split(chain.strip()) for chain in chains)
    return [edge for chain in names for edge in itertools.pairwise(chain)]


def _edge(step: Step) -> _Edge:
    return (step.input.get("from") or "" if isinstance(step.input, dict) else ""), step.name


def _fits(edge: _Edge, step: Step) -> bool:
    giver, taker = _edge(step)
    return (not giver or edge[0] in ("*", giver)) and edge[1] in ("*", taker)


def _shown(edges: list[_Edge]) -> Text:
    return ", ".join(f"{giver or '?'} → {taker}" for giver, taker in edges) or msg("no_handoffs", "none")


class _Candidate(NamedTuple):
    """A route that the agent considered."""

    name: str
    confidence: float | None = None

    def __str__(self) -> str:
        return self.name if self.confidence is None else f"{self.name} ({self.confidence:g})"


class _Decision(NamedTuple):
    """Where a request was sent, and how that is known."""

    candidates: list[_Candidate]
    """Best first. Empty when the agent was seen to send the request nowhere."""
    origin: Sentence
    step: Step | None = None


@dataclass
class Routed(Check):
    """Every expected route is among the top candidates, with enough confidence."""

    key: ClassVar[str] = "routed"
    failure_kind = "wrong_route"
    shorthand: ClassVar[str] = "to"

    to: tuple[str, ...] | list[str] | str
    """A route, or a list that must all be among the top candidates."""
    _: KW_ONLY
    top: int | None = None
    """How many candidates count. By default, as many as there are expected routes."""
    min_confidence: float | None = None
    """The least confidence of each. The check is `unknown` if none was reported."""
    tool: str | None = None
    """A router tool, whose result is the route. A failed or missing call fails the check."""
    arg: str | None = None
    """The router tool's argument that holds the route, in place of its result. A `confidence` is read too."""

    def __post_init__(self) -> None:
        read_as_written(self)
        self.to = (self.to,) if isinstance(self.to, str) else tuple(dict.fromkeys(self.to))
        if not self.to or not all(self.to):
            raise BadKey("to", asks_nothing(self.key, "billing"))
        if self.top is not None and self.top < len(self.to):
            said = msg("top_too_small", '"top" is {top}, so nothing can pass.', top=self.top)
            raise BadKey("top", said + msg("top_at_least", " With these routes it is at least {n}.", n=len(self.to)))
        require_not_negative(min_confidence=self.min_confidence)
        if self.arg is not None and not self.tool:
            raise BadKey("arg", msg("arg_without_tool", '"arg" names an argument of a router tool. Add "tool".'))

    def tool_names(self) -> Iterable[str]:
        return [self.tool] if self.tool else []

    async def evaluate(self, trace: Trace, context: CheckContext) -> Verdict:
        # `analysis` computes a run's figures from these facts.
        data: dict[str, Any] = {"expected": list(self.to), **({"top": self.top} if self.top else {})}
        try:
            decision = _decision_by_tool(trace, self.tool, self.arg) if self.tool else _decision_in(trace)
        except Undecided as why:
            return Verdict("unknown", explain(self._wanted(), sentence_of(why)), data=data)
        names = [candidate.name for candidate in decision.candidates]
        data["routed"] = names[: len(self.to)]
        data["ranks"] = [names.index(name) + 1 if name in names else None for name in self.to]
        data["candidates"] = len(names)
        faults = [self._fault(name, rank, decision) for name, rank in zip(self.to, data["ranks"], strict=True)]
        status = worst(status for status, _ in faults)
        if unsure := [name for name, (_, said) in zip(self.to, faults, strict=True) if _is_unsure(said)]:
            data["unsure"] = unsure
        reason = explain(lines(self._wanted(), _found(decision)), *(said for _, said in faults if names))
        return Verdict(status, reason, decision.step.id if decision.step else None, data)

    def _fault(self, route: str, rank: int | None, decision: _Decision) -> tuple[Status, Text]:
        top = self.top or len(self.to)
        if rank is None:
            return "fail", msg("route_not_taken", "{route} is not among the candidates", route=route)
        if rank > top:
            said = msg("route_too_low", "{route} is candidate {n}, outside the top {top}", route=route, n=rank, top=top)
            return "fail", said
        confidence, least = decision.candidates[rank - 1].confidence, self.min_confidence
        if least is not None and confidence is None:
            return "unknown", msg("confidence_unreported", "no confidence was reported for {route}", route=route)
        if least is not None and confidence is not None and confidence < least:
            figures = {"route": route, "confidence": confidence, "least": least}
            return "fail", msg("route_unsure", "{route} has confidence {confidence}, below {least}", **figures)
        return "pass", ""

    def _wanted(self) -> Sentence:
        wanted = msg("wants_route", "routed to {routes}", routes=connected(AND, self.to))
        if self.top:
            wanted += msg("in_the_top", " in the top {top}", top=self.top)
        if self.min_confidence is not None:
            wanted += msg("with_confidence", " with confidence at least {least}", least=self.min_confidence)
        return wanted


def _is_unsure(fault: Text) -> bool:
    return isinstance(fault, Sentence) and fault.code == "route_unsure"


def _found(decision: _Decision) -> Sentence:
    listed = ", ".join(clip(str(candidate), 80) for candidate in decision.candidates[:_MOST_LISTED])
    if len(decision.candidates) > _MOST_LISTED:
        listed += ", …"
    what = (listed or msg("no_route", "no route")) + "  [" + decision.origin + "]"
    return found_at(decision.step, what) if decision.step else msg("found_route", "found:   {route}", route=what)


def _decision_in(trace: Trace) -> _Decision:
    if steps := _of_last_turn(trace.of_kind("route")):
        merged = _merged(_ranked(step.output, step) for step in steps)
        return _Decision(merged, msg("route_as_reported", "as reported"), steps[0])
    if "route" in trace.observed:
        raise Undecided(msg("no_route_reported", "the agent reported no route here"))
    if steps := _of_last_turn(trace.of_kind("agent")):
        return _among_agents(steps, trace)
    said = msg("route_unseen", "no route or handoff is visible.")
    raise Undecided(said + msg("return_route", ' Have the agent return "route", or name its router in "tool".'))


def _decision_by_tool(trace: Trace, tool: str, arg: str | None) -> _Decision:
    if not trace.sees_tool(tool):
        raise Undecided(calls_unseen(tool) + "." + REPORT_CALLS)
    calls = _of_last_turn([step for step in trace.tool_calls if step.name == tool])
    worked = [step for step in calls if not step.has_failed]
    if not calls:
        return _Decision([], msg("router_not_called", "{tool} was not called", tool=tool))
    if not worked:
        return _Decision([], msg("router_failed", "{tool} failed", tool=tool), calls[-1])
    if arg:
        origin = msg("route_by_argument", "by {arg} of {tool}", arg=arg, tool=tool)
        return _Decision(_merged([_in_argument(step, arg) for step in worked]), origin, worked[0])
    if any(step.output is None for step in worked):
        said = msg("router_result_unseen", "the trace holds no result of {tool}.", tool=tool)
        raise Undecided(said + msg("name_route_argument", ' If the route is an argument, name it in "arg".'))
    origin = msg("route_by_result", 'by the result of {tool}; "arg" reads an argument instead', tool=tool)
    return _Decision(_merged([_ranked(step.output, step) for step in worked]), origin, worked[0])


def _of_last_turn(steps: list[Step]) -> list[Step]:
    return [step for step in steps if step.turn == steps[-1].turn]


def _among_agents(steps: list[Step], trace: Trace) -> _Decision:
    first = next(step for step in (trace.whole or trace).of_kind("agent") if step.session == steps[0].session)
    entry = first.input.get("from") if first.fact("handoff") and isinstance(first.input, dict) else first.name
    # A supervisor takes control back between its workers, and that is no route.
    if handoffs := [step for step in steps if step.fact("handoff")]:
        taken = [step for step in handoffs if step.name != entry] or handoffs
        origin = msg("route_by_handoff", "by handoff")
    elif called := [step for step in steps if step.name != steps[0].name]:
        taken, origin = called, msg("route_by_call", "called by {agent}", agent=steps[0].name)
    else:
        taken, origin = steps, msg("no_handoff", "no handoff took place")
    return _Decision(_merged([[_Candidate(step.name)] for step in taken]), origin, taken[0])


def _in_argument(step: Step, arg: str) -> list[_Candidate]:
    if not isinstance(step.input, dict) or arg not in step.input:
        raise Undecided(msg("route_argument_missing", '{step} has no argument "{arg}"', step=at_step(step), arg=arg))
    return _ranked({"name": step.input[arg], "confidence": step.input.get("confidence")}, step)


def _ranked(value: Any, step: Step) -> list[_Candidate]:
    parsed = parse_json(value)
    if isinstance(parsed, list | dict):
        value = parsed
    if value is None or value == "":
        return []
    if isinstance(value, list):
        return [candidate for item in value for candidate in _ranked(item, step)]
    if not isinstance(value, dict):
        return [_Candidate(as_text(value))]
    if key := next((key for key in _NAME_KEYS if key in value), None):
        found, confidence = _ranked(value[key], step), value.get("confidence")
        # One figure beside several names does not say how sure the router is of each.
        return [_Candidate(found[0].name, confidence)] if len(found) == 1 and is_number(confidence) else found
    if "confidence" not in value and all(map(is_number, value.values())):
        return [_Candidate(*item) for item in sorted(value.items(), key=lambda item: -item[1])]
    said = msg("route_unreadable", "{place} gives {value}", place=step.place, value=show(value, 80))
    raise Undecided(said + msg("route_forms", ", which is neither a name nor {{name, confidence}}"))


def _merged(rankings: Iterable[list[_Candidate]]) -> list[_Candidate]:
    """A turn may hold one decision for each intent, so every first choice comes before any second."""
    by_name: dict[str, _Candidate] = {}
    for level in zip_longest(*rankings):
        for candidate in filter(None, level):
            by_name.setdefault(candidate.name, candidate)
    return list(by_name.values())
