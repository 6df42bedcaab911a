"""Finding the names, street addresses and birth dates that a label has given away, wherever they are repeated."""

import itertools
import re
from collections.abc import Iterator
from typing import Any

from towtank.core.lazy_pattern import lazy_pattern
from towtank.redaction.birth_dates import dates_in, has_birthday, in_either_order
from towtank.redaction.fields import Found, spliced, without_overlap
from towtank.redaction.person_labels import kind_of_field, labelled_values
from towtank.redaction.pseudonyms import ESCAPE, HAN, LETTER, plain_form, telling_parts, unescaped

_ALSO_A_WORD = lazy_pattern(
    "will|may|april|june|august|summer|autumn|winter|dawn|day|mark|bill|pat|sue|rob|chase|grant|hope|grace|joy|faith"
    "|rose|max|min|art|page|price|long|young|white|black|brown|green|gray|grey|gold|silver|king|rich|best|good|love"
    "|park|hall|hill|west|north|south|east|wood|stone|case|cash|card|post|read|new|main|high|first|second|market"
    "|an|he|she|do|so|to|no|in|on|or|my|me|you|can|man|sun|song|ask|see"
)
"""Names that are also ordinary words. These need more than a capital to be taken for the person."""
_WORD = lazy_pattern(f"{LETTER}+")
_NUMBER = lazy_pattern(r"(?a)(?<![\w$¥:/.-])\d{2,}(?![\w%元年月日]|[.:/-]\d)")
_BETWEEN_NAMES = lazy_pattern(r"[ _.+/-]|, | [A-Z]\.? ")
_ADDRESSED = lazy_pattern(
    r"(?i)(?:\b(?:hi|hello|hey|dear|thanks|thank you|sorry|welcome|morning|mrs?|ms|miss|dr|name is)[,.]? "
    r"|(?:name|recipient|customer)[*\"']* ?[:=][*\"' ]*|[你您]好[，,]? ?)$"
)
_ONLY_A_NAME = lazy_pattern(rf"""(?m)(?:^|["'])({HAN}{{2,4}}|[A-Z]{LETTER}+(?: [A-Z]{LETTER}+){{1,2}})(?=$|["'])""")
_NO_PERSONS_FIELDS = frozenset(("class", "role", "type", "model", "city", "state", "country", "month", "color"))


