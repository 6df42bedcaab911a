"""Logged messages of the model APIs and of agent frameworks, in one form."""

from typing import Any

from towtank.core.messages import Message, parse_arguments
from towtank.core.values import parse_json, show
from towtank.traces.columns import first, look_up
from towtank.traces.rows import logged_calls
from towtank.traces.span_messages import call_in, has_call_or_result, messages_in
from towtank.wire.anthropic_messages import read_turns
from towtank.wire.chat_messages import read_message
from towtank.wire.codec import MISSHAPEN
from towtank.wire.responses_items import read_items

MESSAGE_KEYS = ("messages", "conversation", "traj")
_ITEMS = ("function_call", "function_call_output", "custom_tool_call", "custom_tool_call_output", "reasoning")
_BLOCKS = ("tool_use", "tool_result", "thinking")
_ARGUMENTS = ("arguments", "args", "input", "tool.args")
_LANGCHAIN_TYPES = ("human", "ai", "system", "tool")


def as_message(value: Any) -> dict[str, Any] | None:
    """The message or Responses item that a value is or wraps."""
    if not isinstance(value, dict):
        return None
    if "role" in value and ("content" in value or look_up(value, "input") is None):
        return value
    if value.get("role") in ("user", "assistant") and look_up(value, "reply") is None and "input" not in value:
        return value | {"content": look_up(value, "input")}
    if value.get("type") in _ITEMS:
        return value
    if value.get("type") in _LANGCHAIN_TYPES:
        body = value["data"] if isinstance(value.get("data"), dict) else value
        if "content" in body:
            return body | {"role": value["type"]}
    inner = value.get("message")
    return inner if isinstance(inner, dict) and "role" in inner and look_up(value, "reply") is None else None


