"""Stubs that keep a case from writing anything for real when it is run again and again."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from towtank.core.http_pattern import HttpPattern
from towtank.core.stub import Stub
from towtank.core.trace import Step, Trace
from towtank.core.values import UNSET
from towtank.explore.sweep.calls import (
    Tools,
    calls_of,
    can_stub,
    effect_of,
    is_write,
    stub_for,
    target_of,
    tools_around,
)

UNSEEN_RESULT = "ok"
"""For a write tool that the baseline did not call."""


@dataclass
class Shelter:
    stubs: list[Stub] = field(default_factory=list)
    """They go after the case's own."""
    answered: set[str] = field(default_factory=set)
    """Tools and requests that were real in the baseline, and now get its result."""
    real: set[str] = field(default_factory=set)
    exposed: set[str] = field(default_factory=set)
    """Write tools that nothing can be put in front of."""


def shelter_for(trace: Trace, own: Sequence[Stub], tools: Tools, *, real_writes: bool) -> Shelter:
    shelter, calls = Shelter(), [step for step in calls_of(trace) if step.kind != "model"]
    # A tool that makes calls of its own must run, or its own retries would go untested.
    outer = {tool.name for step in calls_of(trace) for tool in tools_around(step, trace)}
    writes_through_gateway = any(step.kind == "http" and is_write(step, trace, tools) for step in calls)
    for target in dict.fromkeys(map(target_of, calls)):
        steps = [step for step in calls if target_of(step) == target]
        writes = not real_writes and any(is_write(step, trace, tools) for step in steps)
        is_real = any(step.served_by == "live" for step in steps)
        if steps[0].kind == "tool" and (target in outer or not can_stub(steps[0], trace)):
            shelter.real.add(target)
            if writes and target not in outer and not writes_through_gateway:
                shelter.exposed.add(target)
        elif _is_forwarded(steps[0], own) or (is_real and not writes):
            shelter.real.add(target)
        else:
            shelter.stubs += _answers(steps, own)
            shelter.answered |= {target} if is_real else set()
    if not real_writes:
        unseen = sorted(
            trace.watched_tools - {step.name for step in calls} - {stub.tool for stub in own if stub.answers}
        )
        shelter.stubs += [Stub(name, returns=UNSEEN_RESULT) for name in unseen if effect_of(name, tools) == "write"]
    shelter.stubs += _reads_let_through(calls, shelter)
    return shelter


def _is_forwarded(step: Step, own: Sequence[Stub]) -> bool:
    """The suite says in so many words that this may be real."""
    return step.served_by == "live" and any(stub.forward and stub.match.matches(step) for stub in own)


def _answers(steps: list[Step], own: Sequence[Stub]) -> Iterator[Stub]:
    """Each call gets the result that it had, and any further call, such as a retry, gets the last one."""
    actions = [(number, step, _action(step)) for number, step in enumerate(steps, 1)]
    known = [(number, step, action) for number, step, action in actions if action and step.served_by != "fault"]
    matching = [stub for stub in own if stub.answers and not stub.fault and stub.match.matches(steps[-1])]
    if any(stub.times is None and not stub.on_call and stub.probability is None for stub in matching) and all(
        step.served_by in ("stub", "fault") for step in steps
    ):
        return
    last = known[-1][2] if known else {"returns": UNSEEN_RESULT}
    for number, step, action in known:
        if action != last and step.served_by != "stub":
            yield stub_for(step, **_narrowing(number, step, steps), **action)
    yield stub_for(steps[-1], **last)


def _narrowing(number: int, step: Step, steps: list[Step]) -> dict[str, Any]:
    """Arguments tell calls apart even after a retry has shifted their numbers."""
    if step.kind == "tool" and isinstance(step.input, dict) and [each.input for each in steps].count(step.input) == 1:
        return {"args": step.input}
    return {"on_call": (number,)}


def _action(step: Step) -> dict[str, Any]:
    if step.kind == "tool":
        return {"fault": "error", "message": step.error} if step.error else {"returns": step.output}
    if not step.output:
        return {"fault": "refused"}
    status, body = step.output["status"], step.output["body"]
    return {
        "status": None if status == 200 and body is not None else status,
        "returns": UNSET if body is None else body,
    }


def _reads_let_through(calls: list[Step], shelter: Shelter) -> Iterator[Stub]:
    """One stub shuts its whole host, so the requests that stay real have to be named."""
    shut = {stub.http.host for stub in shelter.stubs if stub.http}
    for name in dict.fromkeys(step.name for step in calls if step.kind == "http" and step.name in shelter.real):
        if (pattern := HttpPattern(name)).host in shut:
            yield Stub(http=pattern, forward=True)
