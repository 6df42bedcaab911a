"""Expected and actual calls, lined up as a diff."""

from collections.abc import Sequence

from towtank.checks.call_count import distance
from towtank.checks.call_pattern import CallPattern
from towtank.checks.layout import pad, point_at_call
from towtank.core.trace import Step

_MOST_LINES = 40


def aligned_diff(
    entries: Sequence[CallPattern], steps: list[Step], pairs: dict[int, int], missing: list[int], extra: list[int]
) -> list[str]:
    """One row for each actual call, in order. A missing entry goes above its nearest miss, or where it was due."""
    unpaired = sorted(set(range(len(steps))) - set(pairs.values()))
    nearest_of: dict[int, int] = {}
    due_before: dict[int, list[int]] = {}
    for slot in missing:
        entry = entries[slot]
        if near := [call for call in unpaired if call not in nearest_of and entry.match.is_about(steps[call])]:
            position = min(near, key=lambda call: distance(entry, steps[call]))
            nearest_of[position] = slot
        else:
            position = max((call + 1 for earlier, call in pairs.items() if earlier < slot), default=0)
        due_before.setdefault(position, []).append(slot)

    column = max((len(step.place) + 2 for step in steps), default=0)
    rows: list[tuple[bool, list[str]]] = []
    for call, step in enumerate([*steps, None]):
        for slot in sorted(due_before.get(call, []), key=lambda slot: slot == nearest_of.get(call)):
            rows.append((True, [f"- missing  {pad('', column)}{entries[slot].describe()}"]))
        if step is None:
            break
        place = pad(step.place, column)
        if call in nearest_of:
            found = entries[nearest_of[call]].match.differences(step)
            rows.append((True, point_at_call(f"+ {'differs' if found else 'order  '}  {place}", step, found)))
        elif call in extra:
            rows.append((True, [f"+ extra    {place}{step.describe()}"]))
        else:
            rows.append((False, [f"  {'allowed' if call in unpaired else 'ok     '}  {place}{step.describe()}"]))
    return _shortened(rows) + ["no call was made"] * (not steps)


def _shortened(rows: list[tuple[bool, list[str]]]) -> list[str]:
    """Keeps the rows that are wrong and two on each side."""
    lines: list[str] = []
    for index, (_, row) in enumerate(rows):
        if any(wrong for wrong, _ in rows[max(index - 2, 0) : index + 3]):
            lines += row
        elif lines[-1:] != ["  …"]:
            lines.append("  …")
    hidden = len(lines) - _MOST_LINES
    return lines if hidden <= 1 else [*lines[:_MOST_LINES], f"  … and {hidden} more lines"]
