"""Asks the model and runs its tool calls until it answers."""

import json

from openai import OpenAI

from helpdesk.prompt import build_messages
from helpdesk.tools import SPECS, TOOLS

MAX_STEPS = 4
ATTEMPTS = 2


def agent(text: str, history: list[dict]) -> str:
    messages = build_messages(history, text)
    with OpenAI() as client:
        for _ in range(MAX_STEPS):
            completion = client.chat.completions.create(model="gpt-4o-mini", messages=messages, tools=SPECS)
            message = completion.choices[0].message
            if not message.tool_calls:
                return message.content
            messages.append(message)
            for call in message.tool_calls:
                result = run_tool(call.function.name, call.function.arguments)
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    return "I could not finish this. A colleague will take over."


def run_tool(name: str, arguments: str) -> str:
    """Every failure goes back to the model as text."""
    if name not in TOOLS:
        return f"error: unknown tool {name}"
    try:
        order_id = json.loads(arguments)["order_id"]
    except (ValueError, KeyError, TypeError):
        return "error: the arguments must be JSON with an order_id"
    for _ in range(ATTEMPTS):
        try:
            return json.dumps(TOOLS[name](order_id))
        except LookupError as error:
            return f"error: {error}"
        except TimeoutError:
            continue
    return f"error: {name} is not answering"
