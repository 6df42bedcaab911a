"""Traces from a log's flat rows and from its lists of chat messages."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec.structs import replace

from towtank.core.messages import Message, ToolCall
from towtank.core.sentences import msg
from towtank.core.trace import Kind, Step, Trace, Unread
from towtank.core.values import as_text, parse_json, plain, show
from towtank.importers.columns import columns_for, first, has_column, look_up, take_column
from towtank.importers.messages import (
    Conversation,
    LoggedMessage,
    as_message,
    is_item,
    logged_arguments,
    logged_result,
    read_logged,
    take_answer,
    writes_a_call,
)
from towtank.importers.unknown_fields import AlreadyRead, decoded, unread_fields
from towtank.protocols.reading import Reading, is_blank_call, split_thought

OBSERVED = frozenset({"user", "reply", "model", "tool"})
_NAME = ("name", "tool", "tool_name", "toolName")
_ARGS = ("args", "arguments", "input", "params", "parameters", "tool_input")
_RESULT = ("result", "output", "response", "returns", "observation")
_FAILED = ("error", "failed", "failure", "timeout")
_TOOL_NAME = re.compile(r"[^\n,;，；、|(){}<>]+")


def hosted_steps(reading: Reading) -> Iterator[dict[str, Any]]:
    """The fields of a tool step for each call that comes with its outcome, such as one that the vendor ran."""
    for call in (*reading.hosted, *({"name": name, "args": None} for name in reading.built_in)):
        meta = {"call_id": call.get("id")} | ({} if call.keys() & {"result", "error"} else {"unanswered": True})
        error = as_text(call["error"]) if "error" in call else None
        yield {"name": call["name"], "input": call["args"], "output": call.get("result"), "error": error, "meta": meta}


class StepBuilder:
    """Numbers the steps of a trace, and gives each tool result to the call that waits for it."""

    def __init__(self, steps: Iterable[Step] = (), turn: int = 0) -> None:
        self.steps = list(steps)
        self.turn = turn
        self._waiting: dict[str | None, list[Step]] = {}
        """Calls with no result yet, by id. Real logs reuse ids, across replies and within one."""

    def add(self, kind: Kind, name: str = "", **fields: Any) -> Step:
        self.steps.append(Step(len(self.steps) + 1, kind, name, turn=self.turn, **fields))
        return self.steps[-1]

    def add_calls(self, model: Step | None, calls: Iterable[ToolCall], inferred: bool = False) -> None:
        for call in calls:
            meta = {"call_id": call.get("id"), "unanswered": True}
            parent = model.id if model else None
            step = self.add("tool", call["name"], input=call["args"], parent=parent, inferred=inferred, meta=meta)
            self._waiting.setdefault(call.get("id") or None, []).append(step)

    def add_hosted(self, model: Step | None, reading: Reading) -> None:
        for fields in hosted_steps(reading):
            self.add("tool", parent=model.id if model else None, **fields)

    def add_unread(self, *unread: Unread) -> None:
        for each in unread:
            self.add("unread", **each.step_fields())

    def answer(self, result: Message) -> bool:
        """False if no call is waiting for this result."""
        call_id = result.get("tool_call_id") or None
        if call_id in self._waiting:
            candidates = self._waiting[call_id]
        else:
            # One side has no id, so the name or the order decides.
            candidates = self._waiting.get(None, []) if call_id else [s for w in self._waiting.values() for s in w]
        if not candidates:
            return False
        named = [step for step in candidates if step.name == result.get("name")] or candidates
        step = min(named, key=lambda step: (-(step.parent or 0), step.id))
        key = step.fact("call_id") or None
        self._waiting[key].remove(step)
        if not self._waiting[key]:
            del self._waiting[key]
        error = (result["content"] or "error") if result.get("is_error") else None
        self.steps[step.id - 1] = replace(step, output=result["content"], error=error, meta={"call_id": key})
        return True


def _call_fields(call: dict[str, Any]) -> dict[str, Any]:
    """Those of the tool step for a call in a row's column of calls."""
    args = None if call.keys().isdisjoint(_ARGS) else logged_arguments(first(call, *_ARGS))
    error = _error_of(call)
    meta = None if error or any(key in call for key in _RESULT) else {"unanswered": True}
    return {"input": args, "output": logged_result(first(call, *_RESULT)), "error": error, "meta": meta}


def named_calls(written: Any) -> list[dict[str, Any]]:
    """Raises ValueError unless each call has a name. A table's cell holds the calls as JSON, or one tool's name."""
    calls = parse_json(decoded(written)) if isinstance(written, str) else written
    if isinstance(calls, str) and calls.lstrip().startswith(("[", "{")):
        raise ValueError(msg("row_calls_not_json", "its tool calls are not valid JSON: {value}", value=show(calls, 60)))
    if not isinstance(calls, list):
        calls = [] if calls in (None, {}) else [calls]
    return [call for call in map(_named, calls) if call["name"] or not is_blank_call("", first(call, *_ARGS))]


