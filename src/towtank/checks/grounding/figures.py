"""The numbers, dates, times and identifiers in a text."""

import functools
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Literal, NamedTuple

from towtank.checks.grounding import moments, numerals
from towtank.checks.grounding.moments import Key
from towtank.checks.numbers import read_numbers

Kind = Literal["number", "amount", "percentage", "date", "time", "id"]


class Figure(NamedTuple):
    kind: Kind
    text: str
    start: int
    end: int
    keys: frozenset[Key] = frozenset()
    """Its possible readings. It is grounded if a source shares one."""
    value: Decimal | None = None
    """For a quantity, without its sign."""
    unit: Decimal = Decimal(1)
    """The place to which it may have been rounded: 0.1 for 128.5, 1000 for 1.2万."""
    is_rough: bool = False
    """It comes with a word such as "about", so it may have been rounded either way."""


# One character for one, so positions hold. Wide commas and semicolons are punctuation and stay.
_NARROW = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F) if chr(code) not in "，；！？"} | {0xFFE5: "¥"}
_NARROW |= {0xA0: " ", 0x202F: " "}
_NUMBERING = re.compile(
    r"""(?mx) ^[ \t>*#_|-]* (?: \(?\d{1,2} (?:\.\d{1,2})* (?:\.(?!\d)|[)、]) )
    | (?<=[:;；。，\s]) (?:\(\d\)|\d[)、](?!\d)) | (?<=[:;；。])\ ?\d\.(?!\d)(?=\ ?\w) | \[\^?\d{1,2}\]
    | (?i:\b(?:option|step|choice|passenger|flight|leg|segment|item|reservation|itinerary)\ \#?\d\b(?![.,:]\d))
    | (?:方案|选项|步骤)\ ?\d(?!\d) | 第\ ?\d\ ?[步点条种项个]"""
)
_INDEX_HEADER = re.compile(r"(?im)^\| *(?:#|no\.?|option|rank|序号|排名|方案) *\|")
_INDEX_CELL = re.compile(r"(?m)^\| *\d{1,3} *\|")
_ADDRESS = re.compile(r"https?://[!#-&+-;=?-Z_a-z~]*[\w/]|(?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)+", re.ASCII)
_TOKEN = re.compile(r"[A-Za-z0-9]+(?:(?:[_-]|(?<=\d)\.(?=\d)|(?<=\d)[,，](?=0\d\d(?!\d)))[A-Za-z0-9]+)*")
_ID = re.compile(
    r"""(?x) (?!(?:USD|RMB|CNY|EUR|GBP|JPY|HKD|[xX])[\d.]+$) [A-Za-z].*\d.*
    | (?![\d.]+[eE]-?\d+$|\d+h\d+m|[\d.]+x\d) \d+ (?:[A-Za-z]+\d.* | [A-Z]{4,} | _.* | (?:[.-]\d+){2,})
    | 0\d{2,}(?:-\d+)? | \d{3,}[A-Z]{2}(?<![KMGT]B)(?<!KG|ML|CM|MM|KM)"""
)
_LETTER_CODE = re.compile(r"(?:\b(?:ID|[Cc]ode|[Rr]eference)|[单编]号|[认证惠]码)(?: is|[是为])?[ :*`]+([A-Z]{5,})\b")
_MONEY = r"\ ?(?:[美欧日港]?元|圆|块(?!儿)|人民币|(?i:dollars?|yuan|euros?|USD|RMB|CNY|EUR|GBP)(?![A-Za-z]))"
_MONEY_AFTER = re.compile(f"[多余]?{_MONEY}")
_MONEY_BEFORE = re.compile(r"(?:[$¥€£]|USD|RMB|CNY|EUR|GBP|JPY|HKD) ?$")
_MEASURE = re.compile(r"个?(?:工作日|小时)|个月|分钟|天|公里|公斤|积分|件|张|折| percent")
_ROUGH_BEFORE = re.compile(
    r"(?i)(?:about|around|approx\w*\.?|roughly|nearly|almost|over|under|than|[~≈约近]|大概|超过|不到)[为是 *$¥€£]*$"
)
_ROUGH_AFTER = re.compile(r"[多余+]|.{0,2}(?:左右|上下|出头)")
_SUFFIX = re.compile(r"(?:[kKwW]|M|bn)(?![A-Za-z])")
_SUFFIXES = {"k": 3, "w": 4, "m": 6, "bn": 9}
_CHANGE = re.compile(r"(?:块|元)([1-9一二两三四五六七八九])(?:[毛角](?:([1-9一二三四五六七八九])分?)?|(?![\w.]))")
_WORDS = re.compile(f"(?<![几数第分]){numerals.CHINESE}|{numerals.ENGLISH}")


