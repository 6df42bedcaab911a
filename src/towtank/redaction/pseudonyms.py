"""The form of a name, street address or birth date, and of its stand-in.

Each word is replaced by itself, so an agent that joins or splits a name does the same to its stand-in. What an agent
commonly acts on stays: a Chinese surname, as in 张先生, the city and postcode, and the year of birth.

    Mia Li → Anonka Anonti      张小明 → 张某甲      975 Sunset Drive → 925 Anonbe Drive      1990-04-05 → 1990-11-11
"""

import hashlib
import re
from collections.abc import Callable
from urllib.parse import quote, unquote

from towtank.core.lazy_pattern import lazy_pattern
from towtank.redaction.birth_dates import date_written_as, in_either_order, iso_date

KINDS = ("name", "given_name", "address", "birth_date")
"""A `name` is one word of a name, or a whole Chinese name. A `given_name` is a Chinese one without its surname."""
HAN = "[\u3400-\u9fff]"
LETTER = r"[^\W\d_\u3400-\u9fff]"
STREET_TYPES = (
    "street|st|avenue|ave|road|rd|drive|dr|lane|ln|boulevard|blvd|way|court|ct|place|pl|terrace|circle|square|parkway"
    "|pkwy|highway|hwy|close|crescent|trail"
)
UNIT_TYPES = "apartment|apt|suite|ste|unit|flat|room|floor|building|box"
ESCAPE = lazy_pattern(r"""(?<!\\)\\++(?:u[0-9a-fA-F]{4}|[nrt"'])|(?i:%[c-f][0-9a-f](?:%[89ab][0-9a-f])+|%2[0cf])""")
Digest = Callable[[str], int]

_PART = lazy_pattern(rf"\d+|{LETTER}+|{HAN}+")
_TELLING = lazy_pattern(
    rf"(?i)\d++(?! (?:th|nd|rd)\b|(?<=1) st\b)"
    rf"|(?<!{LETTER})(?!(?:{STREET_TYPES}|{UNIT_TYPES}|th|nd)(?!{LETTER})){LETTER}{{2,}}"
    rf"|(?:(?![路街道巷弄号楼栋幢单元室层座期村镇乡小区大厦花园苑]){HAN})+"
)
_DOUBLE_SURNAMES = ("欧阳", "司马", "上官", "诸葛", "东方", "皇甫", "尉迟", "公孙", "慕容", "司徒", "令狐", "夏侯")
_SYLLABLES = [consonant + vowel for consonant in "bdfghklmprstv" for vowel in "aeiou"]
_MARKS = "甲乙丙丁戊己庚壬癸丑卯巳午未酉戌亥"
"""As courts write them, without those that are common in real names."""
_MASKED_WORD = lazy_pattern(f"(anon(?:{'|'.join(_SYLLABLES)}))x*")
_MASKED_HAN = lazy_pattern(rf"(某*([{_MARKS}]))\2*")
# Each is a date whichever of its numbers is read as the month. The first are the same date too, and need no padding.
_DAYS = ["11-11", "12-12", "10-10", "10-11", "10-12", "11-12"]
_DAYS += [f"{month:02}-{day}" for month in range(1, 10) for day in (10, 11, 12)]


def unescaped(text: str) -> str:
    """As it reads once the escapes of JSON and URLs are undone."""
    return ESCAPE.sub(lambda escape: _character(escape[0]), text)


def plain_form(kind: str, written: str) -> str:
    """The same for each way of writing a value."""
    text = unescaped(written)
    return in_either_order(iso_date(text)) if kind == "birth_date" else " ".join(_PART.findall(text)).lower()


def written_as(kind: str, value: str, original: str) -> str:
    """A value in its plain form, with the separators, case and escapes of `original`."""
    text, parts = unescaped(original), iter(value.split())
    if kind == "birth_date":
        text = date_written_as(value, text)
    else:
        text = _PART.sub(lambda part: _in_case_of(part[0], next(parts, "")), text)
    if "%" in original:
        return quote(text, safe="+")
    if backslashes := re.search(r"\\+(?=u)", original):
        return re.sub(r"[^\0-\x7f]", lambda letter: f"{backslashes[0]}u{ord(letter[0]):04x}", text)
    return text


def restored(kind: str, original: str, stand_in: str) -> str:
    """The original as it was met, in the form in which its stand-in is written here."""
    if kind == "birth_date":
        return written_as(kind, iso_date(unescaped(original)), stand_in)
    parts = _PART.findall(unescaped(original))
    return written_as(kind, " ".join(part.lower() if part.isupper() else part for part in parts), stand_in)


def _in_case_of(model: str, word: str) -> str:
    if model.isupper():
        return word.upper()
    return word.lower() if model.islower() else word[:1].upper() + word[1:]


def given_name(name: str) -> str:
    """Of a whole Chinese name."""
    return name[2:] if len(name) > 2 and name.startswith(_DOUBLE_SURNAMES) else name[1:]


def telling_parts(kind: str, value: str) -> list[str]:
    """What a stand-in replaces of a name or address."""
    if kind == "address":
        return _TELLING.findall(value)
    return [given_name(value) if kind == "name" and re.match(HAN, value) else value]


def masked(kind: str, value: str, serial: int) -> str:
    """A stand-in that needs no key. It gives the same one as its original, whatever its `serial`.

    Names are few, so a digest of any length would give them away to a dictionary. A word has 65 stand-ins.
    """
    if kind == "birth_date":
        return f"{int(value[:4])}-{_DAYS[serial % len(_DAYS)]}"

    def mask(part: str) -> str:
        if part.isdecimal():
            kept = part[-1] if len(part) > 2 else ""
            return str(int("92" * len(part)) + serial)[len(kept) - len(part) :] + kept
        known = _MASKED_WORD.fullmatch(part) or _MASKED_HAN.fullmatch(part)
        mark = known[1] if known else _pseudonym(part, hashlib.sha256(part.encode()).digest()[0], syllables=1)
        tail = "x" if mark.isascii() else mark[-1]
        return mark if kind == "address" else mark + tail * serial

    return _with_parts(kind, value, mask)


def keyed(kind: str, value: str, digest: Digest) -> str:
    """A stand-in from a secret digest, of which more can be shown."""
    if kind == "birth_date":
        return f"{value[:4]}-{_DAYS[digest(value) % len(_DAYS)]}"

    def replace(part: str) -> str:
        if part.isdecimal():
            lowest = 10 ** (len(part) - 1)
            return str(lowest + digest(part) % (9 * lowest))
        return _pseudonym(part, digest(part), syllables=2)

    return _with_parts(kind, value, replace)


def _with_parts(kind: str, value: str, change: Callable[[str], str]) -> str:
    if kind == "address":
        return _TELLING.sub(lambda part: change(part[0]), value)
    (part,) = telling_parts(kind, value)
    return value.removesuffix(part) + change(part)


def _pseudonym(part: str, digest: int, syllables: int) -> str:
    """A Chinese one keeps its length, which an agent shows when it writes 张**."""
    if re.match(HAN, part):
        marks = [_MARKS[digest // len(_MARKS) ** place % len(_MARKS)] for place in range(min(syllables, len(part)))]
        return "".join(marks).rjust(len(part), "某")
    return "anon" + "".join(_SYLLABLES[digest // 256**place % len(_SYLLABLES)] for place in range(syllables))


def _character(escape: str) -> str:
    if escape[0] == "%":
        return unquote(escape)
    code = escape.lstrip("\\")
    return chr(int(code[1:], 16)) if code[0] == "u" else {"n": "\n", "r": "\r", "t": "\t"}.get(code, code)
