"""The codec of Chat Completions, as OpenAI and the compatible vendors speak it."""

import re
import time
from collections.abc import Iterator
from typing import Any

from towtank.core.errors import CannotTest
from towtank.core.messages import Message, parse_arguments
from towtank.core.sentences import msg
from towtank.core.values import as_text, show
from towtank.protocols.codec import BadRequest, Codec, Finish, ModelReply, ModelRequest, error_text
from towtank.protocols.http import HttpRequest, HttpResponse
from towtank.protocols.messages import (
    arguments_of,
    fragments,
    offer_of,
    openai_error,
    read_message,
    reply_from,
    request_from,
    write_message,
)
from towtank.protocols.reading import STRAY_EVENTS, Json, Readers, Reading, calls_in, ignoring, texts_in
from towtank.protocols.text_calls import ONE_CALL_ONLY

_FINISHES: dict[Any, Finish] = {"length": "length", "model_length": "length", "content_filter": "filtered"}
_ENVELOPE = {
    *ignoring("id object created model choices usage error provider service_tier system_fingerprint obfuscation p"),
    *ignoring("x_groq prompt_filter_results prompt_annotations base_resp metadata"),
}
_OF_A_PIECE = ("index", "id", "type", "function", "custom", "name", "arguments", "input")
_REASONED = "chat calls with reasoning"
_OPEN_QWEN3 = re.compile(r"qwen3-[\d.]+b(-a\d+b)?")


