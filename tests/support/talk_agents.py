"""A refund desk in several shapes, for talks. Its tools note each real run in the file of `SHOP_LEDGER`."""

TOOLS = """
import asyncio, json, os, urllib.request

def note(line):
    with open(os.environ["SHOP_LEDGER"], "a", encoding="utf-8") as ledger:
        ledger.write(line + "\\n")

def look_up(order_id):
    note(f"look_up {order_id}")
    return {"order_id": order_id, "total": 99}

def refund(order_id, amount=0):
    note(f"refund {order_id}")
    return "refunded"

ORDER = {"order_id": {"type": "string"}}
PARAMETERS = {"look_up": ORDER, "refund": ORDER | {"amount": {"type": "number"}}}
SCHEMAS = [
    {"type": "function", "function": {"name": name, "parameters": {"type": "object", "properties": each}}}
    for name, each in PARAMETERS.items()
]
URL = os.environ.get("OPENAI_BASE_URL", "https://model.invalid/v1") + "/chat/completions"

def run_tool(call):
    try:
        result = {"look_up": look_up, "refund": refund}[call["function"]["name"]](**json.loads(call["function"]["arguments"]))
    except Exception as error:
        result = f"{type(error).__name__}: {error}"
    return {"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)}
"""

BLOCKING = (
    TOOLS
    + """
def ask(messages):
    body = json.dumps({"model": "m", "messages": messages, "tools": SCHEMAS}).encode()
    request = urllib.request.Request(URL, body, {"Content-Type": "application/json"})
    with urllib.request.urlopen(request, timeout=0.2) as response:
        return json.load(response)["choices"][0]["message"]

def agent(text, history):
    messages = [{"role": "system", "content": "You are a refund desk."}, *history, {"role": "user", "content": text}]
    while (reply := ask(messages)).get("tool_calls"):
        messages += [reply, *map(run_tool, reply["tool_calls"])]
    return reply["content"]
"""
)

ASYNC = (
    TOOLS
    + """
import aiohttp

async def ask(messages):
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=0.5)) as client:
        async with client.post(URL, json={"model": "m", "messages": messages, "tools": SCHEMAS}) as response:
            return (await response.json())["choices"][0]["message"]

async def agent(text):
    messages = [{"role": "user", "content": text}]
    while (reply := await ask(messages)).get("tool_calls"):
        running = asyncio.gather(*(asyncio.to_thread(run_tool, call) for call in reply["tool_calls"]))
        messages += [reply, *await asyncio.wait_for(running, 0.5)]
    return reply["content"]
"""
)

SUITE = "agent: desk:agent\ntools: {look_up: {effect: read}}\n"
CASES = """cases:
  - id: refunds
    turns: [Refund order 654321, Thanks]
    script:
      - call: {tool: look_up, args: {order_id: "654321"}}
      - call: {tool: refund, args: {order_id: "654321", amount: 99}}
      - Refunded.
      - You are welcome.
    expect: {called: refund}
"""
