"""OpenAI Chat Completions, which most other vendors also speak."""

import time
from collections.abc import Iterator
from typing import Any

from towtank.core.messages import ToolSpec
from towtank.wire import sse
from towtank.wire.chat_messages import read_messages, write_message
from towtank.wire.chat_reply import read_chat_reply
from towtank.wire.codec import BadRequest, Codec, ModelReply, ModelRequest, fragments, json_body
from towtank.wire.http import HttpRequest, HttpResponse, json_response

_NOT_PARAMS = ("model", "messages", "tools", "functions", "stream", "stream_options")


class ChatCodec(Codec):
    name = "openai-chat"

    def recognises(self, path: str) -> bool:
        return path.rstrip("/").endswith("/chat/completions")

    def read_request(self, request: HttpRequest, memory: dict[str, Any]) -> ModelRequest:
        return self.read_body(json_body(request))

    def route(self, path: str) -> str:
        return "/chat/completions"

    def read_body(self, body: dict[str, Any]) -> ModelRequest:
        try:
            messages = read_messages(body.get("messages"))
        except ValueError as error:
            raise BadRequest(f"Invalid 'messages': {error}.") from None
        offered = body.get("tools") or body.get("functions") or []
        if not isinstance(offered, list):
            raise BadRequest("Invalid 'tools': expected an array.")
        tools = [spec for tool in offered if (spec := _read_tool(tool))]
        params = {key: value for key, value in body.items() if key not in _NOT_PARAMS}
        return ModelRequest(str(body.get("model") or ""), messages, tools, params, bool(body.get("stream")), body)

    def write_reply(self, reply: ModelReply, request: ModelRequest) -> HttpResponse:
        head = {"id": f"chatcmpl-{reply.id}", "created": int(time.time()), "model": request.model}
        if request.stream:
            return sse.stream_response(_events(head | {"object": "chat.completion.chunk"}, reply, request))
        message = write_message(reply.text, reply.tool_calls)
        choice = {"index": 0, "message": message, "finish_reason": _finish(reply), "logprobs": None}
        return json_response(head | {"object": "chat.completion", "choices": [choice], "usage": _usage(reply)})

    def write_error(self, status: int, message: str, code: str | None = None) -> HttpResponse:
        kind = "server_error" if status >= 500 else "rate_limit_error" if status == 429 else "invalid_request_error"
        return json_response({"error": {"message": message, "type": kind, "param": None, "code": code}}, status)

    def read_reply(self, response: HttpResponse) -> ModelReply:
        return read_chat_reply(response)


def _read_tool(tool: Any) -> ToolSpec | None:
    spec = (tool.get("function") or tool.get("custom") or tool) if isinstance(tool, dict) else None
    if not isinstance(spec, dict) or not isinstance(spec.get("name"), str):
        return None
    return {
        "name": spec["name"],
        "description": spec.get("description") or "",
        "parameters": spec.get("parameters") or {},
    }


def _finish(reply: ModelReply) -> str | None:
    return "content_filter" if reply.finish == "filtered" else reply.finish


def _usage(reply: ModelReply) -> dict[str, int]:
    sent, received = ((reply.usage or {}).get(key, 0) for key in ("input_tokens", "output_tokens"))
    return {"prompt_tokens": sent, "completion_tokens": received, "total_tokens": sent + received}


def _events(head: dict[str, Any], reply: ModelReply, request: ModelRequest) -> Iterator[bytes]:
    def chunk(delta: dict[str, Any], finish: str | None = None) -> bytes:
        return sse.event(head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})

    yield chunk({"role": "assistant", "content": None if reply.text is None else ""})
    for piece in fragments(reply.text or ""):
        yield chunk({"content": piece})
    for index, call in enumerate(write_message(None, reply.tool_calls).get("tool_calls", [])):
        # The SDK's helper joins repeated ids and names, so each is sent once.
        yield chunk({"tool_calls": [call | {"index": index, "function": call["function"] | {"arguments": ""}}]})
        for piece in fragments(call["function"]["arguments"]):
            yield chunk({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    yield chunk({}, _finish(reply))
    options = request.body.get("stream_options")
    if isinstance(options, dict) and options.get("include_usage"):
        yield sse.event(head | {"choices": [], "usage": _usage(reply)})
    yield sse.event(b"[DONE]")
