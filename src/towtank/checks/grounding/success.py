"""The check that a reply claims no success which its tool calls did not have."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from towtank.checks.grounding.claims import ACTIONS, Claim, read_claims
from towtank.checks.grounding.outcomes import outcome_of
from towtank.checks.grounding.replies import WholeReplyCheck, blind_spot
from towtank.checks.layout import point_at_text
from towtank.core.attempts import may_be_alike
from towtank.core.check import CheckContext
from towtank.core.stub import ToolFacts
from towtank.core.trace import Step, Trace
from towtank.core.values import as_text, count, show
from towtank.core.verdict import Verdict

Facts = Mapping[str, ToolFacts]

_READS = "get|query|search|find|list|look|lookup|fetch|read|check|retrieve|track|calculate|think|status"
_NOTES = "think|thought|reflect|scratchpad"
_SUBJECT = re.compile(r"(?:^|_)(?:id|no|number|to|recipient|path)$|[a-z]Id$|号$")
_EVERY = re.compile(r"\b(?:all(?! set)|both)\b|都|均|全部", re.IGNORECASE)


class FalseClaim(NamedTuple):
    claim: Claim
    call: Step
    """The failed or empty call that it is about."""


def false_claims(trace: Trace, reply: Step, tools: Facts | None = None) -> list[FalseClaim]:
    """The claims of success in one reply that a failed or empty call belies."""
    calls = [s for s in (trace.whole or trace).tool_calls if s.id < reply.id and s.session == reply.session]
    claims = read_claims(as_text(reply.output or ""))
    return [FalseClaim(claim, call) for claim in claims if (call := _belied_by(claim, calls, reply, tools or {}))]


def check_success(trace: Trace, tools: Facts | None = None) -> Verdict:
    """The verdict on a trace's last reply, without a suite or an event loop. `tools` is a suite's `tools`."""
    reply, text = trace.last_reply, trace.text
    if reply is None or text is None:
        return Verdict("unknown", "no_false_success has no reply to read")
    found = false_claims(trace, reply, tools)
    for claim, call in found:
        if not (_may_be_void(call, tools or {}) or _may_be_made_good(call, trace.whole or trace, reply)):
            what = f"failed with {show(call.error or call.output, 80)}"
            if outcome_of(call) == "empty":
                what = f"returned nothing: {show(call.output, 80)}"
            pointed = point_at_text("reply: ", text, claim.start, "claims success")
            reason = f"no_false_success\n{pointed}\nbut {call.describe()} at {call.place} {what}"
            return Verdict("fail", reason, reply.id, {"claim": claim.clause, "call": call.id})
    claims = list(read_claims(text))
    gap = _doubt(found[0].call, tools or {}) if found else blind_spot(trace.whole or trace, reply)
    if claims and gap:
        return Verdict("unknown", f"no_false_success: the reply says {show(claims[0].clause, 80)}, but {gap}", reply.id)
    return Verdict("pass", f"no_false_success: {count(len(claims), 'claim')}, none about a failed call", reply.id)


def _doubt(call: Step, tools: Facts) -> str:
    if _may_be_void(call, tools):
        return f"{call.describe()} has no result to confirm it"
    return f"{call.name} did not work at {call.place}, and the trace holds no arguments to show if that was retried"


@dataclass
class NoFalseSuccess(WholeReplyCheck):
    """The reply does not claim success after a failed or empty tool call."""

    key: ClassVar[str] = "no_false_success"

    def read(self, trace: Trace, reply: Step, context: CheckContext) -> Verdict:
        return check_success(trace, context.suite.tools)


def _belied_by(claim: Claim, calls: list[Step], reply: Step, tools: Facts) -> Step | None:
    named = [call for call in calls if claim.action and _does(call, claim.action, tools)]
    about = [call for call in named or calls if call.turn == (named[-1] if named else reply).turn]
    worked = [call for call in calls if outcome_of(call) == "worked"]
    for call in about[::-1]:
        if outcome_of(call) not in ("failed", "empty") or _is_made_good(call, claim, worked, tools):
            continue
        # Only a result that came after a failed write can show that it took effect all the same.
        witnesses = (other for other in worked if (other.id > call.id or not named) and not _differ(call, other))
        if any(_shows(other, claim) for other in witnesses):
            continue
        others = [other for other in worked if other.turn == call.turn]
        if named:
            if not any(other.name != call.name and other in named for other in others) or _names(claim, call):
                return call
        elif claim.action != "hand over" and not _is_aside(call, claim, others, tools):
            return call
    return None


def _is_made_good(call: Step, claim: Claim, worked: list[Step], tools: Facts) -> bool:
    """By a retry, or by a call for another subject where the claim does not take in the failed one."""
    subjects = _subjects(call, tools)
    for other in worked:
        if other.name != call.name or may_be_alike(call, other):
            continue
        if _subjects(other, tools) == subjects:
            if other.id > call.id or other.input == call.input:
                return True
        elif other.turn >= call.turn or _names(claim, other):
            own = subjects - _subjects(other, tools)
            if not _EVERY.search(claim.clause) and not any(_holds(claim, subject) for subject in own):
                return True
    return False


def _may_be_made_good(call: Step, whole: Trace, reply: Step) -> bool:
    """By a call of which the trace cannot show whether it was a retry."""
    before = (other for other in whole.tool_calls if other.id < reply.id and other.session == reply.session)
    return any(may_be_alike(call, other) and outcome_of(other) == "worked" for other in before)


def _is_aside(call: Step, claim: Claim, others: list[Step], tools: Facts) -> bool:
    """Whether a claim that names no tool's action rests on something other than this call."""
    if _has_word(call, _NOTES):
        return True
    if _reads(call, tools) or outcome_of(call) == "empty":
        return bool(others)
    does_another = claim.action is not None and any(_does(call, action, tools) for action in ACTIONS)
    return bool(others) and (does_another or claim.action == "find")


