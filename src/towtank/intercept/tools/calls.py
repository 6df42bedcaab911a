"""What happens to one call of a tool."""

import builtins
import copy
from collections.abc import Callable
from pathlib import Path
from typing import Any

from towtank.core.errors import InputError, describe_exception
from towtank.core.fault import Fault
from towtank.core.sentences import Text, msg
from towtank.core.stub import Stub
from towtank.core.trace import Step
from towtank.core.values import plain, show
from towtank.intercept import guards
from towtank.intercept.calls import InterceptedCall
from towtank.intercept.context import active_contexts, context_of, refuse_stray_call
from towtank.intercept.flow import CallFlow, RunReal
from towtank.intercept.real_calls import PLACEHOLDER
from towtank.intercept.recording import python_values
from towtank.runtime.imports import resolve
from towtank.runtime.recorder import CallSite, call_site, own_work
from towtank.runtime.sizes import require_within_limits


class _InTool(CallSite, frozen=True):
    """A call site inside a tool's real body."""

    layers: tuple[object, ...] = ()
    """Those that the running call has come through, as from a tool's async method to its blocking one."""


class ToolFault(Fault, strikes="tool"):
    """A fault that can strike a tool."""

    def inject_into_tool(self, call: "ToolInvocation") -> Any:
        """Raises what the tool seems to raise, or returns its result, or a flow that does either."""
        raise NotImplementedError


def further_in(at: CallSite, layer: object) -> CallSite:
    return _InTool(at.recorder, at.turn, at.parent, at.actor, (*getattr(at, "layers", ()), layer))


def call_tool(layer: object, names: list[str], read_input: Callable[[Any], Any]) -> CallFlow[Any]:
    """`layer` stands for the called code, and `names` are those that it goes by.

    `read_input` gets the arguments that the model sent, or None.
    """
    at = call_site.get()
    if at is None:
        for name in names:
            _admit_stray(name)
        return (yield RunReal(None))
    if _is_same_call(at, layer, names):
        return (yield RunReal(further_in(at, layer)))
    return (yield from ToolInvocation(at, layer, names, read_input).run())


