"""Production logs and exports as a stream of entries. The format is told from the content."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

from msgspec.structs import replace

from towtank.core.errors import InputError, Source, nearest, notify
from towtank.core.sentences import msg, sentence_of
from towtank.core.trace import Trace, Unread
from towtank.core.values import as_text, is_number, parse_json, plain, show
from towtank.core.words import count
from towtank.importers.columns import columns_for, fold, look_up
from towtank.importers.entry import LogEntry
from towtank.importers.formats import read_export
from towtank.importers.messages import MESSAGE_KEYS, as_message, conversation_in, is_conversation
from towtank.importers.records import Broken, Document, Record, read_records
from towtank.importers.spans.trace import conversations_of, exported_trace, facts_of, trace_from_spans
from towtank.importers.traces import (
    StepBuilder,
    named_calls,
    read_messages,
    trace_from_conversation,
    trace_from_messages,
)
from towtank.importers.training_sets import plain_records
from towtank.importers.unknown_fields import AlreadyRead, decoded, unread_fields
from towtank.protocols.otlp import Span
from towtank.protocols.reading import MISSHAPEN
from towtank.runtime.imports import find_file, short_path

_MOST_BROKEN_LINES = 100
# A number at the very end of the text may have been cut.
_MEMBER = re.compile(r'"([^"\\]{1,40})"\s*:\s*("(?:[^"\\]|\\.){1,200}"|\d{1,40}(?=\s*[,}]))')
_BATCH = re.compile(r'\A\s*\[|"(?:resource_?[sS]pans|batches|spans|observations|runs)"\s*:')
_HOLDERS = ("meta", "cursors", "pagination", "paging", "links", "page_info", "pageInfo")
_GOES_ON = ("cursor", "next", "nextcursor", "nextpage", "nextpagetoken", "nexttoken", "hasmore", "hasnextpage")
_LISTS = ("data", "runs", "spans", "observations", "resourceSpans", "batches", "messages")
_Read = tuple[int, LogEntry | Broken]
# A row with a text and none of these keys is a flat one, and takes the short way.
_NOT_FLAT = frozenset(
    {*MESSAGE_KEYS, "role", "call_id", "content", "observations", "startTime", "run_type", "attributes", "choices"}
)
_KEPT = 1000
NamedEntry = tuple[str, LogEntry]


@dataclass
class BrokenLines:
    """An `on_broken` that counts them all, and keeps the first thousand."""

    count: int = 0
    errors: list[InputError] = field(default_factory=list)

    def __call__(self, error: InputError) -> None:
        self.count += 1
        if len(self.errors) < _KEPT:
            self.errors.append(error)

    def notices(self, most: int = 10) -> list[str]:
        """What to tell the user: the first few by number, then the count."""
        shown = [str(error) for error in self.errors[:most]]
        rest = (
            msg("skipped_lines_not_shown", ", {count} of them not shown", count=self.count - len(shown))
            if self.count > len(shown)
            else ""
        )
        return (
            [
                *shown,
                str(
                    msg(
                        "log_lines_skipped", "{lines} skipped{rest}.", lines=count(self.count, "broken line"), rest=rest
                    )
                ),
            ]
            if self.count
            else []
        )

    def as_json(self) -> dict[str, object]:
        lines = [{**(error.source or Source(""))._asdict(), "reason": error.message} for error in self.errors]
        return {"broken_lines": self.count, "broken": lines}


def _warn(error: InputError) -> None:
    notify(error.located)


def read_log(
    path: Path | str, *, text: str | None = None, on_broken: Callable[[InputError], None] = _warn
) -> Iterator[LogEntry]:
    """Rows and conversations come as they are read; spans come last, since a trace's may be anywhere in the file.

    `text` names the column of the user's text. A broken line goes to `on_broken`, and the rest is kept.
    Raises InputError for a file of which nothing can be read.
    """
    name = short_path(Path(path))
    # Held back until something is read, so that a wrong file or column gives one error and not one for each line.
    held: list[InputError] = []
    first: InputError | None = None
    read_any = False
    noted_columns: set[str] = set()
    records = plain_records(read_records(Path(path), name, text), Path(path))
    for line, entry in _EntryReader(text).entries(records):
        if isinstance(entry, Broken):
            held.append(InputError(entry.reason, Source(name, line)))
            first = first or held[0]
        else:
            read_any = True
            entry.file, entry.noted_columns = name, noted_columns
        if held and (read_any or len(held) > _KEPT):
            for error in held:
                on_broken(error)
            held.clear()
        if not isinstance(entry, Broken):
            yield entry
    if not read_any:
        first = first or InputError(msg("log_holds_nothing", "it holds no request, message or span."), Source(name))
        problem = msg("log_unreadable", "no trace can be read from this file: {reason}", reason=first.sentence)
        raise InputError(problem, first.source)


def load_trace(written: Any, folder: Path, source: Source | None = None) -> Trace:
    """The trace that a case's `trace` stands for: a file's path, the messages themselves, or one already read."""
    if isinstance(written, Trace):
        return written
    is_path = isinstance(written, str)
    traces = read_traces(find_file(written, folder, source)) if is_path else _inline(written, source)
    if len(traces) != 1:
        problem = msg(
            "trace_not_one",
            '"{holder}" holds {count} conversations, where one is needed. '
            'List each under "traces", or check a whole log with `towtank trace LOG --check SUITE`.',
            holder=written if is_path else "trace",
            count=len(traces),
        )
        raise InputError(problem, source)
    return traces[0]


def read_traces(file: Path) -> list[Trace]:
    """Every trace in a log or export."""
    return [entry.trace for entry in read_log(file, on_broken=_refuse)]


def _refuse(error: InputError) -> NoReturn:
    raise error


def _inline(written: Any, source: Source | None) -> list[Trace]:
    traces = []
    for _, entry in _EntryReader(None).entries([(1, Document(plain(written)))]):
        if isinstance(entry, Broken):
            problem = msg("trace_unreadable", "this trace cannot be read: {reason} Mend it.", reason=entry.reason)
            raise InputError(problem, source)
        traces.append(entry.trace)
    if not traces:
        problem = msg("not_a_trace", "{value} is not a trace.", value=show(written, 60))
        remedy = msg("give_a_trace", ' Give a file, or messages such as [{{"role": "user", "content": "hi"}}].')
        raise InputError(problem + remedy, source)
    return traces


def with_ids(entries: Iterable[LogEntry]) -> Iterator[NamedEntry]:
    """By place and not by a logged id, which may repeat or be missing. Several may start on one line."""
    last, repeats = 0, 0
    for entry in entries:
        repeats = repeats + 1 if entry.line <= last else 0
        last = max(last, entry.line)
        yield f"trace-{entry.line}" + (f".{last}.{repeats}" if repeats else ""), entry


def matching_keyword(entries: Iterable[NamedEntry], keyword: str | None) -> Iterator[NamedEntry]:
    if keyword is None:
        yield from entries
        return
    mentioning = []
    for name, entry in entries:
        if keyword == name:
            yield name, entry
            return
        if keyword == entry.label("id") or _mentions(entry, keyword.casefold()):
            mentioning.append((name, entry))
    if not mentioning:
        problem = msg("no_trace_matches", "no trace has the id or the text {keyword}.", keyword=show(keyword))
        raise InputError(problem + msg("change_keyword", " Change -k or leave it out."))
    yield from mentioning


def _mentions(entry: LogEntry, folded: str) -> bool:
    steps = (step for step in entry.trace.steps if step.kind != "model")
    return any(folded in as_text(part).casefold() for s in steps for part in (s.name, s.input, s.output) if part)


class _EntryReader:
    """Reads one log. Spans, and messages that come one to a line, are gathered until its end."""

    def __init__(self, text: str | None) -> None:
        """`text` is the column of the user's text, if the user named one."""
        self._text, self._column = text, text or "input"
        self._spans: list[Span] = []
        self._span_lines: dict[str, int] = {}
        self._sessions: dict[str, tuple[int, dict[str, Any], list[Any]]] = {}
        """Messages that came one to a line, by session."""
        self._broken_lines: list[str] = []
        self._pages = _PageTracker()

    def entries(self, records: Iterable[Record]) -> Iterator[_Read]:
        for line, row in records:
            said = look_up(row, self._column) if type(row) is dict else None
            if type(said) is str and _is_flat(row, said):
                yield line, self._flat(line, said, row)
            elif not isinstance(row, Document):
                yield from self._guarded(line, row)
            elif not isinstance(row.value, list) or is_conversation(row.value):
                yield from self._guarded(line, row.value)
            elif row.value and isinstance(row.value[0], Span):
                self._spans += row.value
            else:
                yield from self._parts(row.value)
        doubted = _doubted(self._sessions, self._broken_lines, lambda key: columns_for("session", (key,)))
        for session, (line, fields, messages) in self._sessions.items():
            try:
                yield line, _entry(line, trace_from_messages(messages), fields, self._lost(session in doubted))
            except ValueError as error:
                reason = msg("conversation_broken", "in the conversation that starts here, {error}.", error=error)
                yield line, Broken(reason)
        yield from self._gathered_spans()

    def _parts(self, values: list[Any]) -> Iterator[_Read]:
        for position, value in enumerate(values, 1):
            for line, entry in self._guarded(position, value):
                if isinstance(entry, Broken):
                    yield 0, Broken(msg("entry_broken", "entry {number}: {reason}", number=line, reason=entry.reason))
                else:
                    yield line, entry

    def _guarded(self, line: int, value: Any) -> Iterator[_Read]:
        """As `_value`, but a value that cannot be read is given as broken."""
        if not isinstance(value, Broken):
            try:
                yield from self._value(line, value)
                return
            except InputError as error:
                reason = error.sentence
            except ValueError as error:
                reason = sentence_of(error) + "."
            except MISSHAPEN:
                reason = msg("entry_misshapen", "{value} does not have the shape of its format.", value=show(value, 60))
            value = Broken(reason, as_text(value))
        self._note_broken(value.text)
        yield line, value

    def _value(self, line: int, value: Any) -> Iterator[_Read]:
        value = decoded(value)
        row = value if isinstance(value, dict) else {}
        self._pages.add(value)
        if self._text and isinstance(look_up(row, self._text), str):
            yield line, self._row(line, row)
            return
        export = None if {"input", "reply"} <= row.keys() else read_export(value)
        wrapped = row.get("data", value)
        if isinstance(export, Trace):
            yield line, _entry(line, export, {})
        elif export is not None:
            self._spans += export
            for span in export:
                self._span_lines.setdefault(span.trace_id, line)
        elif message := as_message(row):
            read_messages([message])
            _, fields, messages = self._sessions.setdefault(as_text(look_up(row, "session")), (line, {}, []))
            fields.update(row)
            messages.append(message)
        elif conversation := conversation_in(value):
            own_pages = _PageTracker()
            own_pages.add(row)
            yield line, _entry(line, trace_from_conversation(conversation), row, own_pages.missing())
        elif isinstance(wrapped, list) and wrapped and look_up(row, "input") is None:
            yield from self._parts(wrapped)
        elif isinstance(value, dict):
            yield line, self._row(line, row)
        else:
            shown = show(value, 60)
            raise ValueError(msg("entry_unknown", "{value} is not a row, a list of messages or a span", value=shown))

    def _row(self, line: int, row: dict[str, Any]) -> LogEntry | Broken:
        column = self._column
        said = look_up(row, column)
        if isinstance(said, dict):
            said = look_up(said, "input") or said
        if said is not None:
            return self._flat(line, str(said) if is_number(said) else as_text(said), row)
        if unread_fields(row, "", AlreadyRead(), in_message=True):
            self._note_broken(as_text(row))
        if column in row:
            return Broken(msg("log_text_empty", 'its "{column}" is empty.', column=column))
        if close := nearest(column, row):
            facts = {"column": column, "close": close}
            return Broken(msg("log_text_misnamed", 'it has no "{column}". Did you mean --text {close}?', **facts))
        missing = msg("log_text_missing", 'it has no "{column}", messages or spans.', column=column)
        remedy = msg("name_the_text", " Name the text with --text, among {columns}.", columns=show(list(row), 120))
        return Broken(missing + remedy)

    def _flat(self, line: int, said: str, row: dict[str, Any]) -> LogEntry | Broken:
        try:
            named_calls(look_up(row, "tool_calls"))
        except ValueError as error:
            return Broken(sentence_of(error) + ".")
        if self._sessions or self._spans:
            # A line that names a session of messages, or a trace of spans, may be a part of it in another form.
            session, trace_id = as_text(look_up(row, "session")), as_text(look_up(row, "trace_id"))
            if session in self._sessions or trace_id in self._span_lines:
                self._note_broken(as_text(row))
        # In Alpaca's form the user gives an instruction, and then what it applies to.
        instruction = None if self._text else row.get("instruction")
        if instruction and isinstance(instruction, str) and instruction != said:
            said = f"{instruction}\n{said}"
        return LogEntry(line, (said,), row)

    def _note_broken(self, text: str) -> None:
        if len(self._broken_lines) <= _MOST_BROKEN_LINES and ("{" in text or "}" in text):
            self._broken_lines.append(text)

    def _gathered_spans(self) -> Iterator[_Read]:
        groups = [(group, exported_trace(group) or trace_from_spans(group)) for group in conversations_of(self._spans)]
        # An export often has health checks and the like beside the agent's traces.
        with_content = [pair for pair in groups if any(step.kind != "user" or step.input for step in pair[1].steps)]
        doubted = _doubted(self._span_lines, self._broken_lines, lambda key: fold(key) == "traceid")
        # What is missing from a batch of spans may be of other traces than what is left.
        if self._span_lines and any(map(_BATCH.search, self._broken_lines)):
            doubted = set(self._span_lines)
        by_line = len(set(self._span_lines.values())) > 1
        placed = [
            (self._span_lines[group[0].trace_id] if by_line else position, group, trace)
            for position, (group, trace) in enumerate(with_content or groups, 1)
        ]
        for line, group, trace in sorted(placed, key=lambda found: found[0]):
            lost = self._lost(any(span.trace_id in doubted for span in group))
            yield line, _entry(line, trace, facts_of(group), lost)

    def _lost(self, has_broken_line: bool) -> list[Unread]:
        """For a trace that is gathered from all over the file."""
        broken = (
            [Unread(msg("unread_broken_line", "a broken line of the file"), anywhere=True)] if has_broken_line else []
        )
        return broken + self._pages.missing()


