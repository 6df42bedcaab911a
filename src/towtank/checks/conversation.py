"""Reading the texts in a step: the messages of a model request, and the leaves of a JSON value."""

import json
import re
from collections.abc import Iterator
from typing import Any

from towtank.core.trace import Step, Trace
from towtank.core.values import as_text

# Beyond ASCII, and a surrogate only as one of a pair.
_ESCAPED_LETTERS = re.compile(
    r"\\ud[89abAB][0-9a-fA-F]{2}\\ud[c-fC-F][0-9a-fA-F]{2}"
    r"|\\u(?!00[0-7]|[dD][89a-fA-F])[0-9a-fA-F]{4}"
)


def messages_of(step: Step, trace: Trace) -> list[Any] | None:
    """A logged trace keeps its messages once, on its last model step; earlier steps say how many they were sent."""
    if isinstance(step.input, dict):
        messages: list[Any] | None = step.input.get("messages")
        return messages
    length = step.fact("messages_sent")
    if length is not None:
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


def with_asides(trace: Trace) -> list[Step]:
    """The steps, and as a reply after each the text that the user saw beside it."""
    return sorted([*trace.steps, *(step for step in trace.said if step.fact("aside"))], key=lambda step: step.id)


def call_as_json(call: Step) -> dict[str, Any]:
    outcome = {"error": call.error} if call.error else {"result": call.output}
    return {"tool": call.name, "args": call.input, **outcome}


def unescaped(text: str) -> str:
    """With the letters that `json.dumps` escapes by default, such as Chinese, as a model reads them."""
    return _ESCAPED_LETTERS.sub(lambda found: json.loads(f'"{found[0]}"'), text)


def leaves(value: Any, *, with_keys: bool) -> Iterator[str]:
    """Value by value, since in JSON text `[1,250]` would read as one number, and an escape as an id."""
    if isinstance(value, dict):
        for key, item in value.items():
            if with_keys:
                yield str(key)
            yield from leaves(item, with_keys=with_keys)
    elif isinstance(value, list):
        for item in value:
            yield from leaves(item, with_keys=with_keys)
    elif value is not None:
        yield as_text(value)
