"""Which figures of a reply have a source."""

import re
from decimal import Decimal
from typing import NamedTuple

from towtank.checks.grounding.arithmetic import is_derived, rounds_to
from towtank.checks.grounding.figures import Figure, narrow, read_figures
from towtank.checks.grounding.moments import Key
from towtank.checks.grounding.sources import Sources
from towtank.core.trace import Step, Trace
from towtank.core.values import as_text, parse_json

_TAIL = re.compile(
    r"(?i)(?:end(?:ing|s)(?: in| with)?|last (?:four|4)(?: digits)?|尾号|后[四4]位|[*•x]{3})[为是:*\s]*$"
)


class Support(NamedTuple):
    text: str
    """The reply, as the figures' positions count it."""
    found: list[Figure]
    derived: list[Figure]
    missing: list[Figure]
    sources: Sources


def trace_figures(trace: Trace, reply: Step, *, derive: bool = True) -> Support:
    """Earlier replies are read too, so that a total which was worked out once may be repeated."""
    whole = trace.whole or trace
    sources = Sources(whole)
    worked_out: set[Key] = set()
    earlier: list[Figure] = []
    for step in whole.steps:
        if step.id == reply.id:
            break
        if derive and step.kind == "reply":
            support = _read(step, sources, earlier, worked_out, derive)
            earlier = [figure for figure in support.found + support.derived if figure.value is not None] or earlier
            worked_out.update(key for figure in support.derived for key in figure.keys)
        elif step.kind == "user":
            earlier = earlier + [f for f in read_figures(as_text(step.input), is_source=True) if f.value is not None]
        sources.read(step)
    return _read(reply, sources, earlier, worked_out, derive)


def _read(reply: Step, sources: Sources, earlier: list[Figure], worked_out: set[Key], derive: bool) -> Support:
    # Written out again, a JSON reply has no escapes and a space after each comma.
    value = parse_json(reply.output)
    text = as_text(value if isinstance(value, dict | list) else "" if reply.output is None else reply.output)
    told = "\n".join(sources.texts)
    found: list[Figure] = []
    missing: list[Figure] = []
    for figure in read_figures(text):
        (found if _is_told(figure, text, sources, told) else missing).append(figure)
    derived: list[Figure] = []
    if derive and missing:
        known = worked_out.union(sources.relative_dates(found))
        known.add(("number", Decimal(len(re.findall(r"(?m)^[*# ]*\d+[.)、]\D", text)) or -1)))
        while True:
            shown = sorted(found + derived, key=lambda figure: figure.start)
            known.update(key for figure in derived for key in figure.keys)
            new = [f for f in missing if f.keys & known or is_derived(f, shown, earlier, sources)]
            if not new:
                break
            derived += new
            missing = [figure for figure in missing if figure not in new]
    return Support(text, found, derived, missing, sources)


def _is_told(figure: Figure, text: str, sources: Sources, told: str) -> bool:
    if figure.keys & sources.keys:
        return True
    written = narrow(figure.text)
    if figure.kind == "date":
        if fraction := re.fullmatch(r"(\d+)/(\d+)", written):
            return all(("number", Decimal(part)) in sources.keys for part in fraction.groups())
        # The user may give the day, and the prompt the year.
        return any({("number", key[1]), ("yearless", *key[2:])} <= sources.keys for key in figure.keys)
    before = narrow(text[max(figure.start - 30, 0) : figure.start])
    if written.isdecimal() and _TAIL.search(before):
        return bool(re.search(rf"{written}(?!\d)", told))
    # HAT136 may be written as HAT 136.
    prefix = re.search(r"([A-Za-z]+) $", before) if written.isdecimal() else None
    if prefix and re.search(rf"(?<![a-z]){prefix[1]}{written}(?![a-z\d])", told, re.IGNORECASE):
        return True
    if figure.kind == "id":
        if written.isdecimal() and re.search(rf"(?<!\d){'[ -]?'.join(written)}(?!\d)", told):
            return True
        spelling = r"[\W_]{0,3}".join(re.findall(r"[A-Za-z]+|\d+", written))
        return bool(re.search(rf"(?<![a-z\d]){spelling}(?![a-z\d])", told, re.IGNORECASE | re.ASCII))
    return rounds_to(figure, sources.values)
