"""The codec of Gemini's generateContent."""

import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any
from urllib.parse import parse_qs, urlsplit

from towtank.core.messages import Message
from towtank.core.sentences import msg
from towtank.core.values import as_text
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
from towtank.protocols.messages import cannot_carry, fragments, read_tools, reply_from
from towtank.protocols.reading import (
    STRAY_EVENTS,
    Json,
    Readers,
    Reading,
    as_list,
    as_string,
    calls_in,
    camel,
    ignoring,
    member,
    read_call,
    texts_in,
)

_REASONS: dict[Any, str] = {"length": "MAX_TOKENS", "filtered": "SAFETY"}
# Vertex AI's older client asks for the reasons as numbers.
_FILTERS = ("SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "IMAGE_SAFETY", 3, 4, 6, 7, 8)
_FINISHES: dict[Any, Finish] = {"MAX_TOKENS": "length", 2: "length", **dict.fromkeys(_FILTERS, "filtered")}
_ENVELOPE = ("candidates", "usageMetadata", "promptFeedback", "modelStatus", "error")
_WRAPPERS = ("result", "output", "return_value")
_VERSIONED = re.compile(r"/v\d\w*/(projects|publishers|models|tunedModels)/.*")
_NOT_PARAMS = ("model", "contents", "systemInstruction", "tools", "generationConfig")
_BESIDE_CONFIG = ("safetySettings", "toolConfig", "cachedContent", "labels", "systemInstruction", "tools")
_STATUSES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    408: "DEADLINE_EXCEEDED",
    409: "ABORTED",
    429: "RESOURCE_EXHAUSTED",
    499: "CANCELLED",
    501: "UNIMPLEMENTED",
    502: "UNAVAILABLE",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}


