"""One form for conversations, whichever API carried them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NotRequired, TypedDict

from towtank.core.values import as_text, parse_json

_SCHEMA_KEYS = ("schema", "responseSchema", "responseJsonSchema", "response_schema", "response_json_schema")


class ToolCall(TypedDict):
    """A model's request to call a tool."""

    name: str
    args: Any
    """A mapping, or the raw text when that is not a JSON object."""
    id: NotRequired[str]


class Message(TypedDict):
    """One message of a conversation."""

    role: str
    """system, user, assistant or tool."""
    content: str
    tool_calls: NotRequired[list[ToolCall]]
    tool_call_id: NotRequired[str]
    name: NotRequired[str]
    is_error: NotRequired[bool]
    reasoning: NotRequired[str]
    parts: NotRequired[list[Any]]
    """Content other than text, such as images, as it was sent."""


class ToolSpec(TypedDict):
    """A tool as it is offered to a model."""

    name: str
    description: str
    parameters: dict[str, Any]


def parse_arguments(arguments: Any) -> Any:
    if not isinstance(arguments, str):
        return {} if arguments is None else arguments
    parsed = parse_json(arguments or "{}")
    return parsed if isinstance(parsed, dict) else arguments


def reported_arguments(call: dict[str, Any], *keys: str) -> Any:
    """From the first of these keys that has a value. None if the call has none of them, and so does not say."""
    found = None
    for key in keys:
        if key in call:
            if call[key] is not None:
                return parse_arguments(call[key])
            found = parse_arguments(None)
    return found


def split_content(content: Any) -> tuple[str, list[Any]]:
    """The text of a message's content, and its other parts."""
    if not isinstance(content, list):
        return "" if content is None else as_text(content), []
    texts, others = [], []
    for part in content:
        text = part.get("text") if isinstance(part, dict) else part
        if isinstance(text, str):
            texts.append(text)
        else:
            others.append(part)
    return "".join(texts), others


def system_span(roles: Sequence[Any]) -> slice:
    """Where a conversation has its system prompt: the first run of such messages. A later one is a reminder."""
    is_system = [role in ("system", "developer") for role in roles]
    if True not in is_system:
        return slice(0, 0)
    start = is_system.index(True)
    return slice(start, [*is_system, False].index(False, start))


def system_prompt(messages: Sequence[Mapping[str, Any]]) -> str:
    span = system_span([message.get("role") for message in messages])
    return "\n".join(as_text(message.get("content") or "") for message in messages[span])


def estimate_tokens(text: str) -> int:
    """One token for four ASCII characters, and one for any other character. No tokenizer is right for every model."""
    ascii_length = len(text if text.isascii() else text.encode("ascii", "ignore"))
    return math.ceil(ascii_length / 4) + len(text) - ascii_length


def forced_tool(request: Any) -> str | None:
    """The tool that a model step's input makes the model call, if any."""
    choice = (request.get("params") or {}).get("tool_choice") if isinstance(request, dict) else None
    if not isinstance(choice, dict):
        return None
    named = choice.get("function") or choice
    return named.get("name") if isinstance(named, dict) else None


def wanted_schema(params: Any) -> dict[str, Any] | None:
    """That of a structured reply. Each API keeps it at another depth of a request's settings."""
    for key, value in params.items() if isinstance(params, dict) else ():
        is_schema = isinstance(value, dict) and (key in _SCHEMA_KEYS or (key == "format" and "properties" in value))
        if found := value if is_schema else wanted_schema(value):
            return found
    return None
