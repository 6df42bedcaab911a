"""A trace from a flat row: what the user said, the reply, and perhaps the tool calls."""

from typing import Any, NamedTuple

from towtank.core.messages import reported_arguments
from towtank.core.trace import Kind, Step, Trace
from towtank.core.values import as_text, parse_json, show
from towtank.traces.columns import columns_for, first, look_up

_NAME = ("name", "tool", "tool_name")
_ARGS = ("args", "arguments", "input", "params", "parameters", "tool_input")
_RESULT = ("result", "output", "response", "returns", "observation")
_FAILED = ("error", "failed", "failure", "timeout")


class LoggedCall(NamedTuple):
    name: str
    args: Any
    """None if they were not logged."""
    result: Any
    error: str | None
    is_answered: bool
    id: Any


def logged_calls(written: Any) -> list[LoggedCall]:
    calls = []
    for call in calls_in(written):
        args, error = reported_arguments(call, *_ARGS), _error_of(call)
        is_answered = bool(error) or any(key in call for key in _RESULT)
        calls.append(LoggedCall(call["name"], args, first(call, *_RESULT), error, is_answered, call.get("id")))
    return calls


def calls_in(written: Any) -> list[dict[str, Any]]:
    """Raises ValueError unless each call has a name. A table's cell holds the calls as JSON, or one tool's name."""
    calls = parse_json(written) if isinstance(written, str) else written
    if isinstance(calls, str) and calls.lstrip().startswith(("[", "{")):
        raise ValueError(f"its tool calls are not valid JSON: {show(calls, 60)}")
    return [
        call if type(call) is dict and type(call.get("name")) is str else _named(call)
        for call in (calls if isinstance(calls, list) else [] if calls in (None, {}) else [calls])
    ]


def _named(call: Any) -> dict[str, Any]:
    if isinstance(call, str):
        return {"name": call}
    if isinstance(call, dict):
        flat = call | call["function"] if isinstance(call.get("function"), dict) else call
        if isinstance(name := first(flat, *_NAME, "function"), str):
            return flat | {"name": name}
    raise ValueError(f"it has a tool call without a name: {show(call, 60)}")


def _error_of(call: dict[str, Any]) -> str | None:
    if isinstance(error := call.get("error"), str | dict) and error:
        return as_text(error)
    denied = call.get("ok") is False or call.get("success") is False
    if error or denied or call.get("is_error") or str(call.get("status")).lower() in _FAILED:
        return as_text(first(call, *_RESULT) or call.get("status") or "error")
    return None


def trace_from_row(text: str, row: dict[str, Any], latency: float | None = None) -> Trace:
    """A column that the row lacks leaves that kind of step unobserved, so that its absence proves nothing."""
    steps = [Step(1, "user", input=text, turn=1, start=None if latency is None else 0.0)]
    observed = {"user"}

    def add(kind: Kind, name: str = "", **fields: Any) -> None:
        observed.add(kind)
        steps.append(Step(len(steps) + 1, kind, name, turn=1, **fields))

    if (route := look_up(row, "route")) is not None:
        ranked = [c if isinstance(c, dict) else {"name": c} for c in (route if isinstance(route, list) else [route])]
        add("route", as_text(ranked[0].get("name", "")) if ranked else "", output=ranked)
    written = look_up(row, "tool_calls")
    # A table's empty cell says that there was no call.
    if written is not None or _has_empty(row, "tool_calls"):
        observed.add("tool")
        for call in logged_calls(written):
            meta = None if call.is_answered else {"unanswered": True}
            add("tool", call.name, input=call.args, output=call.result, error=call.error, meta=meta)
    reply, failure = look_up(row, "reply"), look_up(row, "error")
    if reply is None and failure:
        add("reply", error=as_text(failure), start=latency, end=latency)
    elif reply is not None or _has_empty(row, "reply"):
        add("reply", output="" if reply is None else reply, start=latency, end=latency)
    return Trace(tuple(steps), frozenset(observed))


def _has_empty(row: dict[str, Any], fact: str) -> bool:
    return any(row[key] == "" for key in columns_for(fact, tuple(row)))
