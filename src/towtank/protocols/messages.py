"""Messages, tools and calls in OpenAI's style, which logs and the other APIs borrow, and what the codecs share."""

import math
from collections.abc import Collection
from typing import Any

from towtank.core.errors import CannotTest
from towtank.core.messages import Message, ToolCall, ToolSpec, split_content
from towtank.core.sentences import Text, msg
from towtank.core.values import as_text, show
from towtank.protocols.codec import BadRequest, Finish, ModelReply, ModelRequest
from towtank.protocols.http import HttpResponse, json_response
from towtank.protocols.reading import Json, Reading, is_blank_call, read_call
from towtank.protocols.text_calls import tool_spec
from towtank.protocols.usage import read_usage

_SCHEMA_KEYS = ("parameters", "input_schema", "parametersJsonSchema", "parameters_json_schema")
_ROLES = {"developer": "system", "function": "tool", "human": "user", "ai": "assistant"}


def fragments(text: str) -> list[str]:
    """A streamed text comes in about three pieces, as it would from a model, so that joining them is under test."""
    size = max(1, math.ceil(len(text) / 3))
    return [text[start : start + size] for start in range(0, len(text), size)]


def read_tools(offered: Any) -> list[ToolSpec]:
    """Tools that the vendor runs itself have no name in most APIs, and are left out."""
    if not isinstance(offered or [], list):
        raise BadRequest("Invalid 'tools': expected an array.")
    tools: list[ToolSpec] = []
    for tool in offered or []:
        spec = _unwrapped(tool)
        if isinstance(spec, dict) and spec.get("type") == "namespace":
            tools += read_tools(spec.get("tools"))
        elif isinstance(spec, dict) and isinstance(spec.get("name"), str):
            schema: Any = next(filter(None, map(spec.get, _SCHEMA_KEYS)), {})
            if isinstance(schema, list):
                schema = tool_spec(spec["name"], "", schema)["parameters"]
            tools.append({"name": spec["name"], "description": spec.get("description") or "", "parameters": schema})
    return tools


def offer_of(name: str, offered: Any) -> tuple[str, bool]:
    """The namespace in which a request offers this tool, if any, and whether the tool takes free text."""
    for tool in offered if isinstance(offered, list) else ():
        spec = _unwrapped(tool)
        if isinstance(spec, dict) and spec.get("type") == "namespace":
            if any(member["name"] == name for member in read_tools(spec.get("tools"))):
                return as_text(spec.get("name")), offer_of(name, spec.get("tools"))[1]
        elif isinstance(spec, dict) and spec.get("name") == name:
            return "", tool.get("type") == "custom"
    return "", False


def request_from(body: Json, messages: list[Message], tools: Any, not_params: Collection[str]) -> ModelRequest:
    """For an API that has "model" and "stream" in its body."""
    params = dict(body)
    for key in ("model", "stream", "tools", *not_params):
        params.pop(key, None)
    model = str(body.get("model") or "")
    return ModelRequest(model, messages, read_tools(tools), params, bool(body.get("stream")), body)


def reply_from(reading: Reading, id: Any, usage: Any, reason: Any, early_stops: dict[Any, Finish]) -> ModelReply:
    """`reason` is the vendor's. Unless it is an early stop the calls decide, as some servers say "stop" after them."""
    finish = early_stops.get(reason, "tool_calls" if reading.calls else "stop") if reason else None
    thoughts, id = "".join(reading.thoughts) or None, as_text(id or "")
    return ModelReply(reading.text, reading.calls, finish, read_usage(usage), thoughts, id=id, reading=reading)


def prefixed(prefix: str, id: str) -> str:
    return id if id.startswith(prefix) else prefix + id


