"""The checks that a drafted case could have, each with its verdict on what happened."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from towtank.analysis.calls import with_declared_failures
from towtank.commands.calls import has_read_verb, is_known_write
from towtank.commands.drafting.case import CaseDraft
from towtank.core.errors import InputError
from towtank.core.settings.limits import DEFAULT_TIMEOUT
from towtank.core.shape import build
from towtank.core.suite import Case, Check, CheckContext, Suite
from towtank.core.trace import Step
from towtank.core.values import as_text
from towtank.core.verdict import Verdict
from towtank.engine.judging import evaluate_check

_LONGEST_PHRASE = 40
_MOST_UNUSED_TOOLS = 8
_CLAUSE_END = re.compile(r"[\n，。！？；]|[,.!?;](?:\s|$)")


@dataclass
class Proposal:
    """A check that a person may tick."""

    kind: Literal["suspect", "keep", "forbid"]
    """It fails on what looks like a bug; it holds on to what happened; or it says that this must not happen."""
    check: dict[str, Any]
    turn: int | None = None
    """Its place among the case's turns, from 0. None for a check of the case."""
    about: str = ""
    """What it is about. To keep and to forbid the same thing contradict each other."""
    is_ticked: bool = False
    only_if_failing: bool = False
    verdict: Verdict | None = None


async def propose(draft: CaseDraft, suite: Suite) -> list[Proposal]:
    """Each is tried on the trace, so one that keeps passes there, and the others fail."""
    proposals, trace = [], with_declared_failures(draft.trace, suite.tools)
    for proposal in (*_of_calls(draft, suite), *_of_turns(draft)):
        try:
            check = build(Check, proposal.check, key="expect")
        except InputError:
            continue  # What happened cannot be put that way, such as a reply of only punctuation.
        check.prepare(suite.folder)
        turn = None if proposal.turn is None else draft.messages[proposal.turn].turn
        context = CheckContext(suite, Case(input=""))
        proposal.verdict = await evaluate_check(check, turn, trace, context, DEFAULT_TIMEOUT, bool(trace.unread))
        if proposal.verdict.status == "pass" and proposal.kind != "forbid" and not proposal.only_if_failing:
            proposal.kind = "keep"
            proposals.append(proposal)
        elif proposal.verdict.status == "fail" and proposal.kind != "keep":
            # A crash fails the case whatever is ticked. Any other failure is the person's to call a bug.
            proposal.is_ticked = proposal.verdict.code == "raised_for_answer"
            proposals.append(proposal)
    return proposals


def _of_calls(draft: CaseDraft, suite: Suite) -> Iterator[Proposal]:
    alike: dict[str, list[Step]] = {}
    for call in draft.tool_calls:
        alike.setdefault(json.dumps({"tool": call.name} | draft.arguments(call), sort_keys=True), []).append(call)
    for about, calls in alike.items():
        first = calls[0]
        pattern = {"tool": first.name} | draft.arguments(first)
        once = {"called": pattern | {"times": 1}}
        if len(calls) == 1:
            yield Proposal("keep", once, about=about, is_ticked=True)
        else:
            is_write = is_known_write(first, draft.trace, suite.tools) or not has_read_verb(first.name)
            yield Proposal("suspect" if is_write else "forbid", once, about=about)
            yield Proposal("keep", {"called": pattern}, about=about, is_ticked=True)
        yield Proposal("forbid", {"not_called": pattern}, about=about)
    names = [calls[0].name for calls in alike.values()]
    for name in dict.fromkeys(name for name in names if names.count(name) > 1):
        yield Proposal("forbid", {"called": {"tool": name, "times": 1}})
    offered = (tool.get("name") for request in draft.trace.requests for tool in request.get("tools") or ())
    called = {call.name for call in draft.trace.tool_calls}
    # A handoff that the model asked for has no step of its own until a check names it.
    replies = [step.output for step in draft.trace.of_kind("model") if isinstance(step.output, dict)]
    called |= {call["name"] for reply in replies for call in reply.get("tool_calls") or ()}
    for name in [name for name in dict.fromkeys(offered) if name and name not in called][:_MOST_UNUSED_TOOLS]:
        yield Proposal("keep", {"not_called": name}, about=name)
        yield Proposal("forbid", {"called": name}, about=name)
    yield Proposal("suspect", {"invariants": {"only": ["duplicate_effect"]}}, only_if_failing=True)


def _of_turns(draft: CaseDraft) -> Iterator[Proposal]:
    several = len(draft.messages) > 1
    for place, message in enumerate(draft.messages):
        turn = place if several else None
        steps = draft.trace.of_turn(message.turn)
        is_last = message is draft.messages[-1]
        # Of the earlier turns, only what looks wrong is worth a line.
        suspect = partial(Proposal, "suspect", turn=turn, only_if_failing=not is_last)
        yield suspect({"whole_answer": True}, is_ticked=True)
        yield suspect({"grounded": True})
        if steps.tool_calls:
            yield suspect({"no_false_success": True}, is_ticked=True)
        # The model need not hear of a failure that a retry has mended.
        if any({call.name: call.error for call in steps.tool_calls}.values()):
            yield Proposal("suspect", {"sent": {"tool_errors": True}}, turn, is_ticked=True)
        if phrase := _phrase_of(steps.text):
            yield Proposal("keep", {"contains": phrase}, turn, f"reply {place}")
            yield Proposal("forbid", {"not_contains": phrase}, turn, f"reply {place}")
        first = draft.messages[0]
        first_reply = draft.trace.of_turn(first.turn).last_reply
        if is_last and message.session == first.session and first_reply and first_reply.id < message.id:
            opening = _phrase_of(as_text(first.input))
            yield Proposal("suspect", {"sent": {"request": "last", "contains": opening}}, turn)
        for route in steps.of_kind("route")[:1]:
            yield Proposal("keep", {"routed": route.name}, turn, f"route {place}", is_ticked=True)
            yield Proposal("forbid", {"not": {"routed": route.name}}, turn, f"route {place}")
        if steps.last_reply and (raised := steps.last_reply.fact("raised")):
            yield Proposal("keep", {"raises": raised[0]}, turn)


def _phrase_of(text: str | None) -> str:
    """Its longest clause, cut at a word. The person can change it."""
    clause = max((clause.strip() for clause in _CLAUSE_END.split(text or "")), key=len)
    if len(clause) <= _LONGEST_PHRASE:
        return clause
    return clause[: _LONGEST_PHRASE + 1].rpartition(" ")[0] or clause[:_LONGEST_PHRASE]
