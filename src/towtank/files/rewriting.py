"""Changing values in a YAML or JSON text, so that all that stays the same keeps its comments and layout."""

import difflib
import itertools
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from towtank.core.values import UNSET, is_same
from towtank.files.outline import Entry, Node, column_of
from towtank.files.yaml import write_flow, write_yaml

_LONGEST_FLOW = 88
_LONGEST_FLOW_LIST = 40
_COMMENT = re.compile(r"(?:^|(?<=[\s,]))#.*")


def rewritten(text: str, node: Node, old: Any, new: Any, *, is_json: bool) -> str:
    """The whole text, with `new` in place of the collection `old` at `node`.

    Read it back before it is trusted: an alias elsewhere follows a changed anchor, and a merged key cannot be removed.
    """
    return text[: node.start] + _Rewriter(text, is_json).collection(node, old, new) + text[node.end :]


def indented(text: str, columns: int) -> str:
    """All lines but the first, which goes on from what is before it."""
    return re.sub(r"\n(?=.)", "\n" + " " * columns, text)


class _Change(NamedTuple):
    """What becomes of one entry. One that is added has no `entry`, and one that is removed has no `new`."""

    key: str | int
    entry: Entry | None
    old: Any = UNSET
    new: Any = UNSET


class _Rewriter:
    """Makes the new text of a node from as much of its old text as it can."""

    def __init__(self, text: str, is_json: bool) -> None:
        self._text, self._is_json = text, is_json

    def collection(self, node: Node, old: Any, new: Any) -> str:
        text, entries = self._text, node.entries
        gaps = {after.start: text[before.end : after.start] for before, after in itertools.pairwise(entries)}
        column = column_of(text, entries[0].start)
        line_break = "\n" + re.sub(r"\S", " ", text[entries[0].start - column : entries[0].start])
        separator = self._separator(node, line_break, list(gaps.values()))
        pieces: list[str] = []
        comments: list[str] = []
        for change in _pair_changes(node, old, new) if isinstance(new, dict) else _item_changes(node, old, new):
            gap = gaps.get(change.entry.start, separator) if change.entry else separator
            if change.new is UNSET or not pieces:
                comments += _COMMENT.findall(gap)
            if change.new is not UNSET:
                lead = (gap if pieces else "") + "".join(comment + line_break for comment in comments)
                pieces.append(lead + self._entry(node, change, line_break))
                comments = []
        pieces += [line_break + comment + ("" if node.is_block else line_break) for comment in comments]
        return text[node.start : entries[0].start] + "".join(pieces) + text[entries[-1].end : node.end]

    def _separator(self, node: Node, line_break: str, gaps: list[str]) -> str:
        if not node.is_block:
            return "," + (line_break if self._has_line_for_each(node) else " ")
        is_spaced = bool(gaps) and isinstance(node.entries[0].key, int) and "\n\n" in gaps[-1]
        return "\n" + line_break if is_spaced else line_break

    def _has_line_for_each(self, node: Node) -> bool:
        last = node.entries[-1].start
        return not self._text[last - column_of(self._text, last) : last].strip()

    def _entry(self, parent: Node, change: _Change, line_break: str) -> str:
        text, entry = self._text, change.entry
        if entry is None:
            return self._fresh(parent, change, line_break)
        if is_same(change.old, change.new):
            return text[entry.start : entry.end]
        before, after = text[entry.start : entry.value.start], text[entry.value.end : entry.end]
        if (
            entry.value.entries
            and change.new
            and isinstance(change.new, dict if isinstance(change.old, dict) else list)
        ):
            return before + self.collection(entry.value, change.old, change.new) + after
        was_inline = entry.value.end > entry.value.start and not entry.value.is_block
        if was_inline and parent.is_block and _fits_one_line(change.new):
            return before + write_flow(change.new) + after
        comments = "".join(comment + line_break for comment in self._comments_in(entry))
        return comments + self._fresh(parent, change, line_break)

    def _comments_in(self, entry: Entry) -> Iterator[str]:
        """They go above an entry that is written anew."""
        node = entry.value
        yield from _COMMENT.findall(self._text[entry.start : node.start])
        at = node.start
        for inner in node.entries:
            yield from _COMMENT.findall(self._text[at : inner.start])
            yield from self._comments_in(inner)
            at = inner.end
        yield from _COMMENT.findall(self._text[at if node.entries else node.end : entry.end])

    def _fresh(self, parent: Node, change: _Change, line_break: str) -> str:
        key, value = change.key, change.new
        if parent.is_block:
            return indented(_block_entry(key, value), len(line_break) - 1)
        if not self._is_json:
            return write_flow(value) if isinstance(key, int) else f"{write_flow(key)}: {write_flow(value)}"
        step = None
        if self._has_line_for_each(parent):
            first_indent = re.search(r"\n([ \t]+)", self._text)
            step = first_indent[1] if first_indent else ""
        name = "" if isinstance(key, int) else json.dumps(key, ensure_ascii=False) + ": "
        return name + json.dumps(value, ensure_ascii=False, indent=step).replace("\n", line_break)