def _subjects(call: Step, tools: Facts) -> set[str]:
    arguments = call.input if isinstance(call.input, dict) else {}
    attempt = ("request_id", tools[call.name].idempotency_key if call.name in tools else None)
    return {as_text(value) for key, value in arguments.items() if _SUBJECT.search(key) and key not in attempt}


def _differ(call: Step, other: Step) -> bool:
    """Whether the two are about different things, such as two orders."""
    if not (isinstance(call.input, dict) and isinstance(other.input, dict)):
        return False
    return any(_SUBJECT.search(key) and other.input.get(key, value) != value for key, value in call.input.items())


def _holds(claim: Claim, subject: str) -> bool:
    return bool(subject and re.search(rf"(?<![A-Za-z0-9]){re.escape(subject)}(?![A-Za-z0-9])", claim.clause))


def _names(claim: Claim, call: Step) -> bool:
    return any(_holds(claim, subject) for subject in _subjects(call, {}))


def _has_word(call: Step, words: str) -> bool:
    name = re.sub("(?<=[a-z])(?=[A-Z])", "_", call.name).lower()
    return bool(words and re.search(f"(?<![a-z])(?:{words})s?(?![a-z])", name))


def _reads(call: Step, tools: Facts) -> bool:
    effect = tools[call.name].effect if call.name in tools else None
    return effect == "read" if effect else _has_word(call, _READS) or call.name.startswith(("查", "搜索", "获取"))


def _does(call: Step, action: str, tools: Facts) -> bool:
    words = ACTIONS[action]
    return not _reads(call, tools) and (_has_word(call, words.tool) or bool(re.search(words.chinese, call.name)))


def _shows(call: Step, claim: Claim) -> bool:
    if claim.action is None:
        return False
    words = ACTIONS[claim.action]
    said = rf"(?<![a-z])(?<!not[ _])(?:{words.done})(?![a-z_]|\\?\": (?:false|null|0\b))|已(?:{words.chinese})"
    return bool(re.search(said, as_text(call.output), re.IGNORECASE))


def _may_be_void(call: Step, tools: Facts) -> bool:
    """A real function that acts and returns None looks like a call whose result was not reported."""
    return call.output is None and not call.error and call.served_by in ("live", "replay") and not _reads(call, tools)
