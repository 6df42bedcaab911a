"""A trace from a list of chat messages."""

from typing import Any

from towtank.core.trace import Trace
from towtank.core.values import plain, show
from towtank.traces.message_logs import read_any_messages
from towtank.traces.message_steps import OBSERVED, MessageSteps


def trace_from_messages(written: list[Any]) -> Trace:
    """Raises ValueError for messages of the wrong shape."""
    messages, built, model = read_any_messages(plain(written)), MessageSteps(), None
    for index, message in enumerate(messages):
        if message["role"] == "user":
            built.turn += 1
            built.add("user", input=message["content"])
        elif message["role"] == "assistant":
            calls = message.get("tool_calls") or []
            output = {"text": message["content"], "tool_calls": calls}
            model = built.add("model", output=output, meta={"messages_sent": index})
            built.add_calls(model, calls)
            if not calls:
                built.add("reply", output=message["content"])
        elif message["role"] == "tool":
            # Dropping the result would hide a call from `not_called`.
            if not built.answer(message):
                raise ValueError(f"message {index + 1} is a tool result, but no earlier call is waiting for it")
        elif message["role"] != "system":
            raise ValueError(f"message {index + 1} has the role {show(message['role'])}, which is not a chat role")
    if not built.steps:
        raise ValueError("it has no user or assistant message, so there is nothing to check")
    if model:
        # Every request is a prefix of the last. Keeping each would take quadratic space.
        request = {"messages": messages[: model.fact("messages_sent")], "tools": [], "params": {}}
        built.steps[model.id - 1] = model._replace(input=request)
    return Trace(tuple(built.steps), OBSERVED)