class GeminiCodec(Codec):
    """generateContent, whose streams are server-sent events or one JSON array."""

    name = "gemini"
    paths = re.compile(r"/([^/:]+):(generateContent|streamGenerateContent)$")
    content_event = re.compile(rb'"parts"')

    def route(self, path: str) -> str:
        found = _VERSIONED.search(path)
        return found[0] if found else "/v1beta/models/" + path.rpartition("/")[2]

    def with_settings(
        self, request: HttpRequest, model: str | None, temperature: float | None, params: Json
    ) -> HttpRequest:
        body = {camel(key): value for key, value in json_body(request).items()}
        changes = {camel(key): value for key, value in params.items()}
        beside = {key: changes.pop(key) for key in _BESIDE_CONFIG if key in changes}
        changes = ({} if temperature is None else {"temperature": temperature}) | _config(changes) | changes
        changes.pop("generationConfig", None)
        if changes:
            body["generationConfig"] = updated(_config(body), changes)
        if model and (found := self.paths.search(request.path)):
            url = request.url.replace(found[0], f"/{model.removeprefix('models/')}:{found[2]}")
            request = replace(request, url=url)
        return with_body(request, updated(body, beside))

    def write_error(self, status: int, message: str, code: str | None = None) -> HttpResponse:
        # This API has no code for it, so clients look for these words.
        if code == "context_length_exceeded" and "input token count" not in message:
            message = f"The input token count exceeds the maximum number of tokens allowed. {message}"
        name = _STATUSES.get(status, "INTERNAL" if status >= 500 else "INVALID_ARGUMENT")
        error: Json = {"code": status, "message": message, "status": name}
        if code == "invalid_api_key":
            kind = "type.googleapis.com/google.rpc.ErrorInfo"
            error["details"] = [{"@type": kind, "reason": "API_KEY_INVALID", "domain": "googleapis.com"}]
        return json_response({"error": error}, status)

    def _read_request(self, body: Json, sent: HttpRequest, memory: Json, reading: Reading) -> ModelRequest:
        if not (found := self.paths.search(sent.path)):
            raise BadRequest("The path names no model.", 404)
        system, contents = member(body, "systemInstruction"), as_list(body.get("contents"))
        groups = [as_list(member(tool, "functionDeclarations")) for tool in as_list(body.get("tools"))]
        messages, tools = _read_contents(system, contents), read_tools([tool for group in groups for tool in group])
        params = {camel(key): value for key, value in body.items() if camel(key) not in _NOT_PARAMS} | _config(body)
        for content in [system, *contents]:
            if isinstance(content, dict):
                reading.take_fields(content, _CONTENT_FIELDS)
        query = parse_qs(urlsplit(sent.url).query)
        native = {"as_events": "sse" in query.get("alt", query.get("$alt", []))}
        return ModelRequest(found[1], messages, tools, params, found[2] != "generateContent", body, native=native)

    def _with_system_prompt(self, body: Json, text: str) -> Json:
        if member(body, "cachedContent"):
            raise held_by_server("cachedContent")
        others = {key: value for key, value in body.items() if camel(key) != "systemInstruction"}
        return others | {"systemInstruction": {"parts": [{"text": text}]}}

    def _check_conversation(self, request: ModelRequest) -> None:
        """Calls need no ids here, so only their number is checked."""
        contents = as_list(request.body.get("contents"))
        if not contents:
            raise BadRequest("* GenerateContentRequest.contents: contents is not specified")
        waiting = 0
        for _, group in itertools.groupby(contents, lambda content: content.get("role") == "model"):
            parts = [part for content in group for part in as_list(content.get("parts"))]
            results = sum(bool(member(part, "functionResponse")) for part in parts)
            if results and not waiting:
                raise BadRequest(
                    "Please ensure that function response turn comes immediately after a function call turn."
                )
            if results != waiting:
                break
            waiting = sum(bool(member(part, "functionCall")) for part in parts)
        if waiting:
            raise BadRequest(
                "Please ensure that the number of function response parts is equal to the number of function call "
                "parts of the function call turn."
            )

    def _write_body(self, reply: ModelReply, request: ModelRequest) -> Json:
        parts: list[Json] = [{"text": reply.reasoning, "thought": True}] if reply.reasoning else []
        if reply.text:
            parts.append({"text": reply.text})
        for call in reply.tool_calls:
            if not isinstance(call["args"], dict):
                raise cannot_carry(msg("noun_gemini_api", "Gemini's API"), call)
            parts.append({"functionCall": dict(call)})
        sent, received, cached = reply.token_counts
        usage = {"promptTokenCount": sent, "candidatesTokenCount": received, "totalTokenCount": sent + received}
        return {
            "candidates": [_candidate(parts) | {"finishReason": _REASONS.get(reply.finish, "STOP")}],
            "usageMetadata": usage | {"cachedContentTokenCount": cached} if cached else usage,
            "modelVersion": request.model,
            "responseId": reply.id,
        }

    def _write_events(self, body: Json, reply: ModelReply, request: ModelRequest) -> Iterator[Json]:
        """Text comes in pieces and calls come whole. The last chunk holds the last piece, the reason and the usage."""
        whole = body["candidates"][0]
        parts = whole["content"].get("parts", [])
        pieces = [[part | {"text": text}] for part in parts if "text" in part for text in fragments(part["text"])]
        if calls := [part for part in parts if "text" not in part]:
            pieces.append(calls)
        head = {key: body[key] for key in ("modelVersion", "responseId")}
        yield from ({"candidates": [_candidate(piece)], **head} for piece in pieces[:-1])
        yield body | {"candidates": [whole | _candidate(pieces[-1] if pieces else [])]}

    def _write_stream(self, events: Iterable[Json | str], request: ModelRequest) -> HttpResponse:
        as_events = request.native.get("as_events", True)
        return super()._write_stream(events, request) if as_events else json_response(list(events))

    def join_events(self, events: list[Json]) -> Json:
        body: Json = {}
        joined: Json = {}
        parts: list[Any] = []
        strays = []
        for chunk in events:
            body |= chunk
            unknown = {key: value for key, value in chunk.items() if key not in _ENVELOPE}
            others = [candidate for candidate in chunk.get("candidates") or [] if candidate.get("index")]
            if any(calls_in([unknown, others])) or ("candidates" not in chunk and any(texts_in(unknown))):
                strays.append(chunk)
            for candidate in chunk.get("candidates") or []:
                if not candidate.get("index"):
                    joined |= candidate
                    parts += (candidate.get("content") or {}).get("parts") or []
        if joined and not joined.get("finishReason") and isinstance(usage := body.get("usageMetadata"), dict):
            # The stream broke off, and its counts of output are only those so far.
            body["usageMetadata"] = {"promptTokenCount": usage.get("promptTokenCount")}
        return body | {"candidates": [joined | {"content": {"parts": parts}}], STRAY_EVENTS: strays}

    def read_whole(self, body: Json, reading: Reading) -> ModelReply:
        blocked = (body.get("promptFeedback") or {}).get("blockReason")
        candidate = {"finishReason": "SAFETY"} if blocked else body["candidates"][0]
        reading.take_fields(candidate, _CANDIDATE_FIELDS)
        if any(calls_in(body.get("candidates", [])[1:])):
            reading.leave(
                msg("further_candidate_with_calls", "a further candidate with tool calls"), body["candidates"][1:]
            )
        reading.take_envelope(body, _ENVELOPE)
        reason = candidate.get("finishReason")
        reply = reply_from(reading, body.get("responseId"), body.get("usageMetadata"), reason, _FINISHES)
        if reason == "MALFORMED_FUNCTION_CALL":
            reply.error = as_text(candidate.get("finishMessage") or reason)
        return reply


def _candidate(parts: list[Json]) -> Json:
    return {"content": {"role": "model", "parts": parts} if parts else {"role": "model"}, "index": 0}


