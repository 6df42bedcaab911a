"""The messages in a model span. Instrumentations write them in many shapes, and what fits none is unread."""

import re
from collections.abc import Mapping
from typing import Any

from towtank.core.messages import Message
from towtank.core.sentences import Text, msg
from towtank.core.values import parse_json
from towtank.importers.columns import first, without
from towtank.importers.messages import CALL_PARTS, RESULT_PARTS, LoggedMessage, is_item, read_logged
from towtank.importers.unknown_fields import decoded
from towtank.protocols.otlp import Span

_WRAPPERS = ("messages", "choices", "candidates", "contents", "message", "kwargs", "output")
_FLATTENED = ("content", "tool_calls.", "function_call")
_DEEPEST = 12
_MESSAGE_EVENT = re.compile(r"gen_ai\.(.*\.)?message\Z")


def numbered(attributes: Mapping[str, Any], prefix: str) -> list[dict[str, Any]]:
    """The entries of a list that was flattened to `prefix.0.key`, in order."""
    entries: dict[int, dict[str, Any]] = {}
    for key, value in attributes.items():
        if key.startswith(f"{prefix}."):
            number, _, rest = key[len(prefix) + 1 :].partition(".")
            if number.isdecimal() and len(number) < 10:
                entries.setdefault(int(number), {})[rest] = value
    return [entries[number] for number in sorted(entries)]


def sent_messages(span: Span) -> list[LoggedMessage]:
    facts = _with_details(span)
    events = [_event_body(e.attributes, e.name.split(".")[1]) for e in span.events if _MESSAGE_EVENT.match(e.name)]
    whole = ("gen_ai.input.messages", "gen_ai.prompt", "ai.prompt.messages", "gcp.vertex.agent.llm_request")
    flat = _flattened(facts, "llm.input_messages", "gen_ai.prompt")
    source = msg("request_in_span", 'the request in the span "{name}"', name=span.name)
    forms = (*map(facts.get, whole), flat, events, facts.get("input.value"))
    messages = next(filter(_has_content, (_messages_in(form, "user", source) for form in forms)), [])
    system = facts.get("gen_ai.system_instructions")
    if system and messages and messages[0].role != "system":
        parts = parse_json(system)
        return [read_logged({"content": parts if isinstance(parts, list) else system}, source, "system"), *messages]
    return messages


def answered_messages(span: Span) -> list[LoggedMessage]:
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
    source = msg("answer_in_span", 'the answer in the span "{name}"', name=span.name)
    answers = [_messages_in(form, "assistant", source) for form in (*map(facts.get, whole), flat, events, *last)]
    # Where a span holds its answer in two forms, one may leave out the calls, or what it has no place for.
    for is_fuller in (lambda m: m.calls or m.hosted, lambda m: m.unread and _has_content([m])):
        if fuller := next((messages for messages in answers if any(map(is_fuller, messages))), None):
            return fuller
    return next(filter(_has_content, answers), None) or next(filter(None, answers), [])


def as_sent(logged: list[LoggedMessage]) -> list[Message]:
    return [message for each in logged if each.role for message in each.messages]


def _messages_in(value: Any, role: str, source: Text, depth: int = 0) -> list[LoggedMessage]:
    """`role` is for messages that name none. What is no message comes as one without a role, with its fields."""
    parsed = decoded(value)
    if depth > _DEEPEST:
        return [LoggedMessage(source, other_fields={"content": value})]
    if isinstance(parsed, list):
        return [message for item in parsed for message in _messages_in(item, role, source, depth + 1)]
    if not isinstance(parsed, dict):
        return [read_logged({"content": value}, source, role)] if value and isinstance(value, str) else []
    if "role" not in parsed and not (parsed.get("type") in CALL_PARTS + RESULT_PARTS or is_item(parsed)):
        wrappers = (*_WRAPPERS, "content") if isinstance(parsed.get("content"), dict) else _WRAPPERS
        if key := next((key for key in wrappers if parsed.get(key) is not None), None):
            inner = parsed[key][:1] if key == "choices" and isinstance(parsed[key], list) else parsed[key]
            around = LoggedMessage(source, other_fields=without(parsed, key), is_envelope=True)
            return [*_messages_in(inner, role, source, depth + 1), around]
        if not parsed.keys() & {"content", "parts", "tool_calls"}:
            return [LoggedMessage(source, other_fields=parsed)]
        role = parsed["type"] if parsed.get("type") in ("human", "ai", "tool") else role
    message = read_logged(parsed, source, role)
    if message.calls:
        message.role = "assistant"
    return [message]


def _has_content(messages: list[LoggedMessage]) -> bool:
    """A role alone is what remains when content capture is off."""
    return any(m["content"] not in ("", "__REDACTED__") or m.get("tool_calls") for m in as_sent(messages))


def _with_details(span: Span) -> Mapping[str, Any]:
    carriers = ("gen_ai.client.inference.operation.details", "gen_ai.content.prompt", "gen_ai.content.completion")
    return {k: v for e in span.events if e.name in carriers for k, v in e.attributes.items()} | dict(span.attributes)


def _event_body(attributes: Mapping[str, Any], role: str) -> dict[str, Any]:
    body = parse_json(attributes.get("gen_ai.event.content"))
    body = body if isinstance(body, dict) else dict(attributes)
    message = parse_json(body.get("message"))
    if isinstance(message, dict):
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
        listed = numbered(entry, "contents") + numbered(entry, "content")
        parts = [part.get("") or _flattened_part(part) for part in listed]
        rest = {key: value for key, value in entry.items() if not key.startswith(_FLATTENED)}
        messages.append({"tool_calls": calls, **rest, "content": entry.get("content") or parts})
    return messages


def _flattened_part(part: dict[str, Any]) -> dict[str, Any]:
    fields = {key.removeprefix("message_content."): value for key, value in part.items()}
    if fields.get("type") == "tool_use":
        # OpenInference marks the call's place among the parts, and lists it with the others.
        return {}
    return fields | {"url": fields.get("image.image.url")}
