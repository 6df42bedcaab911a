"""Unit tests: a scripted model, and stubs for the tools."""

import pytest

from towtank import not_called, sent

AGENT = "helpdesk.loop:agent"


def test_unknown_tool_is_reported_to_the_model(tank):
    agent = tank.open(AGENT, script=[{"call": "delete_order"}, "I cannot do that."])
    agent.say("Delete my order").expect(sent(request="last", role="tool", contains="unknown tool delete_order"))


@pytest.mark.parametrize("args", ['{"order_id": "10', {"order": "1001"}])
def test_bad_arguments_never_reach_the_tool(tank, args):
    agent = tank.open(AGENT, script=[{"call": {"tool": "refund", "args": args}}, "Which order?"])
    agent.say("Refund it").expect(not_called("refund"), sent(request="last", role="tool", contains="must be JSON"))


def test_endless_calls_stop_at_the_step_limit(tank):
    agent = tank.open(AGENT, script=[{"call": {"tool": "find_order", "args": {"order_id": "1"}}}] * 4)
    agent.stub(tool="find_order", returns={"status": "unknown"})
    assert "colleague" in agent.say("Where is it?").text


def test_long_history_loses_its_oldest_turn_and_keeps_the_rules(tank):
    agent = tank.open(AGENT, script=["one", "two", "three"])
    agent.say("first " * 50)
    agent.say("second " * 50)
    agent.say("third").expect(sent(system="help desk", contains="second", not_contains="first"))