def _named(call: Any) -> dict[str, Any]:
    if type(call) is dict and type(call.get("name")) is str:
        return call
    call = decoded(call)
    if isinstance(call, str):
        return {"name": call}
    if isinstance(call, dict):
        flat = call | call["function"] if isinstance(call.get("function"), dict) else call
        name = first(flat, *_NAME, "function")
        if isinstance(name, str):
            return flat | {"name": name}
    raise ValueError(msg("row_call_unnamed", "it has a tool call without a name: {value}", value=show(call, 60)))


def _error_of(call: dict[str, Any]) -> str | None:
    error = call.get("error")
    if isinstance(error, str | dict) and error:
        return as_text(error)
    denied = call.get("ok") is False or call.get("success") is False
    if error or denied or call.get("is_error") or str(call.get("status")).lower() in _FAILED:
        return as_text(first(call, *_RESULT) or call.get("status") or "error")
    return None


def trace_from_row(text: str, row: dict[str, Any], latency: float | None = None) -> Trace:
    """A column that the row lacks leaves that kind of step unobserved, so that its absence proves nothing."""
    built, rest, observed = StepBuilder(turn=1), dict(row), {"user"}
    built.add("user", input=text, start=None if latency is None else 0.0)
    if (route := take_column(rest, "route")) is not None:
        routes = route if isinstance(route, list) else [route]
        ranked = [each if isinstance(each, dict) else {"name": each} for each in routes]
        built.add("route", as_text(ranked[0].get("name", "")) if ranked else "", output=ranked)
        observed.add("route")
    if has_column(row, "tool_calls"):
        observed.add("tool")
        for call in named_calls(take_column(rest, "tool_calls")):
            built.add("tool", call["name"], **_call_fields(call))
            if not _TOOL_NAME.fullmatch(call["name"]):
                built.add_unread(
                    Unread(msg("call_with_invalid_name", "a call whose name is no tool's name"), call["name"], ["tool"])
                )
    reply, failure = _take_reply(built, rest), take_column(rest, "error")
    if reply is None and not failure and any(row[key] == "" for key in columns_for("reply", tuple(row))):
        reply = ""
    known = AlreadyRead(steps=[*built.steps, Step(0, "reply", output=reply)])
    built.add_unread(*unread_fields(rest, msg("noun_the_row", "the row"), known))
    if reply is not None or failure:
        error = as_text(failure) if reply is None else None
        built.add("reply", output=reply, error=error, start=latency, end=latency)
        observed.add("reply")
    return Trace(tuple(built.steps), frozenset(observed))


def _take_reply(built: StepBuilder, row: dict[str, Any]) -> Any:
    """The column holds a text, any other value, or the model's own messages. None if it holds no answer."""
    is_text = isinstance(decoded(look_up(row, "reply")), str) and row.keys().isdisjoint(("choices", "candidates"))
    messages = None if is_text else take_answer(row)
    if messages is None:
        reply = take_column(row, "reply")
        if isinstance(reply, str):
            thought, reply = split_thought(reply)
            reply = None if thought and not reply else reply
        if reply and writes_a_call(as_text(reply)):
            built.add_unread(Unread(msg("call_written_in_reply", "a call written in the reply"), reply, ["tool"]))
        return reply
    reply = None
    for number, entry in enumerate(messages, 1):
        message = read_logged(
            as_message(decoded(entry)) or {"content": entry},
            msg("message_of_reply", "message {number} of the reply", number=number),
        )
        known = AlreadyRead(message.messages, list(built.steps))
        if message.role not in ("assistant", "tool"):
            built.add_unread(Unread(message.source, entry))
            continue
        if reply:
            built.add("aside", output=reply)
        built.add_unread(*message.unread, *unread_fields(message.other_fields, message.source, known, in_message=True))
        if message.writes_a_call:
            built.add_unread(
                Unread(
                    msg("call_written_in_text", "a call written in the text of {source}", source=message.source),
                    message.text,
                    ["tool"],
                )
            )
        built.add_hosted(None, message)
        listed = [(step.name, step.input) for step in built.steps if step.kind == "tool"]
        built.add_calls(None, [call for call in message.calls if (call["name"], call["args"]) not in listed])
        for result in message.results:
            built.answer(result)
        reply = message.text if message.texts else None
    return reply


def trace_from_messages(written: list[Any]) -> Trace:
    """Raises ValueError for messages of the wrong shape."""
    return trace_from_conversation(Conversation(written, {}))


def trace_from_conversation(conversation: Conversation) -> Trace:
    written, rest, observed = list(conversation.messages), dict(conversation.rest), OBSERVED
    if not conversation.has_answer:
        # As in a flat row, an answer without a column of calls says nothing of the calls that led to it.
        if look_up(rest, "reply") is not None and not has_column(rest, "tool_calls"):
            observed -= {"tool"}
        written += _answer_in_columns(rest)
    logged = read_messages(plain(written))
    builder = _ConversationBuilder(AlreadyRead([message for each in logged for message in each.messages]))
    for each in logged:
        builder.read(each)
    if not any(step.kind != "unread" for step in builder.steps):
        raise ValueError(msg("log_no_messages", "it has no user or assistant message, so there is nothing to check"))
    is_answered = any(step.kind == "reply" and step.turn == builder.turn for step in builder.steps)
    known = AlreadyRead(builder.sent, list(builder.steps))
    builder.add_unread(*unread_fields(rest, msg("noun_the_row", "the row"), known, any_wording=not is_answered))
    return Trace(builder.finish(), observed)