def _is_flat(row: dict[str, Any], said: str) -> bool:
    """A text may also be the `input` of a request, logged beside the API's response, or be messages as JSON."""
    if said[:1] in '["{' and conversation_in({"input": said}) is not None:
        return False
    return _NOT_FLAT.isdisjoint(row) and not (type(row.get("response")) is dict or type(row.get("output")) is list)


def _entry(line: int, trace: Trace, fields: dict[str, Any], lost: Sequence[Unread] = ()) -> LogEntry:
    if lost:
        builder = StepBuilder(trace.steps, turn=max((step.turn for step in trace.steps), default=0))
        builder.add_unread(*lost)
        trace = replace(trace, steps=tuple(builder.steps))
    turns = tuple(as_text(step.input) for step in trace.of_kind("user") if step.input is not None)
    return LogEntry(line, turns, fields, trace)


def _doubted(ids: Collection[str], broken_lines: list[str], is_id: Callable[[str], object]) -> set[str]:
    """The sessions or traces that may have lost a part. A broken line that names none could belong to any."""
    if not ids or len(broken_lines) > _MOST_BROKEN_LINES:
        return set(ids)
    doubted: set[str] = set()
    for text in broken_lines:
        written = [as_text(parse_json(value)) for key, value in _MEMBER.findall(text) if is_id(key)]
        named = {id for each in written for id in (each, each.removeprefix("0x")) if id in ids}
        if not named:
            return set(ids)
        doubted |= named
    return doubted


