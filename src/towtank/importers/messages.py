"""The messages in a log's value, of any API or framework. They are read with the tables of the wire codecs.

Calls are read from `tool_calls`, `toolCalls`, `function_call`, `toolInvocations`, `additional_kwargs`, parts and
`<tool_call>` text. Thoughts are a reasoning part, a part with `thought: true`, or an opening `<think>`. A message with
only thoughts is no answer, which differs from an empty one. Arguments that were cut short are unknown.
"""

import ast
import re
import warnings
from typing import Any, NamedTuple

from msgspec import field

from towtank.core.messages import Message, parse_arguments
from towtank.core.sentences import Text, msg
from towtank.core.values import as_text, plain, show
from towtank.importers.columns import columns_for, first, look_up, without
from towtank.importers.unknown_fields import AlreadyRead, decoded, unread_fields
from towtank.protocols.apis.anthropic.codec import BLOCKS
from towtank.protocols.apis.gemini.codec import take_parts
from towtank.protocols.apis.openai_chat.codec import MESSAGE_FIELDS
from towtank.protocols.apis.openai_responses.codec import take_items
from towtank.protocols.reading import (
    PARTS,
    Json,
    Readers,
    Reading,
    as_string,
    calls_in,
    ignoring,
    is_blank_call,
    read_call,
    split_thought,
)

_ROLES = {
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "gpt", "bot", "agent"), "assistant"),
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("tool", "function", "observation", "ipython"), "tool"),
}
CALL_PARTS = ("tool_call", "tool_use", "function_call", "tool-call", "function")
RESULT_PARTS = ("tool_call_response", "tool_result", "function_call_output", "custom_tool_call_output", "tool-result")
_COULD_BE = {"assistant": ("reply", "tool"), "user": ("user", "model"), "system": ("model",)}
_NAME = ("name", "tool.name", "toolName", "tool_name", "tool")
_ARGUMENTS = ("arguments", "args", "input", "tool.args", "tool_input", "parameters", "params")
_CALL_ID = ("call_id", "tool_call_id", "tool_use_id", "toolCallId", "toolUseId", "id")
_RESULT = ("content", "parts", "response", "result", "output")
_TAGGED_CALL = re.compile(r"<tool_call>(.*?)</tool_call>\s*", re.DOTALL)
_CALL_MARKUP = re.compile(
    r"<[|｜]?(?:\w+:)?(?:tool[_▁]?(?:call|use|code)|function(?:_?call|=)|invoke\b|python_tag)|\[TOOL_CALLS\]|✿FUNCTION✿"
    r"|^Action: *\S.*\n+Action Input:",
    re.MULTILINE,
)
_HOSTED_ITEMS = ("mcp_call", "web_search_call", "file_search_call", "code_interpreter_call")
_RESULT_FIELDS = ("toolResult", "functionResponse", "function_response")
MESSAGE_KEYS = ("messages", "conversation", "conversations", "traj", "contents")
_LANGCHAIN_TYPES = {"human": "HumanMessage", "ai": "AIMessage", "system": "SystemMessage", "tool": "ToolMessage"}
_SYSTEM_KEYS = ("system", "instructions", "systemInstruction", "system_instruction")


