"""The codec of DashScope's own API, which wraps the messages and choices of Chat Completions."""

import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any

from towtank.core.sentences import msg
from towtank.core.values import as_text
from towtank.protocols.apis.openai_chat.codec import CODEC as CHAT
from towtank.protocols.apis.openai_chat.codec import MESSAGE_FIELDS
from towtank.protocols.codec import (
    BadRequest,
    Codec,
    Finish,
    ModelReply,
    ModelRequest,
    json_body,
    updated,
    with_body,
    with_system_message,
)
from towtank.protocols.http import HttpRequest, HttpResponse, encode_json, json_response, utf8
from towtank.protocols.messages import fragments, read_message, reply_from, request_from, with_result_names
from towtank.protocols.messages import write_message as write_chat_message
from towtank.protocols.reading import STRAY_EVENTS, Json, Readers, Reading, as_list, calls_in, has_substance, ignoring
from towtank.protocols.sse import stream_response

_FINISHES: dict[Any, Finish] = {"length": "length", "content_filter": "filtered"}
_UNFINISHED = "null"
_ENVELOPE = ("output", "usage", "request_id", "error")
_OF_OUTPUT = ("choices", "text", "finish_reason", "search_info")
_THINKING_MODELS = re.compile(r"qwen3|qwq|qvq")
"""These answer with messages, and stream in increments, unless they are told otherwise."""
_CODES = {
    401: "InvalidApiKey",
    403: "AccessDenied",
    404: "ModelNotFound",
    429: "Throttling.RateQuota",
    503: "ServiceUnavailable",
}


