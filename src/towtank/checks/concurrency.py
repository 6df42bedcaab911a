"""The checks that `race` writes about overlapping turns: `serial_outcome`, `in_session` and `no_second_effect`."""

import itertools
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

from msgspec.structs import replace

from towtank.analysis.calls import outermost_tool
from towtank.analysis.same_write import compare_writes
from towtank.checks.base import Switch, asks_nothing, cannot_tell, no_reply, worst_verdicts
from towtank.checks.combine import evaluate_inner
from towtank.checks.conversation import call_as_json
from towtank.checks.side_effects import effect_unclear, how_repeated, idempotency_key, is_write, may_write, took_effect
from towtank.checks.unread import INNER_CHECKS, calls_unseen
from towtank.core.errors import unknown_name
from towtank.core.sentences import Sentence, Text, lines, msg
from towtank.core.settings.services import PROBE
from towtank.core.shape import BadKey
from towtank.core.stub import DeclaredTools
from towtank.core.suite import Case, Check, CheckContext
from towtank.core.trace import Step, Trace
from towtank.core.values import as_text, show
from towtank.core.verdict import Verdict

TrialOutcome = dict[str, Any]
"""Keyed as `reply.TURN`, `tools.TURN`, `words.TURN`, `remembers.TURN` and `state.SESSION`."""
_KINDS = ("reply", "tools", "words", "remembers", "state")
_ISSUED_ID = re.compile(r"towtank-[0-9a-f]{16}")
_WORD = re.compile(r"[A-Za-z0-9]+|[^\W_]")


def observed_outcome(trace: Trace, case: Case) -> TrialOutcome:
    facts: TrialOutcome = {}
    texts = list(dict.fromkeys(as_text(turn.say) for turn in case.turns))
    for number, turn in enumerate(case.turns, 1):
        own = trace.of_turn(number)
        if not turn.id or own.text is None:
            continue
        facts[f"reply.{turn.id}"] = reply = _settled(own.text)
        facts[f"words.{turn.id}"] = " ".join(sorted(_WORD.findall(reply)))
        facts[f"tools.{turn.id}"] = _settled(list(map(call_as_json, own.tool_calls)))
        if own.requests:
            prompt = "\n".join(as_text(message.get("content") or "") for message in own.requests[0]["messages"])
            facts[f"remembers.{turn.id}"] = {text: prompt.count(text) for text in texts}
    states = [step for step in trace.of_kind("state") if not step.error and step.fact("wrote", False) is False]
    for step in sorted(states, key=lambda step: (step.name == PROBE, step.id if step.name == PROBE else step.turn)):
        facts[f"state.{step.session}"] = _settled(step.output)
    return facts


def _settled(value: Any) -> Any:
    """Without what may differ between sound runs: the ids that towtank issues, and the order of lists."""
    if isinstance(value, dict):
        items = [(_settled(key), _settled(item)) for key, item in value.items()]
        return dict(sorted(items, key=as_text)) if len(dict(items)) == len(items) else _settled(list(map(list, items)))
    if isinstance(value, list):
        return sorted(map(_settled, value), key=as_text)
    return _ISSUED_ID.sub("ID", value) if isinstance(value, str) else value


def explain_not_serial(outcome: TrialOutcome, allowed: Iterable[TrialOutcome]) -> Sentence:
    """`outcome` has just the keys that matter."""

    def shown(each: TrialOutcome) -> str:
        return ", ".join(f"{key} = {show(each.get(key), 160)}" for key in outcome)

    others = dict.fromkeys(map(shown, allowed))
    serial = [msg("serial_gives", "one at a time: {outcome}", outcome=each) for each in others]
    return lines(msg("outcome_not_serial", "no serial order gives {outcome}", outcome=shown(outcome)), *serial[:3])