class LoggedMessage(Reading):
    """What has been made of one message of a log."""

    role: str = ""
    results: list[Message] = field(default_factory=list)
    """The tool results that it is, or that are among its parts."""
    other_fields: Json = field(default_factory=dict)
    """Those that no table has."""
    is_envelope: bool = False
    """It is no message, but holds the fields that stood around some."""
    writes_a_call: bool = False
    """Its text is, or holds, a call in a form that some harnesses parse."""

    @property
    def messages(self) -> list[Message]:
        """As a model would be sent it."""
        if self.role == "tool" or (self.results and not (self.text or self.calls or self.media)):
            return self.results
        message: Message = {"role": self.role, "content": self.text}
        if self.calls:
            message["tool_calls"] = self.calls
        if self.thoughts:
            message["reasoning"] = "".join(self.thoughts)
        if self.media:
            message["parts"] = list(self.media)
        return [*self.results, message]

    def take_content(self, content: Any, readers: Readers | None = None) -> None:
        for part in _parts(content):
            if not isinstance(part, dict):
                self.texts += [] if part is None else [as_text(part)]
                continue
            kind = part.get("type") or part.get("part_kind") or part.get("kind")
            if isinstance(kind, str):
                # Vercel's AI SDK puts the tool's name in the type.
                is_named = kind.startswith("tool-") and kind not in _PARTS and "toolCallId" in part
                table: dict[str, Any] = {kind: _invocation} if is_named else _PARTS
                self.take(msg("noun_a_part", "a part"), kind, part, table)
            else:
                self._take_untyped(part)

    def _take_untyped(self, part: Json) -> None:
        """Bedrock's and Gemini's parts are told by their fields."""
        rest = {key: value for key, value in part.items() if not (value and self._read(_PART_FIELDS, key, value))}
        if "tool.name" in part:
            _call(self, part)
        else:
            take_parts(self, rest)
            if part.get("text") == "":
                self.texts.append("")

    def take_call(self, call: Json, name: Any, arguments: Any, id: Any) -> None:
        """On the wire a call without arguments has none, but a log may have dropped them, so here they are None."""
        if is_blank_call(name, arguments) and not unread_fields(call, "", AlreadyRead(), in_message=True):
            return
        read = read_call(name or None, None, id)
        read["args"] = None if call.keys().isdisjoint(_ARGUMENTS) else logged_arguments(arguments)
        self.calls.append(read)

    def take_message(self, entry: Json) -> None:
        for key, value in entry.items():
            if value and key not in _FIELDS:
                self.other_fields[key] = value
            elif value and not self._read(_FIELDS, key, value):
                self.leave(msg("noun_the_field", "the field {key}", key=show(key, 60)), value)

    def take_markup(self) -> None:
        """What models write into their text for the harness, and not for the user."""
        thought, text = split_thought(self.text)
        for tagged in _TAGGED_CALL.finditer(text):
            if self._read(_FIELDS, "tool_calls", tagged[1]):
                text = text.replace(tagged[0], "", 1)
        if text != self.text:
            self.texts = [text] if text else []
        self.thoughts += [thought] if thought else []
        self.writes_a_call = writes_a_call(text)

    def extend(self, piece: "LoggedMessage") -> None:
        """Adds a further piece of the same reply."""
        for name in ("texts", "thoughts", "calls", "hosted", "built_in", "media", "unread", "results"):
            getattr(self, name).extend(getattr(piece, name))
        self.other_fields |= piece.other_fields
        self.writes_a_call |= piece.writes_a_call


def read_logged(entry: Json, source: Text, role: str = "") -> LoggedMessage:
    """`role` is for a message that names none. A role that is not known is kept as it is written."""
    written = as_text(entry.get("role") or role).lower()
    message = LoggedMessage(source, role=_ROLES.get(written, written))
    message.could_be = _COULD_BE.get(message.role, ("reply", "tool"))
    kind = entry.get("type")
    if "role" not in entry and kind in CALL_PARTS + RESULT_PARTS:
        message.role = "assistant" if kind in CALL_PARTS else "tool"
        message.take_content([entry])
    elif "role" not in entry and is_item(entry):
        message.role = "assistant"
        take_items(message, [entry])
    elif message.role == "tool" and not _holds_results(first(entry, "content", "parts")):
        _result(message, entry)
    else:
        message.take_message(entry)
        _finish(message, entry)
    return message


def is_item(entry: Json) -> bool:
    """Whether an entry without a role is one of the Responses API's items."""
    kind = as_text(entry.get("type") or "")
    return kind == "reasoning" or kind.endswith(("_call", "_call_output")) or kind.startswith("mcp_")


def _finish(message: LoggedMessage, entry: Json) -> None:
    if message.role == "assistant":
        message.take_markup()
    # Vercel's AI SDK gives a call both among the parts and in a list.
    message.hosted = [call for n, call in enumerate(message.hosted) if not _is_among(call, message.hosted[:n])]
    is_blank = not (message.texts or message.calls or message.hosted or message.results or message.media)
    if is_blank and not message.unread:
        if any(key in entry and not entry[key] for key in ("content", "parts")):
            message.texts.append("")
        elif not message.thoughts and (message.other_fields or message.role == "assistant"):
            message.leave(msg("no_content_found", "no content is found"), entry)
    if any(calls_in([each.value for each in message.unread])):
        message.unread = [each._replace(could_be={*each.could_be, "tool"}) for each in message.unread]


