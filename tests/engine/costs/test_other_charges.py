"""Costs that are not in a reply's token counts: the fees of a provider's tools, and calls by gRPC or WebSocket."""

import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from websockets.sync.server import serve

from support.model_server import model_server
from support.suites import run_suite
from towtank.protocols.http import json_response

AGENT = """
import asyncio, json, os, urllib.request
import grpc
from websockets.asyncio.client import connect

def asks(text):
    body = json.dumps({"model": "gpt-4o", "input": text}).encode()
    url = os.environ["OPENAI_BASE_URL"] + "/responses"
    urllib.request.urlopen(urllib.request.Request(url, body, {"content-type": "application/json"})).read()
    return "ok"

def by_grpc(text):
    with grpc.insecure_channel(os.environ["OTHER"]) as channel:
        channel.unary_unary(text)(b"")
    return asks("plain")

async def by_async_grpc(text):
    async with grpc.aio.insecure_channel(os.environ["OTHER"]) as channel:
        await channel.unary_unary(text)(b"")
    return await asyncio.to_thread(asks, "plain")

async def by_websocket(text):
    async with connect(f"ws://{os.environ['OTHER']}{text}", proxy=None):
        return await asyncio.to_thread(asks, "plain")
"""
CALLS = {
    "plain": [],
    "search": [{"type": "web_search_call", "id": "w", "status": "completed", "action": {"query": "tides"}}] * 2,
    "code": [{"type": "code_interpreter_call", "id": "c", "status": "completed", "code": "1"}],
    "mcp": [{"type": "mcp_call", "id": "m", "name": "find", "arguments": "{}", "output": "x"}],
}
PRICE = {"input": 1000, "output": 0}


@pytest.fixture(autouse=True)
def provider(write, monkeypatch):
    def answer(request):
        text = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "ok"}]}
        output = [*CALLS[request.messages[-1]["content"]], text]
        usage = {"input_tokens": 1000, "output_tokens": 10}
        return json_response({"id": "r", "object": "response", "status": "completed", "output": output, "usage": usage})

    write("live.py", AGENT)
    with model_server(answer) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        yield server


def run(agent, text, *flags, **suite):
    cases = [{"id": name, "input": text, "expect": {"budget": {"cost": 9}}} for name in "ab"]
    return run_suite(*flags, agent=f"live:{agent}", cases=cases, gate={"cost": 99}, concurrency=1, **suite)


@pytest.mark.parametrize(
    ("text", "prices", "cost"),
    [
        ("search", {"gpt-4o": PRICE}, None),
        ("search", {"gpt-4o": PRICE | {"hosted_call": 0.5}}, 2),
        ("mcp", {"gpt-4o": PRICE}, 1),
        ("plain", {}, 0.0026),
        ("search", {}, 0.0226),
        ("code", {}, None),
    ],
)
def test_fee_of_a_providers_tool_is_counted_or_the_cost_is_unknown(text, prices, cost):
    outcome = run("asks", text, prices=prices)
    assert outcome.json["cases"][0]["trials"][0]["usage"].get("cost") == cost
    assert (outcome.statuses["a"], outcome.json["gates"][0]["met"]) == ("pass" if cost else "unknown", bool(cost))
    assert ("fee_unknown" in outcome.codes) == (cost is None)


@pytest.mark.parametrize("price", [PRICE, PRICE | {"hosted_call": 2}])
def test_cap_stops_at_a_fee_that_is_unknown_or_reaches_it(provider, price):
    run("asks", "search", "--max-cost", "4", prices={"gpt-4o": price})
    assert len(provider.requests) == 1


@pytest.fixture
def other_server(agent, monkeypatch):
    class Anything(grpc.GenericRpcHandler):
        def service(self, details):
            return grpc.unary_unary_rpc_method_handler(lambda request, context: b"")

    if agent == "by_websocket":
        with serve(lambda connection: list(connection), "127.0.0.1", 0) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            monkeypatch.setenv("OTHER", f"127.0.0.1:{server.socket.getsockname()[1]}")
            yield
    else:
        server = grpc.server(ThreadPoolExecutor(1), [Anything()])
        monkeypatch.setenv("OTHER", f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}")
        server.start()
        yield
        server.stop(0).wait()


@pytest.mark.parametrize(
    ("agent", "of_model", "of_service"),
    [
        ("by_grpc", "/google.ai.GenerativeService/GenerateContent", "/shop.Stock/Get"),
        ("by_async_grpc", "/google.ai.GenerativeService/GenerateContent", "/shop.Stock/Get"),
        ("by_websocket", "/v1/realtime?model=m", "/stock"),
    ],
)
def test_model_call_that_cannot_be_read_leaves_the_cost_unknown(other_server, agent, of_model, of_service):
    prices = {"gpt-4o": PRICE}
    outcome = run(agent, of_model, prices=prices)
    assert (outcome.statuses["a"], outcome.json["gates"][0]["met"]) == ("unknown", False)
    assert "price_unknown" in run(agent, of_model, "--max-cost", "9", prices=prices).codes
    assert run(agent, of_model, prices=prices | {"127.0.0.1/*": {"input": 0, "output": 0}}).exit_code == 0
    assert run(agent, of_service, prices=prices).exit_code == 0
