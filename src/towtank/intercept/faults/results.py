"""Faults that leave a call to succeed with a wrong result."""

from abc import abstractmethod
from typing import Any, ClassVar

from towtank.core.sentences import msg
from towtank.core.stub import Stub
from towtank.core.trace import Step
from towtank.core.values import UNSET, as_text, parse_json, plain
from towtank.intercept.calls import InterceptedCall
from towtank.intercept.flow import CallFlow, Outcome
from towtank.intercept.http.gateway import HttpCall, HttpFault, stub_response, with_body
from towtank.intercept.models.calls import ModelCall, ModelFault
from towtank.intercept.tools.calls import ToolFault, ToolInvocation
from towtank.intercept.tools.source import always_has_fields
from towtank.protocols.codec import ModelReply
from towtank.protocols.http import HttpResponse


class Empty(ToolFault, ModelFault, HttpFault):
    """The result, body or text is empty. A stubbed tool's list or mapping keeps its type."""

    name = "empty"
    takes_returns = True
    usual = {"tool": 4}

    def inject_into_tool(self, call: ToolInvocation) -> Any:
        usual = call.choice.answer or call.context.table.stands_in_for(call.step)
        return type(usual.returns)() if usual and type(usual.returns) in (dict, list) else ""

    def inject_into_model(self, call: ModelCall) -> Outcome:
        reply = ModelReply("", finish="stop", id=f"empty{id(call):x}")
        response = call.written(reply)
        call.finish(reply, "fault")
        return response

    def inject_into_http(self, call: HttpCall) -> Outcome:
        return stub_response(call.stub, UNSET, 200)

    def fits(self, step: Step) -> bool:
        if step.kind == "tool" and always_has_fields(step.name):
            return False
        result = _result_of(step)
        return step.kind == "model" or (not step.error and bool(result) and isinstance(result, str | dict | list))

    def sweep_keys(self, step: Step, *, is_remote: bool) -> dict[str, Any]:
        is_typed = step.kind == "tool" and step.served_by == "live" and not isinstance(step.output, str)
        return {"returns": type(step.output)()} if is_typed else {}


class _Altering(ToolFault, HttpFault):
    """The call is carried out, and its result or its response's body is changed."""

    needs_result = keeps_effect = True

    @abstractmethod
    def altered(self, call: InterceptedCall, result: Any) -> Any:
        """JSON text stays text."""

    def inject_into_tool(self, call: ToolInvocation) -> CallFlow[Any]:
        result = yield from call.result_to_spoil()
        return self.altered(call, result)

    def inject_into_http(self, call: HttpCall) -> CallFlow[Outcome]:
        def alter(response: HttpResponse) -> Outcome:
            text = self.altered(call, response.body.decode("utf-8", "replace"))
            return with_body(response, text.encode("utf-8", "backslashreplace"))

        return call.spoil(alter)

    def fits(self, step: Step) -> bool:
        value = parse_json(_result_of(step))
        return not step.error and isinstance(value, dict | list) and bool(value)


class Malformed(_Altering):
    """The result's text stops halfway, in a broken character."""

    name = "malformed"
    usual = {"http": 6}

    def altered(self, call: InterceptedCall, result: Any) -> Any:
        text = as_text(result)
        return text[: len(text) // 2] + "\ufffd"

    def fits(self, step: Step) -> bool:
        # A function that returns a mapping cannot return half of one.
        return (step.kind == "http" or isinstance(step.output, str)) and super().fits(step)


class MissingField(_Altering):
    """The result, or each item of a list, lacks the stub's `field`."""

    name = "missing_field"
    keys: ClassVar[tuple[str, ...]] = ("field",)

    def altered(self, call: InterceptedCall, result: Any) -> Any:
        stub, value = call.stub, parse_json(plain(result))
        if self._change(value, stub.field.split(".") if stub.field else [], stub):
            return as_text(value) if isinstance(result, str) else value
        if stub.field:
            call.misfire(msg("result_lacks_field", 'the result has no field "{field}"', field=stub.field))
        else:
            call.misfire(msg("result_has_no_fields", "the result has no fields"))
        return result

    def _change(self, value: Any, path: list[str], stub: Stub) -> bool:
        """In every item of a list. Returns whether there was such a field."""
        if isinstance(value, list):
            return sum(self._change(item, path, stub) for item in value) > 0
        if not isinstance(value, dict):
            return False
        name = path[0] if path else next(iter(value), None)
        if name not in value:
            return False
        if path[1:]:
            return self._change(value[name], path[1:], stub)
        removed = value.pop(name)
        if "to" in self.keys:
            value[stub.to or f"{name}_v2"] = removed
        return True


class RenamedField(MissingField):
    """As `missing_field`, but the value comes back under the name `to`."""

    name = "renamed_field"
    keys = ("field", "to")


def _result_of(step: Step) -> Any:
    return (step.output or {}).get("body") if step.kind == "http" else step.output
