"""Each framework's agent, with a model that asks for a read tool and then an unlisted one."""

import pytest

from support.model_server import model_server
from support.shop_agents import SHARED_AGENTS
from towtank.protocols.codec import ModelReply


@pytest.mark.parametrize("framework", SHARED_AGENTS)
def test_read_runs_and_an_unlisted_tool_does_not(cli, write, shared, ledger, monkeypatch, framework):
    calls = [("query_logistics", {"order_id": "7"}), ("query_balance", {"user_id": "U1"})]
    if framework == "handoff":
        calls.insert(1, ("transfer_to_billing", {}))

    def answer(request):
        if not calls and "final_answer" not in [tool["name"] for tool in request.tools]:
            return ModelReply(text="好了")
        name, args = calls.pop(0) if calls else ("final_answer", {"answer": "好了"})
        return ModelReply(tool_calls=[{"name": name, "args": args}])

    suite = f"""
        agent: {shared(f"agents/shop_{framework}.py")}:agent
        tools: {{query_logistics: {{effect: read}}}}
        expect: [{{called: query_balance}}, {{equals: 好了}}]
        cases: [{{input: x}}]
    """
    with model_server(answer) as server:
        keys = {f"{vendor}_API_KEY": "none" for vendor in ("OPENAI", "ANTHROPIC", "GOOGLE")}
        for name, value in (server.environment | keys).items():
            monkeypatch.setenv(name, value)
        outcome = cli("shadow", write("shop.tank.yaml", suite), write("log.jsonl", '{"input": "查一下"}\n'))
    assert (outcome.exit_code, ledger()) == (0, ["query_logistics 7"]), outcome.output
