"""Finding a trace where a case says it is, and telling its format."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from towtank.core.encoding import read_text
from towtank.core.errors import InputError, Source
from towtank.core.imports import find_file, short_path
from towtank.core.trace import Trace
from towtank.core.values import show
from towtank.traces.chat import read_chat
from towtank.traces.span_formats import read_spans, traces_of
from towtank.wire.otlp import gunzip, spans_from_protobuf

Importer = Callable[[Any], list[Trace] | None]
"""Takes a parsed document. Returns None if the format is not its own, and raises ValueError if it is but is broken."""

IMPORTERS: dict[str, Importer] = {
    "spans (OTLP, Jaeger, Langfuse or a flat list)": read_spans,
    'OpenAI-style messages, such as [{"role": "user", "content": "hi"}]': read_chat,
}
_MOST_UNPACKED = 2**30


def load_trace(written: Any, folder: Path, source: Source | None = None) -> Trace:
    """The trace that a case's `trace` stands for: a file's path, or the messages themselves."""
    is_path = isinstance(written, str)
    traces = read_traces(find_file(written, folder, source)) if is_path else _import(written, source)
    if len(traces) != 1:
        holder = f'"{written}"' if is_path else '"trace"'
        message = f'{holder} holds {len(traces)} conversations, where one is needed. List each under "traces".'
        raise InputError(message, source)
    return traces[0]


def read_traces(file: Path) -> list[Trace]:
    """Every trace in a JSON, JSON Lines or OTLP protobuf file."""
    name = short_path(file)
    try:
        if (traces := _read_binary(file, name)) is not None:
            return traces
    except ValueError as error:
        raise InputError(f"this trace cannot be read: {error}. Export it again.", Source(name)) from None
    return _import(_parse(read_text(file, name), name), Source(name))


def _read_binary(file: Path, name: str) -> list[Trace] | None:
    """None for a text file, and for one that cannot be opened, which `read_text` explains."""
    try:
        with file.open("rb") as stream:
            head = stream.read(4096)
            if not (head.startswith(b"\x1f\x8b") or _is_protobuf(head)):
                return None
            data = head + stream.read()
    except OSError:
        return None
    if data.startswith(b"\x1f\x8b"):
        data = gunzip(data, _MOST_UNPACKED)
    if _is_protobuf(data[:4096]):
        return traces_of(spans_from_protobuf(data))
    return _import(_parse(data.decode("utf-8-sig"), name), Source(name))


def _is_protobuf(head: bytes) -> bool:
    """An export opens with the byte of a line feed, and soon has field tags that JSON does not allow."""
    return head.startswith(b"\n") and b"\x12" in head


def _import(document: Any, source: Source | None) -> list[Trace]:
    for importer in IMPORTERS.values():
        try:
            if (traces := importer(document)) is not None:
                return traces
        except ValueError as error:
            raise InputError(f"this trace cannot be read: {str(error).rstrip('.')}. Mend the log.", source) from None
    raise InputError(f"{show(document, 60)} is not a trace. Give {', or '.join(IMPORTERS)}.", source)


def _parse(text: str, name: str) -> Any:
    """One JSON value, or the list of several that follow each other, as in JSON Lines."""
    decoder = json.JSONDecoder(parse_constant=str)
    values, position = [], 0
    try:
        while (position := _skip_space(text, position)) < len(text):
            value, position = decoder.raw_decode(text, position)
            values.append(value)
    except (ValueError, RecursionError) as error:
        message = f"this is not valid JSON: {getattr(error, 'msg', error)}. A trace file is JSON or JSON Lines."
        raise InputError(message, Source(name, getattr(error, "lineno", 0))) from None
    if not values:
        raise InputError("this file is empty. Export the trace again.", Source(name))
    return values[0] if len(values) == 1 else values


def _skip_space(text: str, position: int) -> int:
    while position < len(text) and text[position].isspace():
        position += 1
    return position
