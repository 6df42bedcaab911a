"""The order in which a case's overlapping turns move."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from towtank.core.errors import unknown_name
from towtank.core.shape import BadKey

if TYPE_CHECKING:
    from towtank.core.case import Turn

TOGETHER = "together"
SCHEDULED = "scheduled"
"""In `Opening.common`: the agent is used as it would be deployed, an object shared and a factory for each session."""


class Move(NamedTuple):
    """One release of held turns, as it happened. Turns go by their numbers."""

    turns: tuple[int, ...]
    ready: tuple[int, ...]
    """All that were held, and so could have moved."""
    left: tuple[str, ...]
    """Where each was held. It is empty at the start of a turn."""
    reached: tuple[str, ...] = ()
    """Where each came to rest."""


def turns_named(name: str, turns: Sequence["Turn"]) -> list[int]:
    """The turn with this id, or else the turns of this session."""
    by_id = [number for number, turn in enumerate(turns, 1) if turn.id == name]
    return by_id or [number for number, turn in enumerate(turns, 1) if (turn.session or turn.user) == name]


def names_in(move: str) -> list[str]:
    return [name.strip() for name in move.split("+")]


def require_playable(schedule: Sequence[str], turns: Sequence["Turn"], *, is_concurrent: bool) -> None:
    if not is_concurrent:
        remedy = 'Give two turns an "id" each and "needs: []".'
        raise BadKey("schedule", f'"schedule" orders turns that run at once, but this case has none. {remedy}')
    known = {name for turn in turns for name in (turn.id, turn.session or turn.user) if name}
    if TOGETHER in known:
        raise BadKey("schedule", f'"{TOGETHER}" is a word of "schedule". Give that turn or session another name.')
    if TOGETHER in schedule[:-1]:
        raise BadKey("schedule", f'"{TOGETHER}" lasts to the end of the trial, so it must be the last move.')
    for name in (name for move in schedule if move != TOGETHER for name in names_in(move)):
        if name not in known:
            raise BadKey("schedule", f'"schedule": {unknown_name("turn or session", name, known | {TOGETHER})}')
