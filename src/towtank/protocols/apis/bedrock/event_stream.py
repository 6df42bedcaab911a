"""AWS's binary event stream. An event is `{kind: payload}`, as boto3 yields it."""

import struct
import zlib
from typing import Any

from towtank.core.values import parse_json
from towtank.protocols.http import encode_json, utf8

CONTENT_TYPE = "application/vnd.amazon.eventstream"
_PRELUDE = struct.Struct(">III")
"""The length of the frame, that of its headers, and the checksum of the two."""
_STRING = 7
_FIXED_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}
"""By a header's type. The others state their size."""


def write_event(event: Any) -> bytes:
    """Anything but one kind with its payload is sent as it is, so that a script can break the stream."""
    if not (isinstance(event, dict) and len(event) == 1):
        return utf8(event) if isinstance(event, str) else encode_json(event)
    [(kind, payload)] = event.items()
    category = "exception" if str(kind).endswith("Exception") else "event"
    headers = {f":{category}-type": str(kind), ":content-type": "application/json", ":message-type": category}
    head = b"".join(_write_header(name.encode(), utf8(value)) for name, value in headers.items())
    body = encode_json(payload)
    lengths = struct.pack(">II", _PRELUDE.size + len(head) + len(body) + 4, len(head))
    frame = lengths + _checksum(lengths) + head + body
    return frame + _checksum(frame)


def read_events(body: bytes) -> list[Any]:
    """What is no event comes as text. So does all that follows a damaged frame."""
    events: list[Any] = []
    start = 0
    while len(body) - start > _PRELUDE.size:
        length, head_length, _ = _PRELUDE.unpack_from(body, start)
        frame = body[start : start + length]
        if len(frame) < length or length < _PRELUDE.size + head_length + 4 or frame[-4:] != _checksum(frame[:-4]):
            break
        content = frame[_PRELUDE.size : -4]
        headers = _read_headers(content[:head_length])
        kind = headers.get(b":event-type") or headers.get(b":exception-type")
        events.append({_text(kind): parse_json(_text(content[head_length:]))} if kind else _text(content))
        start += length
    return [*events, _text(body[start:])] if body[start:] else events


def _write_header(name: bytes, value: bytes) -> bytes:
    return bytes([len(name)]) + name + struct.pack(">BH", _STRING, len(value)) + value


def _read_headers(head: bytes) -> dict[bytes, bytes]:
    headers = {}
    while head:
        name, rest = head[1 : 1 + head[0]], head[1 + head[0] :]
        if rest[0] in _FIXED_SIZES:
            start, size = 1, _FIXED_SIZES[rest[0]]
        else:
            start, size = 3, int.from_bytes(rest[1:3])
        headers[name], head = rest[start : start + size], rest[start + size :]
    return headers


def _checksum(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(4)


def _text(data: bytes) -> str:
    return data.decode("utf-8", "replace")
