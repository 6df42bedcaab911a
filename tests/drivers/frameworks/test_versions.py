"""The lowest supported release of each framework: what runs on it, and what is said below it."""

import importlib.metadata

import pytest

from support import ROOT
from support.suites import call, codes, run_case, run_suite, steps
from towtank.intercept.tools import mcp_client
from towtank.runtime import versions
from towtank.runtime.frameworks import all_frameworks

LOWEST = {name: lowest for each in all_frameworks() for name, lowest in each.lowest_versions.items()}
LOWEST |= mcp_client.LOWEST_VERSIONS


def test_each_lowest_version_is_pinned_for_a_test():
    assert all(framework.lowest_versions for framework in all_frameworks() if framework.adapter)
    pins = "\n".join(file.read_text() for file in (ROOT / "requirements/frameworks").glob("*.txt")).split()
    assert {f"{name}=={lowest}" for name, lowest in LOWEST.items()} - set(pins) == set()


@pytest.mark.parametrize(
    ("installed", "is_refused"), [("1.9.9", True), ("1.13", False), ("1.13.0rc1", False), ("2.0", False), (None, False)]
)
def test_versions_are_compared_as_numbers(monkeypatch, installed, is_refused):
    monkeypatch.setattr(versions, "_installed", lambda _: installed)
    assert bool(versions.too_old({"any": "1.13.0"})) == is_refused


MCP_BOT = """
import sys
from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client

SERVER = '''
import mcp.server
server = (getattr(mcp.server, "MCPServer", None) or mcp.server.FastMCP)("shop")
@server.tool()
def look_up(order_id: str) -> str:
    return "real " + order_id
server.run()
'''

async def chat(text):
    parameters = StdioServerParameters(command=sys.executable, args=["-c", SERVER])
    async with stdio_client(parameters, errlog=sys.__stderr__) as streams, ClientSession(*streams) as session:
        await session.initialize()
        return " ".join([(await session.call_tool("look_up", {"order_id": id})).content[0].text for id in "12"])
"""
MCP_CASE = {
    "input": "hi",
    "stubs": [{"tool": "look_up", "args": {"order_id": "1"}, "returns": "stub"}, {"tool": "look_up", "forward": True}],
    "expect": {"equals": "stub real 2"},
}


def test_call_through_an_mcp_that_is_too_old_is_an_error(write, monkeypatch):
    write("bot.py", MCP_BOT)
    monkeypatch.setattr(versions, "_installed", {"mcp": "1.9.4"}.get)
    trial = run_case("bot:chat", MCP_CASE)
    assert (trial["status"], steps(trial, "tool")) == ("error", [])
    assert "framework_too_old" in codes(trial)


@pytest.mark.frameworks
def test_mcp_tool_is_stubbed_and_forwarded(write):
    pytest.importorskip("mcp")
    write("bot.py", MCP_BOT)
    assert run_case("bot:chat", MCP_CASE)["status"] == "pass"


@pytest.mark.frameworks
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("distribution", "module"),
    [
        ("agno", "shop_openai"),
        ("autogen-agentchat", "shop_autogen"),
        ("google-adk", "shop_adk"),
        ("langgraph", "shop_langchain"),
        ("openai-agents", "shop_openai_agents"),
        ("pydantic-ai-slim", "shop_pydantic_ai"),
        ("smolagents", "shop_smolagents"),
    ],
)
def test_lowest_release_holds_a_conversation_with_a_stubbed_tool(distribution, module, stream, shared, write, ledger):
    if [found.version for found in importlib.metadata.distributions(name=distribution)] != [LOWEST[distribution]]:
        pytest.skip(f"needs {distribution} {LOWEST[distribution]}")
    source = shared(f"agents/{module}.py").read_text(encoding="utf-8")
    if distribution == "agno":
        source += "\nfrom agno.agent import Agent\nfrom agno.models.openai import OpenAIChat\n"
        source += "agent = Agent(model=OpenAIChat(id='gpt-4o-mini'), tools=[query_logistics])\n"
    write("shop.py", source)
    final = (lambda text: call("final_answer", answer=text)) if distribution == "smolagents" else str
    cases = [
        {
            "history": [{"role": "user", "content": f"我是客户{n}"}, {"role": "assistant", "content": "您好"}],
            "turns": [f"订单号是{n}", "到哪了"],
            "script": [final("记下"), call("query_logistics", order_id=str(n)), final("已发货")],
            "stubs": [{"tool": "query_logistics", "returns": "shipped"}],
            "expect": [
                {"equals": "已发货"},
                {"calls": [{"tool": "query_logistics", "args": {"order_id": str(n)}}]},
                {"sent": {"request": "last", "contains": [f"客户{n}", f"号是{n}", "shipped"]}},
                {"sent": {"not_contains": [f"客户{1 - n}"]}},
            ],
        }
        for n in range(2)
    ]
    outcome = run_suite(agent="shop:agent", stream=stream, cases=cases)
    assert (outcome.exit_code, ledger()) == (0, []), outcome.output
