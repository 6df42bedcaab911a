import base64
import json

import pytest

from support.frameworks import agents_in
from support.shop_agents import ShopAgent
from support.suites import PIXEL, call, codes, reasons, run_case, steps

pytestmark = pytest.mark.frameworks

TOOLS = """
import os
from agentscope import tool

def _ledger(line):
    with open(os.environ["SHOP_LEDGER"], "a") as file:
        print(line, file=file)
"""
VERSION_1 = """
from agentscope.agent import ReActAgent
from agentscope.formatter import OpenAIChatFormatter
from agentscope.model import OpenAIChatModel

def query_logistics(order_id: str):
    '''Looks an order up.'''
    _ledger("query_logistics")

async def refund(order_id: str):
    '''Refunds an order.'''
    _ledger("refund")
    yield

toolkit = tool.Toolkit()
toolkit.register_tool_function(query_logistics)
toolkit.register_tool_function(refund)
agent = ReActAgent("shop", "Help.", OpenAIChatModel("gpt-4o-mini", stream=False), OpenAIChatFormatter(), toolkit)
"""
VERSION_2 = """
from agentscope.agent import Agent, ReActConfig
from agentscope.credential import OpenAICredential
from agentscope.model import OpenAIChatModel
from agentscope.permission import PermissionBehavior, PermissionDecision

class Allowed(tool.ToolBase):
    description, input_schema = "Acts.", {"type": "object", "properties": {"order_id": {"type": "string"}}}
    is_concurrency_safe = is_read_only = False
    async def check_permissions(self, *_):
        return PermissionDecision(behavior=PermissionBehavior.ALLOW, message="allowed")

class Refund(Allowed):
    name = "refund"
    async def call(self, order_id):
        _ledger("refund")

class Cancel(Allowed):
    name = "cancel"
    async def __call__(self, order_id):
        _ledger("cancel")

def pay(order_id: str):
    '''Pays.'''
    _ledger("pay")

toolkit = tool.Toolkit(tools=[Refund(), Cancel(), tool.Read(), tool.FunctionTool(pay)])
model = OpenAIChatModel(credential=OpenAICredential(api_key="none"), model="gpt-4o-mini")
agent = Agent("shop", "Help.", model, toolkit, react_config=ReActConfig(max_iters=2))
"""


def is_version_1():
    return pytest.importorskip("agentscope").__version__.startswith("1.")


class TestShop(ShopAgent):
    package, module, holds_history = "agentscope", "shop_agentscope", False

    @pytest.fixture
    def source(self, shared):
        return TOOLS + VERSION_1 if is_version_1() else shared("agents/more/shop_agentscope.py").read_bytes()


@pytest.fixture
def play(write, ledger):
    if is_version_1():
        pytest.skip("needs AgentScope 2")
    write("bot.py", TOOLS + VERSION_2)
    case = {"input": "退款", "stubs": [{"tool": "*", "returns": {"state": "refunded"}}], "expect": {"contains": "好"}}
    yield lambda *script: run_case("bot:agent", case | {"script": script})
    assert ledger() == []


@pytest.mark.parametrize("name", ["refund", "cancel"])
def test_tool_class_is_stubbed_with_a_plain_value(play, name):
    trial = play(call(name, order_id="1"), "好")
    assert (trial["status"], agents_in(trial)) == ("pass", ["shop"])
    assert steps(trial, "model")[-1]["input"]["messages"][-1]["content"] == '{"state": "refunded"}'


def test_built_in_tool_is_stubbed(play, tmp_path):
    (step,) = steps(play(call("Read", file_path=str(tmp_path / "bot.py")), "好"), "tool")
    assert (step["name"], step["output"]) == ("Read", {"state": "refunded"})


def test_pause_for_permission_fails_the_case(play):
    assert "run_awaits_approval" in codes(play(call("pay", order_id="1")))


def test_run_past_max_iters_fails_the_case(play):
    assert "run_ended_with_status" in codes(play(call("refund", order_id="1"), call("refund", order_id="2"), "好"))


def test_image_is_sent_on_to_the_model(shared, write):
    write("shop.py", TOOLS + VERSION_1 if is_version_1() else shared("agents/more/shop_agentscope.py").read_bytes())
    write("box.png", base64.b64decode(PIXEL))
    case = {"turns": [{"say": "Look", "attach": ["box.png"]}], "script": ["Seen"], "expect": {"equals": "Seen"}}
    trial = run_case("shop:agent", case)
    assert trial["status"] == "pass", reasons(trial)
    assert "iVBORw0KGgo" in json.dumps(steps(trial, "model")[0]["input"])
