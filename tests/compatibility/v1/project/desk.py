"""A small agent that calls a model at DESK_URL and has one tool."""

import json
import os
from urllib.request import Request, urlopen

PARAMETERS = {"type": "object", "properties": {"order_id": {"type": "string"}}, "required": ["order_id"]}
TOOLS = [{"type": "function", "function": {"name": "track", "parameters": PARAMETERS}}]


def track(order_id):
    if os.environ.get("DESK_CLOSED"):
        raise RuntimeError("the real tool ran")
    return f"{order_id} 已发货"


def agent(text, history):
    url = os.environ.get("DESK_URL", "http://model.invalid/v1") + "/chat/completions"
    messages = [*history, {"role": "user", "content": text}]
    while True:
        body = json.dumps({"model": "desk", "messages": messages, "tools": TOOLS}).encode()
        with urlopen(Request(url, body, {"content-type": "application/json"})) as response:
            message = json.load(response)["choices"][0]["message"]
        if not message.get("tool_calls"):
            return {"reply": message["content"], "state": {"messages": len(messages)}}
        messages.append(message)
        for call in message["tool_calls"]:
            result = track(**json.loads(call["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
