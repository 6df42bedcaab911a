"""A model exchange in one form, and the base of the codecs that translate it to and from each API."""

import re
from collections.abc import Iterable
from dataclasses import field, replace
from typing import Any, ClassVar, Literal, NamedTuple

from towtank.core.errors import CannotTest, OverLimit
from towtank.core.messages import Message, ToolCall, ToolSpec, system_span
from towtank.core.sentences import msg
from towtank.core.trace import Unread
from towtank.core.values import as_text, clip, data_class, parse_json
from towtank.protocols import sse
from towtank.protocols.http import HttpRequest, HttpResponse, encode_json, json_response, utf8
from towtank.protocols.reading import MISSHAPEN, STRAY_EVENTS, Json, Reading
from towtank.protocols.text_calls import TextForm, text_form_in, tool_spec

Finish = Literal["stop", "tool_calls", "length", "filtered"]
ABRIDGED = "x-towtank-abridged"
"""The header of a recorded reply that was written anew, and lost what `write_reply` cannot write."""
_STREAM_MARKS = ("[DONE]", "ping", "keep-alive")
_WRONG_FORM = "The body does not have the form of a request to "


class Raw(NamedTuple):
    """A reply that is served as it was written, however malformed."""

    content: Any
    """Text is the body, a list is a stream's events, and anything else is sent as JSON."""
    status: int = 200


