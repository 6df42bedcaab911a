"""Tells what each value of a log is, and makes entries of them."""

from collections.abc import Iterable, Iterator
from typing import Any

from towtank.core.errors import nearest
from towtank.core.trace import Trace
from towtank.core.values import as_text, is_number, show
from towtank.traces.cassette import traces_from_cassette
from towtank.traces.chat import trace_from_messages
from towtank.traces.columns import look_up
from towtank.traces.entry import LogEntry
from towtank.traces.message_logs import MESSAGE_KEYS, as_message, conversation_in, is_conversation
from towtank.traces.own_spans import exported_trace
from towtank.traces.records import Broken, Document, Record
from towtank.traces.rows import calls_in
from towtank.traces.span_formats import spans_in
from towtank.traces.spans import conversations_of, facts_of, trace_from_spans
from towtank.wire.codec import MISSHAPEN
from towtank.wire.otlp import Span

Read = tuple[int, LogEntry | Broken]
# A row with none of these keys is a flat one, and takes the short way.
_EXPORT_KEYS = ("resourceSpans", "resource_spans", "batches", "spans", "data", "observations", "runs", "interactions")
_SPAN_KEYS = ("spanID", "spanId", "span_id", "context", "startTime", "run_type")
_NOT_FLAT = frozenset({*_EXPORT_KEYS, *_SPAN_KEYS, *MESSAGE_KEYS, "role", "type", "message", "request", "response"})


class Reader:
    def __init__(self, text: str | None, file: str) -> None:
        self._text, self._file = text, file
        self._spans: list[Span] = []
        self._span_lines: dict[str, int] = {}
        self._sessions: dict[str, tuple[int, dict[str, Any], list[Any]]] = {}
        """Messages that came one to a line, by session."""

    def entries(self, records: Iterable[Record]) -> Iterator[Read]:
        column = self._text or "input"
        for line, row in records:
            if type(row) is dict and type(said := row.get(column)) is str and said and _NOT_FLAT.isdisjoint(row):
                yield line, _flat(line, said, row)
            elif isinstance(row, Document):
                yield from self._document(line, row.value)
            else:
                yield from self._guarded(line, row)
        for line, fields, messages in self._sessions.values():
            try:
                yield line, _entry(line, trace_from_messages(messages), fields)
            except ValueError as error:
                yield line, Broken(f"in the conversation that starts here, {error}")
        yield from self._gathered_spans()

    def _document(self, line: int, value: Any) -> Iterator[Read]:
        if isinstance(value, list) and value and isinstance(value[0], Span):
            self._spans += value
        elif isinstance(value, list) and not is_conversation(value):
            yield from self._parts(value)
        else:
            yield from self._guarded(line, value)

    def _parts(self, values: list[Any]) -> Iterator[Read]:
        for position, value in enumerate(values, 1):
            for line, entry in self._guarded(position, value):
                yield (0, Broken(f"entry {line}: {entry.reason}")) if isinstance(entry, Broken) else (line, entry)

    def _guarded(self, line: int, value: Any) -> Iterator[Read]:
        try:
            yield from [(line, value)] if isinstance(value, Broken) else self._value(line, value)
        except ValueError as error:
            yield line, Broken(str(error))
        except MISSHAPEN:
            yield line, Broken(f"{show(value, 60)} does not have the shape of its format")

    def _value(self, line: int, value: Any) -> Iterator[Read]:
        row = value if isinstance(value, dict) else {}
        if self._text and isinstance(look_up(row, self._text), str):
            yield line, self._row(line, row)
        elif "interactions" in row:
            for position, trace in enumerate(traces_from_cassette(row, self._file), 1):
                yield position, _entry(position, trace, {})
        elif not {"input", "reply"} <= row.keys() and (spans := spans_in(value)) is not None:
            self._spans += spans
            for span in spans:
                self._span_lines.setdefault(span.trace_id, line)
        elif (message := as_message(row)) is not None:
            _, fields, messages = self._sessions.setdefault(as_text(look_up(row, "session")), (line, {}, []))
            fields.update(row)
            messages.append(message)
        elif (conversation := conversation_in(value)) is not None:
            yield line, _entry(line, trace_from_messages(conversation), row)
        elif isinstance(wrapped := row.get("data", value), list) and wrapped and look_up(row, "input") is None:
            yield from self._parts(wrapped)
        elif isinstance(value, dict):
            yield line, self._row(line, row)
        else:
            raise ValueError(f"{show(value, 60)} is not a row, a list of messages or a span")

    def _row(self, line: int, row: dict[str, Any]) -> LogEntry | Broken:
        column = self._text or "input"
        said = look_up(row, column)
        if isinstance(said, dict):
            said = look_up(said, "input") or said
        if said is not None:
            return _flat(line, str(said) if is_number(said) else as_text(said), row)
        if column in row:
            return Broken(f'its "{column}" is empty')
        if close := nearest(column, row):
            return Broken(f'it has no "{column}". Did you mean --text {close}?')
        return Broken(
            f'it has no "{column}", messages or spans. Name the text with --text, among {show(list(row), 120)}'
        )

    def _gathered_spans(self) -> Iterator[Read]:
        groups = [(group, exported_trace(group) or trace_from_spans(group)) for group in conversations_of(self._spans)]
        # An export often has health checks and the like beside the agent's traces.
        telling = [pair for pair in groups if any(step.kind != "user" or step.input for step in pair[1].steps)]
        by_line = len(set(self._span_lines.values())) > 1
        for position, (group, trace) in enumerate(telling or groups, 1):
            line = self._span_lines[group[0].trace_id] if by_line else position
            yield line, _entry(line, trace, facts_of(group))


def _flat(line: int, said: str, row: dict[str, Any]) -> LogEntry | Broken:
    try:
        if calls := look_up(row, "tool_calls"):
            calls_in(calls)
        elif calls not in (None, [], {}):
            raise ValueError(f"its tool calls are {show(calls)}, where a list belongs")
    except ValueError as error:
        return Broken(str(error))
    return LogEntry(line, (said,), row)


def _entry(line: int, trace: Trace, fields: dict[str, Any]) -> LogEntry:
    turns = tuple(as_text(step.input) for step in trace.steps if step.kind == "user" and step.input is not None)
    return LogEntry(line, turns, fields, trace)
