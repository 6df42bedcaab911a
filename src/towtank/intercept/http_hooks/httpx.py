"""The hook on the transports of httpx, which the OpenAI and Anthropic SDKs use."""

import functools
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, closing, contextmanager
from types import ModuleType
from typing import Any

from towtank.intercept.flow import Forward, NetworkFailure, run_flow, run_flow_async
from towtank.intercept.http.gateway import intercept, is_of_interest
from towtank.intercept.http.headers import asking_readably, from_lines, to_lines, without_framing
from towtank.patching.patches import Function, Patches, around, around_async
from towtank.protocols.http import HttpRequest, HttpResponse
from towtank.runtime.recorder import unwatched


def install(patches: Patches, httpx: ModuleType) -> None:
    patches.wrap(httpx, "HTTPTransport.handle_request", around(functools.partial(_handle, httpx)))
    patches.wrap(
        httpx, "AsyncHTTPTransport.handle_async_request", around_async(functools.partial(_handle_async, httpx))
    )


def _handle(httpx: Any, send: Function, transport: Any, request: Any) -> Any:
    url = str(request.url)
    if not is_of_interest(request.method, url):
        return send(transport, request)

    def fetch(wanted: HttpRequest) -> HttpResponse:
        with unwatched(), closing(send(transport, _rebuilt(httpx, request, wanted))) as real:
            return _head(real).take_all(real.stream)

    outcome = run_flow(intercept(_read(request, url, request.read()), _timeout(request)), fetch)
    if not isinstance(outcome, Forward):
        return _respond(httpx, request, outcome)
    with outcome.reporting_failure(), unwatched():
        return _watch(httpx, send(transport, _rebuilt(httpx, request, outcome.request)), outcome)


async def _handle_async(httpx: Any, send: Function, transport: Any, request: Any) -> Any:
    url = str(request.url)
    if not is_of_interest(request.method, url):
        return await send(transport, request)

    async def fetch(wanted: HttpRequest) -> HttpResponse:
        with unwatched():
            async with aclosing(await send(transport, _rebuilt(httpx, request, wanted))) as real:
                seen = _head(real)
                async for chunk in real.stream:
                    seen.take(chunk)
                return seen

    outcome = await run_flow_async(intercept(_read(request, url, await request.aread()), _timeout(request)), fetch)
    if not isinstance(outcome, Forward):
        return _respond(httpx, request, outcome)
    with outcome.reporting_failure(), unwatched():
        return _watch(httpx, await send(transport, _rebuilt(httpx, request, outcome.request)), outcome)


def _read(request: Any, url: str, body: bytes) -> HttpRequest:
    return HttpRequest(request.method, url, from_lines(request.headers.multi_items()), body)


def _head(response: Any) -> HttpResponse:
    return HttpResponse(response.status_code, from_lines(response.headers.multi_items()))


def _timeout(request: Any) -> Any:
    return request.extensions.get("timeout", {}).get("read")


def _rebuilt(httpx: Any, original: Any, request: HttpRequest) -> Any:
    # httpx takes text for ASCII unless it is told otherwise.
    headers = httpx.Headers(asking_readably(without_framing(request.headers)), original.headers.encoding)
    return httpx.Request(
        request.method, request.url, headers=headers, content=request.body, extensions=original.extensions
    )


def _respond(httpx: Any, request: Any, outcome: HttpResponse | NetworkFailure) -> Any:
    if isinstance(outcome, NetworkFailure):
        if outcome.kind == "timeout":
            raise httpx.ReadTimeout("The read operation timed out", request=request)
        raise httpx.ConnectError("Connection refused", request=request)
    stream = _stream_class(httpx, _Served)(outcome, httpx.RemoteProtocolError)
    headers = [(name, value.encode(errors="surrogateescape")) for name, value in to_lines(outcome.headers)]
    return httpx.Response(outcome.status, headers=headers, stream=stream, request=request)


def _watch(httpx: Any, response: Any, forward: Forward) -> Any:
    response.stream = _stream_class(httpx, _Watched)(response.stream, _head(response), forward)
    return response


@functools.cache
def _stream_class(httpx: Any, base: Any) -> Any:
    return type(base.__name__, (base, httpx.SyncByteStream, httpx.AsyncByteStream), {})


class _Served:
    """The body of a response that towtank made."""

    def __init__(self, response: HttpResponse, dropped: type[Exception]) -> None:
        self._response = response
        self._dropped = dropped

    def __iter__(self) -> Iterator[bytes]:
        yield from self._response.chunks
        if self._response.dropped:
            raise self._dropped("peer closed connection without sending complete message body")

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for chunk in self:
            yield chunk


class _Watched:
    """The body of a real response. Each chunk passes on as it comes, and the whole is reported once, at the end."""

    def __init__(self, stream: Any, seen: HttpResponse, forward: Forward) -> None:
        self._stream, self._seen, self._forward = stream, seen, forward

    def __iter__(self) -> Iterator[bytes]:
        with self._reading():
            for chunk in self._stream:
                self._seen.take(chunk)
                yield chunk

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with self._reading():
            async for chunk in self._stream:
                self._seen.take(chunk)
                yield chunk

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except Exception:
            self._seen.dropped = True
            raise
        finally:
            self._forward.report(self._seen)

    def close(self) -> None:
        self._forward.report(self._seen)
        self._stream.close()

    async def aclose(self) -> None:
        self._forward.report(self._seen)
        await self._stream.aclose()
