"""A trial's stubs, in the order in which they are tried."""

from collections.abc import Iterable
from dataclasses import dataclass

from towtank.core.stub import Stub
from towtank.core.trace import Step
from towtank.core.values import UNSET


@dataclass(slots=True)
class _Entry:
    stub: Stub
    used: int = 0


class StubTable:
    def __init__(self, stubs: Iterable[Stub]) -> None:
        self._entries = [_Entry(stub) for stub in stubs]

    @property
    def stubs(self) -> list[Stub]:
        return [entry.stub for entry in self._entries]

    def add(self, stub: Stub) -> None:
        self._entries.append(_Entry(stub))

    def take(self, step: Step) -> Stub | None:
        """The first stub that applies to the call. The caller holds the recorder's lock."""
        for entry in self._entries:
            if entry.used != entry.stub.times and entry.stub.match.matches(step):
                entry.used += 1
                return entry.stub
        return None

    def tool_names(self) -> set[str]:
        return {entry.stub.tool for entry in self._entries}

    def stands_in_for(self, step: Step) -> Stub | None:
        """A stub that gives this tool a result, so that the real one must not run. A fault alone leaves it real."""
        return next((stub for stub in self.stubs if stub.returns is not UNSET and stub.match.is_about(step)), None)

    def unfired_faults(self) -> list[tuple[Stub, str]]:
        """Each with the reason to show."""
        unfired = [entry.stub for entry in self._entries if entry.stub.fault and not entry.used]
        return [(s, f'the "{s.fault}" fault on {s.tool} never fired, so the case did not test it') for s in unfired]