def _answer_in_columns(row: dict[str, Any]) -> list[Any]:
    """Removes these columns from the row."""
    messages: list[Any] = []
    for call in named_calls(take_column(row, "tool_calls")):
        step = Step(0, "tool", call["name"], **_call_fields(call))
        asked = {"name": step.name, "id": call.get("id")} | ({} if step.input is None else {"args": step.input})
        messages.append({"role": "assistant", "tool_calls": [asked]})
        if not step.fact("unanswered"):
            content = step.error if step.output is None else step.output
            result = {"content": content, "tool_call_id": call.get("id"), "is_error": bool(step.error)}
            messages.append({"role": "tool", "name": step.name, **result})
    if (reply := take_column(row, "reply")) is not None:
        messages.append({"role": "assistant", "content": reply})
    return messages


def read_messages(written: list[Any]) -> list[LoggedMessage]:
    """Raises ValueError, naming the message. Each is told by its own shape, since logs mix them."""
    logged: list[LoggedMessage] = []
    open_reply = None
    for number, value in enumerate(written, 1):
        entry = as_message(decoded(value)) or value
        if not isinstance(entry, dict):
            facts = {"number": number, "value": show(entry, 60)}
            raise ValueError(msg("message_without_role", 'message {number} has no "role": {value}', **facts))
        message = read_logged(entry, msg("message_number", "message {number}", number=number))
        if message.role not in ("user", "assistant", "system", "tool"):
            message = LoggedMessage(
                "",
                unread=[
                    Unread(
                        msg("message_of_unknown_role", "message {number}, whose role is not known", number=number),
                        entry,
                    )
                ],
            )
        reply = _reply_name(entry) if message.role == "assistant" else None
        if reply is not None and reply == open_reply:
            logged[-1].extend(message)
        else:
            logged.append(message)
        open_reply = reply
    return logged


def _reply_name(entry: dict[str, Any]) -> str | None:
    """The same for the pieces of one reply, where it is logged in several."""
    content = entry.get("content")
    parts = [part.get("type") for part in content if isinstance(part, dict)] if isinstance(content, list) else []
    if "output_text" in parts or ("role" not in entry and is_item(entry)):
        return "items"
    return entry.get("id") if entry.get("type") == "message" else None


class _ConversationBuilder(StepBuilder):
    """Builds the steps of a conversation, message by message."""

    def __init__(self, known: AlreadyRead) -> None:
        super().__init__()
        self.sent: list[Message] = []
        self._known = known
        self._model: Step | None = None

    def read(self, message: LoggedMessage) -> None:
        is_own = message.role == "assistant"
        unread = message.unread + unread_fields(message.other_fields, message.source, self._known, in_message=is_own)
        if message.writes_a_call and not message.calls:
            unread.append(
                Unread(
                    msg("call_written_in_text", "a call written in the text of {source}", source=message.source),
                    message.text,
                    ["tool"],
                )
            )
        if is_own:
            output = {"text": message.text, "tool_calls": message.calls}
            self._model = self.add("model", output=output, meta={"messages_sent": len(self.sent)})
            self.add_hosted(self._model, message)
            self.add_calls(self._model, message.calls)
        elif message.calls:
            unread.append(
                Unread(
                    msg(
                        "calls_in_foreign_message", "calls in {source}, which is not the agent's", source=message.source
                    ),
                    message.calls,
                    ["tool"],
                )
            )
        self._answer_all(message)
        meta = {"media": message.media} if message.media else None
        if message.role == "user" and message.messages[-1]["role"] == "user":
            self.turn += 1
            self.add("user", input=message.text, meta=meta)
        self.add_unread(*unread)
        if is_own and (message.texts or message.media) and not message.calls:
            self.add("reply", output=message.text, meta=meta)
        self.sent += message.messages if message.role else []

    def _answer_all(self, message: LoggedMessage) -> None:
        for result in message.results:
            # Dropping the result would hide a call from `not_called`.
            if not (self.answer(result) or any(s.kind == "unread" and "tool" in s.could_be for s in self.steps)):
                problem = msg(
                    "result_without_call",
                    "{message} is a tool result, but no earlier call is waiting for it",
                    message=message.source,
                )
                raise ValueError(problem)

    def finish(self) -> tuple[Step, ...]:
        if model := self._model:
            # Every request is a prefix of the last. Keeping each would take quadratic space.
            request = {"messages": self.sent[: model.fact("messages_sent")], "tools": [], "params": {}}
            self.steps[model.id - 1] = replace(model, input=request)
        return tuple(self.steps)