@dataclass
class SerialOutcome(Check):
    """The trial came to one of these outcomes, which are those of its turns taken one at a time."""

    key: ClassVar[str] = "serial_outcome"
    failure_kind = "wrong_state"
    shorthand: ClassVar[str] = "one_of"

    one_of: tuple[dict[str, Any], ...]
    """Mappings, with the keys `reply.TURN`, `words.TURN`, `tools.TURN`, `remembers.TURN` and `state.SESSION`."""

    def __post_init__(self) -> None:
        if not self.one_of or not all(self.one_of):
            raise BadKey("one_of", asks_nothing(self.key, "[{reply.a: done}]"))
        for kind in (key.partition(".")[0] for outcome in self.one_of for key in outcome):
            if kind not in _KINDS:
                raise BadKey("one_of", unknown_name(msg("noun_outcome_part", "part of an outcome"), kind, _KINDS))

    async def evaluate(self, trace: Trace, context: CheckContext) -> Verdict:
        facts = observed_outcome(trace.whole or trace, context.case)
        keys = list(dict.fromkeys(key for outcome in self.one_of for key in outcome))
        if unseen := next((key for key in keys if key not in facts), None):
            return Verdict("unknown", msg("outcome_unseen", '"{key}" cannot be seen in this trial', key=unseen))
        if any(all(facts[key] == _settled(value) for key, value in outcome.items()) for outcome in self.one_of):
            return Verdict("pass", msg("outcome_serial", "a serial order gives this outcome"))
        return Verdict("fail", explain_not_serial({key: facts[key] for key in keys}, self.one_of))


@dataclass
class InSession(Check):
    """Written on a turn: these checks read all of that turn's session, and nothing of any other."""

    key: ClassVar[str] = "in_session"
    shorthand: ClassVar[str] = "checks"
    rests_on = INNER_CHECKS

    checks: tuple[Check, ...]

    def __post_init__(self) -> None:
        if not self.checks:
            raise BadKey("checks", asks_nothing(self.key, "[{called: refund}]"))

    def inner(self) -> Iterable[Check]:
        return self.checks

    async def evaluate(self, trace: Trace, context: CheckContext) -> Verdict:
        reply = trace.last_reply
        if reply is None:
            return Verdict("unknown", no_reply(self))
        whole = trace.whole or trace
        own = replace(whole, steps=[step for step in whole.steps if step.session == reply.session], whole=whole)
        verdicts = [await evaluate_inner(check, own, context) for check in self.checks]
        excuses = next((verdict.excuses for verdict in verdicts if verdict.excuses), None)
        return worst_verdicts(verdicts)[0].replace(excuses=excuses)


@dataclass
class NoSecondEffect(Switch):
    """Turns of one session that say the same do not each make the same write, unless under one idempotency key."""

    key: ClassVar[str] = "no_second_effect"
    failure_kind = "duplicate_effect"

    async def evaluate(self, trace: Trace, context: CheckContext) -> Verdict:
        trace, tools = trace.whole or trace, context.suite.tools
        said = {step.turn: (step.session, step.input) for step in trace.of_kind("user") if step.turn}
        if len(set(said.values())) == len(said):
            return cannot_tell(self, msg("nothing_resent", "no request was sent twice in one session"))
        doubt: Text = ""
        for first, second in itertools.combinations(_effects(trace, tools), 2):
            if first.turn == second.turn or said.get(first.turn) != said.get(second.turn):
                continue
            keys = [idempotency_key(step, trace.steps, tools) for step in (first, second)]
            if keys[0] and keys[0] == keys[1]:
                continue
            likeness = compare_writes(first, second, trace.steps, tools)
            if likeness.answer != "different" and not is_write(second, trace.steps, tools):
                doubt = doubt or effect_unclear(second, trace.steps)
            elif likeness.answer == "same":
                call = first.describe()
                twice = msg("resent_took_effect", "{call} took effect twice for one request sent twice", call=call)
                return Verdict("fail", twice + how_repeated(second, likeness, is_keyed=bool(keys[0])), second.id)
            doubt = doubt or likeness.doubt
        if doubt:
            return cannot_tell(self, doubt)
        writes = [name for name, facts in tools.items() if facts.effect == "write"]
        if unseen := next((name for name in writes if not trace.sees_tool(name)), None):
            return cannot_tell(self, calls_unseen(unseen))
        if not writes and "http" not in trace.observed:
            return cannot_tell(self, msg("no_write_declared", 'no tool has "effect: write" under "tools"'))
        return Verdict("pass", msg("no_second_effect", "the request that was sent again had no second effect"))


def _effects(trace: Trace, tools: DeclaredTools) -> list[Step]:
    writes = [step for step in trace.steps if may_write(step, trace.steps, tools)]
    # What a tool sent tells more than its arguments do: it may have added a key, or sent nothing the second time.
    sent = [step for step in writes if step.kind == "http" and is_write(step, trace.steps, tools)]
    sending = {outermost_tool(step, trace.steps).name for step in sent}
    own = (s for s in writes if not (s.name.startswith(("PUT ", "DELETE ")) if s.kind == "http" else s.name in sending))
    return list(filter(took_effect, own))
