"""Between OpenAI's messages and SmolLM2's, whose chat template knows neither tools nor their results."""

import json
import re

# The <tool_call> form is the one that SmolLM2 was trained on.
TOOLS = """\
You are an expert in composing functions. You have access to the following tools:
<tools>{tools}</tools>

The output MUST strictly adhere to the following format, and NO other text MUST be included.
<tool_call>[
{{"name": "func_name1", "arguments": {{"argument1": "value1"}}}}
]</tool_call>"""
RESULT = "\n\nYou called {name}({arguments}). Result: {result}\nAnswer the customer in one sentence, using this result."


def plain_messages(messages, tools):
    """Tools are not offered straight after a result, or this model only ever repeats its call."""
    system = [_text(message) for message in messages if message["role"] in ("system", "developer")]
    if tools and messages[-1]["role"] != "tool":
        system.append(TOOLS.format(tools=json.dumps([tool["function"] for tool in tools], ensure_ascii=False)))
    plain = [{"role": "system", "content": "\n\n".join(system)}] if system else []
    calls = {}
    for message in messages:
        if message.get("tool_calls"):
            calls |= {call["id"]: call["function"] for call in message["tool_calls"]}
        elif message["role"] == "tool":
            plain[-1]["content"] += RESULT.format(**calls[message["tool_call_id"]], result=_text(message))
        elif message["role"] in ("user", "assistant"):
            plain.append({"role": message["role"], "content": _text(message)})
    return plain


def reply_message(text):
    """What cannot be read as calls stays text, exactly as the model wrote it."""
    found = re.search(r"<tool_call>(.*?)</tool_call>", text, re.DOTALL)
    try:
        calls = [
            {
                "id": f"call_{number}",
                "type": "function",
                "function": {"name": call["name"], "arguments": json.dumps(call["arguments"], ensure_ascii=False)},
            }
            for number, call in enumerate(json.loads(found[1]) if found else [], 1)
        ]
    except (ValueError, LookupError, TypeError):
        calls = []
    return {"role": "assistant", **({"content": None, "tool_calls": calls} if calls else {"content": text})}


def _text(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part["text"] for part in content)
