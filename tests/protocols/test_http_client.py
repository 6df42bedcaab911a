"""The one client of towtank's own requests, against servers on loopback."""

import asyncio
import socket

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from towtank.protocols.http import HttpRequest
from towtank.protocols.http_client import SendError, fetch, fetch_blocking
from towtank.runtime.recorder import own_work


async def service(request):
    if request.path == "/moved":
        return web.Response(status=307, headers={"Location": "/"})
    if request.path == "/silent":
        await asyncio.sleep(0.5)
    return web.Response(text=request.headers.get("authorization", "anonymous"))


@pytest.fixture
async def get():
    async with RawTestServer(service) as server:
        yield lambda path, **headers: HttpRequest("GET", str(server.make_url(path)), headers)


async def test_redirect_is_not_followed(get):
    answer = await fetch(get("/moved", authorization="key"), 5, 100)
    assert (answer.status, answer.headers["location"]) == (307, "/")


@pytest.mark.parametrize(("max_bytes", "body"), [(0, b""), (4, b"anon"), (100, b"anonymous")])
async def test_body_is_read_up_to_the_limit_and_netrc_is_not_used(get, write, monkeypatch, max_bytes, body):
    monkeypatch.setenv("NETRC", str(write("netrc", "default login tester password made-up")))
    assert (await fetch(get("/"), 5, max_bytes)).body == body


@pytest.mark.parametrize(("proxies", "body"), [("none", b"anonymous"), ("remote", b"anonymous"), ("all", b"proxy")])
async def test_loopback_goes_through_a_proxy_only_on_request(get, monkeypatch, proxies, body):
    async def proxy(request):
        return web.Response(text="proxy")

    async with RawTestServer(proxy) as server:
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{server.port}")
        monkeypatch.setenv("no_proxy", "")
        assert (await fetch(get("/"), 5, 100, proxies=proxies)).body == body


async def test_blocking_caller_is_served_and_its_request_is_towtanks_own(get, monkeypatch):
    marks, connect = [], socket.socket.connect
    monkeypatch.setattr(socket.socket, "connect", lambda *args: (marks.append(own_work.get()), connect(*args))[1])
    assert (await asyncio.to_thread(fetch_blocking, get("/"), 5, 100)).reason == "OK"
    assert marks == [True]


async def test_silence_is_a_timeout(get):
    with pytest.raises(TimeoutError):
        await fetch(get("/silent"), 0.05, 100)


async def test_header_with_a_line_break_is_unsendable(get):
    with pytest.raises(SendError) as caught:
        await fetch(get("/", authorization="a\nb"), 5, 100)
    assert caught.value.kind == "unsendable"


def test_port_that_does_not_listen_is_unreachable_and_the_query_is_not_shown(closed_address):
    with pytest.raises(SendError) as caught:
        fetch_blocking(HttpRequest("GET", f"http://{closed_address}/?key=secret"), 5, 100)
    assert (caught.value.kind, caught.value.cause.code) == ("unreachable", "connection_refused")
    assert "secret" not in str(caught.value)
