"""Reading the messages of a model request."""

import json
import re
from collections.abc import Iterator
from typing import Any

from towtank.core.trace import Step, Trace
from towtank.core.values import as_text, show
from towtank.core.verdict import Verdict

PLACEHOLDER = re.compile(r"\{\{\s*[#$.]?[^\W\d][\w.#\[\]-]*\s*(?:\|[^{}\n]*)?\}\}|\$\{[^\W\d][\w.]*\}")
_CLASS_NAME = re.compile(r"^[A-Za-z_][\w.]*: (?=\S)")


def messages_of(step: Step, trace: Trace) -> list[Any] | None:
    """A logged trace keeps its messages once, on its last model step; earlier steps say how many they were sent."""
    if isinstance(step.input, dict):
        messages: list[Any] | None = step.input.get("messages")
        return messages
    if (length := step.fact("messages_sent")) is not None:
        for later in reversed((trace.whole or trace).steps):
            if later.kind == "model" and isinstance(later.input, dict):
                return list(later.input["messages"][:length])
    return None


def offered_in(step: Step) -> list[dict[str, Any]] | None:
    """None where the trace does not hold the request's tools, as a log of messages does not."""
    if step.fact("messages_sent") is not None or not isinstance(step.input, dict):
        return None
    tools = [tool for tool in step.input.get("tools") or () if isinstance(tool, dict)]
    # Spans often leave the tools out, so only an intercepted request shows that there were none.
    return tools if tools or step.fact("api") else None


def text_of(message: dict[str, Any]) -> str:
    """All that the model reads in a message, the arguments of its tool calls included."""
    arguments = [as_text(call["args"]) for call in message.get("tool_calls") or () if call.get("args") is not None]
    return "\n".join(filter(None, [as_text(message.get("content") or ""), *arguments]))


def broken_pairs(messages: list[Any]) -> Iterator[str]:
    """What careless trimming leaves behind, and providers refuse."""
    waiting: list[dict[str, Any]] = []
    closed: list[Any] = [*messages, {"role": "end"}]
    for number, message in enumerate(closed, 1):
        if message["role"] != "tool":
            yield from (f"the call of {call['name']} has no result after it" for call in waiting)
            waiting = list(message.get("tool_calls") or ())
        elif call := next((c for c in waiting if c.get("id") in (None, message.get("tool_call_id"))), None):
            waiting.remove(call)
        else:
            yield f"message {number} is a tool result that follows no call for it"


def tool_errors_fed_back(trace: Trace) -> Verdict:
    if not (failures := [step for step in trace.tool_calls if step.error]):
        return Verdict("unknown", "no tool was seen to fail, so there was no error to feed back")
    models = trace.of_kind("model")
    for failure in failures:
        text = _CLASS_NAME.sub("", failure.error or "")
        what = f"{failure.name} failed at {failure.place} with {show(text, 80)}"
        following = next((s for s in models if s.id > failure.id and s.session == failure.session), None)
        if following is None:
            return Verdict("fail", f"{what}, and no request followed", failure.id)
        if (messages := messages_of(following, trace)) is None:
            return Verdict("unknown", f"{what}, but the trace does not hold the next request", failure.id)
        # Older messages may hold the same text from an earlier failure.
        newest = max((n for n, message in enumerate(messages) if message["role"] == "assistant"), default=0)
        spellings = {text, json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1], repr(text)[1:-1]}
        if not any(spelling in text_of(message) for message in messages[newest:] for spelling in spellings):
            ending = show(text_of(messages[-1]) if messages else "")
            return Verdict("fail", f"{what}\nthe next request lacks that, and ends with {ending}", following.id)
    return Verdict("pass")
