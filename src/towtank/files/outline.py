"""The outline of a YAML or JSON text: a tree with the start and end offset of each value."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from towtank.files.yaml import Parser, syntax_error

_UP_TO_DASH = re.compile(r"(?:\s|#.*|[&!]\S*)*+")
_REST_OF_LINE = re.compile(r"[ \t]*(?:#.*)?")
_JSON_ONLY = re.compile(r"\\.|[^\n -~]")


@dataclass
class Node:
    """One value, from its anchor or tag to its last character."""

    start: int
    end: int
    is_block: bool = False
    """It is laid out by indentation: a collection without brackets, or a text after `|` or `>`."""
    entries: "list[Entry]" = field(default_factory=list)

    def child(self, key: str | int) -> "Entry | None":
        return next((entry for entry in self.entries if entry.key == key), None)

    def path_to(self, offset: int) -> Iterator[str | int]:
        """The keys down to the innermost entry that holds this character."""
        for entry in self.entries:
            if entry.start <= offset < entry.end:
                yield entry.key
                yield from entry.value.path_to(offset)


@dataclass
class Entry:
    """A key with its value, or an item with its dash. In a block, the comment that ends its last line is part of it."""

    key: str | int
    start: int
    end: int
    value: Node


def outline(text: str, file: str, *, is_json: bool) -> Node:
    """`text` has been read without error, and is not empty."""
    try:
        return _Outliner(text, is_json).document()
    except yaml.YAMLError as error:
        raise syntax_error(error, text, file) from None


def column_of(text: str, offset: int) -> int:
    return offset - text.rfind("\n", 0, offset) - 1


def line_of(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1


class _Outliner:
    """Builds the nodes of one text from the parser's events."""

    def __init__(self, text: str, is_json: bool) -> None:
        self._text, self._is_json = text, is_json
        # JSON is YAML but for some escapes and characters. Blanks of the same length keep every offset.
        parsed = _JSON_ONLY.sub(lambda found: " " * len(found[0]), text) if is_json else text
        self._next = Parser(parsed).get_event

    def document(self) -> Node:
        while True:
            event = self._next()
            if isinstance(event, yaml.CollectionStartEvent):
                return self._node(event)
            if event is None:
                return Node(0, len(self._text))

    def _node(self, event: Any) -> Node:
        start, end = event.start_mark.index, event.end_mark.index
        if not isinstance(event, yaml.CollectionStartEvent):
            is_block = getattr(event, "style", None) in ("|", ">")
            return Node(start, start + len(self._text[start:end].rstrip("\n")), is_block)
        node = Node(start, end, is_block=not event.flow_style)
        read_entry = self._pair if isinstance(event, yaml.MappingStartEvent) else self._item
        while type(inner := self._next()) not in (yaml.MappingEndEvent, yaml.SequenceEndEvent):
            entry = read_entry(inner, node)
            if node.is_block:
                entry.end = self._after(_REST_OF_LINE, entry.end)
            node.entries.append(entry)
        node.end = node.entries[-1].end if node.is_block else inner.end_mark.index
        return node

    def _pair(self, event: Any, parent: Node) -> Entry:
        written, value = self._node(event), self._node(self._next())
        key = json.loads(self._text[written.start : written.end]) if self._is_json else getattr(event, "value", "")
        return Entry(key, written.start, value.end, value)

    def _item(self, event: Any, parent: Node) -> Entry:
        value = self._node(event)
        start = value.start
        if parent.is_block:
            start = self._after(_UP_TO_DASH, parent.entries[-1].end if parent.entries else parent.start)
        return Entry(len(parent.entries), start, value.end, value)

    def _after(self, pattern: re.Pattern[str], offset: int) -> int:
        found = pattern.match(self._text, offset)
        return found.end() if found else offset
