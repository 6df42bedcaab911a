"""How a person, or the replay of a trace, answers one call."""

import builtins
import re
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from towtank.commands.calls import stub_for
from towtank.core.errors import InputError
from towtank.core.fault import find_fault
from towtank.core.messages import ToolCall
from towtank.core.script import ScriptedCall, ScriptedReply
from towtank.core.sentences import msg, sentence_of
from towtank.core.shape import written
from towtank.core.stub import Stub
from towtank.core.trace import Step
from towtank.core.values import UNSET
from towtank.intercept.real_calls import PLACEHOLDER
from towtank.intercept.stubs import StubChoice
from towtank.runtime.recorder import UNFINISHED

_RAISED = re.compile(r"(?s)(?P<name>[A-Za-z_]\w*)(?:: (?P<message>.*))?")


class Decision(Struct, omit_defaults=True, forbid_unknown_fields=True):
    """The answer to one call. It becomes a scripted reply and stubs, so the call goes on as in a written case."""

    text: str | None = None
    calls: list[ToolCall] = []
    """The tools that the model asks for."""
    result: Any = UNSET
    """Of a tool, or the body of a response."""
    typed: bool = False
    """`result` is written as in a recording."""
    status: int | None = None
    fault: str | None = None
    message: str | None = None
    raises: str | None = None
    """The name of an exception's class."""
    retry_after: float | None = None
    is_real: bool = False
    """The real model, tool or service answers."""
    is_lasting: bool = False
    """With `is_real`: so does this tool for the rest of the talk."""

    @property
    def needs_answer(self) -> bool:
        """Not so with a fault that takes the answer's place."""
        fault = find_fault(self.fault)
        return fault is None or fault.needs_result

    def reply(self) -> ScriptedReply | None:
        if self.is_real or not self.needs_answer:
            return None
        if self.status:
            return ScriptedReply(raw={"error": {"message": self.message}}, status=self.status)
        calls = tuple(ScriptedCall(call["name"], call["args"]) for call in self.calls)
        return ScriptedReply((self.text or None) if calls else self.text, calls)

    def stubs(self, step: Step) -> StubChoice:
        fault = answer = None
        if self.fault:
            keys = {"message": self.message, "raises": _exception(self.raises), "retry_after": self.retry_after}
            fault = stub_for(step, fault=self.fault, **keys)
        if self.needs_answer and step.kind != "model":
            answer = self._answer(step)
        return StubChoice(fault, answer)

    def written_fault(self) -> dict[str, Any]:
        """The keys of a stub with this fault. Of the exceptions, only a built-in one is named."""
        raises = self.raises if hasattr(builtins, self.raises or "") else None
        keys = {"fault": self.fault, "message": self.message, "raises": raises, "retry_after": self.retry_after}
        return {key: value for key, value in keys.items() if value is not None}

    def facts(self, step: Step) -> dict[str, Any]:
        """What a case needs in order to repeat a fault, as a suite writes it."""
        if not self.fault:
            return {}
        stub = self.written_fault()
        if step.kind == "model":
            reply = self.reply()
            return {"stub": stub} | ({"reply": written(reply)} if reply else {})
        has_result = self.needs_answer and self.result is not UNSET
        return {"stub": stub | ({"returns": self.result} if has_result else {})}

    def require_fit(self, step: Step, *, can_be_real: bool) -> None:
        """Raises `InputError` if it cannot answer this call."""
        if self.is_real and not can_be_real:
            reason = msg("talk_cannot_be_real", "{call} cannot run for real here. Give its answer.", call=step.name)
            raise InputError(reason)
        try:
            self.stubs(step)
            if step.kind == "model":
                self.reply()
        except ValueError as error:
            raise InputError(sentence_of(error)) from None

    def _answer(self, step: Step) -> Stub:
        if self.is_real:
            return stub_for(step, forward=True)
        return stub_for(step, returns=self.result, typed=self.typed, status=self.status)


def as_it_happened(step: Step) -> Decision | None:
    """The decision that repeats a step of a trace. None if the trace does not show how the call ended."""
    was_running = step.start is not None and step.end is None and step.output is None and not step.error
    if was_running or step.error == UNFINISHED or step.fact("unanswered"):
        return None
    repeat = {"model": _as_model_answered, "tool": _as_tool_answered, "http": _as_service_answered}
    return repeat[step.kind](step)


def _as_model_answered(step: Step) -> Decision | None:
    output = step.output if isinstance(step.output, dict) else {"text": step.output}
    calls = [ToolCall(name=call["name"], args=call.get("args")) for call in output.get("tool_calls") or ()]
    reply = Decision(output.get("text") or "", calls)
    fault = find_fault(step.fact("fault"))
    if fault and not fault.needs_result:
        return Decision(fault=fault.name, retry_after=step.fact("retry_after"))
    if fault and step.error:
        reply.fault = "cut_stream" if fault.name == "cut_stream" else "timeout"
        return reply
    if step.error:
        status = step.fact("status")
        return Decision(status=status, message=step.error) if status else Decision(fault="refused")
    return None if step.output is None else reply


def _as_tool_answered(step: Step) -> Decision:
    if not step.error:
        typed = step.fact("typed", step.output)
        return Decision(result=typed, typed=typed != step.output)
    decision = Decision(fault="error", message=step.error)
    raised = _RAISED.fullmatch(step.error)
    if raised and _exception(raised["name"]):
        decision.raises, decision.message = raised["name"], raised["message"]
    if step.fact("fault") == "timeout":
        decision.fault = "timeout"
    elif step.fact("fault") == "lost_reply":
        decision.fault, decision.result = "lost_reply", PLACEHOLDER
    return decision


def _as_service_answered(step: Step) -> Decision:
    if not isinstance(step.output, dict):
        return Decision(fault="timeout" if step.error == "timeout" else "refused")
    body = step.output.get("body")
    return Decision(result=UNSET if body is None else body, status=step.output.get("status") or 200)


def _exception(name: str | None) -> type[Exception] | None:
    """A trace has only the name. A subclass takes a bare message, whatever the class itself wants to be made from."""
    found = name and next((kind for kind in _subclasses(Exception) if kind.__name__ == name), None)
    if not found:
        return None
    if found.__module__ == "builtins" and not issubclass(found, KeyError | UnicodeError | BaseExceptionGroup):
        return found
    return type(found.__name__, (found,), {"__init__": BaseException.__init__, "__str__": BaseException.__str__})


def _subclasses(kind: type[Exception]) -> Iterator[type[Exception]]:
    yield kind
    for each in type.__subclasses__(kind):
        yield from _subclasses(each)
