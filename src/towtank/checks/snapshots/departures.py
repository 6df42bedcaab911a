"""Pairs a trial's readings with a snapshot's entries, and says where they part."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from towtank.checks.snapshots.compare import Change, changes, nearest_shape
from towtank.checks.snapshots.files import Entry
from towtank.checks.snapshots.readings import Reading
from towtank.core.trace import Step

MAX_SHOWN = 8


class Departure(NamedTuple):
    after: str
    turn: int
    step: Step | None
    """None for a step that the snapshot has and the trial lacks."""
    changes: list[Change]


def from_snapshot(entries: list[Entry], readings: list[Reading], by_shape: bool) -> list[Departure]:
    """Each name has its own sequence in each turn, since parallel branches have no order.

    By shape, a node may run more or less often, as long as it has one of its stored shapes.
    """
    stored = defaultdict(list)
    for entry in entries:
        stored[entry["turn"], entry["after"]].append(entry["value"])
    unmet = {key: list(values) for key, values in stored.items()}
    found = []
    for after, step, value in readings:
        key = step.turn, after
        if by_shape and key in stored:
            differing, unmet[key] = nearest_shape(stored[key], value), []
        elif unmet.get(key):
            differing = changes(unmet[key].pop(0), value, by_shape=False)
        else:
            differing = [Change((), f"the snapshot has no {'further ' * (key in stored)}step for {after}")]
        found.append(Departure(after, step.turn, step, differing))
    lacking = [key for key, values in unmet.items() if values]
    missing = [Departure(name, turn, None, [Change((), "the trial has no such step")]) for turn, name in lacking]
    return where_first_seen(found) + missing


def where_first_seen(departures: Iterable[Departure]) -> list[Departure]:
    """State is handed on, so a change belongs to the first of the steps in a row that show it."""
    found: list[Departure] = []
    inherited: dict[str, list[Change]] = {}
    for departure in departures:
        step = departure.step
        before = inherited.get(step.session, []) if step and step.kind == "state" else []
        if new := [change for change in departure.changes if change not in before]:
            found.append(departure._replace(changes=new))
        inherited[step.session if step else ""] = departure.changes
    return found


def describe(departures: list[Departure]) -> list[str]:
    lines: list[str] = []
    room = MAX_SHOWN
    for after, turn, step, differing in departures:
        if room > 0:
            lines.append(f"after {after} ({step.place if step else f'turn {turn}'}):")
            for change in differing[:room]:
                lines += [f"  {change}", *(f"    {line}" for line in change.lines)]
        room -= len(differing)
    return lines + [f"and {-room} more"] * (room < 0)