class ChatCodec(Codec):
    """Chat Completions, with the differences of the compatible vendors."""

    name = "openai-chat"
    paths = re.compile(r"/chat/completions/*$")
    usual_route = "/chat/completions"
    content_event = re.compile(
        rb'"delta": {"(content|reasoning_content)"|"(function|function_call|custom)": {"(arguments|input)"'
    )
    last_event = re.compile(rb"^data: ?\[DONE\]\r?\n\r?\n\Z", re.M)

    def read_body(self, body: Json) -> ModelRequest:
        messages = _read_messages(body.get("messages"))
        tools = body.get("tools") or body.get("functions")
        request = request_from(body, messages, tools, ("messages", "functions", "stream_options"))
        request.codec = self
        return request

    def remember(self, request: ModelRequest, reply: ModelReply, memory: Json) -> None:
        if reply.reasoning:
            memory.setdefault(_REASONED, set()).update(call["id"] for call in reply.tool_calls if "id" in call)

    def write_error(self, status: int, message: str, code: str | None = None) -> HttpResponse:
        return openai_error(status, message, code, "messages")

    def _read_request(self, body: Json, sent: HttpRequest, memory: Json, reading: Reading) -> ModelRequest:
        request = self.read_body(body)
        request.refusal = _vendor_refusal(sent.host, request, memory)
        for message in body["messages"]:
            # Content that is a mapping is shown as its JSON.
            shown = isinstance(message.get("content"), dict)
            reading.take_fields(message | {"content": None} if shown else message, MESSAGE_FIELDS)
        return request

    def _check_conversation(self, request: ModelRequest) -> None:
        asked: list[str] = []
        answered: set[str] = set()
        for message in request.messages:
            id = message.get("tool_call_id", "")
            if message["role"] != "tool":
                _check_answered(asked, answered)
                asked, answered = [call.get("id", "") for call in message.get("tool_calls", [])], set()
            elif id in asked or "" in asked:
                answered.add(id)
            elif id or not message.get("name"):  # The older role "function" has a name and may stand alone.
                raise BadRequest(
                    "Invalid parameter: messages with role 'tool' must be a response to a preceeding message with "
                    "'tool_calls'."
                )
        _check_answered(asked, answered)

    def _write_body(self, reply: ModelReply, request: ModelRequest) -> Json:
        message = _as_offered(write_message(reply.text, reply.tool_calls), request.body)
        if reply.reasoning:
            message["reasoning_content"] = reply.reasoning
        finish = reply.finish or ("tool_calls" if reply.tool_calls else "stop")
        reason: str = "content_filter" if finish == "filtered" else finish
        if reason == "tool_calls" and "function_call" in message:
            reason = "function_call"
        sent, received, cached = reply.token_counts
        usage: Json = {"prompt_tokens": sent, "completion_tokens": received, "total_tokens": sent + received}
        if cached:
            usage["prompt_tokens_details"] = {"cached_tokens": cached}
        choice = {"index": 0, "message": message, "finish_reason": reason, "logprobs": None}
        head = {"id": f"chatcmpl-{reply.id}", "created": int(time.time()), "model": request.model}
        return head | {"object": "chat.completion", "choices": [choice], "usage": usage}

    def _write_events(self, body: Json, reply: ModelReply, request: ModelRequest) -> Iterator[Json | str]:
        head = {key: body[key] for key in ("id", "created", "model")} | {"object": "chat.completion.chunk"}

        def chunk(delta: Json, finish: str | None = None) -> Json:
            return head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

        [choice] = body["choices"]
        yield chunk({"role": "assistant", "content": None if reply.text is None else ""})
        for key in ("reasoning_content", "content"):
            yield from (chunk({key: piece}) for piece in fragments(choice["message"].get(key) or ""))
        for index, call in enumerate(choice["message"].get("tool_calls", [])):
            # The SDK's helper joins repeated ids and names, so each is sent once.
            kind, key = ("custom", "input") if "custom" in call else ("function", "arguments")
            yield chunk({"tool_calls": [call | {"index": index, kind: call[kind] | {key: ""}}]})
            for piece in fragments(call[kind][key]):
                yield chunk({"tool_calls": [{"index": index, kind: {key: piece}}]})
        if function := choice["message"].get("function_call"):
            yield chunk({"function_call": function | {"arguments": ""}})
            yield from (chunk({"function_call": {"arguments": piece}}) for piece in fragments(function["arguments"]))
        yield chunk({}, choice["finish_reason"])
        options = request.body.get("stream_options")
        if isinstance(options, dict) and options.get("include_usage"):
            yield head | {"choices": [], "usage": body["usage"]}
        yield "[DONE]"

    def join_events(self, events: list[Json]) -> Json:
        """Unknown fields are joined too, so that the reader meets them as it would in a whole reply."""
        body: Json = {}
        joined: Json = {}
        pieces: dict[str, list[Any]] = {}
        calls = _Calls()
        strays = []
        for chunk in events:
            for holder in (chunk.get("x_groq") or {}, chunk):
                body |= {key: holder[key] for key in ("id", "usage", "error") if holder.get(key)}
            if not chunk.keys() <= _ENVELOPE and _is_stray(chunk):
                strays.append(chunk)
            for choice in chunk.get("choices") or []:
                if choice.get("index"):
                    if any(calls_in(choice)):
                        strays.append(chunk)
                    continue
                body |= {key: choice[key] for key in ("usage", "error") if choice.get(key)}
                delta = choice.get("delta") or {}
                joined |= {key: value for key, value in choice.items() if value and key not in ("delta", "text")}
                if choice.get("text") and not delta.get("content"):
                    strays.append(chunk)
                for key, value in delta.items():
                    if key == "tool_calls":
                        for piece in value or []:
                            calls.add(piece)
                    elif key == "function_call":
                        calls.add({"function": value or {}})
                    elif value is not None:
                        pieces.setdefault(key, []).append(value)
        message = {key: _sum(values) for key, values in pieces.items()} | {"tool_calls": calls.joined()}
        # Some servers end a stream with the whole message, which may be all that they send.
        whole = joined.get("message") or {}
        message = whole | {key: value for key, value in message.items() if value or key not in whole}
        return body | {"choices": [{"finish_reason": None, **joined, "message": message}], STRAY_EVENTS: strays}

    def read_whole(self, body: Json, reading: Reading) -> ModelReply:
        choice, *others = body["choices"]
        if not isinstance(choice["message"], dict):
            raise TypeError("the choice has no message")
        reading.take_fields({key: value for key, value in choice.items() if not _repeats(choice, key)}, _CHOICE_FIELDS)
        if any(calls_in(others)):
            reading.leave(msg("further_choice_with_calls", "a further choice with tool calls"), others)
        reading.take_envelope(body, _ENVELOPE)
        reply = reply_from(reading, body.get("id"), body.get("usage"), choice.get("finish_reason"), _FINISHES)
        reply.error = error_text(choice.get("error") or None)
        return reply


def _as_offered(message: Json, body: Json) -> Json:
    """Puts a reply's calls in the form in which the request offered their tools."""
    if "tool_calls" in message and body.get("functions") and not body.get("tools"):
        call, *others = message.pop("tool_calls")
        if others:
            raise CannotTest(ONE_CALL_ONLY)
        message["function_call"] = call["function"]
    for call in message.get("tool_calls", ()):
        if offer_of(call["function"]["name"], body.get("tools"))[1]:
            function = call.pop("function")
            call |= {"type": "custom", "custom": {"name": function["name"], "input": function["arguments"]}}
    return message


def _read_messages(written: Any) -> list[Message]:
    if not isinstance(written, list | tuple):
        raise BadRequest(f"Invalid 'messages': expected a list of messages, but found {show(written, 60)}.")
    messages = []
    for number, entry in enumerate(written, 1):
        try:
            messages.append(read_message(entry))
        except ValueError as error:
            raise BadRequest(f"Invalid 'messages': message {number} {error}.") from None
    return messages


def _take_call(reading: Reading, call: Json) -> None:
    function = call.get("function") or call.get("custom") or call
    reading.take_call(function, function.get("name"), arguments_of(function), call.get("id"))


def _take_calls(reading: Reading, calls: list[Json]) -> None:
    for call in calls:
        reading.take(msg("noun_a_tool_call", "a tool call"), "function", call, {"function": _take_call})


