"""The standard library's `urllib.request`."""

import functools
import io
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from towtank.stubs.gateway import intercept, is_of_interest
from towtank.stubs.outcomes import Forward, NetworkFailure
from towtank.stubs.patches import Patches
from towtank.stubs.plans import carry_out
from towtank.wire.http import HttpRequest, HttpResponse


def install(patches: Patches, urllib: ModuleType) -> None:
    patches.wrap(urllib, "AbstractHTTPHandler.do_open", functools.partial(_opening, urllib))


def _opening(urllib: Any, send: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(send)
    def do_open(handler: Any, connection_class: Any, request: Any, **options: Any) -> Any:
        if not is_of_interest(request.get_method(), request.full_url):
            return send(handler, connection_class, request, **options)
        headers = {name.lower(): str(value) for name, value in request.header_items()}
        sent = HttpRequest(request.get_method(), request.full_url, headers, _body(request.data))
        outcome = carry_out(intercept(sent))
        if isinstance(outcome, NetworkFailure):
            refused = urllib.URLError(ConnectionRefusedError("Connection refused"))
            raise TimeoutError("timed out") if outcome.kind == "timeout" else refused
        if isinstance(outcome, HttpResponse):
            return _response(urllib, request, outcome, _served(urllib, outcome))
        if request.data is not None:
            request.data = outcome.request.body
            request.add_unredirected_header("Content-length", str(len(outcome.request.body)))
        try:
            real = send(handler, connection_class, request, **options)
        except BaseException as error:
            outcome.on_error(error)
            raise
        seen = HttpResponse(real.status, {name.lower(): value for name, value in real.headers.items()})
        return _response(urllib, request, seen, _watched(real, seen, outcome))

    return do_open


def _body(data: Any) -> bytes:
    if data is None or isinstance(data, bytes | bytearray):
        return bytes(data or b"")
    return bytes(data.read()) if hasattr(data, "read") else b"".join(data)


def _served(urllib: Any, response: HttpResponse) -> Iterator[bytes]:
    yield from response.chunks
    if response.dropped:
        raise urllib.http.client.IncompleteRead(b"")


def _watched(real: Any, seen: HttpResponse, forward: Forward) -> Iterator[bytes]:
    try:
        while chunk := real.read1(65536):
            seen.chunks.append(chunk)
            yield chunk
    except Exception:
        seen.dropped = True
        raise
    finally:
        real.close()
        forward.on_response(seen)


def _response(urllib: Any, request: Any, head: HttpResponse, chunks: Iterator[bytes]) -> Any:
    client = urllib.http.client
    headers = client.HTTPMessage()
    for name, value in head.headers.items():
        headers[name] = value
    response = urllib.addinfourl(io.BufferedReader(ChunkReader(chunks)), headers, request.full_url, head.status)
    response.msg = response.reason = client.responses.get(head.status, "")
    response.getheader, response.getheaders = headers.get, headers.items
    return response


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
