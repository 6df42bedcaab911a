"""The messages in a model span. Instrumentations write them in many shapes, and what fits none is left out."""

from collections.abc import Mapping
from typing import Any

from towtank.core.messages import Message, ToolCall, parse_arguments
from towtank.core.values import as_text, parse_json
from towtank.traces.columns import first
from towtank.wire.otlp import Span

_ROLES = {"developer": "system", "human": "user", "ai": "assistant", "model": "assistant", "function": "tool"}
_WRAPPERS = ("messages", "choices", "candidates", "contents", "message", "kwargs", "output")
_CALLS = ("tool_call", "tool_use", "function_call", "tool-call", "function")
_RESULTS = ("tool_call_response", "tool_result", "function_call_output", "tool-result")
_DEEPEST = 12


def numbered(attributes: Mapping[str, Any], prefix: str) -> list[dict[str, Any]]:
    """The entries of a list that was flattened to `prefix.0.key`, in order."""
    entries: dict[int, dict[str, Any]] = {}
    for key, value in attributes.items():
        if key.startswith(f"{prefix}."):
            number, _, rest = key[len(prefix) + 1 :].partition(".")
            if number.isdecimal() and len(number) < 10:
                entries.setdefault(int(number), {})[rest] = value
    return [entries[number] for number in sorted(entries)]


def sent_messages(span: Span) -> list[Message]:
    facts = _with_details(span)
    events = [_event_body(e.attributes, e.name.split(".")[1]) for e in span.events if _is_message_event(e.name)]
    whole = ("gen_ai.input.messages", "gen_ai.prompt", "ai.prompt.messages", "gcp.vertex.agent.llm_request")
    flat = _flattened(facts, "llm.input_messages", "gen_ai.prompt")
    messages = _first_read([*map(facts.get, whole), flat, events, facts.get("input.value")], "user")
    if messages and messages[0]["role"] != "system" and (system := facts.get("gen_ai.system_instructions")):
        parts = parse_json(system)
        return messages_in({"role": "system", "content": parts if isinstance(parts, list) else system}, "") + messages
    return messages


def answered_messages(span: Span) -> list[Message]:
    facts = _with_details(span)
    events = [_event_body(e.attributes, "assistant") for e in span.events if e.name == "gen_ai.choice"]
    whole = ("gen_ai.output.messages", "gen_ai.completion", "gcp.vertex.agent.llm_response")
    flat = _flattened(facts, "llm.output_messages", "gen_ai.completion")
    if not any(key.startswith(("llm.output_messages.0.", "gen_ai.completion.0.")) for key in facts):
        flat = []  # An SDK drops the oldest attributes at its limit, and half an answer would mislead.
    vercel = {"content": facts.get("ai.response.text"), "tool_calls": facts.get("ai.response.toolCalls")}
    last = [vercel if any(vercel.values()) else None, facts.get("output.value")]
    if (output := facts.get("gen_ai.output")) is not None:
        last.append({"content": output})
    answers = [_first_read([candidate], "assistant") for candidate in (*map(facts.get, whole), flat, events, *last)]
    # Where a span holds its answer in two forms, one may leave out the calls.
    with_calls = (messages for messages in answers if any("tool_calls" in message for message in messages))
    return next(with_calls, None) or next(filter(None, answers), [])


def messages_in(value: Any, role: str, depth: int = 0) -> list[Message]:
    """`role` is for messages that name none."""
    parsed = parse_json(value)
    if depth > _DEEPEST:
        return []
    if isinstance(parsed, list):
        return [message for item in parsed for message in messages_in(item, role, depth + 1)]
    if not isinstance(parsed, dict):
        return [{"role": role, "content": value}] if value and isinstance(value, str) else []
    if parsed.get("type") in _CALLS + _RESULTS:
        return _read_message({"role": "assistant", "parts": [parsed]}, role)
    if "role" not in parsed:
        if (inner := first(parsed, *_WRAPPERS)) is not None:
            return messages_in(inner[:1] if "choices" in parsed and isinstance(inner, list) else inner, role, depth + 1)
        if isinstance(parsed.get("content"), dict):
            return messages_in(parsed["content"], role, depth + 1)
        if not parsed.keys() & {"content", "parts", "tool_calls"}:
            return []
    return _read_message(parsed, role)


def has_call_or_result(parts: list[Any]) -> bool:
    return any(isinstance(part, dict) and (call_in(part) or _result_in(part)) for part in parts)


def _first_read(candidates: list[Any], role: str) -> list[Message]:
    for candidate in candidates:
        messages = messages_in(candidate, role)
        # A role alone is what remains when content capture is off.
        if any(m["content"] not in ("", "__REDACTED__") or m.get("tool_calls") for m in messages):
            return messages
    return []


def _with_details(span: Span) -> Mapping[str, Any]:
    carriers = ("gen_ai.client.inference.operation.details", "gen_ai.content.prompt", "gen_ai.content.completion")
    return {k: v for e in span.events if e.name in carriers for k, v in e.attributes.items()} | dict(span.attributes)


