"""W4's floor, the agent and its SDK answered from memory: `with_framework_alone.py CASES AT_ONCE`."""

import asyncio
import json
import sys

import httpx2
import shop
from shop_framework import CHECKS, agent


async def respond(_transport, request):
    """In the Responses API, which Pydantic AI uses for OpenAI."""
    body = json.loads(request.content)
    sent = body["input"]
    order = shop.order_in(next(item["content"] for item in sent if item.get("role") == "user"))
    if sent[-1].get("type") == "function_call_output":
        text = {"type": "output_text", "text": f"Order {order} has shipped.", "annotations": []}
        item = {"type": "message", "id": "msg_1", "role": "assistant", "content": [text]}
    else:
        call = {"name": "query_logistics", "arguments": json.dumps({"order_id": order})}
        item = {"type": "function_call", "id": "fc_1", "call_id": "call_1", **call}
    usage = {"input_tokens": 12, "output_tokens": 9, "total_tokens": 21}
    usage |= {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}
    head = {"id": "resp_1", "object": "response", "created_at": 1, "model": "gpt-4o-mini", "status": "completed"}
    # The API repeats these, and the SDK builds objects of them.
    head |= {key: body[key] for key in ("tools", "tool_choice")} | {"parallel_tool_calls": True}
    return httpx2.Response(200, json=head | {"output": [item | {"status": "completed"}], "usage": usage})


async def main(cases, at_once):
    orders, passed = iter(range(int(cases))), []

    async def work():
        for order in orders:
            result = await agent.run(shop.question(order))
            passed.append(all(check(result, str(order)) for check in CHECKS))

    await asyncio.gather(*(work() for _ in range(int(at_once))))
    print(sum(passed))


httpx2.AsyncHTTPTransport.handle_async_request = respond
asyncio.run(main(*sys.argv[1:]))