def take_parts(reading: Reading, parts: Any) -> None:
    """A part has no type: its fields say what it is."""
    for part in as_list(parts):
        fields = {camel(key) if "_" in key else key: value for key, value in part.items()}
        reading.take_fields(fields, _THOUGHT_FIELDS if part.get("thought") else _PART_FIELDS)


def _hosted_result(reading: Reading, result: Any, *, failed: bool = False) -> None:
    """A result follows its call."""
    reading.hosted[-1] |= {"error": result or "failed"} if failed else {"result": result}


def _code_result(reading: Reading, result: Json) -> None:
    _hosted_result(reading, result.get("output"), failed=result.get("outcome") not in ("OUTCOME_OK", 1))


def _hosted_call(reading: Reading, call: Json) -> None:
    name = member(call, "toolName") or member(call, "toolType").lower()
    reading.add_hosted(name, call.get("args"), id=call.get("id"))


def _searches(reading: Reading, grounding: Json) -> None:
    """Unless the reply has parts for them, searches show only in what they found."""
    queries = grounding.get("webSearchQueries")
    if queries and not any("search" in call["name"] for call in reading.hosted):
        found = {"result": grounding["groundingChunks"]} if grounding.get("groundingChunks") else {}
        reading.add_hosted("google_search", {"queries": queries}, **found)


_PART_FIELDS: Readers = {
    "text": lambda reading, text: reading.texts.append(as_string(text)),
    "functionCall": lambda reading, call: reading.take_call(call, call.get("name"), call.get("args"), call.get("id")),
    "executableCode": lambda reading, code: reading.add_hosted("code_execution", code),
    "codeExecutionResult": _code_result,
    "toolCall": _hosted_call,
    "toolResponse": lambda reading, response: _hosted_result(reading, response.get("response")),
    "inlineData": lambda reading, blob: reading.add_file(member(blob, "mimeType"), base64=blob.get("data")),
    "fileData": lambda reading, file: reading.add_file(member(file, "mimeType"), member(file, "fileUri")),
    **ignoring("functionResponse thought thoughtSignature mediaResolution mediaProcessing partMetadata"),
    **ignoring("videoMetadata audioMetadata imageMetadata speechMetadata documentMetadata spreadsheetMetadata"),
}
_THOUGHT_FIELDS: Readers = {
    **_PART_FIELDS,
    "text": lambda reading, text: reading.thoughts.append(as_string(text)),
    **ignoring("inlineData"),
}
_CONTENT_FIELDS: Readers = {"parts": take_parts}
_CANDIDATE_FIELDS: Readers = {
    "content": lambda reading, content: reading.take_fields(content, _CONTENT_FIELDS),
    "groundingMetadata": _searches,
    **ignoring("finishReason finishMessage safetyRatings citationMetadata groundingAttributions urlContextMetadata"),
    **ignoring("logprobsResult continuationToken"),
}


def _config(body: Json) -> Json:
    config = member(body, "generationConfig") or {}
    if not isinstance(config, dict):
        raise BadRequest("Invalid value at 'generation_config': expected an object.")
    return {camel(key): value for key, value in config.items()}


def _read_contents(system: Any, contents: list[Any]) -> list[Message]:
    messages: list[Message] = []
    if system:
        parts = [{"text": system}] if isinstance(system, str) else as_list(system.get("parts"))
        messages.append(_read_parts("system", parts))
    for content in contents:
        parts = as_list(content.get("parts"))
        results = [_read_result(member(part, "functionResponse")) for part in parts if member(part, "functionResponse")]
        rest = [part for part in parts if not member(part, "functionResponse")]
        messages += results
        if rest or not results:
            messages.append(_read_parts("assistant" if content.get("role") == "model" else "user", rest))
    return messages


def _read_parts(role: str, parts: list[Any]) -> Message:
    message: Message = {"role": role, "content": ""}
    for part in parts:
        if call := member(part, "functionCall"):
            message.setdefault("tool_calls", []).append(read_call(call.get("name"), call.get("args"), call.get("id")))
        elif part.get("text") is None:
            message.setdefault("parts", []).append(part)
        elif part.get("thought"):
            message["reasoning"] = message.get("reasoning", "") + part["text"]
        else:
            message["content"] += part["text"]
    return message


def _read_result(result: Json) -> Message:
    """A result must be an object here, so clients wrap any other value. It is unwrapped, to read as in other APIs."""
    value: Any = result.get("response")
    keys = list(value) if isinstance(value, dict) else []
    if len(keys) == 1 and keys[0] in _WRAPPERS and not isinstance(value[keys[0]], dict):
        value = value[keys[0]]
    message: Message = {"role": "tool", "content": as_text(value), "name": as_text(result.get("name") or "")}
    if result.get("id"):
        message["tool_call_id"] = as_text(result["id"])
    if keys == ["error"]:
        message["is_error"] = True
    return message


CODEC = GeminiCodec()