class BadRequest(ValueError):
    """A request that a provider would refuse. The message is the provider's, and goes to the agent."""

    def __init__(self, message: str, status: int = 400, code: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.code = code


@data_class(slots=True)
class ModelRequest:
    """A request to a model, whichever API carried it."""

    model: str
    messages: list[Message]
    """The whole conversation, with the system prompt first, also where the server holds part of it."""
    tools: list[ToolSpec] = field(default_factory=list)
    params: Json = field(default_factory=dict)
    """The other settings, such as temperature, apart from those that only choose streaming."""
    stream: bool = False
    body: Json = field(default_factory=dict)
    """As it was sent."""
    codec: "Codec | None" = field(default=None, compare=False, repr=False)
    """The one that read it."""
    refusal: BadRequest | None = field(default=None, compare=False, repr=False)
    """A fault seen while reading. Only `validate` raises it, since a live server may know more than `memory` does."""
    native: Json = field(default_factory=dict, compare=False, repr=False)
    """The codec's own notes, such as the whole conversation in its API's form."""
    unread: list[Unread] = field(default_factory=list, compare=False, repr=False)
    """What the conversation holds that `messages` cannot show."""
    text_form: TextForm | None = field(default=None, compare=False, repr=False)
    """Set if `tools` are those that the prompt offers in its text."""

    def find_tools_in_prompt(self) -> None:
        if not self.tools and (form := text_form_in(self.messages)):
            self.text_form, self.tools = form, form.tools

    def strict_tools(self) -> list[str]:
        """Those to whose schemas the provider is asked to hold the model."""
        offered = self.body.get("tools")
        specs = [tool.get("function", tool) for tool in offered or () if isinstance(tool, dict)]
        return [str(spec.get("name")) for spec in specs if isinstance(spec, dict) and spec.get("strict") is True]

    def as_input(self) -> Json:
        tools = list(map(_with_schema, self.tools))
        return {"messages": self.messages, "tools": tools, "params": self.params}


def _with_schema(tool: ToolSpec) -> ToolSpec:
    """Qwen-Agent may send a list of a tool's parameters where their schema belongs."""
    fields: Any = tool.get("parameters")
    return tool_spec(tool["name"], tool["description"], fields) if isinstance(fields, list) else tool


def _reply_reading() -> Reading:
    return Reading(msg("noun_model_reply", "the model's reply"), ("model", "reply", "tool"))


@data_class(slots=True)
class ModelReply:
    """A model's reply, whichever API carried it."""

    text: str | None = None
    tool_calls: list[ToolCall] = field(default_factory=list)
    finish: Finish | None = None
    """None when the reply broke off."""
    usage: Json | None = None
    """As in `Step.usage`."""
    reasoning: str | None = None
    error: str | None = None
    id: str = ""
    raw: Raw | None = None
    """Served in place of everything above."""
    native: list[Any] | None = field(default=None, compare=False, repr=False)
    """The items or blocks that it was read from, for a codec that has to remember them."""
    is_unread: bool = False
    """`error` says why the body could not be read, and is not the vendor's."""
    reading: Reading = field(default_factory=_reply_reading, compare=False, repr=False)
    """All that was made of the body, such as calls that the vendor ran and parts that were not understood."""

    @property
    def token_counts(self) -> tuple[int, int, int]:
        """Input, output and cached."""
        usage = self.usage or {}
        return usage.get("input_tokens", 0), usage.get("output_tokens", 0), usage.get("cached_tokens", 0)

    def as_output(self) -> Json:
        output: Json = {"text": self.text or "", "tool_calls": self.tool_calls}
        return output | {"reasoning": self.reasoning} if self.reasoning else output


class Codec:
    """Reads and writes the requests and replies of one model API.

    `memory` is what its server would remember of a trial; the codec owns what it puts there. An API whose streams are
    not server-sent events overrides `is_stream`, `read_events` and `stream_of`. Any API that streams needs
    `_write_events` and `join_events`. A variant's prompt needs `_with_system_prompt`, unless the body has OpenAI's
    `messages`.
    """

    name: ClassVar[str]
    paths: ClassVar[re.Pattern[str]]
    """Finds those at which a POST asks a model for a reply, whatever the host."""
    usual_route: ClassVar[str]
    content_event: ClassVar[re.Pattern[bytes]]
    """Finds the streamed events that hold a piece of the reply."""
    last_event: ClassVar[re.Pattern[bytes] | None] = None
    """Finds the server-sent event at which a client takes the reply for complete, before the stream has closed."""
    names_events: ClassVar[bool] = False

    def is_meant(self, body: Json) -> bool:
        """Whether the body is one for a model, where an ordinary service might have the same path."""
        return True

    def fitted_to(self, body: Json) -> "Codec":
        """The codec for a request with this body, where its reply cannot be read without knowing what was asked."""
        return self

    def signed(self, request: HttpRequest, original: HttpRequest) -> HttpRequest:
        """For an API whose requests carry a signature, which fits only the original's address and body."""
        return request

    def read_request(self, request: HttpRequest, memory: Json) -> ModelRequest:
        """Raises `BadRequest` if the body cannot be read."""
        reading = Reading(msg("noun_model_request", "the request to the model"), ("model",))
        try:
            read = self._read_request(json_body(request), request, memory, reading)
        except MISSHAPEN as error:
            raise _refusal(_WRONG_FORM + self.name, error) from None
        read.codec, read.unread = self, reading.unread
        read.find_tools_in_prompt()
        return read

    def route(self, path: str) -> str:
        """The part of the path that follows the base URL, as the vendor's SDK takes that."""
        return self.usual_route

    def with_settings(
        self, request: HttpRequest, model: str | None, temperature: float | None, params: Json
    ) -> HttpRequest:
        """A copy with these settings in place of its own. A parameter that is None is removed."""
        given = {key: value for key, value in (("model", model), ("temperature", temperature)) if value is not None}
        return with_body(request, updated(json_body(request), given | params))

    def with_system_prompt(self, request: HttpRequest, text: str) -> HttpRequest:
        """A copy with this system prompt in place of its own, if it has one.

        Raises `CannotTest` if the prompt is not in the request, such as one that the vendor's server holds.
        """
        try:
            body = self._with_system_prompt(json_body(request), text)
        except MISSHAPEN as error:
            raise _refusal(_WRONG_FORM + self.name, error) from None
        return self.signed(with_body(request, body), request)

    def validate(self, request: ModelRequest) -> None:
        """Raises `BadRequest` for a conversation that the provider would refuse."""
        if request.refusal:
            raise request.refusal
        try:
            self._check_conversation(request)
        except MISSHAPEN as error:
            raise _refusal("The conversation is malformed", error) from None

    def remember(self, request: ModelRequest, reply: ModelReply, memory: Json) -> None:
        """Keeps what a later request may refer to instead of sending it again."""

    def write_reply(self, reply: ModelReply, request: ModelRequest) -> HttpResponse:
        """Streamed if the request asked for that. Raises `CannotTest` if this API cannot carry the reply."""
        if reply.raw:
            return replace(self._write_raw(reply.raw.content), status=reply.raw.status)
        body = self._write_body(reply, request)
        if not request.stream:
            return json_response(body)
        return self._write_stream(self._write_events(body, reply, request), request)

    def cut_short(self, reply: ModelReply, request: ModelRequest) -> HttpResponse:
        """A stream that ends cleanly in the middle of its content, or half of a plain body."""
        whole = self.write_reply(reply, request)
        if not self.is_stream(whole):
            return replace(whole, chunks=[whole.body[: len(whole.body) // 2]])
        content = [index for index, chunk in enumerate(whole.chunks[:-1]) if self.content_event.search(chunk)]
        kept = content[(len(content) - 1) // 2] + 1 if content else min(1, len(whole.chunks) - 1)
        return replace(whole, chunks=whole.chunks[:kept])

    def write_error(self, status: int, message: str, code: str | None = None) -> HttpResponse:
        """`code` is OpenAI's name for the error, which each codec puts in its vendor's terms."""
        raise NotImplementedError

    def read_reply(self, response: HttpResponse) -> ModelReply:
        """Never raises: what cannot be read is described in `error`."""
        try:
            text = response.body.decode("utf-8", "replace")
        except OverLimit as refusal:
            return _unreadable(str(refusal), response)
        try:
            body = self._whole_body(response, text)
            error = error_text(body.get("error") or (body if response.status >= 400 else None))
            try:
                reply = self.read_whole(body, _reply_reading())
            except MISSHAPEN:
                if not error:
                    raise
                reply = ModelReply()
            if error:
                reply.error, reply.finish = error, None
            if ABRIDGED in response.headers:
                reply.reading.leave(
                    msg(
                        "parts_left_out_of_recording",
                        "parts that the recording left out, such as calls that the vendor ran,",
                    )
                )
            return reply
        except MISSHAPEN:
            what = f"HTTP {response.status}" if response.status >= 400 else f"not a reply of {self.name}"
            return _unreadable(f"{what}: {clip(text)}", response)

    def is_stream(self, response: HttpResponse) -> bool:
        return sse.is_event_stream(response)

    def read_events(self, body: bytes) -> list[Any]:
        """The JSON of each event in a stream, or its text where that is not JSON."""
        return [parse_json(event.data) for event in sse.read_events(body)]

    def stream_of(self, events: Iterable[Any]) -> HttpResponse:
        """The reverse of `read_events`."""
        return sse.stream_response(map(self._event, events))

    def join_events(self, events: list[Json]) -> Json:
        """The body that a streamed reply would have had without streaming."""
        raise NotImplementedError

    def read_whole(self, body: Json, reading: Reading) -> ModelReply:
        """Reads such a body. It raises one of `MISSHAPEN` for any other."""
        raise NotImplementedError

    def _whole_body(self, response: HttpResponse, text: str) -> Any:
        if not self.is_stream(response):
            value = parse_json(text)
            return self.join_events(value) if isinstance(value, list) else value
        events = self.read_events(response.body)
        body = self.join_events([event for event in events if isinstance(event, dict)])
        # The last event of a broken connection is cut, and no client reads it either.
        whole = events[:-1] if response.dropped else events
        strays = [e for e in whole if e and not isinstance(e, dict) and as_text(e).strip() not in _STREAM_MARKS]
        if strays:
            body[STRAY_EVENTS] = [*body.get(STRAY_EVENTS, ()), *strays]
        return body

    def _read_request(self, body: Json, sent: HttpRequest, memory: Json, reading: Reading) -> ModelRequest:
        """`reading` goes through the conversation with the tables of a reply, to find what is in no known form."""
        raise NotImplementedError

    def _with_system_prompt(self, body: Json, text: str) -> Json:
        """The usual place is among the messages."""
        return body | {"messages": with_system_message(body["messages"], text)}

    def _check_conversation(self, request: ModelRequest) -> None:
        """Raises `BadRequest` in the provider's words, such as for a call without a result."""

    def _write_body(self, reply: ModelReply, request: ModelRequest) -> Json:
        raise NotImplementedError

    def _write_events(self, body: Json, reply: ModelReply, request: ModelRequest) -> Iterable[Json | str]:
        """That body as the events of a stream."""
        raise NotImplementedError

    def _write_stream(self, events: Iterable[Json | str], request: ModelRequest) -> HttpResponse:
        return self.stream_of(events)

    def _write_raw(self, content: Any) -> HttpResponse:
        if isinstance(content, list):
            return self.stream_of(content)
        if not isinstance(content, str):
            return json_response(content)
        whole = HttpResponse(200, {"content-type": "application/json"}, [utf8(content)])
        return sse.stream_response(whole.chunks) if sse.is_event_stream(whole) else whole

    def _event(self, data: Any) -> bytes:
        name = data.get("type") if self.names_events and isinstance(data, dict) else None
        return sse.event(utf8(data) if isinstance(data, str) else data, name if isinstance(name, str) else "")


def _unreadable(why: str, response: HttpResponse) -> ModelReply:
    """The agent may read what towtank cannot, unless it is a refusal or broke off."""
    reply = ModelReply(error=why, is_unread=True)
    if response.status < 400 and not response.dropped:
        reply.reading.leave(msg("noun_the_body", "the body"), why)
    return reply


def _refusal(what_is_wrong: str, error: Exception) -> BadRequest:
    if isinstance(error, BadRequest):
        return error
    shown = ValueError(str(error)) if type(error) is ValueError else error  # It may hold a `Sentence`.
    return BadRequest(f"{what_is_wrong}: {shown!r}")


def error_text(error: Any) -> str | None:
    if error is None:
        return None
    return as_text(error.get("message") or error if isinstance(error, dict) else error)


def updated(settings: Json, changes: Json) -> Json:
    return {key: value for key, value in (settings | changes).items() if value is not None or key not in changes}


def with_system_message(messages: list[Json], content: Any) -> list[Json]:
    """One message in place of those that hold the system prompt. It keeps the role of the first, such as developer."""
    span = system_span([message.get("role") for message in messages])
    first = next(iter(messages[span]), {"role": "system"})
    return [*messages[: span.start], first | {"content": content}, *messages[span.stop :]]


def without_opening_system(messages: list[Json]) -> list[Json]:
    """For an API with a field for the system prompt, which messages at the start may add to."""
    span = system_span([message.get("role") for message in messages])
    return messages[span.stop :] if span.start == 0 else messages


def held_by_server(field: str) -> CannotTest:
    return CannotTest(msg("prompt_held_by_server", "the vendor's server holds the prompt, as {field}", field=field))


def with_body(request: HttpRequest, body: Json) -> HttpRequest:
    headers = {name: value for name, value in request.headers.items() if name != "content-encoding"}
    return replace(request, headers=headers, body=encode_json(body))


def json_object(request: HttpRequest) -> Json | None:
    body = request.json
    return body if isinstance(body, dict) else None


def json_body(request: HttpRequest) -> Json:
    body = json_object(request)
    if body is None:
        raise BadRequest("The request body is not a JSON object.")
    return body
