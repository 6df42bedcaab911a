"""The content encodings of HTTP bodies.

Brotli and zstd need a library, which towtank does not install: an agent that can read such a body has one.
"""

import functools
import importlib
import io
import zlib
from contextlib import suppress
from typing import Any

from towtank.core.sentences import msg
from towtank.files.limits import mebibytes
from towtank.runtime.recorder import over_limit
from towtank.runtime.sizes import MAX_REPLY_BYTES

RAW_DEFLATE = "raw deflate"
"""What some servers send as `deflate`: the data without zlib's header."""
_WINDOW_BITS = {"gzip": zlib.MAX_WBITS | 16, "deflate": zlib.MAX_WBITS, RAW_DEFLATE: -zlib.MAX_WBITS}
_LIBRARIES = {"br": ("brotlicffi", "brotli"), "zstd": ("compression.zstd", "backports.zstd", "zstandard")}
_MOST_MEMBERS = 4096
"""Of a gzip body. Empty members unpack to nothing, so the limit on size does not bound their number."""
_BLOCK_BYTES = 2**16


def encoding_of(body: bytes, headers: dict[str, str]) -> str:
    """Empty if the headers name none."""
    name = headers.get("content-encoding", "").strip().lower()
    if name == "deflate" and _unzipped(body) is None:
        return RAW_DEFLATE
    return {"x-gzip": "gzip", "identity": ""}.get(name, name)


def is_supported(encoding: str) -> bool:
    return encoding in _WINDOW_BITS or _library(encoding) is not None


def decompressed(body: bytes, headers: dict[str, str]) -> bytes:
    """As much as can be read. A body that a client has already decoded comes back unchanged."""
    if "content-encoding" not in headers or not is_supported(encoding := encoding_of(body, headers)):
        return body
    read = {RAW_DEFLATE: _from_raw_deflate, "br": _from_brotli, "zstd": _from_zstd}.get(encoding, _unzipped)
    content = read(body)
    return body if content is None else content


def compressed(chunks: list[bytes], encoding: str, *, is_whole: bool) -> list[bytes]:
    """In gzip or deflate, each chunk can be unpacked as it arrives. The encoding must be supported."""
    if encoding not in _WINDOW_BITS:
        return [_library(encoding).compress(b"".join(chunks))]
    packer = zlib.compressobj(1, wbits=_WINDOW_BITS[encoding])
    packed = [packer.compress(chunk) + packer.flush(zlib.Z_SYNC_FLUSH) for chunk in chunks or [b""]]
    if is_whole:
        packed[-1] += packer.flush()
    return packed


@functools.lru_cache(16)
def _library(encoding: str) -> Any:
    for name in _LIBRARIES.get(encoding, ()):
        with suppress(ImportError):
            return importlib.import_module(name)
    return None


def _unzipped(body: bytes) -> bytes | None:
    """gzip may come as several members, one after another."""
    content, rest = bytearray(), body
    for _ in range(_MOST_MEMBERS):
        unpacker = zlib.decompressobj(wbits=zlib.MAX_WBITS | 32)
        try:
            content += unpacker.decompress(rest, MAX_REPLY_BYTES + 1 - len(content))
        except zlib.error:
            return None if rest is body else bytes(content)
        _require_within_limit(content)
        rest = unpacker.unused_data
        if not rest:
            return bytes(content)
    raise over_limit(msg("body_too_split", "a compressed HTTP body has more than {most:,} parts", most=_MOST_MEMBERS))


def _from_raw_deflate(body: bytes) -> bytes | None:
    """Like Brotli it has no signature, so only a proper end tells it from a body that is not packed."""
    unpacker = zlib.decompressobj(wbits=-zlib.MAX_WBITS)
    try:
        content = unpacker.decompress(body, MAX_REPLY_BYTES + 1)
    except zlib.error:
        return None
    _require_within_limit(content)
    return content if unpacker.eof and not unpacker.unused_data else None


def _from_brotli(body: bytes) -> bytes | None:
    library = _library("br")
    unpacker = library.Decompressor()
    try:
        content: bytes = unpacker.process(body, output_buffer_limit=MAX_REPLY_BYTES + 1)
    except (library.error, TypeError):  # Before 1.2, the library takes no limit.
        return None
    _require_within_limit(content)
    return content if unpacker.is_finished() else None


def _from_zstd(body: bytes) -> bytes | None:
    library, content = _library("zstd"), bytearray()
    with suppress(library.ZstdError, EOFError), library.open(io.BytesIO(body), "rb") as stream:
        while block := stream.read(_BLOCK_BYTES):
            content += block
            _require_within_limit(content)
        return bytes(content)
    return None


def _require_within_limit(content: bytes | bytearray) -> None:
    if len(content) > MAX_REPLY_BYTES:
        size = mebibytes(MAX_REPLY_BYTES)
        raise over_limit(msg("body_too_large", "a compressed HTTP body unpacks to more than {size}", size=size))
