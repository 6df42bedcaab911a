"""The codec of Anthropic's Messages API."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from towtank.core.messages import Message, split_content
from towtank.core.sentences import msg
from towtank.core.values import as_text, parse_json
from towtank.protocols.apis.anthropic import WITH_SAMPLING, WITHOUT_SAMPLING
from towtank.protocols.codec import BadRequest, Codec, Finish, ModelReply, ModelRequest, without_opening_system
from towtank.protocols.http import HttpRequest, HttpResponse, json_response
from towtank.protocols.messages import (
    cannot_carry,
    fragments,
    prefixed,
    read_message,
    reply_from,
    request_from,
)
from towtank.protocols.reading import (
    PARTS,
    STRAY_EVENTS,
    Json,
    Readers,
    Reading,
    has_substance,
    ignoring,
    read_call,
)

_STOP_REASONS: dict[Any, str] = {"length": "max_tokens", "filtered": "refusal"}
_FINISHES: dict[Any, Finish] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "filtered",
}
_ENVELOPE = ("content", "usage", "error", "stop_sequence", "stop_details", "container", "context_management")
_DELTAS = ("text_delta", "thinking_delta", "input_json_delta", "signature_delta", "citations_delta", "compaction_delta")
_HOSTED = "mcp web_search web_fetch code_execution bash_code_execution text_editor_code_execution advisor"
_VERTEX = re.compile(r"(/projects/.+/publishers/anthropic/models/)(?!count-tokens:)([^/:]+)(:(?:streamR|r)awPredict)$")
_SAMPLING = ("temperature", "top_p", "top_k")
_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}


class AnthropicCodec(Codec):
    """The Messages API, whose server may hold the conversation so far as a thread."""

    name = "anthropic-messages"
    paths = re.compile(rf"/v1/messages/?$|{_VERTEX.pattern}")
    content_event = re.compile(rb'^event: content_block_delta\n(?!.*"signature_delta")')
    last_event = re.compile(rb"^event: ?message_stop\r?\n.*\r?\n\r?\n\Z", re.M)
    names_events = True

    def is_meant(self, body: Json) -> bool:
        return "messages" in body and ("model" in body or "anthropic_version" in body)

    def route(self, path: str) -> str:
        vertex = _VERTEX.search(path)
        return vertex[0] if vertex else "/v1/messages"

    def with_settings(
        self, request: HttpRequest, model: str | None, temperature: float | None, params: Json
    ) -> HttpRequest:
        if model and (vertex := _VERTEX.search(request.path)):
            request, model = replace(request, url=request.url.replace(vertex[0], vertex[1] + model + vertex[3])), None
        changed = super().with_settings(request, model, temperature, params)
        sets_sampling = temperature is not None or any(params.get(key) is not None for key in _SAMPLING)
        if sets_sampling and _refuses_sampling(request):
            changed.headers["anthropic-version"] = WITH_SAMPLING
        return changed

    def remember(self, request: ModelRequest, reply: ModelReply, memory: Json) -> None:
        if request.body.get("thread"):
            answer = {"role": "assistant", "content": _content_blocks(reply) if reply.native is None else reply.native}
            thread = request.native | {"messages": [*request.native["messages"], answer]}
            memory.setdefault(self.name, {})[prefixed("msg_", reply.id)] = thread

    def write_error(self, status: int, message: str, code: str | None = None) -> HttpResponse:
        kind = _ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
        # This API has no code for it, so clients look for these words.
        if code == "context_length_exceeded" and "prompt is too long" not in message:
            message = f"prompt is too long: {message}"
        error: Json = {"type": kind, "message": message}
        if code == "thread_not_found":
            error["details"] = {"error_code": code}
        return json_response({"type": "error", "error": error, "request_id": "req_towtank"}, status)

    def _read_request(self, body: Json, sent: HttpRequest, memory: Json, reading: Reading) -> ModelRequest:
        if not isinstance(body.get("messages"), list):
            raise BadRequest("messages: Input should be a valid list")
        whole: Json = {key: body.get(key) for key in ("system", "tools", "messages")}
        refusal = None
        if previous := (body.get("thread") or {}).get("previous_message_id"):
            if held := memory.get(self.name, {}).get(prefixed("msg_", previous)):
                whole = held | {"messages": held["messages"] + body["messages"]}
            else:
                refusal = BadRequest(f"No thread was found for message {previous}.", 404, "thread_not_found")
        key = next((key for key in _SAMPLING if body.get(key) is not None), None)
        if key and _refuses_sampling(sent):
            refusal = BadRequest(f"{key}: not supported with anthropic-version {sent.headers['anthropic-version']}")
        messages = _read_turns(whole["system"], whole["messages"])
        request = request_from(body, messages, whole["tools"], ("messages", "system", "thread"))
        reading.take_content(whole["system"], BLOCKS)
        for turn in whole["messages"]:
            reading.take_fields(turn, _TURN_FIELDS)
        if vertex := _VERTEX.search(sent.path):
            request.model = vertex[2]
        request.refusal, request.native = refusal, whole
        return request

    def _with_system_prompt(self, body: Json, text: str) -> Json:
        blocks = body["system"] if isinstance(body.get("system"), list) else []
        # Without its mark the prompt would not be cached, and the variants' costs could not be compared.
        marks = [{"cache_control": block["cache_control"]} for block in blocks if block.get("cache_control")]
        system = [{"type": "text", "text": text, **marks[-1]}] if marks else text
        return body | {"system": system, "messages": without_opening_system(body["messages"])}

    def _check_conversation(self, request: ModelRequest) -> None:
        turns = request.native["messages"]
        if not turns:
            raise BadRequest("messages: at least one message is required")
        waiting: list[str] = []
        running: set[str] = set()
        asked_at = 0
        spoken = [(index, turn) for index, turn in enumerate(turns) if turn["role"] != "system"]
        # Consecutive turns of one role count as one.
        for role, group in itertools.groupby(spoken, lambda numbered: numbered[1]["role"]):
            merged = list(group)
            if role == "assistant":
                asked_at = merged[0][0]
                waiting = [block["id"] for _, turn in merged for block in _blocks(turn, "tool_use")]
                continue
            if role != "user":
                raise BadRequest(f'messages: Unexpected role "{role}". Allowed roles are "user" or "assistant".')
            answered = set()
            for index, turn in merged:
                for block in _blocks(turn, "tool_result"):
                    id = block["tool_use_id"]
                    if id not in waiting and id not in running:
                        raise BadRequest(
                            f"messages.{index}.content.{turn['content'].index(block)}: unexpected `tool_use_id` found "
                            f"in `tool_result` blocks: {id}. Each `tool_result` block must have a corresponding "
                            "`tool_use` block in the previous message."
                        )
                    answered.add(id)
                    running = running | {id} if block.get("status") == "running" else running - {id}
            if waiting := [id for id in waiting if id not in answered]:
                break
        if waiting:
            raise BadRequest(
                f"messages.{asked_at}: `tool_use` ids were found without `tool_result` blocks immediately after: "
                f"{', '.join(waiting)}. Each `tool_use` block must have a corresponding `tool_result` block in the "
                "next message."
            )

    def _write_body(self, reply: ModelReply, request: ModelRequest) -> Json:
        for call in reply.tool_calls:
            is_cut = reply.finish == "length" and call is reply.tool_calls[-1] and as_text(call["args"]).startswith("{")
            if not isinstance(call["args"], dict) and not is_cut:
                raise cannot_carry(msg("noun_anthropic_api", "Anthropic's Messages API"), call)
        sent, received, cached = reply.token_counts
        return {
            "id": prefixed("msg_", reply.id),
            "type": "message",
            "role": "assistant",
            "model": request.model,
            "content": _content_blocks(reply),
            "stop_reason": _STOP_REASONS.get(reply.finish, "tool_use" if reply.tool_calls else "end_turn"),
            "stop_sequence": None,
            "usage": {
                "input_tokens": sent - cached,
                "cache_read_input_tokens": cached,
                "cache_creation_input_tokens": 0,
                "output_tokens": received,
            },
        }

    def _write_events(self, body: Json, reply: ModelReply, request: ModelRequest) -> Iterator[Json]:
        begun: Json = body | {"content": [], "stop_reason": None, "usage": body["usage"] | {"output_tokens": 0}}
        yield {"type": "message_start", "message": begun}
        arguments = (as_text(call["args"]) for call in reply.tool_calls)
        for index, block in enumerate(body["content"]):
            kind = block["type"]
            if kind == "tool_use":
                empty = block | {"input": {}}
                deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in fragments(next(arguments))]
            else:
                empty = dict.fromkeys(block, "") | {"type": kind}
                deltas = [{"type": f"{kind}_delta", kind: piece} for piece in fragments(block[kind])]
            if kind == "thinking":
                deltas.append({"type": "signature_delta", "signature": block["signature"]})
            yield {"type": "content_block_start", "index": index, "content_block": empty}
            for delta in deltas:
                yield {"type": "content_block_delta", "index": index, "delta": delta}
            yield {"type": "content_block_stop", "index": index}
        ending = {"stop_reason": body["stop_reason"], "stop_sequence": None}
        yield {"type": "message_delta", "delta": ending, "usage": body["usage"]}
        yield {"type": "message_stop"}

    def join_events(self, events: list[Json]) -> Json:
        body: Json = {}
        blocks: dict[Any, Json] = {}
        pieces: dict[tuple[Any, str], list[str]] = {}
        strays = []
        for event in events:
            kind = event.get("type")
            if kind == "message_start":
                body = event["message"]
                # The output is counted at the end. A stream that breaks off must not seem to have had one token.
                body["usage"] = (body.get("usage") or {}) | {"output_tokens": None}
            elif kind == "content_block_start":
                blocks[event["index"]] = event["content_block"]
            elif kind == "content_block_delta" and event["delta"].get("type") in _DELTAS:
                for key in ("text", "thinking", "partial_json"):
                    if piece := event["delta"].get(key):
                        pieces.setdefault((event["index"], key), []).append(piece)
            elif kind == "message_delta":
                counted = {key: value for key, value in (event.get("usage") or {}).items() if value is not None}
                body |= event["delta"] | {"usage": (body.get("usage") or {}) | counted}
            elif event.get("error"):
                body["error"] = event["error"]
            elif kind not in ("content_block_stop", "message_stop", "ping") and has_substance(event):
                strays.append(event)
        for (index, key), texts in pieces.items():
            if key == "partial_json":
                blocks[index]["input"] = parse_json("".join(texts))
            else:
                blocks[index][key] = (blocks[index].get(key) or "") + "".join(texts)
        return body | {"content": [*(body.get("content") or []), *blocks.values()], STRAY_EVENTS: strays}

    def read_whole(self, body: Json, reading: Reading) -> ModelReply:
        reading.take_content(body["content"], BLOCKS)
        reading.take_envelope(body, _ENVELOPE)
        reply = reply_from(reading, body.get("id"), body.get("usage"), body.get("stop_reason"), _FINISHES)
        return replace(reply, native=list(body["content"]))


def _content_blocks(reply: ModelReply) -> list[Json]:
    blocks: list[Json] = []
    if reply.reasoning:
        blocks.append({"type": "thinking", "thinking": reply.reasoning, "signature": "towtank"})
    if reply.text:
        blocks.append({"type": "text", "text": reply.text})
    for call in reply.tool_calls:
        args = call["args"] if isinstance(call["args"], dict) else _finished_members(as_text(call["args"]))
        blocks.append({"type": "tool_use", "id": call.get("id", ""), "name": call["name"], "input": args})
    return blocks


def _finished_members(cut: str) -> Json:
    """What a client can make of an object that the token limit cut off."""
    ends = [len(cut), *(index for index in reversed(range(len(cut))) if cut[index] == ",")]
    closed = (parse_json(cut[:end] + "}") for end in ends)
    return next((value for value in closed if isinstance(value, dict)), {})


def _tool_use(reading: Reading, block: Json) -> None:
    reading.take_call(block, block.get("name"), block.get("input"), block.get("id"))


def _hosted_use(reading: Reading, block: Json) -> None:
    # Searching among the offered tools is not a call of any.
    if not block["name"].startswith("tool_search_tool"):
        has_fee = block["type"] != "mcp_tool_use" and block["name"] != "web_fetch"
        reading.add_hosted(block["name"], block["input"], has_fee=has_fee, id=block.get("id"))


def _hosted_result(reading: Reading, block: Json) -> None:
    """A turn that was paused has its result in a later reply, and then the call stays without one."""
    content = block.get("content")
    failed = block.get("is_error") or (isinstance(content, dict) and "error_code" in content)
    if block["type"] == "mcp_tool_result":
        content = split_content(content)[0]
    for call in reading.hosted:
        if call["id"] == block["tool_use_id"]:
            call |= {"error": content or "failed"} if failed else {"result": content}


def _tool_result(reading: Reading, block: Json) -> None:
    if isinstance(block.get("content"), list):
        reading.take_content(block["content"], BLOCKS)


BLOCKS: Readers = {
    **PARTS,
    "tool_use": _tool_use,
    "tool_result": _tool_result,
    **dict.fromkeys(("server_tool_use", "mcp_tool_use"), _hosted_use),
    **{f"{name}_tool_result": _hosted_result for name in _HOSTED.split()},
    **dict.fromkeys(("container_upload", "search_result"), PARTS["file"]),
    **ignoring("tool_search_tool_result tool_reference mcp_tool_listing compaction fallback"),
}


_TURN_FIELDS: Readers = {"content": lambda reading, content: reading.take_content(content, BLOCKS)}


def _refuses_sampling(request: HttpRequest) -> bool:
    return request.headers.get("anthropic-version", "") >= WITHOUT_SAMPLING


def _read_turns(system: Any, turns: Any) -> list[Message]:
    messages: list[Message] = [{"role": "system", "content": split_content(system)[0]}] if system else []
    for turn in turns:
        if turn["role"] == "assistant":
            messages.append(_read_assistant(turn["content"]))
            continue
        results = _blocks(turn, "tool_result")
        for block in results:
            failed = block.get("is_error") or block.get("status") == "failed"
            result = {"content": block.get("content"), "tool_call_id": block["tool_use_id"], "is_error": failed}
            messages.append(read_message(result | {"role": "tool"}))
        if not results:
            messages.append(read_message(turn))
        elif rest := [block for block in turn["content"] if block.get("type") != "tool_result"]:
            messages.append(read_message(turn | {"content": rest}))
    return messages


def _read_assistant(content: Any) -> Message:
    """Tools that the vendor ran itself are not calls for the agent, and stay among the parts."""
    text, others = split_content(content)
    message: Message = {"role": "assistant", "content": text}
    for block in others:
        if block.get("type") == "tool_use":
            message.setdefault("tool_calls", []).append(read_call(block["name"], block.get("input"), block.get("id")))
        elif block.get("type") == "thinking":
            message["reasoning"] = message.get("reasoning", "") + (block.get("thinking") or "")
        else:
            message.setdefault("parts", []).append(block)
    return message


def _blocks(turn: Json, kind: str) -> list[Any]:
    content = turn["content"]
    return [block for block in content if block.get("type") == kind] if isinstance(content, list) else []


CODEC = AnthropicCodec()