class DashScopeCodec(Codec):
    """Generation and MultiModalConversation. An event of a stream holds the next piece, or else all so far."""

    name = "dashscope"
    paths = re.compile(r"/services/aigc/(text|multimodal)-generation/generation/?$")
    content_event = re.compile(rb'"(content|reasoning_content|text|arguments)": "[^"]')

    def __init__(self, *, is_incremental: bool = False) -> None:
        self._is_incremental = is_incremental
        """Whether the request asked for pieces. Nothing in a reply says so."""

    def is_meant(self, body: Json) -> bool:
        """Speech is made at the same path, and an input may be encrypted."""
        given = body.get("input")
        return isinstance(given, dict) and ("messages" in given or "prompt" in given)

    def fitted_to(self, body: Json) -> Codec:
        parameters = body.get("parameters")
        is_incremental = isinstance(parameters, dict) and bool(parameters.get("incremental_output"))
        return DashScopeCodec(is_incremental=is_incremental)

    def route(self, path: str) -> str:
        return path[path.find("/services/aigc/") :]

    def with_settings(
        self, request: HttpRequest, model: str | None, temperature: float | None, params: Json
    ) -> HttpRequest:
        body = json_body(request)
        changes = {} if temperature is None else {"temperature": temperature}
        parameters = updated(body.get("parameters") or {}, changes | params)
        return with_body(request, body | {"model": model or body.get("model"), "parameters": parameters})

    def write_reply(self, reply: ModelReply, request: ModelRequest) -> HttpResponse:
        if reply.finish == "filtered" and not reply.raw:
            return self.write_error(400, "Output data may contain inappropriate content.", "content_filter")
        return super().write_reply(reply, request)

    def write_error(self, status: int, message: str, code: str | None = None) -> HttpResponse:
        name = _CODES.get(status, "InternalError" if status >= 500 else "InvalidParameter")
        if code == "content_filter":
            name = "DataInspectionFailed"
        # This API has no code for it, so clients look for these words.
        if code == "context_length_exceeded":
            message = f"Range of input length should be within the model's limit. {message}"
        return json_response({"code": name, "message": message, "request_id": "towtank"}, status)

    def stream_of(self, events: Iterable[Any]) -> HttpResponse:
        return stream_response(itertools.starmap(_write_event, enumerate(events, 1)))

    def _read_request(self, body: Json, sent: HttpRequest, memory: Json, reading: Reading) -> ModelRequest:
        parameters, written = body.get("parameters") or {}, _conversation(body["input"])
        messages = with_result_names(list(map(read_message, written)))
        for message in written:
            reading.take_fields(message, _MESSAGE_FIELDS)
        request = request_from(parameters | {"model": body.get("model")}, messages, parameters.get("tools"), ())
        asks_for_events = "text/event-stream" in sent.headers.get("accept", "")
        request.stream = asks_for_events or sent.headers.get("x-dashscope-sse") == "enable"
        request.body, request.native = body, {"is_multimodal": "multimodal" in self.route(sent.path)}
        return request

    def _with_system_prompt(self, body: Json, text: str) -> Json:
        messages = _conversation(body["input"])
        # A multimodal model takes content only as a list of parts.
        has_parts = any(isinstance(message.get("content"), list) for message in messages)
        others = {key: value for key, value in body["input"].items() if key not in ("prompt", "history")}
        messages = with_system_message(messages, [{"text": text}] if has_parts else text)
        return body | {"input": others | {"messages": messages}}

    def _check_conversation(self, request: ModelRequest) -> None:
        """A result needs no id here, so only their number is checked."""
        asked = answered = 0
        for message in request.messages:
            if message["role"] == "tool":
                answered += 1
                # The older role "function" has no id, and may stand alone.
                if not asked and "tool_call_id" in message:
                    raise BadRequest(
                        'messages with role "tool" must be a response to a preceeding message with "tool_calls".'
                    )
            elif answered < asked:
                break
            else:
                asked, answered = len(message.get("tool_calls", ())), 0
        if answered < asked:
            raise BadRequest(
                'An assistant message with "tool_calls" must be followed by tool messages responding to each '
                '"tool_call_id".'
            )

    def _write_body(self, reply: ModelReply, request: ModelRequest) -> Json:
        message = write_chat_message(reply.text or "", reply.tool_calls)
        for index, call in enumerate(message.get("tool_calls", ())):
            call["index"] = index
        message["reasoning_content"] = reply.reasoning or ""
        sent, received, cached = reply.token_counts
        usage: Json = {"input_tokens": sent, "output_tokens": received, "total_tokens": sent + received}
        if cached:
            usage["prompt_tokens_details"] = {"cached_tokens": cached}
        reason = reply.finish or ("tool_calls" if reply.tool_calls else "stop")
        return {"output": _output(message, reason, reply, request), "usage": usage, "request_id": reply.id}

    def _write_events(self, body: Json, reply: ModelReply, request: ModelRequest) -> Iterator[Json]:
        is_incremental = request.params.get("incremental_output", bool(_THINKING_MODELS.match(request.model)))
        pieces = _pieces(reply)
        for count, piece in enumerate(pieces, 1):
            message = piece if is_incremental else _so_far(pieces[:count])
            yield body | {"output": _output(message, _UNFINISHED, reply, request)}
        if is_incremental:
            reason = _choices(body["output"])[0]["finish_reason"]
            body = body | {"output": _output({}, reason, reply, request)}
        yield body

    def join_events(self, events: list[Json]) -> Json:
        body: Json = {}
        output: Json = {}
        choices: list[Json] = []
        strays = []
        for event in events:
            if "output" in event:
                body |= event
                output |= {key: value for key, value in event["output"].items() if value}
                choices += _choices(event["output"])
            elif event.get("code"):
                body["error"] = event
            elif has_substance(event):
                strays.append(event)
        deltas = [dict(choice.pop("message", None) or {}) for choice in choices]
        if not self._is_incremental:
            _drop_repeats(deltas)
        joined = CHAT.join_events([{"choices": [c | {"delta": d}]} for c, d in zip(choices, deltas, strict=True)])
        return body | {"output": output | {"choices": joined["choices"]}, STRAY_EVENTS: strays + joined[STRAY_EVENTS]}

    def read_whole(self, body: Json, reading: Reading) -> ModelReply:
        output = body["output"]
        choice, *others = _choices(output)
        reading.take_fields(choice, _CHOICE_FIELDS)
        if any(calls_in(others)):
            reading.leave(msg("further_choice_with_calls", "a further choice with tool calls"), others)
        if found := (output.get("search_info") or {}).get("search_results"):
            reading.add_hosted("web_search", {}, result=found)
        reading.take_envelope(output, _OF_OUTPUT)
        reading.take_envelope(body, _ENVELOPE)
        return reply_from(reading, body.get("request_id"), body.get("usage"), choice["finish_reason"], _FINISHES)


def _conversation(given: Json) -> list[Json]:
    """The oldest form is a prompt, with the earlier turns as pairs."""
    earlier = [
        {"role": role, "content": turn[key]}
        for turn in as_list(given.get("history"))
        for key, role in (("user", "user"), ("bot", "assistant"))
    ]
    prompt = [{"role": "user", "content": given["prompt"]}] if given.get("prompt") else []
    return [*as_list(given.get("messages")), *earlier, *prompt]


