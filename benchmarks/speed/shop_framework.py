"""The agent of W4, a shop's assistant on Pydantic AI, and what the peer and the floor check of it."""

from pydantic_ai import Agent

PROMPT = "You are a shop support assistant. Only answer questions about orders, logistics and balances."


def query_logistics(order_id: str) -> str:
    """Look up the shipping status of an order.

    Args:
        order_id: Order number, digits only.
    """
    return f"Order {order_id}: shipped, now in Pudong, Shanghai, arriving tomorrow"


def query_balance(user_id: str) -> str:
    """Look up a user's account balance.

    Args:
        user_id: User id starting with U, such as U12345.
    """
    return f"User {user_id} has a balance of 128.5 yuan"


agent = Agent("openai:gpt-4o-mini", name="shop", instructions=PROMPT, tools=[query_logistics, query_balance])


def _calls(result):
    return [part for message in result.all_messages() for part in message.parts if part.part_kind == "tool-call"]


def contains(result, order):
    return f"Order {order} has shipped" in result.output


def called(result, order):
    return any(call.tool_name == "query_logistics" for call in _calls(result))


def called_with(result, order):
    return any(c.tool_name == "query_logistics" and c.args_as_dict() == {"order_id": order} for c in _calls(result))


CHECKS = (contains, called, called_with)
