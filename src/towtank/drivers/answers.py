"""Reading what an agent returned."""

from collections.abc import Mapping
from typing import Any

from towtank.core.agent import Answer
from towtank.core.errors import AgentFailure, CannotTest
from towtank.core.messages import reported_arguments
from towtank.core.sentences import Sentence, msg
from towtank.core.trace import Unread
from towtank.core.values import UNSET, as_text, plain, show
from towtank.protocols.codec import error_text
from towtank.protocols.reading import PARTS, Readers, Reading, calls_in, ignoring, texts_in
from towtank.runtime.recorder import call_site
from towtank.runtime.sizes import require_within_limits

THE_REPLY = msg("agents_reply", "the agent's reply")
STOPPED_AT_STEP_LIMIT = msg("stopped_at_step_limit", "the run reached its limit of steps with no reply.")
_THE_ANSWER = msg("agent_answer", "the agent's answer")
_REPORTED = frozenset(("reply", "tool_calls", "route", "state"))


def read_answer(result: Any) -> Answer:
    """Text, or a mapping with `reply` and what else the agent reports. Any other value is a structured reply."""
    require_within_limits(result, THE_REPLY)
    if type(result) is str:
        return Answer(result)
    if not (isinstance(result, (dict, Mapping)) and "reply" in result):
        result = {"reply": result}
    reply, reported = result["reply"], result.get("tool_calls")
    route = plain(result["route"]) if "route" in result else None
    calls = None if reported is None else read_calls(reported)
    state = plain(result["state"]) if "state" in result else UNSET
    has_other_keys = not _REPORTED.issuperset(result)
    if type(reply) is str and not has_other_keys:
        return Answer(reply, calls, route, state)
    reading = answer_reading()
    reply = _reply_in(reading, reply)
    if has_other_keys:
        take_unreported(reading, _unreported(result), reply, calls)
    return answer_of(reading, reply, calls, route, state)


def _unreported(result: Mapping[Any, Any]) -> Any:
    return plain({key: result[key] for key in result if key not in _REPORTED})


def answer_reading() -> Reading:
    return Reading(_THE_ANSWER)


def answer_of(
    reading: Reading, reply: Any, calls: list[dict[str, Any]] | None = None, route: Any = None, state: Any = UNSET
) -> Answer:
    asides = reading.asides and [text for text in reading.asides if text.strip() and text != reply]
    return Answer(reply, calls, route, state, asides, reading.media, reading.unread)


def take_unreported(
    reading: Reading, rest: Any, reply: Any, calls: list[dict[str, Any]] | None, understood: Any = ()
) -> None:
    """The rest of an answer is the agent's own affair, unless it belies an empty reply or the list of calls.

    `understood` holds those parts of `rest` that were read after all.
    """
    if reply in (None, "") and set(texts_in(rest)).difference(texts_in(understood)):
        reading.leave(msg("text_beside_empty_reply", "text beside an empty reply"), rest)
    if calls is not None:
        unlisted = set(calls_in(rest)).difference(calls_in(understood), (call["name"] for call in calls))
        if unlisted and not unlisted <= _names_on_trace():
            reading.unread.append(
                Unread(
                    msg("call_outside_tool_calls", "a call outside tool_calls in {source}", source=reading.source),
                    rest,
                    ["tool"],
                )
            )


def reported_error(error: Any) -> AgentFailure:
    return AgentFailure(msg("agent_reported_error", "the agent reported an error: {error}", error=error_text(error)))


def paused_for_approval() -> AgentFailure:
    problem = msg("run_awaits_approval", "the run paused for a tool's approval.")
    return AgentFailure(problem + msg("wrap_to_approve", " To give one, wrap the agent in a function."))


def ended_with_status(status: str, detail: Any) -> AgentFailure:
    return AgentFailure(
        msg("run_ended_with_status", "the run ended with the status {status}: {detail}", status=status, detail=detail)
    )


def ended_in_state(state: str) -> AgentFailure:
    return AgentFailure(msg("run_ended_in_state", 'the run ended in the state "{state}"', state=state))


