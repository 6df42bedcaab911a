"""The YAML that most large suites are written in, read a line at a time, in under half of libyaml's time.

Every value must be on one line, with no anchor, tag or escape. This reader explains nothing: at the first thing that
it does not know, right or wrong, it gives up, and `yaml_reader` reads the file.
"""

import re
from collections.abc import Iterator
from sys import intern
from typing import Any

from towtank.core.located import LocatedDict, LocatedList
from towtank.suite.syntax import TIGHT_HASH, unquoted

_MAX_DEPTH = 20
# Tabs, controls, and the line breaks of Unicode.
_UNUSUAL = re.compile(r"[\x00-\t\x0b-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufeff\ufffe\uffff]")

# `\w` has the lower-case letters too, but is slow to say so.
_KEY = r"[a-z\w$][a-z\w$.-]{0,200}"
_FIRST = r"""(?:[^-?:,\[\]{}#&*!|>'"%@` \n]|-(?=\d))"""
_QUOTED = r"""(?:"[^"\\\n]*"|'[^'\n]*')"""
_PLAIN = rf"{_FIRST}[^:#\n]*(?:(?::(?=[^ \n])|(?<! )#)[^:#\n]*)*"
_LINE = re.compile(
    rf"( *)(- +)?(?:({_KEY}):(?: +|$))?(?:({_PLAIN})(?:(?<= )#.*)?$|({_QUOTED})(?: +#.*| *)$|#.*|(.*))\n?", re.MULTILINE
)
_IN_BRACKETS = re.compile(rf" *(?:({_KEY}): +)?(?:({_FIRST}[^:#?,\[\]{{}}]*)|({_QUOTED})|(.|$)) *(,?)")


class NotSimple(Exception):
    pass


def read_simple_yaml(text: str) -> LocatedDict:
    # The first test is the quicker, and clears most files.
    if (not text.replace("\n", " ").isprintable() and _UNUSUAL.search(text)) or TIGHT_HASH.search(text):
        raise NotSimple
    document = LocatedDict()
    document.lines = []
    block: Any = document
    outer: list[tuple[Any, int]] = []
    margin, open_key, is_list = 0, "", False
    for line, (indent, dash, key, plain, quoted, rest) in enumerate(map(re.Match.groups, _LINE.finditer(text)), 1):
        if not (key or dash):
            if plain or quoted or rest:
                raise NotSimple
            continue
        column = len(indent)
        if open_key:
            if column > margin or (dash and column == margin):
                outer.append((block, margin))
                inner = block[open_key] = LocatedList() if dash else LocatedDict()
                block, inner.lines, margin, is_list = inner, [], column, bool(dash)
                if len(outer) > _MAX_DEPTH:
                    raise NotSimple
            open_key = ""
        while column != margin or (not dash if is_list else dash):
            if column > margin or not outer:
                raise NotSimple
            block, margin = outer.pop()
            is_list = type(block) is LocatedList

        value: Any
        if plain or quoted:
            value = _scalar(plain, quoted)
        elif rest:
            value = _bracketed(rest, line)
        elif key:
            value, open_key = None, key
        else:
            raise NotSimple

        block.lines.append(line)
        if not dash:
            if key in block:
                raise NotSimple
            block[intern(key)] = value
        elif key:
            outer.append((block, margin))
            inner = LocatedDict()
            inner[intern(key)], inner.lines = value, [line]
            block.append(inner)
            block, margin, is_list = inner, column + len(dash), False
        else:
            block.append(value)
    if not document:
        raise NotSimple
    return document


def _scalar(plain: str, quoted: str) -> Any:
    return unquoted(plain.rstrip(" ")) if plain else quoted[1:-1]


def _bracketed(text: str, line: int) -> Any:
    if text[0] not in "[{":
        raise NotSimple
    tokens = iter(_IN_BRACKETS.findall(text, 1))
    value, comma = _entries(tokens, text[0], line, 0)
    if comma or any(next(tokens)):
        raise NotSimple
    return value


def _entries(tokens: Iterator[tuple[str, ...]], opening: str, line: int, depth: int) -> tuple[Any, str]:
    """What stands up to the closing bracket, and the comma after that."""
    is_mapping = opening == "{"
    entries: Any = LocatedDict() if is_mapping else LocatedList()
    separator = opening
    for key, plain, quoted, mark, comma in tokens:
        value: Any
        if plain or quoted:
            value = _scalar(plain, quoted)
        elif mark == ("}" if is_mapping else "]") and not key:
            entries.lines = [line] * len(entries)
            return entries, comma
        elif mark in ("[", "{") and not comma and depth < _MAX_DEPTH:
            value, comma = _entries(tokens, mark, line, depth + 1)
        else:
            break
        if not separator or (key in entries or not key if is_mapping else key):
            break
        if is_mapping:
            entries[intern(key)] = value
        else:
            entries.append(value)
        separator = comma
    raise NotSimple