def narrow(text: str) -> str:
    return text.translate(_NARROW)


@functools.lru_cache(maxsize=512)
def read_figures(text: str, *, is_source: bool = False) -> tuple[Figure, ...]:
    """In order. A source is read generously: every number in words counts, and so does its list numbering."""
    found: list[Figure] = []
    plain = rest = narrow(text)

    def take(figures: list[Figure]) -> None:
        nonlocal rest
        found.extend(figures)
        rest = _blanked(rest, [(figure.start, figure.end) for figure in figures])

    def make(kind: Kind, start: int, end: int, keys: set[Key] | None = None) -> Figure:
        return Figure(kind, text[start:end], start, end, frozenset(keys or ()))

    take([make("id", *hit.span()) for hit in _ADDRESS.finditer(rest)])
    for pattern in moments.DATES:
        take([make("date", *hit) for hit in moments.find_dates(pattern, rest)])
    for pattern in moments.TIMES:
        take([make("time", *hit) for hit in moments.find_times(pattern, rest)])
    if not is_source:
        rest = _blanked(rest, [hit.span() for hit in _NUMBERING.finditer(rest)])
        if _INDEX_HEADER.search(rest):
            rest = _blanked(rest, [hit.span() for hit in _INDEX_CELL.finditer(rest)])
    take([make("id", *hit.span()) for hit in _TOKEN.finditer(rest) if _ID.fullmatch(hit[0])])
    take([make("id", *hit.span(1)) for hit in _LETTER_CODE.finditer(rest)])
    # Separators are told from punctuation by the width of the digits, so these are read as they were written.
    left = "".join(kept if kept == "\0" else written for kept, written in zip(rest, text, strict=True))
    take([_quantity(plain, text, *number) for number in read_numbers(left) if abs(number.value.adjusted()) < 400])
    take(list(_in_words(plain, text, rest, is_source)))
    found.sort(key=lambda figure: figure.start)
    return tuple(f for n, f in enumerate(found) if not n or f.start >= found[n - 1].end)


def _blanked(text: str, spans: list[tuple[int, int]]) -> str:
    pieces, done = [], 0
    for start, end in spans:
        pieces += [text[done:start], "\0" * (end - start)]
        done = end
    return "".join([*pieces, text[done:]])


def _in_words(plain: str, text: str, rest: str, is_source: bool) -> Iterator[Figure]:
    for hit in _WORDS.finditer(rest):
        value = numerals.read_english(hit[0]) if hit[0].isascii() else numerals.read_chinese(hit[0][:40])
        if value is None:
            continue
        figure = _quantity(plain, text, value, *hit.span())
        # 一块 is "together", and 一天 or 一张 mostly an article.
        is_idiom = hit[0] == "一" and not plain.startswith(("元", "块钱"), hit.end())
        if is_source or (not is_idiom and (figure.kind != "number" or _MEASURE.match(plain, hit.end()))):
            yield figure


def _quantity(plain: str, text: str, value: Decimal, start: int, end: int) -> Figure:
    value, written = value.copy_abs(), plain[start:end]
    before = plain[max(start - 20, 0) : start]
    readings = {value}
    if suffix := _SUFFIX.match(plain, end):
        value, end = value.scaleb(_SUFFIXES[suffix[0].lower()]), suffix.end()
    kind: Kind = "number"
    if plain.startswith(("%", " %", " percent"), end) or before.endswith("百分之"):
        kind, end = "percentage", end + plain.startswith("%", end)
        readings.add(value / 100)
    elif plain.startswith("折", end):
        share = value / (10 if value < 10 else 100)
        readings |= {share, 1 - share, share * 100, 100 - share * 100}
    elif _MONEY_BEFORE.search(before) or _MONEY_AFTER.match(plain, end) or re.search("[$¥€£]", written):
        kind = "amount"
        if change := _CHANGE.match(plain, end):
            digits = (d if d.isdigit() else str(numerals.read_chinese(d)) for d in change.groups("0"))
            value, end, readings = value + Decimal(f"0.{''.join(digits)}").normalize(), change.end(), set()
    is_rough = bool(_ROUGH_BEFORE.search(before) or _ROUGH_AFTER.match(plain, end))
    zeros_are_vague = (is_rough and "." not in written) or (written.endswith(("万", "亿")) and written[0] > "9")
    unit = Decimal(1).scaleb(int((value.normalize() if zeros_are_vague else value).as_tuple().exponent))
    keys = frozenset(("number", reading) for reading in readings | {value})
    if kind == "number" and not is_rough and re.fullmatch(r"\d{6,}", plain[start:end]):
        return Figure("id", text[start:end], start, end, keys)
    return Figure(kind, text[start:end], start, end, keys, value, unit, is_rough)
