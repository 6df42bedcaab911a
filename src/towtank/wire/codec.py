"""A model exchange in one form, and what a codec does to translate it."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal

from towtank.core.messages import Message, ToolCall, ToolSpec
from towtank.core.values import parse_json
from towtank.wire.http import HttpRequest, HttpResponse, decompressed, encode_json

Finish = Literal["stop", "tool_calls", "length", "filtered"]


class BadRequest(ValueError):
    """A request that a provider would refuse."""

    def __init__(self, message: str, status: int = 400, code: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.code = code


@dataclass(slots=True)
class ModelRequest:
    model: str
    messages: list[Message]
    """The whole conversation, with the system prompt first, also where the server holds part of it."""
    tools: list[ToolSpec] = field(default_factory=list)
    params: dict[str, Any] = field(default_factory=dict)
    """The other settings, such as temperature, apart from those that only choose streaming."""
    stream: bool = False
    body: dict[str, Any] = field(default_factory=dict)
    """As it was sent."""

    def as_input(self) -> dict[str, Any]:
        return {"messages": self.messages, "tools": self.tools, "params": self.params}


@dataclass(slots=True)
class ModelReply:
    text: str | None = None
    tool_calls: list[ToolCall] = field(default_factory=list)
    finish: Finish | None = None
    """None when the reply broke off."""
    usage: dict[str, Any] | None = None
    """As in `Step.usage`."""
    reasoning: str | None = None
    error: str | None = None
    id: str = ""

    def as_output(self) -> dict[str, Any]:
        output: dict[str, Any] = {"text": self.text or "", "tool_calls": self.tool_calls}
        return output | {"reasoning": self.reasoning} if self.reasoning else output


class Codec:
    """One model API. `memory` is what its server would remember of a trial; the codec owns what it puts there."""

    name: ClassVar[str]

    def recognises(self, path: str) -> bool:
        """Whether a POST to this path asks a model for a reply, whatever the host."""
        raise NotImplementedError

    def read_request(self, request: HttpRequest, memory: dict[str, Any]) -> ModelRequest:
        """Raises `BadRequest` if the body cannot be read."""
        raise NotImplementedError

    def route(self, path: str) -> str:
        """The part of the path that follows the base URL, as the vendor's SDK takes that."""
        raise NotImplementedError

    def with_settings(
        self, request: HttpRequest, model: str | None, temperature: float | None, params: dict[str, Any]
    ) -> HttpRequest:
        """A copy with these settings in place of its own. A parameter that is None is removed."""
        given = {key: value for key, value in (("model", model), ("temperature", temperature)) if value is not None}
        body = json_body(request) | given | params
        kept = {key: value for key, value in body.items() if value is not None or key not in params}
        headers = {name: value for name, value in request.headers.items() if name != "content-encoding"}
        return replace(request, headers=headers, body=encode_json(kept))

    def validate(self, request: ModelRequest) -> None:
        """Raises `BadRequest` for a conversation that the provider would refuse."""

    def remember(self, request: ModelRequest, reply: ModelReply, memory: dict[str, Any]) -> None:
        """Keeps what a later request may refer to instead of sending it again."""

    def write_reply(self, reply: ModelReply, request: ModelRequest) -> HttpResponse:
        """Streamed if the request asked for that."""
        raise NotImplementedError

    def write_error(self, status: int, message: str, code: str | None = None) -> HttpResponse:
        raise NotImplementedError

    def read_reply(self, response: HttpResponse) -> ModelReply:
        """Never raises: what cannot be read is described in `error`."""
        raise NotImplementedError


def json_body(request: HttpRequest) -> dict[str, Any]:
    body = parse_json(decompressed(request.body, request.headers).decode("utf-8", "replace"))
    if not isinstance(body, dict):
        raise BadRequest("The request body is not a JSON object.")
    return body


def fragments(text: str, count: int = 3) -> list[str]:
    """A streamed text comes in several pieces, as it would from a model, so that joining them is under test."""
    size = max(1, -(-len(text) // count))
    return [text[start : start + size] for start in range(0, len(text), size)]
