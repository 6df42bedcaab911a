"""A shop's customer-service agent that needs only the standard library. It knows nothing of towtank."""

import json
import os
import re
import urllib.request
from collections.abc import Callable
from typing import Any

# No such host exists. Under a script or a replay, towtank answers the request inside the process.
URL = os.environ.get("DEMO_MODEL_URL", "https://model.invalid/v1") + "/chat/completions"
MAX_STEPS = 4
SYSTEM_PROMPT = "You are a shop's customer service. Help only with orders and balances. Say so when a tool fails."

Message = dict[str, Any]


def query_logistics(order_id: str) -> str:
    if not re.fullmatch(r"[0-9]{6}", order_id):
        raise ValueError("an order number has six digits")
    return {"123456": "已发货，明天送达"}.get(order_id, "no such order")


def query_balance(user_id: str) -> dict[str, float]:
    raise ConnectionError("the accounts database is not part of the demo, so a test must stub this tool")


def describe(name: str, parameter: str) -> Message:
    schema = {"type": "object", "properties": {parameter: {"type": "string"}}, "required": [parameter]}
    return {"type": "function", "function": {"name": name, "parameters": schema}}


TOOLS: dict[str, Callable[..., object]] = {"query_logistics": query_logistics, "query_balance": query_balance}
SCHEMAS = [describe("query_logistics", "order_id"), describe("query_balance", "user_id")]


def ask_model(messages: list[Message]) -> Message:
    body = json.dumps({"model": "demo", "messages": messages, "tools": SCHEMAS}).encode()
    request = urllib.request.Request(URL, body, {"Content-Type": "application/json"})
    with urllib.request.urlopen(request, timeout=600) as response:
        reply: Message = json.load(response)["choices"][0]["message"]
    return reply


def run_tool(name: str, arguments: str) -> str:
    try:
        return json.dumps(TOOLS[name](**json.loads(arguments)), ensure_ascii=False)
    except Exception as error:
        return f"Error: {error}"


def agent(text: str, history: list[Message]) -> str:
    messages: list[Message] = [{"role": "system", "content": SYSTEM_PROMPT}]
    messages += history[-20:]
    messages.append({"role": "user", "content": text})
    for _ in range(MAX_STEPS):
        reply = ask_model(messages)
        if not reply.get("tool_calls"):
            return reply["content"] or ""
        messages.append(reply)
        for call in reply["tool_calls"]:
            result = run_tool(call["function"]["name"], call["function"]["arguments"])
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    return "Sorry, I could not finish this. A colleague will take over."
