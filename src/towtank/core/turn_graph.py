"""Which of a case's turns wait for which, and whose sessions they are in."""

import graphlib
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from towtank.core.errors import InputError, unknown_name

if TYPE_CHECKING:
    from towtank.core.case import Turn

REFERENCE = re.compile(r"\{\{\s*(?P<id>[\w-]+)(?P<path>(?:\.[\w-]+)*)\s*\}\}")


class TurnGraph:
    """Turns go by their numbers, from 1 in written order. Raises `InputError` for turns that could not all run."""

    def __init__(self, turns: Sequence["Turn"]) -> None:
        self._turns = dict(enumerate(turns, 1))
        self.numbers: dict[str, int] = {}
        """By id."""
        self.users: dict[str, str] = {}
        """By session."""
        for number, turn in self._turns.items():
            if turn.id and self.numbers.setdefault(turn.id, number) != number:
                raise InputError(f'the turn id "{turn.id}" is used twice. Give each turn its own.', turn.source)
            if conflict := claim_session(self.users, turn.session, turn.user):
                raise InputError(conflict, turn.source)
        self.needs = {number: self._needs_of(number) for number in self._turns}
        self.order = self._sorted()
        self.is_concurrent = any(a not in self.needs[b] for a, b in zip(self.order, self.order[1:], strict=False))
        self._require_outputs_ready()

    def _needs_of(self, number: int) -> list[int]:
        turn = self._turns[number]
        if turn.needs is None:
            return [number - 1] if number > 1 else []
        for name in turn.needs:
            if name not in self.numbers:
                problem = unknown_name("turn", name, self.numbers) if self.numbers else f'no turn has "id: {name}".'
                raise InputError(f'"needs": {problem}', turn.source)
        return [self.numbers[name] for name in turn.needs]

    def _sorted(self) -> list[int]:
        try:
            return list(graphlib.TopologicalSorter(self.needs).static_order())
        except graphlib.CycleError as error:
            cycle = error.args[1][::-1]
        message = f"these turns wait for each other, so none can start: {' needs '.join(map(self._name, cycle))}."
        if any(self._turns[number].needs is None for number in cycle):
            message += ' A turn without "needs" follows the one before it; "needs: []" starts at once.'
        raise InputError(message, self._turns[min(cycle)].source)

    def _require_outputs_ready(self) -> None:
        before: dict[int, set[int]] = {}
        for number in self.order:
            turn, needs = self._turns[number], self.needs[number]
            before[number] = {need for need in needs if self._turns[need].id}.union(*(before[n] for n in needs))
            for found in REFERENCE.finditer(str(turn.say)):
                if found["id"] in self.numbers and self.numbers[found["id"]] not in before[number]:
                    message = f'{found[0]} is the reply of a turn that this one does not wait for. Add it to "needs".'
                    raise InputError(message, turn.source)

    def _name(self, number: int) -> str:
        return self._turns[number].id or f"turn {number}"


def claim_session(users: dict[str, str], session: str, user: str) -> str:
    """A session belongs to the user of its first turn. Returns what is wrong, if this turn names another."""
    name = session or user
    owner = users.setdefault(name, user)
    if not user or user == owner:
        return ""
    whose = f'"{owner}"' if owner else "the unnamed user"
    return f'the session "{name}" began as that of {whose}, so "{user}" cannot speak in it. Name another session.'
