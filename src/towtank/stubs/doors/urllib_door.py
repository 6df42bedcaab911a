"""The standard library's `urllib.request`."""

import functools
import io
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from towtank.core.limits import MAX_REPLY_BYTES
from towtank.stubs.doors.bodies import ChunkReader, read_body, without_framing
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
        sent = HttpRequest(request.get_method(), request.full_url, headers, read_body(request.data))

        def open_real(wanted: HttpRequest) -> tuple[Any, HttpResponse]:
            copy = urllib.Request(wanted.url, None if request.data is None else wanted.body, method=wanted.method)
            if wanted.url == request.full_url:
                copy.host, copy.selector, copy._tunnel_host = request.host, request.selector, request._tunnel_host
            copy.timeout = request.timeout
            copy.headers = {name.title(): value for name, value in without_framing(wanted.headers).items()}
            secure = copy.type == "https"
            if wanted.url.startswith(f"{request.type}:"):
                real = send(handler, connection_class, copy, **options)
            else:
                real = send(handler, getattr(urllib.http.client, f"HTTP{'S' * secure}Connection"), copy)
            return real, HttpResponse(real.status, {name.lower(): value for name, value in real.headers.items()})

        def fetch(wanted: HttpRequest) -> HttpResponse:
            real, seen = open_real(wanted)
            with real:
                # Only a read of the whole notices a body that is shorter than its stated length.
                is_modest = real.length is not None and real.length <= MAX_REPLY_BYTES
                seen.take(real.read(None if is_modest else MAX_REPLY_BYTES + 1))
            return seen

        timeout = request.timeout if isinstance(request.timeout, int | float) else None
        outcome = carry_out(intercept(sent, timeout), fetch)
        if isinstance(outcome, NetworkFailure):
            refused = urllib.URLError(ConnectionRefusedError("Connection refused"))
            raise TimeoutError("timed out") if outcome.kind == "timeout" else refused
        if isinstance(outcome, HttpResponse):
            return _response(urllib, request, outcome, _served(urllib, outcome))
        try:
            real, seen = open_real(outcome.request)
        except BaseException as error:
            outcome.on_error(error)
            raise
        return _response(urllib, request, seen, _watched(real, seen, outcome))

    return do_open


def _served(urllib: Any, response: HttpResponse) -> Iterator[bytes]:
    yield from response.chunks
    if response.dropped:
        raise urllib.http.client.IncompleteRead(b"")


def _watched(real: Any, seen: HttpResponse, forward: Forward) -> Iterator[bytes]:
    try:
        while chunk := real.read1(65536):
            seen.take(chunk)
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
