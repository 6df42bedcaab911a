"""Steps for what an agent says about itself."""

from towtank.core.agent import Answer
from towtank.core.recorder import Position
from towtank.core.values import UNSET, as_text


def record_reported(at: Position, answer: Answer, since: int, now: float) -> None:
    """`since` is the id of the turn's user step."""
    recorder = at.recorder
    if answer.route is not None:
        recorder.observed.add("route")
        first = answer.route[0] if isinstance(answer.route, list) and answer.route else answer.route
        name = first.get("name", "") if isinstance(first, dict) else first
        recorder.add(at, "route", as_text(name or ""), output=answer.route)
    if answer.tool_calls is not None:
        recorder.observed.add("tool")
        # A call that was watched and is also reported counts once.
        later = recorder.steps[since:]
        seen = [s.name for s in later if s.kind == "tool" and s.turn == at.turn.number] if later else []
        for call in answer.tool_calls:
            if call["name"] in seen:
                seen.remove(call["name"])
                continue
            error = as_text(call["error"]) if call.get("error") else None
            recorder.add_to_turn(at.turn, now, "tool", call["name"], call["args"], call.get("result"), error)
    if answer.state is not UNSET:
        recorder.observed.add("state")
        recorder.add(at, "state", output=answer.state)
