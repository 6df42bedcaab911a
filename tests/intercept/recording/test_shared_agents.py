import json
import subprocess
import sys

from support.model_server import model_server
from support.shop_agents import SHARED_AGENTS
from towtank.protocols.codec import ModelReply


def shop_model(request):
    offered = [tool["name"] for tool in request.tools]
    if any("Pudong" in message["content"] for message in request.messages):
        if "final_answer" not in offered:
            return ModelReply("明天到", finish="stop")
        call = {"name": "final_answer", "args": {"answer": "明天到"}}
    elif "query_logistics" in offered:
        call = {"name": "query_logistics", "args": {"order_id": "7"}}
    else:
        call = {"name": next(name for name in offered if "logistics" in name), "args": {}}
    return ModelReply(None, [call], "tool_calls")


def test_each_agent_is_recorded_and_then_replayed_in_a_new_process_without_its_model(
    shared, write, cli, ledger, monkeypatch
):
    case = {"id": "where", "input": "订单7到哪了", "expect": [{"equals": "明天到"}, {"called": "query_logistics"}]}
    for name in SHARED_AGENTS:
        # A copy, because a module that another test has imported holds a client for another server.
        write(f"recorded_{name}.py", shared(f"agents/shop_{name}.py").read_bytes())
        write(f"{name}.tank.yaml", json.dumps({"agent": f"recorded_{name}:agent", "cases": [case]}))
    with model_server(shop_model) as server, monkeypatch.context() as patch:
        keys = dict.fromkeys(["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GOOGLE_API_KEY"], "key-0f3a9c1d")
        for name, value in (server.environment | keys).items():
            patch.setenv(name, value)
        recorded = cli("run", "--mode", "record")
    assert recorded.exit_code == 0, recorded.output
    assert ledger() == ["query_logistics 7"] * len(SHARED_AGENTS)

    write("ledger.txt", "")
    command = [sys.executable, "-m", "towtank", "run", "--mode", "replay"]
    replayed = subprocess.run(command, capture_output=True, text=True, check=False)
    assert f"{len(SHARED_AGENTS)} passed" in replayed.stdout, replayed.stdout + replayed.stderr
    assert (replayed.returncode, ledger()) == (0, [])
