"""The hook on aiohttp's client, which Google's SDK uses. It is the innermost middleware, and so below redirects."""

import asyncio
import contextvars
import functools
import http.client
from types import ModuleType, SimpleNamespace
from typing import Any

from towtank.core.errors import CannotTest, OverLimit
from towtank.intercept.flow import Forward, NetworkFailure, run_flow_async
from towtank.intercept.http.gateway import intercept, is_of_interest, needs_newer
from towtank.intercept.http.headers import asking_readably, from_lines, from_written_lines, to_lines
from towtank.patching.patches import Function, Patches, around_async
from towtank.protocols.http import HttpRequest, HttpResponse
from towtank.runtime.recorder import own_work, unwatched

_FRAMING = ("content-length", "transfer-encoding", "connection")
# aiohttp raises for a broken connection ahead of any data that is still unread, so the reader gets a moment first.
_BEFORE_DROPPING = 0.02


def install(patches: Patches, aiohttp: ModuleType) -> None:
    patches.wrap(aiohttp, "ClientSession._request", around_async(functools.partial(_request, aiohttp)))


async def _request(aiohttp: Any, send: Function, session: Any, /, *args: Any, **options: Any) -> Any:
    if not own_work.get():
        if not hasattr(session, "_middlewares"):
            raise CannotTest(needs_newer("aiohttp", "3.12"))
        theirs = session._middlewares if options.get("middlewares") is None else options["middlewares"]
        limits = options.get("timeout", session.timeout)
        if limits is None or isinstance(limits, int | float):
            limits = aiohttp.ClientTimeout(total=limits)
        elif not isinstance(limits, aiohttp.ClientTimeout):
            limits = session.timeout
        unpacks = session.auto_decompress if options.get("auto_decompress") is None else options["auto_decompress"]
        options["middlewares"] = (*(theirs or ()), functools.partial(_middleware, aiohttp, limits, unpacks))
    return await send(session, *args, **options)


async def _middleware(aiohttp: Any, limits: Any, unpacks: bool, request: Any, send: Function) -> Any:
    if not is_of_interest(request.method, str(request.url)):
        return await send(request)

    async def fetch(wanted: HttpRequest) -> HttpResponse:
        await _rewrite(request, wanted)
        with unwatched():
            async with await send(request) as real:
                seen = _head(real)
                async for chunk in real.content.iter_any():
                    seen.take(chunk)
        return _as_decoded(seen, unpacks)

    body = await request.body.as_bytes() if request.body else b""
    sent = HttpRequest(request.method, str(request.url), from_written_lines(request.headers.items()), body)
    timeout = min(filter(None, (limits.sock_read, limits.total)), default=None)
    outcome = await run_flow_async(intercept(sent, timeout), fetch)
    if isinstance(outcome, NetworkFailure):
        if outcome.kind == "refused":
            refusal = ConnectionRefusedError(111, "Connection refused")
            raise aiohttp.ClientConnectorError(request.connection_key, refusal)
        raise aiohttp.SocketTimeoutError("Timeout on reading data from socket") if limits.sock_read else TimeoutError()
    if isinstance(outcome, HttpResponse):
        return await _serve(aiohttp, request, outcome, unpacks)
    with outcome.reporting_failure():
        await _rewrite(request, outcome.request)
        with unwatched():
            return _watch(aiohttp, await send(request), outcome, unpacks)


async def _rewrite(request: Any, wanted: HttpRequest) -> None:
    request.headers.clear()
    request.headers.update(asking_readably(wanted.headers))
    if wanted.url != str(request.url):
        request.url = type(request.url)(wanted.url, encoded=True)
        request.headers["host"] = request.url.host_port_subcomponent
    if request.body:
        request.headers.pop("transfer-encoding", None)
        await request.update_body(wanted.body)


async def _serve(aiohttp: Any, request: Any, served: HttpResponse, unpacks: bool) -> Any:
    """The response passes through aiohttp's own parser, over a connection that leads nowhere."""
    loop = asyncio.get_running_loop()
    protocol = aiohttp.client_proto.ResponseHandler(loop)
    protocol.connection_made(_Nowhere())
    protocol.set_response_params(skip_payload=request.method == "HEAD", auto_decompress=unpacks)
    pool = SimpleNamespace(force_close=True, _release=lambda *_, **__: protocol.close())
    connection = aiohttp.connector.Connection(pool, request.connection_key, protocol, loop)
    response = await request.send(connection)
    protocol.data_received(_on_the_wire(served, with_body=request.method != "HEAD"))
    if served.dropped:
        loop.call_later(_BEFORE_DROPPING, protocol.connection_lost, None)
    return await response.start(connection)


def _on_the_wire(response: HttpResponse, *, with_body: bool) -> bytes:
    lines = [f"HTTP/1.1 {response.status} {http.client.responses.get(response.status, '')}"]
    lines += [f"{name}: {value}" for name, value in to_lines(response.headers) if name not in _FRAMING]
    # aiohttp keeps the bytes of a header that is not UTF-8 as surrogates.
    head = "".join(f"{line}\r\n" for line in lines).encode(errors="surrogateescape")
    if not with_body or response.status in (204, 304):
        return head + b"\r\n"
    head += b"transfer-encoding: chunked\r\n\r\n"
    chunks = [*filter(None, response.chunks), *([] if response.dropped else [b""])]
    return head + b"".join(b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in chunks)


class _Nowhere:
    """A transport that discards what is written to it."""

    def _ignore(self, *_: Any) -> None:
        pass

    write = writelines = close = abort = pause_reading = resume_reading = _ignore

    def get_extra_info(self, name: str, default: Any = None) -> Any:
        return default

    def is_closing(self) -> bool:
        return False


def _watch(aiohttp: Any, response: Any, forward: Forward, unpacks: bool) -> Any:
    """Copies chunks as the parser delivers them, and reports once, when the body ends or the connection is let go."""
    content, seen, context = response.content, _head(response), contextvars.copy_context()
    seen.chunks += getattr(content, "_buffer", ())

    def feed_data(reader: Any, data: bytes, *rest: Any) -> Any:
        try:
            # The parser runs in the context of whichever trial opened the connection.
            context.run(seen.take, bytes(data))
        except OverLimit as error:
            return reader.set_exception(error)
        return aiohttp.StreamReader.feed_data(reader, data, *rest)

    def report() -> None:
        seen.dropped = isinstance(content.exception(), aiohttp.ClientPayloadError | TimeoutError)
        forward.report(_as_decoded(seen, unpacks))

    if response.connection is None or content.is_eof():
        report()
    else:
        # The parser already holds this reader, which has slots, so only its class can be changed.
        content.__class__ = type("StreamReader", (aiohttp.StreamReader,), {"__slots__": (), "feed_data": feed_data})
        response.connection.add_callback(report)
    return response


def _head(response: Any) -> HttpResponse:
    return HttpResponse(response.status, from_lines(response.headers.items()))


def _as_decoded(seen: HttpResponse, unpacks: bool) -> HttpResponse:
    """aiohttp has decompressed the body, unless it was told not to."""
    if unpacks and seen.headers.pop("content-encoding", ""):
        seen.headers.pop("content-length", None)
    return seen
