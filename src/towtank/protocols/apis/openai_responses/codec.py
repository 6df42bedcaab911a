"""The codec of the Responses API."""

import re
import time
from collections.abc import Iterator
from typing import Any

from towtank.core.messages import Message, parse_arguments, split_content
from towtank.core.sentences import msg
from towtank.core.values import as_text
from towtank.protocols.codec import (
    BadRequest,
    Codec,
    Finish,
    ModelReply,
    ModelRequest,
    held_by_server,
    with_system_message,
    without_opening_system,
)
from towtank.protocols.http import HttpRequest, HttpResponse
from towtank.protocols.messages import (
    fragments,
    offer_of,
    openai_error,
    prefixed,
    read_message,
    reply_from,
    request_from,
)
from towtank.protocols.reading import (
    STRAY_EVENTS,
    Json,
    Readers,
    Reading,
    has_substance,
    ignoring,
    read_call,
)

_NOT_ARGUMENTS = ("type", "id", "call_id", "status", "container_id", "results", "outputs", "result")
_HOSTED = ("web_search", "file_search", "code_interpreter", "image_generation")
_BUILT_IN = ("computer", "shell", "local_shell", "apply_patch")
_MESSAGE_FIELDS: Readers = {"content": Reading.take_content, **ignoring("name phase provider_data")}
_INCOMPLETE: dict[Any, str] = {"length": "max_output_tokens", "filtered": "content_filter"}
_ECHOED: Json = {"parallel_tool_calls": True, "tool_choice": "auto", "tools": [], "previous_response_id": None}
_ENVELOPE = {
    *ignoring("output output_text error incomplete_details instructions tools tool_choice text reasoning prompt"),
    *ignoring("metadata user conversation usage billing service_tier truncation prompt_cache_key"),
    *ignoring("prompt_cache_retention safety_identifier"),
}
_CALLS = ("function_call", "custom_tool_call")
_RESULTS = ("function_call_output", "custom_tool_call_output")

_NOT_PARAMS = ("input", "instructions", "stream_options", "previous_response_id", "conversation")
_Stored = dict[tuple[str, str], list[Any]]
"""The items that the server holds, by "response", "conversation" or "item", and its id."""


