"""The hook on the transports of lm15, the model client inside DSPy, which speaks HTTP over sockets of its own."""

import dataclasses
import functools
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from http.client import responses
from types import ModuleType
from typing import Any

from towtank.intercept.flow import CallFlow, Forward, NetworkFailure, Outcome, run_flow, run_flow_async
from towtank.intercept.http.gateway import intercept, is_of_interest
from towtank.intercept.http.headers import from_lines, from_written_lines, to_lines, without_framing
from towtank.patching.patches import Function, Patches, around, around_async
from towtank.protocols.http import HttpRequest, HttpResponse
from towtank.runtime.recorder import unwatched


def install(patches: Patches, lm15: ModuleType) -> None:
    patches.wrap(lm15, "StdlibTransport.stream", around(functools.partial(_open, lm15)))
    patches.wrap(lm15, "StdlibAsyncTransport._do_stream", around_async(functools.partial(_open_async, lm15)))


def _open(lm15: Any, send: Function, transport: Any, request: Any) -> Any:
    if not is_of_interest(request.method, request.url):
        return send(transport, request)

    def fetch(wanted: HttpRequest) -> HttpResponse:
        with unwatched(), send(transport, _rebuilt(request, wanted)) as real:
            return _head(real).take_all(real)

    outcome = run_flow(_intercept(transport, request), fetch)
    if not isinstance(outcome, Forward):
        return lm15.TransportResponse(**_served(lm15, outcome), chunks=_chunks(lm15, outcome), release=bool)
    with outcome.reporting_failure(), unwatched():
        real = send(transport, _rebuilt(request, outcome.request))
    seen = _head(real)

    def watched() -> Iterator[bytes]:
        with _noting_drop(seen):
            for chunk in real:
                seen.take(chunk)
                yield chunk

    def release(_: bool) -> None:
        real.close()
        outcome.report(seen)

    return lm15.TransportResponse(**_fields(seen), chunks=watched(), release=release)


async def _open_async(lm15: Any, send: Function, transport: Any, request: Any) -> Any:
    if not is_of_interest(request.method, request.url):
        return await send(transport, request)

    async def fetch(wanted: HttpRequest) -> HttpResponse:
        with unwatched():
            async with await send(transport, _rebuilt(request, wanted)) as real:
                seen = _head(real)
                async for chunk in real:
                    seen.take(chunk)
                return seen

    outcome = await run_flow_async(_intercept(transport, request), fetch)
    if not isinstance(outcome, Forward):
        chunks = _one_by_one(_chunks(lm15, outcome))
        return lm15.AsyncTransportResponse(**_served(lm15, outcome), chunks=chunks, release=_nothing_to_release)
    with outcome.reporting_failure(), unwatched():
        real = await send(transport, _rebuilt(request, outcome.request))
    seen = _head(real)

    async def watched() -> AsyncIterator[bytes]:
        with _noting_drop(seen):
            async for chunk in real:
                seen.take(chunk)
                yield chunk

    async def release(_: bool) -> None:
        await real.aclose()
        outcome.report(seen)

    return lm15.AsyncTransportResponse(**_fields(seen), chunks=watched(), release=release)


def _intercept(transport: Any, request: Any) -> CallFlow[Outcome]:
    sent = HttpRequest(request.method, request.url, from_written_lines(request.headers), request.body)
    return intercept(sent, request.read_timeout or transport._read_timeout)


def _rebuilt(original: Any, request: HttpRequest) -> Any:
    headers = list(without_framing(request.headers).items())
    return dataclasses.replace(original, url=request.url, headers=headers, body=request.body)


def _head(real: Any) -> HttpResponse:
    """The transport has already undone any compression."""
    return HttpResponse(real.status, from_lines(line for line in real.headers if line[0].lower() != "content-encoding"))


def _fields(head: HttpResponse) -> dict[str, Any]:
    reason = responses.get(head.status, "")
    return {"status": head.status, "reason": reason, "headers": to_lines(head.headers), "http_version": "HTTP/1.1"}


def _served(lm15: Any, outcome: HttpResponse | NetworkFailure) -> dict[str, Any]:
    if isinstance(outcome, HttpResponse):
        return _fields(outcome)
    if outcome.kind == "timeout":
        raise lm15.ReadTimeout("read timed out")
    raise lm15.ConnectError("Connection refused")


def _chunks(lm15: Any, response: Any) -> Iterator[bytes]:
    yield from [response.body] if "content-encoding" in response.headers else response.chunks
    if response.dropped:
        raise lm15.ProtocolError("the connection closed before the end of the body")


async def _one_by_one(chunks: Iterator[bytes]) -> AsyncIterator[bytes]:
    for chunk in chunks:
        yield chunk


async def _nothing_to_release(_: bool) -> None:
    """A response that towtank made has no connection."""


@contextmanager
def _noting_drop(seen: HttpResponse) -> Iterator[None]:
    try:
        yield
    except Exception:
        seen.dropped = True
        raise
