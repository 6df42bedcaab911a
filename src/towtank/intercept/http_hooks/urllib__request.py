"""The hook on the standard library's `urllib.request`."""

import functools
import io
from types import ModuleType
from typing import Any

from towtank.intercept.flow import NetworkFailure
from towtank.intercept.http.blocking import exchange, read_body
from towtank.intercept.http.gateway import is_of_interest
from towtank.intercept.http.headers import from_written_lines
from towtank.patching.patches import Function, Patches, around
from towtank.protocols.http import HttpRequest


def install(patches: Patches, urllib: ModuleType) -> None:
    patches.wrap(urllib, "AbstractHTTPHandler.do_open", around(functools.partial(_open, urllib)))


def _open(urllib: Any, send: Function, handler: Any, connection_class: Any, request: Any, **options: Any) -> Any:
    if not is_of_interest(request.get_method(), request.full_url):
        return send(handler, connection_class, request, **options)

    def open_real(wanted: HttpRequest, headers: dict[str, str]) -> Any:
        copy = urllib.Request(wanted.url, None if request.data is None else wanted.body, method=wanted.method)
        if wanted.url == request.full_url:
            copy.host, copy.selector, copy._tunnel_host = request.host, request.selector, request._tunnel_host
        copy.timeout = request.timeout
        copy.headers = {name.title(): value for name, value in headers.items()}
        if wanted.url.startswith(f"{request.type}:"):
            return send(handler, connection_class, copy, **options)
        other_class = "HTTPSConnection" if copy.type == "https" else "HTTPConnection"
        return send(handler, getattr(urllib.http.client, other_class), copy)

    # urllib sends only the last of two names that differ in case.
    headers = from_written_lines({name.lower(): value for name, value in request.header_items()}.items())
    sent = HttpRequest(request.get_method(), request.full_url, headers, read_body(request.data))
    answer = exchange(sent, request.timeout if isinstance(request.timeout, int | float) else None, open_real)
    if isinstance(answer, NetworkFailure):
        refused = urllib.URLError(ConnectionRefusedError("Connection refused"))
        raise TimeoutError("timed out") if answer.kind == "timeout" else refused
    response = urllib.addinfourl(io.BufferedReader(answer), answer.msg, request.full_url, answer.head.status)
    response.msg = response.reason = answer.reason
    response.getheader, response.getheaders = answer.msg.get, answer.msg.items
    return response
