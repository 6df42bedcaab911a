"""The hook on urllib3, and so on requests. It is on a single attempt, so that a `Retry` stays under test."""

import functools
import inspect
from collections.abc import Iterator
from types import ModuleType, SimpleNamespace
from typing import Any

from towtank.core.errors import CannotTest
from towtank.core.matching.http import DEFAULT_PORTS
from towtank.intercept.flow import NetworkFailure
from towtank.intercept.http.blocking import ResponseFile, exchange, read_body
from towtank.intercept.http.gateway import is_of_interest, needs_newer
from towtank.intercept.http.headers import from_written_lines
from towtank.patching.patches import Function, Patches, around
from towtank.protocols.http import HttpRequest


def install(patches: Patches, urllib3: ModuleType) -> None:
    patches.wrap(urllib3, "HTTPConnectionPool._make_request", around(functools.partial(_attempt, urllib3)))
    # A tunnel through a proxy is opened ahead of the attempt. The connection opens it too, if it comes to be used.
    patches.wrap(urllib3, "HTTPSConnectionPool._prepare_proxy", around(_prepare_proxy))


def _prepare_proxy(prepare: Function, pool: Any, connection: Any) -> None:
    prepare(pool, SimpleNamespace(set_tunnel=connection.set_tunnel, connect=lambda: None))


def _attempt(urllib3: Any, send: Function, pool: Any, connection: Any, method: str, target: str, **options: Any) -> Any:
    url = _url(pool, target)
    if not is_of_interest(method, url):
        return send(pool, connection, method, target, **options)
    if "response_conn" not in inspect.signature(send).parameters:
        raise CannotTest(needs_newer("urllib3", "2"))
    limits = pool._get_timeout(options.get("timeout", pool.timeout))
    limits.start_connect()
    timeout = limits.read_timeout

    def open_real(wanted: HttpRequest, headers: dict[str, str]) -> Any:
        raw = {"body": wanted.body or None, "headers": headers, "preload_content": False, "decode_content": False}
        if wanted.url != url:
            return urllib3.PoolManager().urlopen(method, wanted.url, retries=False, timeout=timeout, **raw)
        return send(pool, connection, method, target, **options | raw | {"chunked": False, "response_conn": None})

    headers = from_written_lines((options.get("headers") or {}).items())
    answer = exchange(HttpRequest(method, url, headers, read_body(options.get("body"))), timeout, open_real)
    if not isinstance(answer, NetworkFailure):
        return _response(urllib3, pool, target, options, answer)
    if answer.kind == "timeout":
        raise urllib3.exceptions.ReadTimeoutError(pool, target, f"Read timed out. (read timeout={timeout})")
    raise urllib3.exceptions.NewConnectionError(connection, "Connection refused")


def _url(pool: Any, target: str) -> str:
    if not target.startswith("/"):
        return target
    host = f"[{pool.host}]" if ":" in pool.host else pool.host
    port = "" if pool.port in (None, DEFAULT_PORTS.get(pool.scheme)) else f":{pool.port}"
    return f"{pool.scheme}://{host}{port}{target}"


def _response(urllib3: Any, pool: Any, target: str, options: Any, body: ResponseFile) -> Any:
    """requests reads cookies from the original response."""
    head = body.head
    del body.msg["transfer-encoding"]
    response = urllib3.HTTPResponse(
        body,
        urllib3.HTTPHeaderDict(body.msg.items()),
        head.status,
        version=11,
        reason=body.reason,
        original_response=body,
        enforce_content_length=False,
        request_url=target,
        retries=options.get("retries"),
        preload_content=options.get("preload_content", True),
        decode_content=options.get("decode_content", True),
    )
    response._pool, response._connection = pool, options.get("response_conn")
    if "chunked" in head.headers.get("transfer-encoding", "") or len(head.chunks) > 1:
        response.stream = functools.partial(_as_it_comes, response)
    return response


def _as_it_comes(response: Any, amt: int | None = 65536, decode_content: bool | None = None) -> Iterator[bytes]:
    """urllib3 hands on each chunk of a chunked body at once, but would wait for `amt` bytes of this one."""
    while piece := response.read1(amt, decode_content=decode_content):
        yield piece
