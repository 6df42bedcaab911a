"""A real model with stubs for the tools: does the prompt lead to the right calls?"""

from towtank import calls


def test_order_is_looked_up_before_it_is_refunded(tank):
    agent = tank.open("helpdesk.loop:agent")
    agent.stub(tool="find_order", returns={"status": "lost", "total": 20})
    agent.stub(tool="refund", returns="refunded 20.00")
    agent.say("Order 2002 never came. Please refund it.").expect(calls(["find_order", "refund"]))
