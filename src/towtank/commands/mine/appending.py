"""Adds items to the top-level lists of a suite's YAML. It only inserts text, so each item keeps its own layout."""

import re
from collections.abc import Sequence
from typing import Any

from towtank.core.sentences import msg
from towtank.core.values import plain
from towtank.files.outline import Node, column_of, outline
from towtank.files.yaml import read_yaml, write_flow, write_yaml

_DOCUMENT_END = re.compile(r"^\.\.\.(?=\s)|\Z", re.MULTILINE)


def yaml_item(data: Any) -> str:
    """As an entry of a list at column 0. Text keeps its line breaks, but never so that a later blank line joins it."""
    text = write_yaml([data])
    return f"- {write_flow(data)}\n" if text.endswith("\n...\n") else text


def with_items(text: str, key: str, items: Sequence[str]) -> str:
    """`text` is a YAML mapping with line feeds, and `items` come from `yaml_item`. The key is added if need be."""
    if not items:
        return text
    text += "" if text.endswith("\n") else "\n"
    root = _root_of(text)
    entry = root.child(key)
    if entry is None:
        cases = root.child("cases")
        at = cases.start if cases else _next_key(text, root, root.end)
        return f"{text[:at]}{key}:\n{_indented(items, 2)}{text[at:]}"
    value = entry.value
    if _is_empty(text, value):
        at = text.index("\n", value.end) + 1
        return text[: value.start].rstrip(" ") + text[value.end : at] + _indented(items, 2) + text[at:]
    if not value.child(0):
        raise ValueError(msg("not_written_as_list", '"{key}" is not written as a list', key=key))
    last = value.entries[-1]
    if not value.is_block:
        added = "".join(f",\n  {write_flow(plain(read_yaml(item, ''))[0])}" for item in items)
        return text[: last.end] + added + text[last.end :]
    at = _above_comments(text, _next_key(text, root, last.end))
    return text[:at] + _indented(items, column_of(text, last.start)) + text[at:]


def with_keys(text: str, keys: str) -> str:
    """`keys` is YAML for keys that `text` lacks. They go before its first."""
    at = _root_of(text).entries[0].start
    return text[:at] + keys + text[at:]


def _root_of(text: str) -> Node:
    root = outline(text, "", is_json=False)
    if not root.is_block or column_of(text, root.entries[0].start):
        raise ValueError(msg("keys_not_on_own_lines", "its keys do not each start a line"))
    return root


def _is_empty(text: str, node: Node) -> bool:
    written = text[node.start : node.end]
    return not node.entries and (written in ("", "~", "null") or written.endswith(("]", "}")))


def _next_key(text: str, root: Node, offset: int) -> int:
    """Where the next top-level key starts, or else where the document ends."""
    for entry in root.entries:
        if entry.start >= offset:
            return entry.start
    end = _DOCUMENT_END.search(text, offset)
    assert end
    return end.start()


def _above_comments(text: str, at: int) -> int:
    """Comments in the margin belong to the key below them, and so do the blank lines between."""
    place = at
    while at:
        at -= column_of(text, at - 1) + 1
        if text[at] == "#":
            place = at
        elif text[at] != "\n":
            break
    return place


def _indented(items: Sequence[str], column: int) -> str:
    return "".join(re.sub(r"(?m)^(?=.)", " " * column, item) for item in items)