class ResponsesCodec(Codec):
    """The Responses API, whose server may hold the conversation so far."""

    name = "openai-responses"
    # DeepSeek serves it at the root, and Azure under /openai.
    paths = re.compile(r"(^|/v\d\w*|/openai|/codex|/openai/deployments/[^/]+)/responses/?$")
    usual_route = "/responses"
    content_event = re.compile(rb"^event: \S+\.delta\n")
    last_event = re.compile(rb"^event: ?response\.(completed|incomplete|failed)\r?\n.*\r?\n\r?\n\Z", re.M)
    names_events = True

    def is_meant(self, body: Json) -> bool:
        has_input = not body.keys().isdisjoint(("input", "previous_response_id", "conversation", "instructions"))
        return ("model" in body and has_input) or (isinstance(body.get("prompt"), dict) and "id" in body["prompt"])

    def remember(self, request: ModelRequest, reply: ModelReply, memory: Json) -> None:
        stored: _Stored = memory.setdefault(self.name, {})
        output = _output_items(reply, request) if reply.native is None else reply.native
        items = [*request.native.get("items", ()), *output]
        if conversation := _conversation(request.body):
            stored["conversation", conversation] = items
        if request.body.get("store") is not False:
            stored["response", prefixed("resp_", reply.id)] = items
            for item in items:
                if isinstance(item.get("id"), str):
                    stored["item", item["id"]] = [item]

    def write_error(self, status: int, message: str, code: str | None = None) -> HttpResponse:
        return openai_error(status, message, code, "input")

    def _read_request(self, body: Json, sent: HttpRequest, memory: Json, reading: Reading) -> ModelRequest:
        refusals: list[BadRequest] = []
        items = _all_items(body, memory.get(self.name, {}), refusals)
        request = request_from(body, _read_items(items), body.get("tools"), _NOT_PARAMS)
        if body.get("instructions"):
            request.messages.insert(0, {"role": "system", "content": as_text(body["instructions"])})
        take_items(reading, items)
        request.refusal, request.native = next(iter(refusals), None), {"items": items}
        return request

    def _with_system_prompt(self, body: Json, text: str) -> Json:
        if body.get("prompt"):
            raise held_by_server("prompt")
        items = body["input"] if isinstance(body.get("input"), list) else []
        # A server keeps items for the next request, and not instructions, so the prompt stays where it was.
        if not body.get("instructions") and any(item.get("role") in ("system", "developer") for item in items):
            return body | {"input": with_system_message(items, text)}
        changed = body | {"instructions": text}
        return changed | {"input": without_opening_system(items)} if items else changed

    def _check_conversation(self, request: ModelRequest) -> None:
        asked: set[str] = set()
        waiting: dict[str, None] = {}
        for item in request.native.get("items", []):
            if item.get("type") in _CALLS:
                id = as_text(item.get("call_id"))
                asked.add(id)
                waiting[id] = None
            elif item.get("type") in _RESULTS:
                id = as_text(item.get("call_id"))
                if id not in asked:
                    raise BadRequest(f"No tool call found for function call output with call_id {id}.")
                waiting.pop(id, None)
        if waiting:
            raise BadRequest(f"No tool output found for function call {next(iter(waiting))}.")
        # What the server itself holds may end in reasoning, as when the token limit came first.
        own = request.body["input"] if isinstance(request.body.get("input"), list) else []
        for place, item in enumerate(own, 1):
            is_thought = item.get("type") == "reasoning" and as_text(item.get("id")).startswith("rs_")
            if is_thought and (place == len(own) or own[place].get("role", "assistant") != "assistant"):
                raise BadRequest(
                    f"Item '{item['id']}' of type 'reasoning' was provided without its required following item."
                )

    def _write_body(self, reply: ModelReply, request: ModelRequest) -> Json:
        sent, received, cached = reply.token_counts
        reason = _INCOMPLETE.get(reply.finish)
        return {
            "id": prefixed("resp_", reply.id),
            "object": "response",
            "created_at": int(time.time()),
            "model": request.model,
            "status": "incomplete" if reason else "completed",
            "error": None,
            "incomplete_details": {"reason": reason} if reason else None,
            "output": _output_items(reply, request),
            **{
                key: default if request.body.get(key) is None else request.body[key] for key, default in _ECHOED.items()
            },
            "usage": {
                "input_tokens": sent,
                "input_tokens_details": {"cached_tokens": cached, "cache_write_tokens": 0},
                "output_tokens": received,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": sent + received,
            },
        }

    def _write_events(self, body: Json, reply: ModelReply, request: ModelRequest) -> Iterator[Json]:
        begun: Json = body | {"status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
        events: list[tuple[str, Json]] = [("created", {"response": begun}), ("in_progress", {"response": begun})]
        for index, item in enumerate(body["output"]):
            events += [(name, {"output_index": index, **fields}) for name, fields in _item_events(item)]
        for number, (name, fields) in enumerate([*events, (body["status"], {"response": body})]):
            yield {"type": f"response.{name}", **fields, "sequence_number": number}

    def join_events(self, events: list[Json]) -> Json:
        body: Json = {}
        items: dict[Any, Json] = {}
        pieces: dict[Any, list[str]] = {}
        strays, without_item = [], []
        for event in events:
            kind, index = event.get("type") or "", event.get("output_index")
            if event.get("response"):
                body = event["response"] | ({"error": body["error"]} if body.get("error") else {})
            elif kind == "error" or event.get("error"):
                body["error"] = event.get("error") or event
            elif kind in ("response.output_item.added", "response.output_item.done"):
                items[index], pieces[index] = event["item"], []
            elif not _PROGRESS.fullmatch(kind):
                if has_substance(event):
                    strays.append(event)
            elif index not in items:
                without_item.append(event)
            elif kind.endswith(".delta"):
                item = items[index]
                if "arguments" in kind or "call_input" in kind:
                    pieces[index].append(event["delta"])
                elif "text" in kind:
                    key = "summary" if "summary" in kind else "content"
                    item[key] = item.get(key) or []
                    item[key].append({"text": event["delta"]})
        for index, item in items.items():
            if pieces[index]:
                key = "input" if item.get("type") == "custom_tool_call" else "arguments"
                item[key] = (item.get(key) or "") + "".join(pieces[index])
        output = body.get("output") or []
        # The closing event should hold every item, but some servers leave them out.
        if not output:
            strays += without_item
        return body | {"output": [*output, *list(items.values())[len(output) :]], STRAY_EVENTS: strays}

    def read_whole(self, body: Json, reading: Reading) -> ModelReply:
        output = list(body["output"])
        take_items(reading, output)
        reading.take_envelope(body, _ENVELOPE)
        status, details = body.get("status"), body.get("incomplete_details") or {}
        cut: Finish = "filtered" if details.get("reason") == "content_filter" else "length"
        reason = status if status in ("completed", "incomplete") else None
        reply = reply_from(reading, body.get("id"), body.get("usage"), reason, {"incomplete": cut})
        reply.native = output
        if status in ("failed", "cancelled"):
            reply.error = f"the response has the status {status}"
        return reply


def take_items(reading: Reading, items: list[Any]) -> None:
    noun = msg("noun_an_item", "an item")
    for item in items:
        kind = item.get("type") or ("message" if "role" in item else None)
        reading.take(noun, kind, item, _ITEMS)


def _thought_of(item: Json) -> str:
    return split_content(item.get("summary"))[0] or split_content(item.get("content"))[0]


def _call(reading: Reading, item: Json) -> None:
    reading.take_call(item, item.get("name"), item.get("arguments", item.get("input")), item.get("call_id"))


def _call_output(reading: Reading, item: Json) -> None:
    if isinstance(item["output"], list):
        reading.take_content(item["output"])


def _mcp_call(reading: Reading, item: Json) -> None:
    args = parse_arguments(item["arguments"])
    reading.add_hosted(item["name"], args, has_fee=False, id=item.get("id"), **_outcome(item, item.get("output")))


def _hosted_call(reading: Reading, item: Json) -> None:
    """Each has fields of its own for arguments, such as `action`, `queries` or `code`."""
    args = item.get("action") or {key: value for key, value in item.items() if key not in _NOT_ARGUMENTS}
    outcome = _outcome(item, item.get("results") or item.get("outputs"))
    reading.add_hosted(item["type"].removesuffix("_call"), args, id=item.get("id"), **outcome)


def _outcome(item: Json, result: Any) -> Json:
    if item.get("error") or item.get("status") == "failed":
        return {"error": item.get("error") or "failed"}
    return {} if result is None else {"result": result}


def _built_in_call(reading: Reading, item: Json) -> None:
    reading.built_in.append(item["type"].removesuffix("_call"))


_ITEMS: Readers = {
    "message": lambda reading, item: reading.take_fields(item, _MESSAGE_FIELDS),
    "reasoning": lambda reading, item: reading.thoughts.append(_thought_of(item)),
    **dict.fromkeys(_CALLS, _call),
    **dict.fromkeys(_RESULTS, _call_output),
    "mcp_call": _mcp_call,
    **{f"{name}_call": _hosted_call for name in _HOSTED},
    **{f"{name}_call": _built_in_call for name in _BUILT_IN},
    **ignoring(" ".join(f"{name}_call_output" for name in _BUILT_IN)),
    # These find tools or ask leave to run one. A call that follows has an item of its own.
    **ignoring("mcp_list_tools mcp_approval_request mcp_approval_response"),
    **ignoring("tool_search_call tool_search_output additional_tools"),
    **ignoring("compaction configuration_update current_time_reminder reasoning_deadline clock_call clock_call_output"),
}
_PROGRESS = re.compile(
    r"response\.(content_part|output_text|refusal|reasoning\w*|compaction|mcp_list_tools|\w+_call\w*)\.[\w.]+"
)
"""Events about an item that also comes whole."""


def _output_items(reply: ModelReply, request: ModelRequest) -> list[Json]:
    items: list[Json] = []
    if reply.reasoning:
        summary = [{"type": "summary_text", "text": reply.reasoning}]
        items.append({"type": "reasoning", "id": f"rs_{reply.id}", "summary": summary})
    if reply.text or not reply.tool_calls:
        content = [{"type": "output_text", "text": reply.text or "", "annotations": [], "logprobs": []}]
        head = {"type": "message", "id": f"msg_{reply.id}", "status": "completed"}
        items.append({**head, "role": "assistant", "content": content})
    for number, call in enumerate(reply.tool_calls):
        namespace, is_custom = offer_of(call["name"], request.body.get("tools"))
        kind, prefix, key = ("custom_tool_call", "ctc", "input") if is_custom else ("function_call", "fc", "arguments")
        item = {"type": kind, "id": f"{prefix}_{reply.id}_{number}", "status": "completed"}
        item |= {"call_id": call.get("id", ""), "name": call["name"], key: as_text(call["args"])}
        items.append(item | {"namespace": namespace} if namespace else item)
    if reply.finish in _INCOMPLETE:
        items[-1]["status"] = "incomplete"
    return items


def _item_events(item: Json) -> Iterator[tuple[str, Json]]:
    where: Json = {"item_id": item["id"]}
    if item["type"] in _CALLS:
        key = "input" if item["type"] == "custom_tool_call" else "arguments"
        yield "output_item.added", {"item": item | {key: "", "status": "in_progress"}}
        for piece in fragments(item[key]):
            yield f"{item['type']}_{key}.delta", where | {"delta": piece}
        yield f"{item['type']}_{key}.done", where | {"name": item["name"], key: item[key]}
    else:
        is_text = item["type"] == "message"
        key, part_name, text_name = (
            ("content", "content_part", "output_text")
            if is_text
            else ("summary", "reasoning_summary_part", "reasoning_summary_text")
        )
        part = item[key][0]
        where[f"{key}_index"] = 0
        of_text = where | {"logprobs": []} if is_text else where
        yield "output_item.added", {"item": item | {key: [], "status": "in_progress"}}
        yield f"{part_name}.added", where | {"part": part | {"text": ""}}
        for piece in fragments(part["text"]):
            yield f"{text_name}.delta", of_text | {"delta": piece}
        yield f"{text_name}.done", of_text | {"text": part["text"]}
        yield f"{part_name}.done", where | {"part": part}
    yield "output_item.done", {"item": item}


def _conversation(body: Json) -> str:
    named = body.get("conversation")
    return as_text((named.get("id") if isinstance(named, dict) else named) or "")


def _all_items(body: Json, stored: _Stored, refusals: list[BadRequest]) -> list[Any]:
    """What the server holds, then what was sent. A conversation that was made elsewhere counts as empty."""
    items = list(stored.get(("conversation", _conversation(body)), ()))
    if previous := body.get("previous_response_id"):
        if _conversation(body):
            message = "Mutually exclusive parameters. Provide only one of: 'previous_response_id' or 'conversation'."
            refusals.append(BadRequest(message, code="mutually_exclusive_parameters"))
        held = stored.get(("response", prefixed("resp_", previous)))
        if held is None:
            message = f"Previous response with id '{previous}' not found."
            refusals.append(BadRequest(message, code="previous_response_not_found"))
        items = list(held or ())
    sent = body.get("input") or []
    if not isinstance(sent, str | list):
        raise BadRequest("Invalid type for 'input': expected a string or an array of input items.", code="invalid_type")
    for item in [{"role": "user", "content": sent}] if isinstance(sent, str) else sent:
        if (item.get("type") or ("message" if "role" in item else "item_reference")) != "item_reference":
            items.append(item)
        elif ("item", item["id"]) in stored:
            items += stored["item", item["id"]]
        else:
            message = f"Item with id '{item['id']}' not found. Items are not persisted when `store` is set to false."
            refusals.append(BadRequest(message, 404))
    return items


def _read_items(items: list[Any]) -> list[Message]:
    """The reasoning, text and calls of one reply are separate items, and become one message."""
    messages: list[Message] = []
    for item in items:
        kind = item.get("type") or "message"
        if kind in _RESULTS:
            result = {"role": "tool", "content": item.get("output"), "tool_call_id": item.get("call_id")}
            messages.append(read_message(result))
        elif kind == "message" and item.get("role") != "assistant":
            messages.append(read_message(item))
        elif kind in ("message", "reasoning", *_CALLS):
            if not messages or messages[-1]["role"] != "assistant":
                messages.append({"role": "assistant", "content": ""})
            _add(messages[-1], kind, item)
    return messages


def _add(message: Message, kind: str, item: Json) -> None:
    if kind == "message":
        text, others = split_content(item.get("content"))
        message["content"] += text + "".join(part.get("refusal") or "" for part in others)
    elif kind != "reasoning":
        call = read_call(item.get("name"), item.get("arguments", item.get("input")), item.get("call_id"))
        message.setdefault("tool_calls", []).append(call)
    elif thought := _thought_of(item):
        message["reasoning"] = message.get("reasoning", "") + thought


CODEC = ResponsesCodec()
