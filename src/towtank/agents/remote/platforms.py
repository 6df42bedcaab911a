"""What the hosted platforms' drivers share."""

from typing import Any

from towtank.core.errors import AgentFailure
from towtank.core.recorder import position
from towtank.core.values import parse_json
from towtank.wire.sse import Event


def mapping_in(event: Event) -> dict[str, Any]:
    return as_mapping(parse_json(event.data))


def as_mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def cut_short(missing: str) -> AgentFailure:
    return AgentFailure(f"the agent's stream ended without {missing}, so its reply is incomplete")


def report_calls(calls: list[dict[str, Any]], *, are_all: bool) -> list[dict[str, Any]] | None:
    """For `Answer.tool_calls`, which says that no other tool ran. Without that claim, the calls are only added."""
    if are_all:
        return calls
    if at := position.get():
        for call in calls:
            at.recorder.add(at, "tool", call["name"], call["args"], output=call.get("result"), error=call.get("error"))
    return None
