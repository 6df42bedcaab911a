"""HTTP messages, free of any client library."""

import ipaddress
import json
import zlib
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit


@dataclass(slots=True)
class HttpRequest:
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
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"


@dataclass(slots=True)
class HttpResponse:
    status: int
    headers: dict[str, str] = field(default_factory=dict)
    """Names are in lower case."""
    chunks: list[bytes] = field(default_factory=list)
    dropped: bool = False
    """The connection broke after these chunks."""

    @property
    def body(self) -> bytes:
        return decompressed(b"".join(self.chunks), self.headers)


def decompressed(body: bytes, headers: dict[str, str]) -> bytes:
    """As much as can be read. A body that a client has already decoded comes back unchanged."""
    if headers.get("content-encoding") not in ("gzip", "deflate"):
        return body
    try:
        return zlib.decompressobj(wbits=zlib.MAX_WBITS | 32).decompress(body)
    except zlib.error:
        return body


def encode_json(value: Any) -> bytes:
    # A lone surrogate has no UTF-8 form, but its backslash escape is valid JSON.
    return json.dumps(value, ensure_ascii=False).encode("utf-8", "backslashreplace")


def json_response(value: Any, status: int = 200) -> HttpResponse:
    return HttpResponse(status, {"content-type": "application/json"}, [encode_json(value)])
