"""What a judge is shown of a trace. Ids and times are left out, so that equal behaviour asks an equal question."""

import itertools
from collections.abc import Sequence
from typing import Any

from towtank.core.trace import Step, Trace
from towtank.core.values import as_text


def evidence_of(trace: Trace, reply: Step, reference: str | None) -> dict[str, Any]:
    """A turn is shown with the turns before it, since its reply may rest on them, and with none after it."""
    steps = [step for step in (trace.whole or trace).steps if step.turn <= reply.turn]
    asked = next((s for s in reversed(steps) if s.kind == "user" and s.id < reply.id and s.turn == reply.turn), None)
    rest = [step for step in steps if step.id != reply.id and step is not asked]
    now = [step for step in rest if step.kind == "tool" and step.turn == reply.turn]
    earlier = [s for s in rest if s.kind in ("user", "reply") or (s.kind == "tool" and s.turn != reply.turn)]
    sessions = list(dict.fromkeys(step.session for step in steps if step.kind == "user"))
    evidence: dict[str, Any] = {}
    if earlier:
        evidence["earlier"] = [_entry(step) | _session(step, sessions) for step in _settled(earlier)]
    evidence |= _session(reply, sessions) | {"question": asked.input if asked else None}
    evidence["tool_calls"] = [_entry(step) for step in _settled(now)]
    if not trace.sees_tool():
        evidence["tool_calls_may_be_missing"] = True
    evidence["reply"] = trace.text
    return evidence if reference is None else evidence | {"reference": reference}


def _entry(step: Step) -> dict[str, Any]:
    if step.kind == "user":
        return {"user": step.input}
    if step.kind == "reply":
        return {"error": step.error} if step.error else {"reply": step.output}
    return {"tool": step.name, "args": step.input} | ({"error": step.error} if step.error else {"result": step.output})


def _session(step: Step, sessions: list[str]) -> dict[str, int]:
    return {"session": sessions.index(step.session) + 1} if len(sessions) > 1 and step.session in sessions else {}


def _settled(steps: Sequence[Step]) -> list[Step]:
    """The calls of one model reply start in any order."""
    groups = itertools.groupby(steps, lambda step: step.parent if step.kind == "tool" and step.parent else -step.id)
    return [step for _, group in groups for step in sorted(group, key=lambda step: as_text(_entry(step)))]
