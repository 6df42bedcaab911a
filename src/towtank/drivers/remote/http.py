"""An agent behind an HTTP endpoint of any shape."""

import html
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar
from urllib.parse import urlencode

from towtank.core.agent import Answer
from towtank.core.errors import AgentFailure, unknown_name
from towtank.core.sentences import msg
from towtank.core.shape import BadKey
from towtank.core.values import as_text, data_class, parse_json
from towtank.drivers.answers import reported_error
from towtank.drivers.remote.base import RemoteSession, RemoteSpec
from towtank.drivers.remote.paths import ReplyPaths
from towtank.drivers.remote.templates import (
    INPUT_NOT_SENT,
    fill,
    fill_text,
    percent_encoded,
    placeholders,
)
from towtank.protocols.sse import Event, read_events

if TYPE_CHECKING:
    from towtank.drivers.remote.client import Response

_METHODS = ("POST", "GET", "PUT", "PATCH")
_NOT_JSON = msg("body_not_json", '"body" is not valid JSON. Write it as a mapping, with "{{{{input}}}}" in quotes.')
_LIKE_JSON = re.compile(r'\s*(\{\s*"|\[\s*["{])')
_LIKE_EVENTS = re.compile(r"\s*(data|event):.*\n", re.S)


@data_class(kw_only=True)
class Http(ReplyPaths, RemoteSpec):
    """`{http: ...}`: a request template, and JSONPaths into the answer."""

    key: ClassVar[str] = "http"
    settings: ClassVar[tuple[str, ...]] = ("body",)

    method: str = "POST"
    body: Any = None

    def __post_init__(self) -> None:
        RemoteSpec.__post_init__(self)
        ReplyPaths.__post_init__(self)
        self.method = self.method.upper()
        if self.method not in _METHODS:
            raise BadKey("method", unknown_name(msg("noun_method", "method"), self.method, _METHODS))
        # JSON that is written as text is filled as a structure too, or a quote in the input would break it.
        if isinstance(self.body, str) and (_LIKE_JSON.match(self.body) or "json" in self.content_type):
            text = self.body
            self.body = parse_json(text)
            if self.body is text:
                raise BadKey("body", _NOT_JSON)
        used = placeholders(self.written_settings())
        if (self.body is not None or self.method == "GET") and not used & {"input", "messages"}:
            raise BadKey("body", INPUT_NOT_SENT + msg("put_input_in_body", ' Put "{{{{input}}}}" in "body" or "url".'))
        self.require_conversation_id(used)

    @property
    def content_type(self) -> str:
        return next((value.lower() for name, value in self.headers.items() if name.lower() == "content-type"), "")


class HttpSession(RemoteSession, form=Http):
    """A session that fills in the suite's request for each turn."""

    spec: Http
    whole_request = "body"

    async def ask(self, text: str) -> Answer:
        spec = self.spec
        body = self._body(text)
        headers = {"content-type": "text/plain; charset=utf-8"} if isinstance(body, bytes) else {}
        if self.options.stream:
            headers["accept"] = "text/event-stream, */*;q=0.5"
        async with self.send(spec.method, spec.url, body, headers) as response:
            values, is_stream = await self._values(response)
        self.conversation_id = spec.read_conversation_id(values, self.conversation_id)
        return spec.read(values, is_stream=is_stream)

    def _body(self, text: str) -> Any:
        template, kind = self.spec.body, self.spec.content_type
        if template is None and self.spec.method == "GET":
            return None
        is_form = "x-www-form-urlencoded" in kind
        if isinstance(template, str):
            escape: Callable[[str], str] = html.escape if "xml" in kind else str
            filled = fill_text(template, self.values, percent_encoded if is_form else escape)
            return filled.encode("utf-8", "backslashreplace")
        usual = {"input": text, "session_id": self.options.session_id}
        body = usual if template is None else fill(template, self.values)
        if is_form and isinstance(body, dict):
            fields = {name: "" if value is None else as_text(value) for name, value in body.items()}
            return urlencode(fields, errors="backslashreplace").encode()
        return body

    async def _values(self, response: "Response") -> tuple[list[Any], bool]:
        stream = _Stream(self.spec)
        if response.is_stream:
            async for event in response.events():
                if not stream.take(event):
                    break
            return stream.values(), True
        if "json" in response.content_type:
            return [await response.json()], False
        text = await response.text()
        if not text:
            raise AgentFailure(msg("response_empty", "the agent answered with an empty body"))
        if _LIKE_EVENTS.match(text):
            all(map(stream.take, read_events(text.encode())))
            return stream.values(), True
        value = parse_json(text)
        is_json = self.spec.reply or (isinstance(value, dict) and value.keys() & {"reply", "error"})
        return [value if is_json else text], False


class _Stream:
    """The events of a streamed answer, as JSON values."""

    def __init__(self, paths: ReplyPaths) -> None:
        self._paths = paths
        self._pieces: list[tuple[Any, str]] = []
        """Each event's value, and its data as it came."""

    def take(self, event: Event) -> bool:
        """Returns whether the stream goes on."""
        if event.data.strip() == "[DONE]":
            return False
        value = parse_json(event.data)
        value = value if isinstance(value, dict | list | str) else event.data
        if event.name == "error":
            raise reported_error(value)
        if event.name not in ("", "message"):
            value = {"event": event.name} | (value if isinstance(value, dict) else {"data": value})
        self._paths.raise_reported_error(value)
        if event.data or value:
            self._pieces.append((value, event.data))
        return event.name != "done"

    def values(self) -> list[Any]:
        """Among pieces of bare text, one such as `[1]` or `"yes"` is text too, although it reads as JSON."""
        if not self._paths.reply and any(value is data and data.strip() for value, data in self._pieces):
            return [data if _could_be_text(value) else value for value, data in self._pieces]
        return [value for value, _ in self._pieces if value != ""]


def _could_be_text(value: Any) -> bool:
    """A mapping with keys reports something, also in a list."""
    return not any(isinstance(item, dict) and item for item in (value if isinstance(value, list) else [value]))
