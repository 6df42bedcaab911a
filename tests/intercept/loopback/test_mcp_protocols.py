"""The proxy alone, between the official SDK's client and server."""

import asyncio
import os
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Site
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.shared.exceptions import MCPError

from towtank.core.errors import InputError
from towtank.core.settings.services import GatewaySettings, McpServer
from towtank.core.shape import build
from towtank.core.stub import Stub
from towtank.intercept.context import TrialContext
from towtank.intercept.loopback import mcp_proxy
from towtank.intercept.loopback.mcp_proxy import McpProxy
from towtank.intercept.loopback.routing import RequestRouter
from towtank.intercept.loopback.server import GatewayServer
from towtank.intercept.tools.hooks import make_toolbox
from towtank.runtime.recorder import CallSite, Recorder, TurnState

SERVER = [sys.executable, str(Path(__file__).with_name("real_server.py"))]
VERSIONS = {"current": "2026-07-28", "handshake": "2025-11-25"}
MODES = {"current": "auto", "handshake": "legacy"}
TRACEPARENT = f"00-{'a' * 32}-{'b' * 16}-01"


class OneTrial:
    """Ties with one trial, whose id is `t1`."""

    def __init__(self, *stubs):
        self.recorder, self.refused = Recorder(100), []
        TrialContext(self.recorder, make_toolbox([]), stubs, []).close(ran_to_end=False)
        self.at = CallSite(self.recorder, TurnState())

    def by_headers(self, headers, trial_id):
        return self.at if trial_id == "t1" or headers.get("traceparent") == TRACEPARENT else None

    def by_tool_call(self, name, args):
        return None

    refuse = RequestRouter.refuse

    def report_unrouted(self, reason):
        self.refused.append(reason)


@asynccontextmanager
async def proxied(server, ties):
    proxy, app = McpProxy({"shop": server}, ties, Path.cwd(), {"KEY": "k1"}), web.Application()

    async def handle(request):
        return await proxy.handle(request, request.match_info["name"], request.query.get("trial"))

    app.router.add_route("*", "/mcp/{name}", handle)
    await proxy.start()
    try:
        assert proxy.tool_names == proxy.unreached_tools == {"query_logistics", "查看"}
        async with Site(app) as site:
            yield str(site.make_url("/mcp/shop"))
        assert not proxy.unreached_tools
    finally:
        await proxy.close()


@asynccontextmanager
async def real_server(transport, protocol):
    if transport == "stdio":
        yield McpServer(command=(*SERVER, "stdio", protocol), env={"SHOP_KEY": "${KEY}"})
        return
    with subprocess.Popen([*SERVER, "http", protocol], stdout=subprocess.PIPE) as process:
        try:
            yield McpServer(url=f"http://127.0.0.1:{int(process.stdout.readline())}/mcp", headers={"X-Key": "${KEY}"})
        finally:
            process.kill()


def relay(url):
    launch = StdioServerParameters(command=sys.executable, args=["-m", "towtank", "mcp-stdio", url])
    return stdio_client(launch, errlog=sys.__stderr__)


async def use_everything(client, ties, order):
    progress = []

    async def note(*told):
        progress.append(told)

    assert (client.server_info.name, client.instructions) == ("shop", "只回答订单问题")
    assert {tool.name for tool in (await client.list_tools()).tools} == {"query_logistics", "查看"}
    assert [str(found.uri) for found in (await client.list_resources()).resources] == ["shop://policy"]
    assert (await client.read_resource("shop://policy")).contents[0].text == "七天无理由退货"
    assert (await client.get_prompt("greet", {"name": "小王"})).messages[0].content.text == "你好，小王"
    stubbed = await client.call_tool("query_logistics", {"order_id": "stubbed"})
    real = await client.call_tool("query_logistics", {"order_id": order}, progress_callback=note)
    assert (stubbed.structured_content, real.content[0].text) == ({"result": "在路上"}, f"{order} 已发货")
    assert [(step.served_by, step.output) for step in ties.recorder.steps[-2:]] == [
        ("stub", "在路上"),
        ("live", f"{order} 已发货"),
    ]
    seen = (await client.call_tool("查看")).structured_content
    assert progress == [(1, 2, None)]
    return seen


@pytest.mark.parametrize(
    ("transport", "protocol", "on_stdio"),
    [
        ("stdio", "current", "handshake"),
        ("stdio", "handshake", None),
        ("http", "current", None),
        ("http", "handshake", "current"),
    ],
)
async def test_client_of_either_protocol_reaches_a_server_of_either(ledger, transport, protocol, on_stdio):
    ties = OneTrial(
        Stub("query_logistics", {"order_id": "stubbed"}, returns="在路上"), Stub("query_logistics", forward=True)
    )
    async with real_server(transport, protocol) as server, proxied(server, ties) as url:
        url += "?trial=t1"
        ways = [(url, "current"), (url, "handshake"), *([(relay(url), on_stdio)] if on_stdio else [])]
        for number, (way, spoken) in enumerate(ways):
            async with Client(way, mode=MODES[spoken]) as client:
                assert client.protocol_version == VERSIONS[spoken]
                seen = await use_everything(client, ties, str(number))
                assert (seen["key"], seen["protocol"]) == ("k1", VERSIONS[protocol])
    assert ledger() == [f"query_logistics {number}" for number in range(len(ways))]
    with pytest.raises(ProcessLookupError):
        os.kill(int(seen["pid"]), 0)


