"""The readers of JSON, whose values keep their lines, and of JSON Lines."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, AnyStr, NamedTuple

import msgspec

from towtank.core.errors import InputError, Source
from towtank.core.lazy_pattern import lazy_pattern
from towtank.core.sentences import Sentence, msg
from towtank.core.shape import LocatedDict, LocatedList
from towtank.core.values import MAX_DEPTH
from towtank.files.syntax import MARKDOWN_FENCE, SURROGATE, duplicate_key, half_character, too_deep, unquoted

_TOKEN = lazy_pattern(r'[ \t,:]*+("[^"\\]*+(?:\\.[^"\\]*+)*+"|[\n{}\[\]]|[^\s,\]}]+)')


def read_json(text: str, file: str) -> Any:
    if not text.strip():
        return None
    try:
        json.loads(text, object_pairs_hook=len, parse_int=len)
    except json.JSONDecodeError as error:
        raise _syntax_error(error, file) from None
    except RecursionError:
        raise too_deep(Source(file)) from None
    return _build(text, file)


def read_unlocated_json(text: str) -> Any:
    """For JSON within one cell or line. Neither its values nor its errors have a line of their own."""
    return _unlocated(read_json(text, ""))


def _unlocated(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _unlocated(item) for key, item in value.items()}
    return [_unlocated(item) for item in value] if isinstance(value, list) else value


def _build(text: str, file: str) -> Any:
    top = LocatedList()
    top.lines = []
    around: list[Any] = []
    inside: Any = top
    key: str | None = None
    value: Any
    line = 1
    for match in _TOKEN.finditer(text):
        first = (token := match[1])[0]
        if first == "\n":
            line += 1
            continue
        if first in "]}":
            inside = around.pop()
            continue
        if first == '"':
            value = _unescaped(token, Source(file, line)) if "\\" in token else token[1:-1]
        elif first in "[{":
            value = LocatedList() if first == "[" else LocatedDict()
            value.lines = []
        elif token in ("NaN", "Infinity", "-Infinity"):
            problem = msg("json_not_finite", "{word} is not a JSON value.", word=token)
            raise InputError(
                problem + msg("write_a_number", " Write a number, or put it in quotes."), Source(file, line)
            )
        elif first in ",:":
            continue
        else:
            value = unquoted(token)
        if key is not None:
            inside[key], key = value, None
        elif type(inside) is LocatedList:
            inside.append(value)
            inside.lines.append(line)
        elif value in inside:
            raise duplicate_key(inside, value, Source(file, line))
        else:
            key = sys.intern(value)
            inside.lines.append(line)
        if first in "[{":
            if len(around) >= MAX_DEPTH:
                raise too_deep(Source(file, line))
            around.append(inside)
            inside = value
    return top[0]


def _unescaped(token: str, source: Source) -> str:
    text: str = json.loads(token)
    if SURROGATE.search(text):
        raise half_character(source)
    return text


def _syntax_error(error: json.JSONDecodeError, file: str) -> InputError:
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos : error.pos + 2]
    has_trailing_comma = before.endswith(",") and after.startswith(("]", "}"))
    if has_trailing_comma or "trailing comma" in error.msg:
        problem = msg("json_trailing_comma", "a comma comes after the last item. Remove it.")
    elif not after:
        problem = msg(
            "json_cut_short", "the file ends too soon. Close each bracket, or check that the file is complete."
        )
    else:
        problem = _slip(error, after)
    line = before.count("\n") + 1 if has_trailing_comma or not after else error.lineno
    return InputError(invalid_json(problem), Source(file, line))


def invalid_json(problem: Sentence) -> Sentence:
    return msg("invalid_json", "this is not valid JSON: {problem}", problem=problem)


def _slip(error: json.JSONDecodeError, after: str) -> Sentence:
    """The mistake that a person made. `after` is the text at which the parser stopped."""
    mark = after[0]
    if after.startswith(("//", "/*", "#")):
        return msg("json_comment", "JSON has no comments. Remove it, or write the file in YAML.")
    if after == "``":
        return MARKDOWN_FENCE
    if mark in "'“”‘’":
        return msg("json_wrong_quote", 'text is quoted with {mark}. Use plain double quotes (").', mark=mark)
    if plain := {"，": ",", "：": ":"}.get(mark):
        return msg("json_full_width", '"{mark}" is full-width. Write "{plain}".', mark=mark, plain=plain)
    if "control character" in error.msg:
        problem = msg("json_control_character", "a line break or control character is inside quotes.")
        return problem + msg("close_or_escape", " Close the quote, or write an escape such as \\n.")
    if "escape" in error.msg:
        return msg("json_unknown_escape", "a backslash starts no known escape. Write \\\\ for a backslash.")
    if error.msg == "Extra data":
        return msg("json_extra_data", "more follows the end of the first value. Keep one value in a file.")
    fault, column = error.msg[0].lower() + error.msg[1:].removesuffix(" at"), error.colno
    return msg("json_syntax", "{fault} at column {column}. Check the commas and quotes.", fault=fault, column=column)


class JsonLine(NamedTuple):
    """A line that is not blank, with its value or the error that parsing it raised."""

    number: int
    offset: int
    text: Any
    value: Any
    error: Exception | None = None


def json_lines(lines: Iterable[AnyStr], parse: Callable[[AnyStr], Any] = json.loads) -> Iterator[JsonLine]:
    """A broken line does not end the reading. The caller decides whether it refuses the file."""
    offset = 0
    for number, text in enumerate(lines, 1):
        if text and not text.isspace():
            try:
                line = JsonLine(number, offset, text, parse(text))
            except (ValueError, RecursionError, InputError, msgspec.DecodeError) as error:
                line = JsonLine(number, offset, text, None, error)
            yield line
        offset += len(text)


def appended_lines(path: str | Path) -> Iterator[JsonLine]:
    """For a file that towtank appends to. A last line without its end was being written, and is left out."""
    with open(path, "rb") as stream:
        yield from json_lines(line for line in stream if line.endswith(b"\n"))
