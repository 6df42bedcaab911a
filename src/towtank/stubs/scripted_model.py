"""A script as a plain object, for a harness that takes its model client as an argument."""

from collections.abc import AsyncIterator, Iterator
from types import SimpleNamespace
from typing import Any

from towtank.core.errors import CannotTest
from towtank.core.recorder import position
from towtank.core.script import ScriptedReply
from towtank.core.shape import converter
from towtank.core.values import UNSET, count, parse_json, plain
from towtank.stubs.model_calls import ModelCall
from towtank.stubs.script import Script
from towtank.wire import sse
from towtank.wire.chat import ChatCodec
from towtank.wire.http import HttpResponse

_CLIENT_OPTIONS = ("timeout", "extra_headers", "extra_query")


class Fields(dict[str, Any]):
    """A JSON object that also reads as the OpenAI SDK's objects do, where an absent field is None."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self.get(name)

    def model_dump(self, *, exclude_none: bool = False, **_: Any) -> dict[str, Any]:
        return {key: plain(value) for key, value in self.items() if value is not None or not exclude_none}

    to_dict = model_dump


class ScriptedModel:
    """Serves replies in order, written as in a suite's `script`, and keeps a copy of every request.

    Call it as `model(messages, tools=...)` to get the assistant's message, or hand it over in place of an OpenAI client
    (`model.aio` in place of an async one). Made without replies, it serves the script of the running case.
    """

    def __init__(self, replies: Any = UNSET) -> None:
        self._script = None if replies is UNSET else Script()
        if self._script:
            self._script.add(converter(tuple[ScriptedReply, ...])(replies, "", 0, "script"))
        self.requests: list[dict[str, Any]] = []
        self.chat = SimpleNamespace(completions=SimpleNamespace(create=self._create))
        self.aio = SimpleNamespace(chat=SimpleNamespace(completions=SimpleNamespace(create=self._create_async)))

    @property
    def remaining(self) -> int:
        return len(self._script.left_over()) if self._script else 0

    def __call__(self, messages: Any, tools: Any = None, **params: Any) -> Any:
        return self._create(messages=messages, **({"tools": tools} if tools else {}), **params).choices[0].message

    def _create(self, **arguments: Any) -> Any:
        body = plain({key: value for key, value in arguments.items() if key not in _CLIENT_OPTIONS})
        self.requests.append(body)
        response = self._respond(body)
        if response.status >= 400:
            raise ValueError(ChatCodec().read_reply(response).error)
        if body.get("stream"):
            events = sse.read_events(response.body)
            return iter([_fields(parse_json(event.data)) for event in events if event.data != "[DONE]"])
        return _fields(parse_json(response.body.decode()))

    async def _create_async(self, **arguments: Any) -> Any:
        result = self._create(**arguments)
        return _one_by_one(result) if arguments.get("stream") else result

    def _respond(self, body: dict[str, Any]) -> HttpResponse:
        codec, at = ChatCodec(), position.get()
        request = codec.read_body(body)
        if self._script is None:
            if at is None or at.recorder.stand.script is None:
                raise CannotTest("this ScriptedModel has no replies of its own, and no running case has a script")
            return ModelCall(at, codec, request).from_script()
        call = ModelCall(at, codec, request) if at else None
        codec.validate(request)
        if (scripted := self._script.take(0)) is None:
            reason = f"the script ran out after {count(self._script.served, 'reply', 'replies')}"
            raise at.recorder.stop("fail", "script", reason) if at else AssertionError(reason)
        reply = self._script.as_reply(scripted, request)
        if call:
            call.finish(reply, "script")
            call.stand.require_way_in(asked["name"] for asked in reply.tool_calls)
        return codec.write_reply(reply, request)


def _fields(value: Any) -> Any:
    if isinstance(value, dict):
        return Fields({key: _fields(item) for key, item in value.items()})
    return [_fields(item) for item in value] if isinstance(value, list) else value


async def _one_by_one(chunks: Iterator[Any]) -> AsyncIterator[Any]:
    for chunk in chunks:
        yield chunk
