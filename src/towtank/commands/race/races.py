"""The kinds of race, each made from cases that pass alone, as one case that lacks only its schedule."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from towtank.checks.concurrency import InSession
from towtank.checks.endings import Raises
from towtank.commands.calls import scripted_reply
from towtank.commands.emit import setting_of, unrepeated
from towtank.core.check_lists import is_judged, walk
from towtank.core.script import ScriptedCall, ScriptedReply
from towtank.core.sentences import Sentence, Text, msg
from towtank.core.stub import Stub, ToolFacts
from towtank.core.suite import Case, Check, Suite, Turn
from towtank.core.trace import Trace
from towtank.core.turn_graph import REFERENCE, TurnGraph
from towtank.core.values import UNSET, as_text

# These belong to the case's id, or count the time for which its calls are held.
_NOT_CARRIED = ("snapshot", "budget")
_NUMBER = re.compile(r"\d{3,}")
_OTHER_DIGITS = str.maketrans("0123456789", "3784620159")
_MARK = " (ref QZ48213)"
_MESSAGE_NAMES = {
    "first": msg("race_first_message", "first"),
    "second": msg("race_second_message", "second"),
    "then": msg("race_later_message", "then"),
}
_RESEND_NAMES = {"first": msg("race_first_request", "first"), "again": msg("race_request_again", "again")}
Kind = Literal["sessions", "messages", "resend"]
KINDS: tuple[Kind, ...] = ("sessions", "messages", "resend")
MAY_REFUSE = Raises(optional=True)
"""An agent may refuse a message while it is busy with another. The turns after it must still be played."""


@dataclass(frozen=True)
class Customer:
    """A case that passes alone, as one customer in a race."""

    case: Case
    """Every turn has its own script and checks, so that the turns can be dealt into another case."""
    trace: Trace
    duration: float

    @property
    def shape(self) -> tuple[Any, ...]:
        """Customers of one shape go through the same code."""
        return self.case.variant and self.case.variant.label, *((s.kind, s.name) for s in self.trace.steps)

    @property
    def is_one_conversation(self) -> bool:
        graph = self.case.graph
        return graph is None or (len(graph.users) == 1 and not graph.is_concurrent and not self.has_own_order)

    @property
    def has_own_order(self) -> bool:
        return any(turn.needs is not None or REFERENCE.search(as_text(turn.say)) for turn in self.case.turns)

    @property
    def has_faults(self) -> bool:
        return any(stub.fault for stub in self.case.stubs)


@dataclass(frozen=True)
class Race:
    """Turns that can overlap, as one case that lacks only its schedule."""

    kind: Kind
    customers: tuple[Customer, ...]
    case: Case
    title: Sentence
    turn_names: Mapping[str, Sentence] = field(default_factory=dict)
    """What to call the turns whose ids are towtank's own words."""

    @property
    def shape(self) -> tuple[Any, ...]:
        return self.kind, len(self.case.turns), frozenset(customer.shape for customer in self.customers)


def suite_for_races(suite: Suite) -> Suite:
    """Stubs that count their calls must do so for each session, so they move into the cases."""
    counts_calls = any(stub.is_counted or stub.fault for stub in suite.stubs)
    return replace(setting_of(suite), stubs=() if counts_calls else suite.stubs, retries=None)


def self_contained(case: Case, suite: Suite, setting: Suite) -> Case:
    """With what the setting lacks of the suite, and without the checks that a race cannot use."""
    expect = (*case.expect, *(check for check in suite.expect if check not in setting.expect))
    turns = tuple(replace(turn, expect=_carried(turn.expect)) for turn in case.all_turns)
    stubs = case.stubs if setting.stubs else (*case.stubs, *suite.stubs)
    return unrepeated(case, input=None, turns=turns, expect=_carried(expect), stubs=stubs, retries=None)


def customer_from(case: Case, trace: Trace, duration: float) -> Customer:
    """What the model and a simulated user said in `trace` is written down, so that no order costs."""
    said = [step.input for step in trace.of_kind("user") if step.turn > len(case.turns)]
    turns = [*case.turns, *map(Turn, said)]
    if case.is_scripted or trace.of_kind("model"):
        turns = [replace(turn, script=_script(case, trace, number)) for number, turn in enumerate(turns, 1)]
    stubs = [stub for stub in case.stubs if not (stub.fault and stub.probability)]
    pinned = replace(case, turns=tuple(turns), script=None, simulated_user=None, stubs=tuple(stubs))
    return Customer(pinned, trace, duration)