def with_result_names(messages: list[Message]) -> list[Message]:
    """For an API in which a result need not say which call it answers. Such results follow the order of the calls."""
    waiting: list[ToolCall] = []
    for message in messages:
        if message["role"] != "tool":
            waiting = list(message.get("tool_calls", ()))
        elif waiting and "tool_call_id" not in message:
            message.setdefault("name", waiting.pop(0)["name"])
    return messages


def is_cut_call(call: ToolCall, reply: ModelReply) -> bool:
    """Whether the token limit fell within its arguments."""
    return reply.finish == "length" and call is reply.tool_calls[-1] and as_text(call["args"]).startswith("{")


def cannot_carry(api: Text, call: ToolCall) -> CannotTest:
    reason = msg(
        "arguments_not_carried",
        "{api} cannot carry the scripted arguments of {tool}, {arguments}: its tool arguments are always a JSON "
        "object\nWrite them as a mapping, or leave this case out for this agent.",
        api=api,
        tool=call["name"],
        arguments=show(call["args"], 80),
    )
    return CannotTest(reason)


def openai_error(status: int, message: str, code: str | None, input_name: str) -> HttpResponse:
    kind = "rate_limit_error" if status == 429 else "invalid_request_error"
    if code == "insufficient_quota":
        kind = code
    elif status >= 500:
        kind = "server_error"
    params = {"context_length_exceeded": input_name, "previous_response_not_found": "previous_response_id"}
    error = {"message": message, "type": kind, "param": params.get(code or ""), "code": code}
    return json_response({"error": error}, status)


def read_message(entry: Any) -> Message:
    if not isinstance(entry, dict) or not isinstance(entry.get("role"), str):
        raise ValueError(msg("message_lacks_role", 'has no "role": {found}', found=show(entry, 60)))
    text, parts = split_content(entry.get("content"))
    message: Message = {
        "role": _ROLES.get(entry["role"]) or entry["role"],
        "content": text or as_text(entry.get("refusal") or ""),
    }
    calls = entry.get("tool_calls") or ([entry["function_call"]] if entry.get("function_call") else [])
    if not isinstance(calls, list):
        found = show(calls, 60)
        raise ValueError(msg("tool_calls_not_a_list", 'has "tool_calls" that are not a list: {found}', found=found))
    read = list(filter(None, map(_read_call, calls)))
    if read:
        message["tool_calls"] = read
    if entry.get("tool_call_id") is not None:
        message["tool_call_id"] = as_text(entry["tool_call_id"])
    if entry.get("name"):
        message["name"] = as_text(entry["name"])
    if entry.get("is_error") or entry.get("status") == "error":
        message["is_error"] = True
    if reasoning := entry.get("reasoning_content") or entry.get("reasoning"):
        message["reasoning"] = as_text(reasoning)
    if parts:
        message["parts"] = parts
    return message


def _read_call(written: Any) -> ToolCall | None:
    function = _unwrapped(written)
    if isinstance(function, dict):
        arguments = arguments_of(function)
        if is_blank_call(function.get("name"), arguments) and function.keys() <= {"name", "arguments"}:
            return None
        if isinstance(function.get("name"), str):
            return read_call(function["name"], arguments, written.get("id"))
    raise ValueError(msg("tool_call_lacks_name", "has a tool call without a name: {found}", found=show(written, 60)))


def _unwrapped(written: Any) -> Any:
    """A tool or a call keeps its fields under "function" or "custom", or else at the top."""
    return (written.get("function") or written.get("custom") or written) if isinstance(written, dict) else None


def arguments_of(function: dict[str, Any]) -> Any:
    return next((function[key] for key in ("arguments", "args", "input") if key in function), None)


def write_message(text: str | None, calls: list[ToolCall]) -> dict[str, Any]:
    message: Json = {"role": "assistant", "content": text}
    return message | {"tool_calls": list(map(_write_call, calls))} if calls else message


def _write_call(call: ToolCall) -> Json:
    function = {"name": call["name"], "arguments": as_text(call["args"])}
    return {"id": call.get("id", ""), "type": "function", "function": function}
