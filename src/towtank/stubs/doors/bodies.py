"""Request and response bodies, as the doors that are built on http.client need them."""

import io
from collections.abc import Iterator
from typing import Any


def read_body(data: Any) -> bytes:
    data = data.read() if hasattr(data, "read") else data or b""
    pieces = [data] if isinstance(data, str | bytes | bytearray | memoryview) else data
    return b"".join(piece.encode() if isinstance(piece, str) else piece for piece in pieces)


def without_framing(headers: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in headers.items() if name not in ("content-length", "transfer-encoding")}


class ChunkReader(io.RawIOBase):
    """A file over chunks that come one at a time."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._rest = b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or next(filter(None, self._chunks), b"")
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        return size

    def close(self) -> None:
        getattr(self._chunks, "close", lambda: None)()
        super().close()