class ToolInvocation(InterceptedCall):
    """A tool step from its arguments to its result."""

    def __init__(self, at: CallSite, layer: object, names: list[str], read_input: Callable[[Any], Any]) -> None:
        super().__init__(at)
        with self.recorder.lock:
            self.step = self._begin(names, read_input)
        self._inside = _InTool(at.recorder, at.turn, self.step, layers=(layer,))

    def run(self) -> CallFlow[Any]:
        blocker = self.context.blocker
        if self.context.table.has_http or (blocker and blocker.watches_http):
            self.recorder.observed.add("http")
        try:
            yield from self._hold("before")
            yield from self._choose_stubs(self.step)
            self._require_stub_left()
            result = yield from self._answer()
        except BaseException as error:
            self.recorder.finish(self.step, error=describe_exception(error), served_by=self.served_by)
            if isinstance(error, Exception):
                yield from self._hold("after")
            raise
        if blocker and (blocker.as_written or self.context.answer_call):
            # Later trials and forks get this result, and an agent may need its class.
            self.note(typed=python_values.encode(result))
        self.recorder.finish(self.step, output=plain(result), served_by=self.served_by)
        yield from self._hold("after")
        return result if self.served_by == "live" else self.context.tools.as_result(self.step.name, result)

    def usual_answer(self) -> CallFlow[Any]:
        """The result of a stub, a recording or the real tool."""
        stub = self.choice.answer
        if stub is None or stub.forward:
            self.served_by = "replay"  # Until the passthrough lets the real tool run.
            return (yield from self.context.passthrough.tool(self.step, self._run_real()))
        self.served_by = "stub"
        return self._rebuilt(stub) if stub.typed else copy.deepcopy(stub.returns)

    def result_to_spoil(self) -> CallFlow[Any]:
        try:
            result = yield from self.usual_answer()
        except Exception as error:
            self.misfire(msg("tool_itself_raised", "the tool itself raised {error}", error=describe_exception(error)))
            raise
        self.served_by = "fault"
        return result

    def exception(self, kind: type[Exception], message: str) -> BaseException:
        """The one that a fault raises. The stub's `raises` and `message` go before the arguments."""
        stub = self.stub
        make = stub.raises or kind
        try:
            if isinstance(make, str):
                make = resolve(make, _folder_of(stub)) if ":" in make else getattr(builtins, make)
            error = make(stub.message or message)
            if isinstance(error, BaseException):
                return error
            why: Text = msg("raises_gave_value", "it gave {value}", value=show(error, 60))
        except InputError as failure:
            return self._stop("stub", failure.sentence, stub)
        except Exception as failure:
            why = describe_exception(failure)
        reason = msg(
            "raises_makes_no_exception",
            '"raises" cannot make an exception from {raises} and a message: {why}\n'
            "Name a function that takes the message and returns the exception.",
            raises=stub.raises,
            why=why,
        )
        return self._stop("stub", reason, stub)

    def _begin(self, names: list[str], read_input: Callable[[Any], Any]) -> Step:
        """Ties the step to the call that a model asked for: the one with these arguments, or else the latest."""
        tools = self.context.tools
        candidates = [(each, read_input(each.call["args"])) for each in tools.requested_at(self.at, names)]
        if not candidates:
            meta = {"steers": True} if tools.only_steers(names[0]) else None
            return self.recorder.begin(self.at, "tool", names[0], self._unasked_input(names, read_input), meta=meta)
        requested, given = next((pair for pair in candidates if pair[0].call["args"] == pair[1]), candidates[-1])
        tools.note_reached(requested)
        name = requested.call["name"]
        tools.last_asked[name] = requested.call["args"], given
        facts = {"call_id": requested.call.get("id"), **({"steers": True} if tools.only_steers(name) else {})}
        return self.recorder.begin(self.at, "tool", name, given, parent=requested.model_step.id, meta=facts)

    def _unasked_input(self, names: list[str], read_input: Callable[[Any], Any]) -> Any:
        """A retry by the agent's code reads as the call that it repeats, without defaults that the model left out."""
        last_asked = self.context.tools.last_asked
        for asked, given in (last_asked[name] for name in names if name in last_asked):
            if (again := read_input(asked)) == given:
                return again
        return read_input(None)

    def _require_stub_left(self) -> None:
        if self.choice.lacks_answer and (other := self.context.table.stands_in_for(self.step)):
            reason = msg(
                "no_tool_stub_left",
                "no stub is left for {call}, and a stubbed tool never runs for real\n"
                "Add a stub that matches, or {{tool: {tool}, forward: true}} to let other calls through.",
                call=self.step.describe(),
                tool=self.step.name,
            )
            raise self._stop("stub", reason, other)

    def _rebuilt(self, stub: Stub) -> Any:
        try:
            return python_values.decode_result(self.step.name, stub.returns, self.recorder.warn)
        except (LookupError, TypeError, ValueError, ArithmeticError) as error:
            reason = msg(
                "typed_returns_malformed",
                '"returns" is not in the form of a recording, as "typed" says: {error}',
                error=describe_exception(error),
            )
            raise self._stop("stub", reason, stub) from None

    def _run_real(self) -> CallFlow[Any]:
        self.served_by = "live"
        self._refuse_write_for_fault(lambda: self.context.policy.reads(self.step.name))
        blocker = self.context.blocker
        if blocker and not blocker.lets_tool_run(self.step, self.choice.answer):
            logged = blocker.hold_back(self.step)
            self.served_by = "replay" if logged else "stub"
            if logged and logged.error:
                raise RuntimeError(logged.error)
            return copy.deepcopy(logged.output) if logged else PLACEHOLDER
        result = yield RunReal(self._inside)
        require_within_limits(result, msg("result_of_tool", 'the result of "{tool}"', tool=self.step.name))
        return result


def _admit_stray(name: str) -> None:
    """For a call that carries no trial. Raises if any trial stubs the tool, or else warns the suspects."""
    contexts = [] if own_work.get() else active_contexts()
    asking = [context for context in contexts if context.tools.is_requested(name)]
    suspects = asking or [context for context in contexts if context.tools.is_hooked(name)]
    if name in guards.tools:
        raise refuse_stray_call(suspects, msg("stray_tool_call", 'a call of the stubbed tool "{tool}"', tool=name))
    for context in suspects:
        context.tools.unseen.add(name)


def _is_same_call(at: CallSite, layer: object, names: list[str]) -> bool:
    """Not when the tool has called itself, or a model inside it has asked for a tool of its name."""
    if not (isinstance(at, _InTool) and at.parent and at.parent.name in names):
        return False
    with at.recorder.lock:
        return layer not in at.layers and not context_of(at.recorder).tools.requested_at(at, names)


def require_raisable(stub: Stub) -> None:
    """Raises `InputError` if `raises` names something that is not there."""
    if isinstance(stub.raises, str) and ":" in stub.raises:
        resolve(stub.raises, _folder_of(stub), stub.source)


def _folder_of(stub: Stub) -> Path:
    return stub.folder or (Path(stub.source.file).parent if stub.source else Path.cwd())