async def test_faults_refusals_and_a_crash_each_reach_the_client_with_their_cause(ledger):
    ties = OneTrial(
        Stub("query_logistics", {"order_id": "broken"}, fault="error", message="仓库离线"),
        Stub("query_logistics", {"order_id": "lost"}, fault="lost_reply", forward=True),
    )
    async with real_server("stdio", "current") as server, proxied(server, ties) as url, Client(url) as client:

        def ask(order):
            return client.call_tool("query_logistics", {"order_id": order}, meta={"traceparent": TRACEPARENT})

        with pytest.raises(MCPError, match="cannot be tied to one trial"):
            await client.call_tool("query_logistics", {"order_id": "untied"})
        assert (len(ties.refused), ties.recorder.steps) == (1, [])
        for order, message in (("broken", "仓库离线"), ("absent", "no such order")):
            result = await ask(order)
            assert result.is_error and message in result.content[0].text
            assert message in ties.recorder.steps[-1].error
        with pytest.raises(MCPError) as timed_out:
            await ask("lost")
        assert timed_out.value.code == -32001
        with pytest.raises(MCPError, match="has gone"):
            await ask("crash")
        (problem,) = ties.recorder.problems
        assert problem.status == "error" and "out of memory" in problem.reason
        with pytest.raises(MCPError, match="trial has ended"):
            await ask("late")
    assert ledger() == [f"query_logistics {order}" for order in ("absent", "lost", "crash")]


async def test_mistyped_server_name_reaches_the_client_with_the_nearest_one():
    settings = GatewaySettings(mcp={"shop": McpServer(command=(*SERVER, "stdio", "current"))})
    gateway = GatewayServer(settings, OneTrial(), Path.cwd())
    try:
        await gateway.start()
        with pytest.RaisesGroup(
            pytest.RaisesExc(MCPError, match='Did you mean "shop"'), flatten_subgroups=True, allow_unwrapped=True
        ):
            async with Client(f"{gateway.url}/mcp/shops"):
                pass
    finally:
        await gateway.close()


@pytest.fixture
def closed_url(closed_address):
    return f"http://{closed_address}/mcp"


async def start(**server):
    await McpProxy({"shop": McpServer(**server)}, OneTrial(), Path.cwd(), {}).start()


async def test_server_that_cannot_start_is_refused_with_the_cause(closed_url):
    with pytest.raises(InputError, match=r'"shop" did not start: FileNotFoundError.*absent'):
        await start(command="./absent")
    with pytest.raises(InputError, match="It printed:\nno database"):
        await start(command=(sys.executable, "-c", "raise SystemExit('no database')"))
    with pytest.raises(InputError, match=r"did not start: Connect.*is running"):
        await start(url=closed_url)


async def test_server_that_cannot_start_does_not_show_its_key(monkeypatch):
    monkeypatch.setenv("SHOP_KEY", "hush-1234")
    echo = ("sh", "-c", "echo bad key $0 $TOKEN >&2", "${SHOP_KEY}")
    with pytest.raises(InputError, match="bad key REDACTED REDACTED"):
        await start(command=echo, env={"TOKEN": "hush-5678"})


async def test_silent_server_is_given_up_and_ended(monkeypatch):
    monkeypatch.setattr(mcp_proxy, "START_SECONDS", 0.5)
    with pytest.raises(InputError, match=r"no answer in 0\.5 s"):
        await start(command=("sh", "-c", "echo $$ > pid; while read line; do :; done"))
    with pytest.raises(ProcessLookupError):
        os.kill(int(Path("pid").read_text()), 0)


async def test_relay_without_a_gateway_names_the_address(closed_url):
    with pytest.raises(Exception) as raised:
        async with asyncio.timeout(60), Client(relay(closed_url)):
            pass
    assert f"the gateway at {closed_url.split('/')[2]} did not answer" in repr(raised.value)


@pytest.mark.parametrize(
    ("written", "code"),
    [
        ({}, "mcp_needs_command_or_url"),
        ("http://127.0.0.1/mcp", "address_as_command"),
        ("node 'server.js", "command_unclosed"),
        ({"command": "node", "headers": {"a": "b"}}, "headers_beside_command"),
        ({"url": "http://127.0.0.1/mcp", "env": {"a": "b"}}, "env_beside_url"),
    ],
)
def test_badly_written_server_is_refused(written, code):
    with pytest.raises(
        InputError,
    ) as caught:
        build(McpServer, written)
    assert caught.value.code == code
