"""The codec of Bedrock's Converse."""

import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any
from urllib.parse import quote, unquote

from towtank.core.messages import Message, ToolSpec, parse_arguments
from towtank.core.sentences import msg
from towtank.core.values import as_text, parse_json
from towtank.protocols.apis.bedrock import event_stream
from towtank.protocols.apis.bedrock.signing import signed_again
from towtank.protocols.codec import (
    BadRequest,
    Codec,
    Finish,
    ModelReply,
    ModelRequest,
    held_by_server,
    json_body,
    updated,
    with_body,
)
from towtank.protocols.http import HttpRequest, HttpResponse, json_response
from towtank.protocols.messages import cannot_carry, fragments, is_cut_call, read_tools, reply_from
from towtank.protocols.reading import (
    STRAY_EVENTS,
    Json,
    Readers,
    Reading,
    as_list,
    as_string,
    camel,
    has_substance,
    ignoring,
    read_call,
)

_REASONS: dict[Any, str] = {"length": "max_tokens", "filtered": "content_filtered"}
_FINISHES: dict[Any, Finish] = {
    **dict.fromkeys(("max_tokens", "model_context_window_exceeded"), "length"),
    **dict.fromkeys(("content_filtered", "guardrail_intervened"), "filtered"),
}
_ENVELOPE = ("output", "stopReason", "usage", "metrics", "trace", "performanceConfig", "serviceTier", "error", "p")
_INFERENCE = ("maxTokens", "temperature", "topP", "stopSequences")
_NOT_PARAMS = ("messages", "system", "toolConfig", "inferenceConfig", "requestMetadata")
_EXCEPTIONS = {
    401: "UnrecognizedClientException",
    403: "AccessDeniedException",
    404: "ResourceNotFoundException",
    408: "ModelTimeoutException",
    424: "ModelErrorException",
    429: "ThrottlingException",
    503: "ServiceUnavailableException",
}


