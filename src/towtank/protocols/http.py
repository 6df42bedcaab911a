"""HTTP messages, free of any client library."""

import json
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from towtank.core.sentences import msg
from towtank.core.settings.services import is_loopback
from towtank.files.limits import mebibytes
from towtank.runtime.recorder import over_limit
from towtank.runtime.sizes import MAX_REPLY_BYTES

_LIMIT = mebibytes(MAX_REPLY_BYTES)
TOO_LONG = msg("response_too_long", "the response to a request of the agent did not end within {size}", size=_LIMIT)
_MOST_MEMBERS = 4096
_encode = json.JSONEncoder(ensure_ascii=False).encode


@dataclass(slots=True)
class HttpRequest:
    """A request with its whole body."""

    method: str
    url: str
    headers: dict[str, str] = field(default_factory=dict)
    """Names are in lower case."""
    body: bytes = b""

    @property
    def path(self) -> str:
        return urlsplit(self.url).path

    @property
    def host(self) -> str:
        return urlsplit(self.url).hostname or ""

    @property
    def is_loopback(self) -> bool:
        return is_loopback(self.host)


@dataclass(slots=True)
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


def content_encoding(headers: dict[str, str]) -> str:
    name = headers.get("content-encoding", "").strip().lower()
    return "gzip" if name == "x-gzip" else name


def decompressed(body: bytes, headers: dict[str, str]) -> bytes:
    """As much as can be read. A body that a client has already decoded comes back unchanged."""
    if "content-encoding" not in headers or content_encoding(headers) not in ("gzip", "deflate"):
        return body
    content, rest = bytearray(), body
    # gzip may come as several members, one after another.
    for _ in range(_MOST_MEMBERS):
        unpacker = zlib.decompressobj(wbits=zlib.MAX_WBITS | 32)
        try:
            content += unpacker.decompress(rest, MAX_REPLY_BYTES + 1 - len(content))
        except zlib.error:
            return body if rest is body else bytes(content)
        if len(content) > MAX_REPLY_BYTES:
            raise over_limit(msg("body_too_large", "a compressed HTTP body unpacks to more than {size}", size=_LIMIT))
        rest = unpacker.unused_data
        if not rest:
            return bytes(content)
    raise over_limit(msg("body_too_split", "a compressed HTTP body has more than {most:,} parts", most=_MOST_MEMBERS))


def compressed(response: HttpResponse, encoding: str) -> HttpResponse:
    """In gzip or deflate. Each chunk can be unpacked as it arrives."""
    packer = zlib.compressobj(1, wbits=zlib.MAX_WBITS | (16 if encoding == "gzip" else 0))
    chunks = [packer.compress(chunk) + packer.flush(zlib.Z_SYNC_FLUSH) for chunk in response.chunks or [b""]]
    if not response.dropped:
        chunks[-1] += packer.flush()
    return HttpResponse(response.status, response.headers | {"content-encoding": encoding}, chunks, response.dropped)


def utf8(text: str) -> bytes:
    """A lone surrogate has no UTF-8 form, but its backslash escape is valid JSON."""
    return text.encode("utf-8", "backslashreplace")


def encode_json(value: Any) -> bytes:
    return utf8(_encode(value))


def json_response(value: Any, status: int = 200) -> HttpResponse:
    return HttpResponse(status, {"content-type": "application/json"}, [encode_json(value)])