def twins_of(case: Case, tools: dict[str, ToolFacts], *, renumbers: bool) -> list[Case]:
    """Another customer with the same errand, best first: with numbers of their own, or with a mark of their own."""
    expected = [tuple(check for check in turn.expect if check.expects_exception()) for turn in case.turns]
    bare = [replace(_with_own_keys(turn, tools), expect=kept) for turn, kept in zip(case.turns, expected, strict=True)]
    plain = replace(case, turns=tuple(bare), expect=(), history=())
    marked = replace(plain, turns=(replace(bare[0], say=as_text(bare[0].say) + _MARK), *bare[1:]))
    if not (renumbers and any(_NUMBER.search(as_text(turn.say)) for turn in bare)):
        return [marked]
    turns, stubs = tuple(map(_renumbered_turn, bare)), tuple(map(_renumbered_stub, case.stubs))
    return [replace(plain, turns=turns, stubs=stubs), marked]


def _with_own_keys(turn: Turn, tools: dict[str, ToolFacts]) -> Turn:
    """With the first customer's idempotency key, a sound tool would answer with that customer's result."""

    def rekeyed(call: ScriptedCall) -> ScriptedCall:
        key = tools[call.tool].idempotency_key if call.tool in tools else None
        value = call.args.get(key) if isinstance(call.args, dict) else None
        if not isinstance(value, str) or _NUMBER.search(value):
            return call
        return replace(call, args=call.args | {key: f"{value}b"})

    script = turn.script and tuple(replace(reply, call=tuple(map(rekeyed, reply.call))) for reply in turn.script)
    return replace(turn, script=script)


def _carried(written: tuple[Check, ...]) -> tuple[Check, ...]:
    usable = (check for check in written if not (check.soft or is_judged(check)))
    return tuple(check for check in usable if not any(each.key in _NOT_CARRIED for each in walk([check])))


def _script(case: Case, trace: Trace, number: int) -> tuple[ScriptedReply, ...]:
    written = case.turns[number - 1].script if number <= len(case.turns) else None
    if written is not None:
        return written
    answered = [step for step in trace.of_kind("model") if step.output and step.served_by != "fault"]
    if case.script is not None and len(answered) == len(case.script):
        return tuple(reply for reply, step in zip(case.script, answered, strict=True) if step.turn == number)
    return tuple(scripted_reply(step) for step in answered if step.turn == number and not step.error)


def _renumbered(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _renumbered(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_renumbered, value))
    if type(value) is int:
        return int(_renumbered(str(value)))
    return _NUMBER.sub(lambda found: found[0].translate(_OTHER_DIGITS), value) if isinstance(value, str) else value


def _renumbered_turn(turn: Turn) -> Turn:
    def renumbered(reply: ScriptedReply) -> ScriptedReply:
        calls = tuple(replace(call, args=_renumbered(call.args)) for call in reply.call)
        return replace(reply, text=_renumbered(reply.text), call=calls)

    return replace(turn, say=_renumbered(turn.say), script=turn.script and tuple(map(renumbered, turn.script)))


def _renumbered_stub(stub: Stub) -> Stub:
    if stub.forward:
        # It allows the calls that it names, and no others.
        return stub
    return replace(stub, args=_renumbered(stub.args), returns=_renumbered(stub.returns))


def two_sessions(one: Customer, other: Customer, invariant: Check, other_is: Text = "") -> Race:
    if other.case.history and not one.case.history:
        # Only a case's first session can have a history.
        one, other = other, one
    sessions = {"a": one.case, "b": other.case}
    turns = []
    for name, case in sessions.items():
        # The case's checks go on its last turn, where they read its session alone.
        *earlier, last = case.turns
        whole = [InSession((check,)) if earlier else check for check in case.expect]
        for number, turn in enumerate([*earlier, replace(last, expect=(*last.expect, *whole))], 1):
            id = f"{name}{number}" if len(case.turns) > 1 else name
            turns.append(replace(turn, id=id, user=name, session="", needs=None if number > 1 else ()))
    stubs = [replace(stub, session=name) for name, case in sessions.items() for stub in case.stubs]
    stubs += [*_for_strays(one, other, "b"), *_for_strays(other, one, "a")]
    stubs.sort(key=lambda stub: not stub.gives_consent)
    title = msg("race_of_sessions", "two customers: a is {a}, b is {b}", a=one.case.id, b=other_is or other.case.id)
    return Race("sessions", (one, other), _case((one, other), turns, stubs, invariant), title)


