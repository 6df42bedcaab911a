"""A trial's stubs, in the order in which they are tried."""

import random
from typing import NamedTuple

from msgspec import Struct, field

from towtank.core.matching.match import Match
from towtank.core.sentences import Sentence, lines, msg
from towtank.core.stub import ANY_TOOL, Stub
from towtank.core.trace import Step
from towtank.intercept import guards


class StubChoice(NamedTuple):
    """The stubs that apply to one call."""

    fault: Stub | None = None
    answer: Stub | None = None
    """The stub that gives the result or forwards the call. It may be the fault's own."""

    @property
    def lacks_answer(self) -> bool:
        """Whether the call needs a result, and no stub gives one."""
        return self.answer is None and (self.fault is None or self.fault.needs_result)


class _Entry(Struct):
    """A stub, and how it has been used so far."""

    stub: Stub
    match: Match
    place: int
    seen: int = 0
    used: int = 0
    draws: dict[str, int] = field(default_factory=dict)
    misfires: list[Sentence] = field(default_factory=list)

    def take(self, step: Step, seed: str) -> bool:
        stub = self.stub
        is_its_turn = (not stub.on_call or self.seen in stub.on_call) and self.seen >= (stub.from_call or 0)
        if self.used == stub.times or not is_its_turn:
            return False
        if stub.probability is not None:
            # Each draw has a seed of its own, so other trials, sessions and stubs cannot shift it.
            self.draws[step.session] = self.draws.get(step.session, 0) + 1
            own_seed = repr((seed, str(stub.seed or ""), self.place, step.session, self.draws[step.session]))
            if random.Random(own_seed).random() >= stub.probability:
                return False
        self.used += 1
        return True


class StubTable(Struct, eq=False):
    """The stubs of one trial."""

    _entries: list[_Entry] = field(default_factory=list)
    _tool_names: frozenset[str] = frozenset()
    _changed_tools: frozenset[str] = frozenset()
    """Those of them that a stub does more to than forward a call."""
    _fallbacks: int = 0
    catch_all: Stub | None = None
    """The first stub for every tool that keeps calls from the real one."""
    has_http: bool = False

    @property
    def stubs(self) -> list[Stub]:
        return [entry.stub for entry in self._entries] if self._entries else []

    def is_empty(self) -> bool:
        return not self._entries

    def add(self, stub: Stub) -> None:
        """A "*" without a fault takes what the others leave over, wherever it is written."""
        entries = self._entries
        entry = _Entry(stub, stub.match, len(entries))
        if stub.tool == ANY_TOOL and not stub.fault:
            entries.append(entry)
            self._fallbacks += 1
        else:
            entries.insert(len(entries) - self._fallbacks, entry)
        if stub.tool == ANY_TOOL:
            if self.catch_all is None and not stub.forward:
                self.catch_all = stub
        elif stub.tool:
            self._tool_names |= {stub.tool}
            if stub.fault or not stub.forward:
                self._changed_tools |= {stub.tool}
        elif stub.http:
            self.has_http = True
            if not stub.forward:
                guards.guard_host(stub.http)

    def choose(self, step: Step, seed: str = "") -> StubChoice:
        """The first stub that applies, and the next with a result if it needs one. The caller holds the lock."""
        matching = [entry for entry in self._entries_for(step) if entry.match.matches(step)]
        for entry in matching:
            entry.seen += 1
        rest = iter(matching)
        first = next((entry.stub for entry in rest if entry.take(step, seed)), None)
        if first is None or not first.fault:
            return StubChoice(None, first)
        if first.answers or first.forward:
            return StubChoice(first, first)
        if not first.needs_result:
            return StubChoice(first)
        return StubChoice(first, next((e.stub for e in rest if not e.stub.fault and e.take(step, seed)), None))

    def misfire(self, stub: Stub, why: Sentence) -> bool:
        """The fault was chosen for a call, but could not be carried out on it. Returns whether it is the table's."""
        entry = next((entry for entry in self._entries if entry.stub is stub), None)
        if entry:
            entry.misfires.append(why)
        return entry is not None

    def tool_names(self) -> frozenset[str]:
        """The tools that stubs name."""
        return self._tool_names

    def lets_through(self, name: str) -> bool:
        """Whether the tool is excepted from the catch-all: the first stub for it forwards every call."""
        stub = next((e.stub for e in self._entries if e.stub.tool in (name, ANY_TOOL)), None)
        return stub is not None and stub.forward and stub.takes_every_call and not stub.session

    def only_forwards(self, name: str) -> bool:
        """Whether the stubs that name this tool leave all of its calls as they are."""
        return name not in self._changed_tools

    def stands_in_for(self, step: Step) -> Stub | None:
        """A stub that gives this tool a result, so that the real one must not run. A fault alone leaves it real."""
        return next((e.stub for e in self._entries_for(step) if e.stub.answers and e.match.is_about(step)), None)

    def unfired_faults(self) -> list[tuple[Stub, Sentence]]:
        """Each with the reason to show. A fault with a probability has done its part once a call was drawn for."""
        unfired = []
        for entry in self._entries:
            stub, was_spared = entry.stub, bool(entry.draws) and not entry.used
            if stub.fault and entry.used == len(entry.misfires) and not was_spared:
                reason = msg(
                    "fault_never_fired",
                    'the "{fault}" fault on {target} never fired, so the case did not test it',
                    fault=stub.fault,
                    target=stub.target,
                )
                unfired.append((stub, lines(reason, *entry.misfires[:1])))
        return unfired

    def _entries_for(self, step: Step) -> list[_Entry]:
        if self.catch_all is None or not step.fact("steers"):
            return self._entries
        return [entry for entry in self._entries if entry.stub.tool != ANY_TOOL]
