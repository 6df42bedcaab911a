"""Dates and times of day, whichever way they are written."""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from towtank.checks.grounding.numerals import read_chinese

Key = tuple[Any, ...]
"""One reading: `("date", year, month, day)` with None for what is left out, `("time", minutes)`, `("number", n)`."""
Found = tuple[int, int, set[Key]]

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
# In lower case, "may" after a number is the verb.
_MONTH = r"""(?P<m>(?<![a-z])(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|(?-i:May|MAY)|may(?=\ \d)|june?|july?
    |aug(?:ust)?|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?))(?![a-z])"""
_NTH = r"(?:st|nd|rd|th)"
_DAY_END = rf"{_NTH}?(?![a-z0-9%]|[:.,]\d{{2,3}}(?!\d)|\ ?[ap]m\b)"
_YEAR = r"(?P<y>(?:19|20)\d\d)(?!\d)"
_START = r"(?<![a-z0-9_$¥])(?<!\d[.,:])"
_N = r"(?:\d{1,2}|[零〇一二两三四五六七八九十]{1,3})"
_HAN_YEAR = r"(?P<y>\d{4}|[零〇一二三四五六七八九]{4})\ ?年\ ?"


def _compiled(*patterns: str) -> list[re.Pattern[str]]:
    return [re.compile(pattern, re.VERBOSE | re.IGNORECASE | re.ASCII) for pattern in patterns]


DATES = _compiled(
    rf"{_START}(?<![a-z]-){_YEAR}(?P<gap>[-/.])(?P<m>\d\d?)(?P=gap)(?P<d>\d\d?)(?!\d)T?",
    rf"{_START}(?P<either>)(?P<m>\d\d?)(?P<gap>[-/.])(?P<d>\d\d?)(?P=gap){_YEAR}",
    rf"(?:{_HAN_YEAR})?(?<!\d)(?P<m>{_N})\ ?月\ ?(?P<d>{_N})(?:\ ?[日号]|(?![\d元个天次件%]))"
    rf"(?:[-~至到和、](?P<last>{_N})[日号])?",
    rf"{_MONTH}\.?\ (?:the\ )?(?P<d>\d\d?){_DAY_END}"
    rf"(?:(?:\ ?[-–/]\ ?|\ (?:to|and|or)\ )(?P<last>\d\d?){_DAY_END})?(?:,?\ {_YEAR})?",
    rf"{_START}(?P<d>\d\d?){_NTH}?[ -](?:of\ )?{_MONTH}(?:,?[ -]{_YEAR})?",
    rf"{_MONTH},?\ {_YEAR}",
    rf"{_HAN_YEAR}(?P<m>{_N})\ ?月",
    rf"{_START}(?P<plain>)(?P<m>\d\d?)月",
    rf"{_START}(?P<plain>)(?P<d>\d\d?)(?:{_NTH}\b|[日号])",
    rf"{_START}(?<!/)(?P<either>)(?P<m>\d\d?)/(?P<d>\d\d?)(?![\d/])",
    rf"{_START}(?<!-)(?P<m>0\d)-(?P<d>\d\d)(?![\d-])",
)
_PERIOD = r"(?P<period>凌晨|早上|早晨|上午|中午|下午|傍晚|晚上|今晚|明晚|晚)\ ?"
_HALF = r"\ ?(?P<half>[ap])(?:m|\.m\.?)(?![a-z])"
TIMES = _compiled(
    rf"(?:{_PERIOD})?(?<![\d.])(?P<h>\d\d?):(?P<min>\d\d)(?::\d\d(?:\.\d+)?(?:Z|[+-]\d\d:?00(?!:))?)?(?!\d)(?:{_HALF})?",
    rf"{_START}(?P<h>\d\d?)(?:\.(?P<min>\d\d))?{_HALF}",
    rf"(?:{_PERIOD})?(?<![\d.])(?P<h>{_N})[点时](?:(?P<thirty>半)|(?P<min>{_N})分|(?P<sharp>[钟整]))",
    rf"{_PERIOD}(?P<h>{_N})[点时](?P<min>\d\d)?",
    rf"{_START}(?P<plain>)(?P<h>\d\d?)[点时](?P<min>\d\d)?",
)


def _number(text: str | None) -> int | None:
    if not text:
        return None
    if text.isascii():
        return int(text) if text.isdigit() else _MONTHS.index(text[:3].lower()) + 1
    value = read_chinese(text)
    return -1 if value is None else int(value)


def find_dates(pattern: re.Pattern[str], text: str) -> Iterator[Found]:
    for found in pattern.finditer(text):
        parts = found.groupdict()
        year, month, day, last = (_number(parts.get(name)) for name in ("y", "m", "d", "last"))
        orders = [(month, day), (day, month)] if "either" in parts else [(month, day)]
        keys: set[Key] = {("date", year, m, d) for m, d in orders if _within(m, 12) and _within(d, 31)}
        if keys and "plain" in parts:
            # 3号 and "3rd" may be no date at all.
            keys.add(("number", Decimal(day or month or 0)))
        if keys and last:
            yield found.start(), found.end("d"), keys
            yield found.start("last"), found.end(), {("date", year, month, last)}
        elif keys:
            yield found.start(), found.end() - found[0].endswith("T"), keys


def _within(value: int | None, most: int) -> bool:
    return value is None or 1 <= value <= most


def find_times(pattern: re.Pattern[str], text: str) -> Iterator[Found]:
    for found in pattern.finditer(text):
        parts = found.groupdict()
        hour, minute = _number(parts["h"]) or 0, 30 if parts.get("thirty") else _number(parts.get("min")) or 0
        if 0 <= hour <= 24 and 0 <= minute < 60:
            keys: set[Key] = {("time", h % 24 * 60 + minute) for h in _hours(hour, found)}
            if "plain" in parts and not parts["min"]:
                keys.add(("number", Decimal(hour)))
            yield found.start(), found.end(), keys


def _hours(hour: int, found: re.Match[str]) -> list[int]:
    mark = (found.groupdict().get("half") or found.groupdict().get("period") or "").lower()
    if hour > 12 or (not mark and (found["h"].startswith("0") or found[0].count(":") > 1)):
        return [hour]
    if not mark:
        return [hour, hour + 12]
    if mark in ("a", "凌晨") or (hour == 12 and mark.endswith("晚上")):
        return [hour % 12]
    is_morning = mark in ("早上", "早晨", "上午") or (mark == "中午" and hour > 9)
    return [hour if is_morning else hour % 12 + 12]