def _output(message: Json, reason: str, reply: ModelReply, request: ModelRequest) -> Json:
    """A message in the form that was asked for. The plain one has no place for calls or thoughts."""
    text = message.get("content") or ""
    has_messages = request.tools or _THINKING_MODELS.match(request.model)
    wanted = request.params.get("result_format", "message" if has_messages else "text")
    is_multimodal = request.native.get("is_multimodal")
    if wanted == "text" and not (is_multimodal or reply.tool_calls or reply.reasoning):
        return {"text": text, "finish_reason": reason}
    parts = [{"text": text}] if text else []
    # The SDK's objects raise KeyError for a field that is absent.
    whole = {"role": "assistant", "reasoning_content": "", **message, "content": parts if is_multimodal else text}
    return {"choices": [{"index": 0, "finish_reason": reason, "message": whole}]}


def _pieces(reply: ModelReply) -> list[Json]:
    pieces: list[Json] = [{"reasoning_content": piece} for piece in fragments(reply.reasoning or "")]
    pieces += [{"content": piece} for piece in fragments(reply.text or "")]
    for index, call in enumerate(reply.tool_calls):
        id, function = call.get("id", ""), {"name": call["name"]}
        for arguments in fragments(as_text(call["args"])) or [""]:
            piece = {"index": index, "id": id, "type": "function", "function": function | {"arguments": arguments}}
            pieces.append({"tool_calls": [piece]})
            id, function = "", {}
    return pieces


def _so_far(pieces: list[Json]) -> Json:
    message: Json = {key: "".join(piece.get(key, "") for piece in pieces) for key in ("content", "reasoning_content")}
    calls: dict[int, Json] = {}
    for call in (call for piece in pieces for call in piece.get("tool_calls", ())):
        whole = calls.setdefault(call["index"], call | {"function": call["function"] | {"arguments": ""}})
        whole["function"]["arguments"] += call["function"]["arguments"]
    return message | {"tool_calls": list(calls.values())} if calls else message


def _write_event(number: int, data: Any) -> bytes:
    kind = "error" if isinstance(data, dict) and data.get("code") else "result"
    payload = utf8(data) if isinstance(data, str) else encode_json(data)
    return f"id:{number}\nevent:{kind}\ndata:".encode() + payload + b"\n\n"


def _choices(output: Json) -> list[Json]:
    """Copies, in the form of Chat Completions."""
    choices = output.get("choices") or [
        {"message": {"content": output.get("text")}, "finish_reason": output.get("finish_reason")}
    ]
    reasons = [
        None if choice.get("finish_reason") == _UNFINISHED else choice.get("finish_reason") for choice in choices
    ]
    return [choice | {"finish_reason": reason} for choice, reason in zip(choices, reasons, strict=True)]


def _drop_repeats(deltas: list[Json]) -> None:
    """Keeps only the last value of a field if each goes on from the one before. Some models send pieces anyway."""
    for key in ("content", "reasoning_content", "tool_calls"):
        holders = [delta for delta in deltas if _flat(delta.get(key))]
        texts = [_flat(delta[key]) for delta in holders]
        if all(later.startswith(earlier) for earlier, later in itertools.pairwise(texts)):
            for delta in holders[:-1]:
                del delta[key]


def _flat(value: Any) -> str:
    """A text, parts or calls, as the text that grows while they are generated."""
    if isinstance(value, list):
        return "".join(map(_flat, value))
    if isinstance(value, dict):
        return "".join(_flat(value.get(key)) for key in ("text", "id", "function", "name", "arguments"))
    return as_text(value or "")


def _take_content(reading: Reading, content: Any) -> None:
    """A multimodal part has no type: its fields say what it is."""
    for part in as_list(content):
        if isinstance(part, dict) and "type" not in part:
            reading.take_fields(part, _PART_FIELDS)
        else:
            reading.take_content(part)


_PART_FIELDS: Readers = {
    "text": Reading.take_content,
    "image": lambda reading, url: reading.add_media("image", url),
    "audio": lambda reading, url: reading.add_media("audio", url),
    "video": lambda reading, url: reading.add_media("video", url),
    "file": lambda reading, url: reading.add_media("file", url),
    **ignoring("cache_control"),
}
# Qwen-Agent sends its own notes on a message back under "extra".
_MESSAGE_FIELDS: Readers = {**MESSAGE_FIELDS, "content": _take_content, **ignoring("extra")}
_CHOICE_FIELDS: Readers = {
    "message": lambda reading, message: reading.take_fields(message, _MESSAGE_FIELDS),
    **ignoring("finish_reason logprobs"),
}

CODEC = DashScopeCodec()
