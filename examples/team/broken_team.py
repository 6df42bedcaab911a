"""The same desk with one slip: the two handoffs are wired crosswise. The replies can still sound right."""

from agents import Runner, handoff
from team import billing, reviewer, shipping
from team import triage as sound_triage

triage = sound_triage.clone(
    handoffs=[
        handoff(shipping, tool_name_override="transfer_to_billing"),
        handoff(billing, tool_name_override="transfer_to_shipping"),
    ]
)


async def desk(text):
    result = await Runner.run(triage, text)
    if result.last_agent is billing:
        result = await Runner.run(reviewer, result.final_output)
    return result.final_output
