"""Faults that make a call fail, or keep its caller waiting."""

from typing import Any

from towtank.core.trace import Step
from towtank.intercept.flow import CallFlow, Outcome
from towtank.intercept.http.gateway import HttpCall, HttpFault
from towtank.intercept.models.calls import ModelCall, ModelFault
from towtank.intercept.tools.calls import ToolFault, ToolInvocation
from towtank.intercept.tools.source import handles_errors
from towtank.protocols.http import HttpResponse

_REMOTE_SILENCE = 0.5
"""Seconds of a sweep's timeout behind the gateway. Another process's clock cannot be moved, so the wait is real."""


class Error(ToolFault, HttpFault):
    """The tool raises `RuntimeError`, or the service answers 500."""

    name = "error"
    keys = ("raises",)
    usual = {"tool": 1}

    def inject_into_tool(self, call: ToolInvocation) -> Any:
        raise call.exception(RuntimeError, f"{call.step.name} failed")

    def inject_into_http(self, call: HttpCall) -> Outcome:
        return call.refuse(500, "The server had an error.")

    def fits(self, step: Step) -> bool:
        # On a request it repeats `server_error`.
        return step.kind != "http" and _can_raise(step)


class Slow(ToolFault, ModelFault, HttpFault):
    """The usual answer comes after a real wait of `seconds` (1), unless the client has given up by then."""

    name = "slow"
    keys = ("seconds",)
    needs_result = True

    def inject_into_tool(self, call: ToolInvocation) -> CallFlow[Any]:
        yield from call.delay()
        return (yield from call.usual_answer())

    def inject_into_http(self, call: HttpCall | ModelCall) -> CallFlow[Outcome]:
        is_in_time = yield from call.delay()
        return call.usual_answer() if is_in_time else call.disconnect("timeout")

    inject_into_model = inject_into_http


class _Unanswered(ToolFault, HttpFault):
    """The caller waits for its timeout."""

    keys = ("raises", "seconds")
    times_out = True

    def inject_into_tool(self, call: ToolInvocation) -> Any:
        call.skip_timeout()
        raise call.exception(TimeoutError, f"{call.step.name} timed out")

    def fits(self, step: Step) -> bool:
        return _can_raise(step)

    def sweep_keys(self, step: Step, *, is_remote: bool) -> dict[str, Any]:
        return {"seconds": _REMOTE_SILENCE} if is_remote and step.kind != "tool" else {}


class Timeout(_Unanswered, ModelFault):
    """The call is never carried out. The caller gets `TimeoutError`, or its client's own timeout."""

    name = "timeout"
    usual = {"tool": 2, "model": 3, "http": 3}

    def inject_into_http(self, call: HttpCall | ModelCall) -> Outcome:
        call.skip_timeout()
        return call.disconnect("timeout")

    inject_into_model = inject_into_http


class LostReply(_Unanswered):
    """The call is carried out, but its caller sees a timeout."""

    name = "lost_reply"
    needs_result = needs_write = True
    usual = {"tool": 3, "http": 5}

    def inject_into_tool(self, call: ToolInvocation) -> CallFlow[Any]:
        yield from call.result_to_spoil()
        call.note(took_effect=True)
        return super().inject_into_tool(call)

    def inject_into_http(self, call: HttpCall) -> CallFlow[Outcome]:
        def lose(response: HttpResponse) -> Outcome:
            call.note(took_effect=response.status < 400)
            call.skip_timeout()
            return call.disconnect("timeout")

        return call.spoil(lose)

    def fits(self, step: Step) -> bool:
        return not step.error and _can_raise(step)


def _can_raise(step: Step) -> bool:
    """A fault takes the place of a tool's whole body, its own error handling included."""
    return step.kind != "tool" or not handles_errors(step.name)
