"""Asking a port or a URL whether an environment is ready."""

import socket
from collections.abc import Callable
from contextlib import closing
from functools import partial
from urllib.parse import SplitResult, quote

from towtank.core.sentences import Sentence, Text, msg
from towtank.core.values import clip
from towtank.drivers.remote.templates import split_address
from towtank.protocols.http import HttpRequest, shown_url
from towtank.runtime.threads import SessionThread

Probe = Callable[[float], Sentence | None]
"""Takes the seconds that it may use, and says why the environment is not ready."""
_CONNECTION_TIME = 5.0
_LOOPBACK = ("127.0.0.1", "localhost", "::1")


def tcp_probe(address: str) -> Probe | None:
    url = split_address(f"tcp://{address}", "tcp")
    return partial(_tcp, url.hostname or "", url.port) if url and url.port else None


def http_probe(url: SplitResult) -> Probe:
    return partial(_http, url)


def _tcp(host: str, port: int, seconds: float) -> Sentence | None:
    try:
        socket.create_connection((host, port), min(seconds, _CONNECTION_TIME)).close()
    except OSError as error:
        facts = {"address": f"{host}:{port}", "cause": error.strerror or error}
        return msg("health_no_listener", "nothing accepts connections on {address} ({cause})", **facts)
    return None


def _http(url: SplitResult, seconds: float) -> Sentence | None:
    from towtank.protocols.http_client import SendError, fetch_blocking

    shown, seconds = shown_url(url.geturl()), min(seconds, _CONNECTION_TIME)
    target = quote(url.path + (url.query and f"?{url.query}"), safe="/?&=%:+,;@")
    request = HttpRequest("GET", shown.removesuffix(url.path) + target)
    # Only a status is read, and a service on loopback seldom has a certificate that anyone vouches for.
    fetch = partial(fetch_blocking, request, seconds, 0, proxies="none", verifies=url.hostname not in _LOOPBACK)
    try:
        # An async test starts its environment while an event loop runs on this thread.
        with closing(SessionThread()) as thread:
            status, reason, *_ = thread.submit(fetch).result()
    except SendError as error:
        cause: Text = clip(str(getattr(error.os_error, "strerror", None) or error.cause), 100)
    except TimeoutError:
        cause = msg("health_timed_out", "timed out")
    else:
        answered = msg("health_bad_status", "{url} answered {status}", url=shown, status=f"{status} {reason}")
        return answered if status >= 400 else None
    return msg("health_no_answer", "{url} did not answer ({cause})", url=shown, cause=cause)
