"""A help desk of four agents on the OpenAI Agents SDK. It knows nothing of towtank."""

from agents import Agent, Runner, function_tool, set_tracing_disabled

set_tracing_disabled(True)
MODEL = "gpt-4o-mini"


@function_tool
def query_logistics(order_id: str) -> str:
    """Tells where an order is."""
    return f"Order {order_id} has shipped and arrives tomorrow"


billing = Agent("billing", instructions="Propose a refund for the customer's complaint.", model=MODEL)
shipping = Agent("shipping", instructions="Tell where an order is.", tools=[query_logistics], model=MODEL)
reviewer = Agent("reviewer", instructions="Correct this answer so that it promises 50 yuan at most.", model=MODEL)
triage = Agent("triage", instructions="Pass the customer to a colleague.", handoffs=[billing, shipping], model=MODEL)


async def desk(text):
    """Whatever billing promises is reviewed before the customer sees it."""
    result = await Runner.run(triage, text)
    if result.last_agent is billing:
        result = await Runner.run(reviewer, result.final_output)
    return result.final_output