class People:
    """What is known of the people in one conversation, each value in its plain form."""

    def __init__(self) -> None:
        self._words: set[str] = set()
        self._chinese: dict[str, str] = {}
        """The kind of each name."""
        self._addresses: set[str] = set()
        self._births: set[str] = set()
        self._shown: set[str] = set()

    def learn(self, value: Any) -> None:
        for kind, written in labelled_values(value):
            self.remember(kind, plain_form(kind, written))

    def remember(self, kind: str, value: str) -> None:
        if value in self._shown:
            return
        if kind == "birth_date":
            self._births.add(value)
        elif kind == "address":
            self._addresses.add(value)
        elif re.match(HAN, value):
            self._chinese.setdefault(value, kind)
        else:
            self._words.add(value)

    def leave_what_is_shown(self, replies: str, settled: set[str]) -> None:
        """A birthday or house number that a reply gives by itself is not found, and so stays in the file.

        A stand-in in its source would hide nothing, and leave the reply ungrounded. The street is still replaced.
        """
        rest = spliced(replies, without_overlap(self.find(replies, ""), len(replies)), lambda *_: " ")
        numbers = set(_NUMBER.findall(rest))
        self._shown |= {address for address in self._addresses - settled if numbers.intersection(address.split())}
        self._shown |= {birth for birth in self._births - settled if has_birthday(birth, rest)}
        self._addresses -= self._shown
        self._births -= self._shown

    def find(self, written: str, key: str) -> list[Found]:
        """They may overlap, and then the first is the better. `key` is that under which the text lies."""
        if not (self._words or self._chinese or self._addresses or self._births):
            return []
        text = unescaped(written)
        found = [*self._addresses_in(text), *self._births_in(text)]
        if key not in _NO_PERSONS_FIELDS:
            found += [*self._chinese_in(text), *self._words_in(text, key)]
        if not found or text == written:
            return found
        places = _places(written)
        return [Found(places[start], places[end], kind) for start, end, kind in found]

    def _addresses_in(self, text: str) -> Iterator[Found]:
        lowered = text.lower() if self._addresses else ""
        present = [value for value in self._addresses if all(map(lowered.__contains__, value.split()))]
        # A street with its number comes before the street alone.
        for value in sorted(present, key=lambda value: (not re.search(r"\d", value), -len(value), value)):
            start = r"(?<![\dA-Za-z])" if value[0].isascii() else ""
            end = r"(?!\d)" if value[-1].isdigit() else r"(?![A-Za-z])" if value[-1].isascii() else ""
            for match in re.finditer(start + r"[ +.,#-]{0,3}".join(value.split()) + end, text, re.I):
                if plain_form("address", match[0]) == value:
                    yield Found(*match.span(), "address")

    def _births_in(self, text: str) -> Iterator[Found]:
        if any(day[:4] in text for day in self._births):
            for start, end, day in dates_in(text):
                if in_either_order(day) in self._births:
                    yield Found(start, end, "birth_date")

    def _chinese_in(self, text: str) -> Iterator[Found]:
        for name in sorted(filter(text.__contains__, self._chinese), key=len, reverse=True):
            # One character alone is part of too many words.
            if len(name) > 1 or text == name:
                yield from (Found(*match.span(), self._chinese[name]) for match in re.finditer(name, text))

    def _words_in(self, text: str, key: str) -> Iterator[Found]:
        words = [word for word in _WORD.finditer(text) if word[0].lower() in self._words] if self._words else []
        in_full_name = set()
        for one, other in itertools.pairwise(words):
            is_alike = one[0].islower() == other[0].islower() and one[0] != other[0]
            if is_alike and _BETWEEN_NAMES.fullmatch(text, one.end(), other.start()):
                in_full_name |= {one, other}
        is_name_field = kind_of_field(key) == "name" or key.lower() in ("first", "given", "last", "family")
        for word in words:
            is_addressed = _is_addressed(text, word)
            is_capital = not word[0].islower() and (len(word[0]) > 2 or not word[0].isupper())
            is_name = is_capital and (not _ALSO_A_WORD.fullmatch(word[0].lower()) or text == word[0])
            if is_name or is_name_field or is_addressed or word in in_full_name or word[0].lower().startswith("anon"):
                yield Found(*word.span(), "name")


def is_said(kind: str, value: str, text: str) -> bool:
    """Whether a text has any of what a stand-in would replace, so that a check may be looking for it."""
    if kind == "birth_date":
        days = (in_either_order(day) for _, _, day in dates_in(text)) if value[:4] in text else ()
        return value in days or has_birthday(value, text)
    if value in text and re.search(HAN, value):
        return True
    for part in telling_parts(kind, value):
        if re.match(HAN, part):
            pattern = part if len(part) > 1 else None
        elif _ALSO_A_WORD.fullmatch(part):
            pattern = rf"(?<!{LETTER}){part.title()}(?!{LETTER})"
        elif part.isdecimal():
            pattern = rf"(?<!\d){part}(?!\d)" if len(part) > 2 else None
        else:
            pattern = rf"(?i)(?<!{LETTER}){part}(?!{LETTER})"
        if pattern and re.search(pattern, text):
            return True
    return kind == "address" and f" {value} " in f" {plain_form(kind, text)} "


def whole_names_in(text: str) -> list[list[str]]:
    """The words of each line or quotation that could be a full name and nothing else."""
    return [name.split() for name in _ONLY_A_NAME.findall(text)]


def _is_addressed(text: str, word: re.Match[str]) -> bool:
    """As in `Hi Will`, `name: Will` and `It has shipped, Will.`"""
    start, end = word.span()
    if word[0].istitle() and text.endswith(", ", 0, start) and text.startswith((".", "!", "?"), end):
        return True
    return bool(_ADDRESSED.search(text, max(start - 20, 0), start))


def _places(written: str) -> list[int]:
    """Where each character of the unescaped text starts in the written one, and where the last one ends."""
    places: list[int] = []
    position = 0
    for escape in ESCAPE.finditer(written):
        places += range(position, escape.start())
        places += [escape.start()] * len(unescaped(escape[0]))
        position = escape.end()
    return [*places, *range(position, len(written) + 1)]
