"""Stubs that keep a case from writing anything for real when it is run again and again."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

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
    reached: set[str] = field(default_factory=set)
    """What the baseline called, apart from the calls inside a tool that no longer runs."""
    exposed: set[str] = field(default_factory=set)
    """Write tools that nothing can be put in front of."""


def shelter_for(trace: Trace, own: Sequence[Stub], tools: Tools, *, real_writes: bool) -> Shelter:
    outer = _tools_that_must_run(trace, tools, real_writes)
    reached = [step for step in calls_of(trace) if all(tool.name in outer for tool in tools_around(step, trace))]
    shelter = Shelter(reached={target_of(step) for step in reached})
    calls = [step for step in reached if step.kind != "model"]
    writes_through_gateway = any(step.kind == "http" and is_write(step, trace, tools) for step in calls)
    for target in dict.fromkeys(map(target_of, calls)):
        steps = [step for step in calls if target_of(step) == target]
        writes = not real_writes and any(is_write(step, trace, tools) for step in steps)
        is_real = any(step.served_by == "live" for step in steps)
        if steps[0].kind == "tool" and (target in outer or not can_stub(steps[0], trace)):
            shelter.real.add(target)
            if writes and target not in outer and not writes_through_gateway:
                shelter.exposed.add(target)
        elif any(_is_forwarded(step, own) for step in steps):
            shelter.real.add(target)
        elif not writes and (is_real or all(step.served_by == "fault" for step in steps)):
            shelter.real |= {target} if is_real else set()
            if is_real and steps[0].kind == "http":
                # One stub shuts its whole host, so a request that stays real has to be named.
                shelter.stubs.append(stub_for(steps[0], forward=True))
        else:
            shelter.stubs += _answers(steps, own)
            shelter.answered |= {target} if is_real else set()
    if not real_writes:
        unseen = sorted(
            trace.watched_tools - {step.name for step in calls} - {stub.tool for stub in own if stub.answers}
        )
        shelter.stubs += [Stub(name, returns=UNSEEN_RESULT) for name in unseen if effect_of(name, tools) == "write"]
    return shelter


def _tools_that_must_run(trace: Trace, tools: Tools, real_writes: bool) -> set[str]:
    """A tool that makes calls runs, so that its retries are tested, unless it writes in a way that cannot be seen."""
    return {
        tool.name
        for step in calls_of(trace)
        for tool in tools_around(step, trace)
        if real_writes or step.served_by == "stub" or is_write(step, trace, tools) or not is_write(tool, trace, tools)
    }


def _is_forwarded(step: Step, own: Sequence[Stub]) -> bool:
    """The suite says in so many words that this may be real."""
    return step.served_by == "live" and any(stub.forward and stub.match.matches(step) for stub in own)


def _answers(steps: list[Step], own: Sequence[Stub]) -> Iterator[Stub]:
    """Each call gets the result that it had, and any further call, such as a retry, gets the last one."""
    lasting = [s for s in own if s.answers and not (s.fault or s.is_counted or s.probability)]
    uncovered = [(n, step) for n, step in enumerate(steps, 1) if not any(s.match.matches(step) for s in lasting)]
    if not uncovered:
        return
    known = [(number, step, _action(step)) for number, step in uncovered if step.served_by != "fault"]
    last = known[-1][2] if known else {"returns": UNSEEN_RESULT}
    for number, step, action in known:
        if action != last:
            yield stub_for(step, **_narrowing(number, step, steps), **action)
    yield stub_for(steps[-1], **last)
    if "fault" in last:
        # A fault alone leaves the call real.
        yield stub_for(steps[-1], returns=UNSEEN_RESULT)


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