def writes_a_call(text: str) -> bool:
    value = decoded(text.strip().removeprefix("```json").strip("`"))
    return bool(_CALL_MARKUP.search(text)) or (not isinstance(value, str) and any(calls_in(value)))


def logged_arguments(written: Any) -> Any:
    arguments = parse_arguments(decoded(written) if isinstance(decoded(written), dict) else written)
    if isinstance(arguments, str) and arguments.startswith("{'") and len(arguments) < 100_000:
        try:  # LangChain hands its callbacks the repr of a dict.
            with warnings.catch_warnings(action="ignore"):
                return plain(ast.literal_eval(arguments))
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return arguments
    return arguments


def logged_result(written: Any) -> Any:
    """As the tool gave it: JSON text that was encoded again loses that layer."""
    if isinstance(written, str) and written.startswith('"') and decoded(written) is not written:
        return as_text(decoded(written))
    return written


def _parts(content: Any) -> list[Any]:
    """Parts may be serialised, but an answer that merely is JSON must stay text."""
    parsed = decoded(content)
    if isinstance(content, list) or (isinstance(parsed, list) and parsed and all(map(_is_plain_part, parsed))):
        return list(parsed)
    if isinstance(content, dict):
        if "parts" in content:
            return _parts(content["parts"])
        is_part = _is_plain_part(content) or as_text(content.get("type")) in _PARTS
        return [content if is_part else as_text(content)]
    return [content]


def _is_plain_part(part: Any) -> bool:
    if not isinstance(part, dict):
        return False
    is_act = part.get("type") in CALL_PARTS + RESULT_PARTS or not part.keys().isdisjoint({*_PART_FIELDS, "tool.name"})
    return is_act or part.keys() in ({"text"}, {"type", "text"}, {"type", "content"})


def _holds_results(content: Any) -> bool:
    parts = [part for part in _parts(content) if isinstance(part, dict)]
    return any(part.get("type") in RESULT_PARTS or not part.keys().isdisjoint(_RESULT_FIELDS) for part in parts)


def _is_among(call: Any, others: list[Any]) -> bool:
    return any((call["name"], call["args"], call.get("id")) == (o["name"], o["args"], o.get("id")) for o in others)


def _text(message: LoggedMessage, part: Json) -> None:
    text = first(part, "text", "value", "content")
    if isinstance(text, dict):  # The Assistants API.
        text = text["value"]
    (message.thoughts if part.get("thought") else message.texts).append(as_string(text))
    message.other_fields |= without(part, "text", "value", "content")


def _thought(message: LoggedMessage, part: Json) -> None:
    PARTS["thinking"](message, {"text": first(part, "value", "content")} | part)


def _call(message: LoggedMessage, written: Any) -> None:
    call = decoded(written.get("value", written))
    function = decoded(first(call, "function", "custom"))
    if isinstance(function, str):
        call = call | {"name": function}
    if not isinstance(function, dict):
        function = call
    message.take_call(function, first(function, *_NAME), first(function, *_ARGUMENTS), first(call, *_CALL_ID))
    if "result" in call:
        message.hosted.append({**message.calls.pop(), "result": logged_result(call["result"])})


def _calls(message: LoggedMessage, written: Any) -> None:
    """LangChain repeats the calls of one field in another."""
    listed, earlier = decoded(written), list(message.calls)
    for call in listed if isinstance(listed, list) else [listed]:
        before = len(message.calls)
        _call(message, decoded(call))
        if len(message.calls) > before and _is_among(message.calls[-1], earlier):
            message.calls.pop()


def _invocation(message: LoggedMessage, part: Json) -> None:
    """A call together with its outcome, as Vercel's AI SDK keeps it for the user interface."""
    part = part.get("toolInvocation") or part
    name = part.get("toolName") or part["type"].removeprefix("tool-")
    message.take_call(part, name, first(part, *_ARGUMENTS), part.get("toolCallId"))
    call: Json = {**message.calls.pop()}
    if part.get("errorText"):
        call["error"] = part["errorText"]
    elif "result" in part or "output" in part:
        call["result"] = logged_result(first(part, "result", "output"))
    message.hosted.append(call)