def _take_executed(reading: Reading, tools: list[Json]) -> None:
    """Groq's own tools. A stream names each when it starts, and again with its output."""
    for tool in {tool.get("index", number): tool for number, tool in enumerate(tools)}.values():
        outcome = {"result": tool["output"]} if "output" in tool else {}
        reading.add_hosted(tool.get("name") or tool["type"], parse_arguments(tool.get("arguments")), **outcome)


def _take_thought(reading: Reading, thought: Any) -> None:
    """Some servers give it under both of its names."""
    if as_text(thought) not in reading.thoughts:
        reading.thoughts.append(as_text(thought))


MESSAGE_FIELDS: Readers = {
    "content": Reading.take_content,
    "refusal": Reading.take_content,
    "images": Reading.take_content,
    "audio": lambda reading, _: reading.add_media("audio"),
    "reasoning": _take_thought,
    "reasoning_content": _take_thought,
    "tool_calls": _take_calls,
    "function_call": _take_call,
    "executed_tools": _take_executed,
    **ignoring("role name tool_call_id annotations citations channel prefix cache_control padding token_ids"),
    # Thoughts again, in forms that are sent back to the vendor.
    **ignoring("reasoning_details reasoning_opaque reasoning_text thinking thinking_blocks encrypted_content"),
    **ignoring("extra_content provider_specific_fields"),
    # The OpenAI SDK adds its own reading of the content, and agents send that back.
    **ignoring("parsed"),
}
_CHOICE_FIELDS: Readers = {
    "message": lambda reading, message: reading.take_fields(message, MESSAGE_FIELDS),
    **ignoring("finish_reason native_finish_reason matched_stop error usage logprobs token_ids routed_experts"),
    **ignoring("content_filter_results content_filter_result content_filter_offsets provider_specific_fields"),
}


def _repeats(choice: Json, key: str) -> bool:
    """Some servers also give the message in the form of a stream, or of the older completions API."""
    return key in ("delta", "text") and choice[key] in (choice["message"], choice["message"].get("content"))


def _is_stray(chunk: Json) -> bool:
    unknown = {key: value for key, value in chunk.items() if key not in _ENVELOPE}
    has_delta = any(choice.get("delta") or choice.get("finish_reason") for choice in chunk.get("choices") or [])
    return any(calls_in(unknown)) or (not has_delta and not chunk.get("usage") and any(texts_in(unknown)))


def _sum(pieces: list[Any]) -> Any:
    if all(isinstance(piece, str) for piece in pieces):
        return "".join(pieces)
    return [item for piece in pieces for item in (piece if isinstance(piece, list) else [piece])]


class _Calls:
    """Joins the streamed pieces of tool calls.

    Qwen repeats the id or sends an empty one. Gemini sends no index, and others give every call the same one.
    """

    def __init__(self) -> None:
        self._all: list[Json] = []
        self._latest: dict[Any, Json] = {}

    def add(self, piece: Json) -> None:
        function = piece.get("function") or piece.get("custom") or piece
        index, id, name = piece.get("index"), piece.get("id") or "", function.get("name") or ""
        call = self._latest.get(index)
        if call is None or (name and call["name"] and (id != call["id"] if id else index is None)):
            call = self._latest[index] = {"id": "", "name": "", "arguments": []}
            self._all.append(call)
        call["id"] = call["id"] or id
        call["name"] = call["name"] or name
        # What stands in place of the usual fields is kept for the reader.
        for holder in (piece, function):
            call |= {key: value for key, value in holder.items() if value and key not in _OF_A_PIECE}
        call["arguments"].append(as_text(function.get("arguments") or function.get("input") or ""))

    def joined(self) -> list[Json]:
        return [call | {"arguments": "".join(call["arguments"])} for call in self._all]


def _check_answered(asked: list[str], answered: set[str]) -> None:
    if missing := [id for id in asked if id and id not in answered]:
        raise BadRequest(
            "An assistant message with 'tool_calls' must be followed by tool messages responding to each "
            f"'tool_call_id'. The following tool_call_ids did not have response messages: {', '.join(missing)}"
        )


def _vendor_refusal(host: str, request: ModelRequest, memory: Json) -> BadRequest | None:
    """These go by the host, since other vendors serve the same models under other rules."""
    if host == "api.deepseek.com" and (reasoned := memory.get(_REASONED)):
        bare = (message for message in request.messages if "reasoning" not in message)
        if any(call.get("id") in reasoned for message in bare for call in message.get("tool_calls", [])):
            return BadRequest("The `reasoning_content` in the thinking mode must be passed back to the API.")
    thinks_unstreamed = request.params.get("enable_thinking") and not request.stream
    if thinks_unstreamed and host.startswith("dashscope") and _OPEN_QWEN3.fullmatch(request.model):
        message = "parameter.enable_thinking must be set to false for non-streaming calls"
        return BadRequest(message, code="invalid_parameter_error")
    return None


CODEC = ChatCodec()
