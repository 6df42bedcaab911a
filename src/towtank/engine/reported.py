"""Steps for an agent's reply, and for what it says about itself."""

from towtank.core.agent import Answer
from towtank.core.recorder import Event, Position
from towtank.core.trace import Step
from towtank.core.values import UNSET, as_text


def record_answer(at: Position, answer: Answer, since: int) -> Step:
    """Returns the reply step. `since` steps came before the agent's own."""
    recorder = at.recorder
    events: list[Event] = []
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
            events.append(("tool", call["name"], call["args"], call.get("result"), error, None))
    if answer.state is not UNSET:
        events.append(("state", "", None, answer.state, None, None))
    reply = recorder.add_to_turn(at.turn, *events, ("reply", "", None, answer.reply, None, None))
    # Not before, since the step limit may end the trial among the calls.
    if answer.state is not UNSET:
        recorder.observed.add("state")
    return reply