class _PageTracker:
    """Tells whether an export that came in pages has them all."""

    def __init__(self) -> None:
        self._numbers: set[int] = set()
        self._total = 0
        self._goes_on = False

    def add(self, document: Any) -> None:
        """Takes any value of the file, in order. A list may be one of pages."""
        for page in document if isinstance(document, list) else [document]:
            if not (isinstance(page, dict) and any(isinstance(page.get(key), list) for key in _LISTS)):
                continue
            holders = [page, *(page[key] for key in _HOLDERS if isinstance(page.get(key), dict))]
            facts = {fold(key): value for holder in holders for key, value in holder.items()}
            if type(facts.get("totalpages")) is int:
                self._total = max(self._total, facts["totalpages"])
                self._numbers.add(facts["page"] if type(facts.get("page")) is int else 1)
            else:
                # Only the last page says whether there is more.
                self._goes_on = any(facts.get(key) for key in _GOES_ON)

    def missing(self) -> list[Unread]:
        if len(self._numbers) < self._total:
            what = msg(
                "unread_other_pages",
                "the export's other pages: the file has {count} of {total}",
                count=len(self._numbers),
                total=self._total,
            )
        elif self._goes_on:
            what = msg("unread_next_page", "the export's next page, which the file points to but lacks")
        else:
            return []
        return [Unread(what, anywhere=True)]
