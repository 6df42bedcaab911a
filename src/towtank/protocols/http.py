"""HTTP messages, free of any client library."""

from collections.abc import Iterable
from dataclasses import field
from typing import Any
from urllib.parse import urlsplit

from towtank.core.sentences import msg
from towtank.core.settings.services import is_loopback
from towtank.core.values import UNSET, data_class, json_text, parse_json
from towtank.files.limits import mebibytes
from towtank.protocols.compression import decompressed
from towtank.runtime.recorder import over_limit
from towtank.runtime.sizes import MAX_REPLY_BYTES

_LIMIT = mebibytes(MAX_REPLY_BYTES)
TOO_LONG = msg("response_too_long", "the response to a request of the agent did not end within {size}", size=_LIMIT)


@data_class(slots=True)
class HttpRequest:
    """A request with its whole body."""

    method: str
    url: str
    headers: dict[str, str] = field(default_factory=dict)
    """Names are in lower case."""
    body: bytes = b""
    _json: Any = field(default=UNSET, init=False, compare=False, repr=False)

    @property
    def json(self) -> Any:
        """The body's value, or its text if it is not JSON. It is read once, so nobody may change it or the body."""
        if self._json is UNSET:
            self._json = parse_json(decompressed(self.body, self.headers).decode("utf-8", "replace"))
        return self._json

    @property
    def path(self) -> str:
        return urlsplit(self.url).path

    @property
    def host(self) -> str:
        return urlsplit(self.url).hostname or ""

    @property
    def is_loopback(self) -> bool:
        return is_loopback(self.host)


@data_class(slots=True)
class HttpResponse:
    """A response, with its body in the pieces in which it came or is to be sent."""

    status: int
    headers: dict[str, str] = field(default_factory=dict)
    """Names are in lower case."""
    chunks: list[bytes] = field(default_factory=list)
    dropped: bool = False
    """The connection broke after these chunks."""
    _taken: int = field(default=0, init=False, compare=False, repr=False)

    def take(self, chunk: bytes) -> None:
        """Adds a chunk as it arrives. Past the limit, all is let go and OverLimit is raised."""
        self._taken += len(chunk)
        if self.is_too_long:
            self.chunks.clear()
            self.dropped = True
            raise over_limit(TOO_LONG)
        self.chunks.append(chunk)

    def take_all(self, chunks: Iterable[bytes]) -> "HttpResponse":
        for chunk in chunks:
            self.take(chunk)
        return self

    @property
    def is_too_long(self) -> bool:
        return self._taken > MAX_REPLY_BYTES

    @property
    def body(self) -> bytes:
        return decompressed(b"".join(self.chunks), self.headers)


def is_http_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def utf8(text: str) -> bytes:
    """A lone surrogate has no UTF-8 form, but its backslash escape is valid JSON."""
    return text.encode("utf-8", "backslashreplace")


def encode_json(value: Any) -> bytes:
    return utf8(json_text(value))


def json_response(value: Any, status: int = 200) -> HttpResponse:
    return HttpResponse(status, {"content-type": "application/json"}, [encode_json(value)])


def shown_url(url: str) -> str:
    """Without a login and a query, where keys are often put."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