class ConverseCodec(Codec):
    """Converse, whose streams are binary. A block has no type: its one field says what it is."""

    name = "bedrock-converse"
    paths = re.compile(r"/model/(.+)/converse(-stream)?$")
    content_event = re.compile(rb"contentBlockDelta")

    def route(self, path: str) -> str:
        return path[path.find("/model/") :]

    def with_settings(
        self, request: HttpRequest, model: str | None, temperature: float | None, params: Json
    ) -> HttpRequest:
        body, beside = json_body(request), {camel(key): value for key, value in params.items()}
        changes = {} if temperature is None else {"temperature": temperature}
        changes |= {key: beside.pop(key) for key in _INFERENCE if key in beside}
        if changes:
            body = body | {"inferenceConfig": updated(body.get("inferenceConfig") or {}, changes)}
        changed = with_body(request, updated(body, beside))
        if model and (found := self.paths.search(request.path)):
            path = f"/model/{quote(model, safe='')}/converse{found[2] or ''}"
            changed = replace(changed, url=request.url.replace(found[0], path))
        return self.signed(changed, request)

    def signed(self, request: HttpRequest, original: HttpRequest) -> HttpRequest:
        return signed_again(request, original)

    def write_error(self, status: int, message: str, code: str | None = None) -> HttpResponse:
        # This API has no code for it, so clients look for these words.
        if code == "context_length_exceeded":
            message = f"Input is too long for requested model. {message}"
        # AWS answers 403 to a key that it does not know.
        response = json_response({"message": message}, 403 if status == 401 else status)
        usual = "InternalServerException" if status >= 500 else "ValidationException"
        response.headers["x-amzn-errortype"] = _EXCEPTIONS.get(status, usual)
        return response

    def is_stream(self, response: HttpResponse) -> bool:
        return event_stream.CONTENT_TYPE in response.headers.get("content-type", "")

    def read_events(self, body: bytes) -> list[Any]:
        return event_stream.read_events(body)

    def stream_of(self, events: Iterable[Any]) -> HttpResponse:
        frames = list(map(event_stream.write_event, events))
        return HttpResponse(200, {"content-type": event_stream.CONTENT_TYPE}, frames)

    def _read_request(self, body: Json, sent: HttpRequest, memory: Json, reading: Reading) -> ModelRequest:
        if not (found := self.paths.search(sent.path)):
            raise BadRequest("The path names no model.", 404)
        system = [{"role": "system", "content": body["system"]}] if body.get("system") else []
        messages: list[Message] = []
        for turn in system + as_list(body.get("messages")):
            messages += _read_turn(as_string(turn["role"]), turn["content"])
            _take_blocks(reading, turn["content"], _REQUEST_BLOCKS)
        config = body.get("toolConfig") or {}
        tools = _read_tools(config.get("tools"))
        return ModelRequest(unquote(found[1]), messages, tools, _params(body, config), bool(found[2]), body)

    def _with_system_prompt(self, body: Json, text: str) -> Json:
        if "promptVariables" in body:
            raise held_by_server("promptVariables")
        cache_points = [block for block in as_list(body.get("system")) if "cachePoint" in block]
        return body | {"system": [{"text": text}, *cache_points[-1:]]}

    def _check_conversation(self, request: ModelRequest) -> None:
        waiting: list[str] = []
        turns = as_list(request.body.get("messages"))
        # Consecutive turns of one role count as one.
        spoken = [(index, turn) for index, turn in enumerate(turns) if turn["role"] != "system"]
        for role, group in itertools.groupby(spoken, lambda numbered: numbered[1]["role"]):
            indexes, merged = zip(*group, strict=True)
            blocks = [block for turn in merged for block in turn["content"]]
            if role == "assistant":
                waiting = [block["toolUse"]["toolUseId"] for block in blocks if _is_call(block)]
                continue
            answered = [block["toolResult"]["toolUseId"] for block in blocks if "toolResult" in block]
            if len(answered) > len(waiting):
                raise BadRequest(
                    f"The number of toolResult blocks at messages.{indexes[0]}.content exceeds the number of toolUse "
                    "blocks of previous turn."
                )
            _require_results([id for id in waiting if id not in answered], indexes[0])
            waiting = []
        _require_results(waiting, len(turns))
        if "toolConfig" not in request.body and any(message["role"] == "tool" for message in request.messages):
            raise BadRequest("The toolConfig field must be defined when using toolUse and toolResult content blocks.")

    def _write_body(self, reply: ModelReply, request: ModelRequest) -> Json:
        blocks: list[Json] = []
        if reply.reasoning:
            blocks.append({"reasoningContent": {"reasoningText": {"text": reply.reasoning, "signature": "towtank"}}})
        if reply.text:
            blocks.append({"text": reply.text})
        for call in reply.tool_calls:
            # A stream carries arguments as text, so there they may be anything.
            is_object = isinstance(call["args"], dict)
            if not (is_object or request.stream or is_cut_call(call, reply)):
                raise cannot_carry(msg("noun_bedrock_api", "Bedrock's Converse API"), call)
            arguments = call["args"] if is_object or request.stream else {}
            blocks.append({"toolUse": {"toolUseId": call.get("id", ""), "name": call["name"], "input": arguments}})
        sent, received, cached = reply.token_counts
        usage = {"inputTokens": sent - cached, "outputTokens": received, "totalTokens": sent + received}
        return {
            "output": {"message": {"role": "assistant", "content": blocks}},
            "stopReason": _REASONS.get(reply.finish, "tool_use" if reply.tool_calls else "end_turn"),
            "usage": usage | {"cacheReadInputTokens": cached} if cached else usage,
            "metrics": {"latencyMs": 0},
        }

    def _write_events(self, body: Json, reply: ModelReply, request: ModelRequest) -> Iterator[Json]:
        yield {"messageStart": {"role": "assistant"}}
        for index, block in enumerate(body["output"]["message"]["content"]):
            place = {"contentBlockIndex": index}
            if use := block.get("toolUse"):
                start = {"toolUse": {"toolUseId": use["toolUseId"], "name": use["name"]}}
                yield {"contentBlockStart": {"start": start, **place}}
            yield from ({"contentBlockDelta": {"delta": delta, **place}} for delta in _deltas(block))
            yield {"contentBlockStop": place}
        yield {"messageStop": {"stopReason": body["stopReason"]}}
        yield {"metadata": {"usage": body["usage"], "metrics": body["metrics"]}}

    def join_events(self, events: list[Json]) -> Json:
        body: Json = {STRAY_EVENTS: []}
        pieces: dict[tuple[Any, str], list[Any]] = {}
        for event in events:
            [(kind, payload)] = event.items()
            if kind in ("contentBlockStart", "contentBlockDelta"):
                for key, piece in (payload.get("start") or payload.get("delta") or {}).items():
                    pieces.setdefault((payload.get("contentBlockIndex"), key), []).append(piece)
            elif kind in ("messageStop", "metadata"):
                body |= payload
            elif kind.endswith("Exception"):
                body["error"] = payload or kind
            elif kind not in ("messageStart", "contentBlockStop") and has_substance(event):
                body[STRAY_EVENTS].append(event)
        blocks = [{key: _joined(key, values)} for (_, key), values in pieces.items()]
        return body | {"output": {"message": {"content": blocks}}}

    def read_whole(self, body: Json, reading: Reading) -> ModelReply:
        _take_blocks(reading, body["output"]["message"]["content"], _BLOCKS)
        reading.take_envelope(body["output"] | body["output"]["message"], ("message", "content"))
        reading.take_envelope(body, _ENVELOPE)
        reason = body.get("stopReason")
        reply = reply_from(reading, None, body.get("usage"), reason, _FINISHES)
        if reason in ("malformed_model_output", "malformed_tool_use"):
            reply.error = reason
        return reply


def _require_results(missing: list[str], index: int) -> None:
    if missing:
        ids = ", ".join(missing)
        raise BadRequest(f"Expected toolResult blocks at messages.{index}.content for the following Ids: {ids}")


