"""What happens to one call of a tool."""

import copy
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from towtank.core.errors import CannotTest, describe_exception
from towtank.core.recorder import Position, position
from towtank.core.sizes import require_within_limits
from towtank.core.stub import ALTERING_FAULTS, Stub
from towtank.core.trace import Step
from towtank.core.values import plain
from towtank.stubs import faults, untied
from towtank.stubs.plans import Plan, RunReal, hold

if TYPE_CHECKING:
    from towtank.stubs.stand import Stand


class _InTool(Position, frozen=True):
    layers: tuple[object, ...] = ()
    """Those that the running call has come through, as from a tool's async method to its blocking one."""


def further_in(at: Position, layer: object) -> Position:
    return _InTool(at.recorder, at.turn, at.parent, at.actor, (*getattr(at, "layers", ()), layer))


def call_tool(layer: object, names: list[str], read_input: Callable[[Any], Any]) -> Plan[Any]:
    """`layer` stands for the called code, and `names` are those that it goes by.

    `read_input` gets the arguments that the model sent, or None.
    """
    at = position.get()
    if at is None:
        for name in names:
            untied.admit_tool_call(name)
        return (yield RunReal(None))
    if _is_same_call(at, layer, names):
        return (yield RunReal(further_in(at, layer)))
    recorder = at.recorder
    stand: Stand = recorder.stand
    with recorder.lock:
        step = _begin(at, stand, names, read_input)
    if stand.table.has_http:
        recorder.observed.add("http")
    facts: dict[str, Any] = {}
    try:
        yield from hold(recorder, step, "before")
        result = yield from _answer(_InTool(recorder, at.turn, step, layers=(layer,)), step, facts)
    except BaseException as error:
        recorder.finish(step, error=describe_exception(error), **facts)
        if isinstance(error, Exception):
            yield from hold(recorder, step, "after")
        raise
    recorder.finish(step, output=plain(result), **facts)
    yield from hold(recorder, step, "after")
    return result


def _is_same_call(at: Position, layer: object, names: list[str]) -> bool:
    """Not when the tool has called itself, or a model inside it has asked for a tool of its name."""
    if not (isinstance(at, _InTool) and at.parent and at.parent.name in names):
        return False
    with at.recorder.lock:
        return layer not in at.layers and not at.recorder.stand.requested.of(at, names)


def _answer(inside: Position, step: Step, facts: dict[str, Any]) -> Plan[Any]:
    recorder, table = inside.recorder, inside.recorder.stand.table
    chosen = faults.choose(recorder, step)
    if chosen.needs_result and chosen.answer is None and (other := table.stands_in_for(step)):
        reason = f"no stub is left for {step.describe()}, and a stubbed tool never runs for real\n"
        reason += f"Add a stub that matches, or {{tool: {step.name}, forward: true}} to let other calls through."
        raise recorder.stop("error", "stub", reason, step.id, other.source)
    if (stub := chosen.fault) is None:
        return (yield from _result(inside, step, chosen.answer, facts))
    faults.note(recorder, step, fault=stub.fault)
    if stub.fault == "slow":
        yield from faults.delay(recorder, stub)
        return (yield from _result(inside, step, chosen.answer, facts))
    try:
        result = (yield from _result(inside, step, chosen.answer, facts)) if stub.needs_result else None
    except Exception as error:
        table.misfire(stub, f"the tool itself raised {describe_exception(error)}")
        raise
    facts["served_by"] = "fault"
    if stub.fault in ALTERING_FAULTS:
        return faults.altered(recorder, stub, result)
    if stub.fault == "empty":
        usual = chosen.answer or table.stands_in_for(step)
        return type(usual.returns)() if usual and type(usual.returns) in (dict, list) else ""
    if stub.fault == "lost_reply":
        faults.note(recorder, step, took_effect=True)
    if stub.fault != "error":
        faults.skip_timeout(recorder, stub)
    try:
        exception = faults.exception_for(stub, step.name)
    except CannotTest as error:
        raise recorder.stop("error", "stub", str(error), step.id, stub.source) from None
    raise exception


def _result(inside: Position, step: Step, stub: Stub | None, facts: dict[str, Any]) -> Plan[Any]:
    if stub is None or stub.forward:
        return (yield from inside.recorder.stand.tape.tool(step, _real(inside), facts))
    facts["served_by"] = "stub"
    return copy.deepcopy(stub.returns)


def _real(inside: Position) -> Plan[Any]:
    result = yield RunReal(inside)
    require_within_limits(result, f'the result of "{inside.parent and inside.parent.name}"')
    return result


def _begin(at: Position, stand: "Stand", names: list[str], read_input: Callable[[Any], Any]) -> Step:
    candidates = [(requested, read_input(requested.call["args"])) for requested in stand.requested.of(at, names)]
    if not candidates:
        return at.recorder.begin(at, "tool", names[0], read_input(None))
    requested, given = next((pair for pair in candidates if pair[0].call["args"] == pair[1]), candidates[-1])
    stand.requested.remove(requested)
    meta = {"call_id": requested.call.get("id")}
    return at.recorder.begin(at, "tool", requested.call["name"], given, parent=requested.model_step.id, meta=meta)
