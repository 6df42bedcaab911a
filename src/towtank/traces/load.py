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

Importer = Callable[[Any], list[Trace] | None]
"""Takes a parsed document. Returns None if the format is not its own, and raises ValueError if it is but is broken."""

IMPORTERS: dict[str, Importer] = {'OpenAI-style messages, such as [{"role": "user", "content": "hi"}]': read_chat}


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
    """Every trace in a JSON or JSON Lines file."""
    name = short_path(file)
    return _import(_parse(read_text(file, name), name), Source(name))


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
