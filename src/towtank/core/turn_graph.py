"""The order of a case's turns: which wait for which, and how overlapping ones are scheduled."""

import graphlib
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from towtank.core.errors import InputError, Source, unknown_name
from towtank.core.lazy_pattern import lazy_pattern
from towtank.core.sentences import Text, msg
from towtank.core.shape import BadKey

REFERENCE = lazy_pattern(r"\{\{\s*(?P<id>[\w-]+)(?P<path>(?:\.[\w-]+)*)\s*\}\}")
TOGETHER = "together"
SCHEDULED = "scheduled"
"""In `SessionOptions.common`: as when deployed, an agent object is shared and a factory serves each session."""


class PlacedTurn(Protocol):
    """The keys of a `Turn` that place it among the others."""

    say: str | dict[str, Any] | list[Any]
    id: str
    needs: tuple[str, ...] | None
    session: str
    user: str
    source: Source | None


class TurnGraph:
    """Which turns wait for which, by their numbers from 1. Raises `InputError` for turns that could not all run."""

    def __init__(self, turns: Sequence[PlacedTurn]) -> None:
        self._turns = dict(enumerate(turns, 1))
        self.numbers: dict[str, int] = {}
        """By id."""
        self.users: dict[str, str] = {}
        """By session."""
        for number, turn in self._turns.items():
            if turn.id and self.numbers.setdefault(turn.id, number) != number:
                reason = msg(
                    "turn_id_repeated", 'the turn id "{id}" is used twice. Give each turn its own.', id=turn.id
                )
                raise InputError(reason, turn.source)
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
                problem = msg("no_such_turn", 'no turn has "id: {name}".', name=name)
                if self.numbers:
                    problem = unknown_name(msg("noun_turn", "turn"), name, self.numbers)
                raise InputError('"needs": ' + problem, turn.source)
        return [self.numbers[name] for name in turn.needs]

    def _sorted(self) -> list[int]:
        try:
            return list(graphlib.TopologicalSorter(self.needs).static_order())
        except graphlib.CycleError as error:
            cycle = error.args[1][::-1]
        chain = self._name(cycle[0])
        for number in cycle[1:]:
            chain = msg("turn_needs", "{turn} needs {other}", turn=chain, other=self._name(number))
        message = msg("turns_in_cycle", "these turns wait for each other, so none can start: {chain}.", chain=chain)
        if any(self._turns[number].needs is None for number in cycle):
            message += msg(
                "needs_by_default", ' A turn without "needs" follows the one before it; "needs: []" starts at once.'
            )
        raise InputError(message, self._turns[min(cycle)].source)

    def _require_outputs_ready(self) -> None:
        before: dict[int, set[int]] = {}
        for number in self.order:
            turn, needs = self._turns[number], self.needs[number]
            before[number] = {need for need in needs if self._turns[need].id}.union(*(before[n] for n in needs))
            for found in REFERENCE.finditer(str(turn.say)):
                if found["id"] in self.numbers and self.numbers[found["id"]] not in before[number]:
                    message = msg(
                        "reply_not_awaited",
                        '{reference} is the reply of a turn that this one does not wait for. Add it to "needs".',
                        reference=found[0],
                    )
                    raise InputError(message, turn.source)

    def _name(self, number: int) -> Text:
        return self._turns[number].id or msg("turn_number", "turn {number}", number=number)


def claim_session(users: dict[str, str], session: str, user: str) -> Text:
    """A session belongs to the user of its first turn. Returns what is wrong, if this turn names another."""
    name = session or user
    owner = users.setdefault(name, user)
    if not user or user == owner:
        return ""
    whose = f'"{owner}"' if owner else msg("unnamed_user", "the unnamed user")
    return msg(
        "session_of_another_user",
        'the session "{name}" began as that of {owner}, so "{user}" cannot speak in it. Name another session.',
        name=name,
        owner=whose,
        user=user,
    )


class Move(NamedTuple):
    """One release of held turns, as it happened. Turns go by their numbers."""

    turns: tuple[int, ...]
    ready: tuple[int, ...]
    """All that were held, and so could have moved."""
    left: tuple[Text, ...]
    """Where each was held. It is empty at the start of a turn."""
    reached: tuple[Text, ...] = ()
    """Where each came to rest."""


def turns_named(name: str, turns: Sequence[PlacedTurn]) -> list[int]:
    """The turn with this id, or else the turns of this session."""
    by_id = [number for number, turn in enumerate(turns, 1) if turn.id == name]
    return by_id or [number for number, turn in enumerate(turns, 1) if (turn.session or turn.user) == name]


def names_in(move: str) -> list[str]:
    return [name.strip() for name in move.split("+")]


def require_playable(schedule: Sequence[str], turns: Sequence[PlacedTurn], *, is_concurrent: bool) -> None:
    if not is_concurrent:
        reason = msg(
            "schedule_without_overlap",
            '"schedule" orders turns that run at once, but this case has none. Give two turns an "id" each '
            'and "needs: []".',
        )
        raise BadKey("schedule", reason)
    known = {name for turn in turns for name in (turn.id, turn.session or turn.user) if name}
    if TOGETHER in known:
        reason = msg("together_as_name", '"together" is a word of "schedule". Give that turn or session another name.')
        raise BadKey("schedule", reason)
    if TOGETHER in schedule[:-1]:
        reason = msg("together_not_last", '"together" lasts to the end of the trial, so it must be the last move.')
        raise BadKey("schedule", reason)
    for name in (name for move in schedule if move != TOGETHER for name in names_in(move)):
        if name not in known:
            noun = msg("noun_turn_or_session", "turn or session")
            raise BadKey("schedule", '"schedule": ' + unknown_name(noun, name, known | {TOGETHER}))
