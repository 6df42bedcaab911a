"""Reading a Chat Completions reply, whole or streamed."""

from typing import Any

from towtank.core.values import as_text, clip, parse_json
from towtank.wire import sse
from towtank.wire.chat_messages import read_message
from towtank.wire.codec import Finish, ModelReply
from towtank.wire.http import HttpResponse

_FINISHES: dict[str, Finish] = {"length": "length", "content_filter": "filtered"}


def read_chat_reply(response: HttpResponse) -> ModelReply:
    text = response.body.decode("utf-8", "replace")
    try:
        body = _joined(response.body) if sse.is_event_stream(response) else parse_json(text)
        error = body.get("error")
        if error or response.status >= 400:
            return ModelReply(error=as_text(error.get("message", error) if isinstance(error, dict) else error or body))
        return _read_whole(body)
    except (AttributeError, LookupError, TypeError, ValueError):
        return ModelReply(error=f"not a chat completion: {clip(text)}")


def _read_whole(body: dict[str, Any]) -> ModelReply:
    choice = body["choices"][0]
    message = read_message(choice["message"] | {"role": "assistant"})
    reply = ModelReply(message["content"], message.get("tool_calls", []), reasoning=message.get("reasoning"))
    reply.id = body.get("id") or ""
    if reason := choice.get("finish_reason"):
        # Some servers say "stop" after tool calls.
        reply.finish = _FINISHES.get(reason, "tool_calls" if reply.tool_calls else "stop")
    if usage := body.get("usage"):
        reply.usage = {
            "input_tokens": usage.get("prompt_tokens", 0),
            "output_tokens": usage.get("completion_tokens", 0),
        }
        if cached := (usage.get("prompt_tokens_details") or {}).get("cached_tokens"):
            reply.usage["cached_tokens"] = cached
    return reply


def _joined(stream: bytes) -> dict[str, Any]:
    """The body that the same reply would have had without streaming."""
    texts: dict[str, list[str]] = {"content": [], "reasoning_content": []}
    calls: dict[Any, dict[str, str]] = {}
    body: dict[str, Any] = {}
    finish = None
    for event in sse.read_events(stream):
        if not isinstance(chunk := parse_json(event.data), dict):
            continue
        body |= {key: chunk[key] for key in ("id", "usage", "error") if chunk.get(key)}
        for choice in chunk.get("choices") or []:
            if choice.get("index"):
                continue
            finish = choice.get("finish_reason") or finish
            delta = choice.get("delta") or {}
            for key, pieces in texts.items():
                pieces.append(delta.get(key) or "")
            for piece in delta.get("tool_calls") or []:
                call = calls.setdefault(piece.get("index"), {"id": "", "name": "", "arguments": ""})
                function = piece.get("function") or {}
                call["id"] = call["id"] or piece.get("id") or ""
                call["name"] = call["name"] or function.get("name") or ""
                call["arguments"] += as_text(function.get("arguments") or "")
    message = {key: "".join(pieces) for key, pieces in texts.items()}
    return body | {"choices": [{"message": {**message, "tool_calls": list(calls.values())}, "finish_reason": finish}]}
