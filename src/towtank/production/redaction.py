"""Replaces personal data with stand-ins of the same form. The same salt gives the same stand-ins."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from towtank.core.errors import InputError
from towtank.core.regexes import Regex, compile_regex
from towtank.production.logged_values import is_too_deep
from towtank.production.redaction_finding import Finder, Found, plain
from towtank.production.redaction_salt import load_salt
from towtank.production.redaction_stand_ins import StandIns

__all__ = ["Redact", "Redactor", "is_personal", "load_salt", "without_cut_ends"]

Redact = Callable[[Any], Any]
_PART_OF_A_VALUE = re.compile(r"(?:[\w０-９@.+%-]| (?=[0-9]))*+", re.A)


class Redactor:
    def __init__(self, salt: bytes, patterns: Iterable[str] = ()) -> None:
        """Of a pattern with groups, only the first group is replaced. Raises `InputError` for a bad pattern."""
        self.counts: Counter[str] = Counter()
        """Replacements so far, by kind: email, phone, id, card, key and pattern."""
        self._stand_ins = StandIns(salt)
        self._patterns = [_compile(pattern) for pattern in patterns]

    def text(self, text: str) -> str:
        return str(self.value(text))

    def value(self, value: Any) -> Any:
        """A redacted JSON value. Give it a whole conversation: what one part reveals is then replaced in all."""
        finder = Finder(self._patterns)
        # The finder learns from every part before any is replaced.
        if not sum(len(finder.find(text, name)) for text, name in _texts(value, "")):
            return value
        return self._replace(value, "", finder)

    def _replace(self, value: Any, name: str, finder: Finder) -> Any:
        if isinstance(value, dict):
            return {
                self._replace(key, "", finder): self._replace(item, str(key), finder) for key, item in value.items()
            }
        if isinstance(value, list | tuple):
            return [self._replace(item, name, finder) for item in value]
        if (inner := _embedded(value)) is not None:
            replaced = self._replace(inner, name, finder)
            return value if replaced == inner else json.dumps(replaced, ensure_ascii=False)
        if (text := _written(value)) is None or not (found := finder.find(text, name)):
            return value
        replaced = self._splice(text, found)
        return replaced if isinstance(value, str) or not replaced.isdecimal() else type(value)(replaced)

    def _splice(self, text: str, found: list[Found]) -> str:
        parts, position = [], 0
        for start, end, kind in found:
            self.counts[kind] += 1
            parts += [text[position:start], self._stand_ins.of(kind, text[start:end], plain(text[start:end]))]
            position = end
        return "".join(parts) + text[position:]


def is_personal(text: str, name: str) -> bool:
    """Whether a redactor without patterns would replace any of it. `name` is the key under which it lies."""
    return bool(Finder(()).find(text, name))


def without_cut_ends(text: str) -> str:
    """For a redacted text that quotes excerpts: what is left of a value that was cut short is not recognised."""
    pieces = text.split("…")
    for place in range(1, len(pieces)):
        pieces[place - 1] = _PART_OF_A_VALUE.sub("", pieces[place - 1][::-1], count=1)[::-1]
        pieces[place] = _PART_OF_A_VALUE.sub("", pieces[place], count=1)
    return "…".join(pieces)


def _texts(value: Any, name: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _texts(key, "")
            yield from _texts(item, str(key))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _texts(item, name)
    elif (inner := _embedded(value)) is not None:
        yield from _texts(inner, name)
    elif text := _written(value):
        yield text, name


def _written(value: Any) -> str | None:
    """Tables turn a phone number into a whole float."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))
    return str(value) if isinstance(value, str | int) and not isinstance(value, bool) else None


def _embedded(value: Any) -> Any:
    """Tool arguments and results are often JSON inside a string. What is no JSON is searched as it stands."""
    if isinstance(value, str) and value.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            inner = json.loads(value, object_pairs_hook=_without_repeats, parse_constant=int)
            return None if is_too_deep(inner) else inner
    return None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """The earlier value of a repeated key would go unread, so such a text is searched as it stands."""
    if len(mapping := dict(pairs)) < len(pairs):
        raise ValueError
    return mapping


def _compile(pattern: str) -> Regex:
    try:
        return compile_regex(pattern)
    except ValueError as error:
        raise InputError(f"cannot redact: {error}") from None
