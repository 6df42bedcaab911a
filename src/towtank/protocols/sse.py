"""Server-sent events."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from towtank.core.lazy_pattern import lazy_pattern
from towtank.protocols.http import HttpResponse, encode_json

_LINE_END = lazy_pattern(rb"\r\n|\n|\r")


class Event(NamedTuple):
    """One event. Its name may be empty."""

    name: str
    data: str


class EventReader:
    """A parser that takes a stream in pieces, which may be cut anywhere."""

    def __init__(self) -> None:
        self._partial: list[bytes] = []
        self._after_return = False
        self._name = ""
        self._data: list[str] = []

    def feed(self, chunk: bytes) -> list[Event]:
        if not chunk:
            return []
        fresh = chunk.removeprefix(b"\n") if self._after_return else chunk
        self._after_return = chunk.endswith(b"\r")
        *lines, rest = _LINE_END.split(fresh)
        if lines:
            lines[0] = b"".join([*self._partial, lines[0]])
            self._partial.clear()
        self._partial.append(rest)
        return list(filter(None, map(self._read_line, lines)))

    def close(self) -> list[Event]:
        """The last event, for servers that leave out the final blank line."""
        return self.feed(b"\n\n\n")

    def _read_line(self, line: bytes) -> Event | None:
        if not line:
            event = Event(self._name, "\n".join(self._data)) if self._data else None
            self._name, self._data = "", []
            return event
        key, _, value = line.decode("utf-8", "replace").removeprefix("\ufeff").partition(":")
        if key == "data":
            self._data.append(value.removeprefix(" "))
        elif key == "event":
            self._name = value.strip()
        return None


def read_events(body: bytes) -> list[Event]:
    reader = EventReader()
    return reader.feed(body) + reader.close()


def is_event_stream(response: HttpResponse) -> bool:
    declared = "event-stream" in response.headers.get("content-type", "")
    start = response.body.lstrip()[:6]
    return start.startswith((b"data:", b"event:", b":")) or (declared and not start.startswith((b"{", b"[")))


def event(data: Any, name: str = "") -> bytes:
    payload = data if isinstance(data, bytes) else encode_json(data)
    return (f"event: {name}\n".encode() if name else b"") + b"data: " + payload + b"\n\n"


def stream_response(events: Iterable[bytes]) -> HttpResponse:
    return HttpResponse(200, {"content-type": "text/event-stream; charset=utf-8"}, list(events))
