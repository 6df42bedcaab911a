"""The marks that redaction leaves in a stored trace, for checks that read it afterwards."""

import json
from typing import Any

from msgspec.structs import replace

from towtank.core.lazy_pattern import lazy_pattern
from towtank.core.trace import Step, Trace
from towtank.core.values import as_text
from towtank.redaction.encoded import encoded_in, with_encoded
from towtank.redaction.names import REDACTED, REDACTED_NUMBER

_FIELDS = ("name", "input", "output", "error", "meta")
_BLANK = "\U0010fffd"
"""A private-use character, which no check looks for."""
_MARK = lazy_pattern(f"{REDACTED}|{_BLANK}|{REDACTED_NUMBER}")


def has_mark(value: Any) -> bool:
    text = as_text(value)
    return bool(_MARK.search(text)) or any(map(has_mark, encoded_in(text)))


def marked_steps(trace: Trace) -> list[Step]:
    return [step for step in trace.steps if has_mark([getattr(step, name) for name in _FIELDS])]


def with_marks_unread(trace: Trace, marked: list[Step]) -> Trace:
    """Each marked step gets other marks, and an unread step that stands for what was hidden.

    A verdict that is the same on this trace rests neither on a mark's letters nor on what is missing.
    """
    ids = {step.id for step in marked}
    steps = [_blanked(step) if step.id in ids else step for step in trace.steps]
    for step in marked:
        # The user sees an aside, and what a model says beside its calls.
        is_said = step.kind == "aside" or (step.kind == "model" and has_mark(_text_of(step)))
        facts = {"could_be": [step.kind, "reply"] if is_said else [step.kind]}
        # With a negative id it comes before every reply, so no check takes it for a later answer.
        steps.append(Step(-step.id, "unread", REDACTED, session=step.session, turn=step.turn, meta=facts))
    return replace(trace, steps=tuple(steps))


def _text_of(step: Step) -> Any:
    return step.output.get("text") if isinstance(step.output, dict) else step.output


def _blanked(step: Step) -> Step:
    text = as_text({name: getattr(step, name) for name in _FIELDS})
    return replace(step, **json.loads(_with_other_marks(text)))


def _with_other_marks(text: str) -> str:
    return with_encoded(text.replace(REDACTED, _BLANK).replace(str(REDACTED_NUMBER), "10000001"), _with_other_marks)
