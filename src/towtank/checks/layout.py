"""Laying out a verdict's reason: what was expected, then lines that show what was found."""

import json
from collections.abc import Sequence

from towtank.core.matching.patterns import Difference
from towtank.core.sentences import Sentence, Text, as_sentence, lines, msg, width
from towtank.core.trace import Step
from towtank.core.values import UNSET, show, show_call

REPLY = msg("reply_label", "reply: ")


def led_by(lead: Text, main: Text) -> Sentence:
    """As `lead + main`, but with the code of `main` if it has one."""
    return Sentence(as_sentence(main).code or as_sentence(lead).code, rest=(lead, main))


def explain(wanted: Sentence, *found: Text) -> Sentence:
    """What was expected, and under it what was found, which gives the code."""
    return led_by(wanted + "\n", lines(*found)) if any(found) else wanted


def and_more(number: int) -> Text:
    return msg("and_more", "and {count} more", count=number) if number > 0 else ""


def first_few(rows: Sequence[Text], most: int = 5, indent: int = 0) -> list[Text]:
    return [" " * indent + row for row in (*rows[:most], and_more(len(rows) - most)) if row]


def at_step(step: Step) -> Sentence:
    return step.place + "  " + step.description


def found_at(step: Step, what: Text) -> Sentence:
    return msg("found_step", "found:   {place}  {step}", place=step.place, step=what)


def nearest_label(step: Step) -> Sentence:
    return msg("nearest_step", "nearest: {place}  ", place=step.place)


def shared_start(one: str, other: str) -> int:
    """How many characters two texts begin with alike."""
    return next((at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other)))


def excerpt(text: str, start: int, end: int) -> str:
    """With an ellipsis at each end where the text goes on."""
    return ("…" if start else "") + text[start:end] + ("…" if end < len(text) else "")


def point_at_text(label: Text, text: str, position: int, note: Sentence) -> Sentence:
    """The part of a text around a position, and a caret under that position."""
    start = max(position - 30, 0)
    before = json.dumps(excerpt(text[:position], start, position), ensure_ascii=False)[:-1]
    shown = json.dumps(excerpt(text, start, position + 50), ensure_ascii=False)
    return led_by(_labelled(label, f"{shown}\n{_caret(before)}"), note)


def point_at_call(label: Text, step: Step, found: list[Difference]) -> Sentence:
    """A call on one line, then a line for each field that differs, with a caret where the field is shown."""
    notes = first_few([_point_at_field(step, difference) for difference in found], most=4)
    return _labelled(label, lines(step.describe(), *notes))


def _labelled(label: Text, text: Text) -> Sentence:
    """The lines hang from the label, so that carets stay in place whatever its width in the reader's language."""
    return Sentence(as_sentence(label).code, rest=(msg("labelled_text", "{label}{text:hang}", label=label, text=text),))


def _caret(before: str) -> str:
    return " " * width(before) + "^ "


def _point_at_field(step: Step, difference: Difference) -> Sentence:
    field, *path = difference.path
    expected = msg("expected_here", "expected {expected}", expected=difference.expected)
    if field == "name":
        return _caret("") + expected
    if field != "input":
        return difference._replace(path=("result" if field == "output" else field, *path)).sentence
    if not path:
        return _caret(f"{step.name}(") + expected
    in_full_view = len(path) == 1 and difference.actual is not UNSET and len(show(difference.actual)) <= 80
    note = expected if in_full_view else difference._replace(path=tuple(path)).sentence
    return _caret(_up_to_value(step, str(path[0]))) + note


def _up_to_value(step: Step, key: str) -> str:
    """The call as shown, up to this argument's value, or up to the closing bracket if it has no such argument."""
    keys = list(step.input)
    if key not in keys:
        return step.describe()[:-1]
    up_to_it = {name: step.input[name] for name in keys[: keys.index(key)]} | {key: 0}
    return show_call(step.name, up_to_it).removesuffix("0)")