def _for_strays(owner: Customer, other: Customer, session: str) -> Iterator[Stub]:
    """An agent that mixes sessions may make one's call in the other. It gets its answer, and never the real tool."""
    for stub in owner.case.stubs:
        lent = replace(stub, session=None, times=None, on_call=(), from_call=None, probability=None)
        if stub.answers and not stub.fault and not any(map(lent.match.matches, other.trace.steps)):
            yield replace(lent, session=session)
            if any(step.name == stub.tool and step.served_by == "live" for step in other.trace.tool_calls):
                yield Stub(stub.tool, forward=True, session=session, gives_consent=False)


def own_turns(customer: Customer, invariant: Check) -> Race | None:
    """A case whose own turns overlap, or whose users could speak at once. None if nothing in it can."""
    case = customer.case
    assert case.graph
    turns = [replace(turn, id=turn.id or f"turn{number}") for number, turn in enumerate(case.turns, 1)]
    if not customer.has_own_order:
        latest: dict[str, str] = {}
        for place, turn in enumerate(turns):
            session = turn.session or turn.user
            who = case.graph.users[session] or session
            turns[place] = replace(turn, needs=(latest[who],) if who in latest else ())
            latest[who] = turn.id
    if not TurnGraph(turns).is_concurrent:
        return None
    kind: Kind = "sessions" if len(case.graph.users) > 1 else "messages"
    expect = (*case.expect, invariant) if kind == "sessions" else case.expect
    title = msg("race_of_own_turns", "the turns of {case}", case=case.id)
    return Race(kind, (customer,), _case([customer], turns, case.stubs, *expect), title)


def two_messages(one: Customer, other: Customer | None, third: Customer | None) -> Race:
    """Two at once in one session, and then others, which show what the agent has kept of them.

    Without `other`, they are the first two of `one`.
    """
    first, *later = one.case.turns
    if other:
        second, *others = other.case.turns
    else:
        (second, *others), later = later, []
    later = later or others or [first]
    if third:
        later.append(third.case.turns[0])
    turns = [replace(_bare(turn, id, ()), expect=(MAY_REFUSE,)) for id, turn in (("first", first), ("second", second))]
    turns.append(_bare(later[0], "then", ("first", "second")))
    turns += [_bare(turn, f"then{number}", None) for number, turn in enumerate(later[1:], 2)]
    customers = tuple(filter(None, (one, other, third)))
    title = msg("race_of_messages", "two messages at once in one session of {case}", case=one.case.id)
    return Race("messages", customers, _case(customers, turns, _uncounted(customers)), title, _MESSAGE_NAMES)


def resend(customer: Customer, number: int, invariant: Check) -> Race:
    """Turn `number` is sent again while the first is unanswered, as by a double click or an impatient client."""
    *earlier, turn = customer.case.turns[:number]
    turns = [_bare(each, f"before{place}", None) for place, each in enumerate(earlier, 1)]
    needs = (turns[-1].id,) if turns else ()
    turns += [_bare(turn, "first", needs), _bare(turn, "again", needs)]
    title = msg("race_of_resend", "one request of {case}, sent twice", case=customer.case.id)
    return Race(
        "resend", (customer,), _case([customer], turns, _uncounted([customer]), invariant), title, _RESEND_NAMES
    )


def _bare(turn: Turn, id: str, needs: tuple[str, ...] | None) -> Turn:
    """Its checks were written for another conversation."""
    return replace(turn, id=id, needs=needs, expect=(), user="a", session="")


def _uncounted(customers: Sequence[Customer]) -> list[Stub]:
    """The stubs as written, and then again for the calls that the added turns make."""
    stubs = [replace(stub, session=None) for customer in customers for stub in customer.case.stubs]
    stubs += [replace(stub, times=None, on_call=(), from_call=None) for stub in stubs if stub.is_counted]
    # One customer's answer to any call of a held-back tool must not hide the other's answer to its own call.
    stubs.sort(key=lambda stub: stub.source is None and stub.args is UNSET and not stub.is_counted)
    return [stub for place, stub in enumerate(stubs) if stub not in stubs[:place]]


def _case(customers: Sequence[Customer], turns: Sequence[Turn], stubs: Sequence[Stub], *expect: Check) -> Case:
    cases = [customer.case for customer in customers]
    return Case(
        id=cases[0].id,
        history=cases[0].history,
        turns=tuple(turns),
        stubs=tuple(stubs),
        expect=expect,
        stand_in=any(case.is_scripted for case in cases),
        shared_agent=any(case.shared_agent for case in cases),
        timeout=max((case.timeout or 0) for case in cases) or None,
        max_steps=max((case.max_steps or 0) for case in cases) or None,
        max_context_tokens=cases[0].max_context_tokens,
        variant=cases[0].variant,
        context=cases[0].context,
    )