def _invocations(message: LoggedMessage, parts: list[Json]) -> None:
    for part in parts:
        _invocation(message, part)


def _result(message: LoggedMessage, holder: Json) -> None:
    if holder.keys().isdisjoint(_RESULT):
        message.leave(msg("tool_result_without_content", "a tool result without content"), holder)
    content = first(holder, *_RESULT)
    failed = holder.get("is_error") or holder.get("isError") or holder.get("status") in ("error", "failed")
    if isinstance(content, dict) and content.keys() == {"type", "value"}:  # Vercel's AI SDK.
        content, failed = content["value"], failed or as_text(content["type"]).startswith("error")
    if isinstance(content, list) and content and all(map(_is_result_part, content)):
        content = "".join(as_text(first(part, "text", "value", "json") or "") for part in content)
    text = "" if content is None else as_text(logged_result(content))
    result: Message = {"role": "tool", "content": text or as_text(holder.get("error") or "")}
    if call_id := first(holder, *_CALL_ID):
        result["tool_call_id"] = as_text(call_id)
    if name := first(holder, "name", "toolName", "tool_name"):
        result["name"] = as_text(name)
    if failed or holder.get("error"):
        result["is_error"] = True
    message.results.append(result)


def _is_result_part(part: Any) -> bool:
    """Any other list is the tool's own data."""
    if not isinstance(part, dict):
        return False
    if part.get("type") in ("text", "input_text", "output_text"):
        return isinstance(first(part, "text", "value"), str)
    return part.keys() in ({"text"}, {"json"}) or part.get("type") in ("image", "image_url", "input_image")


def _content(message: LoggedMessage, content: Any) -> None:
    """Vercel's AI SDK gives the text both as `content` and among `parts`."""
    earlier = list(message.texts)
    message.take_content(content)
    if earlier and "".join(message.texts[len(earlier) :]) == "".join(earlier):
        message.texts = earlier


def _medium(message: LoggedMessage, part: Json) -> None:
    """As the GenAI conventions write one."""
    message.add_file(part.get("mime_type") or part.get("modality"), part.get("uri"), part.get("content"))


_PART_FIELDS: dict[str, Any] = {
    "toolUse": _call,
    # Gemini says that there are no arguments by leaving them out.
    **dict.fromkeys(("functionCall", "function_call"), lambda message, call: _call(message, {"args": {}} | call)),
    **dict.fromkeys(_RESULT_FIELDS, _result),
    "image": lambda message, _: message.add_media("image"),
    **ignoring("reasoningContent cachePoint"),
}
_PARTS: dict[str, Any] = {
    **BLOCKS,
    **dict.fromkeys(("text", "input_text", "output_text"), _text),
    **dict.fromkeys(("reasoning", "thinking"), _thought),
    **ignoring("Microsoft.Extensions.AI.TextReasoningContent"),
    **dict.fromkeys(CALL_PARTS, lambda message, part: _calls(message, [part])),
    **dict.fromkeys(RESULT_PARTS, _result),
    **dict.fromkeys(("tool-invocation", "dynamic-tool"), _invocation),
    **dict.fromkeys(_HOSTED_ITEMS, lambda message, part: take_items(message, [part])),
    **dict.fromkeys(("blob", "uri"), _medium),
    **ignoring("step-start source source-url source-document redacted-reasoning reasoning_content mcp_list_tools"),
}
_FIELDS: dict[str, Any] = {
    **MESSAGE_FIELDS,
    **dict.fromkeys(("content", "parts"), _content),
    **dict.fromkeys(("tool_calls", "toolCalls", "function_call", "functionCall", "function_calls"), _calls),
    "toolInvocations": _invocations,
    "additional_kwargs": LoggedMessage.take_message,
    "provider_specific_fields": lambda message, fields: message.other_fields.update(provider_metadata=fields),
    **ignoring("type id tool_call_chunks"),
}


