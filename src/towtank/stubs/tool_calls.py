"""What happens to one call of a tool."""

import copy
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from towtank.core.errors import describe_exception
from towtank.core.recorder import Position, position
from towtank.core.stub import Stub
from towtank.core.trace import Step
from towtank.core.values import plain
from towtank.stubs import untied
from towtank.stubs.plans import Plan, RunReal

if TYPE_CHECKING:
    from towtank.stubs.stand import Stand


def call_tool(names: list[str], read_input: Callable[[Any], Any]) -> Plan[Any]:
    """`names` are those that the called code goes by. `read_input` gets the arguments that the model sent, or None."""
    at = position.get()
    if at is None:
        for name in names:
            untied.admit_tool_call(name)
        return (yield RunReal(None))
    if at.parent and at.parent.name in names:
        # The same call, one layer further in.
        return (yield RunReal(at))
    recorder = at.recorder
    stand: Stand = recorder.stand
    with recorder.lock:
        step = _begin(at, stand, names, read_input)
        stub = stand.table.take(step)
    if stub is None and (other := stand.table.stands_in_for(step)):
        reason = f"no stub is left for {step.describe()}, and a stubbed tool never runs for real\n"
        reason += f"Add a stub that matches, or {{tool: {step.name}, forward: true}} to let other calls through."
        raise recorder.stop("error", "stub", reason, step.id, other.source)
    facts: dict[str, Any] = {}
    try:
        if stub is None or stub.forward:
            result = yield from stand.tape.tool(step, _real(Position(recorder, at.turn, step)), facts)
        elif stub.fault:
            facts = {"served_by": "fault", "meta": {**(step.meta or {}), "fault": stub.fault}}
            raise _fault(stub)
        else:
            facts = {"served_by": "stub"}
            result = copy.deepcopy(stub.returns)
    except BaseException as error:
        recorder.finish(step, error=describe_exception(error), **facts)
        raise
    recorder.finish(step, output=plain(result), **facts)
    return result


def _real(inside: Position) -> Plan[Any]:
    return (yield RunReal(inside))


def _begin(at: Position, stand: "Stand", names: list[str], read_input: Callable[[Any], Any]) -> Step:
    candidates = [(requested, read_input(requested.call["args"])) for requested in stand.requested.of(at, names)]
    if not candidates:
        return at.recorder.begin(at, "tool", names[0], read_input(None))
    requested, given = next((pair for pair in candidates if pair[0].call["args"] == pair[1]), candidates[-1])
    stand.requested.remove(requested)
    meta = {"call_id": requested.call.get("id")}
    return at.recorder.begin(at, "tool", requested.call["name"], given, parent=requested.model_step.id, meta=meta)


def _fault(stub: Stub) -> Exception:
    if stub.fault == "timeout":
        return TimeoutError(stub.message or f"{stub.tool} timed out")
    return RuntimeError(stub.message or f"{stub.tool} failed")
