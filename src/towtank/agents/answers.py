"""Reading what an agent returned."""

from collections.abc import Mapping
from typing import Any

from towtank.core.agent import Answer
from towtank.core.errors import CannotTest
from towtank.core.messages import reported_arguments, split_content
from towtank.core.sizes import copy_within_limits, require_within_limits
from towtank.core.values import UNSET, as_text, plain, show

_REPLY = "the agent's reply"


def read_answer(result: Any) -> Answer:
    """Text, or a mapping with `reply` and what else the agent reports. Any other value is a structured reply."""
    if type(result) is not dict and _is_message(result):
        require_within_limits(result, _REPLY)
        return Answer(text_of(result))
    copy = copy_within_limits(result, _REPLY)
    if not (isinstance(result, (dict, Mapping)) and "reply" in result):
        return Answer(copy)
    calls = copy.get("tool_calls")
    return Answer(
        copy["reply"], None if calls is None else _read_calls(calls), copy.get("route"), copy.get("state", UNSET)
    )


def read_calls(reported: Any) -> list[dict[str, Any]]:
    return _read_calls(plain(reported))


def _read_calls(calls: Any) -> list[dict[str, Any]]:
    if not isinstance(calls, list):
        raise CannotTest(f"the agent's tool_calls must be a list of {{name, args, result}}, but is {show(calls, 80)}")
    return list(map(_read_call, calls))


def _read_call(call: Any) -> dict[str, Any]:
    if type(call) is dict and "function" in call and type(call["function"]) is dict:
        call = call | call["function"]
    if type(call) is not dict or type(call.get("name")) is not str:
        raise CannotTest(f"each of the agent's tool_calls needs a name, but one is {show(call, 80)}")
    args = reported_arguments(call, "args", "arguments")
    return {"name": call["name"], "args": args, "result": call.get("result"), "error": call.get("error")}


def text_of(piece: Any) -> str:
    """The text of a message object or of one piece of a streamed reply."""
    if _is_message(piece):
        return split_content(plain(piece.content))[0]
    return "" if piece is None else as_text(piece)


def _is_message(value: Any) -> bool:
    return "Message" in type(value).__name__ and hasattr(value, "content")