def stream_too_large(limit: int) -> Sentence:
    return msg("stream_too_large", "the agent's stream did not end within {limit:,} bytes.", limit=limit)


def over_size_limit(problem: Sentence, setting: str) -> AgentFailure:
    return AgentFailure(problem + msg("raise_size_limit", ' If that is right, raise "{setting}".', setting=setting))


def _names_on_trace() -> set[str]:
    """An agent may return its whole conversation, with calls that have been seen already."""
    at = call_site.get()
    steps = at.recorder.steps if at else []
    asked = [step.output for step in steps if step.kind == "model"]
    return {step.name for step in steps if step.kind == "tool"}.union(calls_in(asked))


def _reply_in(reading: Reading, value: Any) -> Any:
    if type(value) is str:
        return value
    if _is_message(value):
        return message_text(reading, value)
    reply = plain(value)
    if isinstance(reply, str) and not isinstance(value, str | bytes) and reply.startswith("<") and reply == repr(value):
        reading.leave(msg("object_class", "an object of class {name}", name=type(value).__name__))
    return reply


def read_calls(reported: Any) -> list[dict[str, Any]]:
    calls = reported if type(reported) is list else plain(reported)
    if not isinstance(calls, list):
        found = show(calls, 80)
        problem = msg(
            "tool_calls_not_list",
            "the agent's tool_calls must be a list of {{name, args, result}}, but is {found}",
            found=found,
        )
        raise CannotTest(problem)
    return [_read_call(call) for call in calls]


def _read_call(reported: Any) -> dict[str, Any]:
    call, name = plain(reported), None
    if isinstance(call, dict):
        if "function" in call and isinstance(call["function"], dict):
            call = call | call["function"]
        name = call.get("name")
    if not isinstance(name, str):
        found = show(call, 80)
        problem = msg("unnamed_call", "each of the agent's tool_calls needs a name, but one is {found}", found=found)
        raise CannotTest(problem)
    args = reported_arguments(call, "args", "arguments")
    return {"name": name, "args": args, "result": call.get("result"), "error": call.get("error")}


def text_of(reading: Reading, piece: Any) -> str:
    """The text of one piece of a streamed reply."""
    if type(piece) is str:
        return piece
    return "" if piece is None else as_text(_reply_in(reading, piece))


def message_text(reading: Reading, message: Any) -> str:
    """What the user sees of a message object, such as LangChain's or an SDK's."""
    content = plain(message.content or getattr(message, "refusal", None))
    if not isinstance(content, list):
        return "" if content is None else as_text(content)
    before = len(reading.texts)
    reading.take_content(content, _MESSAGE_PARTS)
    return "".join(reading.texts[before:])


def _run_by_vendor(reading: Reading, part: Any) -> None:
    """The model's own traffic shows such a call, where that is seen."""
    at = call_site.get()
    if not (at and any(step.kind == "model" for step in at.recorder.steps)):
        raise LookupError("no model step")


_VENDOR_RUN = ignoring(
    "server_tool_call server_tool_call_chunk server_tool_result server_tool_use mcp_tool_use mcp_tool_result mcp_call "
    "web_search_call web_search_tool_result web_fetch_tool_result file_search_call code_interpreter_call "
    "code_execution_tool_result bash_code_execution_tool_result text_editor_code_execution_tool_result "
    "image_generation_call executable_code code_execution_result"
)
_MESSAGE_PARTS: Readers = {
    **PARTS,
    **dict.fromkeys(_VENDOR_RUN, _run_by_vendor),
    # A request for one of the agent's own tools, which is seen when it runs.
    **ignoring("tool_use tool_call tool_call_chunk invalid_tool_call function_call custom_tool_call input_json_delta"),
    **ignoring("reasoning_content compaction mcp_list_tools mcp_approval_request"),
    **ignoring("tool_search_call tool_search_output tool_search_tool_result"),
}


def _is_message(value: Any) -> bool:
    return "Message" in type(value).__name__ and hasattr(value, "content")