def _pair_changes(node: Node, old: dict[str, Any], new: dict[str, Any]) -> list[_Change]:
    changes = []
    for entry in node.entries:
        key = str(entry.key)
        # The merge key "<<" is written, but is no part of the value.
        changes.append(_Change(key, entry, old[key], new.get(key, UNSET)) if key in old else _Change(key, entry, 0, 0))
    at = 0
    for key, value in new.items():
        keys = [change.key for change in changes]
        if key in keys:
            at = keys.index(key) + 1
        elif key not in old or not is_same(old[key], value):
            changes.insert(at, _Change(key, None, new=value))
            at += 1
    return changes


def _item_changes(node: Node, old: list[Any], new: list[Any]) -> Iterator[_Change]:
    """An item that only moves takes its text with it. Of the others, the new ones take the places of the old."""
    before, after = ([json.dumps(item, sort_keys=True) for item in items] for items in (old, new))
    blocks = difflib.SequenceMatcher(None, before, after, False).get_opcodes()
    gone = {before[at]: at for tag, start, end, _, _ in blocks if tag != "equal" for at in range(start, end)}
    added = [at for tag, _, _, start, end in blocks if tag != "equal" for at in range(start, end)]
    moved_from = {at: gone.pop(after[at]) for at in added if after[at] in gone}
    for _, start, end, new_start, new_end in blocks:
        places = (at for at in range(start, end) if at not in moved_from.values())
        for at in range(new_start, new_end):
            place = moved_from[at] if at in moved_from else next(places, None)
            if place is None:
                yield _Change(at, None, new=new[at])
            else:
                yield _Change(at, node.entries[place], old[place], new[at])
        yield from (_Change(place, node.entries[place], old[place]) for place in places)


def _block_text(collection: Any) -> str:
    """YAML as a person would lay it out: a line for each entry, with brackets for what is short."""
    entries = collection.items() if isinstance(collection, dict) else enumerate(collection)
    return "\n".join(_block_entry(key, value) for key, value in entries)


def _block_entry(key: str | int, value: Any) -> str:
    head = "-" if isinstance(key, int) else f"{write_flow(key)}:"
    if isinstance(key, int) and isinstance(value, dict) and len(value) == 1:
        return "- " + indented(_block_text(value), 2)
    if _fits_one_line(value):
        return f"{head} {write_flow(value)}"
    if isinstance(value, str):
        return head + write_yaml([value])[1:].rstrip("\n")
    return head + indented((" " if isinstance(key, int) else "\n") + _block_text(value), 2)


def _fits_one_line(value: Any) -> bool:
    if isinstance(value, str):
        # White space at either end is easily lost from a block of text.
        return "\n" not in value or value != value.strip()
    if isinstance(value, list):
        is_flat = not any(isinstance(item, dict | list) for item in value)
        return is_flat and len(write_flow(value)) <= _LONGEST_FLOW_LIST
    if isinstance(value, dict):
        return all(map(_fits_one_line, value.values())) and len(write_flow(value)) <= _LONGEST_FLOW
    return True