class Conversation(NamedTuple):
    """The messages that a row holds, as they are written."""

    messages: list[Any]
    rest: dict[str, Any]
    """The row without its messages."""
    has_answer: bool = True
    """False if the messages stop before the agent's answer, which the row may then hold in its columns."""


def as_message(value: Any) -> dict[str, Any] | None:
    """The message or Responses item that a value is or wraps."""
    if not isinstance(value, dict):
        return None
    if "role" in value and ("content" in value or look_up(value, "input") is None):
        return value
    if value.get("role") in ("user", "assistant") and look_up(value, "reply") is None and "input" not in value:
        return value | {"content": look_up(value, "input")}
    if "role" not in value and is_item(value) and not {"input", "reply"} <= value.keys():
        return value
    if isinstance(value.get("from"), str) and "value" in value:  # ShareGPT
        rest = without(value, "from", "value")
        if value["from"] == "function_call":
            return rest | {"role": "assistant", "tool_calls": value["value"]}
        return rest | {"role": value["from"], "content": value["value"]}
    for role, name in _LANGCHAIN_TYPES.items():
        if value.get("type") == role or (value.get("type") == "constructor" and name in as_text(value.get("id"))):
            body = next((value[key] for key in ("data", "kwargs") if isinstance(value.get(key), dict)), value)
            if "content" in body:
                return body | {"role": role}
    inner = value.get("message")
    if isinstance(inner, dict) and "role" in inner and look_up(value, "reply") is None:
        return inner | {"envelope": without(value, "message")}
    return None


def is_conversation(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and as_message(decoded(value[0])) is not None


def conversation_in(value: Any) -> Conversation | None:
    """The messages of a list, of a row that holds them, or of a logged request followed by its response."""
    if not isinstance(value, dict):
        return Conversation(value, {}) if is_conversation(value) else None
    rest = request = dict(value)
    for key in ("request", "body", "input"):
        holder = decoded(rest.get(key))
        if isinstance(holder, dict) and holder.keys() & {"messages", "contents", "input"}:
            rest[key] = request = dict(holder)
            break
    key = next((key for key in (*MESSAGE_KEYS, "input") if is_conversation(decoded(request.get(key)))), "")
    messages = decoded(request.pop(key)) if key else None
    answer = take_answer(rest)
    if messages is None:
        if answer is None or not isinstance(request.get("input"), str):
            return None
        messages = [{"role": "user", "content": request.pop("input")}]
    opening = [{"role": "system", "content": request.pop(key)} for key in _SYSTEM_KEYS if request.get(key)]
    last = as_message(decoded(messages[-1])) or {}
    has_answer = answer is not None or last.get("role") in ("assistant", "ai", "model", "gpt")
    return Conversation([*opening, *messages, *(answer or ())], rest, has_answer)


def take_answer(row: dict[str, Any]) -> list[Any] | None:
    """Removes from the row the messages of an API's response, wherever they are, and gives them."""
    if (answer := _take_from_body(row)) is not None:
        return answer
    for key in columns_for("reply", tuple(row)):
        body = decoded(row[key])
        if is_conversation(body) or (as_message(body) or {}).get("role") in ("assistant", "ai", "model"):
            del row[key]
            return body if isinstance(body, list) else [body]
        if isinstance(body, dict):
            rest = inner = dict(body)
            if isinstance(decoded(body.get("body")), dict):
                rest["body"] = inner = dict(decoded(body["body"]))
            if (answer := _take_from_body(inner)) is not None:
                del row[key]
                row[f"{key} fields"] = rest
                return answer
    return None


def _take_from_body(body: dict[str, Any]) -> list[Any] | None:
    for key, inner in (("choices", "message"), ("candidates", "content")):
        choices = body.get(key)
        best = choices[0] if isinstance(choices, list) and choices else None
        if isinstance(best, dict) and isinstance(best.get(inner), dict):
            body[key] = [without(best, inner), *body[key][1:]]
            return [{"role": "assistant"} | best[inner]]
    output = decoded(body.get("output"))
    if is_conversation(output) or (isinstance(output, list) and body.get("object") == "response"):
        del body["output"]
        return list(output)
    return None