def _is_message_event(name: str) -> bool:
    return name.startswith("gen_ai.") and name.endswith(".message")


def _event_body(attributes: Mapping[str, Any], role: str) -> dict[str, Any]:
    body = parse_json(attributes.get("gen_ai.event.content"))
    body = body if isinstance(body, dict) else dict(attributes)
    if isinstance(message := parse_json(body.get("message")), dict):
        body = {**body, **message}
    elif message is not None:
        body = {**body, "content": body["message"]}
    return {"role": role, "tool_call_id": body.get("id") if role == "tool" else None, **body}


def _flattened(attributes: Mapping[str, Any], *prefixes: str) -> list[dict[str, Any]]:
    messages = []
    for entry in (entry for prefix in prefixes for entry in numbered(attributes, prefix)):
        entry = {key.removeprefix("message."): value for key, value in entry.items()}
        calls = [{key.rpartition(".")[2]: v for key, v in call.items()} for call in numbered(entry, "tool_calls")]
        if name := first(entry, "function_call_name", "function_call.name"):
            arguments = first(entry, "function_call_arguments_json", "function_call.arguments")
            calls = calls or [{"name": name, "arguments": arguments}]
        parts = numbered(entry, "contents") + numbered(entry, "content")
        texts = [first(part, "message_content.text", "") for part in parts]
        messages.append({**entry, "content": entry.get("content") or texts, "tool_calls": calls})
    return messages


def _read_message(entry: dict[str, Any], role: str) -> list[Message]:
    """Tool results among the parts become messages of their own."""
    role = as_text(entry.get("role") or (entry["type"] if entry.get("type") in ("human", "ai", "tool") else role))
    role = _ROLES.get(role.lower(), role.lower())
    texts, calls, results = [], [], []
    for part in _parts(first(entry, "parts", "content")):
        if not isinstance(part, dict):
            texts.append("" if part is None else as_text(part))
        elif call := call_in(part):
            calls.append(call)
        elif result := _result_in(part):
            results.append(result)
        elif part.get("type") not in ("reasoning", "thinking") and not part.get("thought"):
            texts.append(text if isinstance(text := first(part, "text", "content"), str) else "")
    extra = entry.get("additional_kwargs")
    listed = parse_json(entry.get("tool_calls") or (extra.get("tool_calls") if isinstance(extra, dict) else None))
    if isinstance(listed, list):
        calls = [call for written in listed if (call := _read_call(written))] or calls
    message: Message = {"role": "assistant" if calls else role, "content": "".join(texts)}
    if calls:
        message["tool_calls"] = calls
    elif role == "tool" and not results:
        content = first(entry, "content", "parts")
        return [_result(message["content"] or content, first(entry, "tool_call_id", "id"), entry)]
    return results + [message] * bool(calls or message["content"] or not results)


def _parts(content: Any) -> list[Any]:
    parsed = parse_json(content)
    if isinstance(content, str) and isinstance(parsed, list) and parsed and all(isinstance(p, dict) for p in parsed):
        # Parts may be serialised, but an answer that merely is JSON must stay text.
        is_parts = all(call_in(p) or _result_in(p) or p.keys() in ({"text"}, {"type", "text"}) for p in parsed)
        return parsed if is_parts else [content]
    return content if isinstance(content, list) else [content]


def call_in(part: dict[str, Any]) -> ToolCall | None:
    if part.get("type") in _CALLS or "tool.name" in part:
        return _read_call(part)
    return _read_call(first(part, "function_call", "functionCall", "toolUse"))


def _read_call(written: Any) -> ToolCall | None:
    if not isinstance(written, dict):
        return None
    function = written["function"] if isinstance(written.get("function"), dict) else written
    if not isinstance(name := first(function, "name", "tool.name", "toolName"), str):
        return None
    arguments = first(function, "arguments", "args", "input", "tool.args")
    call: ToolCall = {"name": name, "args": None if arguments is None else parse_arguments(arguments)}
    if call_id := first(written, "call_id", "id", "toolCallId", "toolUseId"):
        call["id"] = as_text(call_id)
    return call


def _result_in(part: dict[str, Any]) -> Message | None:
    inner = part if part.get("type") in _RESULTS else first(part, "function_response", "functionResponse", "toolResult")
    if not isinstance(inner, dict):
        return None
    call_id = first(inner, "call_id", "tool_use_id", "toolCallId", "toolUseId", "id")
    return _result(first(inner, "response", "result", "output", "content"), call_id, inner)


def _result(content: Any, call_id: Any, holder: dict[str, Any]) -> Message:
    message: Message = {"role": "tool", "content": "" if content is None else as_text(content)}
    if call_id:
        message["tool_call_id"] = as_text(call_id)
    if name := first(holder, "name", "toolName"):
        message["name"] = as_text(name)
    if holder.get("is_error") or holder.get("status") == "error":
        message["is_error"] = True
    return message
