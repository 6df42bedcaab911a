"""Which faults a large sweep tries. The choice depends on the suite alone, so every run makes the same one."""

from collections import Counter, defaultdict
from collections.abc import Hashable
from typing import NamedTuple

from towtank.commands.sweep.faults import PlannedFault
from towtank.commands.sweep.findings import SweptCase

WHOLE_UP_TO = 250
"""A sweep of this many single faults, or fewer, tries them all."""


class Attempt(NamedTuple):
    """A case, with the faults to try on it."""

    swept: SweptCase
    faults: tuple[PlannedFault, ...]


def thinned(singles: list[Attempt]) -> list[Attempt]:
    """A subset that still strikes every call of every case, and every target with each of its faults.

    What is left out is mostly the same fault of the model at yet another call.
    """
    if len(singles) <= WHOLE_UP_TO:
        return singles
    by_call: dict[Hashable, list[Attempt]] = defaultdict(list)
    for attempt in singles:
        (fault,) = attempt.faults
        by_call[attempt.swept, fault.target, fault.call].append(attempt)
    chosen, uses = set[Attempt](), Counter[Hashable]()
    for attempts in by_call.values():
        # Of equals a lasting fault goes first: it gets past the SDK's retries to the application's own code.
        rarest = min(attempts, key=lambda each: (uses[_kind(each)], not each.faults[0].lasting))
        chosen.add(rarest)
        uses[_kind(rarest)] += 1
    for attempt in singles:
        if not uses[_kind(attempt)]:
            chosen.add(attempt)
            uses[_kind(attempt)] += 1
    return [attempt for attempt in singles if attempt in chosen]


def _kind(attempt: Attempt) -> Hashable:
    """Faults of one kind meet the same code. One that follows a write may have the write repeated."""
    (fault,) = attempt.faults
    return fault.target, fault.name, fault.lasting, fault.follows