def _params(body: Json, tool_config: Json) -> Json:
    """A forced tool and a reply's schema are put as the other APIs have them."""
    params = {key: value for key, value in body.items() if key not in _NOT_PARAMS} | (body.get("inferenceConfig") or {})
    if choice := tool_config.get("toolChoice"):
        params["tool_choice"] = choice.get("tool") or next(iter(choice))
    structure = ((body.get("outputConfig") or {}).get("textFormat") or {}).get("structure") or {}
    if described := structure.get("jsonSchema"):
        params["outputConfig"] = body["outputConfig"] | {"textFormat": {"schema": parse_json(described["schema"])}}
    return params


def _read_tools(offered: Any) -> list[ToolSpec]:
    specs = [tool["toolSpec"] for tool in as_list(offered) if "toolSpec" in tool]
    return read_tools([spec | {"parameters": (spec.get("inputSchema") or {}).get("json")} for spec in specs])


def _is_call(block: Json) -> bool:
    """Of a tool that the client runs."""
    return "toolUse" in block and block["toolUse"].get("type") != "server_tool_use"


def _read_turn(role: str, blocks: list[Json]) -> list[Message]:
    """Each result is a message of its own, ahead of the rest."""
    results = [_read_result(block["toolResult"]) for block in blocks if "toolResult" in block and role == "user"]
    rest = [block for block in blocks if "cachePoint" not in block and not (results and "toolResult" in block)]
    return [*results, _read_blocks(role, rest)] if rest or not results else results


def _read_blocks(role: str, blocks: list[Json]) -> Message:
    message: Message = {"role": role, "content": ""}
    for block in blocks:
        plain = block.get("guardContent", {}).get("text") or block
        if _is_call(block):
            use = block["toolUse"]
            message.setdefault("tool_calls", []).append(read_call(use["name"], use.get("input"), use["toolUseId"]))
        elif "text" in plain or "json" in plain:
            message["content"] += as_text(plain.get("text", plain.get("json")))
        elif thought := block.get("reasoningContent", {}).get("reasoningText"):
            message["reasoning"] = message.get("reasoning", "") + thought["text"]
        else:
            message.setdefault("parts", []).append(block)
    return message


def _read_result(result: Json) -> Message:
    message = _read_blocks("tool", as_list(result.get("content")))
    message["tool_call_id"] = as_text(result["toolUseId"])
    if result.get("status") == "error":
        message["is_error"] = True
    return message


def _deltas(block: Json) -> list[Json]:
    if "toolUse" in block:
        return [{"toolUse": {"input": piece}} for piece in fragments(as_text(block["toolUse"]["input"]))]
    if "text" in block:
        return [{"text": piece} for piece in fragments(block["text"])]
    thought = block["reasoningContent"]["reasoningText"]
    pieces = [*({"text": piece} for piece in fragments(thought["text"])), {"signature": thought["signature"]}]
    return [{"reasoningContent": piece} for piece in pieces]


def _joined(kind: str, pieces: list[Any]) -> Any:
    """A block's start and deltas, as a whole reply has them. Those of an unknown kind are left for the reader."""
    if kind == "text":
        return "".join(pieces)
    if kind == "reasoningContent":
        return {"reasoningText": {"text": "".join(piece.get("text", "") for piece in pieces)}}
    if kind == "toolUse":
        return pieces[0] | {"input": "".join(piece.get("input", "") for piece in pieces)}
    if kind == "toolResult":
        return pieces[0] | {"content": [part for piece in pieces[1:] for part in piece]}
    return pieces


def _take_blocks(reading: Reading, blocks: list[Json], readers: Readers) -> None:
    for block in blocks:
        reading.take_fields(block, readers)


def _take_use(reading: Reading, use: Json) -> None:
    if _is_call({"toolUse": use}):
        reading.take_call(use, use.get("name"), use.get("input"), use.get("toolUseId"))
    else:
        reading.add_hosted(use["name"], parse_arguments(use.get("input")), id=use["toolUseId"])


def _take_hosted_result(reading: Reading, result: Json) -> None:
    [call] = [call for call in reading.hosted if call["id"] == result["toolUseId"]]
    call["error" if result.get("status") == "error" else "result"] = result["content"]


def _take_thought(reading: Reading, thought: Json) -> None:
    if "redactedContent" not in thought:
        reading.thoughts.append(as_string(thought["reasoningText"]["text"]))


_BLOCKS: Readers = {
    "text": lambda reading, text: reading.texts.append(as_string(text)),
    "citationsContent": lambda reading, cited: _take_blocks(reading, cited["content"], _BLOCKS),
    "reasoningContent": _take_thought,
    "toolUse": _take_use,
    "toolResult": _take_hosted_result,
    "image": lambda reading, _: reading.add_media("image"),
    "audio": lambda reading, _: reading.add_media("audio"),
    "video": lambda reading, _: reading.add_media("video"),
    "document": lambda reading, _: reading.add_media("file"),
    **ignoring("citation cachePoint"),
}
_REQUEST_BLOCKS: Readers = {**_BLOCKS, **ignoring("toolResult guardContent searchResult")}

CODEC = ConverseCodec()
