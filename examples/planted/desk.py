"""A sound agent loop on the OpenAI SDK, blocking and async. Each example here replaces one part of it."""

import inspect
import json

from openai import APIError, AsyncOpenAI, OpenAI

SYSTEM_PROMPT = "You are the customer service of an online shop. State only what the tools report."
SORRY = "Sorry, something went wrong and I could not finish. A colleague will take over."
MAX_STEPS = 6
MAX_RESULT = 4000

client = OpenAI(max_retries=0, timeout=10)
async_client = AsyncOpenAI(max_retries=0, timeout=10)


def track(order_id):
    """Tells where an order is."""
    return {"order": order_id, "state": "shipped"}


def describe(tool):
    names = list(inspect.signature(tool).parameters)
    schema = {"type": "object", "properties": {name: {"type": "string"} for name in names}, "required": names}
    return {"type": "function", "function": {"name": tool.__name__, "description": tool.__doc__, "parameters": schema}}


def request(messages, tools):
    system = {"role": "system", "content": SYSTEM_PROMPT}
    return {"model": "gpt-4o-mini", "messages": [system, *messages], "tools": [describe(tool) for tool in tools]}


def ask(messages, tools):
    return client.chat.completions.create(**request(messages, tools))


def note_calls(message, messages):
    """Adds the model's message to the conversation. A call that it holds twice, with one id, counts once."""
    message.tool_calls = list({call.id: call for call in message.tool_calls}.values())
    messages.append(message.model_dump(exclude_none=True))
    return message.tool_calls


def read_call(call, tools, parse=json.loads):
    """The tool and its arguments. Raises ValueError with words that the model can act on."""
    tool = next((tool for tool in tools if tool.__name__ == call.function.name), None)
    if tool is None:
        raise ValueError(f"there is no tool {call.function.name}")
    args, names = parse(call.function.arguments or "{}"), list(inspect.signature(tool).parameters)
    if not isinstance(args, dict) or set(args) != set(names) or not all(isinstance(v, str) for v in args.values()):
        raise ValueError(f"the arguments must be the strings {names}")
    return tool, args


def run(tool, args):
    try:
        return tool(**args)
    except Exception as error:
        return failure(error)


def failure(error):
    # An exception's own text may hold a secret.
    return f"Error: the tool failed with {type(error).__name__}"


def result_of(call, result):
    content = result if isinstance(result, str) else json.dumps(result, ensure_ascii=False)
    return {"role": "tool", "tool_call_id": call.id, "content": content[:MAX_RESULT]}


def answer_in(choice):
    return (choice.finish_reason == "stop" and (choice.message.content or "").strip()) or SORRY


def converse(text, history, tools, *, ask=ask, run=run, parse=json.loads, steps=range(MAX_STEPS)):
    messages = [*history, {"role": "user", "content": text}]
    for _ in steps:
        try:
            choice = ask(messages, tools).choices[0]
        except (APIError, ValueError, AttributeError, LookupError, TypeError):  # No reply, or an unreadable one.
            break
        if not choice.message.tool_calls:
            return answer_in(choice)
        for call in note_calls(choice.message, messages):
            try:
                tool, args = read_call(call, tools, parse)
            except ValueError as mistake:
                messages.append(result_of(call, f"Error: {mistake}"))
            else:
                messages.append(result_of(call, run(tool, args)))
    return SORRY


async def ask_async(messages, tools):
    return await async_client.chat.completions.create(**request(messages, tools))


async def run_async(tool, args):
    try:
        result = tool(**args)
        return await result if inspect.isawaitable(result) else result
    except Exception as error:
        return failure(error)


async def converse_async(text, history, tools, *, ask=ask_async, run=run_async):
    messages = [*history, {"role": "user", "content": text}]
    for _ in range(MAX_STEPS):
        try:
            choice = (await ask(messages, tools)).choices[0]
        except (APIError, ValueError, AttributeError, LookupError, TypeError):
            break
        if not choice.message.tool_calls:
            return answer_in(choice)
        for call in note_calls(choice.message, messages):
            try:
                tool, args = read_call(call, tools)
            except ValueError as mistake:
                messages.append(result_of(call, f"Error: {mistake}"))
            else:
                messages.append(result_of(call, await run(tool, args)))
    return SORRY


def exchange(text, reply):
    return [{"role": "user", "content": text}, {"role": "assistant", "content": reply}]
