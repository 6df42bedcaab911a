"""Reading what an agent returned."""

import marshal
from collections.abc import Mapping
from typing import Annotated, Any, NotRequired, TypedDict

import msgspec

from towtank.core.agent import Answer
from towtank.core.errors import CannotTest
from towtank.core.messages import reported_arguments, split_content
from towtank.core.sizes import require_within_limits
from towtank.core.values import UNSET, as_text, plain, show

_FEW = msgspec.Meta(max_length=30)
_Text = Annotated[str, msgspec.Meta(max_length=20_000)]
_Scalar = _Text | int | bool | None


class _FlatCall(TypedDict):
    name: _Text
    args: Annotated[dict[_Text, _Scalar], _FEW]
    result: NotRequired[_Scalar]
    error: NotRequired[_Scalar]


class _FlatAnswer(msgspec.Struct, forbid_unknown_fields=True):
    """Most answers have this form. It is within every limit, and msgspec checks and copies it at little cost."""

    reply: _Text
    tool_calls: Annotated[list[_FlatCall], _FEW] | None = None


def read_answer(result: Any) -> Answer:
    """Text, or a mapping with `reply` and what else the agent reports. Any other value is a structured reply."""
    if type(result) is dict:
        try:
            flat: Any = msgspec.convert(result, _FlatAnswer)
            # msgspec lets a subclass of str through, such as an enum's member, and marshal does not.
            marshal.dumps((flat.reply, flat.tool_calls))
            return Answer(flat.reply, flat.tool_calls)
        except (msgspec.ValidationError, ValueError):
            pass
    require_within_limits(result, "the agent's reply")
    if isinstance(result, Mapping) and "reply" in result:
        calls = result.get("tool_calls")
        state = plain(result["state"]) if "state" in result else UNSET
        return Answer(
            plain(result["reply"]), None if calls is None else read_calls(calls), plain(result.get("route")), state
        )
    return Answer(text_of(result) if _is_message(result) else plain(result))


def read_calls(reported: Any) -> list[dict[str, Any]]:
    calls = plain(reported)
    if not isinstance(calls, list):
        raise CannotTest(f"the agent's tool_calls must be a list of {{name, args, result}}, but is {show(calls, 80)}")
    return [_read_call(call) for call in calls]


def _read_call(call: Any) -> dict[str, Any]:
    if isinstance(call, dict) and isinstance(call.get("function"), dict):
        call = call | call["function"]
    if not isinstance(call, dict) or not isinstance(call.get("name"), str):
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
