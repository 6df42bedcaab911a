"""One request or conversation of a log."""

import re
from typing import Any

from towtank.core.trace import Trace
from towtank.core.values import as_text, is_number, parse_json
from towtank.traces.columns import look_up
from towtank.traces.rows import trace_from_row

_DURATION = re.compile(r"([\d.e+-]+) *(\D*)")
_PER_SECOND = {"ms": 1000, "毫秒": 1000, "s": 1, "秒": 1}


class LogEntry:
    __slots__ = ("_trace", "fields", "line", "turns")

    def __init__(self, line: int, turns: tuple[str, ...], fields: dict[str, Any], trace: Trace | None = None) -> None:
        self.line = line
        """Where it starts, from 1. In a file that is one JSON or YAML document, its position instead."""
        self.turns = turns
        """What the user said, in order. Empty if an export does not show it."""
        self.fields = fields
        """The row as written, or what an export says of the conversation."""
        self._trace = trace

    def __repr__(self) -> str:
        return f"LogEntry(line={self.line}, turns={self.turns!r})"

    @property
    def text(self) -> str:
        """The user's text; of a conversation, the turn that opens it."""
        return self.turns[0] if self.turns else ""

    @property
    def trace(self) -> Trace:
        """Built on first use. It never raises: the reader has checked the row."""
        if self._trace is None:
            self._trace = trace_from_row(self.text, self.fields, self.latency)
        return self._trace

    def get(self, name: str) -> Any:
        """A column, a fact of `traces.columns` by any of its names, or a dotted path; also from within `metadata`."""
        if (value := look_up(self.fields, name)) is None and isinstance(inner := self.fields.get("metadata"), dict):
            return look_up(inner, name)
        return value

    def label(self, name: str) -> str | None:
        """As `get`, but as text, for `arm`, `category`, `user`, `session` and the like."""
        return None if (value := self.get(name)) is None else as_text(value)

    @property
    def latency(self) -> float | None:
        """In seconds. A unit in a cell's text wins over the one in the column's name."""
        for name, unit in (("latency_ms", 1000), ("latency", 1)):
            value = self.get(name)
            if isinstance(value, str) and (found := _DURATION.fullmatch(value.strip().casefold())):
                if found[2] and found[2] not in _PER_SECOND:
                    continue
                value, unit = parse_json(found[1]), _PER_SECOND.get(found[2], unit)
            if is_number(value) and 0 <= value < 1e12:
                return float(value / unit)
        return None
