"""The agent of W1 and W2, and what every tool is to check of it."""

DELAY = 0.2
"""Seconds that the agent takes when it is served over HTTP."""


def question(order):
    return f"Where is order {order}?"


def order_in(text):
    return text.removeprefix("Where is order ").removesuffix("?")


async def agent(text):
    order = order_in(text)
    return {
        "reply": f"Order {order} has shipped.",
        "tool_calls": [
            {"name": "find_order", "args": {"order_id": order}, "result": "found"},
            {"name": "query_logistics", "args": {"order_id": order}, "result": "shipped"},
        ],
    }


def contains(answer, order):
    return f"Order {order} has shipped" in answer["reply"]


def called(answer, order):
    return any(call["name"] == "find_order" for call in answer["tool_calls"])


def called_with(answer, order):
    return any(c["name"] == "query_logistics" and c["args"] == {"order_id": order} for c in answer["tool_calls"])


CHECKS = (contains, called, called_with)
WRITTEN_CASE = """\
  - id: case-{order}
    input: Where is order {order}?
    expect:
      - contains: Order {order} has shipped
      - called: find_order
      - called: {{tool: query_logistics, args: {{order_id: "{order}"}}}}
"""

SCRIPTED_CASE = """\
  - id: case-{order}
    input: Where is order {order}?
    script:
      - call: {{tool: query_logistics, args: {{order_id: "{order}"}}}}
      - Order {order} has shipped.
    stubs: [{{tool: query_logistics, returns: shipped}}]
    expect:
      - contains: Order {order} has shipped
      - called: query_logistics
      - called: {{tool: query_logistics, args: {{order_id: "{order}"}}}}
"""
"""For W4's agent, in `shop_framework`."""