def is_conversation(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and as_message(value[0]) is not None


def conversation_in(value: Any) -> list[Any] | None:
    """The messages of a list, of a row that holds them, or of a logged request followed by its response."""
    if not isinstance(value, dict):
        return value if is_conversation(value) else None
    holders = (parse_json(value.get(key)) for key in ("request", "body", "input"))
    request = next((h for h in holders if isinstance(h, dict) and h.keys() & {"messages", "input"}), value)
    written = (parse_json(request.get(key)) for key in (*MESSAGE_KEYS, "input"))
    messages = next(filter(is_conversation, written), None)
    answer = _answer_in(value)
    if messages is None:
        if answer is None or not isinstance(request.get("input"), str):
            return None
        messages = [{"role": "user", "content": request["input"]}]
    system = request.get("system") or request.get("instructions")
    opening = [{"role": "system", "content": system}] if system else []
    if answer is None:
        answer = _flat_answer(value) if (as_message(messages[-1]) or {}).get("role") not in ("assistant", "ai") else []
    return [*opening, *messages, *answer]


def _answer_in(row: dict[str, Any]) -> list[Any] | None:
    """The messages of an API's response body, wherever in the row it is."""
    for body in (row, *(parse_json(row.get(key)) for key in ("response", "output", "completion"))):
        if isinstance(body, dict) and isinstance(body.get("body"), dict):
            body = body["body"]
        if is_conversation(body):
            return list(body)
        if isinstance(body, dict):
            if isinstance(body.get("choices"), list) and body["choices"]:
                return [{"role": "assistant"} | body["choices"][0]["message"]]
            if is_conversation(body.get("output")):
                return list(body["output"])
            if body is not row and body.get("role") == "assistant":
                return [body]
    return None


def _flat_answer(row: dict[str, Any]) -> list[Any]:
    messages: list[Any] = []
    for call in logged_calls(look_up(row, "tool_calls")):
        asked = {"name": call.name, "id": call.id} | ({} if call.args is None else {"args": call.args})
        messages.append({"role": "assistant", "tool_calls": [asked]})
        if call.is_answered:
            content = call.error if call.result is None else call.result
            result = {"content": content, "tool_call_id": call.id, "is_error": bool(call.error)}
            messages.append({"role": "tool", "name": call.name, **result})
    if (reply := look_up(row, "reply")) is not None:
        messages.append({"role": "assistant", "content": reply})
    return messages


def read_any_messages(written: Any) -> list[Message]:
    """Raises ValueError, naming the message. Each is told by its own shape, since logs mix them."""
    if not isinstance(written, list):
        raise ValueError(f"expected a list of messages, but found {show(written, 60)}")
    messages: list[Message] = []
    open_reply = None
    for number, entry in enumerate(written, 1):
        entry = as_message(entry) or entry
        try:
            read, reply = _read_one(entry)
        except ValueError as error:
            raise ValueError(f"message {number} {error}") from None
        except MISSHAPEN:
            raise ValueError(f"message {number} is malformed: {show(entry, 60)}") from None
        if read and reply is not None and reply == open_reply:
            messages[-1]["content"] += read[0]["content"]
            if calls := read[0].get("tool_calls"):
                messages[-1].setdefault("tool_calls", []).extend(calls)
        elif read:
            messages += read
            open_reply = reply
    return messages


def _read_one(entry: Any) -> tuple[list[Message], str | None]:
    """Also gives a name for the reply, where one reply is logged in several pieces."""
    if not isinstance(entry, dict):
        return [read_message(entry)], None
    kind, content = entry.get("type"), entry.get("content")
    parts = {part.get("type") for part in content if isinstance(part, dict)} if isinstance(content, list) else set()
    if "role" not in entry and isinstance(kind, str) and (kind in _ITEMS or kind.endswith(("_call", "_output"))):
        read = _as_logged(read_items([entry]), [entry])
        return read, "items" if read and read[0]["role"] == "assistant" else None
    if entry.get("role") == "assistant" and "output_text" in parts:
        return read_items([entry]), "items"
    piece = entry.get("id") if kind == "message" and entry.get("role") == "assistant" else None
    if parts.intersection(_BLOCKS) and not entry.get("tool_calls"):
        uses = [part for part in entry["content"] if isinstance(part, dict) and part.get("type") == "tool_use"]
        return _as_logged(read_turns(None, [entry]), uses), piece
    listed = entry.get("parts") if content is None else content
    has_parts = isinstance(listed, list) and (content is None or has_call_or_result(listed))
    if has_parts and "role" in entry and not entry.get("tool_calls"):
        return _read_parts(entry), piece
    return _as_logged([read_message(entry)], entry.get("tool_calls") or [entry.get("function_call")]), piece


def _read_parts(entry: dict[str, Any]) -> list[Message]:
    """As Gemini, Bedrock, Vercel's AI SDK and the GenAI conventions write them."""
    parts = first(entry, "content", "parts")
    for part in parts:
        # Dropping it would hide a call from `not_called`.
        if isinstance(part, dict) and part.keys() & {"toolCallId", "toolInvocation"} and not has_call_or_result([part]):
            raise ValueError(f"has a tool call in a form that towtank does not read: {show(part, 60)}")
    messages = messages_in({"role": entry["role"], "parts": parts}, "")
    return _as_logged(messages, [part for part in parts if isinstance(part, dict) and call_in(part)])


def _as_logged(messages: list[Message], written: list[Any]) -> list[Message]:
    """`written` holds the messages' calls as the log has them. On the wire a call without arguments has none,
    but a log may have dropped them, so there they become None.
    """
    calls = (call for message in messages for call in message.get("tool_calls", ()))
    for call, logged in zip(calls, written, strict=False):
        call["args"] = parse_arguments(call["args"]) if _gives_arguments(logged) else None
    return messages


def _gives_arguments(call: dict[str, Any]) -> bool:
    if first(call, "functionCall", "function_call"):
        return True  # Gemini says that there are none by leaving them out.
    holders = (call, call.get("function"), call.get("custom"), call.get("toolUse"))
    return any(isinstance(holder, dict) and not holder.keys().isdisjoint(_ARGUMENTS) for holder in holders)
